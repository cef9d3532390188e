"""The paper's five device models and its two clusters, built from their measured figures."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pocketrl.worlds.dew.simulator.scenario import (
    FULL,
    MS_PER_HOUR,
    NO_OWNER,
    PERCENT,
    Battery,
    Curve,
    Device,
    Generator,
    OwnerLoad,
    Scenario,
)

LEVELS = (99, 90, 80, 65, 50, 35, 20, 10, 1, 0)  # percent
PAPER_CHARGE = 99
# Knots trigger status reports, so the paper's clusters need them as close as its traces have them.
PAPER_KNOTS = 10_000
KNOTS = 1_000


class DeviceModel(NamedTuple):
    """`idle` and `busy` are the hours that the battery takes from 99% to each of `LEVELS`."""

    speed: float
    joules: float = 0.0
    owner_load: float = 0.0
    idle: Sequence[float] = ()
    busy: Sequence[float] = ()


MODELS = {
    "acer-a100": DeviceModel(
        61_665_000, 40_680, 0.020,
        (0, 2.55, 5.57, 10.01, 14.35, 18.59, 22.82, 24.77, 26.88, 27.15),
        (0, 0.74, 1.50, 2.62, 3.71, 4.75, 5.82, 6.32, 7.23, 7.28),
    ),
    "lg-l9": DeviceModel(
        56_433_700, 29_520, 0.007,
        (0, 3.45, 8.45, 15.11, 22.22, 29.68, 35.73, 40.65, 43.85, 46.05),
        (0, 0.33, 0.77, 1.43, 2.10, 2.74, 3.37, 3.72, 4.17, 4.26),
    ),
    "galaxy-tab-2": DeviceModel(
        83_629_400, 53_280, 0.012,
        (0, 16.36, 32.59, 48.71, 67.95, 83.16, 100.30, 119.41, 138.57, 147.56),
        (0, 1.81, 3.82, 6.80, 9.74, 12.65, 15.54, 17.46, 19.16, 19.60),
    ),
    "slow-board": DeviceModel(35_770_000),
    "fast-board": DeviceModel(58_380_000),
}  # fmt: skip

# How many of each of `MODELS`, and the least and the most jobs.
CLUSTERS = {
    "dew-120": ((10, 25, 15, 35, 35), (1500, 1500)),
    "dew-25": ((5, 2, 2, 9, 7), (300, 500)),
}


def steady_drain(hours: float) -> tuple[float, ...]:
    """Return a model's hours for a battery that lasts `hours` from full, falling evenly."""
    return tuple(hours * (LEVELS[0] - level) / 100 for level in LEVELS)


def build(name: str, model: DeviceModel, knots: int = KNOTS) -> Device:
    """Return a fully charged device of this model."""
    battery = _battery(model.idle, model.busy, knots) if model.joules else None
    owner = OwnerLoad((0.0,), (model.owner_load,)) if model.owner_load else NO_OWNER
    return Device(name, model.speed, battery, model.joules, owner=owner)


def paper_scenario(name: str) -> Scenario:
    """Return one of `CLUSTERS`, with each model spread evenly through the list of devices."""
    counts, jobs = CLUSTERS[name]
    places = {}
    for (label, model), count in zip(MODELS.items(), counts, strict=True):
        device = replace(build(label, model, PAPER_KNOTS), charge=PAPER_CHARGE)
        for k in range(count):
            places[replace(device, name=f"{label}-{k + 1}")] = (k + 0.5) / count
    return Scenario(tuple(sorted(places, key=places.__getitem__)), Generator(jobs), original=True)


@functools.lru_cache(maxsize=64)
def _battery(idle: Sequence[float], busy: Sequence[float], knots: int) -> Battery:
    charges = np.linspace(FULL, 0, knots + 1)
    levels = PERCENT * np.array((100, *LEVELS))

    def curve(hours: Sequence[float]) -> Curve:
        at_full = -hours[1] / (LEVELS[0] - LEVELS[1])  # the first slope, carried back to 100%
        return Curve(np.interp(-charges, -levels, (at_full, *hours)) * MS_PER_HOUR, charges)

    return Battery(curve(idle), curve(busy))
