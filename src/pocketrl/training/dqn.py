"""DQN (Mnih et al., 2015), with double, dueling, n-step and prioritised replay as options."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pocketrl.envs.batched import random_actions
from pocketrl.learning.targets import q_target
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.choice import choose, pick
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.engine import Forward, Trained, descend, gradient
from pocketrl.training.explore.search import Route
from pocketrl.training.model import Model
from pocketrl.training.networks import split_head
from pocketrl.training.replay import Replay
from pocketrl.training.settings import DQNSettings
from pocketrl.training.trainer import State, Task, Trainer, named, unnamed

FIRST_CORRECTION = 0.4  # of prioritised replay's bias; it grows to 1 over the run
SCALING_SHARE = 0.25  # of the run, after which inputs keep their scaling, for steady targets


class DQN(Trainer):
    """Learns values in units of a typical reward, and gives its policy the world's own units."""

    head = "values"
    last_gain = 0.1
    replay: Replay
    replay_kind = Replay

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, DQNSettings)
        self.settings = task.settings
        if task.interface.actions.kind not in ("discrete", "set"):
            raise PocketError(
                f"DQN needs one discrete action, but this world has {task.interface.actions}. "
                "Use --algo ppo."
            )
        super().__init__(task, dueling=self.settings.dueling)
        self.model = Model(self.network)
        self.trained = Trained.start(self.model.pack(np, self.first_weights))
        self.frozen = self.trained.flat
        self.stale = 0  # updates since the target network was refreshed
        self.unit = np.zeros((), np.float32)  # a typical reward; 0 until one has been seen
        self.forward, self.update = Forward(self.model), jax.jit(self._update)

    def begin(self) -> None:
        super().begin()
        if not self.steps:
            self.scaling.update(self.stream.observations)
            self._open_replay()
        self.replay.begin()

    def take_up(self, route: Route) -> None:
        self.replay.begin()

    def _open_replay(self) -> None:
        settings = self.settings
        self.replay = self.replay_kind(
            self.stream, settings.replay, settings.n_step, settings.gamma
        )

    def iterate(self, progress: float) -> dict[str, float]:
        settings = self.settings
        fallen = min(progress / settings.epsilon_share, 1) if settings.epsilon_share else 1
        epsilon = settings.epsilon_start + fallen * (settings.epsilon_end - settings.epsilon_start)
        observations = self._gather(epsilon)
        if progress < SCALING_SHARE:
            self.scaling.update(observations)
        if self.steps < settings.warmup:
            return {"epsilon": epsilon}
        return {"epsilon": epsilon, "value_loss": self._learn(progress)}

    def _gather(self, epsilon: float) -> np.ndarray:
        """Add `horizon` steps of every copy to the replay, and return what the copies now show."""
        stream = self.stream
        self.forward.load(self.trained.flat, self.scaling.weights)
        strays = self.rng.random((self.settings.horizon, stream.count)) < epsilon
        for stray, count in zip(strays, strays.sum(axis=1).tolist(), strict=True):
            if count == stream.count:
                chosen = random_actions(stream, self.rng)
            else:
                values = self.forward(stream.observations)
                chosen = choose(np, stream.interface.actions, values, stream.masks)
                if count:
                    chosen = np.where(stray, random_actions(stream, self.rng), chosen)
            self.replay.add(chosen, self.advance(chosen))
        return stream.observations

    def _learn(self, progress: float) -> float:
        settings, prioritised = self.settings, self.settings.priority > 0
        drawn, chances = self.replay.draw(self.rng, settings.updates * settings.batch, prioritised)
        batch = self.replay.transitions(drawn)
        if not self.unit and batch["rewards"].any():
            self._choose_unit()
        batch["rewards"] /= self.unit or 1
        if prioritised:
            correction = FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress
            weights = chances ** np.float32(-correction)
            batch["weights"] = weights / weights.mean()
        self.trained, errors = self.update(
            self.trained, self.frozen, self.scaling.weights, batch, self.fade(progress)
        )
        self.stale += settings.updates
        if self.stale >= settings.target_every:
            self.frozen, self.stale = self.trained.flat, 0
        errors = np.asarray(errors).ravel()
        loss = float(errors @ errors) / len(errors)
        if not math.isfinite(loss):
            self.require_finite({"value_loss": loss})
        if prioritised:
            self.replay.reprioritise(drawn, errors, settings.priority)
        return loss

    def _choose_unit(self) -> None:
        rewards = np.asarray(self.replay.slots.rewards, np.float64)
        self.unit = np.asarray(np.sqrt(np.mean(rewards[rewards != 0] ** 2)), np.float32)
        if self.task.start:  # its values are in the world's units
            weights = self._rescaled(1 / float(self.unit))
            self.trained = self.trained._replace(flat=self.model.pack(np, weights))
            self.frozen = self.trained.flat

    def _rescaled(self, factor: float) -> Weights:
        """Return the weights with every value multiplied by `factor`."""
        weights = self.model.unpack(np.asarray(self.trained.flat), self.scaling.weights)
        last = split_head(self.network)
        weights[last] = {name: array * np.float32(factor) for name, array in weights[last].items()}
        return weights

    def _update(
        self,
        trained: Trained,
        frozen: Array,
        scaling: LayerWeights,
        batch: dict[str, Array],
        fade: Array,
    ) -> tuple[Trained, Array]:
        settings, model = self.settings, self.model

        def values(flat: Array, observations: Array) -> Array:
            return self.network(jnp, model.unpack(flat, scaling), observations)

        def learn(trained: Trained, batch: dict[str, Array]) -> tuple[Trained, Array]:
            targets = q_target(
                jnp,
                batch["rewards"],
                batch["discounts"],
                batch["frozen"],
                batch.get("next_masks"),
                values(trained.flat, batch["next_observations"]) if settings.double else None,
            )

            def loss(weights: Weights, extra: Array) -> tuple[Array, Array]:
                outputs = self.network(jnp, weights, batch["observations"])
                errors = pick(jnp, outputs, batch["actions"]) - targets
                return (batch.get("weights", 1.0) * optax.huber_loss(errors)).mean(), errors

            slope, errors = gradient(model, trained.flat, scaling, loss)
            rate = settings.learning_rate * fade
            return descend(trained, slope, rate, settings.max_grad_norm), errors

        # The target network stands still for a whole round, so one large pass serves all updates.
        batch = {**batch, "frozen": values(frozen, batch["next_observations"])}
        batches = {k: v.reshape(settings.updates, -1, *v.shape[1:]) for k, v in batch.items()}
        return jax.lax.scan(learn, trained, batches)

    def policy(self) -> Policy:
        self.require_finite({"a weight": self.trained.flat})
        return self.make_policy(self.network, self._rescaled(float(self.unit) or 1.0))

    def arrays(self) -> State:
        return {
            **named("online", self.trained),
            **self.replay.arrays(),
            "frozen": np.asarray(self.frozen),
            "stale": np.asarray(self.stale),
            "unit": self.unit,
        }

    def load_arrays(self, arrays: State) -> None:
        self.trained = unnamed("online", Trained, arrays)
        self.frozen, self.stale, self.unit = arrays["frozen"], int(arrays["stale"]), arrays["unit"]
        self.stream.reset(range(self.stream.count))  # only to learn the shapes of the slots
        self._open_replay()
        self.replay.load_arrays(arrays)
