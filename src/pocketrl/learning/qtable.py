"""A table of action values that grows by a row for each new cell of readings."""

from collections.abc import Mapping

import numpy as np

from pocketrl.learning.adapting import decode
from pocketrl.learning.grid import Grid
from pocketrl.policy import Interface
from pocketrl.policy.network import Weights


class QTable:
    """Row `k` holds `cells[k]` and, for each action, its `values`, `tries` and `novelty`."""

    COLUMNS = ("cells", "values", "tries", "novelty")

    def __init__(self, interface: Interface, bins: int | Mapping[str, int]) -> None:
        self.inputs, self.grid = interface.inputs, Grid(interface.inputs, bins)
        actions = interface.actions.outputs
        self.cells = np.zeros((0, *self.inputs.shape), np.int32)
        self.values = np.zeros((0, actions))
        self.tries = np.zeros((0, actions), np.int32)
        self.novelty = np.zeros((0, actions), np.float32)
        self._index: dict[bytes, int] = {}
        self._axes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def find(self, state: np.ndarray) -> int | None:
        return self._index.get(self.grid.cells(state).tobytes())

    def places(self, cells: np.ndarray) -> np.ndarray:
        """Return the row of each of [B, D] cells, or -1 where there is none."""
        return np.array([self._index.get(key, -1) for key in _keys(cells)], np.intp)

    def rows(self, states: np.ndarray) -> np.ndarray:
        """Return the row of each of [B, D] states, adding rows of zeros for new ones."""
        cells, index, known = self.grid.cells(states), self._index, len(self)
        rows = np.array([index.setdefault(key, len(index)) for key in _keys(cells)], np.intp)
        if len(index) > known:
            for name in self.COLUMNS:
                old = getattr(self, name)
                new = np.zeros((len(index) - known, old.shape[1]), old.dtype)
                setattr(self, name, np.concatenate([old, new]))
            self.cells[rows], self._axes = cells, None
        return rows

    def nearest(self, state: np.ndarray) -> int:
        """Return the closest row, by the same distance as a policy file's table."""
        grid = self.grid
        if self._axes is None:
            self._axes = np.ascontiguousarray(self.cells.T, np.float32)
        distance = np.zeros(len(self), np.float32)
        for k, (axis, at) in enumerate(
            zip(self._axes, (state - grid.low) / grid.width, strict=True)
        ):
            if grid.categorical[k]:
                distance += (axis != np.float32(at)) * np.float32(2)
            else:
                distance += ((axis - np.float32(at)) * np.float32(2 / (grid.sizes[k] - 1))) ** 2
        return int(distance.argmin())

    def keep(self, rows: np.ndarray) -> None:
        """Drop every other row. Row numbers from before no longer hold."""
        self.load({name: array[rows] for name, array in self.save().items()})

    def save(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.COLUMNS}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name in self.COLUMNS:
            setattr(self, name, np.array(arrays[name]))
        self._index = {key: row for row, key in enumerate(_keys(self.cells))}
        self._axes = None

    def weights(self) -> Weights:
        """Return the table as the weights of a `Table` layer."""
        cells, values = self.cells, self.values
        if not len(self):
            cells, values = np.pad(cells, ((0, 1), (0, 0))), np.pad(values, ((0, 1), (0, 0)))
        keys = self.inputs.encode(np, self.grid.centres(cells))
        return [{"keys": keys, "values": values.astype(np.float32)}]

    def take_weights(self, weights: Weights) -> None:
        """Start from the weights of a `Table` layer, counting each of its values as one try."""
        rows = self.rows(decode(self.inputs, weights[0]["keys"]))
        self.values[rows], self.tries[rows] = weights[0]["values"], 1


def _keys(cells: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(cells).view(f"V{4 * cells.shape[1]}").ravel().tolist()
