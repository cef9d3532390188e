"""From a policy's layers to the runtime's few operations."""

import math
from functools import singledispatchmethod

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.export.c import kernels
from pocketrl.export.c.program import Op, Program, Span
from pocketrl.policy import Policy
from pocketrl.policy.encoder import Encoder
from pocketrl.policy.layers import (
    Conv,
    Dense,
    Dueling,
    Flatten,
    Foreground,
    Layer,
    LayerWeights,
    Patches,
    Pixels,
    Pool,
    Priced,
    Shape,
    Standardize,
)
from pocketrl.policy.recurrent import GRU
from pocketrl.policy.table import Table

COPY = kernels.Copy()
NO_CLIP = 3e38


def lower(policy: Policy) -> Program:
    inputs, builder = policy.interface.inputs, _Builder()
    if inputs.kind == "set" and policy.stack > 1:
        raise PocketError("The C runtime cannot stack sets, whose rows come and go.")
    x = encoded = Span.new(_size(inputs.encoded_shape))
    if policy.stack > 1:
        x = builder.add(kernels.Push(policy.stack), x, Span.new(policy.stack * x.size, kept=True))
    shapes = policy.network.shapes()
    for layer, weights, shape in zip(policy.layers, policy.weights, shapes, strict=False):
        x = builder.layer(layer, weights, x, shape)
    dense = {op.kernel for op in builder.ops if isinstance(op.kernel, kernels.Dense)}
    if not all(np.isfinite(array).all() for each in dense for array in (each.w, each.b)):
        raise PocketError("This policy overflows float32 when its layers are merged for C.")
    return Program(policy, tuple(builder.ops), encoded, x, builder.input_scale)


class _Builder:
    """Each layer takes the span that holds its input, of `shape`, and returns that of its output.

    A span holds one row of a set, whose count of rows is the -1 in a shape.
    """

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.input_scale = 1.0

    def add(self, kernel: kernels.Kernel, source: Span, target: Span, repeat: int = 1) -> Span:
        if source.size:
            self.ops.append(Op(kernel, source, target, repeat))
        return target

    def each_row(self, kernel: kernels.Kernel, x: Span, width: int, outputs: int) -> Span:
        repeat = x.size // width
        y = Span.new(repeat * outputs)
        self.add(kernel, x.rows(width), y.rows(outputs), repeat)
        return y

    @singledispatchmethod
    def layer(self, layer: Layer, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        raise PocketError(f"The C runtime has no layer {type(layer).__name__}.")

    @layer.register
    def _flatten(self, layer: Flatten, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        return x

    @layer.register
    def _scale(self, layer: Standardize, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        kernel = kernels.Scale(weights["mean"], weights["scale"], layer.clip)
        return self.each_row(kernel, x, shape[-1], shape[-1])

    @layer.register
    def _foreground(self, layer: Foreground, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        mean = weights["mean"].ravel()
        kernel = kernels.Scale(mean, np.full_like(mean, weights["scale"][0]), NO_CLIP)
        return self.each_row(kernel, x, len(mean), len(mean))

    @layer.register
    def _dense(self, layer: Dense, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        kernel = kernels.Dense(weights["w"], weights["b"], layer.activation)
        return self.each_row(kernel, x, shape[-1], layer.units)

    @layer.register
    def _table(self, layer: Table, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        return self.each_row(kernels.Table(layer, weights), x, shape[-1], layer.units)

    @layer.register
    def _gru(self, layer: GRU, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        width = 3 * layer.units
        state, gates = Span.new(layer.units, kept=True), Span.new(2 * width)
        self.add(kernels.Dense(weights["w"], weights["b"]), x, gates.part(0, width))
        recall = kernels.Dense(weights["state_w"], weights["state_b"])
        self.add(recall, state, gates.part(width, width))
        return self.add(kernels.Gates(), gates, state)

    @layer.register
    def _priced(self, layer: Priced, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        (_, first), (_, second) = layer.stages(weights)
        repeat, roots, width = x.size // shape[-1], 1 + layer.terms, 1 + 2 * layer.terms
        hidden, both = Span.new(repeat * layer.units), Span.new(repeat * width)
        context = x.part(roots, shape[-1] - roots, shape[-1])
        units, prices = hidden.rows(layer.units), both.part(roots, layer.terms, width)
        self.add(kernels.Dense(first["w"], first["b"], "relu"), context, units, repeat)
        self.add(kernels.Dense(second["w"], second["b"]), units, prices, repeat)
        self.add(COPY, x.part(0, roots, shape[-1]), both.part(0, roots, width), repeat)
        return self.each_row(kernels.Priced(layer.reach), both, width, 1)

    @layer.register
    def _pool(self, layer: Pool, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        if shape[0] >= 0:
            return self._linear(layer, x, shape)
        return self.add(kernels.Pool(), x, Span.new(x.size, kept=True))

    @layer.register
    def _dueling(self, layer: Dueling, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        if shape[0] >= 0:
            return self._linear(layer, x, shape)
        difference = kernels.Dense(np.array([[1], [-1]], np.float32), np.zeros(1, np.float32))
        share = self.add(difference, x.part(0, 2), Span.new(1))
        lift = self.add(kernels.Pool(), share, Span.new(1, kept=True))
        return self.add(kernels.Lift(), lift, x.part(1, 1))

    def _linear(self, layer: Layer, x: Span, shape: Shape) -> Span:
        """Apply a linear layer that has no weights. It folds into a linear layer before it."""
        before = self.ops[-1].kernel if self.ops else None
        is_whole = len(shape) == 1 and bool(self.ops) and self.ops[-1].target.size == x.size
        if is_whole and isinstance(before, kernels.Dense) and before.activation == "linear":
            folded = kernels.Dense(layer(np, {}, before.w), layer(np, {}, before.b))
            return self.add(folded, self.ops.pop().source, Span.new(len(folded.b)))
        w = layer(np, {}, np.eye(x.size, dtype=np.float32).reshape(-1, *shape)).reshape(x.size, -1)
        return self.add(kernels.Dense(w, 0 * w[0]), x, Span.new(w.shape[1]))

    @layer.register
    def _pixels(self, layer: Pixels, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        if all(isinstance(op.kernel, kernels.Push) for op in self.ops) and self.input_scale == 1:
            self.input_scale = 1 / 255
        else:
            scale = kernels.Scale(np.zeros(1, "f4"), np.full(1, 1 / 255, "f4"), NO_CLIP)
            x = self.each_row(scale, x, 1, 1)
        return x if layer.planes == 1 else self._interleave(layer, [x])

    def _interleave(self, pixels: Pixels, frames: list[Span]) -> Span:
        """Turn planes, which lie one after another in `frames`, into channels."""
        count, colours = pixels.height * pixels.width, pixels.colours
        y, each = Span.new(pixels.planes * count * colours), pixels.planes // len(frames)
        for plane in range(pixels.planes):
            source = frames[plane // each].part(plane % each * count * colours, colours, colours)
            self.add(COPY, source, y.part(plane * colours, colours, pixels.planes * colours), count)
        return y

    @layer.register
    def _conv(self, layer: Conv, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        """Gather the patches of one row of outputs at a time, which keeps the work area small."""
        (_, width, channels), (rows, columns, units) = shape, layer.output_shape(shape)
        step, cells, line = layer.stride, layer.kernel // layer.stride, layer.kernel * channels
        w = weights["w"].reshape(cells, cells, step, -1).swapaxes(1, 2).reshape(-1, units)
        kernel = kernels.Dense(w, weights["b"], layer.activation)
        patches, y = Span.new(columns * len(w)), Span.new(rows * columns * units)
        for row in range(rows):
            for down in range(layer.kernel):
                source = x.part((row * step + down) * width * channels, line, step * channels)
                self.add(COPY, source, patches.part(down * line, line, len(w)), columns)
            self.add(
                kernel, patches.rows(len(w)), y.part(row * columns * units, units, units), columns
            )
        return y

    @layer.register
    def _patches(self, layer: Patches, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        return self.layer(*layer.as_conv(weights), x, shape)

    @layer.register
    def _encoder(self, layer: Encoder, weights: LayerWeights, x: Span, shape: Shape) -> Span:
        first, last, width = layer.first, layer.last(shape), shape[-1]
        frames = x.size // width
        images = [x.part(k * width + first, last - first) for k in range(frames)]
        code = self._interleave(layer.pixels, images)
        for index, own, entering in layer.stages():
            code = self.layer(own, layer.own(weights, index), code, entering)
        narrow, after = layer.output_shape(shape)[-1], width - last
        y = Span.new(frames * narrow)
        self.add(COPY, x.part(0, first, width), y.part(0, first, narrow), frames)
        self.add(COPY, code, y.part(first, code.size, narrow), frames)
        self.add(COPY, x.part(last, after, width), y.part(narrow - after, after, narrow), frames)
        return y


def _size(shape: Shape) -> int:
    return abs(math.prod(shape))
