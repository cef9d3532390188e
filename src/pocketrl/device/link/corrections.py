"""A device's corrections to a fleet's choices, for a user who wants something else.

The fleet has learned which states are alike, even if it is wrong about what this user wants in
them. One row of rewards for each of its choices takes far fewer steps to learn than a policy does.
"""

import numpy as np

from pocketrl.device.link.evidence import STEP_ERRORS, is_above
from pocketrl.learning import Transitions
from pocketrl.learning.fixed import FixedPolicy
from pocketrl.learning.learner import FullLearner
from pocketrl.learning.model.world import World
from pocketrl.policy import Interface

MOST_ACTIONS = 16  # beyond which the table is no smaller than a policy


def corrections(interface: Interface, steps: Transitions, values: np.ndarray) -> np.ndarray | None:
    """Return what to hope for from each action [choice, action], given the fleet's `values`.

    There are none where actions have lasting effects, or where the fleet's choice says nothing.
    """
    actions, rewards = values.shape[1], steps["reward"].astype(float)
    if actions > MOST_ACTIONS:
        return None
    choices, taken = values.argmax(axis=1), steps["action"]
    cells = choices * actions + taken
    counts, sums = (np.bincount(cells, each, actions**2) for each in (None, rewards))
    # Each step is foretold without itself, so that luck does not pass for a pattern.
    others = (sums[cells] - rewards + rewards.mean()) / counts[cells]
    is_hoped = others > rewards.mean()
    if is_hoped.all() or not is_hoped.any():
        return None
    if not is_above(rewards[is_hoped], rewards[~is_hoped], STEP_ERRORS):
        return None
    if World(interface).is_moved(steps, np.random.default_rng(0)):
        return None
    hopes = (sums + rewards.mean()) / (counts + 1) + rewards.std() / np.sqrt(counts + 1)
    return hopes.reshape(actions, actions)


class Corrected(FixedPolicy):
    """Acts on a table of `corrections`."""

    def __init__(self, fleet: FullLearner, table: np.ndarray) -> None:
        self.interface, self._fleet, self._table = fleet.interface, fleet, table

    def values(self, state: np.ndarray) -> np.ndarray:
        return self._table[self._fleet.values(state).argmax()]
