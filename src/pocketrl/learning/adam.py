"""Adam (Kingma and Ba, 2015), elementwise against an array namespace."""

from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.kernel import kernel

MOMENTUM, SMOOTHING = 0.9, 0.999
EPSILON = 1e-5  # of the trainers


class TrainState(NamedTuple):
    """Flat weights with Adam's count of steps and its two moments."""

    flat: Array
    count: Array  # type: ignore[assignment]
    mean: Array
    square: Array

    @classmethod
    def start(cls, flat: Array) -> "TrainState":
        return cls(flat, np.zeros((), np.int32), np.zeros_like(flat), np.zeros_like(flat))


@kernel
def corrections(count: Array | float) -> tuple[Array | float, Array | float]:
    """Return by how much the mean, and the root of the square, fall short after `count` steps."""
    return 1 - MOMENTUM**count, (1 - SMOOTHING**count) ** 0.5


@kernel
def adam(
    xp: Namespace,
    grad: Array,
    mean: Array,
    square: Array,
    shortfalls: tuple[Array | float, Array | float],
    epsilon: float,
) -> tuple[Array, Array, Array]:
    """Return the step at a rate of 1, and the new moments. `shortfalls` are the `corrections`."""
    mean = mean + (1 - MOMENTUM) * (grad - mean)
    square = square + (1 - SMOOTHING) * (grad * grad - square)
    step = mean / (xp.sqrt(square) + epsilon * shortfalls[1])
    return step * (shortfalls[1] / shortfalls[0]), mean, square


@kernel
def clipping(xp: Namespace, squares: Array, max_norm: float) -> Array:
    """Return the factor that shortens a gradient, whose squares have this sum, to `max_norm`."""
    return xp.minimum(max_norm / (xp.sqrt(squares) + 1e-12), 1.0)


def descend(
    xp: Namespace, state: TrainState, grad: Array, rate: Array | float, max_norm: float
) -> TrainState:
    """Take one step on a gradient whose length is clipped."""
    count, grad = state.count + 1, grad * clipping(xp, grad @ grad, max_norm)
    step, mean, square = adam(xp, grad, state.mean, state.square, corrections(count), EPSILON)
    return TrainState((state.flat - rate * step).astype(np.float32), count, mean, square)
