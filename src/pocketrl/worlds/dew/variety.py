"""Random clusters and workloads of all kinds, to train on and to test on.

docs/dew-changing.md describes the draws. `unseen` is the fixed test set: nothing is tuned on it.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.radio import BYTES_PER_MS, KIB, RADIOS
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, Habit, Range, Scenario

UNSEEN_SEED, UNSEEN_COUNT = 7137, 50
LEAST_DEVICES, MOST_DEVICES = 5, 1000
JOBS_EACH, MOST_JOBS = (2, 30), 10_000
PAPER_OPS = 5.8e10  # the mean of the paper's jobs
Rng = np.random.Generator


def unseen(seed: int = UNSEEN_SEED, count: int = UNSEEN_COUNT) -> list[Scenario]:
    """Return scenarios whose sizes rise in even ratios from 5 devices to 1,000."""
    rng = np.random.default_rng(seed)
    return [draw(rng, round(size)) for size in np.geomspace(LEAST_DEVICES, MOST_DEVICES, count)]


def draw(rng: Rng, size: int, jobs_each: Range = JOBS_EACH) -> Scenario:
    """Return a changing cluster of `size` devices, and a workload for it."""
    devices = _cluster(rng, size)
    jobs = _jobs(rng, min(round(size * _log_uniform(rng, *jobs_each)), MOST_JOBS))
    bytes_per_ms = sum(device.radio.kib_per_ms[1] for device in devices) * KIB
    channel = bytes_per_ms * rng.uniform(0.3, 1) if rng.random() < 0.2 else math.inf
    ops = _mean(jobs.ops, jobs.log_uniform) if jobs.ops else PAPER_OPS
    traffic = _mean(jobs.input, jobs.log_uniform) + _mean(jobs.output, jobs.log_uniform)
    # What one job takes of the whole cluster's time.
    job_ms = 1000 * ops / sum(d.speed for d in devices) + traffic / min(bytes_per_ms, channel)
    stream = rng.random() < 0.4
    gap_ms = job_ms / (_log_uniform(rng, 0.4, 3) if stream else _log_uniform(rng, 30, 1000))
    run_ms = jobs.count[0] * max(job_ms, gap_ms)
    return Scenario(
        _with_owners(rng, devices, run_ms),
        replace(jobs, gap_ms=(gap_ms, gap_ms), poisson=True),
        retries=10,
        channel_mbps=channel / BYTES_PER_MS,
        size_error=float(rng.choice([1.25, 1.5, 2])),
    )


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _mean(span: Range, log_uniform: bool) -> float:
    low, high = span
    return (high - low) / (math.log1p(high) - math.log1p(low)) if log_uniform else (low + high) / 2


def _cluster(rng: Rng, size: int) -> list[Device]:
    kinds = [build(name, model) for name, model in MODELS.items()]
    if rng.random() < 0.15:
        kinds = [kind for kind in kinds if kind.battery]
    if rng.random() < 0.5:  # up to 30 times apart
        kinds = [replace(kind, speed=kind.speed * _log_uniform(rng, 0.4, 5.1)) for kind in kinds]
    if rng.random() < 0.3:
        kinds = [replace(kind, link_mbps=_log_uniform(rng, 10, 300)) for kind in kinds]
    signals = rng.dirichlet([2, 1, 0.5, 0.25]) if rng.random() < 0.3 else [1, 0, 0, 0]
    reserve = 20 if rng.random() < 0.3 else 0
    least_charge = rng.choice([100, 100, 60, 30])
    return [
        replace(kinds[k], signal=int(dbm), charge=charge, reserve=reserve * bool(kinds[k].battery))
        for k, dbm, charge in zip(
            rng.choice(len(kinds), size, p=rng.dirichlet([3] * len(kinds))),
            rng.choice(list(RADIOS), size, p=signals),
            rng.uniform(least_charge, 100, size),
            strict=True,
        )
    ]


def _jobs(rng: Rng, count: int) -> Generator:
    if rng.random() < 0.25:
        return Generator((count, count))
    # The smallest job over the largest. The two wide ranges are drawn log-uniformly.
    ratio = rng.choice([0.001, 0.01, 0.1, 0.7], p=[0.35, 0.35, 0.2, 0.1])
    ops = _log_uniform(rng, 1e8, 5e11)
    sizes = (min(ops / _log_uniform(rng, 100, 1e6), 1e8) for _ in range(2))
    inputs, outputs, work = ((round(most * ratio), round(most)) for most in (*sizes, ops))
    return Generator((count, count), (0, 0), inputs, outputs, work, bool(ratio < 0.1))


def _with_owners(rng: Rng, devices: list[Device], run_ms: float) -> tuple[Device, ...]:
    """Habits keep pace with the run, so that they matter whether it takes seconds or days."""
    restless, stay = rng.uniform(0.1, 0.5), run_ms * _log_uniform(rng, 0.5, 5)
    used = rng.random() < 0.4

    def owned(device: Device) -> Device:
        habits: dict[str, Any] = {}
        if rng.random() < restless:
            habits["away"] = Habit(stay, stay / 4)
            habits["joins_ms"] = round(rng.uniform(0, run_ms / 2)) * (rng.random() < 0.25)
        if used and device.battery:
            habits.update(in_use=Habit(run_ms / 4, run_ms / 20), plugged=Habit(run_ms, run_ms / 4))
        return replace(device, **habits)

    return tuple(map(owned, devices))
