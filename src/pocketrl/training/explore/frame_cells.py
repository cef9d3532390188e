"""Cells made from frames alone, for the search.

One cell for a whole frame would multiply every place of the player by every place of all else that
moves. Here a frame is in many cells, two for each patch that differs from the first frame:
a coarse one for the shades in it, and a fine one for its exact pixels. Their number then grows with
the sum of what each object can do, as in width-based planning (Bandres et al., 2018).
"""

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.cores import cores
from pocketrl.base.kernel import kernel
from pocketrl.compiled.frames import CHUNK, differing
from pocketrl.compiled.memory import address_of
from pocketrl.compiled.random import GOLDEN, mix
from pocketrl.compiled.routine import Routine
from pocketrl.compiled.team import team
from pocketrl.training.networks import patch_side, pixels_of

FRAMES_AT_ONCE = 32  # that a thread takes


class FrameCells:
    """Fills `cells` [copies, most, 2], and `counts` with how many pairs each frame has."""

    def __init__(self, first: np.ndarray, copies: int) -> None:
        pixels = pixels_of(first.shape, stack=1)
        side = max(min(patch_side(pixels), (CHUNK - 1) // pixels.colours), 1)
        lines, line = pixels.planes * pixels.height, pixels.width * pixels.colours
        span = min(side * pixels.colours, CHUNK - 1)
        self.cells = np.zeros((copies, -(-lines // side) * -(-line // span), 2), np.int64)
        self.counts = np.zeros(copies, np.int64)
        # The first frame comes last, and is followed by room for a read to run over.
        self._frames = aligned_zeros((copies + 1 + -(-CHUNK // first.size), lines, line), np.uint8)
        self._frames[copies] = first.reshape(lines, line)
        self._find = Routine(_find, self._frames, side, span, self.cells, self.counts)

    def __call__(self, frames: np.ndarray, rows: np.ndarray) -> None:
        """Find the cells of some frames, in the first rows of the results."""
        own = self._frames[: len(rows)]
        np.take(frames.reshape(-1, *own.shape[1:]), rows, axis=0, out=own, mode="clip")
        team(cores()).share(self._find, len(rows), FRAMES_AT_ONCE)


@kernel
def _find(
    first: int,
    last: int,
    frames: np.ndarray,
    side: int,
    span: int,
    cells: np.ndarray,
    counts: np.ndarray,
) -> None:
    _, lines, line = frames.shape
    reach, reference = (CHUNK - 1) // span * span, address_of(frames[len(counts)])
    for i in range(first, last):
        counts[i], own = 0, address_of(frames[i])
        for top in range(0, lines, side):
            bottom = min(top + side, lines)
            for chunk in range(0, line, reach):
                changed, width = 0, min(reach, line - chunk)
                for at in range(top * line + chunk, bottom * line, line):
                    changed |= differing(own + at, reference + at)
                changed &= (1 << width) - 1
                left = chunk
                while changed:
                    if changed & ((1 << span) - 1):
                        patch = frames[i, top:bottom, left : min(left + span, line)]
                        coarse, fine = _describe(patch, top * line + left)
                        cells[i, counts[i], 0], cells[i, counts[i], 1] = coarse, fine
                        counts[i] += 1
                    changed, left = changed >> span, left + span


@kernel
def _describe(patch: np.ndarray, place: int) -> tuple[np.int64, np.int64]:
    shades, exact = np.uint64(0), np.uint64(place)
    for row in range(patch.shape[0]):
        for column in range(patch.shape[1]):
            shade = np.uint64(patch[row, column] >> 3)
            shades |= np.uint64(1) << shade
            exact = exact * np.uint64(33) + shade
        exact *= GOLDEN
    return np.int64(mix(shades + (np.uint64(place) << np.uint64(32)))), np.int64(mix(exact))
