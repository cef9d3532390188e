"""A network: the inputs that it encodes, and a list of layers. Its weights are kept apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pocketrl.policy.fields import Array, Inputs
from pocketrl.policy.layers import Layer, LayerWeights, Shape

Weights = list[LayerWeights]  # one dict for each layer


@dataclass(frozen=True)
class Network:
    """Maps raw observations, `stack` frames at a time, to one number for each action."""

    inputs: Inputs
    layers: tuple[Layer, ...]
    stack: int = 1

    @property
    def input_shape(self) -> Shape:
        """The shape of one raw input: an observation, or a stack of them, oldest first."""
        return self.inputs.shape if self.stack == 1 else (self.stack, *self.inputs.shape)

    def shapes(self) -> Iterator[Shape]:
        """Yield the shape that enters each layer, and then the shape of the output."""
        shape = self.inputs.encoded_shape
        shape = shape if self.stack == 1 else (self.stack, *shape)
        for layer in self.layers:
            yield shape
            shape = layer.output_shape(shape)
        yield shape

    def weight_shapes(self) -> list[dict[str, Shape]]:
        pairs = zip(self.layers, self.shapes(), strict=False)
        return [layer.weight_shapes(shape) for layer, shape in pairs]

    def init(self, rng: np.random.Generator, *, last_gain: float = 1.0) -> Weights:
        """Draw first weights: each unit's have length sqrt(2), or `last_gain` at the end."""
        shapes = self.weight_shapes()
        last = max(index for index, layer in enumerate(shapes) if "w" in layer)
        weights: Weights = []
        for index, layer in enumerate(shapes):
            values = {name: np.full(shape, name == "scale", "f4") for name, shape in layer.items()}
            for name in (name for name in layer if name.endswith("w")):
                w = rng.standard_normal(layer[name], np.float32)
                gain = last_gain if (index, name) == (last, "w") else 2**0.5
                values[name] = w * np.float32(gain) / np.linalg.norm(w, axis=0)
            weights.append(values)
        return weights

    def __call__(self, xp: Any, weights: Weights, raw: Array) -> Array:
        x = self.inputs.encode(xp, raw)
        for layer, layer_weights in zip(self.layers, weights, strict=True):
            x = layer(xp, layer_weights, x)
        return x
