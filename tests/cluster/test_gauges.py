"""When a device rests."""

import math
from types import SimpleNamespace

import psutil
import pytest

from pocketrl.cluster.gauges import Gauges
from pocketrl.device import platforms
from pocketrl.device.platforms import linux, termux


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(platforms, "current", lambda: "linux")
    monkeypatch.setattr(linux, "SYS", tmp_path)
    monkeypatch.setattr(psutil, "sensors_temperatures", dict, raising=False)
    monkeypatch.setattr(Gauges, "speed", lambda self: 1.0)


def test_a_device_rests_at_its_limits_and_waits_until_it_is_clear_of_them():
    gauges, states = Gauges(), []
    readings = [(20, -9), (19.9, -9), (21, -9), (22, -9), (None, 0), (None, -2), (None, -4)]
    for charge, excess in readings:
        gauges.charge, gauges.overheating = lambda c=charge: c, lambda e=excess: e
        states.append(gauges.report().resting.rpartition(" ")[2])
    assert states == ["", "low", "low", "", "hot", "hot", ""]


@pytest.mark.parametrize(
    ("said", "resting"),
    [
        ('{"percentage": 70, "plugged": "UNPLUGGED", "temperature": 30}', ""),
        ('{"percentage": 70, "plugged": "UNPLUGGED", "temperature": 46.5}', "it is hot"),
        ('{"percentage": 70, "plugged": "UNPLUGGED"}', "its battery cannot be read"),
        ('{"percentage": 70, "plugged": null}', "its battery cannot be read"),
        ("Termux:API is not yet available", "its battery cannot be read"),
        ("", "its battery cannot be read"),
    ],
)
def test_a_phone_works_only_while_it_says_that_it_is_well(monkeypatch, said, resting):
    answers = ['{"percentage": 70, "plugged": "UNPLUGGED", "temperature": 30}']
    monkeypatch.setattr(platforms, "current", lambda: "termux")
    monkeypatch.setattr(termux, "command", lambda *words: answers[-1])
    gauges = Gauges()
    assert not gauges.report().resting

    answers.append(said)
    report = gauges.report()
    assert (report.charge, report.resting.partition(" (")[0]) == (70, resting)


def test_a_phone_without_termux_api_rests_unless_its_owner_lifts_both_limits(monkeypatch):
    monkeypatch.setattr(platforms, "current", lambda: "termux")
    monkeypatch.setenv("PATH", "")
    for gauges in (Gauges(), Gauges(reserve=0), Gauges(hot=math.inf)):
        assert "termux-battery-status is not installed" in gauges.report().resting
    assert not Gauges(reserve=0, hot=math.inf).report().resting


FLOATING = {"nct6798": (123, 80, 80)}


@pytest.mark.parametrize(
    ("chips", "rests"),  # each chip's reading, `high` and `critical`, as psutil gives them
    [
        ({}, False),
        ({"cpu_thermal": (95, 110, 110)}, True),
        ({"cpu_thermal": (70, 110, 110)}, False),
        ({"coretemp": (88, 90, 100)}, False),
        ({"coretemp": (82, 80, 100)}, True),
        ({"k10temp": (86, None, None)}, True),
        ({"k10temp": (35, None, None), **FLOATING}, False),
        ({"k10temp": (90, None, None), **FLOATING}, True),
        ({"k10temp": (35, None, None), "acpitz": (127, None, None)}, False),
        ({"it8728": (127, 127, 127), **FLOATING}, False),
        ({"some_new_board": (95, 115, 115)}, True),
        ({"k10temp": (35, None, None), "nvme": (90, 65261.85, 65261.85)}, True),
        ({"BAT0": (50, 60, 60)}, True),
    ],
)
def test_which_temperatures_make_a_machine_rest(monkeypatch, chips, rests):
    readings = {
        name: [SimpleNamespace(current=current, high=high, critical=critical)]
        for name, (current, high, critical) in chips.items()
    }
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: readings)
    assert Gauges().report().resting == ("it is hot" if rests else "")
