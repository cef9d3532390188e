"""Random numbers for kernels: SplitMix64 (Steele et al., 2014), whose state is one word.

A generator is any record with a `key` field, so a world can keep further streams in its state.
"""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.compiled.random import GOLDEN, as_uniform, mix
from pocketrl.worlds.contract import Record

GENERATOR = np.dtype([("key", np.uint64)])


@kernel
def bits(rng: Record) -> np.uint64:
    """Return 64 random bits, which can also be the key of another generator."""
    rng.key += GOLDEN
    return mix(rng.key)


@kernel
def random(rng: Record) -> float:
    """Return a number in [0, 1)."""
    return as_uniform(bits(rng))


@kernel
def uniform(rng: Record, low: float, high: float) -> float:
    """Return a number in [low, high)."""
    return low + (high - low) * random(rng)


@kernel
def randint(rng: Record, low: int, high: int) -> int:
    """Return a whole number from `low` to `high`, both included."""
    return low + int(random(rng) * (high - low + 1))


@kernel
def normal(rng: Record) -> float:
    """Return a draw from the standard normal distribution."""
    return math.sqrt(-2.0 * math.log(1.0 - random(rng))) * math.cos(2.0 * math.pi * random(rng))
