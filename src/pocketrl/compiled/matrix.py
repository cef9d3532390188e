"""Matrix products and transposes for kernels, on flat float32 arrays.

A matrix is an array, the index of its first element, and the distance between its rows. Columns
come in whole `WIDTH`s.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from pocketrl.base.kernel import kernel
from pocketrl.compiled.lanes import INTS, VECTOR, WIDTH, broadcast, call_llvm

_WORD = ir.IntType(64)
# The sums that a tile of the product keeps in registers, as (rows, vectors of columns), widest
# first. Sixteen lanes take one of AVX-512's 32 registers, two of AVX2's 16, or four of Arm's 32.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILES = ((4, 4), (8, 3), (8, 2), (8, 1)) if "+avx512f" in _FEATURES else ((6, 1),)


@intrinsic(prefer_literal=True)
def _tiled(typing: Any, tiles: Any, left: Any, right: Any, out: Any, sizes: Any, add: Any) -> Any:
    """Emit `multiply` for these `tiles`. Each matrix is a tuple of its array and its numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, *matrices, size_values, adding = arguments
        rows, columns, depth = cgutils.unpack_tuple(builder, size_values)
        a, b, c = (
            _Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args[1:4], matrices, strict=True)
        )
        column = _WORD(0)
        for height, vectors in TILES:
            end = _whole_steps(builder, column, columns, vectors * WIDTH)
            with cgutils.for_range_slice(builder, column, end, _WORD(vectors * WIDTH)) as (j, _):
                row = _WORD(0)
                for tall in (height, 2, 1):
                    stop = _whole_steps(builder, row, rows, tall)
                    with cgutils.for_range_slice(builder, row, stop, _WORD(tall)) as (i, _):
                        _emit_tile(builder, a, b, c, (i, j), (tall, vectors), depth, adding)
                    row = stop
            column = end

    three = types.UniTuple(types.int64, 3)
    return types.void(tiles, *map(_exact, (left, right, out)), three, types.boolean), generate


def _exact(matrix: Any) -> Any:
    return types.Tuple((matrix[0], *[types.int64] * (len(matrix) - 1)))


class _Matrix:
    """The addresses of a matrix's elements, while code is emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array, start, self.down, *across = cgutils.unpack_tuple(builder, value)
        self.builder, self.across = builder, across[0] if across else _WORD(1)
        self.first = builder.gep(context.make_array(kind[0])(context, builder, array).data, [start])

    def at(self, row: Any, column: Any) -> Any:
        builder = self.builder
        index = builder.add(builder.mul(row, self.down), builder.mul(column, self.across))
        return builder.gep(self.first, [index])

    def lanes_at(self, row: Any, column: Any) -> Any:
        return self.builder.bitcast(self.at(row, column), VECTOR.as_pointer())


def _whole_steps(builder: Any, start: Any, stop: Any, step: int) -> Any:
    """Return how far whole steps get from `start` towards `stop`."""
    return builder.sub(stop, builder.urem(builder.sub(stop, start), _WORD(step)))


def _emit_tile(
    builder: Any,
    a: _Matrix,
    b: _Matrix,
    c: _Matrix,
    corner: tuple[Any, Any],
    shape: tuple[int, int],
    depth: Any,
    adding: Any,
) -> None:
    rows = [builder.add(corner[0], _WORD(k)) for k in range(shape[0])]
    columns = [builder.add(corner[1], _WORD(k * WIDTH)) for k in range(shape[1])]
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in columns] for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        factors = [builder.load(b.lanes_at(loop.index, column), align=4) for column in columns]
        for row, cells in zip(rows, sums, strict=True):
            scale = broadcast(builder, builder.load(a.at(row, loop.index)))
            for factor, cell in zip(factors, cells, strict=True):
                builder.store(
                    call_llvm(builder, "fmuladd", scale, factor, builder.load(cell)), cell
                )
    with builder.if_else(adding) as (then, otherwise):
        for branch, is_added in ((then, True), (otherwise, False)):
            with branch:
                for row, cells in zip(rows, sums, strict=True):
                    for column, cell in zip(columns, cells, strict=True):
                        value, target = builder.load(cell), c.lanes_at(row, column)
                        if is_added:
                            value = builder.fadd(value, builder.load(target, align=4))
                        builder.store(value, target, align=4)


@kernel
def multiply(
    left: tuple[np.ndarray, int, int, int],
    right: tuple[np.ndarray, int, int],
    out: tuple[np.ndarray, int, int],
    sizes: tuple[int, int, int],
    add: bool,
) -> None:
    """Set `out` to `left` times `right`, or `add` that to it. `sizes` is (rows, columns, depth).

    `left` also has the distance between its columns, so it may be a transpose. Each sum is taken in
    the order of `depth`, whatever the tiles are. When adding, the rows of `out` may be shorter than
    `columns`, if `right` has zeros in the rest.
    """
    _tiled(TILES, left, right, out, sizes, add)


@intrinsic
def transpose(typing: Any, source: Any, target: Any) -> Any:
    """Copy a square of `WIDTH` rows of one matrix into the columns of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        read, written = (
            _Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        half = WIDTH // 2
        low, high = (
            INTS([start + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)])
            for start in (0, half)
        )
        rows = [builder.load(read.lanes_at(_WORD(k), _WORD(0)), align=4) for k in range(WIDTH)]
        for _ in range(WIDTH.bit_length() - 1):  # each shuffle turns an element's index by one bit
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(x, y, side) for x, y in pairs for side in (low, high)]
        for k, value in enumerate(rows):
            builder.store(value, written.lanes_at(_WORD(k), _WORD(0)), align=4)

    return types.void(_exact(source), _exact(target)), generate
