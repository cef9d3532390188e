"""DQN's replay: a ring for each copy, holding every frame once, in the type that it came in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pocketrl.envs.batched import BatchedEnv, Step

BLOCK = 64  # priorities are summed in blocks, so a draw reads one short list and one block
SMALLEST_PRIORITY = 1e-3


class Slots(NamedTuple):
    """A slot is one frame, and what was done on seeing it. Arrays start with [copies x length]."""

    frames: np.ndarray
    masks: np.ndarray
    ages: np.ndarray  # earlier frames of the same episode, counted up to the stack's depth
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    priorities: np.ndarray  # 0 where nothing can be learned: a last frame, or the newest one


class Replay:
    """Builds frame stacks and n-step returns when they are drawn, so neither is stored."""

    xp: Any = np  # a GPU traces these methods with JAX

    def __init__(self, stream: BatchedEnv, capacity: int, n_step: int, gamma: float) -> None:
        self.stream, self.n_step, self.gamma = stream, n_step, gamma
        self.length = max(capacity // stream.count, 2 * (stream.stack + n_step + 2))
        size = -(-stream.count * self.length // BLOCK) * BLOCK
        frame = self._newest(stream.observations)
        self.slots = Slots(
            np.zeros((size, *frame.shape[1:]), frame.dtype),
            np.ones((size, stream.action_count if stream.masks is not None else 0), bool),
            np.zeros(size, np.int8),
            np.zeros(size, np.int32),
            np.zeros(size, np.float32),
            np.zeros(size, bool),
            np.zeros(size, np.float32),
        )
        self.heads = np.arange(stream.count) * self.length  # each copy's newest slot
        self.top_priority = np.ones((), np.float32)
        self.written = np.zeros((), np.int64)  # at least the slots used in any one ring
        every = np.arange(stream.count * self.length)
        self.following = every + 1 - self.length * (every % self.length == self.length - 1)
        self.previous = np.argsort(self.following)
        self._everyone = slice(None)

    def begin(self) -> None:
        """Note that every copy has started a new episode."""
        self._write(self._everyone, self.stream.observations, self.stream.masks, 0)

    def add(self, actions: np.ndarray, step: Step) -> None:
        """Record the stream's last step."""
        stream, slots, ended = self.stream, self.slots, step.ended
        rows: slice | np.ndarray = self._everyone
        if step.filler is not None:
            rows = np.delete(np.arange(stream.count), step.filler)
        here = self.heads[rows].copy()
        slots.actions[here], slots.rewards[here] = actions[rows], step.rewards[rows]
        slots.terminated[here], slots.priorities[here] = False, self.top_priority
        if ended:
            slots.terminated[self.heads[ended.rows]] = ended.terminated
        ages = self.xp.minimum(slots.ages[here] + 1, stream.stack) if stream.stack > 1 else 0
        self._write(rows, stream.observations, stream.masks, ages)
        if ended:  # their slot holds the last frame, not the next episode's first
            self._fill(self.heads[ended.rows], ended.observations, ended.masks)
        if step.fresh is not None:
            self._write(step.fresh, stream.observations, stream.masks, 0)

    def draw(
        self, rng: np.random.Generator, count: int, prioritised: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` slots, and the chance of each up to a common factor."""
        priorities = self.slots.priorities
        if prioritised:
            drawn = self.weighted(rng.random, priorities, count)
            return drawn, priorities[drawn]
        drawn, used = np.zeros(0, np.int64), min(int(self.written) + 1, self.length)
        while len(drawn) < count:
            copy, place = np.divmod(rng.integers(used * self.stream.count, size=2 * count), used)
            tried = copy * self.length + place
            drawn = np.concatenate([drawn, tried[priorities[tried] > 0]])
        return drawn[:count], np.ones(count, np.float32)

    def weighted(self, random: Callable[..., Any], chances: np.ndarray, count: int) -> np.ndarray:
        """Return `count` slots, each in proportion to its chance. `random` fills a shape."""
        blocks = chances.reshape(-1, BLOCK)
        totals = (blocks @ np.ones(BLOCK, np.float32)).cumsum(dtype=float)
        block = totals.searchsorted((1 - random((count,))) * totals[-1])
        within = blocks[block].cumsum(axis=1, dtype=float)
        goal = (1 - random((count, 1))) * within[:, -1:]
        return block * BLOCK + (within < goal).sum(axis=1)

    def transitions(self, drawn: np.ndarray) -> dict[str, np.ndarray]:
        """Return each slot's n-step transition, cut short where its episode's frames stop."""
        slots, xp = self.slots, self.xp
        reward, discount = slots.rewards[drawn], np.float32(self.gamma) * ~slots.terminated[drawn]
        ahead = self.following[drawn]
        for _ in range(self.n_step - 1):
            going = slots.priorities[ahead] > 0
            reward = reward + going * discount * slots.rewards[ahead]
            discount = discount * xp.where(going, self.gamma * ~slots.terminated[ahead], 1)
            ahead = xp.where(going, self.following[ahead], ahead)
        batch = {
            "observations": self.observations(drawn),
            "actions": slots.actions[drawn],
            "rewards": reward.astype(np.float32),
            "discounts": discount.astype(np.float32),
            "next_observations": self.observations(ahead),
        }
        return {**batch, "next_masks": slots.masks[ahead]} if slots.masks.size else batch

    def observations(self, where: np.ndarray) -> np.ndarray:
        """Return what the network saw at these slots."""
        if self.stream.stack == 1:
            return self.slots.frames.take(where, axis=0)
        history = [where]
        for _ in range(self.stream.stack - 1):
            at = history[-1]
            history.append(self.xp.where(self.slots.ages[at] > 0, self.previous[at], at))
        return self.slots.frames.take(self.xp.stack(history[::-1], axis=1), axis=0)

    def reprioritise(self, drawn: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        priorities = (abs(errors) + SMALLEST_PRIORITY) ** exponent
        self.slots.priorities[drawn] = priorities
        self.top_priority = self.xp.maximum(self.top_priority, priorities.max())

    def arrays(self) -> dict[str, np.ndarray]:
        slots = {f"replay.{name}": np.asarray(part) for name, part in self.slots._asdict().items()}
        counters: dict[str, Any] = {"top_priority": self.top_priority, "written": self.written}
        return {**slots, **counters, "heads": self.heads}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.slots = Slots(*(arrays[f"replay.{name}"] for name in Slots._fields))
        self.heads = arrays["heads"]
        self.top_priority, self.written = arrays["top_priority"], arrays["written"]

    def _newest(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, -1] if self.stream.stack > 1 else observations

    def _fill(self, where: np.ndarray, observations: np.ndarray, masks: np.ndarray | None) -> None:
        self.slots.frames[where] = self._newest(observations)
        if self.slots.masks.size:
            self.slots.masks[where] = True if masks is None else masks

    def _write(
        self,
        rows: slice | np.ndarray,
        observations: np.ndarray,
        masks: np.ndarray | None,
        ages: np.ndarray | int,
    ) -> None:
        self.heads[rows] = where = self.following[self.heads[rows]]
        self.written += 1
        self._fill(where, observations[rows], None if masks is None else masks[rows])
        self.slots.ages[where], self.slots.priorities[where] = ages, 0
        for _ in range(self.stream.stack - 1):  # the oldest stacks have just lost a frame
            where = self.following[where]
            self.slots.priorities[where] = 0
