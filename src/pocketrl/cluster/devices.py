"""The coordinator's picture of jobs, devices and their cores."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from pocketrl.cluster.tasks import Report

HOUR = 3600.0
# How long a full battery is taken to last, until it has fallen far enough to be measured.
IDLE_HOURS, BUSY_HOURS = 48.0, 4.0
MEASURABLE_FALL = 2.0  # percent
LEAST_TRIP = 0.001  # seconds
PACE = 0.2  # how far one job moves the figures of a link


@dataclass(eq=False, slots=True)
class Job:
    """Times are seconds of `perf_counter`: on Windows, `monotonic` is too coarse for a job."""

    load: Callable[[], bytes]  # returns the packed call, and is asked only when that is sent
    name: Any  # jobs of one name are alike
    cost: float | None
    input: float  # bytes
    arrival: float
    future: Future[Any] = field(default_factory=Future)
    kind: int = 0
    rank: tuple[float, ...] = ()  # the lowest is placed first; it starts with the job's burst
    losses: int = 0  # workers lost under it
    started: float = 0.0  # when its core became free for it
    computed: bool = False
    booked: tuple[float, float] = (0.0, 0.0)  # its ops and output, as the ledger was told

    def __lt__(self, other: "Job") -> bool:
        return self.rank < other.rank

    @property
    def size(self) -> float:
        return self.input if self.cost is None else self.cost


@dataclass(eq=False)
class Device:
    """A machine, whose cores share a link and a battery."""

    report: Report
    rate: float = 0.0  # bytes a second; 0 until it is measured
    latency: float = 0.02  # seconds that a job's way there and back takes, whatever its size
    cores: int = 0  # the most that have worked at once
    busy_hours: float = BUSY_HOURS
    first_charge: float | None = None
    _fall: tuple[float, float] | None = None  # a charge, and the seconds of work when it was read
    worked: float = 0.0  # seconds, over all its cores

    @property
    def idle_hours(self) -> float:
        return max(IDLE_HOURS, self.busy_hours)

    @property
    def seconds_of_work(self) -> float:
        """How long all its cores can work before the battery is down to its reserve."""
        if self.report.charge is None:
            return math.inf
        return (self.report.charge - self.report.reserve) / 100 * self.busy_hours * HOUR

    def hear(self, report: Report) -> None:
        """Take in a report, and learn how fast work drains the battery."""
        self.report, charge = report, report.charge
        if charge is None or self._fall is None or charge > self._fall[0]:
            self._fall = None if charge is None else (charge, self.worked)
            self.first_charge = self.first_charge or charge
        elif (fall := self._fall[0] - charge) >= MEASURABLE_FALL and self.worked > self._fall[1]:
            self.busy_hours = (self.worked - self._fall[1]) / self.cores / fall * 100 / HOUR

    def note_trip(self, seconds: float, size: float) -> None:
        """Take in the time that a job spent on the way, and the bytes that went with it."""
        self.rate = max(self.rate, size / max(seconds, LEAST_TRIP))
        if size / self.rate > self.latency:
            byte_time = max(seconds - self.latency, seconds / 2) / size
            self.rate = 1 / (1 / self.rate + PACE * (byte_time - 1 / self.rate))
        else:
            self.latency += PACE * (max(seconds - size / self.rate, seconds / 2) - self.latency)


@dataclass(eq=False)
class Core:
    """One thread of a Dask worker: a device to the ledger."""

    address: str
    device: Device
    sent: list[Job] = field(default_factory=list)  # handed to Dask, and not back
    queue: deque[Job] = field(default_factory=deque)  # placed here, and still ours to move

    @property
    def ahead(self) -> list[Job]:
        """The jobs that it has been sent and has yet to finish."""
        return [job for job in self.sent if not job.computed]

    @property
    def rate(self) -> float:
        """Its share of the device's link."""
        return self.device.rate / self.device.cores
