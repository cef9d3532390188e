"""The kernels that take a loss's gradient back through a `Program`. They are tested against JAX."""

import numpy as np

from pocketrl.base.arrays import Record
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.forward import mean_of_rows, signed_square, standardising
from pocketrl.compiled.lanes import WIDTH, load, store
from pocketrl.compiled.matrix import multiply, transpose
from pocketrl.compiled.program import DENSE, DUELING, NORM, POOL, RELU, SUMMED, TANH, Program

NO_WEIGHTS = -1  # in place of `at`, where only the gradient by the first layer's sums is wanted


@kernel
def backward(
    count: int, at: int, thread: int, program: Program, weights: np.ndarray, grads: np.ndarray
) -> None:
    """Add the gradient of a thread's last tile to `grads`, from `at` on.

    That at the outputs must be in the workspace, with zeros in the lanes beyond `count`.
    """
    plan, work = program.plans[0], program.workspace
    base, width = thread * plan.size, -(-count // WIDTH) * WIDTH
    for index in range(len(program.operations) - 1, -1, -1):
        op = program.operations[index]
        pitch, columns = op.items * plan.tile, op.items * width
        source, target = base + op.source, base + op.target
        source_grad, target_grad = source + plan.gradients, target + plan.gradients
        if op.kind in (DENSE, SUMMED):
            for unit in range(op.units):
                row = target + unit * pitch
                total = _deactivate(work, row, plan.gradients, columns, op.activation)
                if at != NO_WEIGHTS:
                    grads[at + op.weights + op.inputs * op.units + unit] += lanes.total(total)
            if at != NO_WEIGHTS and op.kind == DENSE:
                # The rows beyond the last unit are never written, so they stay zero.
                padded, turned = -(-op.units // WIDTH) * WIDTH, base + plan.scratch
                for unit in range(0, padded, WIDTH):
                    for lane in range(0, columns, WIDTH):
                        corner = target_grad + unit * pitch + lane
                        mirrored = turned + lane * padded + unit
                        transpose((work, corner, pitch), (work, mirrored, padded))
                own, sizes = (grads, at + op.weights, op.units), (op.inputs, padded, columns)
                multiply((work, source, pitch, 1), (work, turned, padded), own, sizes, True)
            if not op.is_first:
                matrix, sizes = (weights, op.weights, op.units, 1), (op.inputs, columns, op.units)
                multiply(
                    matrix, (work, target_grad, pitch), (work, source_grad, pitch), sizes, False
                )
        elif op.kind == DUELING:
            _duel(work, op, source_grad, target_grad, plan.tile, width)
        elif op.kind == NORM:
            for lane in range(0, columns, WIDTH):
                _denormalise(work, source + lane, target + lane, plan.gradients, op.units, pitch)
        elif op.kind == POOL:
            for unit in range(op.units):
                for lane in range(0, columns, WIDTH):
                    grad = load(work, target_grad + unit * plan.tile + lane % width)
                    store(work, source_grad + unit * pitch + lane, grad * (1 / op.items))
        else:
            for lane in range(0, columns, WIDTH):
                grad = load(work, target_grad + lane)
                for term in range(op.inputs):
                    log_price = load(work, source + term * pitch + lane)
                    cost = signed_square(load(work, base + op.costs + (1 + term) * pitch + lane))
                    free = -grad * lanes.exp(log_price) * cost
                    clipped = lanes.where(lanes.abs(log_price) < op.reach, free, 0)
                    store(work, source_grad + term * pitch + lane, clipped)


@kernel
def _deactivate(
    work: np.ndarray, row: int, offset: int, columns: int, activation: int
) -> lanes.Lanes:
    """Take a row's gradient back through its activation, and return that of its bias, by lane."""
    total = lanes.full(0)
    for at in range(row, row + columns, WIDTH):
        y, grad = load(work, at), load(work, at + offset)
        if activation == RELU:
            grad = lanes.where(y > 0, grad, 0)
        elif activation == TANH:
            grad *= 1 - y * y
        store(work, at + offset, grad)
        total += grad
    return total


@kernel
def _denormalise(
    work: np.ndarray, source: int, target: int, offset: int, units: int, pitch: int
) -> None:
    """Take a gradient back through a relu and the standardising before it."""
    mean, scale = standardising(work, source, units, pitch)
    total = product = lanes.full(0)
    for at in range(target, target + units * pitch, pitch):
        y = load(work, at)
        grad = lanes.where(y > 0, load(work, at + offset), 0)
        store(work, at + offset, grad)
        total, product = total + grad, product + grad * y
    total, product = total * (1 / units), product * scale * (1 / units)
    for at in range(0, units * pitch, pitch):
        shared = total + (load(work, source + at) - mean) * product
        store(work, source + offset + at, (load(work, target + offset + at) - shared) * scale)


@kernel
def _duel(work: np.ndarray, op: Record, source: int, target: int, tile: int, width: int) -> None:
    count = op.units * op.items
    for lane in range(0, width, WIDTH):
        mean = mean_of_rows(work, target + lane, count, tile)
        for item in range(op.items):
            store(work, source + item * tile + lane, mean * (count / op.items))
        for at in range(lane, count * tile, tile):
            store(work, source + op.items * tile + at, load(work, target + at) - mean)
