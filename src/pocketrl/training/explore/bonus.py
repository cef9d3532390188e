"""A reward for reaching seldom seen states (Tang et al., 2017)."""

from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv, Step
from pocketrl.policy.fields import Array
from pocketrl.training.explore.cells import Cells

TABLE_BITS = 20
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads cells over the table


class CountBonus:
    """Pays `size / sqrt(visits)` for the cell that each step reaches."""

    def __init__(self, stream: BatchedEnv, size: float) -> None:
        self.size, self.cells = size, Cells(stream)
        self.visits = np.zeros(2**TABLE_BITS, np.int64)

    def __call__(self, step: Step) -> np.ndarray:
        """Count the stream's last step, and return each copy's bonus."""
        slots = slots_of(self.cells())
        np.add.at(self.visits, slots, 1)
        bonus = self.pay(np, self.visits[slots])
        if step.fresh is not None:  # a reset brought these here, and no action did
            bonus[step.fresh] = 0
        return bonus

    def pay(self, xp: Any, visits: Array) -> Array:
        return self.size / xp.sqrt(visits)

    def arrays(self) -> dict[str, np.ndarray]:
        slots = np.flatnonzero(self.visits)
        return {"slots": slots, "visits": self.visits[slots], "ranges": self.cells.ranges}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.visits[arrays["slots"]], self.cells.ranges = arrays["visits"], arrays["ranges"]


def slots_of(cells: Array) -> Array:
    """Return where in the table each int64 cell is counted."""
    return cells.view(np.uint64) * GOLDEN >> np.uint64(64 - TABLE_BITS)
