"""Scores across the values of a world's constant or option, on the same episodes at each."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError, unknown
from pocketrl.base.layout import align, glossary
from pocketrl.evaluation.intervals import Estimate
from pocketrl.evaluation.scores import Comparison
from pocketrl.evaluation.verdict import direction
from pocketrl.worlds import Constant, Metric

POINTS, MAX_POINTS = 7, 1000
# The first of these that divides a range into whole steps is taken. Only an option, which may have
# to be whole, makes do with very few.
EVEN_POINTS, FEW_POINTS = (POINTS, 6, 5, 8, 9, 10, 11), (4, 3)
DIGITS = 12  # to which points are rounded, so that 0.03 is not 0.030000000000000002
FORMS = "LOW:HIGH, LOW:HIGH:COUNT or a list such as 1,2,5"


class Axis(NamedTuple):
    """An option and the values to try. `constant` is the world's own, where it is one."""

    name: str
    values: tuple[Any, ...]
    constant: Constant | None

    @classmethod
    def of(cls, name: str, given: object, constants: Sequence[Constant]) -> "Axis":
        """`given` is the values, `"LOW:HIGH[:COUNT]"`, or None for the constant's own range."""
        constant = next((each for each in constants if each.name == name), None)
        values: tuple[Any, ...]
        if given is None:
            values = _own_range(name, constant, constants)
        elif isinstance(given, str):
            values = _written_range(name, given, EVEN_POINTS + (() if constant else FEW_POINTS))
        else:
            listed = given if isinstance(given, Iterable) else [given]
            values = tuple(each.item() if isinstance(each, np.generic) else each for each in listed)
        count(f"The number of values of {name}", len(values), MAX_POINTS)
        return cls(name, values, constant)

    @property
    def label(self) -> str:
        unit = self.constant and self.constant.unit
        return f"{self.name} ({unit})" if unit else self.name

    def texts(self) -> list[str]:
        return [f"{each:g}" if isinstance(each, float) else str(each) for each in self.values]


def _own_range(
    name: str, constant: Constant | None, constants: Sequence[Constant]
) -> tuple[float, ...]:
    if constant and constant.low < constant.high:
        return _spaced(constant.low, constant.high, POINTS)
    advice = f"Say which values to try, as {name}=LOW:HIGH."
    if constant:
        raise PocketError(f"{name} is fixed at {constant.low:g}. {advice}")
    if constants:
        mistake = unknown("constant", name, [each.name for each in constants])
        raise PocketError(f"{mistake} Any other option needs its values, as NAME=LOW:HIGH.")
    raise PocketError(f"This world declares no range for {name}. {advice}")


def _written_range(name: str, text: str, even: tuple[int, ...]) -> tuple[Any, ...]:
    parts = re.split(r":|\.\.", text)
    try:
        low, high, *rest = map(float, parts)
    except ValueError:
        if len(parts) == 1:  # names, such as on_off,set_point
            return tuple(each.strip() for each in text.split(",") if each.strip())
        low = high = math.nan
    if len(parts) > 3 or not math.isfinite(high - low):
        raise PocketError(f"The values of {name} must be {FORMS}, not {text!r:.60}.")
    if rest:
        wanted = int(rest[0]) if rest[0].is_integer() else rest[0]
        return _spaced(low, high, count(f"The COUNT of {name}", wanted, MAX_POINTS, low=2))
    whole = (each for each in even if low.is_integer() and (high - low) % (each - 1) == 0)
    return _spaced(low, high, next(whole, POINTS))


def _spaced(low: float, high: float, points: int) -> tuple[float, ...]:
    """Whole numbers are given as `int`, which an option such as a count needs."""
    values = (float(f"{each:.{DIGITS}g}") for each in np.linspace(low, high, points))
    return tuple(dict.fromkeys(int(each) if each.is_integer() else each for each in values))


@dataclass(frozen=True, repr=False)
class Variation:
    """A `Comparison` for each value of each option. `variation["mass"]` lists those of one."""

    axes: tuple[Axis, ...]
    comparisons: tuple[tuple[Comparison, ...], ...]

    def __getitem__(self, name: str) -> list[tuple[Any, Comparison]]:
        return {axis.name: list(zip(axis.values, own, strict=True)) for axis, own in self}[name]

    def __iter__(self) -> Iterator[tuple[Axis, tuple[Comparison, ...]]]:
        return zip(self.axes, self.comparisons, strict=True)

    def shown(self) -> list[Metric]:
        """Return the figures worth a column, in units that suit all values."""
        first = self.comparisons[0][0]
        scores = tuple(score for own in self.comparisons for each in own for score in each)
        return replace(first, scores=scores, rewards="").shown()  # an option may change those

    def table(self, name: str) -> list[list[str]]:
        """Return a header and a row for each value of an option and each policy."""
        axis, shown = next(each for each in self.axes if each.name == name), self.shown()
        rows = []
        for text, (_, comparison) in zip(axis.texts(), self[name], strict=True):
            header, *body = comparison.table(shown)
            rows += [[text * (k == 0), *row] for k, row in enumerate(body)]
        return [[axis.label, *header], *rows]

    def to_list(self) -> list[dict[str, Any]]:
        """Return each policy's means at each value, for JSON."""
        return [
            {"option": axis.name, "value": value, **score.to_dict()}
            for axis in self.axes
            for value, comparison in self[axis.name]
            for score in comparison
        ]

    def verdict(self) -> str:
        """Say who is best at most values, by how much, and how often beyond the interval."""
        lead, points = self.shown()[0], [each for own in self.comparisons for each in own]
        where = f"{len(points)} values of {' and '.join(axis.name for axis in self.axes)}"

        def span(values: Iterable[float]) -> str:
            ordered = sorted(value * lead.scale for value in values)
            ends = (f"{ordered[k]:z.{lead.digits}f}" for k in (0, -1))
            return " to ".join(dict.fromkeys(ends))

        if len(points[0]) == 1:
            means = span(each[0][lead.name] for each in points)
            return f"{points[0][0].name} scores {means} on {direction(lead)}, over {where}."
        leads: list[tuple[str, Estimate]] = []
        for each in points:
            best, second, *_ = sorted(each, key=lambda score: -score["return"])
            if best["return"] > second["return"]:
                gap = Estimate.of(best.episodes[lead.name] - second.episodes[lead.name])
                leads.append((best.name, gap))
        if not leads:
            return f"No winner: the best policies tie at all {where}."
        (name, wins), *others = Counter(name for name, _ in leads).most_common()
        gaps = [gap for whose, gap in leads if whose == name]
        clear = sum(abs(gap.mean) > gap.margin for gap in gaps)
        return (
            f"{name} is best on {direction(lead)} at {wins} of {where}, by "
            f"{span(abs(gap.mean) for gap in gaps)}, which is beyond the 95% interval at {clear} "
            f"of them{''.join(f'; {other} is best at {times}' for other, times in others)}."
        )

    def notes(self) -> list[str]:
        notes = [self.comparisons[0][0].notes()[0]]
        for axis, own in self:
            for text, comparison in zip(axis.texts(), own, strict=True):
                notes += [f"At {axis.name}={text}, {note}" for note in comparison.notes()[1:]]
        return notes

    def __repr__(self) -> str:
        tables = (align(self.table(axis.name)) for axis in self.axes)
        legend = glossary(self.comparisons[0][0].legend(self.shown()))
        return "\n\n".join([self.verdict(), *tables, "\n".join([*self.notes(), legend])])
