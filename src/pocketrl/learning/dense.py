"""A small dense network that learns without JAX: its one hand-written gradient, and Adam."""

import math
from collections.abc import Sequence

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.learning.adam import adam, corrections
from pocketrl.policy.layers import Dense, Dueling, Flatten, Layer, Standardize
from pocketrl.policy.network import Network, Weights

DERIVATIVES = {  # of each activation, from its output
    "relu": lambda y: y > 0,
    "tanh": lambda y: 1 - y * y,
    "linear": lambda y: 1,
}
FLOOR = 1e-8  # Adam's epsilon
TINY = 1e-24


def is_trainable(layers: Sequence[Layer]) -> bool:
    """Whether `layers` are dense, after any Standardize and before any Dueling or Flatten."""
    head = layers[-1] in (Dueling(), Flatten(2))
    dense = layers[isinstance(layers[0], Standardize) : len(layers) - head]
    return all(isinstance(layer, Dense) for layer in dense) and (
        bool(dense) and getattr(dense[-1], "activation", "") in ("linear", "tanh")
    )


class DenseNet:
    """Views one flat vector as a network's weights, so that Adam is a few whole-vector steps."""

    def __init__(self, network: Network) -> None:
        self.network, self.layers = network, network.layers
        self._shapes = network.weight_shapes()
        self.dense = [k for k, layer in enumerate(self.layers) if isinstance(layer, Dense)]
        self.size = sum(math.prod(shape) for layer in self._shapes for shape in layer.values())
        self.gradient = np.zeros(self.size, np.float32)
        self._gradients = self.views(self.gradient)
        width = self._shapes[self.dense[-1]]["b"][0]
        last = width + math.prod(self._shapes[self.dense[-1]]["w"])
        self.last_layer, self.last_bias = slice(-last, None), slice(-width, None)
        self.first_trained = 2 * self._shapes[0]["mean"][0] if self.dense[0] else 0
        self.dueling = isinstance(self.layers[-1], Dueling)
        # Dueling is linear, so its matrix also carries the gradient back.
        self.mixing = np.eye(width, dtype=np.float32)
        if self.dueling:
            self.mixing = Dueling()(np, {}, self.mixing)

    def views(self, flat: np.ndarray) -> Weights:
        weights: Weights = []
        start = 0
        for shapes in self._shapes:
            weights.append({})
            for name, shape in shapes.items():
                weights[-1][name] = flat[start : start + math.prod(shape)].reshape(shape)
                start += math.prod(shape)
        return weights

    def flatten(self, weights: Weights) -> np.ndarray:
        pairs = zip(weights, self._shapes, strict=True)
        parts = [np.ravel(layer[name]) for layer, shapes in pairs for name in shapes]
        return np.concatenate(parts, dtype=np.float32)

    def check(self, name: str, flat: np.ndarray) -> None:
        """Refuse weights of another size, or ones that overflow within the readings' ranges."""
        if flat.size != self.size:
            raise PocketError(f"{name} holds {flat.size:,} weights, not {self.size:,}.")
        inputs = self.network.inputs
        corners = np.nan_to_num(inputs.bounds.astype("f4"), posinf=1e3, neginf=-1e3)
        with np.errstate(all="ignore"):
            outputs = self.forward(self.views(flat), inputs.encode(np, corners))[-1]
        if not (np.abs(outputs) < 1e18).all():
            raise PocketError(f"The weights in {name} do not give finite values.")

    def forward(self, weights: Weights, encoded: np.ndarray) -> list[np.ndarray]:
        """Return what enters each layer, and last the action values."""
        flow = [encoded]
        for k in range(self.dense[-1] + 1):
            flow.append(self.layers[k](np, weights[k], flow[-1]))
        return [*flow, flow[-1] @ self.mixing] if self.dueling else flow

    def by_batch(self, weights: Weights, encoded: np.ndarray) -> np.ndarray:
        """Return action values for [K, B, D] inputs, as K small products.

        One large product would wake BLAS's threads, which cost a device more than they save.
        """
        stacked = [{name: array[None] for name, array in layer.items()} for layer in weights]
        return self.forward(stacked, encoded)[-1]

    def backward(self, weights: Weights, flow: list[np.ndarray], grad: np.ndarray) -> np.ndarray:
        """Return a loss's flat gradient, given its `grad` [B, A] at the action values."""
        if self.dueling:
            grad = grad @ self.mixing.T
        if getattr(self.layers[self.dense[-1]], "activation", "") == "tanh":
            grad = grad * (1 - flow[self.dense[-1] + 1] ** 2)
        for k in reversed(self.dense):
            np.matmul(flow[k].T, grad, out=self._gradients[k]["w"])
            np.add.reduce(grad, axis=0, out=self._gradients[k]["b"])
            if k != self.dense[0]:
                grad = grad @ weights[k]["w"].T
                grad *= DERIVATIVES[self.layers[k - 1].activation](flow[k])  # type: ignore[attr-defined]
        return self.gradient


def adam_step(moments: np.ndarray, gradient: np.ndarray, count: int) -> np.ndarray:
    """Update [2, P] `moments` in place, and return Adam's step at rate 1."""
    step, moments[0], moments[1] = adam(
        np, gradient, moments[0], moments[1], corrections(count), FLOOR
    )
    return step


def flush_tiny(array: np.ndarray) -> None:
    """Zero what has decayed to almost nothing: many CPUs are very slow on subnormal numbers."""
    array[np.abs(array) < TINY] = 0
