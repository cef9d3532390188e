"""The kernels that take a tile of samples through a `Program`.

They are the layers of `policy.layers`, against which they are tested.
"""

import numpy as np

from pocketrl.base.arrays import Record
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.lanes import WIDTH, load, store
from pocketrl.compiled.matrix import multiply, transpose
from pocketrl.compiled.program import DENSE, DUELING, NORM, POOL, RELU, SUMMED, TANH, Program

IN_PLACE = 0  # for a frame's size, where the caller has filled the input rows itself
NORM_EPSILON = 1e-5


@kernel
def forward(
    count: int,
    member: int,
    frame_size: int,
    thread: int,
    program: Program,
    frames: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Run the first `count` samples of a thread's `rows` through the weights at `member`."""
    plan, work = program.plans[0], program.workspace
    base, width = thread * plan.size, -(-count // WIDTH) * WIDTH
    if frame_size != IN_PLACE:
        take_inputs(count, frame_size, thread, program, frames)
    for index in range(len(program.operations)):
        op = program.operations[index]
        pitch, columns = op.items * plan.tile, op.items * width
        source, target = base + op.source, base + op.target
        if op.kind in (DENSE, SUMMED):
            if op.kind == DENSE:
                matrix = (weights, member + op.weights, 1, op.units)
                sizes = (op.units, columns, op.inputs)
                multiply(matrix, (work, source, pitch), (work, target, pitch), sizes, False)
            biases = member + op.weights + op.inputs * op.units
            for unit in range(op.units):
                _activate(
                    work, target + unit * pitch, columns, weights[biases + unit], op.activation
                )
        elif op.kind == DUELING:
            _duel(work, op, source, target, plan.tile, width)
        elif op.kind == NORM:
            for lane in range(0, columns, WIDTH):
                mean, scale = standardising(work, source + lane, op.units, pitch)
                for at in range(lane, op.units * pitch, pitch):
                    normed = (load(work, source + at) - mean) * scale
                    store(work, target + at, lanes.maximum(normed, 0))
        elif op.kind == POOL:
            for unit in range(op.units):
                for lane in range(0, width, WIDTH):
                    mean = mean_of_rows(work, source + unit * pitch + lane, op.items, plan.tile)
                    store(work, target + unit * plan.tile + lane, mean)
        else:
            for lane in range(0, columns, WIDTH):
                score = _price(work, op, base + op.costs + lane, source + lane, pitch)
                store(work, target + lane, score)


@kernel
def take_inputs(
    count: int, frame_size: int, thread: int, program: Program, frames: np.ndarray
) -> None:
    """Fill a thread's input rows with the first `count` samples of its `rows`, encoded."""
    _gather(program, frames, frame_size, count, thread)
    _encode(program, thread * program.plans[0].size, -(-count // WIDTH) * WIDTH)


@kernel
def _gather(program: Program, frames: np.ndarray, frame_size: int, count: int, thread: int) -> None:
    """Lay the samples side by side. Lanes beyond `count` keep what they had, which is finite."""
    plan, work = program.plans[0], program.workspace
    staged, turned = thread * plan.size + plan.staged, thread * plan.size + plan.turned
    length, pitch = frame_size // plan.items, plan.items * plan.tile
    down = -(-plan.raw // WIDTH) * WIDTH + WIDTH
    for item in range(plan.items):
        for first in range(0, count, WIDTH):
            for lane in range(min(WIDTH, count - first)):
                for part in range(program.rows.shape[2]):
                    source = program.rows[thread, first + lane, part] * frame_size + item * length
                    target = staged + lane * down + part * length
                    if source + length + WIDTH <= len(frames):
                        for k in range(0, length, WIDTH):
                            store(work, target + k, load(frames, source + k))
                    else:
                        for k in range(length):
                            work[target + k] = frames[source + k]
            for k in range(0, plan.raw, WIDTH):
                corner = turned + k * pitch + item * plan.tile + first
                transpose((work, staged + k, down), (work, corner, pitch))


@kernel
def _encode(program: Program, base: int, width: int) -> None:
    plan, work, scaling = program.plans[0], program.workspace, program.scaling
    pitch, field = plan.items * plan.tile, 0
    for index in range(len(program.columns)):
        column = program.columns[index]
        for lane in range(0, plan.items * width, WIDTH):
            x = load(work, base + plan.turned + column.source * pitch + lane) - column.offset
            x = lanes.where(x == 0, 1, 0) if column.one_hot else x * column.scale
            if plan.clip:
                x = (x - scaling[0, field]) * scaling[1, field]
                x = lanes.minimum(lanes.maximum(x, -plan.clip), plan.clip)
            store(work, base + plan.input + index * pitch + lane, x)
        field = field + 1 if field + 1 < scaling.shape[1] else 0  # stacked frames share a scaling


@kernel
def _activate(work: np.ndarray, row: int, columns: int, bias: float, activation: int) -> None:
    for at in range(row, row + columns, WIDTH):
        y = load(work, at) + bias
        if activation == RELU:
            y = lanes.maximum(y, 0)
        elif activation == TANH:
            y = lanes.tanh(y)
        store(work, at, y)


@kernel
def mean_of_rows(work: np.ndarray, first: int, count: int, tile: int) -> lanes.Lanes:
    total = lanes.full(0)
    for row in range(count):
        total += load(work, first + row * tile)
    return total * (1 / count)


@kernel
def standardising(work: np.ndarray, first: int, count: int, pitch: int) -> tuple[lanes.Lanes, ...]:
    """Return the mean of rows, and one over their standard deviation."""
    total = squares = lanes.full(0)
    for row in range(count):
        x = load(work, first + row * pitch)
        total, squares = total + x, squares + x * x
    mean = total * (1 / count)
    variance = lanes.maximum(squares * (1 / count) - mean * mean, 0)
    return mean, 1 / lanes.sqrt(variance + NORM_EPSILON)


@kernel
def _duel(work: np.ndarray, op: Record, source: int, target: int, tile: int, width: int) -> None:
    advantages, count = source + op.items * tile, op.units * op.items
    for lane in range(0, width, WIDTH):
        value = mean_of_rows(work, source + lane, op.items, tile)
        shift = value - mean_of_rows(work, advantages + lane, count, tile)
        for at in range(lane, count * tile, tile):
            store(work, target + at, load(work, advantages + at) + shift)


@kernel
def _price(work: np.ndarray, op: Record, costs: int, log_prices: int, pitch: int) -> lanes.Lanes:
    score = -signed_square(load(work, costs))
    for term in range(op.inputs):
        log_price = load(work, log_prices + term * pitch)
        markup = lanes.exp(lanes.minimum(lanes.maximum(log_price, -op.reach), op.reach)) - 1
        score -= markup * signed_square(load(work, costs + (1 + term) * pitch))
    return score


@kernel
def signed_square(x: lanes.Lanes) -> lanes.Lanes:
    return x * lanes.abs(x)
