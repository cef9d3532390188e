"""Linux: sysfs, as the kernel's ABI documents describe it, and a few system programs."""

import json
import os
import re
from pathlib import Path

from pocketrl.device.platforms import STANDARD_GRAVITY, Absent, NoBattery, NotYet, command

SYS = Path("/sys")
GPS_REPORTS = 12  # gpsd opens with a few lines about itself and its devices


def battery() -> float:
    """Average the batteries, by the energy that each holds when full if all of them tell it."""
    batteries = _batteries()
    sizes = [float(_text(each / "energy_full") or 0) for each in batteries]
    sizes = sizes if all(sizes) else [1.0] * len(batteries)
    return sum(_percent(each) * size for each, size in zip(batteries, sizes, strict=True)) / sum(
        sizes
    )


def charging() -> bool:
    states = [_text(each / "status") for each in _batteries()]
    feeds = [_text(each / "online") for each in _supplies() if _text(each / "type") != "Battery"]
    if any(feeds):
        return any(online not in ("", "0") for online in feeds)
    if not {"Charging", "Discharging", "Full", "Not charging"}.intersection(states):
        raise NotYet("neither the battery nor a charger says whether it is plugged in")
    return "Discharging" not in states


def low_power() -> bool:
    profile = _text(SYS / "firmware/acpi/platform_profile") or command("powerprofilesctl", "get")
    return profile.strip() in ("low-power", "power-saver")


def brightness() -> float:
    screens = sorted(SYS.glob("class/backlight/*"))
    if not screens:
        raise Absent(f"{SYS}/class/backlight is empty")
    # The kernel's documents rank the kinds of control in this order, which is also the alphabet's.
    screen = min(screens, key=lambda each: _text(each / "type"))
    return float(_text(screen / "brightness")) / float(_text(screen / "max_brightness"))


def volume() -> float:
    try:
        said = command("wpctl", "get-volume", "@DEFAULT_AUDIO_SINK@")
        return 0.0 if "[MUTED]" in said else float(_find(r"Volume: ([\d.]+)", said))
    except Absent:
        said = command("amixer", "get", "Master")
        return 0.0 if "[off]" in said else float(_find(r"\[(\d+)%\]", said)) / 100


def locked() -> bool:
    # A service has no session of its own, so ask for its user's graphical one.
    session = command("loginctl", "show-user", str(os.getuid()), "-p", "Display", "--value").strip()
    if not session:
        raise NotYet("this user has no graphical session")
    return (
        command("loginctl", "show-session", session, "-p", "LockedHint", "--value").strip() == "yes"
    )


def orientation() -> bool:
    x, y, _ = accelerometer()
    return abs(y) >= abs(x)


def accelerometer() -> list[float]:
    return [value / STANDARD_GRAVITY for value in _industrial("accel", "_x", "_y", "_z")]


def gyroscope() -> list[float]:
    return _industrial("anglvel", "_x", "_y", "_z")


def barometer() -> float:
    return _industrial("pressure", "")[0]


def location() -> list[float]:
    return _fix("lat", "lon")


def altitude() -> float:
    return _fix("altMSL")[0]


def speed() -> float:
    return _fix("speed")[0]


def _text(path: Path) -> str:
    try:
        return path.read_text("ascii").strip()
    except FileNotFoundError:
        return ""


def _find(pattern: str, said: str) -> str:
    if not (match := re.search(pattern, said)):
        raise Absent(f"the mixer said {said.strip()[:60]!r}")
    return match[1]


def _supplies() -> list[Path]:
    """Return what powers the machine itself, leaving out mice, pens and the like."""
    return [p for p in sorted(SYS.glob("class/power_supply/*")) if _text(p / "scope") != "Device"]


def _batteries() -> list[Path]:
    found = [
        p for p in _supplies() if _text(p / "type") == "Battery" and _text(p / "present") != "0"
    ]
    if not found:
        raise NoBattery(f"{SYS}/class/power_supply lists no battery")
    return found


def _percent(supply: Path) -> float:
    if capacity := _text(supply / "capacity"):
        return float(capacity)
    unit = "energy" if _text(supply / "energy_now") else "charge"
    return 100 * float(_text(supply / f"{unit}_now")) / float(_text(supply / f"{unit}_full"))


def _industrial(kind: str, *axes: str) -> list[float]:
    """Read channels of the first Industrial I/O device that has them."""
    for device in sorted(SYS.glob("bus/iio/devices/iio:device*")):
        if any((device / f"in_{kind}{axes[0]}_{form}").exists() for form in ("input", "raw")):
            values = [_channel(device, kind, axis) for axis in axes]
            return _mounted(device, kind, values) if len(axes) == 3 else values
    raise Absent(f"no device in {SYS}/bus/iio has an in_{kind} channel")


def _mounted(device: Path, kind: str, values: list[float]) -> list[float]:
    """Turn a chip's own axes into the machine's, by the matrix that says how it is mounted."""
    names = f"in_{kind}_mount_matrix", "in_mount_matrix", "mount_matrix"
    if not (matrix := next(filter(None, (_text(device / name) for name in names)), "")):
        return values
    rows = (map(float, row.split(",")) for row in matrix.split(";"))
    return [sum(m * x for m, x in zip(row, values, strict=True)) for row in rows]


def _channel(device: Path, kind: str, axis: str) -> float:
    def attribute(name: str) -> str:  # of this axis, or else shared by all
        return _text(device / f"in_{kind}{axis}_{name}") or _text(device / f"in_{kind}_{name}")

    if processed := attribute("input"):
        return float(processed)
    return (float(attribute("raw")) + float(attribute("offset") or 0)) * float(
        attribute("scale") or 1
    )


def _fix(*keys: str) -> list[float]:
    lines = command("gpspipe", "-w", "-n", str(GPS_REPORTS)).splitlines()
    for report in map(json.loads, reversed(lines)):
        has_fix = report.get("class") == "TPV" and report.get("mode", 0) >= 2
        if has_fix and all(key in report for key in keys):
            return [report[key] for key in keys]
    raise NotYet(f"gpsd has no fix with {' and '.join(keys)}")
