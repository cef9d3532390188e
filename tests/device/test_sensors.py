import json
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from pocketrl import PocketError
from pocketrl.device import MissingSensor, Sensor, SensorError, platforms, sensors
from pocketrl.device.platforms import linux, termux
from pocketrl.device.reader import Reader
from tests.cluster.helpers import ended, until


def read(*wanted, now=0.0, **given):
    reader = Reader(wanted)
    return reader.state(reader.observe(now, given))


def test_the_clock_sensors_agree():
    now = time.mktime((2031, 3, 9, 17, 45, 8, 0, 0, -1))
    wanted = sensors.hour, sensors.minute, sensors.second, sensors.clock, sensors.date
    assert list(read(*wanted, now=now).values()) == [17, 45, 8, (17, 45, 8), (2031, 3, 9)]


def test_a_source_is_read_once_however_many_derive_from_it():
    readings = iter(["21500", "99999"])
    raw = Sensor(
        "celsius", lambda: next(readings), preprocess=lambda t: int(t) / 1000, low=0, high=40
    )
    feel = raw.derive("feel", lambda c: "warm" if c > 20 else "cold", categories=["cold", "warm"])
    assert read(feel, raw) == {"feel": "warm", "celsius": 21.5}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), None, "20", [1, 2], 1j])
def test_an_unusable_reading_names_its_sensor(value):
    with pytest.raises(SensorError, match="'probe' gave"):
        read(Sensor("probe", lambda: value, low=0, high=1))


def test_a_reading_outside_its_categories_is_refused():
    with pytest.raises(SensorError, match="from 0 to 23"):
        read(sensors.hour, hour=24)


def test_a_sensor_must_say_how_to_encode_it():
    with pytest.raises(PocketError, match="either low= and high=, or categories="):
        Sensor("probe", float)


def test_a_hung_sensor_times_out_and_its_late_answer_is_never_used():
    release, answers = threading.Event(), iter([lambda: release.wait() and 1, lambda: 2])
    sensor = Sensor("probe", lambda: next(answers)(), low=0, high=9, timeout=0.2)
    reader = Reader([sensor])
    with pytest.raises(SensorError, match=r"'probe' gave no reading in 0\.2 s"):
        reader.observe(0, {})
    release.set()
    sensor.timeout = 30
    assert reader.observe(0, {}) == [2]
    with pytest.raises(SensorError, match="'probe' failed with StopIteration"):
        reader.observe(0, {})


def test_a_pushed_value_lasts_for_its_max_age():
    reader = Reader([Sensor("steps", low=0, high=9, max_age=60)])
    with pytest.raises(MissingSensor, match=r"push\(steps="):
        reader.observe(0, {})
    reader.push({"steps": 4}, 0)
    assert reader.observe(60, {}) == [4]
    with pytest.raises(SensorError, match="61 s old"):
        reader.observe(61, {})


def pretend(monkeypatch, module, outputs):
    """Be on `module`'s platform, where only the commands in `outputs` exist."""

    def command(*words):
        found = [said for start, said in outputs.items() if " ".join(words).startswith(start)]
        if not found:
            raise platforms.Absent(f"{words[0]} is not installed")
        return found[0] if isinstance(found[0], str) else json.dumps(found[0])

    monkeypatch.setattr(platforms, "current", lambda: module.__name__.rpartition(".")[2])
    monkeypatch.setattr(module, "command", command)


def check(**expected):
    state = read(*(sensors.BUILT_IN[name] for name in expected))
    for name, value in expected.items():
        assert state[name] == pytest.approx(value, rel=1e-4), name


LAPTOP = {
    "class/power_supply/AC": {"type": "Mains", "online": 0},
    "class/power_supply/BAT0": {
        "type": "Battery",
        "capacity": 80,
        "energy_full": 30,
        "status": "Discharging",
    },
    "class/power_supply/BAT1": {
        "type": "Battery",
        "energy_now": 2,
        "energy_full": 10,
        "status": "Unknown",
    },
    "class/power_supply/mouse": {"type": "Battery", "scope": "Device", "capacity": 1},
    "class/backlight/a_raw": {"type": "raw", "brightness": 1, "max_brightness": 1000},
    "class/backlight/video0": {"type": "firmware", "brightness": 6, "max_brightness": 15},
    "firmware/acpi": {"platform_profile": "low-power"},
    "bus/iio/devices/iio:device0": {"in_pressure_input": 101.3},
    "bus/iio/devices/iio:device1": {
        **{"in_accel_x_raw": 990, "in_accel_y_raw": -10, "in_accel_z_raw": 490},
        **{"in_accel_offset": 10, "in_accel_scale": 0.00980665},
        **{f"in_anglvel_{axis}_raw": 4 for axis in "xyz"},
        **{"in_anglvel_scale": 0.5, "in_anglvel_z_scale": 0.25},
    },
}
GPS = [
    {"class": "VERSION"},
    {"class": "TPV", "mode": 3, "lat": 44.4949, "lon": 11.3426, "altMSL": 54.0, "speed": 1.5},
    {"class": "TPV", "mode": 1},
]


@pytest.mark.skipif(sys.platform == "win32", reason="sysfs names hold colons")
def test_linux_reads_a_laptop(monkeypatch, tmp_path):
    for folder, files in LAPTOP.items():
        (tmp_path / folder).mkdir(parents=True)
        for name, value in files.items():
            (tmp_path / folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(linux, "SYS", tmp_path)
    outputs = {
        "amixer": "  Front Left: Playback 26214 [40%] [on]\n",
        "loginctl show-user": "2\n",
        "loginctl show-session 2": "yes\n",
        "gpspipe": "\n".join(map(json.dumps, GPS)),
    }
    pretend(monkeypatch, linux, outputs)
    check(battery=65, charging=0, low_power=1, brightness=0.4, volume=0.4, locked=1, orientation=0)
    check(accelerometer=(1, 0, 0.5), gyroscope=(2, 2, 1), barometer=101.3)
    check(location=(44.4949, 11.3426), altitude=54, speed=1.5)
    assert Reader([sensors.hour]).on_battery(0)
    (tmp_path / "class/power_supply/AC/online").write_text("1\n")
    outputs["wpctl"] = "Volume: 0.65 [MUTED]\n"
    check(charging=1, volume=0)


def test_a_bare_machine_names_what_it_lacks_and_counts_as_powered(monkeypatch, tmp_path):
    monkeypatch.setattr(linux, "SYS", tmp_path)
    pretend(monkeypatch, linux, {})
    for name in ("battery", "brightness", "volume", "gyroscope", "location"):
        with pytest.raises(MissingSensor, match=f"no '{name}' sensor"):
            read(sensors.BUILT_IN[name])
    assert not Reader([sensors.hour]).on_battery(0)


def test_termux_reads_a_phone(monkeypatch):
    listed = ["Linear Acceleration", "lsm6 Accelerometer", "Gyro Uncalibrated", "lsm6 Gyroscope 1"]
    outputs = {
        "termux-battery-status": {"percentage": 85, "plugged": "PLUGGED_USB", "status": "FULL"},
        "termux-volume": [
            {"stream": "call", "volume": 1, "max_volume": 5},
            {"stream": "music", "volume": 6, "max_volume": 15},
        ],
        "termux-sensor -l": {"sensors": [*listed, "lps22 Pressure"]},
        "termux-sensor -s lsm6 Acc": {listed[1]: {"values": [0, 9.80665, 0]}},
        "termux-sensor -s lsm6 Gyr": {listed[3]: {"values": [0.1, 0.2, 0.3]}},
        "termux-sensor -s lps22": {"lps22 Pressure": {"values": [1013.0]}},
        "termux-location": {"latitude": 44.5, "longitude": 11.3, "altitude": 54, "speed": 2},
    }
    pretend(monkeypatch, termux, outputs)
    check(battery=85, charging=1, volume=0.4, orientation=1, accelerometer=(0, 1, 0))
    check(gyroscope=(0.1, 0.2, 0.3), barometer=101.3, location=(44.5, 11.3), altitude=54, speed=2)
    outputs["termux-location"] = {"API_ERROR": "Failed to get location"}
    for sensor, said in ((sensors.speed, "Failed to get"), (sensors.locked, "push")):
        with pytest.raises(SensorError, match=said):
            read(sensor)


def test_other_desktops_use_psutil(monkeypatch):
    status = SimpleNamespace(percent=42, power_plugged=False)
    monkeypatch.setattr(platforms, "current", lambda: "desktop")
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(sensors_battery=lambda: status))
    check(battery=42, charging=0)


def test_ios_reads_through_rubicon(monkeypatch):
    Object = SimpleNamespace
    device = Object(batteryState=0, batteryLevel=0.5, orientation=3)
    device.setBatteryMonitoringEnabled = lambda on: setattr(device, "batteryState", 2)
    device.isGeneratingDeviceOrientationNotifications = lambda: True
    classes = {
        "UIDevice": Object(currentDevice=device),
        "UIScreen": Object(mainScreen=Object(brightness=0.3)),
        "NSProcessInfo": Object(processInfo=Object(isLowPowerModeEnabled=lambda: False)),
        "AVAudioSession": Object(sharedInstance=lambda: Object(outputVolume=0.25)),
        "UIApplication": Object(sharedApplication=Object(isProtectedDataAvailable=lambda: False)),
    }
    monkeypatch.setattr(platforms, "current", lambda: "ios")
    monkeypatch.setitem(sys.modules, "rubicon.objc", Object(ObjCClass=classes.get))
    check(battery=50, charging=1, orientation=0, brightness=0.3, low_power=0, volume=0.25, locked=1)


def test_a_system_program_is_run_or_found_missing():
    assert platforms.command(sys.executable, "-c", "print(7)").strip() == "7"
    with pytest.raises(platforms.Absent, match="not installed"):
        platforms.command("no-such-program-here")


@pytest.mark.parametrize("platform", ["termux", "ios", "desktop"])
def test_a_device_that_cannot_read_its_battery_does_not_train(platform, make, monkeypatch, caplog):
    monkeypatch.setattr(platforms, "current", lambda: platform)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "psutil", None)
    agent = make(train_on_battery=False)
    for _ in range(150):
        agent.reward(agent.decide(celsius=20), 1)

    assert agent.train() == agent.train() == (0, 149, "on battery")
    assert caplog.text.count("is not installed") == 1
    agent.push(charging=True)
    assert agent.train().backlog == 0


def test_a_battery_whose_state_is_unknown_is_not_plugged_in(monkeypatch, tmp_path):
    (supply := tmp_path / "class/power_supply/BAT0").mkdir(parents=True)
    (supply / "type").write_text("Battery")
    monkeypatch.setattr(linux, "SYS", tmp_path)
    pretend(monkeypatch, linux, {})
    for status, on_battery in (("Unknown", True), ("Full", False)):
        (supply / "status").write_text(status)
        assert Reader([sensors.hour]).on_battery(0) == on_battery


def test_android_outside_termux_is_not_a_linux_machine_with_no_battery(monkeypatch):
    monkeypatch.setattr(sys, "getandroidapilevel", lambda: 24, raising=False)
    assert platforms.current() == "termux"


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_a_program_that_times_out_leaves_no_child(monkeypatch, tmp_path):
    def time_out(process, timeout):
        until(lambda: pid.exists() and pid.read_text())
        raise subprocess.TimeoutExpired("sh", timeout)

    pid = tmp_path / "pid"
    monkeypatch.setattr(subprocess.Popen, "communicate", time_out)
    with pytest.raises(SensorError, match="no answer"):
        platforms.command("sh", "-c", 'sleep 99 & echo $! > "$0"; wait', str(pid))
    until(lambda: ended(int(pid.read_text())), 20)


@pytest.mark.skipif(sys.platform == "win32", reason="sysfs names hold colons")
@pytest.mark.parametrize("name", ["mount_matrix", "in_mount_matrix", "in_accel_mount_matrix"])
def test_linux_turns_a_chip_as_it_is_mounted(monkeypatch, tmp_path, name):
    (device := tmp_path / "bus/iio/devices/iio:device0").mkdir(parents=True)
    for axis, value in zip("xyz", (platforms.STANDARD_GRAVITY, 0, 0), strict=True):
        (device / f"in_accel_{axis}_input").write_text(f"{value}")
    (device / name).write_text("0, 1, 0; -1, 0, 0; 0, 0, 1\n")
    monkeypatch.setattr(linux, "SYS", tmp_path)
    pretend(monkeypatch, linux, {})
    check(accelerometer=(0, -1, 0), orientation=1)


@pytest.mark.parametrize(
    "module, outputs",
    [
        (linux, {"gpspipe": json.dumps(GPS[2])}),
        (termux, {"termux-location": "{}"}),
        (termux, {"termux-location": {"API_ERROR": "Failed to get location"}}),
    ],
)
def test_a_sensor_that_is_not_ready_is_not_missing(monkeypatch, module, outputs):
    pretend(monkeypatch, module, outputs)
    with pytest.raises(SensorError, match="no reading yet") as raised:
        read(sensors.location)
    assert not isinstance(raised.value, MissingSensor)


def test_a_source_is_not_read_for_a_sensor_that_can_do_without_it():
    gps = Sensor("speed", lambda: 1 / 0, low=0, high=60)
    moving = gps.derive("moving", lambda speed: speed > 1, categories=2)
    assert read(moving.or_missing()).moving is None
    reader = Reader([moving])
    reader.push({"moving": 1}, 0.0)
    assert reader.observe(0.0, {}) == [1]


@pytest.mark.parametrize("reading", [["1", "ERR"], [1, [2, 3]], [1, 10**400], [1, 2j]])
@pytest.mark.parametrize("optional", [False, True])
def test_garbage_in_a_reading_is_a_sensor_error(reading, optional):
    with pytest.raises(SensorError, match="not a finite number"):
        read(Sensor("tilt", low=0, high=9, size=2, optional=optional), tilt=reading)


def test_a_sensor_may_be_named_like_a_method_of_dict():
    state = read(Sensor("clear", categories=2), Sensor("items", low=0, high=9), clear=0, items=3)
    assert state.clear == 0 and json.dumps(state) == '{"clear": 0, "items": 3.0}'


@pytest.mark.parametrize(
    "fault, on_battery", [(platforms.Absent("no Termux:API"), True), (platforms.NoBattery(), False)]
)
def test_an_optional_charging_sensor_without_a_reading(fault, on_battery, monkeypatch):
    def charging():
        raise fault

    monkeypatch.setattr(platforms, "_back_end", lambda _: SimpleNamespace(charging=charging))
    assert Reader([sensors.charging.or_missing()]).on_battery(0.0) == on_battery
