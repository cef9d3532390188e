"""Shares jobs among unequal cores so that the last one ends early: longest first, then exchanges.

It needs only NumPy, so that a run which plans for makespan starts without loading a simulator.
"""

import numpy as np
from numpy.typing import NDArray

JOB = np.dtype([("ops", float), ("bytes", float)])
# `busy` is the seconds until a core is free, and `battery` those until it must rest.
CORE = np.dtype([(name, float) for name in ("speed", "rate", "latency", "busy", "battery")])
MOST_EXCHANGES = 32
LEAST_GAIN = 0.002  # of the makespan, since the costs are only estimates


def plan(jobs: NDArray[np.void], cores: NDArray[np.void], improve: bool) -> list[tuple[int, int]]:
    """Return each job's number with its core's, in the order in which they should start."""
    order = np.argsort(-jobs["ops"], kind="stable")
    ends, chosen = cores["busy"].copy(), np.zeros(len(jobs), int)
    for job in order:
        after = ends + _seconds(jobs[job], cores)
        lasts = after <= cores["battery"]
        core = chosen[job] = np.where(lasts | ~lasts.any(), after, np.inf).argmin()
        ends[core] = after[core]
    for _ in range(MOST_EXCHANGES if improve else 0):
        if not _exchange(jobs, cores, chosen, ends):
            break
    return list(zip(order.tolist(), chosen[order].tolist(), strict=True))


def _seconds(jobs: NDArray[np.void], cores: NDArray[np.void]) -> NDArray[np.float64]:
    return jobs["ops"] / cores["speed"] + jobs["bytes"] / cores["rate"] + cores["latency"]


def _exchange(
    jobs: NDArray[np.void],
    cores: NDArray[np.void],
    chosen: NDArray[np.int_],
    ends: NDArray[np.float64],
) -> bool:
    """Relieve the core that ends last, by the best move or swap of one job. Say if there is one."""
    last = ends.argmax()
    own = np.flatnonzero(chosen == last)
    if not len(own):
        return False
    # A partner is a job to swap with or, for a plain move, an empty place on some core.
    hosts = np.concatenate([chosen, np.arange(len(cores))])  # [P]
    empty = np.zeros(len(cores))
    freed = np.concatenate([_seconds(jobs, cores[chosen]), empty])  # [P]
    taken_on = np.concatenate([_seconds(jobs, cores[last]), empty])  # [P]
    given = jobs[own, None]  # [J, 1]
    here = ends[last] - _seconds(given, cores[last]) + taken_on  # [J, P]
    there = ends[hosts] - freed + _seconds(given, cores[hosts])  # [J, P]
    possible = (hosts != last) & (there <= cores["battery"][hosts])
    later = np.where(possible, np.maximum(here, there), np.inf)
    job, partner = np.unravel_index(later.argmin(), later.shape)
    if later[job, partner] > (1 - LEAST_GAIN) * ends[last]:
        return False
    ends[last], ends[hosts[partner]] = here[job, partner], there[job, partner]
    chosen[own[job]] = hosts[partner]
    if partner < len(jobs):
        chosen[partner] = last
    return True
