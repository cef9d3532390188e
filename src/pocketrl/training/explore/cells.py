"""Sorts the states of any environment into cells, for the search and the bonus."""

from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv
from pocketrl.policy.fields import Array

AXES = 4  # wider observations are projected down to this many
GRID_CELLS, FEWEST_BINS = 1024, 8


class Cells:
    """A world's own cells where it names any, and otherwise a grid over what it shows.

    The grid's pitch follows the range that each reading has had so far, rounded up to a power of
    two so that it seldom changes.
    """

    def __init__(self, stream: BatchedEnv) -> None:
        self.stream = stream
        self.own = getattr(getattr(stream.envs, "world", None), "cell", None) is not None
        self.ranges = np.zeros((2, 0), np.float32)  # the least and greatest of each reading
        self._projection: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        """Return a whole number for each copy, which like states share."""
        stream = self.stream
        if self.own:
            return stream.envs.cells()  # type: ignore[attr-defined]
        cells, self.ranges = self.grid(np, stream.observations, self.ranges)
        return cells

    def grid(self, xp: Any, observations: Array, ranges: Array) -> tuple[Array, Array]:
        """Return each copy's place on the grid, and `ranges` widened to take in its readings."""
        newest = observations[:, -1] if self.stream.stack > 1 else observations
        readings = newest.reshape(len(newest), -1).astype(np.float32)
        low, high = readings.min(axis=0), readings.max(axis=0)
        if ranges.size:
            low, high = xp.minimum(low, ranges[0]), xp.maximum(high, ranges[1])
        places = readings * (high > low) / _power_of_two(xp, high - low)
        if len(low) > AXES:
            if self._projection is None:
                self._projection = np.random.default_rng(0).standard_normal((len(low), AXES), "f4")
            places = places @ self._projection / _power_of_two(xp, xp.sqrt((high > low).sum()))
        axes = places.shape[1]
        bins = max(round(GRID_CELLS ** (1 / axes)), FEWEST_BINS)
        cells = xp.floor(places * bins).astype(np.int64) @ 40_009 ** np.arange(axes)
        return cells, xp.stack([low, high])


def _power_of_two(xp: Any, values: Array) -> Array:
    """Return the next power of two above each value, and 1 for 0."""
    return xp.ldexp(np.float32(1), xp.frexp(values)[1])
