"""Learning curves and scores as Matplotlib figures, for files of their own."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pocketrl.base.errors import PocketError
from pocketrl.report.charts import BAND_ROOM, BLUE, GREY, MOST_BANDS, Lines
from pocketrl.report.page import NOT_IN_XML, PICTURES

Columns = Mapping[str, np.ndarray]
WIDTH = 8.5  # inches
DASHES = ("-", "--", ":")  # for each round of the ten colours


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
        for k, (label, curve) in enumerate(groups.items()):
            steps, mean, margin = curve["steps"], curve["mean"], np.nan_to_num(curve["margin"])
            style: dict[str, Any] = {
                "marker": "o" * (len(steps) == 1),
                "ls": DASHES[k // 10 % len(DASHES)],
            }
            (line,) = axes.plot(steps, mean, label=label, **style)
            if len(groups) <= MOST_BANDS:
                low, high = mean - margin, mean + margin
                axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, lw=0)
        _fit_to_means(axes, np.concatenate([curve["mean"] for curve in groups.values()]))
        box = axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        for text in box.get_texts():
            text.set_parse_math(False)
    return figure


def across(rows: Sequence[Sequence[Lines]]) -> Figure:
    """Plot a grid of charts, with a row for each figure and a column for each option."""
    figure = Figure((max(3.6 * len(rows[0]), 6.5), 0.8 + 2.4 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharex="col", sharey="row", squeeze=False)
    legend: dict[int, tuple[Any, str]] = {}
    for axes, chart in zip(grid.flat, (chart for row in rows for chart in row), strict=True):
        for k, line in enumerate(chart.lines):
            style = "o" if chart.x_names else "o-"
            bars = axes.errorbar(line.x, line.y, line.margin, fmt=style, ms=4, capsize=2)
            legend[k] = bars, line.label
        if chart.x_names:
            axes.set_xticks(range(len(chart.x_names)), chart.x_names, parse_math=False)
            axes.set_xlim(chart.x.low, chart.x.high)
        if chart.shaded:
            shade = axes.axvspan(*chart.shaded, color="#dfe4ea", zorder=0)
            legend[len(chart.lines)] = shade, "the world's own"
        axes.set_xlabel(chart.x_label, parse_math=False)
        axes.set_ylabel(chart.y_label.replace(" (", "\n("), parse_math=False)
        axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
    handles, names = zip(*legend.values(), strict=True)
    box = figure.legend(handles, names, loc="outside upper center", ncols=3, frameon=False)
    for text in box.get_texts():
        text.set_parse_math(False)
    return figure


def require_format(file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() not in PICTURES:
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
    axes.set(xlabel="steps", ylabel="mean return (higher is better)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e9ed")
    return axes
