"""A policy as the runtime sees it, and a twin of the runtime that needs no compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pocketrl.export.c.kernels import Kernel
from pocketrl.policy import Policy


@dataclass(eq=False)
class Buffer:
    """`size` numbers of the work area. One that is `kept` outlasts a row and a decision."""

    size: int
    kept: bool = False
    per_word: int = 1  # 2 for 16-bit numbers


class Span(NamedTuple):
    """`size` numbers of a buffer from `first` on, and `step` further at each repeat."""

    buffer: Buffer
    size: int
    first: int = 0
    step: int = 0

    @classmethod
    def new(cls, size: int, *, kept: bool = False, per_word: int = 1) -> "Span":
        return cls(Buffer(size, kept, per_word), size)

    def part(self, first: int, size: int, step: int = 0) -> "Span":
        return Span(self.buffer, size, self.first + first, step)

    def rows(self, width: int) -> "Span":
        return self.part(0, width, width)


class Op(NamedTuple):
    kernel: Kernel
    source: Span
    target: Span
    repeat: int = 1


@dataclass(frozen=True)
class Program:
    """The encoded observation, times `input_scale`, goes into `inputs`, and `ops` run in order."""

    policy: Policy
    ops: tuple[Op, ...]
    inputs: Span
    outputs: Span
    input_scale: float = 1.0


class Runner:
    """Runs a program on batches of packed observations, all of whose episodes began with it."""

    def __init__(
        self, program: Program, watch: Callable[[Kernel, np.ndarray], None] | None = None
    ) -> None:
        self.program, self._watch = program, watch
        self._values: dict[Buffer, np.ndarray] = {}

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        program, count = self.program, len(observations)
        encoded = program.policy.interface.inputs.encode(np, observations)
        encoded = np.float32(program.input_scale) * encoded.reshape(count, -1, program.inputs.size)
        values = {buffer: value for buffer, value in self._values.items() if buffer.kept}
        self._values, values[program.inputs.buffer] = values, encoded.astype(np.float32)
        for kernel, source, target, repeat in program.ops:
            x = self._read(source, repeat)
            if x is None:
                x = np.zeros((count, 1, repeat, source.size), np.float32)
            if self._watch:
                self._watch(kernel, x)
            y = kernel(x, self._read(target, repeat))
            if target.buffer not in values:
                values[target.buffer] = np.zeros((*y.shape[:2], target.buffer.size), np.float32)
            values[target.buffer][_places(target, repeat)] = y
        outputs = values[program.outputs.buffer][_places(program.outputs, 1)]
        return outputs.reshape(count, -1).copy()

    def _read(self, span: Span, repeat: int) -> np.ndarray | None:
        value = self._values.get(span.buffer)
        return None if value is None else value[_places(span, repeat)]


def _places(span: Span, repeat: int) -> tuple:
    if repeat == 1:
        return np.s_[..., None, span.first : span.first + span.size]
    return np.s_[..., span.first + span.step * np.arange(repeat)[:, None] + np.arange(span.size)]
