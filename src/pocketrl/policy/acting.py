"""What acts for many copies at once, while a trainer or an evaluation plays."""

from typing import NamedTuple, Protocol

import numpy as np


class Behaviour(NamedTuple):
    """How actions are chosen from a network's outputs. By default, the best is taken."""

    sample: bool = False  # from the policy's distribution
    epsilon: float = 0.0  # the chance of taking any legal action instead


class Decisions(NamedTuple):
    """What an actor reads and what it fills in. Each array has one row for each decision."""

    observations: np.ndarray  # stacked, where the network takes stacks
    masks: np.ndarray  # bytes, with no columns where all actions are legal
    actions: np.ndarray  # float32 rows
    log_probs: np.ndarray  # of sampled actions
    values: np.ndarray  # where the network is its own critic


class Actor(Protocol):
    def prepare(self, behaviour: Behaviour, key: int) -> None:
        """Take up the present weights, and a key for the random numbers of the next decisions."""

    def act(self, first: int, last: int) -> None:
        """Make these rows of its `Decisions`."""
