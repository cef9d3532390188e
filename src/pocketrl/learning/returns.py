"""Returns and advantages over a rollout. Arrays are [T, N]: time first, then copies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pocketrl.policy.fields import Array

Scan = Callable[..., tuple[Array, Array]]  # `scan` here, or `jax.lax.scan`


def scan(
    step: Callable[..., tuple[Array, Array]],
    carry: Array,
    columns: tuple[Array, ...],
    *,
    reverse: bool = False,
) -> tuple[Array, Array]:
    """Do in NumPy what `jax.lax.scan` does: carry a value through time, and stack the results."""
    direction, results = -1 if reverse else 1, []
    for row in zip(*(column[::direction] for column in columns), strict=True):
        carry, result = step(carry, row)
        results.append(result)
    return carry, np.array(results[::direction])


def advantages(
    reward: Array,
    value: Array,
    last_value: Array,
    discount: Array,
    lam: float,
    xp: Any = np,
    scan: Scan = scan,
) -> Array:
    """Return generalised advantage estimates (Schulman et al., 2016).

    `last_value` [N] follows the final step. `discount` is 0 wherever an episode stopped; after a
    cut-off, the discounted value of what would have followed belongs in `reward`.
    """

    def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        gain = row[0] + row[1] * later
        return gain, gain

    errors = reward - value + discount * xp.concatenate([value[1:], last_value[None]])
    columns = errors, discount * np.float32(lam)
    return scan(back, xp.zeros_like(errors[0]), columns, reverse=True)[1]


def running_returns(
    reward: Array, discount: Array, so_far: Array, scan: Scan = scan
) -> tuple[Array, Array]:
    """Return each episode's discounted sum of rewards up to each step, and the next `so_far` [N].

    Their size is about that of the values, and is known without waiting for episodes to end.
    """

    def onward(before: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = before + row[0]
        return total * row[1], total

    so_far, returns = scan(onward, so_far, (reward, discount))
    return returns, so_far
