"""Truncated backpropagation through time: a network's outputs for sequences of steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pocketrl.base.arrays import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Network, Weights
from pocketrl.policy.recurrent import GRU


class Sequences(NamedTuple):
    """What makes a minibatch's rows B sequences of L steps, which lie step after step.

    For a whole round of updates, each array has one more axis in front.
    """

    states: Array  # [B, memory]: those with which they begin
    fresh: Array  # [L, B]: whether a step opens an episode, and so forgets


def unroll(network: Network, weights: Weights, observations: Array, sequences: Sequences) -> Array:
    """Return [L x B, A] outputs. Only the GRU's own product waits for the step before."""

    def recur(gru: GRU, own: LayerWeights, projected: Array) -> Array:
        def step(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs, fresh = now
            state = gru.advance(jnp, own, inputs, jnp.where(fresh[:, None], 0, state))
            return state, state

        steps = projected.reshape(*sequences.fresh.shape, -1), sequences.fresh
        _, states = jax.lax.scan(step, sequences.states, steps)
        return states.reshape(-1, gru.units)

    return network.through(jnp, weights, observations, recur)
