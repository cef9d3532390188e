"""A table of action values as a layer, so that tabular policies share the one policy file."""

from dataclasses import dataclass

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.layers import Layer, LayerWeights, Shape


@dataclass(frozen=True)
class Table(Layer):
    """Look up the row of `values` whose key equals the input; an unknown input gives zeros.

    With `nearest`, every input takes the row of the key that is closest to it.
    """

    units: int
    nearest: bool = False

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"keys": (-1, shape[-1]), "values": (-1, self.units)}

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        keys = weights["keys"]
        if self.nearest:
            closeness = x @ keys.T - 0.5 * (keys * keys).sum(axis=-1)
            return weights["values"][closeness.argmax(axis=-1)]
        return (x[..., None, :] == keys).all(axis=-1).astype(np.float32) @ weights["values"]
