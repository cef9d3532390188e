"""Checks of the values that users pass, which every room shares."""

import ipaddress
import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from pocketrl.policy.errors import SHOWN, PocketError


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number from `low` to `high`, or refuse it by name."""
    if not isinstance(value, Real | np.bool_) or not math.isfinite(value):
        raise PocketError(f"{name} must be a finite number, not {value!r:.{SHOWN}}.")
    if not low <= float(value) <= high:
        span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise PocketError(f"{name} must be {span}, not {value!r}.")
    return float(value)


def count(name: str, value: Any, high: float = math.inf, low: int = 1) -> int:
    """Return a whole number from `low` to `high`, or refuse it by name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low} up" if high == math.inf else f"from {low} to {high:,}"
        raise PocketError(f"{name} must be a whole number {span}, not {value!r:.{SHOWN}}.")
    return int(value)


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, the only one that may be reached without TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
