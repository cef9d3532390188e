"""Finds the GPU, and how much of its memory is free."""

import shutil
import sys

import jax

from pocketrl.base.errors import PocketError
from pocketrl.envs.gpu_memory import spare_gpu_bytes
from pocketrl.training.engines.jax.setup import start_jax


def find_gpu() -> "jax.Device":
    """Return JAX's first GPU."""
    complaint = start_jax()
    try:
        return jax.devices("cuda")[0]
    except RuntimeError:
        # With no driver at all, JAX blames whichever of its libraries first needed one.
        said = f" JAX said: {complaint}" if complaint and shutil.which("nvidia-smi") else ""
        raise PocketError(
            "A GPU was asked for, but JAX finds none. Check that `nvidia-smi` lists a card and "
            'run pip install ".[gpu]" in pocketrl\'s folder, or use --set device=cpu.' + said
        ) from None


def gpu_bytes() -> int:
    """Return the memory that a new run can have: what the card has free, within JAX's limit.

    That limit is a share of the whole card, whatever other programs hold. JAX never hands its pool
    back, so the idle part of it is free to this process alone.
    """
    stats = find_gpu().memory_stats() or {}  # JAX's `platform` allocator has no pool and no limit
    in_use = stats.get("bytes_in_use", 0)
    idle = stats.get("pool_bytes", in_use) - in_use
    return min(spare_gpu_bytes() + idle, stats.get("bytes_limit", sys.maxsize) - in_use)


def describe(why: str) -> str:
    """Say where a run trains, given `why_on_cpu`."""
    worlds = f"its worlds stepped on the CPU, as {why}" if why else "so did its worlds"
    return f"The trainer ran on the GPU ({find_gpu().device_kind}), and {worlds}."
