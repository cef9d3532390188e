"""Frames as an animated GIF. This needs no display."""

import math
import os
from pathlib import Path

import numpy as np
from PIL import Image

from pocketrl.base.errors import PocketError

MOST_FPS = 25  # browsers slow down GIFs that run much faster
MOST_FRAMES = 750
TICK_MS, LAST_FRAME_MS = 10, 1500


class Clip:
    """Collects an episode's frames, shrunk to fit `side`.

    Its size is bounded: past half a minute, it drops every other frame and so plays faster.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float, side: int = 480) -> None:
        self.path, self.side = Path(path), side
        if self.path.suffix.lower() != ".gif":
            raise PocketError(f"A clip is a GIF, so name it {self.path.stem}.gif, not {path}.")
        self._first_stride = math.ceil(fps / MOST_FPS)
        self._milliseconds = TICK_MS * round(1000 * self._first_stride / fps / TICK_MS)
        self.clear()

    def clear(self) -> None:
        self._images: list[Image.Image] = []
        self._seen, self._stride = 0, self._first_stride
        self._last: np.ndarray | None = None

    @property
    def speed(self) -> int:
        """How many times faster than the game the clip plays."""
        return self._stride // self._first_stride

    def add(self, frame: np.ndarray) -> None:
        """Add an RGB frame. The newest is held back, because the last always shows."""
        if self._last is not None:
            if self._seen % self._stride == 0:
                self._images.append(self._shrunk(self._last))
            self._seen += 1
        if len(self._images) > MOST_FRAMES:
            self._images, self._stride = self._images[::2], 2 * self._stride
        self._last = np.array(frame)

    def save(self) -> None:
        if self._last is None:
            raise PocketError(f"There are no frames to write to {self.path}.")
        first, *rest = *self._images, self._shrunk(self._last)
        durations = [self._milliseconds] * len(rest) + [LAST_FRAME_MS]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        first.save(
            self.path,
            save_all=True,
            append_images=rest,
            loop=0,
            duration=durations if rest else LAST_FRAME_MS,
        )

    def _shrunk(self, frame: np.ndarray) -> Image.Image:
        image = Image.fromarray(frame)
        image.thumbnail((self.side, self.side), Image.Resampling.BOX)
        return image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
