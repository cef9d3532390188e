"""Sixteen float32 numbers as one value in kernels, with NumPy's names for what it can do.

This module is an array namespace: a rule that is written elementwise against `xp` runs on it
unchanged. LLVM maps the lanes to whatever vectors the CPU has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pocketrl.base.kernel import kernel

WIDTH = 16
Lanes: TypeAlias = Any  # exists only within kernels

FLOAT, INT = ir.FloatType(), ir.IntType(32)
VECTOR, INTS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT, WIDTH)
FUSE = ("contract",)  # lets a product and a sum become one instruction
LN2 = math.log(2)


class VectorType(types.Type):
    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        self.llvm = llvm


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


LANES = VectorType("lanes", VECTOR)
TRUTHS = VectorType("truths", ir.VectorType(ir.IntType(1), WIDTH))


def broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(VECTOR(None), number, INT(0))
    return builder.shuffle_vector(first, first, INTS(None))


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, operands)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments as vectors, with each plain number in every lane."""
    return [
        value
        if isinstance(kind, VectorType)
        else broadcast(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _operator(symbols: tuple[Any, ...], emit: Callable[..., Any], result: Any = LANES) -> None:
    def typer(left, right):  # type: ignore[no-untyped-def]
        fits = all(kind == LANES or isinstance(kind, types.Number) for kind in (left, right))
        return result if fits and LANES in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, arguments))

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for pair in ((LANES, LANES), (LANES, types.Number), (types.Number, LANES)):
            lower_builtin(symbol, *pair)(generate)


_operator((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=FUSE))
_operator((operator.sub, operator.isub), lambda b, x, y: b.fsub(x, y, flags=FUSE))
_operator((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=FUSE))
_operator((operator.truediv, operator.itruediv), lambda b, x, y: b.fdiv(x, y))
_operator((operator.lt,), lambda b, x, y: b.fcmp_ordered("<", x, y), TRUTHS)
_operator((operator.gt,), lambda b, x, y: b.fcmp_ordered(">", x, y), TRUTHS)
_operator((operator.eq,), lambda b, x, y: b.fcmp_ordered("==", x, y), TRUTHS)
type_callable(operator.neg)(lambda context: lambda x: LANES if x == LANES else None)
lower_builtin(operator.neg, LANES)(lambda context, builder, _, arguments: builder.fneg(*arguments))


def _elementwise(emit: Callable[..., Any], *kinds: Any, result: Any = LANES) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, arguments))

    return result(*kinds), generate


@intrinsic
def full(typing: Any, x: Any) -> Any:
    """Return a number in every lane."""
    return _elementwise(lambda b, x: x, x)


@intrinsic
def where(typing: Any, condition: Any, x: Any, y: Any) -> Any:
    return _elementwise(lambda b, *operands: b.select(*operands), condition, x, y)


@intrinsic
def maximum(typing: Any, x: Any, y: Any) -> Any:
    """A NaN in `x` is kept, as in `minimum`, so that a run which diverges is noticed."""
    return _elementwise(lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x), x, y)


@intrinsic
def minimum(typing: Any, x: Any, y: Any) -> Any:
    return _elementwise(lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x), x, y)


@intrinsic
def abs(typing: Any, x: Any) -> Any:
    return _elementwise(lambda b, x: call_llvm(b, "fabs", x), x)


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return _elementwise(lambda b, x: call_llvm(b, "sqrt", x), x)


@intrinsic
def _round(typing: Any, x: Any) -> Any:
    return _elementwise(lambda b, x: call_llvm(b, "rint", x), x)


@intrinsic
def _power_of_two(typing: Any, exponent: Any) -> Any:
    """Return 2 to the power of whole numbers from -126 to 127."""

    def emit(builder: Any, n: Any) -> Any:
        # Beside 2**23, a float's lowest bits count in ones.
        biased = builder.bitcast(builder.fadd(n, VECTOR([2.0**23 + 127] * WIDTH)), INTS)
        return builder.bitcast(builder.shl(biased, INTS([23] * WIDTH)), VECTOR)

    return _elementwise(emit, exponent)


@intrinsic
def _exponent(typing: Any, x: Any) -> Any:
    """Return the base-2 logarithm of positive numbers, rounded down."""

    def emit(builder: Any, x: Any) -> Any:
        biased = builder.lshr(builder.bitcast(x, INTS), INTS([23] * WIDTH))
        return builder.sitofp(builder.sub(biased, INTS([127] * WIDTH)), VECTOR)

    return _elementwise(emit, x)


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """Add the lanes up, always in the same order."""

    def emit(builder: Any, x: Any) -> Any:
        for shift in (8, 4, 2, 1):
            turned = INTS([(lane + shift) % WIDTH for lane in range(WIDTH)])
            x = builder.fadd(x, builder.shuffle_vector(x, x, turned))
        return builder.extract_element(x, INT(0))

    return _elementwise(emit, x, result=types.float32)


def vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Return a pointer to the lanes from the flat `index` of an array of float32."""
    assert kind.dtype == types.float32
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(vector_at(context, builder, array, *arguments), align=4)

    return LANES(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = vector_at(context, builder, array, *arguments[:2])
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.int64, LANES), generate


@kernel
def exp(x: Lanes) -> Lanes:
    """Split off a power of two, and take Taylor's series of the rest, which is within 0.35."""
    x = minimum(maximum(x, -87.0), 87.0)
    twos = _round(x * (1 / LN2))
    r = x - twos * LN2
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720))
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))) * _power_of_two(twos)


@kernel
def log(x: Lanes) -> Lanes:
    """Split off a power of two, and take the series of 2 atanh((m - 1) / (m + 1)) of the rest."""
    twos = _exponent(x * math.sqrt(2))
    rest = x * _power_of_two(-twos)
    s = (rest - 1) / (rest + 1)
    square = s * s
    return twos * LN2 + 2 * s * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))


@kernel
def tanh(x: Lanes) -> Lanes:
    return 1 - 2 / (exp(x + x) + 1)
