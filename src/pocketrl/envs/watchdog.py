"""Notices an environment that has stopped answering."""

import _thread
import math
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from pocketrl.envs.usage import Usage

LEAST_WAIT = 10.0  # seconds
SLOWER = 10  # than the slowest call so far, before one counts as stuck
# Not Ctrl-C's signal, which a background job ignores and an app or a robot's driver may handle.
# Both of these are rarely used, and the second is for Windows.
GIVE_UP = signal.SIGURG if hasattr(signal, "SIGURG") else signal.SIGABRT


@contextmanager
def watching_for_hangs(usage: Usage, seconds: float = math.inf) -> Iterator[None]:
    """Say when a call is stuck. Once `seconds` are over too, end it with a `PocketError`."""
    deadline, finished = time.monotonic() + seconds, threading.Event()
    can_interrupt = math.isfinite(seconds) and threading.current_thread() is threading.main_thread()

    def give_up(number: int, frame: FrameType | None) -> None:
        if usage.given_up and usage.waiting_since is not None:
            raise KeyboardInterrupt  # which gets past an environment's own `except Exception`

    def watch() -> None:
        told = None
        while not finished.wait(LEAST_WAIT / 20):
            since, now = usage.waiting_since, time.monotonic()
            if since is None or now - since < max(LEAST_WAIT, SLOWER * usage.longest_wait):
                continue
            if since != told:
                told = since
                warnings.warn(
                    f"The environment has not answered for {now - since:.0f} s.", stacklevel=1
                )
            if now > deadline and can_interrupt:
                usage.given_up = True
                _interrupt()

    thread = threading.Thread(target=watch, name="pocketrl watchdog", daemon=True)
    with ExitStack() as stack:
        if can_interrupt:
            previous = signal.signal(GIVE_UP, give_up)  # None, if it was not set from Python
            stack.callback(signal.signal, GIVE_UP, previous or signal.SIG_DFL)
        thread.start()
        stack.callback(thread.join)
        stack.callback(finished.set)
        yield


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):  # which also ends a sleep or a read
        signal.pthread_kill(threading.main_thread().ident or 0, GIVE_UP)
    else:
        _thread.interrupt_main(GIVE_UP)
