"""Clipping a federated update, which the device does first and the server does again."""

from collections.abc import Sequence

import numpy as np

from pocketrl.learning.learner import Arrays, FullLearner

UNCLIPPED = 1e30


class Clipper:
    """Treats each array of each layer apart, since only the last grows with the size of rewards.

    An update is all of the learner's `federated` arrays, end to end.
    """

    def __init__(self, learner: FullLearner) -> None:
        policy, self._names = learner.policy(), learner.federated
        parts = [
            (array.size, not layer.is_measured)
            for layer, weights in zip(policy.layers, policy.weights, strict=True)
            for array in weights.values()
        ]
        self._sizes, self._learns = map(np.array, zip(*parts * len(self._names), strict=True))
        self.parts = len(self._sizes)

    def joined(self, arrays: Arrays) -> np.ndarray:
        return np.concatenate([arrays[name] for name in self._names], dtype="<f4")

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._names, np.split(flat, len(self._names)), strict=True))

    def norms(self, update: np.ndarray) -> np.ndarray:
        starts = np.cumsum(self._sizes) - self._sizes
        return np.sqrt(np.add.reduceat(np.square(update, dtype=float), starts))

    def clip(self, update: np.ndarray, bounds: Sequence[float] | np.ndarray) -> np.ndarray:
        """Shorten each part to its bound. The inputs' centre and scale may not move at all."""
        norms = self.norms(update)
        shares = np.minimum(bounds, norms) / np.where(norms > 0, norms, 1) * self._learns
        return (update * shares.repeat(self._sizes)).astype("<f4")
