"""A network whose weights JAX holds. Small batches go through it in NumPy."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.learning.adam import TrainState
from pocketrl.policy import Actions
from pocketrl.policy.acting import Behaviour, Decisions
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import LayerWeights
from pocketrl.training.engines.scaling import Scaling
from pocketrl.training.networks import multiplications

# Below this many multiplications, NumPy has finished before a JAX call pays for itself.
JAX_MULTIPLICATIONS = 20_000_000


def outputs_of(
    xp: Namespace, layout: FlatLayout, flat: Array, scaling: LayerWeights, observations: Array
) -> Array:
    """Return [B, A] outputs. With [B, W] weights, each observation has its own."""
    network = layout.network
    if flat.ndim == 1:
        return network(xp, layout.unpack(flat, scaling), observations)
    # A set's rows are already a matrix for each member; a vector needs to become one.
    matrices = observations if network.inputs.kind == "set" else observations[:, None]
    return network(xp, layout.unpack(flat, scaling), matrices).reshape(len(flat), -1)


def without_value(actions: Actions, outputs: Array) -> Array:
    """Return the actions' outputs, after which a network that is its own critic has one more."""
    return outputs if actions.kind == "set" else outputs[:, : actions.outputs]


def decide(
    xp: Namespace,
    actions: Actions,
    outputs: Array,
    masks: Array,
    log_std: Array,
    behaviour: Behaviour,
    noise: Array,
    uniform: Array,
) -> tuple[Array, Array]:
    """Return [B, width] actions and their log-probabilities, given the distribution's `noise` and
    one `uniform` number for each row."""
    distribution, legal = actions.distribution, masks != 0 if masks.size else None
    scores = xp.where((uniform < behaviour.epsilon)[:, None], noise, outputs)
    chosen = distribution.sample(xp, scores, legal, log_std, noise * behaviour.sample)
    log_probs, _ = distribution.log_prob_and_entropy(xp, outputs, legal, log_std, chosen)
    return chosen.reshape(len(chosen), -1).astype(np.float32), log_probs


class Forward:
    """Runs a network on batches of any size: small ones in NumPy, and large ones in JAX."""

    def __init__(self, layout: FlatLayout, scaling: Scaling) -> None:
        self._layout, self._scaling, self._cost = layout, scaling, multiplications(layout.network)
        self._jitted = jax.jit(partial(outputs_of, jnp, layout))

    def is_large(self, observations: Array) -> bool:
        is_set = self._layout.network.inputs.kind == "set"
        rows = len(observations) * (observations.shape[1] if is_set else 1)
        return rows * self._cost > JAX_MULTIPLICATIONS or isinstance(observations, jax.Array)

    def __call__(self, flat: Array, observations: Array, *, in_jax: bool) -> np.ndarray:
        if in_jax:
            return np.asarray(self._jitted(flat, self._scaling.weights, observations))
        layout, scaling = self._layout, self._scaling.weights
        return np.asarray(outputs_of(np, layout, np.asarray(flat), scaling, observations))


class JaxNetwork:
    def __init__(self, layout: FlatLayout, flat: Array, actions: Actions, scaling: Scaling) -> None:
        self.layout, self.actions, self.scaling = layout, actions, scaling
        self.train_state, self.target = TrainState.start(flat), flat
        self.forward = Forward(layout, scaling)

    def state(self) -> TrainState:
        return TrainState(*map(np.array, self.train_state))

    def load(self, state: TrainState) -> None:
        self.train_state = state

    def frozen(self) -> np.ndarray:
        return np.array(self.target)

    def freeze(self, flat: np.ndarray | None = None) -> None:
        self.target = self.train_state.flat if flat is None else flat

    def actor(self, decisions: Decisions) -> "JaxActor":
        def outputs(own: Decisions, first: int) -> np.ndarray:
            in_jax = self.forward.is_large(own.observations)
            return self.forward(self.train_state.flat, own.observations, in_jax=in_jax)

        return JaxActor(self, decisions, outputs)

    def values(self, observations: Array, rows: np.ndarray | None = None) -> np.ndarray:
        count, in_jax = len(observations), self.forward.is_large(observations)
        if rows is not None:  # JAX compiles for each size, so it is given few
            count, in_jax = len(rows), isinstance(observations, jax.Array)
            observations = observations[
                np.resize(rows, 1 << (count - 1).bit_length()) if in_jax else rows
            ]
        outputs = self.forward(self.train_state.flat, observations, in_jax=in_jax)
        return np.array(outputs[:count, -1])


class JaxActor:
    """`outputs` is given some rows of the decisions, and the number of the first."""

    def __init__(
        self,
        network: JaxNetwork,
        decisions: Decisions,
        outputs: Callable[[Decisions, int], np.ndarray],
    ) -> None:
        self._network, self._decisions, self._outputs = network, decisions, outputs

    def prepare(self, behaviour: Behaviour, key: int) -> None:
        self._behaviour, self._rng = behaviour, np.random.default_rng(key)

    def act(self, first: int, last: int) -> None:
        network, rng = self._network, self._rng
        own = Decisions(*(column[first:last] for column in self._decisions))
        flat, actions = network.train_state.flat, network.actions
        outputs = self._outputs(own, first)
        own.values[:] = outputs[:, -1]
        outputs = without_value(actions, outputs)
        log_std = np.asarray(flat)[network.layout.log_std]
        random = actions.distribution.noise(rng, outputs.shape), rng.random(len(outputs))
        own.actions[:], own.log_probs[:] = decide(
            np, actions, outputs, own.masks, log_std, self._behaviour, *random
        )


class PopulationActor:
    """Takes each member's best action. A population goes to JAX only if it is worth the trip."""

    def __init__(
        self,
        layout: FlatLayout,
        members: np.ndarray,
        actions: Actions,
        scaling: Scaling,
        decisions: Decisions,
    ) -> None:
        self._members, self._distribution, self._decisions = (
            members,
            actions.distribution,
            decisions,
        )
        self._forward = Forward(layout, scaling)
        self._in_jax = self._forward.is_large(decisions.observations)

    def prepare(self, behaviour: Behaviour, key: int) -> None:
        self._flats = jnp.array(self._members) if self._in_jax else self._members

    def act(self, first: int, last: int) -> None:
        observations, masks, actions, *_ = self._decisions
        outputs = self._forward(self._flats, observations, in_jax=self._in_jax)
        chosen = self._distribution.mode(np, outputs, masks != 0 if masks.size else None)
        actions[:] = chosen.reshape(actions.shape)
