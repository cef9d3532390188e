"""A network whose weights compiled kernels read and change in place."""

import math

import numpy as np

from pocketrl.base.arrays import Array, aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import CompiledActor
from pocketrl.compiled.passes import Passes
from pocketrl.compiled.program import TILE, Program, compile_network, whole_lanes
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import Team
from pocketrl.learning.adam import TrainState
from pocketrl.policy import Actions
from pocketrl.policy.acting import Decisions
from pocketrl.policy.flat import FlatLayout

ONLINE, FROZEN, MEAN, SQUARE = range(4)


class CompiledNetwork:
    def __init__(
        self,
        layout: FlatLayout,
        flat: np.ndarray,
        actions: Actions,
        scaling: np.ndarray,
        team: Team,
    ) -> None:
        self.layout, self.actions, self.scaling, self._team = layout, actions, scaling, team
        # The spare lanes take what the last row of a narrow gradient writes beyond its end.
        self.vectors = aligned_zeros((4, whole_lanes(layout.size) + TILE))
        self.count = np.zeros(1, np.int64)
        self._flats = self.vectors[:, : layout.size]
        self._flats[[ONLINE, FROZEN]] = flat
        self._valuers: dict[tuple[int, ...], tuple[Routine, np.ndarray, np.ndarray]] = {}

    def state(self) -> TrainState:
        flat, mean, square = self._flats[[ONLINE, MEAN, SQUARE]]
        return TrainState(flat, np.array(self.count[0], np.int32), mean, square)

    def load(self, state: TrainState) -> None:
        self._flats[[ONLINE, MEAN, SQUARE]] = state.flat, state.mean, state.square
        self.count[0] = state.count

    def frozen(self) -> np.ndarray:
        return self._flats[FROZEN].copy()

    def freeze(self, flat: np.ndarray | None = None) -> None:
        self._flats[FROZEN] = self._flats[ONLINE] if flat is None else flat

    def actor(self, decisions: Decisions) -> CompiledActor:
        weights, threads = self.vectors[ONLINE], self._team.threads
        return CompiledActor(self.layout, self.scaling, weights, self.actions, decisions, threads)

    def passes(self, frames: Array, parts: int = 1) -> tuple[Passes, int]:
        """Return the passes for samples of `parts` frames, and a frame's size."""
        items = frames.shape[1] if self.layout.network.inputs.kind == "set" else 1
        program = compile_network(
            self.layout, self.scaling, self._team.threads, items=items, parts=parts
        )
        passes = Passes(self.layout, program, frames.reshape(-1), self.vectors.reshape(-1))
        return passes, math.prod(frames.shape[1:])

    def values(self, observations: Array, rows: np.ndarray | None = None) -> np.ndarray:
        key = (np.asarray(observations).ctypes.data, *observations.shape, rows is None)
        if key not in self._valuers:
            wanted, out = np.arange(len(observations)), aligned_zeros((len(observations),))
            passes, frame_size = self.passes(observations)
            routine = Routine(_value, passes.program, passes.forward, frame_size, wanted, out)
            self._valuers[key] = routine, wanted, out
        routine, wanted, out = self._valuers[key]
        count = len(observations if rows is None else rows)
        if rows is not None:
            wanted[:count] = rows
        self._team.share(routine, count, TILE if observations.dtype == np.uint8 else 4 * TILE)
        return out[:count]


@kernel
def _value(
    first: int,
    last: int,
    _: int,
    thread: int,
    program: Program,
    network: int,
    frame_size: int,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    plan = program.plans[0]
    values = thread * plan.size + plan.output + (plan.outputs - 1) * plan.tile
    for start in range(first, last, plan.tile):
        count = min(plan.tile, last - start)
        for k in range(count):
            program.rows[thread, k, 0] = wanted[start + k]
        call(network, count, 0, frame_size, thread)
        for k in range(count):
            out[start + k] = program.workspace[values + k]
