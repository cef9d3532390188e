"""How many cores to use."""

import os

from pocketrl.base.errors import PocketError


def cores() -> int:
    """Return how many cores to use: `POCKETRL_THREADS`, or all that this process may run on."""
    if count := os.environ.get("POCKETRL_THREADS", "").strip():
        if not count.isdecimal():
            raise PocketError(f"POCKETRL_THREADS must be a number of cores, not {count!r}.")
        return max(int(count), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
