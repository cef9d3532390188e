"""Whether a device's own experience speaks against a fleet's version. These are pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.learning import Transitions
from pocketrl.learning.targets import q_target
from pocketrl.policy.distributions import masked

STEP_ERRORS, TURN_ERRORS = 2.5, 2.0  # standard errors, beyond which a difference counts
FEWEST_STEPS, FEWEST_TURNS = 10, 3
SLACK = 0.05  # of the rewards' size, by which any fitted value may be off


class Doubts(NamedTuple):
    """What a device's steps say of a version's choices."""

    disappoints: bool = False  # they pay less than it promised
    beaten: bool = False  # other actions pay more


def doubts(steps: Transitions, values: np.ndarray, ahead: np.ndarray, gamma: float) -> Doubts:
    """Set a version's action `values` [B, A] against what followed, which it values at `ahead`."""
    values = masked(np, values.astype(float), steps["legal"])
    paid = q_target(np, steps["reward"], gamma * ~steps["ended"], ahead, steps["next_legal"])
    surplus, is_choice = paid - values.max(axis=1), values.argmax(axis=1) == steps["action"]
    chosen, others = surplus[is_choice], surplus[~is_choice]
    if len(chosen) < FEWEST_STEPS:
        return Doubts()
    slack = SLACK * float(np.abs(steps["reward"]).mean())
    return Doubts(
        is_above([0.0], chosen + slack, STEP_ERRORS),
        len(others) >= FEWEST_STEPS and is_above(others, chosen + slack, STEP_ERRORS),
    )


def doubts_of_choices(steps: Transitions, preferences: np.ndarray) -> Doubts:
    """Judge a version that promises nothing, by each step's own reward alone."""
    is_best = preferences == masked(np, preferences, steps["legal"]).max(axis=1, keepdims=True)
    return Doubts(beaten=doubts(steps, is_best - 1.0, preferences, gamma=0).beaten)


def better_turns(own: Sequence[float], fleet: Sequence[float]) -> bool | None:
    """Return whether the device's own policy has earned more than the fleet's, if that is clear."""
    if min(len(own), len(fleet)) < FEWEST_TURNS:
        return None
    if is_above(own, fleet, TURN_ERRORS):
        return True
    return False if is_above(fleet, own, TURN_ERRORS) else None


def is_above(
    first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray, errors: float
) -> bool:
    variance = sum(np.var(each) / max(len(each) - 1, 1) for each in (first, second))
    return bool(np.mean(first) - np.mean(second) > errors * np.sqrt(variance))
