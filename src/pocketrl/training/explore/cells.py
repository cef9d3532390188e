"""Sorts the states of a world that names no cells of its own, for the search and the bonus."""

import numpy as np

AXES = 4  # wider observations are projected down to this many
GRID_CELLS, FEWEST_BINS = 1024, 8


class Grid:
    """Its pitch follows the range that each reading has had so far, rounded up to a power of two
    so that it seldom changes."""

    def __init__(self, stack: int = 1) -> None:
        self.stack = stack
        self.ranges = np.zeros((2, 0), np.float32)  # the least and greatest of each reading
        self._projection: np.ndarray | None = None

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Return a whole number for each copy, which like states share."""
        newest = observations[:, -1] if self.stack > 1 else observations
        readings = newest.reshape(len(newest), -1).astype(np.float32)
        low, high = readings.min(axis=0), readings.max(axis=0)
        if self.ranges.size:
            low, high = np.minimum(low, self.ranges[0]), np.maximum(high, self.ranges[1])
        self.ranges = np.stack([low, high])
        places = readings * (high > low) / _power_of_two(high - low)
        if len(low) > AXES:
            if self._projection is None:
                self._projection = np.random.default_rng(0).standard_normal((len(low), AXES), "f4")
            places = places @ self._projection / _power_of_two(np.sqrt((high > low).sum()))
        axes = places.shape[1]
        bins = max(round(GRID_CELLS ** (1 / axes)), FEWEST_BINS)
        return np.floor(places * bins).astype(np.int64) @ 40_009 ** np.arange(axes)


def _power_of_two(values: np.ndarray) -> np.ndarray:
    """Return the next power of two above each value, and 1 for 0."""
    return np.ldexp(np.float32(1), np.frexp(values)[1])
