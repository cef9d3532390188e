"""Scenarios to train on: small likenesses of a cluster, and clusters and workloads of all kinds."""

import itertools
from dataclasses import replace

import numpy as np

from pocketrl.worlds.dew import variety
from pocketrl.worlds.dew.simulator.scenario import Scenario

LIKENESSES = 32
LEAST_JOBS = 20
MOST_JOBS_PER_PLACE = 40  # for each device that a sample has room for: short episodes teach more

VARIED_SCENARIOS, MOST_VARIED_JOBS = 4096, 1200
WIDE = 0.5  # the share of lessons that are wide draws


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
    """Return random scenarios of 2 to `most` devices, with more of the small ones."""
    sizes = np.linspace(min(variety.WIDE_DEVICES[0], most) ** 0.5, most**0.5, count) ** 2
    return [_lesson(rng, round(size)) for size in sizes.tolist()]


def _lesson(rng: np.random.Generator, size: int) -> Scenario:
    if rng.random() < WIDE:
        return variety.draw_wide(rng, size, MOST_VARIED_JOBS)
    least, most = variety.JOBS_EACH
    return variety.draw(rng, size, (least, max(min(most, MOST_VARIED_JOBS / size), least)))
