"""Checks of the values that users pass, which every room shares."""

import ipaddress
import math
import sys
from numbers import Integral, Real
from typing import cast

import numpy as np

from pocketrl.base.errors import PocketError


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, whole: bool = False
) -> float:
    """Return a finite number from `low` to `high`, or refuse it by name."""
    if not is_number(value, low, high, whole=whole):
        raise PocketError(wrong_number(name, value, low, high, whole=whole))
    return float(cast(float, value))


def count(name: str, value: object, high: float = math.inf, low: float = 1) -> int:
    """Return a whole number from `low` to `high`, or refuse it by name."""
    if not (isinstance(value, Integral) and is_number(value, low, high, whole=True)):
        raise PocketError(wrong_number(name, value, low, high, whole=True))
    return int(value)


def is_number(value: object, low: float, high: float, *, whole: bool) -> bool:
    """A truth value counts as 0 or 1, as in a reward, but is never a count."""
    if not isinstance(value, Real | np.bool_) or (whole and isinstance(value, bool | np.bool_)):
        return False
    given = cast(float, value)
    finite = abs(given) <= sys.float_info.max if isinstance(given, int) else math.isfinite(given)
    return bool(finite and low <= given <= high and not (whole and given % 1))


def wrong_number(name: str, value: object, low: float, high: float, *, whole: bool) -> str:
    """Return the sentence that refuses a value."""
    kind = "a whole number" if whole else "a number"
    if high < math.inf:
        wanted = f"{kind} from {_shown(low)} to {_shown(high)}"
    elif low > -math.inf:
        wanted = f"{kind} of at least {_shown(low)}"
    else:
        wanted = "a whole number" if whole else "a finite number"
    return f"{name} must be {wanted}, not {value!r:.60}."


def _shown(limit: float) -> str:
    return f"{limit:g}" if abs(limit) > 1e9 or limit % 1 else f"{limit:,.0f}"


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, the only one that may be reached without TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
