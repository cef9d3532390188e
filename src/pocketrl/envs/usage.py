"""What a run or an evaluation is doing with its environments, over all their copies."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from pocketrl.base.errors import PocketError


class Borrowed(gymnasium.Wrapper):
    def close(self) -> None:
        """Leave the environment open for its owner."""


class BorrowedBatch(VectorWrapper):
    def close(self, **kwargs: Any) -> None:
        """Leave the environment open for its owner."""


class Setup(NamedTuple):
    """Copies that are being made, tried for the first time or closed."""

    since: float
    copies: int


class Usage:
    """As a context manager, it wraps each call of an outside environment."""

    def __init__(self) -> None:
        self.single = False  # whether only one copy may be open: a robot, a serial port
        self.steps = 0  # all that copies really took, but for a compiled world's in learning
        self.waiting_since: float | None = None
        self.longest_wait = 0.0
        self.setup: Setup | None = None
        self.longest_setup = 0.0  # for one copy
        self.given_up = False  # set by a watchdog, just before it interrupts the wait
        self._held: Any = None
        self._held_options: Mapping[str, Any] = {}

    def __enter__(self) -> None:
        self.waiting_since = time.monotonic()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        waited, self.waiting_since = time.monotonic() - (self.waiting_since or 0), None
        if self.given_up and kind is KeyboardInterrupt:
            raise _unanswered(waited) from None
        self.longest_wait = max(self.longest_wait, waited)

    @contextmanager
    def in_setup(self, copies: int = 1) -> Iterator[None]:
        """Wrap the making, first trial or closing of copies, which may rightly take minutes."""
        outer, since = self.setup, time.monotonic()
        self.setup = outer or Setup(since, copies)
        try:
            yield
        except KeyboardInterrupt:
            if self.given_up:
                raise _unanswered(time.monotonic() - since) from None
            raise
        finally:
            self.setup = outer
        self.longest_setup = max(self.longest_setup, (time.monotonic() - since) / copies)

    def the_copy(self, make: Callable[[], Any], options: Mapping[str, Any]) -> Any:
        """Lend the one copy. It is closed, and made again, only for other options."""
        is_same = options.keys() == self._held_options.keys() and all(
            value is self._held_options[name] for name, value in options.items()
        )
        if self._held is None or not is_same:
            self.close()
            self._held, self._held_options = make(), options
        return (BorrowedBatch if isinstance(self._held, VectorEnv) else Borrowed)(self._held)

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            with self.in_setup():
                held.close()


def _unanswered(seconds: float) -> PocketError:
    return PocketError(
        f"The environment has not answered for {seconds:.0f} s, and the time is up. Find what it "
        "waits for. A run that has begun can be continued with --resume."
    )
