"""A program as the bytes that `flat.h` describes."""

import json
import struct
import zlib
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import FLOAT32_MAX
from pocketrl.base.errors import PocketError
from pocketrl.export.c.kernels import Kernel, Pool, floats, words
from pocketrl.export.c.program import Buffer, Program, Span
from pocketrl.policy import Actions, Interface

FORMAT_VERSION = 1
POLICY_MAGIC = b"PKRL"
SEAL = struct.Struct("<4s3I")
HEAD_BYTES, OP = 68, struct.Struct("<2H8I")
BYTES, PICKS_ROW = 1, 2
EXACT = 2**24  # up to here, a float holds every whole number


class Shape(NamedTuple):
    """What a C program is compiled for. It takes any policy of the same shape."""

    fit: int
    flags: int
    readings: int
    outputs: int
    actions: int

    @classmethod
    def of(cls, interface: Interface, frameskip: int) -> "Shape":
        """Ranges are left out of the fit, since each policy scales its own."""
        inputs, actions = interface.inputs, interface.actions
        fields = [(f.name, f.shape, list(map(float, f.origin)), f.words) for f in inputs.fields]
        meaning = [inputs.kind, fields, actions.kind, actions.names, actions.sizes, frameskip]
        flags = BYTES * (inputs.kind == "image") + PICKS_ROW * (actions.kind == "set")
        readings = sum(field.size for field in inputs.fields)
        fit = zlib.crc32(json.dumps(meaning).encode())
        return cls(fit, flags, readings, actions.outputs, actions.distribution.width)


class Flat(NamedTuple):
    data: bytes
    work: int  # the floats that it needs, and one more for each row of an observation


def sealed(magic: bytes, body: bytes) -> bytes:
    """Put the format's version, the size and a checksum before `body`."""
    return SEAL.pack(magic, FORMAT_VERSION, SEAL.size + len(body), zlib.crc32(body)) + body


def flatten(program: Program) -> Flat:
    interface, ops = program.policy.interface, program.ops
    places, memory, work = _allocate(program)

    def locate(span: Span) -> tuple[int, int, int]:
        per_word = span.buffer.per_word
        return places[span.buffer] + span.first, span.step // per_word, span.size // per_word

    codings, mask = _codings(program), interface.mask_columns
    tables = b"".join(codings) + _actions(interface.actions) + words(*mask)
    data_at = HEAD_BYTES + len(tables) + OP.size * len(ops)
    data, starts = bytearray(), dict[Kernel, int]()
    for kernel in dict.fromkeys(op.kernel for op in ops):
        own = kernel.data()
        starts[kernel] = (data_at + len(data)) // 4 if own else 0
        data += own
    listing = b"".join(
        OP.pack(kernel.kind, kernel.option, repeat, starts[kernel], *locate(x), *locate(y))
        for kernel, x, y, repeat in ops
    )
    row_ops = next((k + 1 for k, op in enumerate(ops) if isinstance(op.kernel, Pool)), len(ops))
    ends = locate(program.inputs)[0], locate(program.outputs)[0]
    counts = len(codings), len(mask), len(ops), row_ops
    shape = Shape.of(interface, program.policy.frameskip)
    head = words(*shape, work, memory, *ends, *counts)
    return Flat(sealed(POLICY_MAGIC, head + tables + listing + data), work)


def _allocate(program: Program) -> tuple[dict[Buffer, int], int, int]:
    """Return where each buffer begins, where the kept ones end, and where all do.

    The largest goes first, to the lowest place that no buffer in use at the same time has taken.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    uses = [(program.inputs,), *((op.source, op.target) for op in program.ops), (program.outputs,)]
    for time, spans in enumerate(uses):
        for buffer in (span.buffer for span in spans):
            born = lives.get(buffer, (time,))[0]
            lives[buffer] = (0, len(uses)) if buffer.kept else (born, time)
    taken: dict[Buffer, range] = {}
    for buffer in sorted(lives, key=lambda each: (not each.kept, -each.size // each.per_word)):
        (born, dead), size, first = lives[buffer], buffer.size // buffer.per_word, 0
        rivals = [
            at for each, at in taken.items() if lives[each][0] <= dead and born <= lives[each][1]
        ]
        for rival in sorted(rivals, key=lambda each: each.start):
            if rival.start < first + size:
                first = max(first, rival.stop)
        taken[buffer] = range(first, first + size)
    memory = max((at.stop for buffer, at in taken.items() if buffer.kept), default=0)
    work = max(at.stop for at in taken.values())
    return {buffer: at.start for buffer, at in taken.items()}, memory, work


def _codings(program: Program) -> list[bytes]:
    """Return an entry for each run of readings that are encoded alike."""
    inputs = program.policy.interface.inputs
    if inputs.kind == "image":
        return [words(program.inputs.size, 0) + floats(0, program.input_scale)]
    rows = np.concatenate([field.coding() for field in inputs.fields]).tolist()
    return [
        words(len(list(run)), int(categories)) + floats(offset, scale * program.input_scale)
        for (offset, scale, categories), run in groupby(rows)
    ]


def _actions(actions: Actions) -> bytes:
    if actions.kind == "continuous":
        is_whole = actions.numpy_dtype.kind != "f"
        rows = np.array([*actions.centre_and_reach, actions.low, actions.high])
        rows = rows.clip(-FLOAT32_MAX, FLOAT32_MAX)
        return b"".join(words(0, is_whole) + floats(row) for row in rows.T)
    sizes = actions.sizes or (actions.outputs,)
    firsts = actions.low or (0,) * len(sizes)
    if any(abs(first) + size > EXACT for first, size in zip(firsts, sizes, strict=True)):
        raise PocketError(f"In C an action is a float, which cannot number choices past {EXACT:,}.")
    return b"".join(
        words(size, 0) + floats(first, 1, -EXACT, EXACT)
        for first, size in zip(firsts, sizes, strict=True)
    )
