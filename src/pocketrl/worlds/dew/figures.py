"""One dew episode in pictures: which device did what when, and how the batteries fell."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pocketrl.report.plots import BLUE, WIDTH, Columns

PALE, LIGHT_BLUE, RED = "#d9dee4", "#74a7dd", "#c8372d"
GROUP_COLOURS = (BLUE, "#d9822b", "#2f9461", "#8458b3", "#7a6a58", "#c2548f")
UNITS = (("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1000))
MOST_ROWS = 240  # devices in a figure; a larger cluster is sampled evenly
MOST_NAMES = 32
LONGEST_NAME = 20
STEPS_ACROSS = 1500  # bars closer together than the width over this are drawn as one


def figures(trace: Mapping[str, Columns]) -> list[tuple[str, Figure]]:
    """Return titles and figures for the tables `jobs`, `devices` and `battery`."""
    jobs, devices = trace["jobs"], trace["devices"]
    order = np.lexsort((-devices["speed"], ~devices["on_battery"]))
    stride = -(-len(order) // MOST_ROWS)
    shown = {name: column[order[::stride]] for name, column in devices.items()}
    note = f" (one device in {stride})" if stride > 1 else ""
    end = max(max(jobs[name].max() for name in ("arrival_ms", "finish_ms", "return_ms")), 1)
    drawn = [(f"Jobs on each device in one episode{note}", _timeline(jobs, shown, end))]
    if shown["on_battery"].any():
        drawn.append((f"Batteries, until their work is done{note}", _batteries(trace, shown)))
    return drawn


def _timeline(jobs: Columns, devices: Columns, end: float) -> Figure:
    names = devices["device"]
    rows = len(names)
    height = 1.1 + min(0.22 * rows, 6.0)
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.19, 0.55 / height, 0.98, 1 - 0.4 / height)
    axes = figure.add_subplot()
    unit = _time_axis(axes, end)
    thickness = 0.72 * 72 * (height - 0.95) / rows  # points

    row_of = {name: row for row, name in enumerate(names.tolist())}
    row = np.array([row_of.get(name, -1) for name in jobs["device"].tolist()])
    died = np.where(devices["died_ms"] < 0, end, devices["died_ms"])[row]
    back, started = jobs["return_ms"] >= 0, jobs["start_ms"] >= 0
    # Neighbouring jobs of a device take turns in two shades.
    by_row = np.lexsort((jobs["arrival_ms"], row))
    odd = np.argsort(by_row) % 2 == 1
    in_hand = (jobs["arrival_ms"], np.where(back, jobs["return_ms"], died))
    computing = (jobs["start_ms"], jobs["finish_ms"])
    for chosen, (first, last), colour in (
        (row >= 0, in_hand, PALE),
        (back & ~odd, computing, BLUE),
        (back & odd, computing, LIGHT_BLUE),
        (started & ~back, computing, RED),
    ):
        chosen = chosen & (row >= 0)
        x, y = _bars(row[chosen], first[chosen], last[chosen], end)
        axes.plot(x / unit, y, color=colour, lw=thickness, solid_capstyle="butt")
    dead = np.flatnonzero(devices["died_ms"] >= 0)
    axes.plot(devices["died_ms"][dead] / unit, dead, "x", color=RED, ms=4, clip_on=False)

    labelled = range(0, rows, -(-rows // MOST_NAMES))
    axes.set_yticks(labelled, [_short(names[k]) for k in labelled], parse_math=False, fontsize=8)
    axes.set_ylim(rows - 0.4, -0.6)
    key = {"computing": BLUE, "transferring or queued": PALE}
    key.update({"computing a job that was lost": RED} if (started & ~back).any() else {})
    _legend(axes, key, thickness=6)
    return figure


def _bars(
    rows: np.ndarray, first: np.ndarray, last: np.ndarray, end: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return intervals as one broken line, joining those that a reader could not tell apart."""
    step = end / STEPS_ACROSS
    offset = rows * 2 * end  # lays the rows end to end
    order = np.argsort(offset + first)
    starts = (offset + first)[order]
    reach = np.maximum.accumulate((offset + np.clip(last, first, end))[order])
    opens = starts > np.append(-np.inf, reach[:-1]) + step
    ends = np.maximum(reach[np.roll(opens, -1)], starts[opens] + step)
    gaps, shift = np.full(len(ends), np.nan), offset[order][opens]
    x = np.stack([starts[opens] - shift, ends - shift, gaps], axis=1)
    return x.ravel(), np.repeat(rows[order][opens], 3)


def _batteries(trace: Mapping[str, Columns], devices: Columns) -> Figure:
    battery = trace["battery"]
    figure = Figure((WIDTH, 3.4))
    figure.subplots_adjust(0.09, 0.15, 0.98, 0.88)
    axes = figure.add_subplot()
    unit = _time_axis(axes, max(battery["time_ms"].max(), 1))
    # One colour for each speed, which tells models apart, until the colours run out.
    speeds = np.unique(devices["speed"][devices["on_battery"]])[::-1]
    key = {}
    groups = np.array_split(speeds, min(len(speeds), len(GROUP_COLOURS)))
    for group, colour in zip(groups, GROUP_COLOURS, strict=False):
        names = devices["device"][devices["on_battery"] & np.isin(devices["speed"], group)]
        chosen = np.isin(battery["device"], names)
        owner, time, charge = (battery[name][chosen] for name in ("device", "time_ms", "charge"))
        breaks = np.flatnonzero(owner[1:] != owner[:-1]) + 1
        x, y = (np.insert(values, breaks, np.nan) for values in (time / unit, charge))
        axes.plot(x, y, color=colour, lw=0.9, alpha=0.75)
        key[_short(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")] = colour
    axes.set(ylim=(0, 101), ylabel="charge, %")
    axes.grid(axis="y", color="#e6e9ed")
    _legend(axes, key, thickness=2)
    return figure


def _time_axis(axes: Axes, end: float) -> int:
    """Label the axis in a unit that suits `end`, and return the milliseconds in that unit."""
    label, unit = next((each for each in UNITS if end >= 2 * each[1]), UNITS[-1])
    axes.set(xlim=(0, 1.01 * end / unit), xlabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(10, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    return unit


def _legend(axes: Axes, key: Mapping[str, str], thickness: float) -> None:
    lines = [Line2D([], [], color=colour, lw=thickness) for colour in key.values()]
    legend = axes.legend(
        lines,
        list(key),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
        fontsize=9,
        borderaxespad=0,
        labelspacing=0.2,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _short(name: str) -> str:
    """Keep the end of a long name, which is where numbered devices differ."""
    return name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"
