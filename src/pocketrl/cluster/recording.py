"""A real run, written as a scenario that the simulator can play and train on."""

import csv
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pocketrl.base.errors import PocketError
from pocketrl.cluster.costs import Costs
from pocketrl.cluster.devices import Device

HEADING = "# A run on a real cluster, saved by pocketrl. Each core is one device."
# The simulator needs a size only to price the radio, and the measured drain already includes that.
BATTERY_WH = 10_000


class Finished(NamedTuple):
    """Times are in seconds, and sizes in bytes."""

    turn: tuple[float, float]  # when its burst began, and when it was sent
    arrival: float  # or, for a job that came before any worker, when the first one did
    back: float
    seconds: float  # of computing
    input: float
    output: float
    device: Device


def _jobs_file(path: Path) -> Path:
    return path.with_name(f"{path.stem}.jobs.csv")


def check_target(path: Path) -> None:
    if path.suffix.lower() != ".toml" or not path.parent.is_dir():
        raise PocketError(f"A scenario is a .toml file in a folder that exists, unlike {path}.")
    for taken in (each for each in (path, _jobs_file(path)) if each.exists()):
        raise PocketError(f"{taken} exists. Delete it, or give the scenario another name.")


def save(path: Path, devices: Sequence[Device], costs: Costs, history: Sequence[Finished]) -> float:
    """Write the scenario and its jobs, and return their measured mean turnaround."""
    check_target(path)
    if not history:
        raise PocketError("No job has finished, so there is no run to save.")
    speeds = dict(costs.speeds)
    lines = [HEADING, "version = 1"]
    for device in devices:
        if device.report.device in speeds:
            facts = _describe(device, speeds[device.report.device])
            lines += ["", "[[devices]]", *(f"{key} = {_toml(v)}" for key, v in facts.items())]
    lines += ["", "[jobs]", f"file = {_toml(_jobs_file(path).name)}", ""]
    # The simulator places jobs in the order of the file, so a burst's jobs trade arrival times.
    jobs = sorted(history, key=lambda job: job.turn)
    arrivals = sorted(job.arrival for job in jobs)
    with _jobs_file(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["arrival_ms", "ops", "input_bytes", "output_bytes"])
        for arrival, job in zip(arrivals, jobs, strict=True):
            # The simulator's links have no delay of their own, so that counts as work.
            ops = (job.seconds + job.device.latency) * speeds[job.device.report.device]
            row = ((arrival - arrivals[0]) * 1000, ops, job.input, job.output)
            writer.writerow(map(round, row))
    path.write_text("\n".join(lines), "utf-8")
    return statistics.fmean(job.back - job.arrival for job in jobs)


def _describe(device: Device, speed: float) -> dict[str, object]:
    from pocketrl.worlds.dew.simulator.scenario import (  # loads Gymnasium
        MAX_LINK_MBPS,
        MAX_RESERVE,
    )

    facts: dict[str, object] = {
        "name": device.report.name,
        "count": device.cores,
        "speed": max(round(speed), 1),
        "link_mbps": round(min(device.rate / device.cores * 8e-6, MAX_LINK_MBPS), 3),
    }
    if device.first_charge is not None:
        facts.update(
            charge=max(round(device.first_charge, 1), 1),
            reserve=min(int(device.report.reserve), MAX_RESERVE),
            battery_wh=BATTERY_WH,
            idle_hours=round(device.idle_hours, 3),
            busy_hours=max(round(device.busy_hours, 3), 0.001),
        )
    return facts


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
