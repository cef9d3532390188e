"""What a scenario is, however it was written down: devices, and jobs or a rule that draws them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pocketrl.worlds.dew.simulator.radio import BYTES_PER_MS, CHUNK, KIB, RADIOS, Radio

FULL = 10_000_000  # a full battery, in the simulator's units of charge
PERCENT = FULL // 100
MS_PER_HOUR = 3_600_000

MAX_DEVICES = 10_000
MAX_JOBS = 1_000_000
MAX_SPEED = 1e15
MAX_LINK_MBPS = 1e5
MAX_JOULES = 1e9
MAX_OPS = 1e18
MAX_MESSAGE = 10**12  # bytes
MAX_TRAFFIC = 10**15  # bytes in one job set; the simulator handles every MiB
MAX_ARRIVAL_MS = 10**14
MAX_RESERVE = 90  # percent
PAPER_OPS_LIMIT = 5_901_810_722_000

JOB = np.dtype([("arrival", "f8"), ("ops", "f8"), ("input", "f8"), ("output", "f8")])
Range = tuple[float, float]


class Curve(NamedTuple):
    """A battery running down to 0: rising times in ms, and falling charges."""

    times: np.ndarray
    charges: np.ndarray


@dataclass(frozen=True, eq=False)
class Battery:
    """How a battery drains with no job running, and with one."""

    idle: Curve
    busy: Curve


@dataclass(frozen=True, eq=False)
class OwnerLoad:
    """The share of the CPU that a device's owner takes from each of `times` (ms) on."""

    times: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()


NO_OWNER = OwnerLoad()


class Habit(NamedTuple):
    """Something that an owner does now and then: the mean ms between spells, and of one spell."""

    between: float = math.inf
    lasts: float = math.inf


NO_HABIT = Habit()


@dataclass(frozen=True)
class Device:
    """A phone or, with no `battery`, a board on mains power."""

    name: str
    speed: float  # ops a second
    battery: Battery | None = None
    joules: float = 0.0
    charge: float = 100.0  # percent, at the start
    signal: int = -50  # dBm
    owner: OwnerLoad = NO_OWNER
    link_mbps: float = 0.0  # a measured rate, in place of the signal's
    reserve: int = 0  # percent, at which a phone withdraws from the cluster
    joins_ms: float = 0.0
    leaves_ms: float = math.inf
    away: Habit = NO_HABIT
    in_use: Habit = NO_HABIT
    plugged: Habit = NO_HABIT
    use_load: float = 0.5  # the share of the CPU that the owner takes while `in_use`

    @property
    def has_habits(self) -> bool:
        habits = {self.away, self.in_use, self.plugged}
        return self.joins_ms > 0 or self.leaves_ms < math.inf or habits != {NO_HABIT}

    @property
    def radio(self) -> Radio:
        radio, kib_per_ms = RADIOS[self.signal], self.link_mbps * BYTES_PER_MS / KIB
        return radio._replace(kib_per_ms=(kib_per_ms, kib_per_ms)) if kib_per_ms else radio


@dataclass(frozen=True)
class Generator:
    """Draws jobs; the defaults are the paper's. Every range includes both its ends."""

    count: tuple[int, int] = (300, 500)
    gap_ms: Range = (30, 70)
    input: Range = (CHUNK, 500 * CHUNK)
    output: Range = (CHUNK, 500 * CHUNK)
    ops: Range | None = None  # None is the paper's rule, which goes by the input's size
    log_uniform: bool = False  # for sizes and ops
    poisson: bool = False  # gaps are exponential, with the mean of `gap_ms`
    start_ms: float = 5
    ops_limit: float = PAPER_OPS_LIMIT  # for the paper's rule
    order: int = 0  # 1 for the smallest job first, and -1 for the largest
    tail: float = 0.0  # sizes at the top of their range are e ** tail times rarer than at its foot
    clumps: int = 0  # from 2 up, the number of sizes, evenly spread through each range
    streak: float = 1.0  # the mean number of equal jobs in a row
    wave: float = 1.0  # the mean number of jobs that arrive at once, after as many gaps

    @property
    def traffic(self) -> float:
        """About the most bytes that an episode moves."""
        return self.count[1] * (sum(self.input) + sum(self.output)) / 2

    def with_count(self, least: int, most: int) -> "Generator":
        return replace(self, count=(least, most))

    def thinned(self, share: float) -> "Generator":
        """Return jobs that arrive `share` times as often."""
        return replace(self, gap_ms=(round(self.gap_ms[0] / share), round(self.gap_ms[1] / share)))


@dataclass(frozen=True, eq=False)
class JobList:
    """Fixed jobs, in the order of their file.

    With `redrawn`, each episode draws that range of jobs from them. They arrive when the listed
    ones do, with `spacing` listed jobs to each.
    """

    ids: list[str]
    jobs: np.ndarray  # of JOB
    redrawn: tuple[int, int] | None = None
    spacing: float = 1.0

    @property
    def count(self) -> tuple[int, int]:
        return self.redrawn or (len(self.ids), len(self.ids))

    @property
    def traffic(self) -> float:
        return self.count[1] * (self.jobs["input"].mean() + self.jobs["output"].mean())

    def with_count(self, least: int, most: int) -> "JobList":
        """Fewer jobs than are listed end sooner; more arrive closer together."""
        return replace(self, redrawn=(least, most), spacing=min(self.spacing, len(self.ids) / most))

    def thinned(self, share: float) -> "JobList":
        return replace(self, spacing=self.spacing / share)


@dataclass(frozen=True)
class Scenario:
    """`original` keeps the accidents of the paper's simulator, which its results depend on."""

    devices: tuple[Device, ...]
    workload: Generator | JobList
    radio_energy: bool = True
    original: bool = False
    retries: int = 0  # how often a lost job is placed again
    channel_mbps: float = math.inf  # what all links share
    size_error: float = 1.0  # the factor by which a job's stated ops and output may be off

    @property
    def foreseeable(self) -> bool:
        """Whether the ledger's forecast covers all that happens."""
        return not (self.retries or self.size_error > 1 or any(d.has_habits for d in self.devices))

    @property
    def fixed(self) -> bool:
        """Whether nothing is left to chance, so that every episode is the same."""
        listed = isinstance(self.workload, JobList) and not self.workload.redrawn
        return listed and self.size_error == 1 and not any(d.has_habits for d in self.devices)
