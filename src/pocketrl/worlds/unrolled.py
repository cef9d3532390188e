"""Kernels that are written out for each constant of a world, or each part of its action.

Each is put together from halves, since Numba compiles a long chain of calls by deep recursion.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pocketrl.base.arrays import Record
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import instantiate
from pocketrl.worlds.chance import uniform

# The kernels below are templates. These stand for a field, its place, and two halves.
_field, _place = "", 0
_first: Any = None
_second: Any = None


def constant_drawer(names: Sequence[str]) -> Callable[..., None]:
    """Return `draw(state, ranges, rng)`, which draws each of these fields from its row."""
    draws = [instantiate(_draw_one, _field=name, _place=k) for k, name in enumerate(names)]
    return _joined(_draw_both, draws) if draws else _draw_none


def tuple_maker(width: int) -> Callable[..., tuple[float, ...]] | None:
    """Return a kernel from an array to a tuple, of which a wrong index does not compile."""
    parts = [instantiate(_take_one, _place=k) for k in range(width)]
    return _joined(_take_both, parts) if parts else None


def _joined(both: Callable[..., Any], kernels: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    if not (half := len(kernels) // 2):
        return kernels[0]
    first, second = _joined(both, kernels[:half]), _joined(both, kernels[half:])
    return instantiate(both, _first=first, _second=second)


@kernel
def _draw_none(state: Record, ranges: np.ndarray, rng: Record) -> None:
    pass


@kernel
def _draw_one(state: Record, ranges: np.ndarray, rng: Record) -> None:
    """A fixed constant takes a draw too, so that fixing it changes nothing else of an episode."""
    state[_field] = uniform(rng, ranges[_place, 0], ranges[_place, 1])


@kernel
def _draw_both(state: Record, ranges: np.ndarray, rng: Record) -> None:
    _first(state, ranges, rng)
    _second(state, ranges, rng)


@kernel
def _take_one(numbers: np.ndarray) -> tuple[float, ...]:
    return (np.float64(numbers[_place]),)


@kernel
def _take_both(numbers: np.ndarray) -> tuple[float, ...]:
    return _first(numbers) + _second(numbers)
