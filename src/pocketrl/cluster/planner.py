"""Keeps a queue for each core, and says which jobs to send when. It knows nothing of Dask.

Jobs are placed as they arrive, as in the simulator, but they wait here and not on the workers. So
when a core runs dry, a device comes or goes, or costs prove different, they are placed again.
For turnaround, the smallest of the jobs that arrive together goes first, and none is overtaken by a
later burst. For makespan, the largest of all goes first.
"""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from pocketrl.cluster import makespan
from pocketrl.cluster.costs import Costs
from pocketrl.cluster.devices import Core, Job

if TYPE_CHECKING:
    from pocketrl.cluster.placement import Placer

WINDOW = 32  # jobs for each core that are placed at a time, which bounds the work of a new plan
PLANNING_SHARE = 0.1  # of the coordinator's time, at most, goes into new plans
REPLAN_SECONDS, LOOK_SECONDS = 1.0, 0.04
RECALLED = 32  # earlier jobs that a new ledger is told of, so that it knows the stream
BURST_GAP, BURST_SECONDS = 0.025, 0.25  # between the jobs of a burst, and from its first to last
LIKE_BYTES = 4096  # inputs that differ by less say nothing of which job is smaller
MOST_AHEAD = 16
STALLED_SECONDS = 0.2  # past a job's expected end, after which the jobs behind it are stranded
EARLY = 3.0  # a job is sent once its start is this many trips away, and known that closely


class Planner:
    """It plans `for_makespan` itself. Otherwise the `placer` chooses or, with none, each free core
    takes the oldest job."""

    def __init__(self, placer: "Placer | None", for_makespan: bool = False) -> None:
        self.placer, self.for_makespan, self.costs = placer, for_makespan, Costs()
        self.cores: list[Core] = []  # those that take work
        self.backlog: list[Job] = []  # a heap of those not placed yet
        self._burst = self._last_arrival = -BURST_SECONDS
        self._count = itertools.count()
        self._numbers: dict[Core, int] = {}
        self._queued = 0
        self._touched: dict[Core, None] = {}  # cores that may have room for a job
        self._recent: deque[tuple[float, int, float, float]] = deque(maxlen=RECALLED)
        self._looked_at = self._planned_at = self._may_plan_at = 0.0
        self._outdated = True

    def add(self, job: Job) -> None:
        job.kind = self.costs.kind_of(job.name, job.cost)
        if job.arrival > min(self._last_arrival + BURST_GAP, self._burst + BURST_SECONDS):
            self._burst = job.arrival
        self._last_arrival = job.arrival
        size = job.input // LIKE_BYTES if job.cost is None else job.cost
        turn = (0.0, -size) if self.for_makespan else (self._burst, job.kind, size)
        job.rank = (*turn, next(self._count))
        heapq.heappush(self.backlog, job)

    def put_back(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            heapq.heappush(self.backlog, job)

    def take_back(self, job: Job) -> None:
        """Place again a job that was recalled from its worker."""
        self.put_back([job])
        self._outdated = True

    def drop_all(self) -> list[Job]:
        """Forget and return the jobs that have not been sent."""
        self._withdraw()
        waiting, self.backlog, self._outdated = self.backlog, [], True
        return waiting

    def set_cores(self, cores: list[Core]) -> None:
        if cores != self.cores:
            self._withdraw()
            self.cores, self._numbers = cores, {core: k for k, core in enumerate(cores)}
            self._outdated = True

    def note_computed(self, core: Core, job: Job, now: float) -> None:
        job.computed, self._touched[core] = True, None
        for following in core.ahead[:1]:
            following.started = now

    def note_back(self, core: Core, job: Job, now: float) -> None:
        core.sent.remove(job)
        self._touched[core] = None
        if self.placer and core in self._numbers and not self._outdated:
            self.placer.note_result(self._numbers[core], now, *job.booked)

    def due(self, now: float) -> Iterator[tuple[Core, Job]]:
        """Place what is waiting, and yield the jobs to send now, each with its core."""
        if self.cores and (self.backlog or self._queued):
            self._plan(now)
        if now >= self._looked_at + LOOK_SECONDS:  # room also comes as jobs near their end
            self._looked_at, self._touched = now, dict.fromkeys(self.cores)
        touched, self._touched = self._touched, {}
        for core in touched:
            while core.queue and self._has_room(core, core.queue[0], now):
                job = core.queue.popleft()
                self._queued -= 1
                job.started, job.computed = now, False
                core.sent.append(job)
                self._recent.append((job.arrival, job.kind, job.size, job.input))
                yield core, job

    def speed(self, core: Core) -> float:
        return self.costs.speeds[core.device.report.device]

    def has_idle_core(self) -> bool:
        return any(not core.queue and not core.ahead for core in self.cores)

    def is_stalled(self, core: Core, now: float) -> bool:
        """Say whether a core's job has run well past the time that it should have taken."""
        return self._replans and self._lateness(core, core.ahead[0], now) > STALLED_SECONDS

    @property
    def _replans(self) -> bool:
        """The paper's heuristics stand by their choices."""
        return self.for_makespan or bool(self.placer and self.placer.forecasts)

    def _share_out(self) -> None:
        for core in sorted(self.cores, key=self.speed, reverse=True):
            if self.backlog and not (core.sent or core.queue):
                self._enqueue(core, heapq.heappop(self.backlog))

    def _enqueue(self, core: Core, job: Job) -> None:
        core.queue.append(job)
        self._queued += 1
        self._touched[core] = None

    def _withdraw(self) -> None:
        self.put_back(itertools.chain.from_iterable(core.queue for core in self.cores))
        for core in self.cores:
            core.queue.clear()
        self._queued = 0

    def _plan(self, now: float) -> None:
        began = time.perf_counter()
        anew = self._outdated or (now >= self._may_plan_at and self._worth_planning(now))
        if self.placer:
            if anew:
                self._start_over(self.placer, now)
            while self.backlog and self._queued < WINDOW * len(self.cores):
                job = heapq.heappop(self.backlog)
                self._enqueue(self.cores[self.placer.place(now, *self._book(job))], job)
        elif not self.for_makespan:
            self._share_out()
        elif anew:
            self._plan_makespan(now)
        if anew:
            spent = time.perf_counter() - began
            self._planned_at, self._may_plan_at = now, now + spent / PLANNING_SHARE

    def _worth_planning(self, now: float) -> bool:
        if not self._replans:
            return False
        if now >= self._planned_at + REPLAN_SECONDS or (self.costs.stale and not self._queued):
            return True
        if self.for_makespan and self.backlog:  # which only a new plan draws on
            return not all(core.queue for core in self.cores)
        return self.has_idle_core()

    def _plan_makespan(self, now: float) -> None:
        """Share the largest waiting jobs out anew, on what is known now."""
        self._withdraw()
        if self.costs.stale:
            self.costs.refit()
        count = min(len(self.backlog), WINDOW * len(self.cores))
        jobs = [heapq.heappop(self.backlog) for _ in range(count)]
        work = np.zeros(count, makespan.JOB)
        for number, job in enumerate(jobs):
            kind = self.costs.kinds[job.kind]
            work[number] = kind.ops(job.size), job.input + kind.output
        cores = np.array([self._describe(core, now) for core in self.cores], makespan.CORE)
        for job_number, core_number in makespan.plan(work, cores, improve=not self.backlog):
            self._enqueue(self.cores[core_number], jobs[job_number])
        self._outdated = False

    def _describe(self, core: Core, now: float) -> tuple[float, ...]:
        """Return a core as `makespan.CORE` has it."""
        busy = sum(self._seconds_left(core, job, now) for job in core.ahead)
        return self.speed(core), core.rate, core.device.latency, busy, core.device.seconds_of_work

    def _start_over(self, placer: "Placer", now: float) -> None:
        """Open a new ledger, on what is known now, with the jobs that cannot be moved."""
        self._withdraw()
        if self.costs.stale:
            self.costs.refit()
        placer.open(now, self.cores, [self.speed(core) for core in self.cores])
        for arrival, number, size, size_in in self._recent:
            kind = self.costs.kinds[number]
            placer.recall(arrival, kind.ops(size), size_in, kind.output)
        for number, core in enumerate(self.cores):
            for job in core.sent:
                ops = 0.0 if job.computed else self._seconds_left(core, job, now) * self.speed(core)
                job.booked = (ops, self.costs.kinds[job.kind].output)
                placer.keep(number, now, *job.booked)
        self._outdated = False

    def _book(self, job: Job) -> tuple[float, float, float, float]:
        kind = self.costs.kinds[job.kind]
        job.booked = (kind.ops(job.size), kind.output)
        return job.arrival, job.booked[0], job.input, kind.output

    def _seconds_left(self, core: Core, job: Job, now: float) -> float:
        """The less a job's cost is known, the less the time it has run says of what is left."""
        whole, late = self._seconds(core, job), self._lateness(core, job, now)
        doubt = whole * self.costs.kinds[job.kind].spread
        return min(whole, -late) if late < -doubt else max(late, doubt)

    def _seconds(self, core: Core, job: Job) -> float:
        return self.costs.kinds[job.kind].ops(job.size) / self.speed(core)

    def _lateness(self, core: Core, job: Job, now: float) -> float:
        """Return the seconds by which a sent job has outlasted its forecast; below 0 until then."""
        spent = now - job.started if job is core.ahead[0] else 0.0
        return spent - core.device.latency - job.input / core.rate - self._seconds(core, job)

    def _has_room(self, core: Core, job: Job, now: float) -> bool:
        """Sending early hides the trip, but the job cannot be moved any more."""
        if not (ahead := core.ahead):
            return not (core.sent and (job.losses or core.sent[0].losses))
        if job.losses or ahead[0].losses or len(ahead) >= MOST_AHEAD:
            return False  # a job that may kill its worker goes alone, so that no other is blamed
        if self.is_stalled(core, now):
            return False
        left = [self._seconds_left(core, each, now) for each in ahead]
        doubt = sum(self.costs.kinds[j.kind].spread * s for j, s in zip(ahead, left, strict=True))
        until_free = sum(left) + sum(each.input for each in ahead[1:]) / core.rate
        trip = core.device.latency + job.input / core.rate
        return doubt < EARLY * trip and until_free < EARLY * trip + 2 * LOOK_SECONDS
