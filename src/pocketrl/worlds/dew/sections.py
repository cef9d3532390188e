"""One dew episode in a report: the work of each model and device, and how the batteries fell."""

import re
from collections.abc import Mapping

import numpy as np

from pocketrl.report.charts import BLUE, COLOURS, Line, Lines, Strip, Timeline
from pocketrl.report.page import Section
from pocketrl.worlds.contract import Table
from pocketrl.worlds.dew.simulator.models import MODELS

PALE, RED, BLACK = "#d0d6de", "#c8372d", "#1d2733"
KEY = {"computing": BLUE, "transferring or queued": PALE, "a job that was lost": RED, "gone": BLACK}
UNITS = (("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1000))
MOST_MODELS = 12  # more are joined into bands of speed
MOST_ROWS = 240  # devices in a chart; a larger cluster is sampled evenly
MOST_NAMES = 32  # that a timeline shows unasked
Models = dict[str, np.ndarray]  # the rows of each model's devices


def sections(trace: Mapping[str, Table]) -> list[Section]:
    """Describe the tables `jobs`, `devices` and `battery`."""
    jobs, devices = trace["jobs"], trace["devices"]
    row_of = {name: row for row, name in enumerate(devices["device"].tolist())}
    owners = np.array([row_of.get(name, -1) for name in jobs["device"].tolist()], int)
    models, stride = _models(devices), -(-len(row_of) // MOST_ROWS)
    shown = {model: rows[::stride] for model, rows in models.items()}
    sample = f" One device in {stride} is drawn." * (stride > 1)
    by_model, by_device = _work(trace, owners, models)
    batteries = [_batteries(trace, shown, sample)] if devices["on_battery"].any() else []
    return [by_model, _timeline(trace, owners, shown, sample), *batteries, by_device]


def _models(devices: Table) -> Models:
    """Devices of one speed and one kind of power are a model. The fastest comes first."""
    speeds, on_battery = devices["speed"], devices["on_battery"].astype(bool)
    known = {(model.speed, bool(model.joules)): name for name, model in MODELS.items()}
    kinds = sorted(set(zip(speeds.tolist(), on_battery.tolist(), strict=True)), reverse=True)
    models: Models = {}
    if len(kinds) > MOST_MODELS:
        for power, label in ((True, "battery"), (False, "mains")):
            own = np.unique(speeds[on_battery == power])[::-1]
            for band in filter(len, np.array_split(own, MOST_MODELS // 4)):
                rows = np.flatnonzero((on_battery == power) & np.isin(speeds, band))
                models[f"{label}, {band[-1]:.4g} to {band[0]:.4g} ops/s"] = rows
        return models
    for speed, power in kinds:
        rows = np.flatnonzero((speeds == speed) & (on_battery == power))
        names = devices["device"][rows].tolist()
        stems = {re.sub(r"[-_ ]*\d+$", "", name) or name for name in names}
        name = (
            stems.pop()
            if len(stems) == 1 < len(names)
            else names[0] + " and alike" * (len(names) > 1)
        )
        name = known.get((speed, power), name)
        models[f"{name} ({names[0]})" if name in models else name] = rows
    return models


def _work(trace: Mapping[str, Table], owners: np.ndarray, models: Models) -> list[Section]:
    jobs, devices = trace["jobs"], trace["devices"]
    count, placed = len(devices["device"]), owners >= 0
    given = np.bincount(owners[placed], minlength=count)
    lost = np.bincount(owners[placed & (jobs["outcome"] != "completed")], minlength=count)
    work = 100 * devices["completed_ops"] / max(devices["completed_ops"].sum(), 1)
    speed = 100 * devices["speed"] / devices["speed"].sum()
    is_gone = devices["died_ms"] >= 0

    def cells(rows: np.ndarray, digits: int) -> list[str]:
        shares = (f"{share[rows].sum():.{digits}f}" for share in (speed, work))
        return [*shares, *(f"{each[rows].sum():,}" for each in (given, lost))]

    columns = ["speed %", "work %", "jobs", "lost"]
    terms = [
        ("speed %", "Its share of the cluster's operations a second."),
        ("work %", "Its share of the completed operations. Above speed %, it was favoured."),
        (
            "jobs, lost",
            "Its jobs, and those of them that never came back. Fewer lost is better.",
        ),
        ("gone", "Devices that ended out of charge or out of reach."),
    ]
    by_model = [["model", "devices", "power", *columns, "gone"]]
    by_device = [["device", "model", *columns, "gone"]]
    for model, rows in models.items():
        power = "battery" if devices["on_battery"][rows[0]] else "mains"
        by_model.append(
            [model, f"{len(rows):,}", power, *cells(rows, 1), f"{is_gone[rows].sum():,}"]
        )
        by_device += [
            [str(devices["device"][k]), model, *cells(k, 2), "yes" if is_gone[k] else "no"]
            for k in rows
        ]
    note = "This and the sections on devices below show one episode: the first that was scored."
    return [
        Section("Work by device model", by_model, notes=[note], terms=terms),
        Section("Every device, by name", by_device, terms=terms, folded=True),
    ]


def _timeline(
    trace: Mapping[str, Table], owners: np.ndarray, shown: Models, sample: str
) -> Section:
    jobs, devices = trace["jobs"], trace["devices"]
    end = max(max(jobs[name].max() for name in ("arrival_ms", "finish_ms", "return_ms")), 1)
    label, unit = _unit(end)

    def strip(row: int) -> Strip:
        own = owners == row
        arrival, start, finish, back = (
            jobs[f"{name}_ms"][own] / unit for name in ("arrival", "start", "finish", "return")
        )
        died = devices["died_ms"][row : row + 1] / unit
        last, died = died[0] if died[0] >= 0 else end / unit, died[died >= 0]
        is_back, is_wasted = back >= 0, (start >= 0) & (back < 0)
        spans = {
            PALE: (arrival, np.where(is_back, back, last)),
            BLUE: (start[is_back], finish[is_back]),
            RED: (start[is_wasted], np.clip(finish, start, last)[is_wasted]),
            BLACK: (died, died + end / unit / 100),
        }
        return Strip(str(devices["device"][row]), spans)

    groups = {model: [strip(row) for row in rows] for model, rows in shown.items()}
    strips = [each for group in groups.values() for each in group]
    key = {k: colour for k, colour in KEY.items() if any(s.spans[colour][0].size for s in strips)}
    chart = Timeline(label, end / unit, groups, key, "Name every device", len(strips) <= MOST_NAMES)
    caption = f"Each row is a device. The sooner the rows end, the sooner results are back.{sample}"
    return Section("When each device worked", caption=caption, charts=[chart])


def _batteries(trace: Mapping[str, Table], shown: Models, sample: str) -> Section:
    battery, devices = trace["battery"], trace["devices"]
    label, unit = _unit(battery["time_ms"].max())
    lines: list[Line] = []
    for model, rows in shown.items():
        if devices["on_battery"][rows[0]]:
            chosen = np.isin(battery["device"], devices["device"][rows])
            owner, time, charge = (battery[k][chosen] for k in ("device", "time_ms", "charge"))
            breaks = np.flatnonzero(owner[1:] != owner[:-1]) + 1
            x, y = (np.insert(values, breaks, np.nan) for values in (time / unit, charge))
            lines.append(Line(model, x, y, COLOURS[len(lines) % len(COLOURS)], "line thin"))
    caption = f"Each line is one battery, until its work is done. At 0%, its jobs are lost.{sample}"
    return Section(
        "Batteries", caption=caption, charts=[Lines(label, "charge % (higher is safer)", lines)]
    )


def _unit(end: float) -> tuple[str, int]:
    """Return a unit that suits a span of `end` ms, and the ms in it."""
    return next((each for each in UNITS if end >= 2 * each[1]), UNITS[-1])
