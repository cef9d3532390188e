"""Vector instructions on the bytes of a frame, for kernels. Each reads many bytes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pocketrl.compiled.lanes import INTS, LANES, VECTOR, WIDTH

CHUNK = 64  # bytes that are compared at once
_WORD = ir.IntType(64)


def _bytes_at(builder: Any, address: Any, count: int) -> Any:
    kind = ir.VectorType(ir.IntType(8), count)
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


@intrinsic
def differing(typing: Any, address: Any, other: Any) -> Any:
    """Return a word with a bit for each of `CHUNK` bytes, which is set where the two differ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ours, theirs = (_bytes_at(builder, each, CHUNK) for each in arguments)
        return builder.bitcast(builder.icmp_unsigned("!=", ours, theirs), _WORD)

    return types.int64(types.int64, types.int64), generate


@intrinsic
def difference(typing: Any, address: Any, other: Any) -> Any:
    """Return `WIDTH` bytes less as many others, as lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ours, theirs = (builder.zext(_bytes_at(builder, each, WIDTH), INTS) for each in arguments)
        return builder.sitofp(builder.sub(ours, theirs), VECTOR)

    return LANES(types.int64, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """Return the place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
