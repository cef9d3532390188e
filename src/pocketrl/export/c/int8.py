"""Quantisation: 8-bit weights and 16-bit activations, fitted to what a policy observes."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.export.c import kernels
from pocketrl.export.c.kernels import INT16_MAX, TANH_ONE, Dense, Kernel, padded
from pocketrl.export.c.program import Op, Program, Runner, Span
from pocketrl.export.samples import made_up_readings
from pocketrl.policy import Policy

INT8_MAX = 127
HEADROOM = 8  # times the greatest activation that was seen, before one saturates
FEWEST_LEVELS = 1024  # of an activation. A very wide layer gives up headroom to keep them
SUM_LIMIT, BIAS_LIMIT = 2**30, 2**29  # together they stay within 32 bits
MOST_CORRELATED = 1024  # inputs of a layer whose rounding errors are played off one another
DAMPING = 0.05
MOST_CLIP = 16  # of a standardising step, for its whole range to be spread over 16 bits
MOST_FACTOR = 255  # by which a unit multiplies its layer's scale
STRANDS = 32  # stretches of the observations, which run side by side


class _Statistics:
    """Of the inputs of one dense kernel."""

    def __init__(self, width: int) -> None:
        self.count, self.sum, self.peak = 0, np.zeros(width), np.zeros(width)
        self.products = np.zeros((width, width)) if width <= MOST_CORRELATED else None

    def add(self, x: np.ndarray, *, is_real: bool) -> None:
        x = x.reshape(-1, len(self.sum)).astype(float)
        self.peak = np.maximum(self.peak, abs(x).max(axis=0))
        if is_real:
            self.count, self.sum = self.count + len(x), self.sum + x.sum(axis=0)
            if self.products is not None:
                self.products += x.T @ x


def quantize(program: Program, observations: np.ndarray) -> Program:
    """Return the program with every dense layer and convolution in whole numbers.

    `observations` are packed, and in the order in which they came.
    """
    seen = _calibrate(program, observations)
    readers = Counter([program.outputs.buffer, *(op.source.buffer for op in program.ops)])
    ops: list[Op] = []
    made: dict[Kernel, tuple[Kernel | None, Kernel, np.ndarray | None]] = {}
    chain: tuple[Span, np.ndarray] | None = None  # 16-bit inputs that are ready, and their steps
    for op, after in zip(program.ops, [*program.ops[1:], None], strict=True):
        dense, source, target, repeat = op
        if not isinstance(dense, Dense):
            ops.append(op)
            continue
        is_chained = after is not None and readers[target.buffer] == 1 and _can_chain(op, after)
        scale = None
        if ops and readers[source.buffer] == 1 and _can_fuse(ops[-1], op):
            scale, source, *_ = ops.pop()
        if dense not in made:  # a convolution's kernel comes once for each row
            first, steps = (None, chain[1]) if chain else _input_steps(seen[dense], scale)
            peaks = seen[after.kernel].peak if after and is_chained else None
            made[dense] = first, *_quantized(dense, seen[dense], steps, peaks)
        first, kernel, next_steps = made[dense]
        inputs = chain[0] if chain else _int16_rows(source.size, repeat)
        if first:
            ops.append(Op(first, source, inputs, repeat))
        chain = None if next_steps is None else (_int16_rows(target.size, 1), next_steps)
        ops.append(Op(kernel, inputs, chain[0] if chain else target, repeat))
    return replace(program, ops=tuple(ops))


def _calibrate(program: Program, observations: np.ndarray) -> dict[Kernel, _Statistics]:
    kinds = [op.kernel for op in program.ops]
    seen: dict[Kernel, _Statistics] = {
        each: _Statistics(len(each.w)) for each in kinds if isinstance(each, Dense)
    }
    if not seen:
        raise PocketError("This policy is a table, with no weights to quantise. Leave out --int8.")
    strands = min(STRANDS, len(observations))
    usable = observations[: len(observations) - len(observations) % strands]
    batches = usable.reshape(strands, -1, *usable.shape[1:]).swapaxes(0, 1)
    # The ranges must also hold what the fields allow and these observations happen to lack.
    unusual = _anywhere_in_range(program.policy, batches[:16])
    for steps, is_real in ((batches, True), (unusual, False)):

        def watch(kernel: Kernel, x: np.ndarray, is_real: bool = is_real) -> None:
            if kernel in seen:
                seen[kernel].add(x, is_real=is_real)

        runner = Runner(program, watch)
        with np.errstate(all="ignore"):
            for batch in steps:
                runner(batch)
    if not all(np.isfinite(each.peak).all() for each in seen.values()):
        raise PocketError("This policy overflows float32 on readings that it may be given.")
    return seen


def _anywhere_in_range(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Return the observations with every reading that has a range drawn anew from it."""
    if policy.interface.inputs.kind == "image":
        return observations
    drawn = made_up_readings(policy, np.random.default_rng(0), observations.shape)
    has_range = np.isfinite(policy.interface.inputs.bounds[0])
    return np.where(has_range, drawn, observations).astype(np.float32)


def _can_chain(op: Op, after: Op) -> bool:
    """Whether a layer can hand its 16-bit results to the next, with no floats between them."""
    return (
        isinstance(op.kernel, Dense)
        and isinstance(after.kernel, Dense)
        and op.kernel.activation != "linear"
        and op.repeat == after.repeat == 1
        and op.target.buffer is after.source.buffer
        and op.target.size == after.source.size == op.target.buffer.size
        and _most_input(op.target.size) == INT16_MAX
    )


def _can_fuse(before: Op, op: Op) -> bool:
    """Whether a layer's inputs are just those that a standardising step gives."""
    is_same = (before.target, before.repeat) == (op.source, op.repeat)
    return (
        is_same and isinstance(before.kernel, kernels.Scale) and 0 < before.kernel.clip <= MOST_CLIP
    )


def _int16_rows(width: int, repeat: int) -> Span:
    return Span.new(padded(width) * repeat, per_word=2).rows(padded(width))


def _most_input(width: int) -> int:
    """Return the greatest input with which no sum can overflow."""
    return max(min(INT16_MAX, SUM_LIMIT // (INT8_MAX * width)), 1)


def _input_steps(seen: _Statistics, before: Kernel | None) -> tuple[Kernel, np.ndarray]:
    """Return the kernel that rounds a layer's inputs, and what one step of each is worth."""
    active, most = seen.peak[seen.peak > 0], _most_input(len(seen.peak))
    if isinstance(before, kernels.Scale):  # whose clip becomes the rounding's own
        step = before.clip / most
        fused = kernels.Quantize(before.mean, (before.scale / step).astype(np.float32), most)
        return fused, np.full(len(seen.peak), step)
    ranges = np.maximum(seen.peak, np.median(active) if len(active) else 1)
    if ranges.max() < 2 * ranges.min():  # one scale serves, and takes less room
        ranges = ranges.max(keepdims=True)
    scale = (max(most / HEADROOM, min(most, FEWEST_LEVELS)) / ranges).astype(np.float32)
    steps = np.broadcast_to(1 / scale.astype(float), seen.peak.shape)
    return kernels.Quantize(0 * scale, scale, most), steps


def _quantized(
    dense: Dense, seen: _Statistics, input_steps: np.ndarray, peaks: np.ndarray | None
) -> tuple[Kernel, np.ndarray | None]:
    """Return a kernel. Given the `peaks` of its results it makes them 16-bit, of these steps."""
    w, spare = dense.w * input_steps[:, None], (0, padded(len(dense.b)) - len(dense.b))
    steps = np.maximum(abs(w).max(axis=0) / INT8_MAX, abs(dense.b) / BIAS_LIMIT + 1e-30)
    if peaks is not None and dense.activation == "relu":
        wanted = peaks * HEADROOM / INT16_MAX
        shift = int(np.ceil(np.log2(np.quantile(wanted / steps, 0.9).clip(1, 2**16))))
        steps = np.maximum(steps, wanted / 2**shift)
        whole, bias = _fitted(w / steps, dense.b / steps, seen, input_steps)
        whole, bias = np.pad(whole, ((0, 0), spare)), np.pad(bias + 2**shift // 2, spare)
        return kernels.Dense8Relu(whole, bias, shift), steps * 2**shift
    scale = float(steps.max()) / MOST_FACTOR
    fixed_point = math.ceil(scale * TANH_ONE * 2**32)
    is_tanh16 = peaks is not None and fixed_point * MOST_FACTOR < 2**31
    scale = fixed_point / TANH_ONE / 2**32 if is_tanh16 else scale
    factors = np.ceil(steps / scale).clip(1, MOST_FACTOR)
    whole, bias = _fitted(w / (scale * factors), dense.b / (scale * factors), seen, input_steps)
    bias = 256 * np.rint((bias - factors) / 256) + factors
    if not is_tanh16:
        return kernels.Dense8(whole, bias, scale, dense.activation), None
    kernel = kernels.Dense8Tanh(np.pad(whole, ((0, 0), spare)), np.pad(bias, spare), fixed_point)
    return kernel, np.full(len(steps), 1 / INT16_MAX)


def _fitted(
    w: np.ndarray, b: np.ndarray, seen: _Statistics, input_steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return whole weights, for padded inputs, and biases that take up their mean error."""
    mean, covariance = seen.sum / seen.count / input_steps, None
    if seen.products is not None:
        moments = seen.products / seen.count / np.outer(input_steps, input_steps)
        covariance = moments - np.outer(mean, mean)
    whole = _rounded(w, covariance)
    bias = np.rint(b + mean @ (w - whole)).clip(-1.5 * BIAS_LIMIT, 1.5 * BIAS_LIMIT)
    return np.pad(whole, ((0, padded(len(w)) - len(w)), (0, 0))), bias


def _rounded(w: np.ndarray, covariance: np.ndarray | None) -> np.ndarray:
    """Round one input's weights at a time, and let later ones make up for the error.

    That keeps a unit's sum right where inputs move together (GPTQ; Frantar et al., 2023).
    """
    if covariance is None:
        return np.rint(w)
    damping = DAMPING * np.diag(covariance).mean() + 1  # in steps, whose rounding is noise too
    factor = np.linalg.cholesky(np.linalg.inv(covariance + damping * np.eye(len(w))))
    whole, errors = np.empty_like(w), np.empty_like(w)
    for k in range(len(w)):
        wanted = w[k] - factor[k, :k] @ errors[:k]
        whole[k] = np.rint(wanted).clip(-INT8_MAX, INT8_MAX)
        errors[k] = (wanted - whole[k]) / factor[k, k]
    return whole
