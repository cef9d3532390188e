"""The loop of `Agent.run`."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError
from pocketrl.device.sensor import MissingSensor

log = logging.getLogger("pocketrl")

LONGEST_TRAINING = 5.0  # seconds in one go, so that `stop` is heard
SHORTEST_PERIOD = 1e-3
LONGEST_WAIT = 1.0 if sys.platform == "win32" else math.inf  # there, Ctrl-C cannot end one


class Worker(Protocol):
    def observe_once(self) -> Any: ...
    def train(self, seconds: float | None = None) -> Any: ...


def run(
    agent: Worker,
    observe_every: float,
    train_every: float,
    seconds: float | None,
    stop: threading.Event,
) -> None:
    """Keep both timers on the monotonic clock, which no change of the date can move.

    Training fills the time between observations and never delays one by more than a run. It is
    due at the start too, or an app that never runs for `train_every` would never learn.
    """
    observe_every = number("observe_every", observe_every, SHORTEST_PERIOD)
    train_every = number("train_every", train_every, SHORTEST_PERIOD)
    start = time.monotonic()
    end = math.inf if seconds is None else start + number("seconds", seconds, 0)
    observe_at, train_at, first = start, start, True
    with suppress(KeyboardInterrupt):
        while not stop.is_set() and (now := time.monotonic()) < end:
            if now >= observe_at:
                # A sensor that the machine lacks will not turn up later, so say so at once.
                _attempt(agent.observe_once, fatal=MissingSensor if first else ())
                observe_at, first = _next_turn(observe_at, observe_every), False
            if (now := time.monotonic()) >= train_at:
                budget = min(max(min(observe_at, end) - now, 0), LONGEST_TRAINING)
                done = _attempt(partial(agent.train, budget))
                if done is None or done.skipped or not done.backlog:
                    train_at = _next_turn(train_at, train_every)
                elif not done.learned:
                    stop.wait(budget)
            idle = min(observe_at, train_at, end) - time.monotonic()
            stop.wait(min(max(idle, 0), LONGEST_WAIT))
    stop.clear()


def _next_turn(turn: float, period: float) -> float:
    """Skip the turns that were missed instead of making them up in a burst."""
    return turn + period * (1 + (time.monotonic() - turn) // period)


def _attempt(work: Callable[[], Any], fatal: Any = ()) -> Any:
    try:
        return work()
    except fatal:
        raise
    except PocketError as error:
        log.error("%s", error)
        return None
