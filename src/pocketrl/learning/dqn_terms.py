"""The terms of the small DQN's targets and gradient, each a pure function.

`python -m benchmarks device.learning terms` leaves out each in turn, to show which task needs it.
"""

import numpy as np

INPUT_SPREAD, LEAST_SPREAD = 0.7, 0.05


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
