"""Random actions for any world."""

import numpy as np
from gymnasium import spaces


def draw_actions(space, shape, seed=0):
    """Choices may be illegal, and a sixth of continuous numbers lie outside their range."""
    rng = np.random.default_rng(seed)
    if isinstance(space, spaces.Discrete):
        return rng.integers(space.n, size=shape)
    shares = rng.uniform(-0.1, 1.1, (*shape, *space.shape))
    return (space.low + shares * (space.high - space.low)).astype(np.float32)
