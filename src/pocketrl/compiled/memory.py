"""Bytes and words at an address, for kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Return the address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_pointer(context, builder, array, arguments[0], _WORD(0)), _WORD)

    return types.int64(array), generate


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy from one address to another. The two ranges may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, of = (builder.inttoptr(address, _BYTE.as_pointer()) for address in arguments[:2])
        cgutils.raw_memmove(builder, to, of, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def atomic_load(typing: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, words, *arguments)
        return builder.load_atomic(pointer, "acquire", 8)

    return types.int64(words, types.int64), generate


def _atomic(operation: str) -> Any:
    """Return a function that changes `words[index]` in one step, and returns what it held."""

    @intrinsic
    def change(typing: Any, words: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _pointer(context, builder, words, *arguments[:2])
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return types.int64(words, types.int64, types.int64), generate

    return change


atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")


@intrinsic
def call_c(typing: Any, address: Any) -> Any:
    """Call a C function that takes nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.void(types.int64), generate
