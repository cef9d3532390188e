"""The batch runner: many copies of one world, stepped by one compiled call."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from pocketrl.base import checks
from pocketrl.base.arrays import FLOAT32_MAX
from pocketrl.base.cores import cores
from pocketrl.base.errors import PocketError, unknown
from pocketrl.compiled.cache import jit
from pocketrl.compiled.routine import Routine
from pocketrl.compiled.team import team
from pocketrl.worlds import loop
from pocketrl.worlds.compiler import rules_of, runner
from pocketrl.worlds.contract import World
from pocketrl.worlds.rows import bytes_of, row, tile
from pocketrl.worlds.snapshots import Snapshots

COLOURS = {"features": 0, "grayscale": 1, "rgb": 3}
MAX_COPIES = 2**24
MAX_SIDE = 4096
MAX_FRAMESKIP = 1000
SECONDS_PER_THREAD = 25e-6  # less work than this is not worth keeping a thread awake for
_DERIVED = ("routine", "_paint", "_snapshots", "observations")


class Batch:
    """Owns the arrays of `count` copies. The Gymnasium classes are thin views of it.

    Args:
        obs_type: `features`, `grayscale` or `rgb`.
        obs_size: The side of a frame in pixels, or its (height, width).
        frameskip: Frames for which each action is held; their rewards add up.
        repeat_action_probability: The chance that a frame repeats the last action instead.
        time_limit: Frames after which an episode is cut off, in place of the world's own limit.
        threads: Threads for each call. By default, as many as the measured work is worth.
    """

    on_cpu = True
    observations: np.ndarray
    out: loop.Outputs
    arguments: tuple[Any, ...]  # what `loop.run` takes after its command

    def __init__(
        self,
        world: World,
        count: int,
        autoreset: int,
        *,
        obs_type: str = "features",
        obs_size: int | Sequence[int] = 84,
        frameskip: int = 1,
        repeat_action_probability: float = 0.0,
        time_limit: int | None = None,
        threads: int | None = None,
    ) -> None:
        sticky = checks.number("repeat_action_probability", repeat_action_probability, 0, 1)
        limit = world.time_limit if time_limit is None else time_limit
        self.world = world
        self.count = checks.count("num_envs", count, MAX_COPIES)
        self.frameskip = checks.count("frameskip", frameskip, MAX_FRAMESKIP)
        self.time_limit = None if limit is None else checks.count("time_limit", limit, 2**62)
        self.threads = None if threads is None else checks.count("threads", threads, 1024)
        self._frame = _frame_shape(world, obs_type, obs_size)
        image = self._frame[:2] if obs_type == "grayscale" else self._frame
        self.interface = world.interface(image)
        self.observation_space = _observation_space(world, image)
        actions = self.interface.actions
        self._control_ranges = np.column_stack([actions.low, actions.high])
        self._constant_ranges = np.array([each[1:3] for each in world.constants], float)
        self.action_space: Any = spaces.Discrete(world.action_count)
        if world.is_continuous:
            self.action_space = spaces.Box(*self._control_ranges.T.astype(np.float32))

        self.plans, self._backdrop = _stage(world, self._frame)
        timing = (self.frameskip, self.time_limit or 2**62, sticky, autoreset)
        self.plans[["frameskip", "time_limit", "sticky", "autoreset"]] = timing
        self.copies = np.zeros(count, loop.copy_dtype(len(actions.low)))
        self.states = tile(world.state, count)
        self._first_state = bytes_of(tile(world.state, 1))
        self.levels = tile(world.level, 1)
        self.actions = np.zeros(count, np.int64)
        self.controls = np.zeros((count, len(actions.low)), np.float32)
        self.started = False
        self._finals = count if autoreset == loop.SAME_STEP else 0
        rules_of(world)  # refuses a function that is not a kernel
        self.cores = self.threads or cores()
        self._seconds = 0.0  # of work in a call, over all threads
        self.renew_outputs()

    @cached_property
    def routine(self) -> Routine:
        """`loop.run` on these copies, which takes the first, the last and a command."""
        return runner(self.world, "run", self.arguments, pixels=bool(self._frame))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out compiled code and views, which would not survive `copy.deepcopy`."""
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.observations = self.out.observations.reshape(self.count, *self.observation_space.shape)

    def renew_outputs(self) -> None:
        """Point later calls at new arrays, so that the caller may keep the old ones."""
        world, count = self.world, self.count
        shape = self.observation_space.shape
        inner = self._backdrop.shape if self._frame else shape
        dtype = self.observation_space.dtype
        actions = world.action_count if world.legal else 0
        self.out = loop.Outputs(
            np.empty((count, *inner), dtype),
            np.empty((count, actions), np.int8),
            np.empty(count),
            np.empty((4, count), bool),
            np.zeros((count, len(world.metrics))),
            np.zeros((self._finals, *inner), dtype),
            np.zeros((self._finals, actions), np.int8),
        )
        self.observations = self.out.observations.reshape(count, *shape)
        self.arguments = (
            self.plans,
            self.copies,
            self.states,
            self.levels,
            self.actions,
            self.controls,
            self._control_ranges,
            self._constant_ranges.reshape(-1, 2),
            self._backdrop,
            tuple(self.out),
        )
        if "routine" in vars(self):
            self.routine.replace_last(self.out)

    def run(self, command: int) -> int:
        """Carry out one of `loop`'s commands on every copy; return how many episodes ended."""
        if not self.started:
            raise ResetNeeded("Call reset() before using this environment.")
        return self._run(command)

    def _run(self, command: int) -> int:
        if self.count == 1 or self.threads == 1:
            return self.routine(0, self.count, command)
        if command >= 0:  # whole episodes, whose lengths differ
            return team(self.cores).share(self.routine, self.count, 1, command)
        worth = self.threads or int(self._seconds / SECONDS_PER_THREAD)
        threads, routine, start = min(worth, self.cores), self.routine, time.perf_counter()
        if threads > 1:
            ended = team(self.cores).share(routine, self.count, -(-self.count // threads), command)
        else:
            ended = routine(0, self.count, command)
        # It may at most double, so that one slow call does not wake threads.
        spent = (time.perf_counter() - start) * max(threads, 1)
        self._seconds = min(spent, 2 * self._seconds + SECONDS_PER_THREAD / 2)
        return ended

    def fetch(self) -> None:
        """Bring `copies` and `states` up to date. Only a GPU's batch keeps them anywhere else."""

    def memory(self) -> dict[str, np.ndarray]:
        """Return views of all that changes in the copies, as one row of bytes for each."""
        self.fetch()
        return dict(zip(("copies", "states"), bytes_of((self.copies, self.states)), strict=True))

    def require_actions(self, actions: Any) -> None:
        """Refuse an array that does not hold one action for each copy."""
        if self.world.is_continuous:
            if actions.shape != self.controls.shape or actions.dtype.kind not in "iuf":
                raise PocketError(
                    f"Expected actions of shape {self.controls.shape}, with a row of "
                    f"({', '.join(self.interface.actions.names)}) for each copy, "
                    f"not {actions.dtype} of shape {actions.shape}."
                )
        elif actions.shape != (self.count,) or actions.dtype.kind not in "iu":
            raise PocketError(
                f"Expected whole-number actions of shape ({self.count},), "
                f"not {actions.dtype} of shape {actions.shape}."
            )

    def set_actions(self, actions: np.ndarray) -> None:
        """Check each copy's action for the next step. The loop clips a continuous one."""
        self.require_actions(actions)
        if self.world.is_continuous:
            if not (finite := np.isfinite(actions)).all():
                worst = finite.all(axis=1).argmin()
                raise PocketError(f"Action {actions[worst]} of copy {worst} is not finite.")
            self.controls[:] = actions
            return
        self.actions[:], count = actions, self.world.action_count
        unsigned = self.actions.view(np.uint64)  # a negative one turns huge, so one test does
        if unsigned[worst := unsigned.argmax()] >= count:
            raise PocketError(f"Action {actions[worst]} of copy {worst} is not in 0..{count - 1}.")

    def reset(self, seeds: Sequence[int | None] | np.ndarray | None, chosen: Any = True) -> None:
        """Start new episodes in the `chosen` copies. One with no seed carries on its stream."""
        self.fetch()
        keys = self.copies["rngs"]["key"][:, loop.EPISODES]
        self.actions[:] = chosen
        if not self.started:
            keys[:] = np.random.SeedSequence().generate_state(self.count, np.uint64)
            self.actions[:] = True
        if seeds is not None:
            seeded = self.actions != 0
            if not isinstance(seeds, np.ndarray):
                seeded &= [seed is not None for seed in seeds]
                seeds = np.array([int(seed or 0) % 2**64 for seed in seeds], np.uint64)
            np.copyto(keys, seeds.astype(np.uint64), where=seeded)
            for rows, first in zip(bytes_of(self.states), self._first_state, strict=True):
                rows[seeded] = first
        self.started = True
        self.run(loop.RESET)

    def snapshot(self) -> np.ndarray:
        """Return every copy's whole state, generators included, as one row of bytes each."""
        if not self.started:
            raise ResetNeeded("Call reset() before taking a snapshot.")
        self.fetch()
        return self._snapshots.take()

    def restore(self, snapshot: np.ndarray, indices: Any = None, seeds: Any = None) -> None:
        """Load rows that `snapshot` returned into the copies at `indices` (by default, all).

        With `seeds`, one for each row, they go on with fresh generators in place of the saved ones.
        """
        if indices is not None and not self.started:
            raise ResetNeeded("Call reset() before restoring only some copies.")
        try:
            where = np.arange(self.count)[slice(None) if indices is None else indices].reshape(-1)
        except IndexError as error:
            raise PocketError(f"Cannot restore those of {self.count} copies: {error}.") from None
        if seeds is not None:
            seeds = np.asarray(seeds)
            if seeds.shape != where.shape or seeds.dtype.kind not in "iu":
                raise PocketError(
                    f"Expected {len(where)} whole-number seeds, one for each restored copy, "
                    f"not {seeds.dtype} of shape {seeds.shape}."
                )
        self.fetch()
        self._snapshots.load(snapshot, where)
        self.actions[:] = False
        if seeds is not None:
            self.copies["rngs"]["key"][where, loop.EPISODES] = seeds.astype(np.uint64)
            self.actions[where] = True
        self.started = True
        self.run(loop.SHOW)

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self.world.name, (self.copies, self.states), self.levels)

    def cells(self) -> np.ndarray:
        """Return the world's `cell` of every copy."""
        if self.world.cell is None:
            raise PocketError(f"The {self.world.name} world has no cell function.")
        if not self.started:
            raise ResetNeeded("Call reset() before asking for cells.")
        self._run(loop.CELLS)
        return self.actions.copy()

    def advice(self, baseline: int) -> np.ndarray:
        """Return a baseline's next action in every copy. Where the episode is over, any will do."""
        self.actions[:] = 0
        self.run(loop.ADVISE + baseline)
        if self.world.is_continuous:
            return self.controls.clip(self.action_space.low, self.action_space.high)
        return self.actions.copy()

    def copy_of(self, i: int) -> tuple[Any, Any]:
        """Return views of copy `i`'s state and of the level, as the world's functions take them."""
        self.fetch()
        return row(self.states, i), row(self.levels, 0)

    def frame(self, i: int) -> np.ndarray:
        """Draw copy `i` at full size, in colour."""
        if not self.started:
            raise ResetNeeded("Call reset() before render().")
        self.fetch()
        return self._paint(range(self.count)[i]).reshape(*self.world.view[::-1], 3)

    @cached_property
    def _paint(self) -> Callable[[int], np.ndarray]:
        plans, backdrop = _stage(self.world, _frame_shape(self.world, "rgb", self.world.view[::-1]))
        frame = np.empty_like(backdrop)
        given = (plans, self.states, self.levels, backdrop, frame)
        draw = runner(self.world, "paint", given, pixels=True)

        def paint(i: int) -> np.ndarray:
            draw(i)
            return frame.copy()

        return paint


def _stage(world: World, frame: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return a plan that describes frames of this shape, and the scenery painted on one."""
    plans = np.zeros(1, loop.PLAN)
    backdrop = np.zeros(math.prod(frame) if frame else 0, np.uint8)
    if frame:
        scales = frame[1] / world.view[0], frame[0] / world.view[1]
        plans[["height", "width", "channels", "scale_x", "scale_y"]] = (*frame, *scales)
        if world.scenery is not None:
            jit(loop.paint_scenery)(world.scenery, plans, backdrop)
    return plans, backdrop


def _frame_shape(world: World, obs_type: str, size: int | Sequence[int]) -> tuple[int, ...]:
    if str(obs_type) not in COLOURS:
        raise unknown("obs_type", obs_type, COLOURS)
    if obs_type == "features":
        return ()
    if world.draw is None:
        raise PocketError(f"The {world.name} world has no picture, only features.")
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return (*(checks.count("obs_size", side, MAX_SIDE) for side in sides), COLOURS[obs_type])


def _observation_space(world: World, image: tuple[int, ...]) -> spaces.Box:
    if image:
        return spaces.Box(0, 255, image, np.uint8)
    low, high = world.interface().inputs.bounds.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    if world.rows:
        low, high = np.tile(low, (world.rows, 1)), np.tile(high, (world.rows, 1))
    return spaces.Box(low, high, dtype=np.float32)
