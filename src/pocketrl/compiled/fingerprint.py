"""A name for all that compiled code depends on, so that its disk cache is never stale.

Numba's own cache notices edits only in the file of the outermost function.
"""

import enum
import functools
import hashlib
import inspect
import secrets
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

from pocketrl.base.kernel import is_kernel

UNTRACKED = "untracked"  # begins the fingerprint of code that must not be cached
# What Numba compiles for these changes only with its version, which its cache records.
LIBRARIES = ("builtins", "cmath", "math", "numba", "numpy", "operator", "_operator")
CONSTANTS = int | float | complex | str | bytes | slice | range | np.dtype | None


def fingerprint(*roots: object) -> str:
    """Hash the code and constants of `roots` and of everything that they reach.

    If they reach something whose code cannot be seen, such as an `@overload`, the result is new
    each time, and begins with `UNTRACKED`.
    """
    digest, seen = hashlib.sha256(), set()
    waiting: list[object] = [roots]
    while waiting:
        value = waiting.pop()
        if isinstance(value, FunctionType) and value in seen:
            digest.update(value.__qualname__.encode())
            continue
        if isinstance(value, FunctionType):
            seen.add(value)
        described = _describe(value)
        if described is None:
            return UNTRACKED + secrets.token_hex(8)
        digest.update(described[0])
        waiting += described[1]
    return digest.hexdigest()[:16]


def _describe(value: object) -> tuple[bytes, list[object]] | None:
    """Return the bytes that stand for a value, and the further values that it depends on."""
    if isinstance(value, enum.Enum):
        return value.name.encode(), [type(value)]
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{value.shape}".encode() + value.tobytes(), []
    if isinstance(value, CONSTANTS) or value is Ellipsis:
        return f"{value!r},".encode(), []
    if isinstance(value, tuple):
        return f"({len(value)}{getattr(value, '_fields', '')}".encode(), list(value)
    if isinstance(value, frozenset):  # what Python makes of `x in {1, 2}`
        return repr(sorted(map(repr, value))).encode(), []
    if isinstance(value, CodeType):
        return value.co_code + repr(value.co_names).encode(), [value.co_consts]
    if isinstance(value, Dispatcher):
        options = f"{sorted(map(repr, value.targetoptions.items()))}{value.locals}"
        declared = "" if value._can_compile else str(value.nopython_signatures)
        return (options + declared).encode(), _parts(value.py_func)
    if isinstance(value, FunctionType) and is_kernel(value):
        return value.__qualname__.encode(), _parts(value)
    if isinstance(value, enum.EnumType):
        members: dict[str, enum.Enum] = dict(value.__members__)
        return repr(list(members)).encode(), [member.value for member in members.values()]
    if isinstance(value, type) and hasattr(value, "_fields"):
        defaults = getattr(value, "_field_defaults", {})
        return repr(value._fields).encode(), list(defaults.values())
    if isinstance(value, type) and issubclass(value, Exception):
        return value.__qualname__.encode(), []
    return _describe_opaque(value._defn if isinstance(value, _Intrinsic) else value)


def _describe_opaque(value: object) -> tuple[bytes, list[object]] | None:
    """Describe a module, or a function that Numba does not compile from its Python."""
    name = getattr(value, "__name__", "")
    if isinstance(value, ModuleType):  # of any other, `_reached` gives what is used
        is_ours = name.startswith("pocketrl.compiled.")
        return _source(inspect.getfile(value)) if is_ours else b"module", []
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    if isinstance(value, FunctionType) and package == "pocketrl":
        return name.encode() + _source(value.__code__.co_filename), []
    known = isinstance(value, np.ufunc) or (package in LIBRARIES and _is_member(value, name))
    return (f"{package}.{name}".encode(), []) if known else None


def _is_member(value: object, name: str) -> bool:
    """Whether `value` is its library's own, and not the user's code in one of its wrappers."""
    is_random = getattr(np.random, name, None) is value
    return is_random or getattr(inspect.getmodule(value), name, None) is value


@functools.cache
def _source(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _parts(function: FunctionType) -> list[object]:
    names = sorted(set(_names(function.__code__)))
    used = [cell.cell_contents for cell in function.__closure__ or ()]
    used += [function.__globals__[name] for name in names if name in function.__globals__]
    reached = [part for value in used for part in _reached(value, names, ())]
    return [function.__code__, function.__defaults__, *reached]


def _names(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that a function, or one within it, names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _reached(value: object, names: list[str], path: tuple[ModuleType, ...]) -> Iterator[object]:
    """Yield a value and, if it is a module, whatever `names` can lead to within it."""
    yield value
    if isinstance(value, ModuleType) and value not in path:
        if value.__name__.partition(".")[0] in LIBRARIES:
            yield value.__name__
            return
        for name in names:
            if name in vars(value):
                yield from _reached(vars(value)[name], names, (*path, value))
