"""Returns and advantages over a rollout. Arrays are [T, N]: time first, then copies.

`discounts` is 0 wherever an episode stopped. After a cut-off, the discounted value of what would
have followed belongs in `rewards`.
"""

import numpy as np

from pocketrl.base.kernel import kernel


@kernel
def estimate_advantages(
    rewards: np.ndarray, values: np.ndarray, discounts: np.ndarray, lam: float, out: np.ndarray
) -> None:
    """Fill `out` with generalised advantage estimates (Schulman et al., 2016).

    `values` is [T + 1, N]: its last row follows the final step.
    """
    steps, copies = rewards.shape
    for t in range(steps - 1, -1, -1):
        for i in range(copies):
            later = out[t + 1, i] if t + 1 < steps else 0.0
            error = rewards[t, i] + discounts[t, i] * values[t + 1, i] - values[t, i]
            out[t, i] = error + discounts[t, i] * lam * later


@kernel
def square_running_returns(rewards: np.ndarray, discounts: np.ndarray, so_far: np.ndarray) -> float:
    """Return the sum of the squares of each episode's discounted rewards up to each step.

    Their size is about that of the values, and is known without waiting for episodes to end.
    `so_far` [N] carries them from one rollout to the next.
    """
    squares = 0.0
    for t in range(rewards.shape[0]):
        for i in range(rewards.shape[1]):
            total = so_far[i] + rewards[t, i]
            squares += total * total
            so_far[i] = total * discounts[t, i]
    return squares
