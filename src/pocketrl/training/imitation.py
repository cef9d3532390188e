"""Teaches a network to take given actions: those of a route, or those of a teacher."""

from functools import partial

import jax
import jax.numpy as jnp

from pocketrl.policy import Actions
from pocketrl.policy.choice import log_prob_and_entropy
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.engine import Trained, descend, gradient
from pocketrl.training.model import Model


class Imitation:
    """One step of Adam on a batch. A reward of `doubt` for entropy keeps other actions in play."""

    def __init__(self, model: Model, actions: Actions, doubt: float, max_norm: float) -> None:
        self.model, self.actions, self.doubt, self.max_norm = model, actions, doubt, max_norm
        self.update = jax.jit(self._update)

    def _update(
        self,
        trained: Trained,
        scaling: LayerWeights,
        observations: Array,
        masks: Array,
        chosen: Array,
        rate: Array,
    ) -> tuple[Trained, Array]:
        loss = partial(self._loss, observations, masks, chosen)
        slope, surprise = gradient(self.model, trained.flat, scaling, loss)
        return descend(trained, slope, rate, self.max_norm), surprise

    def _loss(
        self, observations: Array, masks: Array, chosen: Array, weights: Weights, extra: Array
    ) -> tuple[Array, Array]:
        outputs = self.model.network(jnp, weights, observations)[:, : masks.shape[1]]
        log_prob, entropy = log_prob_and_entropy(jnp, self.actions, outputs, masks, extra, chosen)
        return -(log_prob + self.doubt * entropy).mean(), -log_prob.mean()
