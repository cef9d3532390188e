"""A reward for reaching seldom seen states (Tang et al., 2017)."""

import numpy as np

from pocketrl.compiled.random import GOLDEN
from pocketrl.envs.rollout import RUNNING, Rollout
from pocketrl.training.explore.cells import Grid

TABLE_BITS = 20


class CountBonus:
    """Pays `size / sqrt(visits)` for the cell that each step reaches."""

    def __init__(self, size: float, stack: int) -> None:
        self.size, self.grid = size, Grid(stack)
        self.visits = np.zeros(2**TABLE_BITS, np.int64)

    def __call__(self, rollout: Rollout) -> np.ndarray:
        """Count a rollout's steps, and return the bonus of each."""
        visits = np.empty(rollout.rewards.shape)
        for t in range(len(visits)):
            own = rollout.cells[t]
            cells = own if len(own) else self.grid(np.asarray(rollout.observations[t + 1]))
            slots = cells.view(np.uint64) * GOLDEN >> np.uint64(64 - TABLE_BITS)
            np.add.at(self.visits, slots, 1)
            visits[t] = self.visits[slots]
        # After any other outcome a reset brought the copy there, and no action did.
        return np.where(rollout.outcomes == RUNNING, self.size / np.sqrt(visits), 0)

    def arrays(self) -> dict[str, np.ndarray]:
        slots = np.flatnonzero(self.visits)
        return {"slots": slots, "visits": self.visits[slots], "ranges": self.grid.ranges}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.visits[arrays["slots"]], self.grid.ranges = arrays["visits"], arrays["ranges"]
