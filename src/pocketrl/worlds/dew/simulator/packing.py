"""Scenarios as the plain arrays that the kernels read, so that a new one compiles nothing."""

import math
from collections.abc import Sequence

import numpy as np

from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.simulator import workload
from pocketrl.worlds.dew.simulator.events import DEVICE, KNOT, LOAD, NEVER, SPEC, TASK
from pocketrl.worlds.dew.simulator.habits import HABITS
from pocketrl.worlds.dew.simulator.radio import BYTES_PER_MS, KIB
from pocketrl.worlds.dew.simulator.scenario import (
    JOB,
    PERCENT,
    Battery,
    Device,
    Generator,
    JobList,
    OwnerLoad,
    Scenario,
)
from pocketrl.worlds.dew.state import (
    AGENDA,
    CLAIM,
    CONDITIONS,
    EPISODE,
    MS,
    THROUGHPUT,
    Level,
    State,
)

WORD_BITS = 64
READING_ERROR, SETTLING_MS = 0.05, 600_000  # of an owner's load, from a trace's first minutes


def pack(scenarios: Sequence[Scenario], settings: np.ndarray) -> tuple[State, Level]:
    """Return the blank state and the level. Scenarios that list their jobs share one list."""
    devices = [device for scenario in scenarios for device in scenario.devices]
    batteries = {d.battery: _knots(d.battery) for d in _unique(devices, "battery") if d.battery}
    hopeful = bool(settings["objective"] >= THROUGHPUT)
    owners = {d.owner: _loads(d.owner, hopeful) for d in _unique(devices, "owner")}
    first_knot, first_load = _starts(batteries), _starts(owners)
    for battery, knots in batteries.items():
        knots["target"] += first_knot[battery]
    lives: dict[tuple[Battery, int, float], int] = {}  # what the ledger is told of a battery

    def spec(d: Device, scenario: Scenario) -> tuple:
        known = d.battery and (d.battery, d.reserve, scenario.size_error)
        fastest = scenario.channel_mbps * BYTES_PER_MS / KIB
        return (
            d.speed,
            d.joules,
            round(d.charge * PERCENT),
            owners[d.owner]["mean"][-1],
            lives.setdefault(known, len(lives)) if known else 0,
            first_knot.get(d.battery, 0),
            first_load[d.owner],
            bool(d.battery),
            bool(d.battery) and scenario.radio_energy,
            scenario.original,
            [min(rate, fastest) for rate in d.radio.kib_per_ms],
            d.radio.joules_per_kib,
            d.reserve * PERCENT,
            _work_drain(d.battery) if d.battery else 0.0,
            d.joins_ms,
            d.leaves_ms,
            d.use_load,
            d.has_habits,
            (d.away, d.in_use, d.plugged),
        )

    width = max(len(scenario.devices) for scenario in scenarios)
    specs = np.zeros((len(scenarios), width), SPEC)  # a speed of 0 marks an empty place
    for row, scenario in zip(specs, scenarios, strict=True):
        row[: len(scenario.devices)] = [spec(device, scenario) for device in scenario.devices]

    first = scenarios[0]
    listed = first.workload.jobs if isinstance(first.workload, JobList) else np.zeros(0, JOB)
    workloads = np.array([_workload(each.workload) for each in scenarios], workload.WORKLOAD)
    level = Level(
        settings,
        specs,
        workloads,
        np.array([_conditions(each) for each in scenarios], CONDITIONS),
        listed[arrival_order(listed)],
        np.concatenate([np.zeros(0, KNOT), *batteries.values()], dtype=KNOT),
        np.concatenate(list(owners.values()), dtype=LOAD),
        np.array([(_life(*known),) for known in lives], ledger.BATTERY),
    )
    forecast = settings["forecast"]
    simulated, jobs = (1, 1) if forecast else (width, int(workloads["count"].max()))
    words = 1 if forecast else max(map(len, batteries.values()), default=0) // WORD_BITS + 1
    coupled = simulated if level.conditions["coupled"].any() else 1
    state = State(
        np.zeros((), EPISODE),
        ledger.blank(width),
        np.zeros(width, CLAIM),
        np.zeros(simulated, DEVICE),
        np.zeros(jobs, TASK),
        np.zeros((simulated, words), np.int64),
        np.zeros(coupled, HABITS),
        np.zeros(2 * coupled, AGENDA),
    )
    return state, level


def arrival_order(jobs: np.ndarray) -> np.ndarray:
    """Jobs are handled by arrival time, and then in the order of their file."""
    return np.argsort(jobs["arrival"], kind="stable")


def _unique(devices: list, part: str) -> list:
    return list({getattr(device, part): device for device in devices}.values())


def _starts(parts: dict) -> dict:
    return dict(zip(parts, np.cumsum([0, *map(len, parts.values())]).tolist(), strict=False))


def _knots(battery: Battery) -> np.ndarray:
    charges = np.union1d(battery.idle.charges, battery.busy.charges)[::-1]
    knots = np.zeros(len(charges), KNOT)
    knots["charge"] = charges
    for mode, curve in enumerate((battery.idle, battery.busy)):
        own = np.maximum(np.searchsorted(-curve.charges, -charges), 1)
        knots["target"][:, mode] = np.searchsorted(-charges, -curve.charges[own])
        knots["slope"][:, mode] = (np.diff(curve.charges) / np.diff(curve.times))[own - 1]
    return knots


def _life(battery: Battery, reserve: int, size_error: float) -> list[np.ndarray]:
    """Return the seconds from each percent above the reserve down to it, idle and computing."""
    levels = (reserve + np.arange(101)) * PERCENT
    idle, busy = (
        np.interp(levels, curve.charges[::-1], curve.times[-1] - curve.times[::-1]) * MS
        for curve in (battery.idle, battery.busy)
    )
    # Jobs whose sizes are rough may run long, so the proxy counts on less of the battery for them.
    return [idle - idle[0], (busy - busy[0]) / math.sqrt(size_error)]


def _work_drain(battery: Battery) -> float:
    """Return the mean charge a millisecond that computing takes, beyond what idling does."""
    idle, busy = (c.charges[0] / (c.times[-1] - c.times[0]) for c in (battery.idle, battery.busy))
    return busy - idle


def _conditions(scenario: Scenario) -> tuple:
    airtime = 1 / (scenario.channel_mbps * BYTES_PER_MS)
    coupled = scenario.retries or airtime or any(device.has_habits for device in scenario.devices)
    return airtime, scenario.size_error, scenario.retries, bool(coupled)


def _loads(owner: OwnerLoad, hopeful: bool) -> np.ndarray:
    """A `hopeful` proxy discounts the first readings of a varying load: they say little."""
    loads = np.zeros(len(owner.times) + 1, LOAD)
    loads["time"] = (*owner.times, NEVER)
    if owner.times:
        means = np.cumsum(owner.shares) / np.arange(1, len(loads))
        if hopeful and len(means) > 1:
            means = np.maximum(means - READING_ERROR / (1 + loads["time"][:-1] / SETTLING_MS), 0)
        loads["share"][:-1], loads["mean"] = owner.shares, (*means, means[-1])
    return loads


def _workload(jobs: Generator | JobList) -> tuple:
    if isinstance(jobs, Generator):
        ranges = (jobs.count, jobs.gap_ms, jobs.input, jobs.output, jobs.ops or (0, 0))
        rule = (jobs.ops is None, jobs.log_uniform, jobs.poisson, jobs.start_ms, jobs.ops_limit)
        shape = (jobs.order, jobs.tail, jobs.clumps, jobs.streak, jobs.wave)
        return (workload.GENERATED, 0, *ranges, *rule, *shape)
    source = workload.REDRAWN if jobs.redrawn else workload.LISTED
    return (source, jobs.spacing, jobs.count, *[(0, 0)] * 4, False, False, False, *[0] * 7)
