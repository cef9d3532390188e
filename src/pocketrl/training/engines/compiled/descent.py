"""One step of Adam on a gradient that was found in shards.

A minibatch is cut into shards by its size alone, and their gradients are added up in order. So any
number of threads gives the same bits.
"""

from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.lanes import WIDTH, load, store
from pocketrl.compiled.routine import Routine
from pocketrl.compiled.team import Team, share
from pocketrl.learning.adam import EPSILON, adam, clipping, corrections
from pocketrl.training.engines.compiled.network import MEAN, ONLINE, SQUARE, CompiledNetwork

MOST_SHARDS, MOST_GRADIENT_NUMBERS = 16, 2**26
SHARD_WORK = 2**20  # multiplications in a pass; a smaller shard is not worth a gradient of its own
SHARD_ROWS = 256  # likewise, where there would be more than two
SLICE = 4096  # weights that a thread adds up or updates at a time
TINY = 1e-30  # a moment that has decayed to this is zeroed before it turns subnormal, and slow
RATE, MAX_NORM, SCALE = range(3, 6)  # places in a network's numbers, after the `Coefficients`
SUM, STEP = range(2)


class Sums(NamedTuple):
    grads: np.ndarray  # [shard, weight]; the first takes their sum
    squares: np.ndarray  # of that, for each slice


def count_shards(rows: int, weights: int, items: int = 1) -> int:
    most = min(rows * items * weights // SHARD_WORK, MOST_GRADIENT_NUMBERS // weights, MOST_SHARDS)
    most = min(most, rows // WIDTH, max(rows * items // SHARD_ROWS, 2))
    return 1 << max(most, 1).bit_length() - 1


def bind_descent(
    network: CompiledNetwork, shards: int, numbers: np.ndarray, team: Team
) -> tuple[np.ndarray, Routine]:
    """Return [shard, weight] gradients to fill, and the routine that takes a step on their sum."""
    size = network.vectors.shape[1]
    sums = Sums(aligned_zeros((shards, size)), aligned_zeros((-(-size // SLICE), WIDTH)))
    adjust = Routine(_adjust, sums, network.vectors, network.count, numbers)
    return sums.grads, Routine(_descend, team.board, adjust, sums, network.count, numbers)


@kernel
def clear(grads: np.ndarray, shard: int, size: int) -> None:
    for at in range(shard * size, (shard + 1) * size, WIDTH):
        store(grads, at, lanes.full(0))


@kernel
def _descend(
    board: np.ndarray, adjust: int, sums: Sums, count: np.ndarray, numbers: np.ndarray
) -> None:
    slices = len(sums.squares)
    block = -(-slices // len(sums.grads))
    share(board, adjust, slices, block, SUM)
    squares = lanes.full(0)
    for k in range(slices):
        squares += load(sums.squares, k * WIDTH)
    scale = clipping(lanes, lanes.full(lanes.total(squares)), numbers[MAX_NORM])
    numbers[SCALE] = lanes.total(scale) / WIDTH
    count[0] += 1
    share(board, adjust, slices, block, STEP)


@kernel
def _adjust(
    first: int,
    last: int,
    phase: int,
    sums: Sums,
    vectors: np.ndarray,
    count: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """On these slices of the weights, add the shards' gradients up, or take Adam's step."""
    shards, size = sums.grads.shape
    if phase == SUM:
        for part in range(first, last):
            squares = lanes.full(0)
            for at in range(part * SLICE, min((part + 1) * SLICE, size), WIDTH):
                grad = load(sums.grads, at)
                for shard in range(1, shards):
                    grad += load(sums.grads, shard * size + at)
                store(sums.grads, at, grad)
                squares += grad * grad
            store(sums.squares, part * WIDTH, squares)
        return
    shortfalls, rate, scale = corrections(float(count[0])), numbers[RATE], numbers[SCALE]
    for at in range(first * SLICE, min(last * SLICE, size), WIDTH):
        mean, square = load(vectors, MEAN * size + at), load(vectors, SQUARE * size + at)
        grad = load(sums.grads, at) * scale
        step, mean, square = adam(lanes, grad, mean, square, shortfalls, EPSILON)
        store(vectors, ONLINE * size + at, load(vectors, ONLINE * size + at) - rate * step)
        store(vectors, MEAN * size + at, lanes.where(lanes.abs(mean) < TINY, 0, mean))
        store(vectors, SQUARE * size + at, lanes.where(square < TINY, 0, square))
