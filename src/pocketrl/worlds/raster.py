"""The rasteriser: flat shapes in a world's own coordinates, on a frame of any size.

Colours are 0xRRGGBB, y points down, and shapes are clipped to the frame. Pass coordinates as
floats: every other mix of argument types compiles the function once more.
"""

import math
from typing import NamedTuple

import numpy as np

from pocketrl.base.kernel import kernel

THINNEST_BAR = 1.25  # pixels: at exactly one, a bar could slip between their centres
BOX, OVAL, TRAPEZIUM = 0, 1, 2
# `x` is the middle of the top edge and `half` is half its width. From there to the bottom edge,
# a trapezium's middle moves by `lean` and its half-width grows by `flare`.
SHAPE = np.dtype(
    [("kind", "i8"), *((name, "f8") for name in ("x", "y", "half", "height", "lean", "flare")),
     ("colour", "i8")]
)  # fmt: skip


class Canvas(NamedTuple):
    """A frame's bytes end to end, its shape, and the pixels to one unit of the world's view."""

    pixels: np.ndarray
    height: int
    width: int
    channels: int
    scale_x: float
    scale_y: float


@kernel
def box(canvas: Canvas, x: float, y: float, width: float, height: float, colour: int) -> None:
    """Fill a rectangle. However small, it covers a pixel."""
    _fill(canvas, BOX, x + width / 2, float(y), width / 2, float(height), 0.0, 0.0, colour)


@kernel
def disc(canvas: Canvas, x: float, y: float, radius: float, colour: int) -> None:
    """Fill a circle around (x, y). However small, it covers a pixel."""
    _fill(canvas, OVAL, float(x), float(y - radius), float(radius), 2.0 * radius, 0.0, 0.0, colour)


@kernel
def sprite(canvas: Canvas, shapes: np.ndarray, x: float, y: float, facing: float) -> None:
    """Draw an `art.picture` with its origin at (x, y), mirrored if `facing` is -1.

    Its first shape always shows. Later boxes and ovals are left out where thinner than a pixel.
    """
    for k in range(len(shapes)):
        part = shapes[k]
        fine = min(2.0 * part.half * canvas.scale_x, part.height * canvas.scale_y) < 1.0
        if k and fine and part.kind != TRAPEZIUM:  # a missing slice would split a polygon
            continue
        _fill(
            canvas,
            part.kind,
            x + facing * part.x,
            y + part.y,
            part.half,
            part.height,
            facing * part.lean,
            part.flare,
            part.colour,
        )


@kernel
def bar(
    canvas: Canvas,
    x: float,
    y: float,
    cos: float,
    sin: float,
    length: float,
    thickness: float,
    colour: int,
) -> None:
    """Fill a rectangle centred on (x, y) that runs along (cos, sin), at least a pixel thick."""
    least = THINNEST_BAR / min(canvas.scale_x, canvas.scale_y)
    along, across = max(length, least) / 2, max(thickness, least) / 2
    reach = along * abs(sin) + across * abs(cos)
    # Each pair of parallel sides bounds x on a row. Upright or level, one bound is merely far off.
    per_cos = 1.0 / math.copysign(abs(cos) + 1e-9, cos)
    per_sin = 1.0 / math.copysign(abs(sin) + 1e-9, sin)
    top, bottom = _edge((y - reach) * canvas.scale_y), _edge((y + reach) * canvas.scale_y)
    for row in range(max(top, 0), min(bottom, canvas.height)):
        down = (row + 0.5) / canvas.scale_y - y
        ends, sides = x - down * sin * per_cos, x + down * cos * per_sin
        left = max(ends - along * abs(per_cos), sides - across * abs(per_sin))
        right = min(ends + along * abs(per_cos), sides + across * abs(per_sin))
        _span(canvas, row, _edge(left * canvas.scale_x), _edge(right * canvas.scale_x), colour)


@kernel
def _edge(position: float) -> int:
    return math.floor(position + 0.5)


@kernel
def _fill(
    canvas: Canvas,
    kind: int,
    x: float,
    y: float,
    half: float,
    height: float,
    lean: float,
    flare: float,
    colour: int,
) -> None:
    top = _edge(y * canvas.scale_y)
    bottom = max(_edge((y + height) * canvas.scale_y), top + 1)
    left, right = _edge((x - half) * canvas.scale_x), _edge((x + half) * canvas.scale_x)
    per_row = 1.0 / (bottom - top)
    for row in range(max(top, 0), min(bottom, canvas.height)):
        if kind != BOX:
            depth = (row - top + 0.5) * per_row
            middle, reach = x + lean * depth, half + flare * depth
            if kind == OVAL:
                reach *= 2.0 * math.sqrt(depth * (1.0 - depth))
            left = _edge((middle - reach) * canvas.scale_x)
            right = _edge((middle + reach) * canvas.scale_x)
        _span(canvas, row, left, max(right, left + 1), colour)


@kernel
def _span(canvas: Canvas, row: int, left: int, right: int, colour: int) -> None:
    """Fill part of one row. Unsigned indices need no test for wrapping, so this is a `memset`."""
    left, right = max(left, 0), min(right, canvas.width)
    first = row * canvas.width + left
    red, green, blue = colour >> 16, (colour >> 8) & 255, colour & 255
    if canvas.channels == 1:
        for k in range(right - left):
            canvas.pixels[np.uint64(first + k)] = (77 * red + 150 * green + 29 * blue) >> 8
    else:
        for k in range(right - left):
            at = (first + k) * canvas.channels
            canvas.pixels[np.uint64(at)] = red
            canvas.pixels[np.uint64(at + 1)] = green
            canvas.pixels[np.uint64(at + 2)] = blue
