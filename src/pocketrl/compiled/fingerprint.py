"""The one decorator that hides Numba from worlds, and the fingerprint of what it marks."""

import hashlib
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from pocketrl.base.kernel import is_kernel, unregistered

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime, arrays carry no reference counts and allocating is a compile error.
# NumPy's error model drops the zero check before each division.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def register_kernels() -> None:
    """Let compiled code call every function that has been marked so far."""
    from numba.extending import register_jitable

    while unregistered:
        register_jitable(**OPTIONS)(unregistered.pop())


def fingerprint(*functions: Callable[..., Any]) -> str:
    """Hash the code and constants of `functions` and of every kernel that they reach.

    Numba's disk cache notices edits only in the file of the outermost function.
    """
    digest = hashlib.sha256()
    seen: set[int] = set()

    def add(value: object) -> None:
        if isinstance(value, CodeType):
            digest.update(value.co_code + repr(value.co_names).encode())
            add(value.co_consts)
        elif isinstance(value, tuple):
            digest.update(f"({len(value)}".encode())
            for item in value:
                add(item)
        elif isinstance(value, np.ndarray | np.generic):
            digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        elif isinstance(value, int | float | str | np.dtype | None):
            digest.update(repr(value).encode())
        elif isinstance(value, type):
            digest.update(repr(getattr(value, "_fields", value.__name__)).encode())
        elif isinstance(value, FunctionType) and id(value) not in seen:
            seen.add(id(value))
            add((value.__qualname__, value.__code__, value.__defaults__))
            if is_kernel(value):
                add(tuple(_used_by(value)))

    add(functions)
    return digest.hexdigest()[:16]


def _used_by(function: FunctionType) -> Iterator[object]:
    names = function.__code__.co_names
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value
