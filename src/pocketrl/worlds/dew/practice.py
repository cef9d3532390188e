"""Scenarios to train on: small likenesses of a cluster, and clusters and workloads of all kinds."""

import itertools
from dataclasses import replace

import numpy as np

from pocketrl.worlds.dew import variety
from pocketrl.worlds.dew.simulator.scenario import NO_HABIT, Generator, Scenario

LIKENESSES = 32
LEAST_JOBS = 20
MOST_JOBS_PER_PLACE = 40  # for each device that a sample has room for: short episodes teach more

VARIED_SCENARIOS, MOST_VARIED_JOBS = 4096, 1200
# The share of runs that end early. It is their weight that keeps a policy from making room for
# jobs that may never come.
BRIEF, BRIEF_JOBS_EACH = 0.25, (1.5, 3)
STEADY = 0.2  # the share with no churn, owners, retries or size errors
ORDERS = {0: 0.5, 1: 0.35, -1: 0.15}  # and of those, the shares whose jobs come sorted by size


def likenesses(scenario: Scenario, size: int) -> list[Scenario]:
    """Return even samples of `size` devices, each with its share of a fresh job set."""
    count = len(scenario.devices)
    share = min(size / count, 1.0)
    least, most = (
        min(max(round(jobs * share), min(jobs, LEAST_JOBS)), MOST_JOBS_PER_PLACE * size)
        for jobs in scenario.workload.count
    )
    workload = scenario.workload.thinned(share).with_count(least, most)
    small = replace(scenario, workload=workload, channel_mbps=scenario.channel_mbps * share)
    if size >= count:
        return [small]
    alike = sorted(scenario.devices, key=lambda d: (d.joules, d.speed, d.radio, d.charge))
    offsets = (np.arange(LIKENESSES) + 0.5) / LIKENESSES
    picks = ((offsets[:, None] + np.arange(size)) * count / size).astype(int)
    return [replace(small, devices=tuple(alike[k] for k in row)) for row in picks]


def mixed(own: list[Scenario], share: float) -> list[Scenario]:
    """Return `own`, repeated, and a `share` of random scenarios that have no more devices."""
    count = round(share * VARIED_SCENARIOS)
    repeated = itertools.islice(itertools.cycle(own), VARIED_SCENARIOS - count)
    return [*repeated, *lessons(np.random.default_rng(0), count, len(own[0].devices))]


def lessons(rng: np.random.Generator, count: int, most: int) -> list[Scenario]:
    """Return random scenarios whose sizes rise in even ratios to `most` devices."""
    sizes = np.geomspace(min(variety.LEAST_DEVICES, most), most, count).round().astype(int)
    return [_lesson(rng, size) for size in sizes.tolist()]


def _lesson(rng: np.random.Generator, size: int) -> Scenario:
    """Return a draw of the test scenarios' kind, or of a kind that they leave out."""
    least, most = BRIEF_JOBS_EACH if rng.random() < BRIEF else variety.JOBS_EACH
    scenario = variety.draw(rng, size, (least, max(min(most, MOST_VARIED_JOBS / size), least)))
    if rng.random() >= STEADY:
        return scenario
    jobs = scenario.workload
    if isinstance(jobs, Generator) and jobs.ops:
        jobs = replace(jobs, order=int(rng.choice(list(ORDERS), p=list(ORDERS.values()))))
    devices = tuple(
        replace(device, joins_ms=0.0, away=NO_HABIT, in_use=NO_HABIT, plugged=NO_HABIT)
        for device in scenario.devices
    )
    return Scenario(devices, jobs, channel_mbps=scenario.channel_mbps)
