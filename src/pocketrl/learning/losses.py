"""What a trainer's loss is to the engines that minimise it.

A loss is a kernel that is elementwise against `xp`, so it runs on a column of JAX or on a CPU's
lanes alike. It returns its value, then its gradient by each thing that the network predicted, and
then a tuple of figures to log. JAX differentiates the value, and compiled code uses the gradients.

    POLICY        (xp, log_prob, entropy, old_log_prob, advantage, coefficients)
    CHANCES       (xp, log_prob, target), for each action of one choice, and summed over them
    VALUE         (xp, value, target, coefficients)
    ACTION_VALUE  (xp, value, reward, discount, next_value)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.arrays import Array

POLICY, CHANCES, VALUE, ACTION_VALUE = "policy", "chances", "value", "action value"
PolicyTerms = tuple[Array, Array, Array, tuple[Array, ...]]
ValueTerms = tuple[Array, Array, tuple[Array, ...]]


class Loss(NamedTuple):
    head: str  # what it is given of the network's outputs
    function: Callable[..., Any]
    figures: tuple[str, ...]  # their columns in metrics.csv
    double: bool = False  # whether the online network chooses the next action to value


class Coefficients(NamedTuple):
    """The numbers in a loss, which may change from one update to the next."""

    entropy: float = 0.0
    value: float = 0.0
    clip: float = 0.0


_NONE = np.zeros(0, np.float32)


class Batch(NamedTuple):
    """Rows to learn from. A loss reads only the columns that it needs."""

    frames: Array  # observations, one after the other
    slots: np.ndarray  # [rows, parts]: the frames that are stacked into each row's input
    actions: np.ndarray  # [rows, width] or, for `CHANCES`, [rows, actions] of targets
    masks: np.ndarray  # [rows, actions or 0]: the legal actions or, for values, the next ones
    weights: np.ndarray  # of each row in the mean
    old_log_probs: np.ndarray = _NONE
    advantages: np.ndarray = _NONE
    targets: np.ndarray = _NONE
    rewards: np.ndarray = _NONE
    discounts: np.ndarray = _NONE
    next_slots: np.ndarray = np.zeros((0, 0), np.int64)
    errors: np.ndarray = _NONE  # is filled with each row's error in its action value
