"""Minibatch steps on an algorithm's losses in compiled code, with no Python between them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import choice_edges
from pocketrl.compiled.backward import backward
from pocketrl.compiled.cache import instantiate
from pocketrl.compiled.lanes import WIDTH
from pocketrl.compiled.program import TILE, Program
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import Team, share
from pocketrl.learning.losses import Batch, Coefficients, Loss
from pocketrl.training.engines.compiled.descent import SCALE, bind_descent, clear, count_shards
from pocketrl.training.engines.compiled.heads import HEADS, SPARE_ROWS, Head
from pocketrl.training.engines.compiled.network import FROZEN, CompiledNetwork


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
    shards = count_shards(rows, size, items)
    grads, descend = bind_descent(network, shards, numbers, team)
    sums = aligned_zeros((shards, WIDTH), np.float64)  # of the figures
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
        grads=grads,
        figures=sums,
    )
    tile = Routine(_head_for(loss.head, loss.function), head)
    shard = Routine(_shard, tile, program, weights, grads.reshape(-1), size, rows)
    return Routine(_fit, team.board, shard, descend, updates, sums, figures), shards


@functools.cache
def _head_for(head: str, function: Callable[..., object]) -> Callable[..., None]:
    return instantiate(HEADS[head], loss=function)


@kernel
def _each(first: int, last: int, fits: np.ndarray) -> None:
    for k in range(first, last):
        call(fits[k], 0, 0, 0, 0)


@kernel
def _fit(
    board: np.ndarray, shard: int, descend: int, updates: int, sums: np.ndarray, figures: np.ndarray
) -> None:
    for update in range(updates):
        share(board, shard, len(sums), 1, update)
        call(descend, 0, 0, 0, 0)
    for k in range(len(figures)):
        figures[k] = 0
        for own in range(len(sums)):
            figures[k] += sums[own, k] / updates
            sums[own, k] = 0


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
    clear(grads, shard, size)
    tile, each = program.plans[0].tile, -(-rows // (shards * WIDTH)) * WIDTH
    last = min((shard + 1) * each, rows)
    for start in range(shard * each, last, tile):
        count = min(tile, last - start)
        call(head, update * rows + start, count, shard, thread)
        backward(count, shard * size, thread, program, weights, grads)
