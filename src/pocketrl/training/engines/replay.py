"""The replay: a ring for each copy, holding every frame once, in the type that it came in."""

from typing import NamedTuple, Protocol

import numpy as np

from pocketrl.base.arrays import Array, aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.memory import copy_bytes
from pocketrl.compiled.random import uniform_at
from pocketrl.compiled.routine import Routine
from pocketrl.compiled.team import team
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.copies_view import row_at
from pocketrl.envs.rollout import CUT, FILLER, RUNNING, Rollout
from pocketrl.learning.losses import Batch

BLOCK = 64  # priorities are summed in blocks, so a draw reads one short list and one block
ROWS_AT_ONCE = 256  # that a thread fills
NOWHERE = -1
TOP_PRIORITY, WRITTEN, RESTARTED, GAMMA, UNIT = range(5)


class Slots(NamedTuple):
    """A slot is one frame, and what was done on seeing it. Arrays start with [copies x length]."""

    masks: np.ndarray
    ages: np.ndarray  # earlier frames of the same episode, counted up to the stack's depth
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    priorities: np.ndarray  # 0 where nothing can be learned: a last frame, or the newest one


class Rings(NamedTuple):
    slots: Slots
    heads: np.ndarray  # each copy's newest slot
    length: int
    stack: int
    n_step: int
    # `WRITTEN` is at least the slots used in any one ring. `RESTARTED` is whether all copies have
    # begun new episodes since the last rollout. Rewards are drawn in units of `UNIT`.
    numbers: np.ndarray


class FrameStore(Protocol):
    """Keeps the frames somewhere other than in this process's memory."""

    frames: Array

    def load(self, frames: np.ndarray) -> None: ...

    def write(self, rollout: Rollout, moves: np.ndarray) -> None:
        """Store a rollout's frames. `moves` [T + 1, N, 2] has the slot, or `NOWHERE`, of the
        frame that followed each step before it, and of any that then opened an episode."""


class Replay:
    """Builds frame stacks and n-step returns when they are drawn, so neither is stored.

    It reads the arrays of `rollout` in place, and draws `rows` transitions at a time into `batch`.
    """

    def __init__(
        self,
        env: BatchedEnv,
        rollout: Rollout,
        *,
        capacity: int,
        rows: int,
        n_step: int = 1,
        gamma: float = 1.0,
        store: FrameStore | None = None,
        threads: int = 1,
    ) -> None:
        self._length = length = max(capacity // env.count, 2 * (env.stack + n_step + 2))
        size = -(-env.count * length // BLOCK) * BLOCK
        frame = env.observations.shape[2 if env.stack > 1 else 1 :]
        width = 0 if env.masks is None else env.action_count
        numbers = rollout.actions.shape[2]  # of one action
        self._has_any = False
        self._is_one_choice = env.interface.actions.is_one_choice and numbers == 1
        self.slots = Slots(
            np.ones((size, width), np.uint8),
            np.zeros(size, np.int8),
            np.zeros((size, numbers), np.float32),
            np.zeros(size, np.float32),
            np.zeros(size, bool),
            np.zeros(size, np.float32),
        )
        self.numbers = np.array([1, 0, 1, gamma, 1], np.float64)
        self._heads, self._store = np.arange(env.count) * length, store
        self._frames = aligned_zeros((size, *frame), env.observations.dtype)
        self.drawn, self._team = np.zeros(rows, np.int64), team(threads)
        self.batch = Batch(
            frames=self._frames,
            slots=np.zeros((rows, env.stack), np.int64),
            actions=np.zeros((rows, numbers), np.float32),
            masks=np.ones((rows, width), np.uint8),
            weights=np.ones(rows, np.float32),
            rewards=np.zeros(rows, np.float32),
            discounts=np.zeros(rows, np.float32),
            next_slots=np.zeros((rows, env.stack), np.int64),
            errors=np.zeros(rows, np.float32),
        )
        self._moves = np.zeros((*rollout.masks.shape[:2], 2), np.int64)
        frames = self._frames.reshape(size, -1).view(np.uint8)
        if store:
            store.load(self._frames)
            frames, none = frames[:0, :0], np.zeros((1, 1, 0), np.uint8)
            rollout = rollout._replace(observations=none, last_observations=none)
        else:
            rollout = rollout.as_bytes()
        rings = Rings(self.slots, self._heads, length, env.stack, n_step, self.numbers)
        self._add = Routine(_add, rings, rollout, frames, self._moves)
        columns = self.batch._replace(frames=self.drawn)
        self._draw = Routine(_draw, rings, self.drawn, np.zeros(size // BLOCK))
        self._fill = Routine(_fill, rings, columns, self.drawn)

    def restart(self) -> None:
        """Note that every copy has started a new episode."""
        self.numbers[RESTARTED] = True

    @property
    def can_draw(self) -> bool:
        """Whether it holds a transition, which it does not while copies only replay a route."""
        self._has_any = self._has_any or bool(self.slots.priorities.any())
        return self._has_any

    def add(self, rollout: Rollout) -> None:
        self._add()
        if self._store:
            self._store.write(rollout, self._moves)

    def draw(self, key: int, *, prioritised: bool = False) -> Batch:
        """Fill `batch` with n-step transitions, and `drawn` with their slots."""
        self._draw(key, prioritised)
        self._team.share(self._fill, len(self.drawn), ROWS_AT_ONCE)
        return self.batch._replace(frames=self._store.frames) if self._store else self.batch

    def reprioritise(self, priorities: np.ndarray) -> None:
        """Give new priorities to the slots that were last drawn."""
        self.slots.priorities[self.drawn] = priorities
        self.numbers[TOP_PRIORITY] = max(self.numbers[TOP_PRIORITY], priorities.max())

    def arrays(self) -> dict[str, np.ndarray]:
        frames = np.asarray(self._store.frames) if self._store else self._frames
        slots = {"frames": frames, **self.slots._asdict()}
        if self._is_one_choice:  # which a checkpoint keeps as whole numbers
            slots["actions"] = self.slots.actions[:, 0].astype(np.int32)
        return {
            **{f"replay.{name}": part for name, part in slots.items()},
            "heads": self._heads,
            "top_priority": self.numbers[TOP_PRIORITY],
            "written": self.numbers[WRITTEN],
            "restarted": self.numbers[RESTARTED],
        }

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        for name, part in self.slots._asdict().items():
            part[:] = arrays[f"replay.{name}"].reshape(part.shape)
        if self._store:
            self._store.load(arrays["replay.frames"].reshape(self._frames.shape))
        else:
            self._frames[:] = arrays["replay.frames"]
        if (arrays["heads"] // self._length != np.arange(len(self._heads))).any():
            raise ValueError("a ring's newest slot lies outside it")  # kernels check no bounds
        self._heads[:] = arrays["heads"]
        self.numbers[:GAMMA] = arrays["top_priority"], arrays["written"], arrays.get("restarted", 0)


@kernel
def _beside(rings: Rings, slot: int, step: int) -> int:
    """Return the next slot of the same ring, or with a `step` of -1 the one before."""
    place = slot % rings.length + step
    return slot + step + (rings.length if place < 0 else -rings.length * (place == rings.length))


@kernel
def _add(rings: Rings, rollout: Rollout, frames: np.ndarray, moves: np.ndarray) -> None:
    slots, (horizon, copies), most = rings.slots, rollout.rewards.shape, 0
    shown, last = (
        (rollout.observations, rollout.masks),
        (rollout.last_observations, rollout.last_masks),
    )
    for i in range(copies):
        moves[0, i, 0] = moves[0, i, 1] = NOWHERE
        written = 0
        if rings.numbers[RESTARTED]:
            moves[0, i, 1], written = _write(rings, i, 0, frames, shown, i), 1
        for t in range(horizon):
            here, now, outcome = rings.heads[i], t * copies + i, rollout.outcomes[t, i]
            moves[t + 1, i, 0] = moves[t + 1, i, 1] = NOWHERE
            if outcome == FILLER:  # the newest slot was given a last frame in place of a first
                rings.heads[i] = _beside(rings, here, -1)
            else:
                for k in range(slots.actions.shape[1]):
                    slots.actions[here, k] = rollout.actions[t, i, k]
                slots.rewards[here] = rollout.rewards[t, i]
                slots.terminated[here] = outcome != RUNNING and outcome != CUT
                slots.priorities[here] = rings.numbers[TOP_PRIORITY]
                age = min(slots.ages[here] + 1, rings.stack)
                after, row = (shown, now + copies) if outcome == RUNNING else (last, now)
                moves[t + 1, i, 0] = _write(rings, i, age, frames, after, row)
                written += 1 + (outcome != RUNNING)
            if outcome != RUNNING:
                moves[t + 1, i, 1] = _write(rings, i, 0, frames, shown, now + copies)
        most = max(most, written)
    rings.numbers[WRITTEN] += most
    rings.numbers[RESTARTED] = False


@kernel
def _write(
    rings: Rings, i: int, age: int, frames: np.ndarray, seen: tuple[np.ndarray, ...], row: int
) -> int:
    """Give copy `i` a new slot, for the newest frame and the mask of a row of `seen`."""
    slots, (stacks, masks) = rings.slots, seen
    slot = rings.heads[i] = _beside(rings, rings.heads[i], 1)
    size = frames.shape[1]
    copy_bytes(row_at(frames, slot), row_at(stacks, row + 1) - size, size)
    copy_bytes(row_at(slots.masks, slot), row_at(masks, row), slots.masks.shape[1])
    slots.ages[slot], spoiled = age, slot
    for _ in range(rings.stack):  # the oldest stacks have just lost a frame
        slots.priorities[spoiled] = 0
        spoiled = _beside(rings, spoiled, 1)
    return slot


@kernel
def _draw(key: int, prioritised: int, rings: Rings, drawn: np.ndarray, totals: np.ndarray) -> None:
    priorities, tries = rings.slots.priorities, 0
    used = min(int(rings.numbers[WRITTEN]) + 1, rings.length)
    if prioritised:
        _add_up(priorities, totals)
    for row in range(len(drawn)):
        while True:
            uniform, tries = uniform_at(key, tries), tries + 1
            if prioritised:
                slot = _find(priorities, totals, uniform * totals[-1])
            else:
                copy, place = divmod(int(uniform * used * len(rings.heads)), used)
                slot = copy * rings.length + place
            if priorities[slot] > 0:
                break
        drawn[row] = slot


@kernel
def _fill(first: int, last: int, rings: Rings, batch: Batch, drawn: np.ndarray) -> None:
    for row in range(first, last):
        _transition(rings, batch, row, drawn[row])


@kernel
def _add_up(priorities: np.ndarray, totals: np.ndarray) -> None:
    total = 0.0
    for block in range(len(totals)):
        own = lanes.full(0)
        for at in range(block * BLOCK, (block + 1) * BLOCK, lanes.WIDTH):
            own += lanes.load(priorities, at)
        totals[block] = total = total + lanes.total(own)


@kernel
def _find(priorities: np.ndarray, totals: np.ndarray, goal: float) -> int:
    """Return the slot at which the running sum of the priorities passes `goal`."""
    low, high = 0, len(totals) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if totals[middle] > goal else (middle + 1, high)
    goal -= totals[low - 1] if low else 0.0
    for slot in range(low * BLOCK, (low + 1) * BLOCK):
        goal -= priorities[slot]
        if goal < 0:
            break
    return slot


@kernel
def _transition(rings: Rings, batch: Batch, row: int, slot: int) -> None:
    """Fill a row with a slot's n-step transition, cut short where its episode's frames stop."""
    slots, ahead, reward, discount = rings.slots, slot, 0.0, 1.0
    for _ in range(rings.n_step):
        reward += discount * slots.rewards[ahead]
        discount *= 0.0 if slots.terminated[ahead] else rings.numbers[GAMMA]
        ahead = _beside(rings, ahead, 1)
        if not slots.priorities[ahead]:
            break
    for k in range(slots.actions.shape[1]):
        batch.actions[row, k] = slots.actions[slot, k]
    batch.rewards[row], batch.discounts[row] = reward / rings.numbers[UNIT], discount
    if slots.masks.shape[1]:
        copy_bytes(row_at(batch.masks, row), row_at(slots.masks, ahead), slots.masks.shape[1])
    for part in range(rings.stack - 1, -1, -1):
        batch.slots[row, part], batch.next_slots[row, part] = slot, ahead
        slot = _beside(rings, slot, -1) if part and slots.ages[slot] else slot
        ahead = _beside(rings, ahead, -1) if part and slots.ages[ahead] else ahead
