"""Layers as data. Each is written once against an array namespace `xp` (NumPy or jax.numpy).

Shapes leave out the batch: a layer works on the last axes of its input, whatever comes before.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from pocketrl.base.arrays import Array, Namespace

Shape = tuple[int, ...]
LayerWeights = dict[str, Array]

ACTIVATIONS = {
    "linear": lambda xp, x: x,
    "relu": lambda xp, x: xp.maximum(x, 0),
    "tanh": lambda xp, x: xp.tanh(x),
}


class Layer:
    """One step of a network. Subclasses are frozen dataclasses, stored by name in policy files."""

    kinds: ClassVar[dict[str, type["Layer"]]] = {}
    is_measured: ClassVar[bool] = False  # whether its weights are statistics, which nothing learns

    def __init_subclass__(cls) -> None:
        Layer.kinds[cls.__name__.lower()] = cls

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        """Return the shape of each weight, for an input of `shape`. -1 stands for any length."""
        return {}

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        return {"kind": type(self).__name__.lower(), **vars(self)}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Layer":
        if any(isinstance(value, int | float) and not 0 <= value < 1e38 for value in data.values()):
            raise ValueError("a layer's size or limit is negative or too large")
        kind: Any = Layer.kinds[data["kind"]]
        if any(each.type is int and type(data[each.name]) is not int for each in fields(kind)):
            raise ValueError("a layer's size is not a whole number")
        return kind(**{k: v for k, v in data.items() if k != "kind"})


@dataclass(frozen=True)
class Standardize(Layer):
    """Centre and scale each input by statistics that were measured in training, not learned."""

    is_measured: ClassVar[bool] = True
    clip: float = 10.0

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"mean": shape[-1:], "scale": shape[-1:]}

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        scaled = (x - weights["mean"]) * weights["scale"]
        return xp.minimum(xp.maximum(scaled, -self.clip), self.clip)


@dataclass(frozen=True)
class Foreground(Layer):
    """Take the background off each frame, which is the last `axes` axes, and amplify what is left.

    The background, `mean`, is in whole numbers, so a pixel that shows it becomes exactly 0.
    """

    is_measured: ClassVar[bool] = True
    axes: int

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"mean": shape[-self.axes :], "scale": (1,)}

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        return (x - weights["mean"]) * weights["scale"]


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer. On a set it treats every row alike."""

    units: int
    activation: str = "linear"

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"w": (shape[-1], self.units), "b": (self.units,)}

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units)

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        w = weights["w"]
        if x.ndim > 2 and w.ndim == 2:  # one large product is far faster than a stack of small ones
            y = (x.reshape(-1, x.shape[-1]) @ w).reshape(*x.shape[:-1], self.units)
        else:
            y = x @ w
        y += weights["b"]
        return ACTIVATIONS[self.activation](xp, y)


@dataclass(frozen=True)
class Priced(Layer):
    """Score each row by minus its cost, once the `terms` of that cost have been given new prices.

    A row holds its cost, then the terms, all as signed square roots, and then the context. From
    that, `units` hidden ones work out the logarithm of each price, within `reach` of 0. Prices of
    1 leave the cost as it is, and bounded ones keep the choice sane on inputs never met before.
    """

    terms: int
    units: int
    reach: float = 3.0

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        hidden = {"hidden_w": (shape[-1] - 1 - self.terms, self.units), "hidden_b": (self.units,)}
        return {**hidden, **Dense(self.terms).weight_shapes((self.units,))}

    def output_shape(self, shape: Shape) -> Shape:
        return shape[:-1]

    def stages(self, weights: LayerWeights) -> list[tuple[Dense, LayerWeights]]:
        """Return the layers that lead from the context to the prices, each with its weights."""
        hidden = {"w": weights["hidden_w"], "b": weights["hidden_b"]}
        return [(Dense(self.units, "relu"), hidden), (Dense(self.terms), weights)]

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        cost, terms, y = x[..., 0], x[..., 1 : 1 + self.terms], x[..., 1 + self.terms :]
        for dense, own in self.stages(weights):
            y = dense(xp, own, y)
        markups = xp.exp(xp.minimum(xp.maximum(y, -self.reach), self.reach)) - 1
        terms = xp.asarray(terms, copy=True)  # NumPy is slow on short rows that lie apart
        return -cost * abs(cost) - xp.einsum("...k,...k", markups, terms * abs(terms))


@dataclass(frozen=True)
class Pixels(Layer):
    """Turn bytes of shape (planes, height, width, colours) into (height, width, channels) in 0..1.

    The first `axes` axes of the input are taken to be those four, flattened or not.
    """

    axes: int
    planes: int
    height: int
    width: int
    colours: int

    def output_shape(self, shape: Shape) -> Shape:
        return (self.height, self.width, self.planes * self.colours)

    def arrange(self, xp: Namespace, x: Array) -> Array:
        batch = x.shape[: -self.axes]
        x = x.reshape(*batch, self.planes, self.height, self.width, self.colours)
        return xp.moveaxis(x, -4, -2).reshape(*batch, *self.output_shape(()))

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        return self.arrange(xp, x).astype(xp.float32) * np.float32(1 / 255)


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution without padding, done as one matrix product, which is what a CPU does fast.

    `kernel` is a multiple of `stride`; where they are equal, the patches do not overlap.
    """

    units: int
    kernel: int
    stride: int
    activation: str = "relu"

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"w": (self.kernel * self.kernel * shape[-1], self.units), "b": (self.units,)}

    def output_shape(self, shape: Shape) -> Shape:
        rows, columns = ((side - self.kernel) // self.stride + 1 for side in shape[-3:-1])
        return (rows, columns, self.units)

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        *batch, height, width, _ = x.shape
        step, span = self.stride, self.kernel // self.stride
        rows, columns, _ = self.output_shape(x.shape)
        x = x[..., : height - height % step, : width - width % step, :]
        cells = x.reshape(*batch, height // step, step, width // step, -1)
        cells = xp.swapaxes(cells, -3, -2).reshape(*batch, height // step, width // step, -1)
        shifts = [
            cells[..., down : down + rows, right : right + columns, :]
            for down in range(span)
            for right in range(span)
        ]
        patches = xp.concatenate(shifts, axis=-1) if span > 1 else shifts[0]
        return Dense(self.units, self.activation)(xp, weights, patches)


@dataclass(frozen=True)
class Patches(Conv):
    """A convolution without biases. An empty patch then gives zeros, so it can be skipped."""

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"w": super().weight_shapes(shape)["w"]}

    def as_conv(self, weights: LayerWeights) -> tuple[Conv, LayerWeights]:
        return Conv(**vars(self)), {**weights, "b": np.zeros(self.units, np.float32)}

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        conv, own = self.as_conv(weights)
        return conv(xp, own, x)


@dataclass(frozen=True)
class Flatten(Layer):
    """Join the last `axes` axes into one."""

    axes: int

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[: -self.axes], max(math.prod(shape[-self.axes :]), -1))

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        return x.reshape(*x.shape[: -self.axes], -1)


@dataclass(frozen=True)
class Pool(Layer):
    """Average a set over its rows."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape[-1:]

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        return x.mean(axis=-2)


@dataclass(frozen=True)
class Dueling(Layer):
    """Join a state's value (the first column) with centred advantages (Wang et al., 2016).

    Of a set, each row gives a share of the value and its own advantage.
    """

    of_set: bool = False

    def output_shape(self, shape: Shape) -> Shape:
        return shape[:-1] if self.of_set else (shape[-1] - 1,)

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        if self.of_set:
            value, advantage = x[..., 0].mean(axis=-1, keepdims=True), x[..., 1]
        else:
            value, advantage = x[..., :1], x[..., 1:]
        return value + advantage - advantage.mean(axis=-1, keepdims=True)
