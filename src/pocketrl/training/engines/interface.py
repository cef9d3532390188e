"""What an engine offers to the trainers' loops. `compiled` and `jax` are the two engines."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.learning.adam import TrainState
from pocketrl.learning.losses import Batch, Coefficients, Loss
from pocketrl.policy.acting import Actor, Decisions
from pocketrl.policy.flat import FlatLayout


class TrainableNetwork(Protocol):
    """A network's weights and Adam's state, wherever its engine keeps them."""

    layout: FlatLayout

    def state(self) -> TrainState:
        """Return a copy, in NumPy."""

    def load(self, state: TrainState) -> None: ...

    def frozen(self) -> np.ndarray:
        """Return a copy of the target network's weights."""

    def freeze(self, flat: np.ndarray | None = None) -> None:
        """Give the target network these weights, or else the present ones."""

    def actor(self, decisions: Decisions) -> Actor: ...

    def values(self, observations: Array, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the last output for these `rows`, or for all. It lasts until the next call."""


class Optimizer(Protocol):
    def __call__(
        self, batch: Batch, order: np.ndarray, rates: Sequence[float], coefficients: Coefficients
    ) -> dict[str, float]:
        """Take a step of Adam on each [updates, size] row of `order`; return the mean figures.

        `rates` has one for each loss; a network with several takes the first.
        An engine may bind itself to the arrays, so pass the same ones each time where you can.
        """


class Engine(Protocol):
    def network(self, layout: FlatLayout, flat: Array) -> TrainableNetwork: ...

    def optimizer(self, losses: Sequence[tuple[TrainableNetwork, Loss]]) -> Optimizer:
        """Return what minimises each network's losses. Networks do not share their steps."""

    def population(self, layout: FlatLayout, members: np.ndarray, decisions: Decisions) -> Actor:
        """Return an actor that makes each decision with that row of `members`, as it then is."""

    def close(self) -> None: ...
