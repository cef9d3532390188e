"""Plays one whole episode in each copy, with an actor that takes its best actions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.rollout import ActorMaker
from pocketrl.policy.acting import Behaviour, Decisions

Watcher = Callable[[np.ndarray], None]  # is shown the running copies' observations now and then
WATCH_EVERY = 16  # steps


class Played(NamedTuple):
    """One episode for each copy. Taking the first episodes to end would favour short ones."""

    returns: np.ndarray
    lengths: np.ndarray
    running: np.ndarray  # whether it was capped
    won: np.ndarray

    @classmethod
    def start(cls, count: int) -> "Played":
        return cls(
            np.zeros(count), np.zeros(count, np.int64), np.ones(count, bool), np.zeros(count, bool)
        )


class Player(Protocol):
    def play(self, cap: float, watch: Watcher | None = None) -> Played:
        """Finish the episodes that the environment has just begun, or take `cap` steps of them."""


def one_decision_each(env: BatchedEnv, observations: np.ndarray, masks: np.ndarray) -> Decisions:
    actions = aligned_zeros((env.count, env.interface.actions.distribution.width))
    return Decisions(observations, masks, actions, *aligned_zeros((2, env.count)))


def play_steps(
    env: BatchedEnv,
    act: Callable[[BatchedEnv], np.ndarray],
    cap: float,
    on_end: Callable[[dict[str, Any]], None] | None = None,
) -> Played:
    """Play with any function. `on_end` is given the `info` of each step that ends episodes."""
    played, length = Played.start(env.count), 0
    while length < cap:
        ended = env.step(act(env)).ended
        length += 1
        if ended is None:
            continue
        first = played.running[ended.rows]
        rows = ended.rows[first]
        played.returns[rows], played.lengths[rows] = ended.returns[first], length
        played.running[rows], played.won[rows] = False, ended.won[first]
        if on_end:
            on_end(ended.info)
        if not played.running.any():
            break
    played.returns[played.running] = env.returns[played.running]
    played.lengths[played.running] = length
    return played


class Greedy:
    """Takes an actor's best actions in the copies of one environment."""

    def __init__(self, env: BatchedEnv, make_actor: ActorMaker) -> None:
        self._distribution = env.interface.actions.distribution
        width = 0 if self._distribution.log_stds else env.action_count
        masks = np.ones((env.count, width), np.uint8)
        self._decisions = one_decision_each(env, env.observations.copy(), masks)
        self.actor = make_actor(self._decisions)

    def __call__(self, env: BatchedEnv) -> np.ndarray:
        decisions = self._decisions
        decisions.observations[:] = env.observations
        decisions.masks[:] = True if env.masks is None else env.masks
        self.actor.act(0, env.count)
        return np.asarray(self._distribution.from_rows(decisions.actions))


class HostPlayer:
    """Plays in any environment, a step at a time."""

    def __init__(self, env: BatchedEnv, make_actor: ActorMaker) -> None:
        self._env, self._greedy = env, Greedy(env, make_actor)

    def play(self, cap: float, watch: Watcher | None = None) -> Played:
        first = self._env.steps
        self._greedy.actor.prepare(Behaviour(), 0)

        def act(env: BatchedEnv) -> np.ndarray:
            if watch and (env.steps - first) // env.count % WATCH_EVERY == 0:
                watch(env.observations[~env.over])
            return self._greedy(env)

        return play_steps(self._env, act, cap)
