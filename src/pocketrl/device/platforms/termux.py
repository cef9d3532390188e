"""Android, through the commands of Termux:API, which print JSON."""

import json
from typing import Any

from pocketrl.device.platforms import STANDARD_GRAVITY, Absent, NotYet, command


def battery() -> float:
    return _ask("termux-battery-status")["percentage"]


def charging() -> bool:
    return _ask("termux-battery-status")["plugged"].startswith("PLUGGED")


def battery_celsius() -> float:
    return _ask("termux-battery-status")["temperature"]


def volume() -> float:
    (music,) = (each for each in _ask("termux-volume") if each["stream"] == "music")
    return music["volume"] / music["max_volume"]


def orientation() -> bool:
    x, y, _ = accelerometer()
    return abs(y) >= abs(x)


def accelerometer() -> list[float]:
    return [value / STANDARD_GRAVITY for value in _sensor("accel")[:3]]


def gyroscope() -> list[float]:
    return _sensor("gyro")[:3]


def barometer() -> float:
    return _sensor("pressure", "barom")[0] / 10  # from hPa


def location() -> list[float]:
    fix = _ask("termux-location", "-p", "network")
    return [fix["latitude"], fix["longitude"]]


def altitude() -> float:
    return _ask("termux-location", "-p", "gps")["altitude"]  # the network gives 0 for unknown


def speed() -> float:
    return _ask("termux-location", "-p", "gps")["speed"]


def _ask(*words: str) -> Any:
    answer = json.loads(command(*words) or "{}")
    if not answer:
        raise NotYet(f"{words[0]} printed nothing")
    if isinstance(answer, dict) and (error := answer.get("API_ERROR") or answer.get("error")):
        no_fix = "failed to get location" in str(error).lower()
        raise (NotYet if no_fix else Absent)(f"{words[0]} said {error!r}")
    return answer


def _sensor(*hints: str) -> list[float]:
    """Read the plainest sensor whose name, which its maker chose, holds one of `hints`."""
    listed = _ask("termux-sensor", "-l")["sensors"]
    names = [
        name
        for name in listed
        if any(hint in name.lower() for hint in hints)
        and not any(word in name.lower() for word in ("uncal", "linear"))
    ]
    if not names:
        raise Absent(f"termux-sensor lists none with {hints[0]!r} in its name")
    (reading, *_) = _ask("termux-sensor", "-s", min(names, key=len), "-n", "1").values()
    return reading["values"]
