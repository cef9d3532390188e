"""Frame stacking: the last few observations of each copy of a world."""

import numpy as np

from pocketrl.base.arrays import Array, Namespace


def push_frames(stacks: Array, frames: Array, xp: Namespace = np, **keywords: object) -> Array:
    """Return [N, stack, ...] stacks, oldest frame first, with [N, ...] `frames` added.

    `keywords` are those of `concatenate`.
    """
    return xp.concatenate([stacks[:, 1:], frames[:, None]], axis=1, **keywords)


def first_frames(frames: Array, stack: int) -> Array:
    """Return the stacks that open an episode: its first frame, repeated."""
    return frames[:, None].repeat(stack, axis=1)
