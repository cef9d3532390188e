"""Scores as the sections of a page, or as a picture. Matplotlib loads only for a picture."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pocketrl.api.next_steps import Target, export, next_section
from pocketrl.base.errors import PocketError
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import PolicyLike
from pocketrl.evaluation.scores import Comparison, Score
from pocketrl.evaluation.variation import Axis, Variation
from pocketrl.evaluation.verdict import direction
from pocketrl.report.charts import BLUE, COLOURS, GREY, Interval, Intervals, Line, Lines
from pocketrl.report.page import PICTURES, Section, write_page
from pocketrl.training.runs.plan import as_stored
from pocketrl.training.runs.study import pairs
from pocketrl.worlds import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS = "Each dot is a mean, and its line is the 95% interval."


def require_format(file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() not in (".html", *PICTURES):
        raise PocketError(f"Cannot tell a format from {file}. End it in .html, .png, .svg or .pdf.")


def plot_scores(scores: Comparison | Variation, file: str | os.PathLike[str]) -> None:
    """Draw what `evaluate` or `evaluate_across` returned, as a .png, .svg or .pdf file, or as an
    .html page that also has the table and explains it."""
    write_scores(scores, file)


def write_scores(
    scores: Comparison | Variation,
    file: str | os.PathLike[str],
    factory: EnvFactory | None = None,
    *,
    is_single: bool = False,
) -> None:
    """With the `factory` in which they were scored by name, a page also shows the first policy."""
    require_format(file)
    if Path(file).suffix.lower() != ".html":
        from pocketrl.report import plots

        plots.save(_bars(scores) if isinstance(scores, Comparison) else _grid(scores), file)
        return
    if isinstance(scores, Comparison):
        first, sections = scores, [table_section("Scores", scores)]
        sections += behaviour(factory, scores[0].policy, scores) if factory else []
    else:
        first, sections = scores.comparisons[0][0], _varied_sections(scores)
        sections += _clips(factory, first[0].policy, first) if factory else []
    options = as_stored(factory.options) if factory else {}
    facts = [f"The world had the options {pairs(options)}."] * bool(options)
    names, purpose = [score.policy for score in first], "Compare again, with any policy added:"
    commands = [export(name) for name in names if Path(name).exists()][:1]
    again = "pocketrl.evaluate(world, [*policies, other])"
    if factory:
        has_picture = not is_single and factory.has_picture  # which opens a copy
        target = Target(first.world, options, has_picture=has_picture, is_single=is_single)
        commands, again = target.watch(names[0]) + commands, target.compare(names)
    sections.append(next_section([*commands, (purpose, again)]))
    write_page(Path(file), f"Evaluation on {first.world}", scores.verdict(), facts, sections)


def table_section(title: str, scores: Comparison) -> Section:
    lead = scores.shown()[0]
    rows = [
        Interval(score.policy, mean, margin, GREY if score.meaning and k else BLUE)
        for k, (score, mean, margin) in enumerate(
            zip(scores, *_estimates(scores, lead), strict=True)
        )
    ]
    has_chart = len(scores) > 1
    return Section(
        title,
        scores.table(),
        notes=scores.notes(),
        terms=scores.legend(),
        caption=f"{DOTS} Paired differences can be clear though lines overlap." * has_chart,
        charts=[Intervals(direction(lead), rows)] * has_chart,
    )


def behaviour(factory: EnvFactory, policy: PolicyLike, scores: Comparison) -> list[Section]:
    """Return what a compiled world can show of the first score: a clip, and its own sections."""
    world, trace = factory.rules, scores[0].trace
    own = world.sections(trace) if world and world.sections and trace else []
    return _clips(factory, policy, scores) + own


def clip_title(scores: Comparison) -> str:
    return f"What {scores[0].name} does"


def _clips(factory: EnvFactory, policy: PolicyLike, scores: Comparison) -> list[Section]:
    if not (factory.rules and factory.rules.draw):
        return []
    from pocketrl.api.playing import Showing

    legend = factory.rules.explanations.get("picture", "")
    length = scores[0].episodes["length"][0]
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "clip.gif")
            showing = Showing(factory.world, policy, factory.options)
            speed, last = showing.film_briefly(path, scores.seed, length)
            gif = path.read_bytes()
    except PocketError as error:  # a world's faulty picture must not cost a run its report
        return [Section(clip_title(scores), caption=f"There is no clip. {error}")]
    what = f"One episode, with a return of {last.score:.4g}"
    if not last.result:
        what = f"The first {last.steps:,} frames of an episode"
    what += f", at {speed:.2g} times its speed" if speed > 1.05 else ""
    return [Section(clip_title(scores), caption=f"{what}. {legend}".strip(), gif=gif)]


def _varied_sections(variation: Variation) -> list[Section]:
    sections = []
    for axis, comparisons in variation:
        caption = "Each line is a policy, with its 95% interval."
        caption += " The shaded range is the world's own." * bool(_usual(axis))
        charts = [_across(metric, axis, comparisons) for metric in variation.shown()]
        sections.append(Section(f"Across {axis.label}", caption=caption, charts=charts))
        header, *rows = variation.table(axis.name)
        values = [text for text in axis.texts() for _ in comparisons[0]]
        rows = [[f"{row[1]} at {v}", *row[2:]] for v, row in zip(values, rows, strict=True)]
        table = [[f"policy at {axis.label}", *header[2:]], *rows]
        terms = comparisons[0].legend(variation.shown())
        title = f"Scores by {axis.label}"
        sections.append(Section(title, table, notes=variation.notes(), terms=terms))
    return sections


def _across(metric: Metric, axis: Axis, comparisons: Sequence[Comparison]) -> Lines:
    is_numbers = _is_numbers(axis)
    places = np.array(axis.values, float) if is_numbers else np.arange(len(axis.values))
    order, style, lines = np.argsort(places), "line dots" if is_numbers else "dots", []
    for k, scores in enumerate(zip(*comparisons, strict=True)):
        means, margins = _estimates(scores, metric)[:, order]
        colour = COLOURS[k % len(COLOURS)]
        lines.append(Line(scores[0].policy, places[order], means, colour, style, margins))
    names = () if is_numbers else axis.texts()
    return Lines(axis.label, direction(metric), lines, x_names=names, shaded=_usual(axis))


def _is_numbers(axis: Axis) -> bool:
    return all(type(value) in (int, float) for value in axis.values)


def _usual(axis: Axis) -> tuple[float, float] | None:
    own = axis.constant
    return (own.low, own.high) if own and own.low < own.high and _is_numbers(axis) else None


def _estimates(scores: Iterable[Score], metric: Metric) -> np.ndarray:
    """Return the means and the margins, as two rows in the metric's shown unit."""
    pairs = np.array([score.estimate(metric.name) for score in scores])
    return (pairs * (metric.scale, abs(metric.scale))).T


def _bars(scores: Comparison) -> "Figure":
    from pocketrl.report import plots

    metric = scores.shown()[0]
    means, margins = _estimates(scores, metric)
    return plots.comparison([score.policy for score in scores], means, margins, direction(metric))


def _grid(variation: Variation) -> "Figure":
    from pocketrl.report import plots

    return plots.across([[_across(m, *each) for each in variation] for m in variation.shown()])
