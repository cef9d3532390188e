"""The loop of PPO and A2C: collect a rollout, value it, and learn from it once."""

from collections.abc import Sequence

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.compiled.random import new_key, uniform_at
from pocketrl.envs.rollout import CUT, FILLER, RUNNING, Rollout, by_row
from pocketrl.learning.adam import TrainState
from pocketrl.learning.losses import Batch, Coefficients
from pocketrl.learning.returns import estimate_advantages, square_running_returns
from pocketrl.policy import Policy
from pocketrl.training.algorithms import a2c, distill, fine_tuning, ppo
from pocketrl.training.engines.rollouts import RolloutTrainer
from pocketrl.training.engines.trainer import Arrays, Task, named, unnamed
from pocketrl.training.explore.search import Route

CLONING_BATCH = 64
CLONING = Coefficients(entropy=0.4)  # leaves the route's action about three chances in four


class OnPolicyTrainer(RolloutTrainer):
    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, a2c.A2CSettings)
        self.settings = settings = task.settings
        self.algorithm = algorithm = {"ppo": ppo, "a2c": a2c}[task.algo]
        super().__init__(task, settings.horizon, group=settings.group)
        log_std = np.full(task.interface.actions.distribution.log_stds, settings.log_std)
        log_std = task.start.log_std if task.start else log_std
        first = algorithm.start(settings, self.network, self.first_weights, log_std, self.rng)
        self.networks = {role: self.engine.network(*weights) for role, weights in first.items()}
        self.actor = self.networks["actor"]
        self.critic = self.networks.get("critic", self.actor)
        losses = [(self.actor, algorithm.POLICY_LOSS), (self.critic, algorithm.VALUE_LOSS)]
        self._optimize = self.engine.optimizer(losses)
        self._imitate = self.engine.optimizer([(self.actor, distill.CLONING_LOSS)])
        self._lesson: Batch | None = None
        self._lesson_order = np.zeros((0, CLONING_BATCH), np.int64)
        self.pace = fine_tuning.FIRST if self.task.start else fine_tuning.FREE
        self.discounted = np.zeros(self.env.count)
        self.return_moments = np.zeros(2)  # a count, and a sum of squares

    def opened(self, rollout: Rollout) -> None:
        steps = rollout.rewards.size
        self._batch = Batch(
            frames=by_row(rollout.observations),
            slots=np.arange(steps)[:, None].copy(),
            actions=by_row(rollout.actions),
            masks=by_row(rollout.masks),
            weights=np.ones(steps, np.float32),
            old_log_probs=by_row(rollout.log_probs),
            advantages=np.zeros(steps, np.float32),
            targets=np.zeros(steps, np.float32),
        )
        epochs, minibatches, _ = self.algorithm.update(self.settings, 0.0)
        size = max(steps // minibatches, 1)
        self._order = np.zeros((epochs * (steps // size), size), np.int64)
        self._epochs = epochs

    def restarted(self, route: Route | None) -> None:
        if route is None:
            self.discounted[:] = 0
        elif not self.task.start:  # which knows more than one route could teach it
            self._rehearse(route, self.settings.cloning, self.settings.learning_rate)
            self.actor.load(TrainState.start(self.actor.state().flat))

    def learn(self, progress: float) -> dict[str, float]:
        settings, batch = self.settings, self._batch
        rate = settings.learning_rate * settings.lr_scale(progress)
        if self.curriculum.starts:
            self._rehearse(self.curriculum.starts.route, settings.rehearsal, rate)
        rollout = self.collect(self.algorithm.act(settings, progress))
        if self.task.worlds_on_gpu:
            batch = batch._replace(frames=by_row(rollout.observations))
        self.scaling.update(batch.frames)
        explained = self._evaluate(rollout, batch)
        *_, coefficients = self.algorithm.update(settings, progress)
        figures = self.optimize(batch, (rate * self.pace.share, rate), coefficients)
        if "approx_kl" in figures:
            self.pace = self.pace.after(figures["approx_kl"], explained)
        elif self.pace.is_held:
            self.pace = self.pace._replace(share=fine_tuning.ramp(progress))
        return {**figures, "explained_variance": explained}

    def optimize(
        self, batch: Batch, rates: Sequence[float], coefficients: Coefficients
    ) -> dict[str, float]:
        """Learn from a rollout in shuffled minibatches, and return the mean figures."""
        rows, size = np.arange(len(batch.weights)), self._order.shape[1]
        if self.curriculum.replays:  # leave out as many fillers as make up whole minibatches
            needed = max(-(-np.count_nonzero(batch.weights) // size), 1) * size
            rows = np.argsort(-batch.weights, kind="stable")[:needed]
        order = self._order[: self._epochs * (len(rows) // size)]
        jit(_shuffle)(new_key(self.rng), rows, order.reshape(self._epochs, -1))
        return self._optimize(batch, order, rates, coefficients)

    def _evaluate(self, rollout: Rollout, batch: Batch) -> float:
        """Fill in the batch's weights, advantages and targets. Return the share of the targets'
        variance that the critic explains."""
        gamma, outcomes = self.settings.gamma, rollout.outcomes
        discounts = (outcomes == RUNNING) * np.float32(gamma)
        squares = jit(square_running_returns)(rollout.rewards, discounts, self.discounted)
        self.return_moments += (outcomes.size, squares)
        count, squares = self.return_moments.tolist()
        rewards = rollout.rewards * ((count / squares) ** 0.5 if squares else 1.0)
        cut, advantages = np.flatnonzero(outcomes == CUT), batch.advantages
        values, ahead = self.values(rollout, cut)
        rewards.reshape(-1)[cut] += gamma * ahead  # a cut-off is not an ending
        by_step = values.reshape(-1, self.env.count), advantages.reshape(outcomes.shape)
        jit(estimate_advantages)(
            rewards, by_step[0], discounts, self.settings.gae_lambda, by_step[1]
        )
        np.not_equal(outcomes.reshape(-1), FILLER, out=batch.weights)
        np.add(advantages, values[: outcomes.size], out=batch.targets)
        variance = _variance(batch.targets, batch.weights)
        explained = 1 - _variance(advantages, batch.weights) / variance if variance else 0.0
        advantages[:] = self.algorithm.normalize(self.settings, advantages, batch.weights)
        return explained

    def values(self, rollout: Rollout, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the value of each of a rollout's observations, and what follows its `cut` rows."""
        ahead = np.zeros(len(cut), np.float32)
        if len(cut):
            ahead[:] = self.critic.values(by_row(rollout.last_observations), cut)
        if self.critic is not self.actor:
            return self.critic.values(by_row(rollout.observations)), ahead
        last = self.critic.values(rollout.observations[-1])  # the rest were found while acting
        return np.concatenate([rollout.values.reshape(-1), last]), ahead

    def _rehearse(self, route: Route, updates: int, rate: float) -> None:
        """Teach the actor to take the route's actions."""
        if not updates:
            return
        steps = len(route.actions)
        self._lesson = self._lesson or Batch(
            frames=route.observations,
            slots=np.arange(steps)[:, None].copy(),
            actions=route.actions.reshape(steps, -1).astype(np.float32),
            masks=route.masks.astype(np.uint8),
            weights=np.ones(steps, np.float32),
        )
        self.imitate(self._lesson, updates, rate)

    def imitate(self, lesson: Batch, updates: int, rate: float) -> None:
        """Learn from minibatches that are drawn from a route's steps."""
        if len(self._lesson_order) != updates:
            self._lesson_order = np.zeros((updates, CLONING_BATCH), np.int64)
        self._lesson_order[:] = self.rng.integers(
            len(lesson.actions), size=self._lesson_order.shape
        )
        self._imitate(lesson, self._lesson_order, (rate,), CLONING)

    def policy(self) -> Policy:
        layout, flat = self.actor.layout, self.actor.state().flat
        weights = layout.unpack(flat, self.scaling.weights)
        if self.critic is self.actor:
            weights[-1] = {name: array[..., :-1] for name, array in weights[-1].items()}
        return self.make_policy(weights, flat[layout.log_std])

    def arrays(self) -> Arrays:
        arrays = {"discounted": self.discounted, "return_moments": self.return_moments}
        arrays["pace"] = np.array(self.pace)
        for role, network in self.networks.items():
            arrays.update(named(role, network.state()))
        return {**arrays, **super().arrays()}

    def load_own(self, arrays: Arrays) -> None:
        self.discounted[:], self.return_moments[:] = arrays["discounted"], arrays["return_moments"]
        self.pace = (
            fine_tuning.Pace(*arrays["pace"].tolist()) if "pace" in arrays else fine_tuning.FREE
        )
        for role, network in self.networks.items():
            network.load(unnamed(role, arrays))


def ppo_trainer(task: Task) -> OnPolicyTrainer:
    """Return the trainer that suits the network which `task` asks for."""
    if not task.settings.memory:
        return OnPolicyTrainer(task)
    from pocketrl.training.engines.recurrent import RecurrentTrainer  # loads JAX

    return RecurrentTrainer(task)


def _variance(values: np.ndarray, weights: np.ndarray) -> float:
    count = max(float(weights @ weights), 1.0)
    centred = (values - float(weights @ values) / count) * weights
    return float(centred @ centred) / count


@kernel
def _shuffle(key: int, rows: np.ndarray, epochs: np.ndarray) -> None:
    """Fill each epoch with the start of a new permutation of all rows (Fisher and Yates)."""
    for epoch in range(len(epochs)):
        for k in range(epochs.shape[1]):
            other = k + int(uniform_at(key, epoch * len(rows) + k) * (len(rows) - k))
            rows[k], rows[other] = rows[other], rows[k]
            epochs[epoch, k] = rows[k]
