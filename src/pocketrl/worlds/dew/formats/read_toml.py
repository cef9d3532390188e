"""A user's own cluster and workload, from a short TOML file."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import SHOWN, PocketError, refuse_newer, unknown
from pocketrl.base.text import Place, load_toml
from pocketrl.worlds.dew.formats.read_csv import read_jobs
from pocketrl.worlds.dew.formats.reading import check_traffic, device_name, signal
from pocketrl.worlds.dew.simulator import scenario
from pocketrl.worlds.dew.simulator.models import MODELS, DeviceModel, build, steady_drain
from pocketrl.worlds.dew.simulator.scenario import (
    MS_PER_HOUR,
    NO_HABIT,
    PERCENT,
    Device,
    Generator,
    Habit,
    JobList,
    Range,
    Scenario,
)

VERSION = 1
JOULES_PER_WH = 3600
MAX_HOURS = 1e6
MAX_GAP_S = 1e7
LEAST_HABIT_HOURS = 1e-4
MAX_RETRIES = 100
MAX_SIZE_ERROR = 100
BATTERY_KEYS = ("battery_wh", "idle_hours", "busy_hours")
# The mean hours between spells of each habit, and of one spell.
HABITS = {
    "away": ("stay_hours", "away_hours"),
    "in_use": ("unused_hours", "use_hours"),
    "plugged": ("unplugged_hours", "plugged_hours"),
}
DEVICE_KEYS = (
    "model", "name", "count", "charge", "signal", "link_mbps", "speed", "owner_load", *BATTERY_KEYS,
    "reserve", "joins_s", "leaves_s", "use_load", *itertools.chain(*HABITS.values()),
)  # fmt: skip
JOB_KEYS = ("count", "gap_s", "per_hour", "input_bytes", "output_bytes", "ops", "distribution")
HANDLING_KEYS = ("file", "retries", "size_error")
DISTRIBUTIONS = ("uniform", "log-uniform")


class Sought(Place):
    """A place whose line is searched for only if there is an error to report."""

    def __init__(self, path: Path, search: Callable[[], int]) -> None:
        super().__init__(path)
        self.search = search

    def error(self, cause: object) -> PocketError:
        return Place(self.path, self.search() + 1).error(cause)


@dataclass
class Table:
    """One table of the file. `tomllib` keeps no line numbers, so keys are looked up in the text."""

    path: Path
    lines: list[str]
    first: int
    values: dict[str, Any]

    def at(self, key: str = "") -> Place:
        return Sought(self.path, lambda: self._index_of(key))

    def _index_of(self, key: str) -> int:
        if key not in self.values:
            return self.first
        pattern = re.compile(rf"(^|[{{,])[\s\[\"']*{re.escape(key[:SHOWN])}[\"'\s]*[=\].]")
        below = range(self.first, len(self.lines))
        return next((k for k in below if pattern.search(self.lines[k])), self.first)

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                raise self.at(key).error(unknown("key", key, keys))

    def tables(self, key: str, form: str) -> list["Table"]:
        found = self.values.get(key)
        found = [found] if isinstance(found, dict) else found
        if not (isinstance(found, list) and found and all(isinstance(v, dict) for v in found)):
            raise (self.at(key) if found else Place(self.path)).error(f"Expected a {form} table.")
        header = re.compile(rf"\s*\[+\s*{key}\s*\]")
        starts = [k for k, line in enumerate(self.lines) if header.match(line)]
        starts += [self._index_of(key)] * len(found)
        return [replace(self, first=k, values=v) for k, v in zip(starts, found, strict=False)]

    def number(self, key: str, default: float, low: float, high: float, whole: bool = False) -> Any:
        if key not in self.values:
            return default
        return self.at(key).number(key, self.values[key], low, high, whole=whole)

    def span(self, key: str, default: Range, low: float, high: float, whole: bool = True) -> Range:
        """Read one number, or the least and the greatest as `[a, b]`."""
        value, place = self.values.get(key, list(default)), self.at(key)
        ends = value if isinstance(value, list) and len(value) == 2 else [value, value]
        least, most = (place.number(key, end, low, high, whole=whole) for end in ends)
        if least > most:
            raise place.error(f"{key} must be [least, greatest], not {value}.")
        return least, most

    def choice(self, key: str, names: Collection[str], default: str = "") -> str:
        name = str(self.values.get(key, default)).lower()
        if key in self.values and name not in names:
            raise self.at(key).error(unknown(key, self.values[key], names))
        return name


def read_toml(path: Path) -> Scenario:
    values, lines = load_toml(path)
    top = Table(path, lines, 0, values)
    refuse_newer(path, int(top.number("version", VERSION, 1, 1e6, whole=True)), VERSION)
    top.allow(("version", "channel_mbps", "devices", "jobs"))
    devices: list[Device] = []
    for table in top.tables("devices", "[[devices]]"):
        count = int(table.number("count", 1, 0, scenario.MAX_DEVICES, whole=True))
        table.at("count").check_count("devices", len(devices) + count, scenario.MAX_DEVICES)
        devices += [_device(table)] * count
    if not devices:
        raise top.at("devices").error("The scenario has no devices.")
    jobs, *others = top.tables("jobs", "[jobs]")
    if others:
        raise others[0].at().error("A scenario has one [jobs] table.")
    workload = _workload(jobs)
    if isinstance(workload, JobList):
        _require_a_device(jobs.at("file"), devices, workload.jobs["arrival"].min())
    return Scenario(
        _numbered(devices),
        workload,
        retries=int(jobs.number("retries", 0, 0, MAX_RETRIES, whole=True)),
        channel_mbps=top.number("channel_mbps", math.inf, 0.001, scenario.MAX_LINK_MBPS),
        size_error=jobs.number("size_error", 1, 1, MAX_SIZE_ERROR),
    )


def _require_a_device(place: Place, devices: list[Device], first_ms: float) -> None:
    """Refuse jobs that are all lost before they begin, as when their clock started long before."""
    if first_ms >= (last_ms := max(map(_gone_by, devices))) > 0:
        raise place.error(
            f"The first job arrives after {first_ms / MS_PER_HOUR:,.1f} hours, but every device "
            f"has run flat or left by {last_ms / MS_PER_HOUR:,.1f}. Count arrivals from the "
            "start of the run."
        )


def _gone_by(device: Device) -> float:
    """Return the ms after which a device has surely gone, even if it has had no job."""
    if not device.battery or device.plugged != NO_HABIT or device.away != NO_HABIT:
        return device.leaves_ms
    times, charges = device.battery.idle
    start, flat = np.interp([-device.charge * PERCENT, -device.reserve * PERCENT], -charges, times)
    return min(device.joins_ms + flat - start, device.leaves_ms)


def _numbered(devices: list[Device]) -> tuple[Device, ...]:
    """Number the devices that share a name, passing over any number that a name already has."""
    totals = Counter(device.name for device in devices)
    numbers = {name: itertools.count(1) for name in totals}

    def numbered(name: str) -> str:
        free = (f"{name}-{k}" for k in numbers[name] if totals[f"{name}-{k}"] != 1)
        return next(free) if totals[name] > 1 else name

    return tuple(replace(device, name=numbered(device.name)) for device in devices)


def _device(table: Table) -> Device:
    table.allow(DEVICE_KEYS)
    label = table.choice("model", MODELS)
    if not label and "speed" not in table.values:
        raise table.at().error(f"A device needs a speed, or a model: {', '.join(MODELS)}.")
    model = MODELS.get(label, DeviceModel(0))
    missing = [key for key in BATTERY_KEYS if key not in table.values]
    for_phones = {"charge", "reserve", *BATTERY_KEYS, *HABITS["plugged"]}
    if not model.joules and missing and table.values.keys() & for_phones:
        raise table.at().error(
            f"A device on a battery also needs {', '.join(missing)}. "
            "One on mains power has no keys for charge, reserve, charging or battery."
        )
    watt_hours = table.number("battery_wh", 0, 0.001, scenario.MAX_JOULES / JOULES_PER_WH)
    idle, busy = (table.number(key, 0, 0.001, MAX_HOURS) for key in BATTERY_KEYS[1:])
    model = DeviceModel(
        table.number("speed", model.speed, 1, scenario.MAX_SPEED),
        watt_hours * JOULES_PER_WH or model.joules,
        table.number("owner_load", model.owner_load, 0, 0.99),
        steady_drain(idle) if idle else model.idle,
        steady_drain(busy) if busy else model.busy,
    )
    if model.joules and model.busy[-1] > model.idle[-1]:
        raise table.at().error("A battery cannot last longer busy than idle: check busy_hours.")
    name = device_name(table.at("name"), str(table.values.get("name") or label or "device"))
    return replace(
        build(name, model),
        charge=table.number("charge", 100, 1, 100),
        signal=signal(table.at("signal"), table.values.get("signal", -50)),
        link_mbps=table.number("link_mbps", 0, 0.001, scenario.MAX_LINK_MBPS),
        reserve=int(table.number("reserve", 0, 0, scenario.MAX_RESERVE, whole=True)),
        **_habits(table),
    )


def _habits(table: Table) -> dict[str, Any]:
    latest = scenario.MAX_ARRIVAL_MS / 1000
    joins = table.number("joins_s", 0, 0, latest)
    leaves = table.number("leaves_s", math.inf, 0, latest)
    if leaves <= joins:
        raise table.at("leaves_s").error(f"leaves_s must be after joins_s, which is {joins:g}.")
    found = {"joins_ms": round(joins * 1000, 0), "leaves_ms": round(leaves * 1000, 0)}
    for key, needs in (
        ("away_hours", "stay_hours"),
        ("use_load", "use_hours"),
        *(pair[::way] for pair in (HABITS["in_use"], HABITS["plugged"]) for way in (1, -1)),
    ):
        if key in table.values and needs not in table.values:
            raise table.at(key).error(f"{key} needs {needs} beside it.")
    for habit, keys in HABITS.items():
        hours = (table.number(key, math.inf, LEAST_HABIT_HOURS, MAX_HOURS) for key in keys)
        found[habit] = Habit(*(each * MS_PER_HOUR for each in hours))
    return {**found, "use_load": table.number("use_load", Device.use_load, 0, 0.99)}


def _workload(table: Table) -> Generator | JobList:
    table.allow((*JOB_KEYS, *HANDLING_KEYS))
    if "file" in table.values:
        for key in table.values.keys() & JOB_KEYS:
            raise table.at(key).error(f"{key} is for generated jobs, and cannot go with a file.")
        return read_jobs(table.path.parent / str(table.values["file"]), table.at("file"))
    paper = Generator()
    least, most = table.span("count", paper.count, 1, scenario.MAX_JOBS)
    gap = table.span("gap_s", (paper.gap_ms[0] / 1000, paper.gap_ms[1] / 1000), 0, MAX_GAP_S, False)
    paper_ops = str(table.values.get("ops", "paper")).lower() == "paper"
    jobs = Generator(
        (int(least), int(most)),
        (round(gap[0] * 1000), round(gap[1] * 1000)),
        table.span("input_bytes", paper.input, 0, scenario.MAX_MESSAGE),
        table.span("output_bytes", paper.output, 0, scenario.MAX_MESSAGE),
        None if paper_ops else table.span("ops", (0, 0), 0, scenario.MAX_OPS),
        table.choice("distribution", DISTRIBUTIONS, "uniform") == "log-uniform",
    )
    if "per_hour" in table.values:
        if "gap_s" in table.values:
            raise table.at("per_hour").error("Give per_hour or gap_s, not both.")
        gap_ms = MS_PER_HOUR / table.number("per_hour", 0, 3600 / MAX_GAP_S, MS_PER_HOUR)
        jobs = replace(jobs, gap_ms=(gap_ms, gap_ms), poisson=True)
    check_traffic(table.at(), jobs.traffic)
    return jobs
