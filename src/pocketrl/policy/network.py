"""A network: the inputs that it encodes, and a list of layers. Its weights are kept apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.fields import Inputs
from pocketrl.policy.history import first_frames, push_frames
from pocketrl.policy.layers import Layer, LayerWeights, Shape
from pocketrl.policy.recurrent import GRU

Weights = list[LayerWeights]  # one dict for each layer


class Memory(NamedTuple):
    """What is carried from step to step, with a row for each copy. None is as yet nothing."""

    frames: Array | None = None  # the last stacks
    state: Array | None = None  # of the GRU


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

    @cached_property
    def memory(self) -> int:
        """The width of its GRU's state, or 0 if it has none."""
        return sum(layer.units for layer in self.layers if isinstance(layer, GRU))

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
        """Draw first weights: each unit's have length sqrt(2), or `last_gain` at the end.

        Those of a GRU have length 1, which keeps its gates from starting out saturated.
        """
        shapes = self.weight_shapes()
        last = max(index for index, layer in enumerate(shapes) if "w" in layer)
        weights: Weights = []
        for index, layer in enumerate(shapes):
            values = {name: np.full(shape, name == "scale", "f4") for name, shape in layer.items()}
            for name in (name for name in layer if name.endswith("w")):
                w = rng.standard_normal(layer[name], np.float32)
                gain = last_gain if (index, name) == (last, "w") else 2**0.5
                gain = 1.0 if isinstance(self.layers[index], GRU) else gain
                values[name] = w * np.float32(gain) / np.linalg.norm(w, axis=0)
            weights.append(values)
        return weights

    def apply(
        self, xp: Namespace, weights: Weights, observations: Array, memory: Memory
    ) -> tuple[Array, Memory]:
        """Return the outputs for a batch of observations, and the memory to pass with the next.

        An episode begins with an empty memory. It stays empty without a stack or a GRU.
        """
        frames, state = memory
        if self.stack > 1:
            frames = first_frames(observations, self.stack) if frames is None else frames
            observations = frames = push_frames(frames, observations, xp)
        if not self.memory:
            return self(xp, weights, observations), Memory(frames)
        if state is None:
            state = xp.zeros((len(observations), self.memory), np.float32)
        outputs, state = self.step(xp, weights, observations, state)
        return outputs, Memory(frames, state)

    def __call__(self, xp: Namespace, weights: Weights, raw: Array) -> Array:
        """Return the outputs for inputs that are already stacked, as those of trainers are.

        A network with a GRU refuses, since it would forget. It takes a `step`.
        """
        x = self.inputs.encode(xp, raw)
        for layer, layer_weights in zip(self.layers, weights, strict=True):
            x = layer(xp, layer_weights, x)
        return x

    def step(
        self, xp: Namespace, weights: Weights, raw: Array, state: Array
    ) -> tuple[Array, Array]:
        """Return the outputs for stacked inputs, and the next [B, memory] state."""

        def recur(gru: GRU, own: LayerWeights, projected: Array) -> Array:
            nonlocal state
            state = gru.advance(xp, own, projected, state)
            return state

        return self.through(xp, weights, raw, recur), state

    def through(
        self,
        xp: Namespace,
        weights: Weights,
        raw: Array,
        recur: Callable[[GRU, LayerWeights, Array], Array],
    ) -> Array:
        """Return the outputs, where `recur` turns the GRU's projected inputs into its states."""
        x = self.inputs.encode(xp, raw)
        for layer, own in zip(self.layers, weights, strict=True):
            if isinstance(layer, GRU):
                x = recur(layer, own, layer.project(own, x))
            else:
                x = layer(xp, own, x)
        return x
