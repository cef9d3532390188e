"""The kernels that take frames through the `foreground` network, up to its first dense layer.

A frame is cut into patches, and two by two of those make a cell. Neither convolution has biases, so
a patch that shows only the background adds nothing anywhere. These kernels list the other patches,
and multiply only them. The results are those of `policy.layers`, against which they are tested.
"""

import math
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import Record, aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.forward import IN_PLACE
from pocketrl.compiled.frames import CHUNK, difference, differing, lowest_bit
from pocketrl.compiled.lanes import WIDTH, load, store
from pocketrl.compiled.matrix import multiply, transpose
from pocketrl.compiled.memory import address_of, copy_bytes
from pocketrl.compiled.program import CELL_UNITS, PATCH_UNITS, STEM, TILE, Program, whole_lanes
from pocketrl.compiled.routine import call
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import Patches, Pixels

CELL_INPUTS = 4 * PATCH_UNITS
TALL = 8  # rows, of which a narrow product needs this many to keep the CPU busy

# Sizes: `side` is a patch's in pixels, `span` the bytes in one of its rows, and `line` those in one
# of a plane's. `down` and `across` count cells. The last three are places in the flat weights.
_SIZES = "planes plane_size line side span down across inputs units padded"
SIZES = np.dtype([(name, "i8") for name in f"{_SIZES} patch_w cell_w dense_w".split()])


class Stem(NamedTuple):
    """Arrays after `order` have a first axis for the thread. A tile's forward pass fills them."""

    sizes: np.ndarray  # one SIZES
    column_of: np.ndarray  # the column of patches to which each byte of a line belongs
    order: np.ndarray  # the row of the first weights for each number of a patch, as it is listed
    background: np.ndarray
    spare: np.ndarray  # for planes so near the end of their array that a read would pass it
    planes: np.ndarray  # the address of each plane of a sample, and of its background
    places: np.ndarray  # of each listed patch: its quarter of a listed cell
    members: np.ndarray  # [cell, TILE]: the samples in which that cell is listed
    starts: np.ndarray  # where each cell's samples begin in the list of cells
    listed: np.ndarray  # how many patches, and then for each cell how many samples
    patches: np.ndarray
    patch_codes: np.ndarray
    cells: np.ndarray
    cell_codes: np.ndarray
    cell_grads: np.ndarray
    sums: np.ndarray  # [TILE, padded], or their gradients
    some_sums: np.ndarray  # those of one cell's samples
    small: np.ndarray  # weights, or their gradients, in another order


def open_stem(layout: FlatLayout, threads: int) -> Stem:
    network = layout.network
    pixels, first = network.layers[1:3]
    assert isinstance(pixels, Pixels) and isinstance(first, Patches)
    side, colours, planes = first.kernel, pixels.colours, pixels.planes
    down, across, _ = list(network.shapes())[STEM - 1]
    line, inputs, cells = pixels.width * colours, side * side * planes * colours, down * across
    plane_size, units = pixels.height * line, layout.slots[STEM, "w"][0][1]
    padded, weights = whole_lanes(units), [layout.slots[k, "w"][1].start for k in (2, 3, STEM)]
    sizes = planes, plane_size, line, side, side * colours, down, across, inputs, units, padded
    order = np.arange(inputs).reshape(side, side, planes, colours).transpose(2, 0, 1, 3)

    def each(*shape: int, dtype: type = np.float32) -> np.ndarray:
        """Threads share no cache line, and reads and writes may run a little over."""
        return aligned_zeros((threads, *shape[:-1], whole_lanes(shape[-1]) + CHUNK), dtype)

    return Stem(
        sizes=np.array([(*sizes, *weights)], SIZES),
        column_of=np.arange(line + CHUNK) // (side * colours),
        order=order.ravel(),
        background=each(math.prod(network.inputs.shape), dtype=np.uint8),
        spare=each(planes * plane_size, dtype=np.uint8),
        planes=each(2 * planes, dtype=np.int64),
        places=each(4 * cells * TILE, dtype=np.int64),
        members=each(cells * TILE, dtype=np.int64),
        starts=each(cells + 1, dtype=np.int64),
        listed=each(cells + 1, dtype=np.int64),
        patches=each(4 * cells * TILE * inputs),
        patch_codes=each(4 * cells * TILE * PATCH_UNITS),
        cells=each(cells * TILE * CELL_INPUTS),
        cell_codes=each(cells * TILE * CELL_UNITS),
        cell_grads=each((cells * TILE + TALL) * CELL_UNITS),
        sums=each(TILE * padded),
        some_sums=each(TILE * padded),
        small=each(max(inputs * PATCH_UNITS, max(padded, CELL_INPUTS) * CELL_UNITS)),
    )


@kernel
def forward_frames(
    count: int,
    member: int,
    frame_size: int,
    thread: int,
    rest: int,
    stem: Stem,
    program: Program,
    frames: np.ndarray,
    weights: np.ndarray,
) -> None:
    """`forward`, for frames. `rest` is that routine, for the layers after the patches."""
    sizes, small, background = stem.sizes[0], stem.small[thread], stem.background[thread]
    for k in range(program.scaling.shape[1]):
        background[k] = np.uint8(program.scaling[0, k])
    for k in range(sizes.inputs):
        row = load(weights, member + sizes.patch_w + stem.order[k] * PATCH_UNITS)
        store(small, k * PATCH_UNITS, row * (program.scaling[1, 0] / 255))
    listed = stem.listed[thread]
    for k in range(len(listed)):
        listed[k] = 0
    for sample in range(count):
        first = listed[0]
        _find_planes(stem, program, frames, frame_size, sample, thread)
        _list_patches(stem, sample, thread)
        multiply(
            (stem.patches[thread], first * sizes.inputs, sizes.inputs, 1),
            (small, 0, PATCH_UNITS),
            (stem.patch_codes[thread], first * PATCH_UNITS, PATCH_UNITS),
            (_tall(listed[0] - first, 4 * sizes.down * sizes.across), PATCH_UNITS, sizes.inputs),
            False,
        )
    _encode_cells(stem, weights, member, thread)
    _add_up(stem, weights, member, count, thread)
    plan = program.plans[0]
    target = thread * plan.size + program.operations[0].target
    sums = (stem.sums[thread], 0, sizes.padded)
    _turn(sums, (program.workspace, target, plan.tile), count, sizes.padded)
    call(rest, count, member, IN_PLACE, thread)


@kernel
def _tall(rows: int, most: int) -> int:
    """Return as many rows, or a few more where a product then takes less time."""
    return min(-(-rows // TALL) * TALL, most) if rows % TALL > 2 else rows


@kernel
def _turn(
    source: tuple[np.ndarray, int, int],
    target: tuple[np.ndarray, int, int],
    rows: int,
    columns: int,
) -> None:
    for row in range(0, rows, WIDTH):
        for column in range(0, columns, WIDTH):
            transpose(
                (source[0], source[1] + row * source[2] + column, source[2]),
                (target[0], target[1] + column * target[2] + row, target[2]),
            )


@kernel
def _find_planes(
    stem: Stem, program: Program, frames: np.ndarray, frame_size: int, sample: int, thread: int
) -> None:
    sizes, planes = stem.sizes[0], stem.planes[thread]
    for plane in range(sizes.planes):
        part, within = divmod(plane * sizes.plane_size, frame_size)
        start = program.rows[thread, sample, part] * frame_size + within
        planes[2 * plane] = address_of(frames) + start
        if start + sizes.plane_size + CHUNK > len(frames):
            spare = address_of(stem.spare[thread]) + plane * sizes.plane_size
            copy_bytes(spare, planes[2 * plane], sizes.plane_size)
            planes[2 * plane] = spare
        behind = plane * sizes.plane_size % program.scaling.shape[1]
        planes[2 * plane + 1] = address_of(stem.background[thread]) + behind


@kernel
def _list_patches(stem: Stem, sample: int, thread: int) -> None:
    """List each patch of a sample in which some plane differs from the background."""
    sizes, planes = stem.sizes[0], stem.planes[thread]
    side, line, span = sizes.side, sizes.line, sizes.span
    for band in range(2 * sizes.down):
        done = 0  # the bytes of this band's lines that have been dealt with
        for chunk in range(0, 2 * sizes.across * span, CHUNK):
            changed, corner = 0, band * side * line + chunk
            for plane in range(sizes.planes):
                frame, background = planes[2 * plane] + corner, planes[2 * plane + 1] + corner
                for row in range(0, side * line, line):
                    changed |= differing(frame + row, background + row)
            while done - chunk < CHUNK:
                changed &= -1 << max(done - chunk, 0)
                if not changed:
                    break
                column = stem.column_of[chunk + lowest_bit(changed)]
                done = (column + 1) * span
                if column < 2 * sizes.across:
                    _list_patch(stem, sizes, sample, band, column, thread)


@kernel
def _list_patch(
    stem: Stem, sizes: Record, sample: int, band: int, column: int, thread: int
) -> None:
    listed, members, planes = stem.listed[thread], stem.members[thread], stem.planes[thread]
    cell, patches = (band >> 1) * sizes.across + (column >> 1), stem.patches[thread]
    after = cell * TILE + listed[1 + cell]
    if not listed[1 + cell] or members[after - 1] != sample:
        members[after], after = sample, after + 1
        listed[1 + cell] += 1
    stem.places[thread, listed[0]] = 4 * (after - 1) + 2 * (band & 1) + (column & 1)
    side, line, span = sizes.side, sizes.line, sizes.span
    at, corner = listed[0] * sizes.inputs, band * side * line + column * span
    listed[0] += 1
    for plane in range(sizes.planes):
        frame, background = planes[2 * plane] + corner, planes[2 * plane + 1] + corner
        for _ in range(side):
            store(patches, at, difference(frame, background))
            for k in range(WIDTH, span, WIDTH):
                store(patches, at + k, difference(frame + k, background + k))
            at, frame, background = at + span, frame + line, background + line


@kernel
def _encode_cells(stem: Stem, weights: np.ndarray, member: int, thread: int) -> None:
    """Gather the patches' codes into cells, sorted by cell, and find the codes of those."""
    sizes, listed, starts = stem.sizes[0], stem.listed[thread], stem.starts[thread]
    cells, codes, places = stem.cells[thread], stem.cell_codes[thread], stem.places[thread]
    total = 0
    for cell in range(sizes.down * sizes.across):
        starts[cell + 1] = total = total + listed[1 + cell]
    for at in range(0, total * CELL_INPUTS, WIDTH):
        store(cells, at, lanes.full(0))
    for patch in range(listed[0]):
        cell, within = divmod(places[patch], 4 * TILE)
        places[patch] = (4 * starts[cell] + within) * PATCH_UNITS
        code = load(stem.patch_codes[thread], patch * PATCH_UNITS)
        store(cells, places[patch], lanes.maximum(code, 0))
    multiply(
        (cells, 0, CELL_INPUTS, 1),
        (weights, member + sizes.cell_w, CELL_UNITS),
        (codes, 0, CELL_UNITS),
        (total, CELL_UNITS, CELL_INPUTS),
        False,
    )
    for at in range(0, total * CELL_UNITS, WIDTH):
        store(codes, at, lanes.maximum(load(codes, at), 0))


@kernel
def _add_up(stem: Stem, weights: np.ndarray, member: int, count: int, thread: int) -> None:
    """Find the dense layer's sums. Each cell's weights are read once for all of its samples."""
    sizes, sums, some = stem.sizes[0], stem.sums[thread], stem.some_sums[thread]
    padded = sizes.padded
    for at in range(0, count * padded, WIDTH):
        store(sums, at, lanes.full(0))
    for cell in range(sizes.down * sizes.across):
        samples = stem.listed[thread, 1 + cell]
        multiply(
            (stem.cell_codes[thread], stem.starts[thread, cell] * CELL_UNITS, CELL_UNITS, 1),
            (weights, member + sizes.dense_w + cell * CELL_UNITS * sizes.units, sizes.units),
            (some, 0, padded),
            (samples, padded, CELL_UNITS),
            False,
        )
        for k in range(samples):
            row = stem.members[thread, cell * TILE + k] * padded
            for unit in range(0, padded, WIDTH):
                store(sums, row + unit, load(sums, row + unit) + load(some, k * padded + unit))


@kernel
def backward_frames(
    count: int,
    at: int,
    thread: int,
    rest: int,
    stem: Stem,
    program: Program,
    weights: np.ndarray,
    grads: np.ndarray,
) -> None:
    """`backward`, after `forward_frames`, whose results it overwrites."""
    call(rest, count, at, thread, 0)
    sizes, plan = stem.sizes[0], program.plans[0]
    source = thread * plan.size + plan.gradients + program.operations[0].target
    sums = (stem.sums[thread], 0, sizes.padded)
    _turn((program.workspace, source, plan.tile), sums, sizes.padded, count)
    for cell in range(sizes.down * sizes.across):
        if stem.listed[thread, 1 + cell]:
            _dense_back(stem, weights, grads, at, cell, thread)
    _cells_back(stem, weights, grads, at, thread)
    _patches_back(stem, program.scaling[1, 0] / 255, grads, at, thread)


@kernel
def _dense_back(
    stem: Stem, weights: np.ndarray, grads: np.ndarray, at: int, cell: int, thread: int
) -> None:
    sizes, sums, some = stem.sizes[0], stem.sums[thread], stem.some_sums[thread]
    padded, samples = sizes.padded, stem.listed[thread, 1 + cell]
    for k in range(samples):
        row = stem.members[thread, cell * TILE + k] * padded
        for unit in range(0, padded, WIDTH):
            store(some, k * padded + unit, load(sums, row + unit))
    first = stem.starts[thread, cell] * CELL_UNITS
    own = sizes.dense_w + cell * CELL_UNITS * sizes.units
    multiply(
        (stem.cell_codes[thread], first, 1, CELL_UNITS),
        (some, 0, padded),
        (grads, at + own, sizes.units),
        (CELL_UNITS, padded, samples),
        True,
    )
    turned = (stem.small[thread], 0, CELL_UNITS)
    _turn((weights, own, sizes.units), turned, CELL_UNITS, padded)
    # Any rows too many fall on the cells that come next.
    out, shape = (stem.cell_grads[thread], first, CELL_UNITS), (CELL_UNITS, sizes.units)
    multiply((some, 0, padded, 1), turned, out, (_tall(samples, TILE), *shape), False)


@kernel
def _cells_back(stem: Stem, weights: np.ndarray, grads: np.ndarray, at: int, thread: int) -> None:
    """Add the second convolution's gradient, and leave that of the cells in their place."""
    sizes, cells, cell_grads = stem.sizes[0], stem.cells[thread], stem.cell_grads[thread]
    total = stem.starts[thread, sizes.down * sizes.across]
    turned = (stem.small[thread], 0, CELL_INPUTS)
    _turn((weights, sizes.cell_w, CELL_UNITS), turned, CELL_INPUTS, CELL_UNITS)
    for first in range(0, total, TILE):  # which stay in the first cache
        rows, start = min(TILE, total - first), first * CELL_UNITS
        for k in range(start, start + rows * CELL_UNITS, WIDTH):
            is_on = load(stem.cell_codes[thread], k) > 0
            store(cell_grads, k, lanes.where(is_on, load(cell_grads, k), 0))
        multiply(
            (cells, first * CELL_INPUTS, 1, CELL_INPUTS),
            (cell_grads, start, CELL_UNITS),
            (grads, at + sizes.cell_w, CELL_UNITS),
            (CELL_INPUTS, CELL_UNITS, rows),
            True,
        )
        multiply(
            (cell_grads, start, CELL_UNITS, 1),
            turned,
            (cells, first * CELL_INPUTS, CELL_INPUTS),
            (rows, CELL_INPUTS, CELL_UNITS),
            False,
        )


@kernel
def _patches_back(stem: Stem, scale: float, grads: np.ndarray, at: int, thread: int) -> None:
    sizes, codes, small = stem.sizes[0], stem.patch_codes[thread], stem.small[thread]
    total = stem.listed[thread, 0]
    for first in range(0, total, TILE):
        rows = min(TILE, total - first)
        for patch in range(first, first + rows):
            grad = load(stem.cells[thread], stem.places[thread, patch])
            is_on = load(codes, patch * PATCH_UNITS) > 0
            store(codes, patch * PATCH_UNITS, lanes.where(is_on, grad, 0))
        multiply(
            (stem.patches[thread], first * sizes.inputs, 1, sizes.inputs),
            (codes, first * PATCH_UNITS, PATCH_UNITS),
            (small, 0, PATCH_UNITS),
            (sizes.inputs, PATCH_UNITS, rows),
            first > 0,
        )
    for k in range(sizes.inputs if total else 0):
        row = at + sizes.patch_w + stem.order[k] * PATCH_UNITS
        store(grads, row, load(grads, row) + load(small, k * PATCH_UNITS) * scale)
