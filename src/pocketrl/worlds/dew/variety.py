"""Random clusters and workloads of all kinds, to train on and to test on.

docs/results/dew.md describes the draws. `draw` gives changing clusters with ordinary jobs,
and `draw_wide` adds awkward ones. `unseen` and `unseen_wide` are their fixed test sets: nothing is
tuned on them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pocketrl.worlds.dew.simulator import workload
from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.radio import BYTES_PER_MS, KIB, RADIOS
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, Habit, Range, Scenario

UNSEEN_SEED, UNSEEN_COUNT = 7137, 50
LEAST_DEVICES, MOST_DEVICES = 5, 1000
JOBS_EACH, MOST_JOBS = (2, 30), 10_000
WIDE_SEED, WIDE_COUNT = 2022, 500
WIDE_DEVICES, WIDE_JOBS_EACH, WIDE_JOBS = (2, 200), (1.5, 40), (10, 3000)
STEADY = 0.7  # the share of wide draws with no churn, owners, retries or size errors
MOST_BYTES = 3e7  # in a message of the wide draw, where links matter by being slow
LEAST_OPS = 1e6  # a few milliseconds, which is the least that the simulator can measure
QUANTILES = 200  # of a range of sizes, from which its mean is worked out
PAPER_OPS = 5.8e10  # the mean of the paper's jobs
Rng = np.random.Generator


def unseen(seed: int = UNSEEN_SEED, count: int = UNSEEN_COUNT) -> list[Scenario]:
    """Return scenarios whose sizes rise in even ratios from 5 devices to 1,000."""
    rng = np.random.default_rng(seed)
    return [draw(rng, round(size)) for size in np.geomspace(LEAST_DEVICES, MOST_DEVICES, count)]


def unseen_wide(seed: int = WIDE_SEED, count: int = WIDE_COUNT) -> list[Scenario]:
    """Return wide draws whose sizes rise in even ratios from 2 devices to 200."""
    rng = np.random.default_rng(seed)
    return [draw_wide(rng, round(size)) for size in np.geomspace(*WIDE_DEVICES, count)]


def draw(rng: Rng, size: int, jobs_each: Range = JOBS_EACH) -> Scenario:
    """Return a changing cluster of `size` devices, and a workload for it."""
    devices = _cluster(rng, size)
    jobs = _jobs(rng, min(round(size * _log_uniform(rng, *jobs_each)), MOST_JOBS))
    channel = _channel(rng, devices)
    job_ms = _job_ms(devices, jobs, channel)
    stream = rng.random() < 0.4
    gap_ms = job_ms / (_log_uniform(rng, 0.4, 3) if stream else _log_uniform(rng, 30, 1000))
    jobs = replace(jobs, gap_ms=(gap_ms, gap_ms), poisson=True)
    scenario = Scenario(tuple(devices), jobs, channel_mbps=channel / BYTES_PER_MS)
    return _changing(rng, scenario, jobs.count[0] * max(job_ms, gap_ms))


def draw_wide(rng: Rng, size: int, most_jobs: int = WIDE_JOBS[1]) -> Scenario:
    """Return a cluster of `size` devices, steady or changing, and jobs that may be awkward."""
    devices = _wide_cluster(rng, size)
    count = int(np.clip(size * _log_uniform(rng, *WIDE_JOBS_EACH), WIDE_JOBS[0], most_jobs))
    jobs = _jobs(rng, count) if rng.random() < 0.2 else _wide_jobs(rng, count, devices)
    channel = _channel(rng, devices)
    job_ms = _job_ms(devices, jobs, channel)
    jobs = _wide_arrivals(rng, jobs, job_ms)
    scenario = Scenario(tuple(devices), jobs, channel_mbps=channel / BYTES_PER_MS)
    if rng.random() < STEADY:
        return scenario
    # Among giant jobs, a run lasts as long as the largest takes on one device.
    largest = replace(jobs, ops=jobs.ops and (jobs.ops[1], jobs.ops[1]))
    giant_ms = size * _job_ms(devices, largest, channel)
    return _changing(rng, scenario, max(count * max(job_ms, jobs.gap_ms[0]), giant_ms))


def _changing(rng: Rng, scenario: Scenario, run_ms: float) -> Scenario:
    """Add owners, churn, retries and errors in sizes."""
    devices = _with_owners(rng, scenario.devices, run_ms)
    size_error = float(rng.choice([1.25, 1.5, 2]))
    return replace(scenario, devices=devices, retries=10, size_error=size_error)


def _bytes_per_ms(devices: Sequence[Device]) -> float:
    return sum(device.radio.kib_per_ms[1] for device in devices) * KIB


def _channel(rng: Rng, devices: list[Device]) -> float:
    return _bytes_per_ms(devices) * rng.uniform(0.3, 1) if rng.random() < 0.2 else math.inf


def _job_ms(devices: list[Device], jobs: Generator, channel: float) -> float:
    """Return what one job takes of the whole cluster's time."""
    ops = _mean(jobs.ops, jobs) if jobs.ops else PAPER_OPS
    traffic = _mean(jobs.input, jobs) + _mean(jobs.output, jobs)
    speed = sum(device.speed for device in devices)
    return 1000 * ops / speed + traffic / min(_bytes_per_ms(devices), channel)


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _mean(span: Range, jobs: Generator) -> float:
    low, high = span
    if jobs.tail or jobs.clumps or low == high:
        ranks = ((k + 0.5) / QUANTILES for k in range(QUANTILES))
        shares = (workload.shaped(rank, jobs.tail, jobs.clumps) for rank in ranks)
        ends = np.array(span)
        return sum(workload.at(share, ends, jobs.log_uniform) for share in shares) / QUANTILES
    if jobs.log_uniform:
        return (high - low) / (math.log1p(high) - math.log1p(low))
    return (low + high) / 2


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


def _wide_cluster(rng: Rng, size: int) -> list[Device]:
    devices = _cluster(rng, size)
    if rng.random() < 0.25:  # all alike, or all but one
        odd = int(rng.integers(2))
        devices = devices[:odd] + devices[-1:] * (size - odd)
    if rng.random() < 0.2:  # half or all of the phones are nearly flat
        share, left = rng.choice([0.5, 1]), _log_uniform(rng, 1, 10)
        devices = [
            replace(device, charge=device.reserve + left) if rng.random() < share else device
            for device in devices
        ]
    return devices


def _wide_jobs(rng: Rng, count: int, devices: list[Device]) -> Generator:
    width = _log_uniform(rng, 10, 1e5)  # the largest job over the smallest
    ops = _log_uniform(rng, max(1e8, LEAST_OPS * width), 5e11)
    if rng.random() < 0.25:  # sending and returning take 1 to 30 times as long as computing
        ops_per_byte = sum(device.speed for device in devices) / 1000 / _bytes_per_ms(devices)
        traffic, sent = _log_uniform(rng, 1e6, MOST_BYTES), rng.random()
        sizes = [traffic * sent, traffic * (1 - sent)]
        ops = traffic * ops_per_byte / _log_uniform(rng, 1, 30)
    else:
        sizes = [min(ops / _log_uniform(rng, 1e3, 1e7), MOST_BYTES) for _ in range(2)]
    inputs, outputs = ((round(most / width), round(most)) for most in sizes)
    work = (round(max(ops / width, LEAST_OPS)), round(max(ops, LEAST_OPS)))
    pareto_index = rng.uniform(0.2, 1.2) if rng.random() < 0.5 else 0.0
    order = int(rng.choice([0, 1, -1], p=[0.55, 0.25, 0.2]))
    return Generator(
        (count, count),
        input=inputs,
        output=outputs,
        ops=work,
        log_uniform=True,
        order=order,
        tail=pareto_index * math.log(width),
        clumps=int(rng.integers(2, 5)) if rng.random() < 0.4 else 0,
        streak=_log_uniform(rng, 2, 30) if not order and rng.random() < 0.3 else 1.0,
    )


def _wide_arrivals(rng: Rng, jobs: Generator, job_ms: float) -> Generator:
    kind = rng.choice(["at once", "burst", "stream", "waves"], p=[0.3, 0.25, 0.3, 0.15])
    load = _log_uniform(rng, 30, 1000) if kind == "burst" else _log_uniform(rng, 0.4, 3)
    gap_ms = 0.0 if kind == "at once" else job_ms / load
    wave = _log_uniform(rng, 2, max(jobs.count[0] / 3, 2)) if kind == "waves" else 1.0
    return replace(jobs, gap_ms=(gap_ms, gap_ms), poisson=True, wave=wave)


def _with_owners(rng: Rng, devices: Sequence[Device], run_ms: float) -> tuple[Device, ...]:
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
