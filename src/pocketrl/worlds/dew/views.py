"""An episode in plain Python: tables of what happened, and what a user's own scheduler sees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.worlds.contract import Table
from pocketrl.worlds.dew.simulator.events import COMPLETED, OUTCOMES
from pocketrl.worlds.dew.simulator.packing import arrival_order
from pocketrl.worlds.dew.simulator.scenario import PERCENT, JobList, Scenario
from pocketrl.worlds.dew.state import Level, State


class Job(NamedTuple):
    """The job in hand."""

    ops: float
    input_bytes: float
    output_bytes: float
    arrival_s: float


class Device(NamedTuple):
    """What the proxy knows of a device, and its forecast for the job in hand."""

    number: int  # its place in the list: what a scheduler returns
    name: str
    alive: bool
    speed: float  # ops a second that its owner has been leaving free
    bytes_per_s: float
    on_battery: bool
    charge: float  # percent, as last reported
    jobs: int  # given to it and not back yet
    ops: float  # in those jobs
    turnaround_s: float  # until this job would be back
    added_s: float  # that, plus its delay to other jobs and any charge for a loss
    safe: bool  # whether it is alive and its battery will last until then


def arguments(
    scenarios: Sequence[Scenario], state: State, level: Level
) -> tuple[Job, list[Device]]:
    """Return the arguments of `scheduler(job, devices)`."""
    _require_exact(level)
    book, names = state.ledger.book, _names(scenarios, state)
    blocks, devices = np.asarray(state.ledger.blocks), np.asarray(state.devices)
    count = len(names)

    def known(field: str) -> np.ndarray:
        return blocks[field].reshape(-1)[:count]

    alive = known("present") != 0
    columns = (
        alive,
        1 / np.where(alive, known("op_time"), np.inf),
        1 / np.where(alive, blocks["byte_time"][:, 1].reshape(-1)[:count], np.inf),
        devices["spec"]["on_battery"],
        devices["reported"] / PERCENT,
        known("waiting").astype(int),
        known("waiting_ops"),
        np.where(alive, known("back") - book.now, np.inf),
        np.where(alive, known("added"), np.inf),
        alive & (known("risk") == 0),
    )
    rows = zip(range(count), names, *(column.tolist() for column in columns), strict=False)
    job = Job(float(book.ops), float(book.input), float(book.output), float(book.now))
    return job, list(map(Device._make, rows))


def trace(scenarios: Sequence[Scenario], state: State, level: Level) -> dict[str, Table]:
    """Return the tables `jobs`, `devices` and `battery`. A time of -1 means never."""
    _require_exact(level)
    names = np.array(_names(scenarios, state))
    devices = np.asarray(state.devices)[: len(names)]
    tasks = np.asarray(state.tasks)[: state.episode.placed]
    ids = np.arange(len(tasks)).astype(str)
    listed = scenarios[state.episode.scenario].workload
    if isinstance(listed, JobList) and not listed.redrawn:
        rows = arrival_order(listed.jobs)[: len(tasks)]
        ids, tasks = np.array(listed.ids)[np.sort(rows)], tasks[np.argsort(rows)]
    times = {"arrival": "arrival", "start": "start", "finish": "finish", "return": "back"}
    done = tasks[tasks["outcome"] == COMPLETED]
    return {
        "jobs": {
            "job_id": ids,
            "device": np.append(names, "")[tasks["device"]],
            **{f"{name}_ms": _whole(tasks[field]) for name, field in times.items()},
            "outcome": np.array(OUTCOMES)[tasks["outcome"]],
        },
        "devices": {
            "device": names,
            "speed": devices["spec"]["speed"].copy(),
            "on_battery": devices["spec"]["on_battery"].copy(),
            "completed_ops": np.bincount(done["device"], done["ops"], len(names)),
            "died_ms": _whole(np.where(devices["alive"], -1, devices["died_at"])),
        },
        "battery": _battery(names, devices),
    }


def _battery(names: np.ndarray, devices: np.ndarray) -> Table:
    """Return each battery's fall by whole percents, since it last joined or was charged."""
    rows = []
    for name, device in zip(names, devices, strict=True):
        if device["spec"]["on_battery"]:
            start = device["filled_to"] / PERCENT
            passed = range(int(np.ceil(start)) - 1, device["percent"], -1)
            rows.append((name, device["filled_at"], start))
            rows += [(name, device["percent_at"][percent], percent) for percent in passed]
            rows.append((name, device["now"], device["charge"] / PERCENT))
    table = np.array(rows, [("device", names.dtype), ("time_ms", "f8"), ("charge", "f8")])
    return {
        "device": table["device"],
        "time_ms": _whole(table["time_ms"]),
        "charge": table["charge"],
    }


def _whole(times_ms: np.ndarray) -> np.ndarray:
    """A vast job on a crawling device ends later than an integer can say."""
    return np.minimum(times_ms, 2.0**62).astype(np.int64)


def _names(scenarios: Sequence[Scenario], state: State) -> list[str]:
    return [device.name for device in scenarios[state.episode.scenario].devices]


def _require_exact(level: Level) -> None:
    if level.settings.forecast:
        raise PocketError("This needs the exact simulator. Leave out the option forecast=true.")
