"""Notices an environment that has stopped answering."""

import _thread
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from pocketrl.envs.usage import Usage

LEAST_WAIT = 10.0  # seconds
LEAST_SETUP_WAIT = 300.0  # a simulator may have to boot, and a robot to drive home
SLOWER = 10  # than the slowest call so far, before one counts as stuck
# Not Ctrl-C's signal, which a background job ignores and an app or a robot's driver may handle.
# Both of these are rarely used, and the second is for Windows.
GIVE_UP = signal.SIGURG if hasattr(signal, "SIGURG") else signal.SIGABRT


@contextmanager
def watching_for_hangs(usage: Usage) -> Iterator[Callable[[float | None], None]]:
    """Say when a call is stuck.

    Yields a function that sets a limit in minutes from now. Past the limit, a stuck call is also
    ended, with a `PocketError`.
    """
    deadline, finished = math.inf, threading.Event()

    def give_up(number: int, frame: FrameType | None) -> None:
        if usage.given_up and _stuck_since(usage) is not None:
            raise KeyboardInterrupt  # which gets past an environment's own `except Exception`

    def limit_to(minutes: float | None) -> None:
        nonlocal deadline
        if minutes and threading.current_thread() is threading.main_thread():
            previous = signal.signal(GIVE_UP, give_up)  # None, if it was not set from Python
            handlers.callback(signal.signal, GIVE_UP, previous or signal.SIG_DFL)
            deadline = time.monotonic() + 60 * minutes

    def watch() -> None:
        told = None
        while not finished.wait(LEAST_WAIT / 20):
            since, now = _stuck_since(usage), time.monotonic()
            if since is None:
                continue
            if since != told:
                told = since
                warnings.warn(
                    f"The environment has not answered for {now - since:.0f} s.", stacklevel=1
                )
            if now > deadline:
                usage.given_up = True
                _interrupt()

    thread = threading.Thread(target=watch, name="pocketrl watchdog", daemon=True)
    with ExitStack() as handlers:
        thread.start()
        try:
            yield limit_to
        finally:
            finished.set()
            thread.join()


def _stuck_since(usage: Usage) -> float | None:
    """Return when the present call began, if it has taken too long."""
    since: float | None
    if setup := usage.setup:
        least = LEAST_WAIT if usage.given_up else LEAST_SETUP_WAIT
        since, patience = setup.since, max(least, SLOWER * setup.copies * usage.longest_setup)
    else:
        since, patience = usage.waiting_since, max(LEAST_WAIT, SLOWER * usage.longest_wait)
    return since if since is not None and time.monotonic() - since >= patience else None


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):  # which also ends a sleep or a read
        signal.pthread_kill(threading.main_thread().ident or 0, GIVE_UP)
    else:
        _thread.interrupt_main(GIVE_UP)
