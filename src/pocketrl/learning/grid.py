"""Cuts raw readings into numbered cells, for tables and for counting what has been tried."""

from collections.abc import Mapping

import numpy as np

from pocketrl.base.checks import count
from pocketrl.base.errors import unknown
from pocketrl.policy import Inputs

BINS = 20
MAX_BINS = 2**20
FAMILIAR_BINS = 7
OPEN_CELLS = 33  # for a field with no range: cells that widen away from 0
FINEST = 1 / 8


class Grid:
    """A category is its own cell. A range is rounded to one of `bins` equal steps.

    `bins` is one number or a mapping by field name. A field with no range is cut as if it ran from
    -1 to 1, and its cells go on beyond that.
    """

    def __init__(self, inputs: Inputs, bins: int | Mapping[str, int] = BINS) -> None:
        names = [field.name for field in inputs.fields]
        by_name = dict(bins) if isinstance(bins, Mapping) else dict.fromkeys(names, bins)
        for name in by_name.keys() - names:
            raise unknown("field in bins", name, names)
        columns = []
        for field in inputs.fields:
            steps = count("bins", by_name.get(field.name, BINS), MAX_BINS)
            low, high = field.bounds
            unbounded = low == -np.inf
            low, high = (-1, 1) if unbounded else (low, high)
            width = 1 if field.categories else (high - low) / steps
            size = field.categories or steps + 1
            columns += [(low, width, size, bool(field.categories), unbounded)] * field.size
        self.low, self.width, self.sizes, self.categorical, self.unbounded = map(
            np.array, zip(*columns, strict=True)
        )

    def cells(self, raw: np.ndarray) -> np.ndarray:
        steps = np.rint((raw - self.low) / self.width)
        return np.minimum(np.maximum(steps, -(2**30)), 2**30).astype(np.int32)

    def centres(self, cells: np.ndarray) -> np.ndarray:
        return (self.low + cells * self.width).astype(np.float32)


class Familiarity:
    """Counts each action's tries for each cell of each reading, taken one reading at a time.

    A state is as familiar as its strangest reading, so the counts stay small and fill up quickly
    however many sensors there are.
    """

    def __init__(self, inputs: Inputs, actions: int) -> None:
        self._grid = grid = Grid(inputs, FAMILIAR_BINS)
        self._sizes = np.where(grid.unbounded, OPEN_CELLS, grid.sizes)
        self._any_unbounded, self._last = bool(grid.unbounded.any()), self._sizes - 1
        self._first = np.cumsum(self._sizes) - self._sizes
        self.counts = np.zeros((self._sizes.sum(), actions), np.int32)

    def add(self, states: np.ndarray, actions: np.ndarray) -> None:
        np.add.at(self.counts, (self._rows(states), actions[:, None]), 1)

    def tries(self, state: np.ndarray) -> np.ndarray:
        return self.counts[self._rows(state)].min(axis=-2)

    def _rows(self, raw: np.ndarray) -> np.ndarray:
        cells = self._grid.cells(raw)
        if self._any_unbounded:
            widening = np.rint(1.5 * np.arcsinh(raw / FINEST)).astype(np.int32) + OPEN_CELLS // 2
            cells = np.where(self._grid.unbounded, widening, cells)
        return self._first + np.minimum(np.maximum(cells, 0), self._last)
