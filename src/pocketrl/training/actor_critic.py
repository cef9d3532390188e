"""PPO (Schulman et al., 2017) and A2C (Mnih et al., 2016), which differ only in their loss."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.learning.returns import Scan, advantages, running_returns, scan
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.choice import log_prob_and_entropy
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import Dense, LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.engine import Forward, Trained, descend, gradient
from pocketrl.training.explore.search import Route
from pocketrl.training.imitation import Imitation
from pocketrl.training.model import Model
from pocketrl.training.networks import critic_for
from pocketrl.training.rollout import Rollout, collect
from pocketrl.training.settings import A2CSettings, PPOSettings
from pocketrl.training.trainer import State, Task, Trainer, named, unnamed

Batch = dict[str, Array]

CLONING_BATCH = 64
CLONING_DOUBT = 0.4  # leaves the route's action about three chances in four


class ActorCritic(Trainer):
    """The critic is a network of its own, so the two learn at once, on a core each.

    On pixels, where the trunk is the whole cost, it is one more output of the actor instead.
    """

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, A2CSettings)
        self.settings = settings = task.settings
        self.ppo = settings if isinstance(settings, PPOSettings) else None
        if settings.envs % settings.group:
            raise PocketError(f"envs={settings.envs} is no multiple of group={settings.group}.")
        super().__init__(task)
        actions = task.interface.actions
        log_std = np.full(actions.outputs * (actions.kind == "continuous"), settings.log_std)
        network, weights = self.network, self.first_weights
        self.shared = task.interface.inputs.kind == "image"
        if self.shared:
            network = replace(network, layers=(*network.layers[:-1], Dense(actions.outputs + 1)))
            widened = {k: np.insert(v, v.shape[-1], 0, axis=-1) for k, v in weights[-1].items()}
            weights = [*weights[:-1], widened]
        actor = Model(network, len(log_std))
        flat = actor.pack(np, weights, task.start.log_std if task.start else log_std)
        self.models, self.trained = {"actor": actor}, {"actor": Trained.start(flat)}
        if not self.shared:
            critic = self.models["critic"] = Model(critic_for(network))
            self.trained["critic"] = Trained.start(critic.pack(np, critic.network.init(self.rng)))
        self.forward = {role: Forward(model) for role, model in self.models.items()}
        self.update = {role: jax.jit(partial(self._update, role)) for role in self.models}
        self.discounted = np.zeros(self.stream.count)
        self.return_moments = np.zeros(2)  # a count, and a sum of squares
        self.imitate = Imitation(actor, actions, CLONING_DOUBT, settings.max_grad_norm).update
        self.beside = ThreadPoolExecutor(1, "critic")

    def begin(self) -> None:
        self.stream.reset(self.new_seeds(self.stream.count, self.settings.group))
        self.discounted = np.zeros(self.stream.count)
        if not self.steps:
            self.scaling.update(self.stream.observations)

    def take_up(self, route: Route) -> None:
        if not self.task.start:  # which knows more than one route could teach it
            self._imitate(route, self.settings.cloning, np.float32(1))
            self.trained["actor"] = Trained.start(np.asarray(self.trained["actor"].flat))

    def _imitate(self, route: Route, updates: int, fade: np.float32) -> None:
        rate, scaling = self.settings.learning_rate * fade, self.scaling.weights
        for rows in self.rng.integers(len(route.actions), size=(updates, CLONING_BATCH)):
            lesson = route.observations[rows], route.masks[rows], route.actions[rows]
            self.trained["actor"], _ = self.imitate(self.trained["actor"], scaling, *lesson, rate)

    def iterate(self, progress: float) -> dict[str, float]:
        if self.curriculum.starts:
            self._imitate(
                self.curriculum.starts.route, self.settings.rehearsal, self.fade(progress)
            )
        rollout = self._collect()
        self.scaling.update(rollout.observations)
        batch = self._batch(rollout)
        order = self._order(rollout.rewards.size)
        scaling, fade = self.scaling.weights, self.fade(progress)

        def improve(role: str, batch: Batch) -> dict[str, float]:
            update = self.update[role]
            self.trained[role], figures = update(self.trained[role], scaling, batch, order, fade)
            return {name: float(value) for name, value in figures.items()}

        if self.shared:
            figures = improve("actor", batch)
        else:
            given = {name: batch[name] for name in ("observations", "targets", "weights")}
            critic = self.beside.submit(improve, "critic", given)
            figures = improve("actor", batch) | critic.result()
        self.require_finite({**figures, "a weight": self.trained["actor"].flat})
        return figures

    def close(self) -> None:
        self.beside.shutdown()
        super().close()

    def _collect(self) -> Rollout:
        actor, forward = self.trained["actor"], self.forward["actor"]
        forward.load(actor.flat, self.scaling.weights)
        log_std = np.asarray(actor.flat)[self.models["actor"].extra]
        return collect(self, forward, self.settings.horizon, np.exp(log_std))

    def _batch(self, rollout: Rollout) -> Batch:
        """Value a rollout's steps, and return them as `_columns`."""
        settings, shape = self.settings, rollout.rewards.shape
        observations = rollout.observations.reshape(-1, *rollout.observations.shape[2:])
        if self.shared:
            critic, values = self.forward["actor"], rollout.outputs[..., -1]
        else:
            critic = self.forward["critic"]
            critic.load(self.trained["critic"].flat, self.scaling.weights)
            values = critic(observations).reshape(shape)
        discount = np.where(rollout.stopped, np.float32(0), np.float32(settings.gamma))
        returns, self.discounted = running_returns(rollout.rewards, discount, self.discounted)
        scale = self._reward_scale(returns.size, returns.ravel() @ returns.ravel())
        rewards = (rollout.rewards * scale).astype(np.float32)
        if len(rollout.cut_observations):  # a cut-off is not an ending
            ahead = critic(rollout.cut_observations, recurring=False)[:, -1]
            rewards[rollout.cut_at] += settings.gamma * ahead
        last = critic(self.stream.observations)[:, -1]
        return self._columns(np, scan, rollout, rewards, values, last, discount)

    def _columns(
        self,
        xp: Any,
        scan: Scan,
        rollout: Rollout,
        rewards: Array,
        values: Array,
        last: Array,
        discount: Array,
    ) -> Batch:
        """Add advantages and value targets to a rollout, and lay its steps end to end."""
        settings, whole = self.settings, rollout.real is None or rollout.real.all()
        gains = advantages(rewards, values, last, discount, settings.gae_lambda, xp, scan)
        targets = gains + values
        if settings.group > 1:
            grouped = gains.reshape(len(gains), -1, settings.group)
            gains = (grouped - grouped.mean(axis=-1, keepdims=True)).reshape(gains.shape)
        real = gains if whole else gains[rollout.real]
        if real.size > 1:
            gains = (gains - real.mean()) / (real.std() + np.float32(1e-8))
        columns = {
            "outputs": rollout.outputs[..., : self.stream.action_count],
            "masks": rollout.masks,
            "actions": rollout.actions,
            "advantages": gains,
            "targets": targets,
            "weights": xp.ones_like(gains) if whole else rollout.real.astype(np.float32),
            "observations": rollout.observations,
        }
        return {k: v.reshape(-1, *v.shape[2:]) for k, v in columns.items() if v is not None}

    def _reward_scale(self, more: int, more_squares: float) -> float:
        """Take in more running returns, and return the factor that brings values to about 1."""
        self.return_moments += (more, more_squares)
        count, squares = self.return_moments
        return float(np.sqrt(count / squares)) if squares else 1.0

    def _order(self, steps: int) -> np.ndarray | None:
        """Return the rows of each minibatch of every epoch."""
        if not self.ppo:
            return None
        epochs = [self.rng.permutation(steps) for _ in range(self.ppo.epochs)]
        return self._minibatches(np.array(epochs, np.int32))

    def _minibatches(self, shuffled: Array) -> Array:
        """Cut [epochs, steps] rows into minibatches of one size."""
        assert self.ppo
        steps = shuffled.shape[1]
        size = max(steps // self.ppo.minibatches, 1)
        return shuffled[:, : steps - steps % size].reshape(-1, size)

    def _update(
        self,
        role: str,
        trained: Trained,
        scaling: LayerWeights,
        batch: Batch,
        order: Array,
        fade: Array,
    ) -> tuple[Trained, dict[str, Array]]:
        model, settings = self.models[role], self.settings
        if role == "actor" and self.ppo:
            old, _ = self._likelihood(batch["outputs"], trained.flat[model.extra], batch)
            batch = {**batch, "old_log_prob": old}

        def learn(trained: Trained, minibatch: Batch) -> tuple[Trained, dict[str, Array]]:
            loss = partial(self._loss, role, minibatch, fade)
            slope, figures = gradient(model, trained.flat, scaling, loss)
            rate = settings.learning_rate * fade
            return descend(trained, slope, rate, settings.max_grad_norm), figures

        def learn_rows(trained: Trained, rows: Array) -> tuple[Trained, dict[str, Array]]:
            take = {k: v.at[rows].get(mode="promise_in_bounds") for k, v in batch.items()}
            return learn(trained, jax.lax.optimization_barrier(take))  # else XLA gathers twice

        if order is None:
            return learn(trained, batch)
        trained, figures = jax.lax.scan(learn_rows, trained, order)
        return trained, {name: values[-1] for name, values in figures.items()}

    def _likelihood(self, outputs: Array, log_std: Array, batch: Batch) -> tuple[Array, Array]:
        actions, masks = self.task.interface.actions, batch.get("masks")
        return log_prob_and_entropy(jnp, actions, outputs, masks, log_std, batch["actions"])

    def _loss(
        self, role: str, batch: Batch, fade: Array, weights: Weights, log_std: Array
    ) -> tuple[Array, dict[str, Array]]:
        outputs = self.models[role].network(jnp, weights, batch["observations"])
        share = batch["weights"] / len(outputs)
        loss: Any = 0.0
        figures = {}
        if role == "critic" or self.shared:
            figures["value_loss"] = share @ (outputs[:, -1] - batch["targets"]) ** 2
            loss += self.settings.value_weight * figures["value_loss"]
        if role == "actor":
            outputs = outputs[:, :-1] if self.shared else outputs
            log_prob, entropy = self._likelihood(outputs, log_std, batch)
            gain = batch["advantages"]
            if self.ppo:
                ratio = jnp.exp(jnp.minimum(log_prob - batch["old_log_prob"], 20.0))
                clip = self.ppo.clip
                objective = jnp.minimum(ratio * gain, ratio.clip(1 - clip, 1 + clip) * gain)
            else:
                objective = log_prob * gain
            figures.update(policy_loss=-(share @ objective), entropy=share @ entropy)
            loss += figures["policy_loss"] - self.settings.entropy * fade * figures["entropy"]
        return loss, figures

    def policy(self) -> Policy:
        model, flat = self.models["actor"], np.asarray(self.trained["actor"].flat)
        weights = model.unpack(flat, self.scaling.weights)
        if self.shared:
            weights[-1] = {name: array[..., :-1] for name, array in weights[-1].items()}
        return self.make_policy(self.network, weights, log_std=flat[model.extra].copy())

    def arrays(self) -> State:
        arrays = {"discounted": self.discounted, "return_moments": self.return_moments}
        for role, trained in self.trained.items():
            arrays.update(named(role, trained))
        return arrays

    def load_arrays(self, arrays: State) -> None:
        self.discounted, self.return_moments = arrays["discounted"], arrays["return_moments"]
        self.trained = {role: unnamed(role, Trained, arrays) for role in self.trained}
