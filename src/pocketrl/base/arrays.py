"""The types of arrays, and arrays that start on a cache line."""

import math
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array: TypeAlias = np.ndarray  # marks one that may be JAX's instead, which has the same interface
Namespace: TypeAlias = ModuleType  # `numpy`, `jax.numpy` or `compiled.lanes`, passed as `xp`
Record: TypeAlias = Any  # one element of a structured array, or a named tuple of arrays

CACHE_LINE = 64  # bytes
FLOAT32_MAX = float(np.finfo(np.float32).max)


def aligned_zeros(shape: tuple[int, ...], dtype: "DTypeLike" = np.float32) -> np.ndarray:
    """Return zeros that whole vectors can be read from, and that JAX can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start + size].view(dtype).reshape(shape)
