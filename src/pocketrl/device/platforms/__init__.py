"""Where built-in sensors get their readings. Each back end has a function for each one it gives."""

import atexit
import os
import sys
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

from pocketrl.device.sensor import MissingSensor, SensorError

COMMAND_SECONDS = 25.0  # a first position fix is slow
# UIKit is read on the caller's thread; its reads never wait.
TIMEOUT = None if sys.platform == "ios" else COMMAND_SECONDS + 5
STANDARD_GRAVITY = 9.80665  # m/s2


class Absent(Exception):
    """A back end found no such hardware or program."""


class NoBattery(Absent):
    """A back end can see the machine's power supplies, and none is a battery."""


class NotYet(Exception):
    """The hardware is there, but has no reading just now."""


def current() -> str:
    """Return the name of this machine's back end."""
    if sys.platform == "ios":
        return "ios"
    # Android hides sysfs from apps, so there the Linux back end would find no battery.
    android = hasattr(sys, "getandroidapilevel") or "ANDROID_DATA" in os.environ
    if android or "TERMUX_VERSION" in os.environ or "com.termux" in sys.prefix:
        return "termux"
    return "linux" if sys.platform == "linux" else "desktop"


def read(name: str) -> Any:
    platform = current()
    try:
        function = getattr(_back_end(platform), name, None)
        if function is None:
            raise Absent(f"the {platform} back end cannot read it")
        return function()
    except NotYet as cause:
        raise SensorError(f"Sensor {name!r} has no reading yet: {cause}.") from cause
    except Absent as absent:
        raise MissingSensor(
            f"This machine has no {name!r} sensor: {absent}. Leave it out, or give its value with "
            f"agent.push({name}=...)."
        ) from absent


def has_no_battery(error: SensorError) -> bool:
    """Say whether a failed `read` shows that there is no battery, and not just no way to ask."""
    return isinstance(error.__cause__, NoBattery)


@cache
def _back_end(platform: str) -> Any:
    return import_module(f"{__name__}.{platform}")


def command(*words: str) -> str:
    """Return what a system program prints."""
    import subprocess

    try:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Absent(f"{words[0]} is not installed") from None
    # A Termux command is a script whose child does the waiting, and Android kills an app that
    # gathers too many. The exit hook is for a read on a daemon thread.
    stop = atexit.register(partial(_kill_group, process.pid))
    with process:
        try:
            stdout, stderr = process.communicate(timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise SensorError(f"{words[0]} gave no answer in {COMMAND_SECONDS:g} s.") from None
        finally:
            stop()
            atexit.unregister(stop)
    if process.returncode:
        said = (stderr or stdout).strip().partition("\n")[0].rstrip(".")
        raise Absent(f"{words[0]} failed ({said or process.returncode})")
    return stdout


def _kill_group(leader: int) -> None:
    import signal

    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
