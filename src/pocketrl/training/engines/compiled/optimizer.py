"""Minibatch steps of Adam in compiled code, with no Python between them.

A minibatch is cut into shards by its size alone, and their gradients are added up in order. So any
number of threads gives the same bits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.actor import choice_edges
from pocketrl.compiled.backward import backward
from pocketrl.compiled.cache import instantiate
from pocketrl.compiled.lanes import WIDTH, load, store
from pocketrl.compiled.program import TILE, Program
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import Team, share
from pocketrl.learning.adam import EPSILON, adam, clipping, corrections
from pocketrl.learning.losses import Batch, Coefficients, Loss
from pocketrl.training.engines.compiled.heads import HEADS, SPARE_ROWS, Head
from pocketrl.training.engines.compiled.network import FROZEN, MEAN, ONLINE, SQUARE, CompiledNetwork

MOST_SHARDS, MOST_GRADIENT_NUMBERS = 16, 2**26
SHARD_WORK = (
    2**20
)  # multiplications in one pass; a smaller shard is not worth a gradient of its own
SHARD_ROWS = 256  # likewise, where there would be more than two
SLICE = 4096  # weights that a thread adds up or updates at a time
TINY = 1e-30  # a moment that has decayed to this is zeroed before it turns subnormal, and slow
RATE, MAX_NORM, SCALE = range(3, 6)  # these follow the `Coefficients`
SUM, STEP = range(2)


class CompiledOptimizer:
    def __init__(
        self, losses: Sequence[tuple[CompiledNetwork, Loss]], max_norm: float, team: Team
    ) -> None:
        self._losses, self._max_norm, self._team = losses, max_norm, team
        self._numbers = aligned_zeros((len(losses), WIDTH))
        self._names = [name for _, loss in losses for name in loss.figures]
        self._figures = np.zeros(len(self._names))
        self._batch: Batch | None = None
        self._order: np.ndarray | None = None

    def __call__(
        self, batch: Batch, order: np.ndarray, rates: Sequence[float], coefficients: Coefficients
    ) -> dict[str, float]:
        if batch is not self._batch or order is not self._order:
            self._bind(batch, order)
        self._numbers[:, :SCALE] = [(*coefficients, rate, self._max_norm) for rate in rates]
        if len(self._fits) >= min(self._shards, self._team.threads):
            self._team.share(self._each, len(self._fits), 1)  # a network each: they never meet
        else:
            self._team.run(self._each, 0, len(self._fits))
        return dict(zip(self._names, self._figures.tolist(), strict=True))

    def _bind(self, batch: Batch, order: np.ndarray) -> None:
        self._batch, self._order = batch, order
        self._fits, first = [], 0
        for (network, loss), numbers in zip(self._losses, self._numbers, strict=True):
            figures = self._figures[first : (first := first + len(loss.figures))]
            fit, self._shards = _bind_fit(network, loss, batch, order, numbers, figures, self._team)
            self._fits.append(fit)
        self._each = Routine(_each, np.array([fit.address for fit in self._fits], np.int64))


class Sums(NamedTuple):
    grads: np.ndarray  # [shard, weight]; the first takes their sum
    squares: np.ndarray  # of that, for each slice
    figures: np.ndarray  # [shard, figure]


def _bind_fit(
    network: CompiledNetwork,
    loss: Loss,
    batch: Batch,
    order: np.ndarray,
    numbers: np.ndarray,
    figures: np.ndarray,
    team: Team,
) -> tuple[Routine, int]:
    """Return the routine that takes all of one network's steps, and its shards."""
    updates, rows = order.shape
    program, forward, frame_size = network.program(batch.frames, batch.slots.shape[1])
    size, items = network.vectors.shape[1], int(program.plans["items"][0])
    shards = _shards(rows, size, items)
    slices = -(-size // SLICE)
    sums = Sums(
        aligned_zeros((shards, size)),
        aligned_zeros((slices, WIDTH)),
        aligned_zeros((shards, WIDTH), np.float64),
    )
    weights = network.vectors.reshape(-1)
    head = Head(
        program=program,
        forward=forward,
        frame_size=frame_size,
        weights=weights,
        frozen=FROZEN * size,
        is_double=loss.double,
        batch=batch._replace(frames=batch.frames.reshape(-1)),
        order=order.reshape(-1),
        minibatch=rows,
        edges=choice_edges(network.actions, int(program.plans["outputs"][0])),
        coefficients=numbers,
        columns=aligned_zeros((team.threads, SPARE_ROWS + batch.actions.shape[1], TILE)),
        grads=sums.grads,
        figures=sums.figures,
    )
    tile = Routine(_head_for(loss.head, loss.function), head)
    shard = Routine(_shard, tile, program, weights, sums.grads.reshape(-1), size, rows)
    adjust = Routine(_adjust, sums, network.vectors, network.count, numbers)
    fit = Routine(_fit, team.board, shard, adjust, updates, sums, network.count, numbers, figures)
    return fit, shards


@functools.cache
def _head_for(head: str, function: Callable[..., object]) -> Callable[..., None]:
    return instantiate(HEADS[head], loss=function)


def _shards(rows: int, weights: int, items: int) -> int:
    most = min(rows * items * weights // SHARD_WORK, MOST_GRADIENT_NUMBERS // weights, MOST_SHARDS)
    most = min(most, rows // WIDTH, max(rows * items // SHARD_ROWS, 2))
    return 1 << max(most, 1).bit_length() - 1


@kernel
def _each(first: int, last: int, fits: np.ndarray) -> None:
    for k in range(first, last):
        call(fits[k], 0, 0, 0, 0)


@kernel
def _fit(
    board: np.ndarray,
    shard: int,
    adjust: int,
    updates: int,
    sums: Sums,
    count: np.ndarray,
    numbers: np.ndarray,
    figures: np.ndarray,
) -> None:
    shards, slices = len(sums.grads), len(sums.squares)
    block = -(-slices // shards)
    for update in range(updates):
        share(board, shard, shards, 1, update)
        share(board, adjust, slices, block, SUM)
        squares = lanes.full(0)
        for k in range(slices):
            squares += load(sums.squares, k * WIDTH)
        scale = clipping(lanes, lanes.full(lanes.total(squares)), numbers[MAX_NORM])
        numbers[SCALE] = lanes.total(scale) / WIDTH
        count[0] += 1
        share(board, adjust, slices, block, STEP)
    for k in range(len(figures)):
        figures[k] = 0
        for own in range(shards):
            figures[k] += sums.figures[own, k] / updates
            sums.figures[own, k] = 0


@kernel
def _shard(
    shard: int,
    _: int,
    update: int,
    thread: int,
    head: int,
    program: Program,
    weights: np.ndarray,
    grads: np.ndarray,
    size: int,
    rows: int,
) -> None:
    """Find the gradient of one shard of a minibatch."""
    shards = len(grads) // size
    for at in range(shard * size, (shard + 1) * size, WIDTH):
        store(grads, at, lanes.full(0))
    tile, each = program.plans[0].tile, -(-rows // (shards * WIDTH)) * WIDTH
    last = min((shard + 1) * each, rows)
    for start in range(shard * each, last, tile):
        count = min(tile, last - start)
        call(head, update * rows + start, count, shard, thread)
        backward(count, shard * size, thread, program, weights, grads)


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
