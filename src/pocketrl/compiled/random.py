"""SplitMix64 (Steele et al., 2014), whose `n`th number needs none of those before it."""

import numpy as np

from pocketrl.base.kernel import kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def new_key(rng: np.random.Generator) -> int:
    """Return a key for `bits_at` and `uniform_at`."""
    return rng.bit_generator.random_raw() >> 1


@kernel
def mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@kernel
def as_uniform(bits: np.uint64) -> float:
    """Return a number in [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def bits_at(key: int, n: int) -> np.uint64:
    """Return 64 random bits, which are the same whichever thread asks for them."""
    return mix(np.uint64(key) + np.uint64(n) * GOLDEN)


@kernel
def uniform_at(key: int, n: int) -> float:
    return as_uniform(bits_at(key, n))
