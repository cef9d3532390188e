"""The one decorator that hides Numba from worlds, losses and update rules."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_marked: set[Callable[..., Any]] = set()
unregistered: list[Callable[..., Any]] = []  # those that Numba has not yet been told of


def kernel(function: Function) -> Function:
    """Mark a scalar function for compiling. It stays plain Python, and Numba is not loaded yet."""
    _marked.add(function)
    unregistered.append(function)
    return function


def is_kernel(value: object) -> bool:
    return isinstance(value, FunctionType) and value in _marked
