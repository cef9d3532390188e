"""The layer that remembers: a gated recurrent unit (Cho et al., 2014)."""

from dataclasses import dataclass

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.errors import PocketError
from pocketrl.policy.layers import Layer, LayerWeights, Shape


@dataclass(frozen=True)
class GRU(Layer):
    """Its output is its new state, which is zeros when an episode begins.

    The columns of each weight are those of the reset gate, the update gate and the candidate. As in
    PyTorch, the reset gate acts after the product with the state.
    """

    units: int

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        gates = 3 * self.units
        state = {"state_w": (self.units, gates), "state_b": (gates,)}
        return {"w": (shape[-1], gates), "b": (gates,), **state}

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        raise PocketError("This policy has a memory, which cannot be carried here.")

    def project(self, weights: LayerWeights, x: Array) -> Array:
        """Return the input's part of the gates, which needs no state and so no order in time."""
        return x @ weights["w"] + weights["b"]

    def advance(
        self, xp: Namespace, weights: LayerWeights, projected: Array, state: Array
    ) -> Array:
        """Return the next [B, units] state, given [B, 3 x units] `projected` inputs."""
        recalled, units = state @ weights["state_w"] + weights["state_b"], self.units
        # The logistic function, in a form that cannot overflow.
        gates = 0.5 + 0.5 * xp.tanh(0.5 * (projected[:, : 2 * units] + recalled[:, : 2 * units]))
        reset, update = gates[:, :units], gates[:, units:]
        candidate = xp.tanh(projected[:, 2 * units :] + reset * recalled[:, 2 * units :])
        return candidate + update * (state - candidate)
