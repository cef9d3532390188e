"""Minibatch steps of Adam on the gradient that JAX finds of an algorithm's losses."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.base.cores import cores
from pocketrl.learning.adam import TrainState, descend
from pocketrl.learning.losses import ACTION_VALUE, CHANCES, POLICY, VALUE, Batch, Coefficients, Loss
from pocketrl.learning.targets import next_value
from pocketrl.policy import Actions
from pocketrl.policy.distributions import masked, pick
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.engines.jax.network import JaxNetwork, outputs_of, without_value
from pocketrl.training.engines.jax.sequences import Sequences, unroll
from pocketrl.training.engines.jax.setup import explaining_memory

Columns = dict[str, Array]
PER_ROW = (
    "actions",
    "masks",
    "weights",
    "old_log_probs",
    "advantages",
    "targets",
    "rewards",
    "discounts",
)


class JaxOptimizer:
    def __init__(self, losses: Sequence[tuple[JaxNetwork, Loss]], max_norm: float) -> None:
        self._looks_ahead = losses[0][1].head == ACTION_VALUE
        self._updates = {}
        for network in dict.fromkeys(network for network, _ in losses):
            own = tuple(loss for each, loss in losses if each is network)
            update = partial(_update, network.layout, network.actions, own, max_norm)
            self._updates[network] = jax.jit(update)

    @explaining_memory()
    def __call__(
        self,
        batch: Batch,
        order: np.ndarray,
        rates: Sequence[float],
        coefficients: Coefficients,
        sequences: Sequence[Sequences] = (),
    ) -> dict[str, float]:
        """Networks with a memory each need the `sequences` that the rows of `order` make up."""
        columns: Columns = {name: getattr(batch, name) for name in PER_ROW}
        columns = {name: column for name, column in columns.items() if column.size}
        if len(batch.errors):  # rows were drawn from a replay, whose frames are too many to pass
            columns["observations"] = _stacked(batch.frames, batch.slots)
        else:
            columns["observations"] = batch.frames
        if self._looks_ahead:
            columns["next_observations"] = _stacked(batch.frames, batch.next_slots)
        if len(self._updates) > 1:
            columns = jax.device_put(columns)

        def train(k: int, network: JaxNetwork) -> dict[str, float]:
            network.train_state, figures, errors = self._updates[network](
                network.train_state,
                network.target,
                network.scaling.weights,
                columns,
                order.astype(np.int32),
                sequences[k] if sequences else None,
                np.float32(rates[k]),
                Coefficients(*np.array(coefficients, np.float32)),
            )
            if errors is not None:
                batch.errors[order] = errors
            return {name: float(value) for name, value in figures.items()}

        # The steps of a sequence are too small for XLA to share out, so each network gets a core.
        with ThreadPoolExecutor(cores()) as pool:
            each = pool.map if sequences else map
            results = each(train, itertools.count(), self._updates)
            return {name: value for figures in results for name, value in figures.items()}


def _stacked(frames: Array, slots: np.ndarray) -> Array:
    return frames.take(slots if slots.shape[1] > 1 else slots[:, 0], axis=0)


def _update(
    layout: FlatLayout,
    actions: Actions,
    losses: tuple[Loss, ...],
    max_norm: float,
    state: TrainState,
    target: Array,
    scaling: LayerWeights,
    columns: Columns,
    order: Array,
    sequences: Sequences | None,
    rate: Array,
    coefficients: Coefficients,
) -> tuple[TrainState, Columns, Array | None]:
    """Return the state after all steps, the mean figures, and any errors in action values."""
    columns = dict(columns)
    if losses[0].head == ACTION_VALUE:
        # The target network stands still for a whole round, so one large pass serves all updates.
        columns["frozen"] = outputs_of(jnp, layout, target, scaling, columns["next_observations"])

    def step(
        state: TrainState, minibatch: tuple[Array, Sequences | None]
    ) -> tuple[TrainState, tuple[Columns, Array | None]]:
        rows, own = minibatch
        taken = {
            name: jnp.asarray(v).at[rows].get(mode="promise_in_bounds")
            for name, v in columns.items()
        }
        taken = jax.lax.optimization_barrier(taken)  # else XLA gathers twice
        if losses[0].head == ACTION_VALUE:
            ahead = taken["next_observations"]
            online = (
                outputs_of(jnp, layout, state.flat, scaling, ahead) if losses[0].double else None
            )
            taken["next_values"] = next_value(jnp, taken["frozen"], _legal(taken), online)
        total = partial(_total_loss, layout, actions, losses, taken, own, coefficients)
        weights, log_std = layout.unpack(state.flat, scaling), state.flat[layout.log_std]
        grads, told = jax.grad(total, (0, 1), has_aux=True)(weights, log_std)
        return descend(jnp, state, layout.pack(jnp, *grads), rate, max_norm), told

    state, (figures, errors) = jax.lax.scan(step, state, (order, sequences))
    return state, {name: values.mean() for name, values in figures.items()}, errors


def _legal(columns: Columns) -> Array | None:
    return columns["masks"] != 0 if "masks" in columns else None


def _total_loss(
    layout: FlatLayout,
    actions: Actions,
    losses: tuple[Loss, ...],
    rows: Columns,
    sequences: Sequences | None,
    coefficients: Coefficients,
    weights: Weights,
    log_std: Array,
) -> tuple[Array, tuple[Columns, Array | None]]:
    if sequences:
        outputs = unroll(layout.network, weights, rows["observations"], sequences)
    else:
        outputs = layout.network(jnp, weights, rows["observations"])
    share, chosen = rows["weights"] / len(outputs), actions.distribution.from_rows(rows["actions"])
    total, figures, errors = jnp.zeros(()), {}, None
    for loss in losses:
        if loss.head == POLICY:
            logits = without_value(actions, outputs)
            predicted = actions.distribution.log_prob_and_entropy(
                jnp, logits, _legal(rows), log_std, chosen
            )
            given = rows.get("old_log_probs"), rows.get("advantages")
            value, *_, own = loss.function(jnp, *predicted, *given, coefficients)
        elif loss.head == CHANCES:
            log_probs = jax.nn.log_softmax(masked(jnp, outputs, _legal(rows)))
            terms = loss.function(jnp, log_probs, rows["actions"])
            value, _, own = jax.tree.map(partial(jnp.sum, axis=-1), terms)
        elif loss.head == VALUE:
            value, _, own = loss.function(jnp, outputs[:, -1], rows["targets"], coefficients)
        else:
            predicted_value = pick(jnp, outputs, chosen)
            reward, discount, ahead = rows["rewards"], rows["discounts"], rows["next_values"]
            value, _, own = loss.function(jnp, predicted_value, reward, discount, ahead)
            errors = predicted_value - reward - discount * ahead
        total += share @ value
        figures.update({name: share @ each for name, each in zip(loss.figures, own, strict=True)})
    return total, (figures, errors)
