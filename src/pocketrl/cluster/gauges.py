"""What a device says about itself: its speed, its battery, and whether it needs a rest."""

import math
import platform
import time
import uuid
from importlib.util import find_spec

from pocketrl.base.errors import WRONG_VALUES
from pocketrl.cluster import heat
from pocketrl.cluster.defaults import HOT, RESERVE
from pocketrl.cluster.tasks import Report
from pocketrl.device import platforms
from pocketrl.device.sensor import MissingSensor

PROBE_SECONDS, PROBE_ROUND = 0.1, 5000
# A device that rests goes back to work only once it is this far clear of the limit.
SPARE_PERCENT, SPARE_DEGREES = 2.0, 3.0
UNREADABLE = (OSError, *WRONG_VALUES)


class Gauges:
    """Reads this machine. A subclass may replace `speed`, `charge` and `overheating`."""

    seconds = 10.0  # between readings, which on Android each start a program

    def __init__(self, name: str | None = None, reserve: float = RESERVE, hot: float = HOT) -> None:
        self.reserve, self.hot = reserve, hot
        self._last = Report(
            uuid.uuid4().hex,
            name or platform.node(),
            reserve=reserve,
            trains=bool(find_spec("jax")),
        )

    def speed(self) -> float:
        """Return the rounds of a small loop that one core does in a second: our unit of ops.

        The time is the thread's own. A device that looked slow in a busy moment would get no jobs
        to prove otherwise, whereas one that looks too fast is soon found out.
        """
        start, done, value = time.thread_time(), 0, 1
        while (seconds := time.thread_time() - start) < PROBE_SECONDS:
            for _ in range(PROBE_ROUND):
                value = value * 31 % 65521
            done += PROBE_ROUND
        return done / seconds

    def charge(self) -> float | None:
        """Return the battery's percentage, or None on external power."""
        try:
            return None if platforms.read("charging") else float(platforms.read("battery"))
        except MissingSensor as error:
            if platforms.has_no_battery(error):
                return None
            raise

    def overheating(self) -> float:
        """Return the degrees by which the hottest part is over its limit; below 0 if none is."""
        excesses = list(heat.excesses(self.hot))
        if platforms.current() == "termux" and math.isfinite(self.hot):
            excesses.append(platforms.read("battery_celsius") - self.hot)
        return max(excesses, default=-math.inf)

    def report(self) -> Report:
        try:
            charge, resting = self._examine()
        except UNREADABLE as error:  # not knowing is no reason to go on
            hint = "; it needs the Termux:API app" if platforms.current() == "termux" else ""
            cause = str(error.__cause__ or error).rstrip(".")
            charge, resting = self._last.charge, f"its battery cannot be read ({cause}{hint})"
        speed = self._last.speed or self.speed()
        self._last = self._last._replace(speed=speed, charge=charge, resting=resting)
        return self._last

    def _examine(self) -> tuple[float | None, str]:
        """Return the charge, and the reason to rest if there is one."""
        try:
            charge = self.charge()
        except UNREADABLE:
            if self.reserve:
                raise
            charge = None  # its owner lets the battery run flat
        rested = bool(self._last.resting)
        if charge is not None and charge < self.reserve + SPARE_PERCENT * rested:
            return charge, "its battery is low"
        return charge, "it is hot" if self.overheating() >= -SPARE_DEGREES * rested else ""
