"""A network's learned weights as one vector."""

import math

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Network, Weights


class FlatLayout:
    """Lays a network's weights end to end, followed by `log_stds` spreads of its actions.

    One vector means one optimiser kernel, one transfer and one array in a checkpoint. Those of
    `Standardize` and `Foreground` are left out, since they are measured and not learned.
    """

    def __init__(self, network: Network, log_stds: int = 0) -> None:
        self.network = network
        self.slots: dict[tuple[int, str], tuple[tuple[int, ...], slice]] = {}
        size = 0
        for index, shapes in enumerate(network.weight_shapes()):
            if not network.layers[index].is_measured:
                for name, shape in shapes.items():
                    self.slots[index, name] = shape, slice(size, size + math.prod(shape))
                    size += math.prod(shape)
        self.log_std = slice(size, size + log_stds)
        self.size = size + log_stds

    def pack(self, xp: Namespace, weights: Weights, log_std: Array | None = None) -> Array:
        parts = [weights[index][name].reshape(-1) for index, name in self.slots]
        parts += [] if log_std is None else [log_std]
        return xp.concatenate(parts).astype(np.float32)

    def unpack(self, flat: Array, scaling: LayerWeights) -> Weights:
        """Return views of `flat`. Leading axes, as in a population of weights, are kept."""
        layers = self.network.layers
        weights = [scaling if layer.is_measured else {} for layer in layers]
        for (index, name), (shape, where) in self.slots.items():
            if flat.ndim > 1 and len(shape) == 1:
                shape = (1, *shape)  # a bias must broadcast over its own member's rows
            weights[index][name] = flat[..., where].reshape(*flat.shape[:-1], *shape)
        return weights
