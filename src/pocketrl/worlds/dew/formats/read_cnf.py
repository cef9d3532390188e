"""Scenarios in the `.cnf` files of the paper's simulator, with their node, job and trace files."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.base.sheet import TOTAL
from pocketrl.base.text import Place, read_lines
from pocketrl.worlds.dew.formats.reading import device_name, job_list, signal
from pocketrl.worlds.dew.simulator import scenario
from pocketrl.worlds.dew.simulator.models import CLUSTERS
from pocketrl.worlds.dew.simulator.scenario import (
    FULL,
    MAX_ARRIVAL_MS,
    PERCENT,
    Battery,
    Curve,
    Device,
    Generator,
    JobList,
    OwnerLoad,
    Scenario,
)

ENERGY, NODES, JOBS = "networkEnergyManagementEnable", "nodeFile", "jobsEvent"
GENERATED, SIGNAL = "dynamicJobsEvent", "wifiSignalStrength"
IDLE, BUSY, OWNER = "batteryFile", "batteryFullCpuUsageFile", "cpuFile"
ONE_LINE = (ENERGY, GENERATED, "loadBalancing", "comparator")
HEADERS = (*ONE_LINE, NODES, JOBS, IDLE, BUSY, OWNER, SIGNAL)
UNSUPPORTED = (
    "devicesStatusNotification", "batteryFullCpuScreenOnFile", "userActivity", "networkActivity",
    "link", "policy", "strategy", "condition", "GAConfiguration",
)  # fmt: skip

MAX_KNOTS = 100_000  # in one battery trace
MAX_POINTS = 2_000_000  # in all traces, with a battery's counted for each pairing of them
MOST_FIELDS, MOST_LINES = 8, 10 * scenario.MAX_DEVICES  # of a line, and of a section

Line = tuple[Place, list[str]]
Named = tuple[Place, str]  # a value, and where it stands
Locate = Callable[[str], Path]  # finds a file that a scenario names


def read_cnf(path: Path, locate: Locate | None = None) -> Scenario:
    """Read a scenario. Its scheduler is passed over: the caller names one."""
    locate = locate or functools.partial(_locate, path)
    sections = _sections(path)
    if NODES not in sections or (JOBS in sections) == (GENERATED in sections):
        raise Place(path).error(
            f"A scenario needs a ;{NODES} section, and either ;{JOBS} or ;{GENERATED}."
        )
    devices = _equip(path, locate, _nodes(*_file_of(locate, sections[NODES])), sections)
    jobs: Generator | JobList
    if JOBS in sections:
        jobs = _jobs(*_file_of(locate, sections[JOBS]))
    else:  # the file does not say how many, so take the paper's for the nearer of its clusters
        _, count = min(CLUSTERS.values(), key=lambda each: abs(sum(each[0]) - len(devices)))
        jobs = Generator(count)
    place, (energy,) = sections.get(ENERGY, [(Place(path), ["false"])])[0]
    if energy.lower() not in ("true", "false"):
        raise place.error(f";{ENERGY} must be true or false, not {energy!r}.")
    return Scenario(hash_order(devices), jobs, energy.lower() == "true", original=True)


def hash_order(devices: list[Device]) -> tuple[Device, ...]:
    """Return devices in the order of the Java hash table that the original keeps them in."""
    size = 16
    while len(devices) > 0.75 * size:
        size *= 2

    def bucket(device: Device) -> int:
        code = functools.reduce(lambda h, c: (31 * h + ord(c)) % 2**32, device.name, 0)
        return (code ^ code >> 16) % size

    return tuple(sorted(devices, key=bucket))


def _lines(path: Path, named_at: Place | None = None) -> Iterator[Line]:
    for number, text in enumerate(read_lines(path, named_at), 1):
        if (text := text.strip().rstrip(";")) and text[0] != "#":  # a spreadsheet pads with ;
            yield Place(path, number), [field.strip() for field in text.split(";", MOST_FIELDS)]


def _fields(line: Line, form: str) -> list[str]:
    place, fields = line
    if len(fields) != form.count(";") + 1:
        raise place.error(f"Expected `{form}`, but found `{';'.join(fields):.80}`.")
    return fields


def _sections(path: Path) -> dict[str, list[Line]]:
    """Return each section's lines, after a first one that holds the header's own value."""
    sections: dict[str, list[Line]] = {}
    header = None
    for place, fields in _lines(path):
        if fields[0]:
            if header is None or header in ONE_LINE:
                raise place.error(f"Expected a header such as ;{NODES}, not {fields[0]!r:.60}.")
            sections[header].append((place, fields))
            place.check_count(f"lines under ;{header}", len(sections[header]) - 1, MOST_LINES)
            continue
        header, _, value = (part.strip() for part in fields[1].partition(":"))
        if header in UNSUPPORTED:
            raise place.error(f"The section ;{header} is not supported. Remove it to go on.")
        if header not in HEADERS:
            raise place.error(unknown("header", header, HEADERS))
        sections.setdefault(header, [(place, [value])])
    return sections


def _locate(scenario_path: Path, name: str) -> Path:
    """Paths start at the working directory or, failing that, at a folder above the scenario."""
    folders = (Path(), *scenario_path.resolve().parents)
    # Unlike `Path.is_file`, this takes a name that is too long.
    return next(filter(os.path.isfile, (folder / name for folder in folders)), Path(name))


def _file_of(locate: Locate, section: list[Line]) -> tuple[Path, Place]:
    if len(section) != 2:
        raise section[0][0].error("This header must be followed by one line, the path of a file.")
    return locate(*_fields(section[1], "path")), section[1][0]


def _nodes(path: Path, named_at: Place) -> dict[str, tuple[Place, Device]]:
    nodes: dict[str, tuple[Place, Device]] = {}
    for place, fields in _lines(path, named_at):
        mains = len(fields) > 3 and fields[3].lower() == "inf"
        name, speed, *_ = fields if mains else _fields((place, fields), "name;speed;slots;%;joules")
        if device_name(place, name) in nodes:
            raise place.error(f"The device {name!r} is also on line {nodes[name][0].line}.")
        device = Device(name, place.number("The speed", speed, 1, scenario.MAX_SPEED))
        if not mains:
            charge = place.number("The start charge", fields[3], 1, 100, whole=True)
            joules = place.number("The capacity", fields[4], 1, scenario.MAX_JOULES)
            device = replace(device, charge=charge, joules=joules)
        nodes[name] = place, device
        place.check_count("devices", len(nodes), scenario.MAX_DEVICES)
    if not nodes:
        raise Place(path).error("The file lists no devices.")
    return nodes


def _equip(
    path: Path,
    locate: Locate,
    nodes: dict[str, tuple[Place, Device]],
    sections: dict[str, list[Line]],
) -> list[Device]:
    """Give each device its signal and its traces, reading each trace file once."""
    values: dict[tuple[str, str], Named] = {}
    first_mention: dict[str, Place] = {}
    for header in (IDLE, BUSY, OWNER, SIGNAL):
        for line in sections.get(header, [])[1:]:
            value, name = _fields(line, "value; device name")
            if name not in nodes:
                raise line[0].error(unknown("device", name, nodes))
            values[header, name] = line[0], value
            first_mention.setdefault(value, line[0])

    def needed(header: str, name: str) -> Named:
        if (header, name) not in values:
            raise Place(path).error(f"The device {name!r} has no line under ;{header}.")
        return values[header, name]

    points = 0

    def count(more: int) -> None:
        nonlocal points
        Place(path).check_count("points in its traces", points := points + more, MAX_POINTS)

    curve = functools.cache(lambda file: _curve(locate(file), first_mention[file]))

    @functools.cache
    def battery(idle: str, busy: str) -> Battery:
        count(len(curve(idle).times) + len(curve(busy).times))
        return Battery(curve(idle), curve(busy))

    @functools.cache
    def owner(file: str) -> OwnerLoad:
        load = _owner(locate(file), first_mention[file])
        count(len(load.times))
        return load

    devices = []
    for name, (place, device) in nodes.items():
        device = replace(device, signal=signal(*needed(SIGNAL, name)))
        if device.joules:
            curves = battery(needed(IDLE, name)[1], needed(BUSY, name)[1])
            top = min(curves.idle.charges[0], curves.busy.charges[0]) / PERCENT
            if device.charge > top:
                raise place.error(f"The start charge is above {top:g}%, where its traces begin.")
            device = replace(device, battery=curves)
            if (OWNER, name) in values:
                device = replace(device, owner=owner(values[OWNER, name][1]))
        devices.append(device)
    return devices


def _jobs(path: Path, named_at: Place) -> JobList:
    ids: list[str] = []
    rows = []
    for line in _lines(path, named_at):
        if line[1][-1] == "END_JOB_BURST" or TOTAL.fullmatch(line[1][0]):
            continue
        line[0].check_count("jobs", len(ids) + 1, scenario.MAX_JOBS)
        label, ops, arrival, *sizes = _fields(line, "id;ops;arrival ms;input bytes;output bytes")
        number = functools.partial(line[0].number, whole=True)
        ids.append(label)
        rows.append(
            (
                number("The arrival time", arrival, 1, MAX_ARRIVAL_MS),
                number("The number of ops", ops, 0, scenario.MAX_OPS),
                number("The input size", sizes[0], 1, scenario.MAX_MESSAGE),
                number("The output size", sizes[1], 1, scenario.MAX_MESSAGE),
            )
        )
    return job_list(path, ids, rows)


def _curve(path: Path, named_at: Place) -> Curve:
    times: list[float] = []
    charges: list[float] = []
    for place, fields in _lines(path, named_at):
        if fields[0] == "ADD_NODE":
            continue
        if fields[0] == "LEFT_NODE":
            fields = [*_fields((place, fields), "LEFT_NODE;time ms"), "", "0"]
        _, time, _, level = _fields((place, fields), "NEW_BATTERY_STATE_NODE;time ms;any;charge")
        charge = place.number("The charge", level, 0, FULL, whole=True)
        if charges and charge == charges[-1]:
            continue
        times.append(place.number("The time", time, 0, MAX_ARRIVAL_MS, whole=True))
        if charges and (charge > charges[-1] or times[-1] <= times[-2]):
            raise place.error("In a battery trace the time must rise and the charge must fall.")
        charges.append(charge)
        place.check_count("different charges", len(charges), MAX_KNOTS)
        if charge == 0:
            break
    if len(charges) < 2:
        raise Place(path).error("A battery trace needs at least two different charges.")
    if charges[-1] > 0:
        slope = (charges[-1] - charges[-2]) / (times[-1] - times[-2])
        times.append(times[-1] + max(-charges[-1] / slope, 1))
        charges.append(0)
    return Curve(np.array(times), np.array(charges))


def _owner(path: Path, named_at: Place) -> OwnerLoad:
    times: list[float] = []
    shares = []
    for line in _lines(path, named_at):
        _, time, _, share = _fields(line, "NEW_CPU_STATE_NODE;time ms;CPU_USAGE;fraction")
        times.append(line[0].number("The time", time, times[-1] if times else 0, MAX_ARRIVAL_MS))
        shares.append(line[0].number("The CPU usage", share, 0, 1))
        line[0].check_count("points", len(times), MAX_POINTS)
    if not times:
        raise Place(path).error(f"The trace is empty. For no load, leave it out of ;{OWNER}.")
    return OwnerLoad(tuple(times), tuple(shares))
