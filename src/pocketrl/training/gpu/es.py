"""Evolution strategies whose population acts on the card."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.evaluation.episodes import step_cap
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.engine import JAX_MULTIPLICATIONS
from pocketrl.training.es import SAMPLE_EVERY, EvolutionStrategies
from pocketrl.training.gpu.resident import Live, Resident
from pocketrl.training.networks import multiplications
from pocketrl.training.trainer import Task


class ResidentES(Resident, EvolutionStrategies):
    """Episodes begin on the host. Each compiled call then plays `SAMPLE_EVERY` steps of them."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._roll = jax.jit(self._rolled)

    def _play(self, population: np.ndarray) -> np.ndarray:
        stream, members, scaling = self.stream, jnp.asarray(population), self.scaling.weights
        self.send()
        live, running = self.live, np.ones(stream.count, bool)
        returns, length = np.zeros(stream.count), 0
        while running.any() and length < step_cap(self.task.source):
            self._seen.append(np.asarray(live.observations)[running])
            live, *told = self._roll(live, running, members, scaling)
            running, earned, steps, sound = jax.device_get(told)
            returns, length = returns + earned, length + int(steps)
            stream.steps += int(steps) * stream.count
            self.require_sound(sound)
        return returns

    def _rolled(
        self, live: Live, running: Array, members: Array, scaling: LayerWeights
    ) -> tuple[Live, Array, Array, Array, Array]:
        """Return the copies, which still run, what each earned, the steps and their soundness."""
        weights = self.model.unpack(members, scaling)

        def act(carry: tuple[Live, Array], _: None) -> tuple[tuple[Live, Array], Any]:
            live, running = carry
            actions = self._choose(jnp, weights, live.observations, live.masks)
            live, moved, log = self.move(live, actions)
            told = moved.rewards, running.any(), log.sound | ~running
            return (live, running & ~moved.stopped), told

        carry, (rewards, played, sound) = jax.lax.scan(act, (live, running), length=SAMPLE_EVERY)
        return *carry, rewards.sum(axis=0), played.sum(), sound.all()


class FedES(EvolutionStrategies):
    """With its worlds on the CPU, a population acts on the card only if it is worth the trip."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._on_card = jax.jit(partial(super()._choose, jnp))
        self._cost = multiplications(self.network)
        self._sent: tuple[Weights, Weights] = [], []  # the latest population, here and there

    def _choose(self, xp: Any, weights: Weights, observations: Array, masks: Array | None) -> Array:
        is_set = self.task.interface.inputs.kind == "set"
        rows = len(observations) * (observations.shape[1] if is_set else 1)
        if rows * self._cost <= JAX_MULTIPLICATIONS:
            return super()._choose(xp, weights, observations, masks)
        if weights is not self._sent[0]:
            self._sent = weights, jax.device_put(weights)
        return np.asarray(self._on_card(self._sent[1], observations, masks))
