"""Where jobs come from: a generator, a fixed list, or fresh draws from that list."""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import randint, random
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.simulator.radio import KIB

GENERATED, LISTED, REDRAWN = 0, 1, 2

WORKLOAD = np.dtype(
    [
        ("source", "i8"),
        ("spacing", "f8"),
        *((name, "f8", 2) for name in ("count", "gap_ms", "input", "output", "ops")),
        ("paper_ops", "?"),
        ("log_uniform", "?"),
        ("poisson", "?"),
        *((name, "f8") for name in ("start_ms", "ops_limit")),
        *((name, "f8") for name in ("order", "tail", "clumps", "streak", "wave")),
    ],
    align=True,
)


@kernel
def at(share: float, span: np.ndarray, log_uniform: bool) -> float:
    """Return the whole number that lies `share` of the way through a range."""
    if log_uniform:
        low, high = math.log1p(span[0]), math.log1p(span[1])
        return np.rint(math.exp(low + (high - low) * share) - 1)
    return min(np.floor(span[0] + (span[1] + 1 - span[0]) * share), span[1])


@kernel
def shaped(rank: float, tail: float, clumps: float) -> float:
    """Return where in its range a size lies, from 0 to 1, if the share `rank` of all are smaller.

    In a log-uniform range, a tail gives a bounded Pareto distribution.
    """
    share = -math.log1p(rank * math.expm1(-tail)) / tail if tail else rank
    return min(np.floor(share * clumps) / (clumps - 1), 1.0) if clumps > 1 else share


@kernel
def _size(rng: Record, index: int, workload: Record, span: np.ndarray) -> float:
    rank = random(rng)
    if workload.order:
        rank = 0.5 + workload.order * ((index + rank) / workload.count[1] - 0.5)
    return at(shaped(rank, workload.tail, workload.clumps), span, workload.log_uniform)


@kernel
def exponential(rng: Record, mean: float) -> float:
    return -mean * math.log(1 - random(rng))


@kernel
def _paper_ops(rng: Record, size: float, limit: float) -> float:
    """Return n log n, n squared or n cubed for an input of n KiB, whichever are within limits."""
    n = max(size // KIB, 1.0)
    power = randint(rng, 1, 1 + (n * n < limit) + (n * n * n < limit))
    return np.trunc(math.log(n)) * n if power == 1 else n * n if power == 2 else n * n * n


@kernel
def count_jobs(workload: Record, rng: Record) -> int:
    return int(at(random(rng), workload.count, False))


@kernel
def next_job(job: Record, index: int, workload: Record, listed: np.ndarray, rng: Record) -> None:
    """Turn `job`, the one before, into job number `index`."""
    if workload.source == GENERATED:
        clock = job.arrival if index else workload.start_ms
        if workload.poisson:
            gap = np.rint(exponential(rng, (workload.gap_ms[0] + workload.gap_ms[1]) / 2))
        else:
            gap = at(random(rng), workload.gap_ms, False)
        if workload.wave > 1:
            gap *= np.rint(workload.wave) if random(rng) * workload.wave < 1 else 0.0
        job.arrival = clock + gap
        if workload.streak > 1 and index and random(rng) * workload.streak >= 1:
            return
        job.input = _size(rng, index, workload, workload.input)
        job.output = _size(rng, index, workload, workload.output)
        if workload.paper_ops:
            job.ops = _paper_ops(rng, job.input, workload.ops_limit)
        else:
            job.ops = _size(rng, index, workload, workload.ops)
        return
    like = listed[index if workload.source == LISTED else randint(rng, 0, len(listed) - 1)]
    job.arrival = listed[int(index * workload.spacing)].arrival
    job.ops, job.input, job.output = like.ops, like.input, like.output
