"""Kernels bound to their arrays, which other kernels call by address.

A world, a network and a loss are each compiled once, and any of them can then be put inside any
other's loop without compiling anything more.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import instantiate, jit

NUMBERS = 4  # that a caller passes
DATA_WORD = 4  # an array is laid out as Numba does: two owners, size, item size, data, ...
_WORD = ir.IntType(64)
_ENTRY = (types.int64,) * (1 + NUMBERS)

# `_enter` is a template, and these stand for the kernel, how many of the numbers it takes, and a
# description of its other arguments.
_function: Any = None
_leading = 0
_described = ""
_types: dict[str, types.Type] = {}  # by their description


class Routine:
    """A kernel whose last parameters are bound to `arguments`.

    Those are whole numbers, C-ordered arrays, other routines and tuples of them. The parameters
    before them take up to four whole numbers from the caller: by custom the first and the last of
    a range, an argument, and the thread.
    """

    def __init__(self, function: Callable[..., int | None], *arguments: object) -> None:
        self._arguments = arguments  # which keeps them alive
        plain = _plain(arguments)
        described = _describe(plain)
        if described not in _types:
            _types[described] = numba.typeof(plain)
        self._enter, code = _compile(function, len(arguments), described)
        words = [code]
        self._data_words = []
        for leaf in _leaves(plain):
            if isinstance(leaf, np.ndarray):
                self._data_words.append(len(words) + DATA_WORD)
                words += [0, 0, leaf.size, leaf.itemsize, leaf.ctypes.data]
                words += [*leaf.shape, *leaf.strides]
            else:
                words.append(leaf)
        self._words = np.array(words, np.int64)
        self.address = self._words.ctypes.data

    def __call__(self, first: int = 0, last: int = 0, argument: int = 0, thread: int = 0) -> int:
        return self._enter(self.address, first, last, argument, thread)

    def replace_last(self, arrays: tuple[np.ndarray, ...]) -> None:
        """Bind, as the last argument, other arrays of the same shapes and types."""
        self._arguments = (*self._arguments[:-1], arrays)
        for word, array in zip(self._data_words[-len(arrays) :], arrays, strict=True):
            if array.size:  # this way to an address is the quickest
                self._words[word] = ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def _plain(value: object) -> Any:
    """Put each routine's address in its place."""
    if isinstance(value, tuple):
        items = map(_plain, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value
    return value.address if isinstance(value, Routine) else int(value)  # type: ignore[call-overload]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        name = f"{type(value).__module__}.{type(value).__name__}{getattr(value, '_fields', '')}"
        return f"{name}({', '.join(map(_describe, value))})"
    if isinstance(value, np.ndarray):
        return f"{_dtype_text(value.dtype)}[{value.ndim}]{value.flags.writeable}"
    return "int"


_dtype_text = functools.cache(repr)


@functools.cache
def _compile(function: Any, bound: int, described: str) -> tuple[Callable[..., int], int]:
    """Return a kernel's entry for Python, and the address of the one for other kernels."""
    leading = function.__code__.co_argcount - bound
    dispatcher = jit(
        instantiate(_enter, _function=function, _leading=leading, _described=described)
    )
    entry = dispatcher.compile(_ENTRY)
    result = dispatcher.overloads[_ENTRY]
    return entry, result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@kernel
def _enter(address: int, first: int, last: int, argument: int, thread: int) -> int:
    numbers = (first, last, argument, thread)
    return _whole(_function(*(numbers[:_leading] + _bound(address, _described))))


@intrinsic(prefer_literal=True)
def _bound(typing: Any, address: Any, described: Any) -> Any:
    """Read the arguments that follow the code's address in a routine's words."""
    kind = _types[described.literal_value]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.add(arguments[0], _WORD(8))
        return builder.load(builder.inttoptr(start, context.get_value_type(kind).as_pointer()))

    return kind(address, described), generate


@intrinsic
def _whole(typing: Any, result: Any) -> Any:
    """Return 0 in place of None."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if result == types.none:
            return _WORD(0)
        return context.cast(builder, arguments[0], result, types.int64)

    return types.int64(result), generate


def _emit_call(context: Any, builder: Any, arguments: Any) -> Any:
    kind = context.call_conv.get_function_type(types.int64, _ENTRY)
    code = builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()))
    callee = builder.inttoptr(code, kind.as_pointer())
    return context.call_conv.call_function(builder, callee, types.int64, _ENTRY, arguments)


@intrinsic
def call(typing: Any, routine: Any, first: Any, last: Any, argument: Any, thread: Any) -> Any:
    """Call a routine by its address, and pass on whatever it raises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        status, result = _emit_call(context, builder, arguments)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return types.int64(*_ENTRY), generate


@intrinsic
def attempt(typing: Any, routine: Any, first: Any, last: Any, argument: Any, thread: Any) -> Any:
    """Call a routine, and return its result and what it raised, for `reraise`, or else 0."""
    pair = types.UniTuple(types.int64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        status, result = _emit_call(context, builder, arguments)
        raised = builder.ptrtoint(status.excinfoptr, _WORD)
        error = builder.select(status.is_user_exc, raised, _WORD(0))
        return context.make_tuple(builder, pair, [result, error])

    return pair(*_ENTRY), generate


@intrinsic
def reraise(typing: Any, error: Any) -> Any:
    """Raise an error from `attempt`, on any thread, unless it is 0."""
    from numba.core.callconv import RETCODE_USEREXC, excinfo_ptr_t

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.if_then(builder.icmp_signed("!=", arguments[0], _WORD(0)), likely=False):
            raised = builder.inttoptr(arguments[0], excinfo_ptr_t)
            status = context.call_conv._get_return_status(builder, RETCODE_USEREXC, raised)
            context.call_conv.return_status_propagate(builder, status)

    return types.void(types.int64), generate
