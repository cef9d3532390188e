"""macOS, Windows and the BSDs: the battery, through psutil if it is installed."""

from typing import Any

from pocketrl.device.platforms import Absent, NoBattery, NotYet


def battery() -> float:
    return _status().percent


def charging() -> bool:
    if (plugged := _status().power_plugged) is None:
        raise NotYet("psutil cannot tell whether it is plugged in")
    return plugged


def _status() -> Any:
    try:
        import psutil
    except ModuleNotFoundError:
        raise Absent("psutil is not installed (pip install psutil)") from None
    if not hasattr(psutil, "sensors_battery"):
        raise Absent("psutil cannot read batteries on this system")
    if (status := psutil.sensors_battery()) is None:
        raise NoBattery("psutil finds no battery")
    return status
