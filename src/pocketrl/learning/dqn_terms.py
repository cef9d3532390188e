"""The terms of the small DQN's targets and gradient, each a pure function.

`python -m benchmarks device.learning terms` leaves out each in turn, to show which task needs it.
"""

import numpy as np

from pocketrl.learning.learner import GAMMA

LONGEST_HORIZON = 10_000  # steps, where gamma sets none
INPUT_SPREAD, LEAST_SPREAD = 0.7, 0.05


def curiosity(tries: np.ndarray, legal: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Return 1 where a step led to an untried action, fading fast as that is tried.

    As a bonus it draws the agent to the edge of what it knows, even past a cost. `tries` and
    `legal` are [..., A], of the next state.
    """
    return (~ended / (1 + np.where(legal, tries, np.inf).min(axis=-1)) ** 2).astype(np.float32)


def attainable(targets: np.ndarray, rewards: np.ndarray, gamma: float, bonus: float) -> np.ndarray:
    """Keep targets within what the least and the most of `rewards` could add up to."""
    low, high = rewards / np.float32(max(1 - gamma, 1 / LONGEST_HORIZON))
    return np.clip(targets, low, high + bonus / (1 - min(gamma, GAMMA)))


def common_error(targets: np.ndarray, values: np.ndarray) -> float:
    """Return what to add to all values in one go, which gradient steps would be slow to do."""
    return float((targets - values).mean())


def input_statistics(
    states: np.ndarray, one_hot: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the real centre and spread of [B, D] inputs, which may be far from the declared."""
    spread = np.maximum(states.std(axis=0), LEAST_SPREAD) / INPUT_SPREAD
    return np.where(one_hot, 0, states.mean(axis=0)), np.where(one_hot, 1, spread)


def decay(weights: np.ndarray, centre: np.ndarray | float, pull: float) -> np.ndarray:
    """Return the step by which weights fall back, which keeps scarce data from being overfitted."""
    return np.float32(min(pull, 0.5)) * (weights - centre)


def teaching_grad(values: np.ndarray, taken: np.ndarray, margin: float) -> np.ndarray:
    """Push a teacher's action above the others, which its steps say nothing about.

    This is the gradient of a squared hinge, after Hester et al. (2018). All are [B, A].
    """
    excess = np.maximum(values - values[taken][:, None] + np.float32(margin), 0) * ~taken
    return excess - taken * excess.sum(axis=-1, keepdims=True)


def forbidding_grad(values: np.ndarray, legal: np.ndarray, margin: float) -> np.ndarray:
    """Push forbidden actions below the best allowed one, so that the policy file avoids them."""
    best = np.where(legal, values, -np.inf).max(axis=-1, keepdims=True)
    return np.maximum(values - best + np.float32(margin), 0) * ~legal
