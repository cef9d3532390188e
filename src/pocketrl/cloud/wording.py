"""Times, rewards and gains in words, for the commands and the status page."""

import time
from collections.abc import Sequence

import numpy as np

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    """Return it in its largest unit, rounded down, or nothing for less than a second."""
    return next(
        (counted(int(seconds // size), unit) for unit, size in UNITS if seconds >= size), ""
    )


def ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    return f"{passed} ago" if (passed := duration(time.time() - moment)) else "just now"


def figure(value: float, *, signed: bool = False) -> str:
    """Return at least three significant digits, with no exponent."""
    if abs(value) >= 100:
        return f"{value:{'+' * signed},.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-", sign=signed)


def gain_text(gain: Sequence[float] | None) -> str:
    if not gain:
        return "cannot tell"
    return "{} ({} to {})".format(*(figure(each, signed=True) for each in gain))
