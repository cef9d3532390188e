"""The charts of a page. They stretch to any width while their text keeps its size.

Each holds plain numbers, and places them in a square of `SIDE` units for `templates/charts.html`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

BLUE, GREY = "#2563a8", "#8793a0"
COLOURS = (BLUE, "#d9822b", "#2f9461", "#8458b3", "#7a6a58", "#c2548f")
SIDE = 1000
TICKS = 6  # at most, as a phone has room for
ROOM = 0.05  # at each end of an axis, as a share of its length
BAND_ROOM = 0.25  # how far an interval may stretch an axis beyond the means, likewise
MOST_BANDS = 4  # intervals that can be told apart in one chart
PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


class Scale(NamedTuple):
    """An axis. With `names`, those stand at 0, 1, 2 and so on."""

    low: float
    high: float
    names: Sequence[str] = ()

    @classmethod
    def around(cls, values: np.ndarray) -> "Scale":
        """Return an axis that holds the finite `values`, with a little room."""
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        is_flat = high - low <= 1e-9 * abs(high) + 1e-30
        room = (0.1 * abs(high) if abs(high) > 1e-20 else 1.0) if is_flat else ROOM * (high - low)
        return cls(low - room, high + room)

    @classmethod
    def around_means(cls, means: np.ndarray, margins: np.ndarray) -> "Scale":
        """Intervals are cropped, so that one wild seed does not squeeze all means together."""
        low, high, _ = cls.around(means)
        room = BAND_ROOM * (high - low)
        edges = np.append(means - margins, means + margins).clip(low - room, high + room)
        return cls.around(np.append(means, edges))

    def place(self, values: ArrayLike) -> np.ndarray:
        shares = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return (SIDE * shares.clip(-10, 10)).round()

    def ticks(self) -> list[tuple[float, str]]:
        """Return round values, as their places and their text."""
        if self.names:
            return list(zip(self.place(range(len(self.names))), self.names, strict=True))
        least = (self.high - self.low) / TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(each * power for each in (1, 2, 2.5, 5, 10) if each * power >= least)
        values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        largest = max(-self.low, self.high)
        unit, prefix = next((p for p in PREFIXES if largest >= max(p[0], 1e4)), (1, ""))
        texts = [f"{value / unit:.10g}{prefix}" if value else "0" for value in values]
        return list(zip(self.place(values), texts, strict=True))


class Line(NamedTuple):
    """NaN breaks a line. `style` has any of the words line, dots and thin."""

    label: str
    x: np.ndarray
    y: np.ndarray
    colour: str = BLUE
    style: str = "line"
    margin: np.ndarray | None = None


@dataclass(frozen=True)
class Lines:
    """Lines with their intervals. `levels` are named values of y, drawn across the chart."""

    x_label: str
    y_label: str
    lines: Sequence[Line]
    levels: Sequence[tuple[str, float]] = ()
    x_names: Sequence[str] = ()
    shaded: tuple[float, float] | None = None  # a range of x
    axes_of: "Lines | None" = None  # another chart, whose axes this one shares

    @cached_property
    def x(self) -> Scale:
        if self.axes_of:
            return self.axes_of.x
        if self.x_names:
            return Scale(-0.5, len(self.x_names) - 0.5, self.x_names)
        return Scale.around(np.concatenate([[], *(line.x for line in self.lines)]))

    @cached_property
    def y(self) -> Scale:
        if self.axes_of:
            return self.axes_of.y
        levels = np.array([y for _, y in self.levels], float)
        margins = (0 * line.y if line.margin is None else line.margin for line in self.lines)
        means = np.concatenate([levels, *(line.y for line in self.lines)])
        return Scale.around_means(means, np.concatenate([0 * levels, *margins]))

    def trace(self, line: Line) -> str:
        return _path(self.x.place(line.x), SIDE - self.y.place(line.y))

    def dots(self, line: Line) -> str:
        points = zip(self.x.place(line.x), SIDE - self.y.place(line.y), strict=True)
        return "".join(f"M{x:g} {y:g}h0" for x, y in points if math.isfinite(x + y))

    def band(self, line: Line) -> str:
        """Return the outline of a line's interval, or a whisker for each of its lone dots."""
        assert line.margin is not None
        known = np.isfinite(line.y + line.margin)
        x = self.x.place(line.x[known])
        top, foot = (SIDE - self.y.place((line.y + s * line.margin)[known]) for s in (1, -1))
        if line.style == "dots":
            return "".join(f"M{a:g} {b:g}V{c:g}" for a, b, c in zip(x, top, foot, strict=True))
        return _path(np.append(x, x[::-1]), np.append(top, foot[::-1]))


def _path(xs: np.ndarray, ys: np.ndarray) -> str:
    parts, last = [], None
    for point in zip(xs.tolist(), ys.tolist(), strict=True):
        if not math.isfinite(sum(point)):
            last = None
        elif point != last:
            parts.append(f"{'L' if last else 'M'}{point[0]:g} {point[1]:g}")
            last = point
    return "".join(parts)


class Interval(NamedTuple):
    label: str
    mean: float
    margin: float
    colour: str = BLUE


@dataclass(frozen=True)
class Intervals:
    """A dot for each mean, on a line for its interval."""

    x_label: str
    rows: Sequence[Interval]

    @cached_property
    def x(self) -> Scale:
        means, margins = np.array([(row.mean, row.margin) for row in self.rows]).T
        room = min(margins[margins > 0], default=0.0)
        means = np.append(means, [min(means) - room, max(means) + room])  # for the narrowest
        return Scale.around_means(means, np.append(margins, [0, 0]))

    def marks(self, row: Interval) -> tuple[str, str]:
        """Return the paths of the dot and of the interval."""
        low, middle, high = self.x.place(
            row.mean + np.array([-1, 0, 1]) * np.nan_to_num(row.margin)
        )
        return (f"M{middle:g} 1h0", f"M{low:g} 1H{high:g}") if math.isfinite(middle) else ("", "")


class Strip(NamedTuple):
    """One row of a timeline: for each colour, from back to front, its spans' starts and ends."""

    name: str
    spans: Mapping[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Timeline:
    """Strips under headings. A switch, whose text is `naming`, shows the name of every strip."""

    x_label: str
    end: float
    groups: Mapping[str, Sequence[Strip]]
    key: Mapping[str, str]  # colours by their meaning
    naming: str
    is_named: bool  # at first

    @cached_property
    def x(self) -> Scale:
        return Scale(0, 1.01 * self.end)

    def bars(self, starts: np.ndarray, ends: np.ndarray) -> str:
        """Return spans as a path, joining those that a reader could not tell apart."""
        order = np.argsort(starts)
        first = self.x.place(starts[order])
        reach = np.maximum.accumulate(np.maximum(self.x.place(ends[order]), first + 1))
        opens = first > np.append(-np.inf, reach[:-1])
        pairs = zip(first[opens], reach[np.roll(opens, -1)], strict=True)
        return "".join(f"M{start:g} 1H{end:g}" for start, end in pairs)


Chart = Lines | Intervals | Timeline
