"""iOS, through rubicon-objc: what a plain read gives. Location and motion come by callback, so
the host app pushes those."""

from typing import Any

from pocketrl.device.platforms import Absent, NotYet

UNKNOWN, UNPLUGGED = 0, 1  # UIDeviceBatteryState
LANDSCAPE = (3, 4)  # UIDeviceOrientation


def battery() -> float:
    return 100 * _monitored().batteryLevel


def charging() -> bool:
    return _monitored().batteryState != UNPLUGGED


def low_power() -> bool:
    return bool(_get(_get(_class("NSProcessInfo").processInfo).isLowPowerModeEnabled))


def brightness() -> float:
    return _get(_class("UIScreen").mainScreen).brightness


def volume() -> float:
    return _get(_class("AVAudioSession").sharedInstance).outputVolume


def locked() -> bool:
    return not _get(_get(_class("UIApplication").sharedApplication).isProtectedDataAvailable)


def orientation() -> bool:
    device = _get(_class("UIDevice").currentDevice)
    if not _get(device.isGeneratingDeviceOrientationNotifications):
        device.beginGeneratingDeviceOrientationNotifications()
    if device.orientation == UNKNOWN:
        raise NotYet("UIDevice does not know its orientation yet")
    return device.orientation not in LANDSCAPE


def _monitored() -> Any:
    device = _get(_class("UIDevice").currentDevice)
    device.setBatteryMonitoringEnabled(True)
    if device.batteryState == UNKNOWN:
        raise Absent("UIDevice reports no battery, as in the Simulator")
    return device


def _get(member: Any) -> Any:
    """Rubicon shows a getter as a value or as a method, by how the system's release declares it."""
    return member() if callable(member) else member


def _class(name: str) -> Any:
    try:
        from rubicon.objc import ObjCClass

        return ObjCClass(name)
    except ModuleNotFoundError:
        raise Absent("rubicon-objc is not installed") from None
    except NameError:
        raise Absent(f"the app does not link the framework that has {name}") from None
