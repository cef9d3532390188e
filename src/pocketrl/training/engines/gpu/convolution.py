"""Convolutions as a card does them best: by cuDNN, without laying out every patch."""

from dataclasses import astuple, dataclass, replace

import jax
import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.layers import ACTIVATIONS, Conv, Layer, LayerWeights
from pocketrl.policy.network import Network


@dataclass(frozen=True)
class NativeConv(Conv):
    """`Conv`, with the same weights and results."""

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        if xp is np:
            return super().__call__(xp, weights, x)
        step, span = self.stride, self.kernel // self.stride
        cells = weights["w"].reshape(span, span, step, step, -1, self.units)
        window = cells.swapaxes(1, 2).reshape(self.kernel, self.kernel, -1, self.units)
        y = jax.lax.conv_general_dilated(
            x, window, (step, step), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return ACTIVATIONS[self.activation](xp, y + weights["b"])


del Layer.kinds["nativeconv"]  # no policy file may name it


def with_native_convolutions(network: Network) -> Network:
    layers = (NativeConv(*astuple(each)) if type(each) is Conv else each for each in network.layers)
    return replace(network, layers=tuple(layers))
