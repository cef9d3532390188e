"""The part of a learner that passes between a fleet and its devices."""

from collections.abc import Mapping

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.learning.dqn import DQN
from pocketrl.learning.tabular import QLearning

Arrays = Mapping[str, np.ndarray]


def network_weights(dqn: DQN) -> dict[str, np.ndarray]:
    """Return the weights that learn and those that act. The optimiser's state stays behind."""
    return {"learning": dqn.online.copy(), "acting": dqn.averaged.copy()}


def check_network(dqn: DQN, arrays: Arrays) -> None:
    """Refuse weights of another size, or with which `dqn` could not act or go on learning."""
    inputs = dqn.interface.inputs
    corners = inputs.encode(np, np.nan_to_num(inputs.bounds.astype("f4"), posinf=1e3, neginf=-1e3))
    for name in ("learning", "acting"):
        if (size := arrays[name].size) != dqn.net.size:
            raise PocketError(f"{name} holds {size:,} weights, not {dqn.net.size:,}.")
        weights = dqn.net.views(arrays[name])
        with np.errstate(all="ignore"):
            usable = (np.abs(dqn.net.forward(weights, corners)[-1]) < 1e18).all()
        if not usable or not (dqn.origin or (weights[0]["scale"] > 0).all()):
            raise PocketError(f"The weights in {name} do not give finite values.")


def blend_network(dqn: DQN, arrays: Arrays, share: float = 1.0) -> None:
    """Move `dqn`'s weights a share of the way to checked ones."""
    for own, name in ((dqn.online, "learning"), (dqn.averaged, "acting")):
        own[:] = (1 - share) * own + share * arrays[name]
    dqn.frozen[:] = dqn.online


def take_table(learner: QLearning, table: Arrays) -> None:
    """Take another table's rows, as far as there is room, wherever it has tried an action."""
    busiest = np.argsort(-table["tries"].sum(axis=1), kind="stable")[: learner.max_states]
    cells, values, tries = (table[name][busiest] for name in ("cells", "values", "tries"))
    own = learner.table
    rows = own.rows(own.grid.centres(cells))
    theirs = (tries > 0) | (own.tries[rows] == 0)
    own.values[rows] = np.where(theirs, values, own.values[rows])
    own.tries[rows] = np.maximum(tries, own.tries[rows])
    own.novelty[rows] = 1 / (1 + own.tries[rows])
