"""Keeps a few very bad rewards from ruling out all that looks like them."""

import numpy as np

APART = 3.0  # standard deviations that lie empty between setbacks and the other rewards
ENOUGH = 24  # setbacks, after which the model is believed wherever it foretells one
REACH = 0.7  # of a setback, in standard deviations of each number


class Setbacks:
    """A model blames a setback on the simplest cause, and an agent that then stays away never
    learns that there was more to it. So while they are few, they are believed only near where
    they happened.
    """

    def __init__(self, sizes: np.ndarray) -> None:
        self._sizes, self.table = sizes, np.zeros((0, len(sizes)), np.float32)

    def fit(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        """Keep the mean reward and the limit, each column's scale, and the rows of the setbacks."""
        worst = np.sort(rewards)[:ENOUGH]
        below = np.diff(worst).argmax()
        limit = worst[below : below + 2].mean()
        scales = np.where(self._sizes > 0, 10, 1 / (REACH * rows.std(axis=0) + 1e-3))
        facts, setbacks = np.resize([rewards.mean(), limit], len(scales)), rows[rewards < limit]
        self.table = np.vstack([facts, scales, setbacks * scales], dtype=np.float32)
        if worst[below + 1] - worst[below] <= APART * rewards.std() or limit > rewards.mean():
            self.table = self.table[:0]

    def hope(self, rows: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return how much more than the foretold `rewards` each row may pay."""
        hope = np.zeros_like(rewards)
        if len(self.table):
            (mean, limit, *_), scales, setbacks = self.table[0], self.table[1], self.table[2:]
            feared = np.flatnonzero(rewards < limit)
            distances = (((rows[feared] * scales)[:, None] - setbacks) ** 2).sum(axis=-1)
            hope[feared] = (mean - rewards[feared]) * (1 - np.exp(-distances)).prod(axis=1)
        return hope
