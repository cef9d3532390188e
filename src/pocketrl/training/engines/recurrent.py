"""PPO's loop for a network with a GRU, which learns from sequences in place of single steps.

Each sequence begins with the state that the network had there while acting (Kapturowski et al.,
2019), so a memory can last longer than the gradient reaches.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.envs.rollout import RUNNING, ActorMaker, Rollout, by_row
from pocketrl.learning.losses import Batch, Coefficients
from pocketrl.policy.acting import Decisions
from pocketrl.training.algorithms.ppo import PPOSettings
from pocketrl.training.engines.jax.network import JaxActor, JaxNetwork
from pocketrl.training.engines.jax.optimizer import JaxOptimizer
from pocketrl.training.engines.jax.sequences import Sequences
from pocketrl.training.engines.on_policy import CLONING, CLONING_BATCH, OnPolicyTrainer
from pocketrl.training.engines.trainer import Arrays, Task
from pocketrl.training.explore.search import Route


class Recall:
    """Takes one network through rollouts, and keeps its state before each step of the last.

    `states[t]` is what step `t - 1` left behind, even where that stopped an episode, since the
    value after a cut-off needs it. `fresh[t]` says where step `t` forgets it.
    """

    def __init__(self, network: JaxNetwork, horizon: int, copies: int) -> None:
        self.network = network
        self.states = np.zeros((horizon + 1, copies, network.layout.network.memory), np.float32)
        self.fresh = np.zeros((horizon + 1, copies), bool)
        self._jitted = jax.jit(partial(network.layout.network.step, jnp))

    def begin_rollout(self) -> None:
        """Carry on from the end of the last rollout, with the present weights."""
        network = self.network
        self._weights = network.layout.unpack(
            np.asarray(network.train_state.flat), network.scaling.weights
        )
        self.states[0], self.fresh[0] = self.states[-1], self.fresh[-1]

    def step(self, rollout: Rollout, t: int) -> np.ndarray:
        """Return the outputs at step `t`. The one after the last is only looked at."""
        if t:
            self.fresh[t] = rollout.outcomes[t - 1] != RUNNING
        observations, state = rollout.observations[t], self.states[t] * ~self.fresh[t, :, None]
        if self.network.forward.is_large(observations):
            outputs, state = self._jitted(self._weights, observations, state)
        else:
            outputs, state = self.network.layout.network.step(
                np, self._weights, observations, state
            )
        if t < len(rollout.outcomes):
            self.states[t + 1] = state
        return np.asarray(outputs)

    def after_cuts(self, rollout: Rollout, rows: np.ndarray) -> np.ndarray:
        """Return the outputs for the last observations of episodes, with their own memories."""
        seen, states = by_row(rollout.last_observations)[rows], by_row(self.states[1:])[rows]
        outputs, _ = self.network.layout.network.step(np, self._weights, seen, states)
        return np.asarray(outputs)

    def sequences(self, rows: np.ndarray) -> Sequences:
        """Return how the sequences in [updates, L, B] `rows` begin, and where they forget."""
        return Sequences(by_row(self.states)[rows[:, 0]], by_row(self.fresh)[rows])


class RecurrentTrainer(OnPolicyTrainer):
    settings: PPOSettings
    _optimize: JaxOptimizer
    _imitate: JaxOptimizer

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.recalls = {
            role: Recall(network, self.settings.horizon, self.env.count)
            for role, network in self.networks.items()
            if isinstance(network, JaxNetwork)
        }
        self._acting = self.recalls["actor"]
        self._valuing = self.recalls.get("critic", self._acting)

    def make_actor(self) -> ActorMaker:
        def outputs(decisions: Decisions, first: int) -> np.ndarray:
            if first == 0:
                self._acting.begin_rollout()
            return self._acting.step(self.collector.rollout, first // self.env.count)

        return partial(JaxActor, self._acting.network, outputs=outputs)

    def restarted(self, route: Route | None) -> None:
        for recall in self.recalls.values():
            recall.fresh[-1] = True
        super().restarted(route)

    def values(self, rollout: Rollout, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        critic, horizon = self._valuing, len(rollout.values)
        if critic is not self._acting:
            critic.begin_rollout()
            rollout.values[:] = [critic.step(rollout, t)[:, -1] for t in range(horizon)]
            self._acting.fresh[-1] = rollout.outcomes[-1] != RUNNING
        values = np.append(rollout.values, critic.step(rollout, horizon)[:, -1])
        return values, critic.after_cuts(rollout, cut)[:, -1] if len(cut) else values[:0]

    def optimize(
        self, batch: Batch, rates: Sequence[float], coefficients: Coefficients
    ) -> dict[str, float]:
        settings, copies = self.settings, self.env.count
        length = min(settings.sequence, settings.horizon)
        # Where the length does not divide the horizon, neighbours overlap a little.
        times = np.linspace(0, settings.horizon - length, math.ceil(settings.horizon / length))
        firsts = (times.astype(int)[:, None] * copies + np.arange(copies)).ravel()
        size = max(len(firsts) // settings.minibatches, 1)
        epochs = self.rng.permuted(np.tile(firsts, (settings.epochs, 1)), axis=1)
        minibatches = epochs[:, : len(firsts) // size * size].reshape(-1, 1, size)
        rows = minibatches + copies * np.arange(length)[:, None]
        sequences = [recall.sequences(rows) for recall in self.recalls.values()]
        return self._optimize(batch, rows.reshape(len(rows), -1), rates, coefficients, sequences)

    def imitate(self, lesson: Batch, updates: int, rate: float) -> None:
        """Each sequence begins with no memory, as an episode that starts along the route does."""
        steps = len(lesson.actions)
        length = min(self.settings.sequence, CLONING_BATCH // 8)
        firsts = self.rng.integers(steps, size=(updates, 1, CLONING_BATCH // length))
        rows = (firsts + np.arange(length)[:, None]) % steps
        empty = np.zeros((updates, rows.shape[2], self.network.memory), np.float32)
        sequences = [Sequences(empty, rows == 0)]
        self._imitate(lesson, rows.reshape(updates, -1), (rate,), CLONING, sequences)

    def arrays(self) -> Arrays:
        states = {
            f"{role}.memory": recall.states[-1] * ~recall.fresh[-1, :, None]
            for role, recall in self.recalls.items()
        }
        return {**states, **super().arrays()}

    def load_own(self, arrays: Arrays) -> None:
        super().load_own(arrays)
        for role, recall in self.recalls.items():
            recall.states[-1], recall.fresh[-1] = arrays[f"{role}.memory"], False
