"""Collects rollouts from any environment, a step at a time."""

import numpy as np

from pocketrl.envs.batched import BatchedEnv, Ended
from pocketrl.envs.replays import Replays
from pocketrl.envs.rollout import CUT, ENDED, FILLER, RUNNING, WON, ActorMaker, Rollout, StartStates
from pocketrl.policy.acting import Behaviour


class HostCollector:
    def __init__(self, env: BatchedEnv, make_actor: ActorMaker, horizon: int, cells: bool) -> None:
        self._env, self._distribution = env, env.interface.actions.distribution
        # An environment may give its first mask at any step.
        self.rollout = Rollout.empty(
            env, horizon, masked=not self._distribution.log_stds, cells=cells
        )
        self._observations = np.asarray(self.rollout.observations)
        self._actor = make_actor(self.rollout.decisions())
        self._replays: Replays | None = None

    def take_up(self, start_states: StartStates | None) -> None:
        self._replays = Replays(self._env, start_states) if start_states else None

    def collect(self, behaviour: Behaviour, key: int) -> bool:
        env, rollout = self._env, self.rollout
        self._actor.prepare(behaviour, key)
        if self._replays:
            self._replays.prepare(key)
        rollout.outcomes[:] = RUNNING
        self._note_shown(0)
        for t in range(len(rollout.actions)):
            self._actor.act(t * env.count, (t + 1) * env.count)
            if self._replays:
                self._replays.steer(rollout.actions[t])
            chosen = np.asarray(self._distribution.from_rows(rollout.actions[t]))
            step = env.step(chosen, out=self._observations[t + 1])
            rollout.rewards[t] = step.rewards
            if rollout.cells.size and env.cells:
                rollout.cells[t] = env.cells.cells()
            if step.filler is not None:
                rollout.rewards[t, step.filler], rollout.outcomes[t, step.filler] = 0, FILLER
            if step.ended:
                self._note_endings(t, step.ended)
            if self._replays:
                self._replays.follow(rollout, t)
            self._note_shown(t + 1)
        return bool(rollout.stopped.any())

    def hand_back(self) -> None:
        pass

    def _note_shown(self, t: int) -> None:
        env = self._env
        self._observations[t] = env.observations  # which NumPy skips where they are there already
        self.rollout.masks[t] = True if env.masks is None else env.masks

    def _note_endings(self, t: int, ended: Ended) -> None:
        rollout, where = self.rollout, (t, ended.rows)
        rollout.outcomes[where] = np.where(ended.terminated, np.where(ended.won, WON, ENDED), CUT)
        rollout.returns[where] = ended.returns
        np.asarray(rollout.last_observations)[where] = ended.observations
        rollout.last_masks[where] = True if ended.masks is None else ended.masks
