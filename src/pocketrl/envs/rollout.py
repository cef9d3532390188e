"""`Rollout`: the steps of every copy between two updates, however they were collected."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pocketrl.base.arrays import Array, aligned_zeros
from pocketrl.envs.batched import BatchedEnv
from pocketrl.policy.acting import Actor, Behaviour, Decisions
from pocketrl.worlds.contract import CUT, ENDED, RUNNING, WON

__all__ = ["CUT", "ENDED", "RUNNING", "WON"]

FILLER = 4  # the outcome of a step that only reset its copy or replayed a route: not experience
ActorMaker = Callable[[Decisions], Actor]


class Rollout(NamedTuple):
    """Arrays are [T, N, ...]. A collector fills the same ones each time.

    Those of observations may be on a GPU, and are then new each time.
    """

    observations: Array  # with one step more: what the copies show now
    masks: np.ndarray  # likewise; with no columns where all actions are legal
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray  # only where the actor is its own critic
    rewards: np.ndarray
    outcomes: np.ndarray
    cells: np.ndarray  # the world's own, after each step, if they were asked for
    # These count only where an episode stopped.
    last_observations: Array
    last_masks: np.ndarray
    returns: np.ndarray
    starts: np.ndarray  # which of the `StartStates` it began from

    @classmethod
    def empty(cls, env: BatchedEnv, horizon: int, *, masked: bool, cells: bool) -> "Rollout":
        """Return the arrays for an environment that has been reset."""
        steps, more = (horizon, env.count), (horizon + 1, env.count)
        seen, width = env.observations, env.action_count * masked
        return cls(
            observations=aligned_zeros((*more, *seen.shape[1:]), seen.dtype),
            masks=np.ones((*more, width), np.uint8),
            actions=aligned_zeros((*steps, env.interface.actions.distribution.width)),
            log_probs=aligned_zeros(steps),
            values=aligned_zeros(steps),
            rewards=aligned_zeros(steps, np.float64),
            outcomes=aligned_zeros(steps, np.int8),
            cells=aligned_zeros((horizon, env.count * cells), np.int64),
            last_observations=aligned_zeros((*steps, *seen.shape[1:]), seen.dtype),
            last_masks=np.ones((*steps, width), np.uint8),
            returns=aligned_zeros(steps, np.float64),
            starts=aligned_zeros(steps, np.int64),
        )

    @property
    def stopped(self) -> np.ndarray:
        """Where an episode ended or was cut off."""
        return (self.outcomes != RUNNING) & (self.outcomes != FILLER)

    def decisions(self) -> Decisions:
        parts = (self.observations, self.masks, self.actions, self.log_probs, self.values)
        return Decisions(*(np.asarray(by_row(part)) for part in parts))

    def as_bytes(self) -> "Rollout":
        """Return views in which an observation is a row of bytes, so one kernel serves all."""

        def flat(array: Array) -> np.ndarray:
            return np.asarray(array).reshape(*array.shape[:2], -1).view(np.uint8)

        return self._replace(
            observations=flat(self.observations), last_observations=flat(self.last_observations)
        )


def by_row(array: Array) -> Array:
    """Lay [T, N, ...] steps end to end."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


class StartStates(NamedTuple):
    """Where episodes start in place of a world's own beginning, which is number 0.

    An environment without snapshots reaches start `k` by the first `k` of `actions`, from `seed`.
    """

    snapshots: np.ndarray
    observations: np.ndarray
    limits: np.ndarray  # the steps after which an episode from each is cut off
    pool: np.ndarray  # each episode draws its start from these numbers
    starts: np.ndarray  # for each copy, that of its episode
    left: np.ndarray  # and its steps until the cut-off
    actions: np.ndarray = np.zeros((0, 0), np.float32)
    seed: int = 0


class Collector(Protocol):
    """Steps the copies of a `BatchedEnv`, which is out of date until `hand_back`."""

    rollout: Rollout

    def take_up(self, start_states: StartStates | None) -> None:
        """Carry on from where the environment stands."""

    def collect(self, behaviour: Behaviour, key: int) -> bool:
        """Fill `rollout`, and return whether any episode stopped."""

    def hand_back(self) -> None:
        """Bring the environment and the start states up to date, as for a checkpoint."""
