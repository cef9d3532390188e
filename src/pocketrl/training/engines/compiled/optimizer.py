"""Minibatch steps on an algorithm's losses in compiled code, with no Python between them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import choice_edges
from pocketrl.compiled.cache import instantiate
from pocketrl.compiled.lanes import WIDTH
from pocketrl.compiled.program import TILE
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
        self._max_norm, self._team = max_norm, team
        self._losses: dict[CompiledNetwork, list[Loss]] = {}
        for network, loss in losses:
            self._losses.setdefault(network, []).append(loss)
        self._numbers = aligned_zeros((len(self._losses), WIDTH))
        self._names = [name for _, loss in losses for name in loss.figures]
        self._figures = np.zeros(len(self._names))
        self._batch: Batch | None = None
        self._order: np.ndarray | None = None

    def __call__(
        self, batch: Batch, order: np.ndarray, rates: Sequence[float], coefficients: Coefficients
    ) -> dict[str, float]:
        if batch is not self._batch or not _is_start_of(self._order, order):
            self._bind(batch, order)
        for numbers, rate in zip(self._numbers, rates, strict=False):
            numbers[:SCALE] = *coefficients, rate, self._max_norm
        if len(self._fits) >= min(self._shards, self._team.threads):  # a network each
            self._team.share(self._each, len(self._fits), 1, len(order))
        else:
            self._team.run(self._each, 0, len(self._fits), len(order))
        return dict(zip(self._names, self._figures.tolist(), strict=True))

    def _bind(self, batch: Batch, order: np.ndarray) -> None:
        self._batch, self._order = batch, order
        self._fits, first = [], 0
        for (network, own), numbers in zip(self._losses.items(), self._numbers, strict=True):
            count = sum(len(loss.figures) for loss in own)
            figures = self._figures[first : (first := first + count)]
            fit, self._shards = _bind_fit(network, own, batch, order, numbers, figures, self._team)
            self._fits.append(fit)
        self._each = Routine(_each, np.array([fit.address for fit in self._fits], np.int64))


def _is_start_of(bound: np.ndarray | None, order: np.ndarray) -> bool:
    """Whether `order` is the bound array, or a view of its first rows."""
    if bound is None or bound is order:
        return bound is order
    return order.ctypes.data == bound.ctypes.data and order.shape == bound[: len(order)].shape


def _bind_fit(
    network: CompiledNetwork,
    losses: Sequence[Loss],
    batch: Batch,
    order: np.ndarray,
    numbers: np.ndarray,
    figures: np.ndarray,
    team: Team,
) -> tuple[Routine, int]:
    """Return the routine that takes some number of one network's steps, and its shards."""
    passes, frame_size = network.passes(batch.frames, batch.slots.shape[1])
    program, rows = passes.program, order.shape[1]
    size, items = network.vectors.shape[1], int(program.plans["items"][0])
    shards = count_shards(rows, size, items)
    grads, descend = bind_descent(network, shards, numbers, team)
    sums = aligned_zeros((shards, WIDTH), np.float64)  # of the figures
    is_set = network.actions.kind == "set"
    outputs = int(program.plans["outputs"][0]) if is_set else network.actions.outputs
    head = Head(
        program=program,
        forward=passes.forward,
        frame_size=frame_size,
        weights=network.vectors.reshape(-1),
        frozen=FROZEN * size,
        is_double=losses[0].double,
        follows=False,
        batch=batch._replace(frames=batch.weights),  # which only the forward pass reads
        order=order.reshape(-1),
        minibatch=rows,
        edges=choice_edges(network.actions, outputs),
        coefficients=numbers,
        columns=aligned_zeros((team.threads, SPARE_ROWS + batch.actions.shape[1], TILE)),
        grads=grads,
        figures=sums,
        first_figure=0,
    )
    tiles = []
    for loss in losses:
        tiles.append(Routine(_head_for(loss.head, loss.function), head))
        head = head._replace(follows=True, first_figure=head.first_figure + len(loss.figures))
    first, second = (*tiles, 0)[:2]
    backward, tile = passes.backward(grads.reshape(-1)), int(program.plans["tile"][0])
    shard = Routine(_shard, (first, second), backward, grads, tile, rows)
    return Routine(_fit, team.board, shard, descend, sums, figures), shards


@functools.cache
def _head_for(head: str, function: Callable[..., object]) -> Callable[..., None]:
    return instantiate(HEADS[head], loss=function)


@kernel
def _each(first: int, last: int, updates: int, fits: np.ndarray) -> None:
    for k in range(first, last):
        call(fits[k], updates, 0, 0, 0)


@kernel
def _fit(
    updates: int, board: np.ndarray, shard: int, descend: int, sums: np.ndarray, figures: np.ndarray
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
    heads: tuple[int, int],
    backward: int,
    grads: np.ndarray,
    tile: int,
    rows: int,
) -> None:
    """Find the gradient of one shard of a minibatch. The second head may be 0, for none."""
    shards, size = grads.shape
    clear(grads, shard, size)
    each = -(-rows // (shards * WIDTH)) * WIDTH
    last = min((shard + 1) * each, rows)
    for start in range(shard * each, last, tile):
        count = min(tile, last - start)
        for head in heads:
            if head:
                call(head, update * rows + start, count, shard, thread)
        call(backward, count, shard * size, thread, 0)
