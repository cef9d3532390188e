"""How far a state lies from those that were met. A model cannot tell that from its own terms."""

import numpy as np

KEPT, TESTED = 768, 256  # states
ROWS_AT_ONCE = 64
STRANGEST = 4.0


class Support:
    """`table` holds each column's scale, and then the scaled states."""

    def __init__(self, sizes: np.ndarray) -> None:
        self._named, self.table = sizes > 0, np.zeros((0, len(sizes)), np.float32)

    def fit(self, states: np.ndarray, rng: "np.random.Generator") -> None:
        """Scale the columns so that few states lie further than 1 from the nearest that is kept."""
        states = rng.permutation(states)
        scales = np.where(self._named, 1, 1 / (states.std(axis=0) + 1e-3))
        tested = states[: min(TESTED, len(states) // 4 or 1)]
        self.table = np.vstack([scales, states[len(tested) :][:KEPT] * scales], dtype=np.float32)
        usual = np.sqrt(np.quantile(self._distances(tested), 0.9)) + 0.05
        self.table = np.vstack([scales, states[:KEPT] * scales], dtype=np.float32) / np.float32(
            usual
        )

    def strangeness(self, states: np.ndarray) -> np.ndarray:
        """Return 0 for each state that is like those met, and up to 1 for the others."""
        if not len(self.table):
            return np.zeros(len(states), np.float32)
        return np.minimum(np.maximum(self._distances(states) - 1, 0) / STRANGEST, 1)

    def _distances(self, states: np.ndarray) -> np.ndarray:
        """Return the square of each one's distance to the nearest."""
        if len(states) > ROWS_AT_ONCE:
            starts = range(0, len(states), ROWS_AT_ONCE)
            return np.concatenate([self._distances(states[k : k + ROWS_AT_ONCE]) for k in starts])
        scales, kept = self.table[0], self.table[1:]
        distances = np.zeros((len(states), len(kept)), np.float32)
        for own, others, scale, named in zip(states.T, kept.T, scales, self._named, strict=True):
            apart = np.square(own[:, None] * scale - others)
            distances += np.minimum(apart, scale**2) if named else apart
        return distances.min(axis=1)
