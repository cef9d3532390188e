"""Brings the copies of an environment that has no snapshots to their starts, by replaying."""

import numpy as np

from pocketrl.envs.batched import BatchedEnv, are_legal
from pocketrl.envs.rollout import CUT, FILLER, RUNNING, Rollout, StartStates
from pocketrl.envs.seeds import TRAINING_SEEDS

RESET_EVERY = 8  # steps; a reset of some copies costs about as much as a step of all


class Replays:
    """Each copy waits for a reset, then replays the route up to its start, and then learns.

    Steps of waiting and of replaying are fillers.
    """

    def __init__(self, env: BatchedEnv, states: StartStates) -> None:
        self._env, self._states = env, states
        self._waiting, self._taken = np.ones(env.count, bool), np.zeros(env.count, np.int64)
        self._steps = 0

    def prepare(self, key: int) -> None:
        self._rng = np.random.default_rng(key)

    def steer(self, actions: np.ndarray) -> None:
        """Give the route's actions to the copies that are replaying it, unless a mask forbids."""
        rows, steered = np.flatnonzero(self._taken < self._states.starts), actions.copy()
        steered[rows] = self._states.actions[self._taken[rows]]
        legal = are_legal(self._env, steered.astype(np.int64))
        actions[legal] = steered[legal]

    def follow(self, rollout: Rollout, t: int) -> None:
        """Take in step `t`: mark its fillers, cut late copies off, and begin new replays."""
        env, states, outcomes = self._env, self._states, rollout.outcomes[t]
        learning = ~self._waiting & (self._taken >= states.starts)
        self._taken += 1
        states.left[learning] -= 1
        late = np.flatnonzero(learning & (states.left <= 0) & (outcomes == RUNNING))
        outcomes[late], rollout.returns[t, late] = CUT, env.returns[late]
        np.asarray(rollout.last_observations)[t, late] = env.observations[late]
        rollout.last_masks[t, late] = True if env.masks is None else env.masks[late]
        rollout.starts[t] = states.starts
        self._waiting |= outcomes != RUNNING
        outcomes[~learning], rollout.rewards[t, ~learning], env.returns[~learning] = FILLER, 0, 0
        if self._steps % RESET_EVERY == 0 and self._waiting.any():
            self._restart(np.flatnonzero(self._waiting))
        self._steps += 1

    def _restart(self, rows: np.ndarray) -> None:
        states, rng = self._states, self._rng
        states.starts[rows] = starts = rng.choice(states.pool, len(rows))
        states.left[rows], self._taken[rows], self._waiting[rows] = states.limits[starts], 0, False
        # The environment's own beginning may vary with the seed, so it gets a new one.
        fresh = rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, len(rows))
        self._env.restart(rows, np.where(starts == 0, fresh, states.seed).tolist())
