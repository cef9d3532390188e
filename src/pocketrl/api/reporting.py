"""Turns runs into pages and scores into pictures. Matplotlib loads only when one is written."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pocketrl.evaluation.scores import Comparison, Score
from pocketrl.evaluation.variation import Axis, Variation
from pocketrl.training.runs.folder import Folder
from pocketrl.training.runs.plan import Plan, versions
from pocketrl.training.runs.study import find_runs, group_runs
from pocketrl.worlds import Metric, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WINS_COLUMN = 4


def report_run(folder: Folder, plan: Plan, scores: Comparison, world: World | None) -> None:
    """Write one run's report.html."""
    from pocketrl.report import plots
    from pocketrl.report.page import Section, write_page

    bars = _bars(scores)
    sections = [
        Section("Against the baselines", scores.table(), plots.to_svg(bars), scores.notes()),
        Section("Learning curve", svg=plots.to_svg(plots.learning_curve(folder.read_metrics()))),
    ]
    if world and world.figures and (trace := scores[0].trace):
        sections += [Section(title, svg=plots.to_svg(each)) for title, each in world.figures(trace)]
    facts = {
        **asdict(plan.settings),
        "steps": plan.steps,
        **plan.to_dict()["options"],
        **versions(),
    }
    rows = [[key, json.dumps(value).strip('"')] for key, value in facts.items()]
    sections.append(Section("Settings and versions", [["name", "value"], *rows], folded=True))
    results = folder.read_results()
    subtitle = (
        f"{plan.algo.upper()}, seed {plan.seed}: {results['steps']:,} steps in "
        f"{results['seconds']:.1f} s, and {results['total_steps']:,} with checks and this table."
    )
    write_page(folder.report, plan.world, subtitle, sections)


def plot_scores(scores: Comparison | Variation, file: str | os.PathLike[str]) -> None:
    """Draw what `evaluate` or `evaluate_across` returned, as a .png, .svg or .pdf file."""
    from pocketrl.report import plots

    plots.save(_bars(scores) if isinstance(scores, Comparison) else _lines(scores), file)


def _estimates(scores: Iterable[Score], metric: Metric) -> np.ndarray:
    """Return the means and the margins, as two rows in the metric's shown unit."""
    pairs = np.array([score.estimate(metric.name) for score in scores])
    return (pairs * (metric.scale, abs(metric.scale))).T


def _bars(scores: Comparison) -> "Figure":
    from pocketrl.report import plots

    metric = scores.shown()[0]
    means, margins = _estimates(scores, metric)
    return plots.comparison([score.policy for score in scores], means, margins, metric.label)


def _lines(variation: Variation) -> "Figure":
    from pocketrl.report import plots

    def panel(metric: Metric, axis: Axis, comparisons: Sequence[Comparison]) -> plots.Panel:
        by_policy = zip(*comparisons, strict=True)
        lines = [(scores[0].policy, *_estimates(scores, metric)) for scores in by_policy]
        is_numbers = all(type(value) in (int, float) for value in axis.values)
        usual = (axis.constant.low, axis.constant.high) if axis.constant and is_numbers else None
        values = axis.values if is_numbers else axis.texts()
        return plots.Panel(axis.label, metric.label, values, lines, usual)

    return plots.across([[panel(m, *each) for each in variation] for m in variation.shown()])


def report_runs(
    runs: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]
) -> list[list[str]]:
    """Compare runs, with intervals over their training seeds, and return the table.

    Writes summary.html, summary.csv, curves.svg and curves.csv into `out`.
    """
    from pocketrl.report import plots
    from pocketrl.report.page import Section, write_page
    from pocketrl.report.sheets import write_csv

    groups = group_runs(find_runs(runs))
    summaries = [group.summary() for group in groups]
    curves: dict[str, dict[str, Any]] = {}
    table = [["world", "run", "seeds", "return", "wins %", "steps", "seconds"]]
    figures, points = [], []
    for group, summary in zip(groups, summaries, strict=True):
        key = [group.world, group.label, len(group.folders)]
        curve = curves.setdefault(group.world, {})[group.label] = group.curve()
        points += [[*key, *point] for point in zip(*curve.values(), strict=True)]
        figures += [[*key, name, *estimate] for name, estimate in summary.items()]
        wins = summary["win_rate"].text(100, 1) if "win_rate" in summary else "-"
        cost = [f"{summary['steps'].mean:,.0f}", summary["seconds"].text(digits=1)]
        table.append([*map(str, key), summary["return"].text(digits=3), wins, *cost])
    if not any("win_rate" in summary for summary in summaries):
        table = [[*row[:WINS_COLUMN], *row[WINS_COLUMN + 1 :]] for row in table]
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    svg = plots.to_svg(plots.seed_curves(curves))
    (folder / "curves.svg").write_text(svg, "utf-8")
    keys = ["world", "run", "seeds"]
    write_csv(folder / "curves.csv", [*keys, "steps", "mean", "margin95"], points)
    write_csv(folder / "summary.csv", [*keys, "figure", "mean", "margin95"], figures)
    sections = [
        Section("Kept policies, on unseen episodes", table),
        Section("Learning curves, at checks", svg=svg),
    ]
    subtitle = "Means ± 95% intervals over training seeds (Student's t)."
    write_page(folder / "summary.html", ", ".join(curves), subtitle, sections)
    return table
