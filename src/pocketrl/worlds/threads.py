"""Plain threads for kernels that release the GIL. Unlike Numba's own, they survive a fork."""

import functools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from pocketrl.base.errors import PocketError

Result = TypeVar("Result")


def cores() -> int:
    """Return how many cores to use: `POCKETRL_THREADS`, or all that this process may run on."""
    if count := os.environ.get("POCKETRL_THREADS", "").strip():
        if not count.isdecimal():
            raise PocketError(f"POCKETRL_THREADS must be a number of cores, not {count!r}.")
        return max(int(count), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _helpers(process: int) -> SimpleQueue[Callable[[], None]]:
    """Start this process's threads (a forked child has none of its parent's), and return their
    jobs. A bare queue hands work over sooner than an executor."""
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(max(cores() - 1, 1)):
        threading.Thread(target=serve, name="pocketrl", daemon=True).start()
    return jobs


def split(work: Callable[[int, int], Result], count: int, threads: int) -> list[Result]:
    """Call `work(first, last)` on `threads` even shares of `range(count)`, one of them here."""
    if threads == 1:
        return [work(0, count)]
    results: list[Any] = [None] * threads
    finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def do(share: int) -> None:
        try:
            results[share] = work(count * share // threads, count * (share + 1) // threads)
        except BaseException as error:  # raised below, once no thread still writes to the arrays
            finished.put(error)
        else:
            finished.put(None)

    for share in range(1, threads):
        _helpers(os.getpid()).put(functools.partial(do, share))
    do(0)
    for error in [finished.get() for _ in range(threads)]:
        if error:
            raise error
    return results
