"""What an agent asks of a learner, and the settings that the built-in ones share."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from pocketrl.base.checks import number
from pocketrl.learning.experience import Transitions
from pocketrl.policy import Interface

GAMMA = 0.99


class Learner(Protocol):
    """Five methods make a learner. States are raw readings, in the order of the fields.

    A learner may also have `run_every`, the most fresh transitions that one `learn` is given;
    `tries(state)`, how often it has seen each action near a state, which guides exploration; and
    `policy()`, which gives a `Policy` to save.
    """

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        """Forget everything, and get ready for these inputs and actions."""

    def values(self, state: np.ndarray) -> np.ndarray:
        """Return a score for each action. The agent takes the best one that is allowed."""

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        """Do one short run of training. `fresh` is the end of `replay`, not shown before."""

    def save(self) -> Mapping[str, np.ndarray]:
        """Return all that has been learned, as arrays of numbers."""

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. `start` has been called."""


def learning_rates(value: float | Sequence[float]) -> list[float]:
    """Return one rate for each training run; the last one holds from then on."""
    rates = value if isinstance(value, Sequence) and len(value) else [value]
    return [number("learning_rate", rate, 0, 1) for rate in rates]
