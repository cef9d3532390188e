"""Learning curves and scores, as Matplotlib figures."""

import io
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pocketrl.base.errors import PocketError

Columns = Mapping[str, np.ndarray]
BLUE, GREY = "#2563a8", "#a3adb8"
WIDTH = 8.5  # inches
FORMATS = (".png", ".svg", ".pdf")
BAND_ROOM = 0.25  # above and below the means, as a share of their range
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def learning_curve(rows: Sequence[Mapping[str, float]]) -> Figure:
    """Plot one run's metrics: the return while training, and at each check."""
    figure = Figure((WIDTH, 3.2))
    figure.subplots_adjust(0.12, 0.15, 0.98, 0.9)
    axes = _curve_axes(figure.add_subplot())
    for name, label, style in (
        ("train_return", "while training", {"color": GREY}),
        ("check_return", "best actions, at checks", {"color": BLUE, "marker": "o", "ms": 4}),
    ):
        known = [row for row in rows if not np.isnan(row[name])]
        axes.plot([r["steps"] for r in known], [r[name] for r in known], label=label, **style)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def comparison(names: Sequence[str], means: Any, margins: Any, label: str) -> Figure:
    """Plot one bar for each policy, with its interval. The first is the one that was trained."""
    height = 0.8 + 0.34 * len(names)
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.12, 0.55 / height, 0.98, 1 - 0.1 / height)
    axes = figure.add_subplot()
    colours = [BLUE] + [GREY] * (len(names) - 1)
    axes.barh(range(len(names)), means, 0.65, xerr=np.nan_to_num(margins), color=colours)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_xlabel(label, parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def seed_curves(worlds: Mapping[str, Mapping[str, Columns]]) -> Figure:
    """Plot a panel for each world, with each group's mean and its interval over seeds."""
    figure = Figure((WIDTH, 3.4 * len(worlds)), layout="constrained")
    for index, (world, groups) in enumerate(worlds.items(), start=1):
        axes = _curve_axes(figure.add_subplot(len(worlds), 1, index))
        axes.set_title(world, loc="left", parse_math=False)
        for label, curve in groups.items():
            steps, mean, margin = curve["steps"], curve["mean"], np.nan_to_num(curve["margin"])
            (line,) = axes.plot(steps, mean, label=label, marker="o" if len(steps) == 1 else "")
            axes.fill_between(
                steps, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0
            )
        _fit_to_means(axes, np.concatenate([curve["mean"] for curve in groups.values()]))
        for text in axes.legend(frameon=False, loc="lower right").get_texts():
            text.set_parse_math(False)
    return figure


class Panel(NamedTuple):
    """One figure against one option. A line is a policy's name, its means and their margins."""

    x_label: str
    y_label: str
    values: Sequence[Any]
    lines: Sequence[tuple[str, np.ndarray, np.ndarray]]
    usual: tuple[float, float] | None  # the range that the world draws from


def across(rows: Sequence[Sequence[Panel]]) -> Figure:
    """Plot a grid of panels, with a row for each figure and a column for each option."""
    figure = Figure((max(3.6 * len(rows[0]), 6.5), 0.8 + 2.1 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharex="col", sharey="row", squeeze=False)
    legend = {}
    for axes, panel in zip(grid.flat, (panel for row in rows for panel in row), strict=True):
        is_numbers = not isinstance(panel.values[0], str)
        order = np.argsort(panel.values) if is_numbers else np.arange(len(panel.values))
        places = np.array(panel.values)[order] if is_numbers else order
        for k, (name, means, margins) in enumerate(panel.lines):
            style = "o-" if is_numbers else "o"
            bars = axes.errorbar(places, means[order], margins[order], fmt=style, ms=4, capsize=2)
            legend[k] = bars, name
        if not is_numbers:
            axes.set_xticks(places, panel.values, parse_math=False)
            axes.set_xlim(-0.5, len(places) - 0.5)
        if panel.usual:
            shade = axes.axvspan(*panel.usual, color="#dfe4ea", zorder=0)
            legend[len(panel.lines)] = shade, "the world's own"
        axes.set_xlabel(panel.x_label, parse_math=False)
        axes.set_ylabel(panel.y_label, parse_math=False)
        axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
    handles, names = zip(*legend.values(), strict=True)
    box = figure.legend(handles, names, loc="outside upper center", ncols=3, frameon=False)
    for text in box.get_texts():
        text.set_parse_math(False)
    return figure


def require_format(file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() not in FORMATS:
        raise PocketError(f"Cannot tell a format from {file}. End it in .png, .svg or .pdf.")


def save(figure: Figure, file: str | os.PathLike[str]) -> None:
    require_format(file)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=130, bbox_inches="tight")


def to_svg(figure: Figure) -> str:
    """Return a figure as an `<svg>` element whose text stays text."""
    file = io.StringIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": "pocketrl"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        figure.savefig(
            file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = file.getvalue()
    return NOT_IN_XML.sub("\ufffd", svg[svg.index("<svg") :])


def _fit_to_means(axes: Axes, means: np.ndarray) -> None:
    """Crop the bands: one wild early seed would otherwise flatten every curve."""
    means = means[np.isfinite(means)]
    if means.size and (room := BAND_ROOM * np.ptp(means)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, means.min() - room), min(high, means.max() + room))


def _curve_axes(axes: Axes) -> Axes:
    axes.set(xlabel="steps", ylabel="mean return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e9ed")
    return axes
