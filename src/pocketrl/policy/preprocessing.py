"""What is done to pictures and texts before a network sees them."""

import functools
import re
import zlib
from typing import Any

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


@functools.cache
def area_weights(before: int, after: int) -> np.ndarray:
    """Return the [after, before] matrix that gives each new pixel the mean of what it covers."""
    edges = np.arange(after + 1)[:, None] * before / after
    covered = np.diff(np.clip(edges - np.arange(before), 0, 1), axis=0)
    return (covered * after / before).astype(np.float32)


def shrink(frames: np.ndarray, source: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return pictures of shape `source`, with any leading axes, as gray bytes of `shape`."""
    down, across = area_weights(source[0], shape[0]), area_weights(source[1], shape[1]).T
    out = np.empty((*frames.shape[: -len(source)], *shape), np.uint8)
    # One at a time, a frame stays in the cache.
    for frame, small in zip(frames.reshape(-1, *source), out.reshape(-1, *shape), strict=True):
        gray = frame.astype(np.float32)
        if len(source) == 3:
            gray = (gray.reshape(-1, 3) @ LUMA).reshape(source[:2])
        small[:] = np.rint(down @ gray @ across)
    return out


def count_words(texts: Any, buckets: int) -> np.ndarray:
    """Return how often a text, or each of several, has a word that hashes to each bucket."""
    if isinstance(texts, str):
        return _counted(texts, buckets)
    return np.array([_counted(text, buckets) if isinstance(text, str) else text for text in texts])


@functools.lru_cache(4096)
def _counted(text: str, buckets: int) -> np.ndarray:
    hashes = [zlib.crc32(word.encode()) % buckets for word in re.findall(r"\w+", text.lower())]
    return np.bincount(np.array(hashes, int), minlength=buckets)
