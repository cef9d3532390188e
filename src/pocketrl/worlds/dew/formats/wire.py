"""The original simulator's messages, and one simulation that speaks them. All is big-endian."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pocketrl.base.text import Place
from pocketrl.worlds import loop
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.dew.formats.reading import check_traffic
from pocketrl.worlds.dew.simulator import scenario as limits
from pocketrl.worlds.dew.simulator.events import COMPLETED, NONE, NOT_RETURNED, OUTCOMES, UNASSIGNED
from pocketrl.worlds.dew.simulator.scenario import Generator, Range, Scenario
from pocketrl.worlds.dew.world import make

END, DECISION = 1, 2
FIRST_ID = 101
MAX_I32, MAX_I64 = 2**31 - 1, 2**63 - 1
UNIFORM, PAPER, NO_OPS, ONE_SECOND, N_LOG_N = range(100, 105)  # the generator's modes
ONE_SECOND_OPS = 83_629_400

CODE, DEVICE_ID = struct.Struct(">i"), struct.Struct(">q")
RULE, PACE = struct.Struct(">iiqqiiiii"), struct.Struct(">qii")
HEADER, JOB, STATISTICS = struct.Struct(">ii"), struct.Struct(">qii"), struct.Struct(">iiqqf")
SHORT = np.dtype([("count", ">i4"), ("charge", ">i4"), ("owner_share", ">f8"), ("load", ">i8")])
LONG = np.dtype(
    [("id", ">i8"), ("speed", ">i8"), *SHORT.descr[:3], ("on_battery", "u1"), ("load", ">i8")]
)


def generator(rule: tuple[int, ...], pace: tuple[int, ...]) -> Generator:
    """Return the generator that a client's RULE and PACE messages describe."""
    place = Place("The client's job generator")

    def span(what: str, ends: tuple[int, ...], low: float, high: float) -> Range:
        least = place.number(f"The least {what}", ends[0], low, high)
        return least, place.number(f"The greatest {what}", ends[1], least, high)

    least, most = span("number of jobs", rule[0:2], 1, limits.MAX_JOBS)
    jobs = Generator(
        (int(least), int(most)),
        span("gap", pace[1:], 0, MAX_I32),
        span("input", rule[4:6], 1, MAX_I32),
        span("output", rule[6:8], 1, MAX_I32),
        start_ms=place.number("The start time", pace[0], 0, limits.MAX_ARRIVAL_MS),
    )
    check_traffic(place, jobs.traffic)
    mode = place.number("The mode", rule[8], UNIFORM, N_LOG_N)
    if mode == UNIFORM:
        return replace(jobs, ops=span("ops", rule[2:4], 0, limits.MAX_OPS))
    if mode in (PAPER, N_LOG_N):
        return replace(jobs, ops_limit=min(rule[3], limits.MAX_OPS) if mode == PAPER else 0)
    return replace(jobs, ops=(0, 0) if mode == NO_OPS else (ONE_SECOND_OPS, ONE_SECOND_OPS))


class _Awaited:
    """Jobs that have yet to reach one of some outcomes.

    A device's jobs do so in order, so a long backlog costs no more to watch than a short one.
    """

    def __init__(self, tasks: np.ndarray, devices: int, outcomes: tuple[int, ...]) -> None:
        self._devices, self._outcomes = tasks["device"], tasks["outcome"]
        self._is_reached = np.isin(np.arange(len(OUTCOMES)), outcomes)
        self._queues: list[deque[int]] = [deque() for _ in range(devices)]
        self._firsts = np.full(devices, NONE)

    def add(self, job: int) -> None:
        queue = self._queues[device := self._devices[job]]
        queue.append(job)
        self._firsts[device] = queue[0]

    def take(self) -> Iterator[int]:
        """Yield those that have reached it since last time."""
        has_news = (self._firsts != NONE) & self._is_reached[self._outcomes[self._firsts]]
        for device in has_news.nonzero()[0]:
            queue = self._queues[device]
            while queue and self._is_reached[self._outcomes[queue[0]]]:
                yield queue.popleft()
            self._firsts[device] = queue[0] if queue else NONE


class Simulation:
    """One copy of a scenario. Each method returns the message that the client gets next."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._batch = batch = Batch(make(scenario), 1, loop.DISABLED)
        self._episode, self._devices = batch.states.episode[0], batch.states.devices[0]
        self._tasks, self._book = batch.states.tasks[0], batch.states.ledger.book[0]
        self._shown = self._devices[list(SHORT.names or ())]
        self._alive, self._counts = self._devices["alive"], self._devices["count"]
        self._records = np.zeros(len(self._devices), SHORT)
        self._record_counts = self._records["count"]

    @property
    def over(self) -> bool:
        return bool(self._batch.copies["over"][0])

    def begin(self, seed: int) -> bytes:
        self._batch.reset([seed])
        self._unfinished = _Awaited(self._tasks, len(self._devices), (COMPLETED, NOT_RETURNED))
        self._unreturned = _Awaited(self._tasks, len(self._devices), (COMPLETED,))
        self._counted, self._mark = 0, (0, 0)
        self._completed = self._completed_ops = self._last_finish = 0
        self._rate_sum = np.float32(0)
        return self._next(first=True)

    def place(self, device_id: int) -> bytes:
        """An unknown id drops the job, as a dead device does."""
        index = device_id - FIRST_ID
        self._step(index if 0 <= index < len(self._devices) else NONE)
        return self._next(first=False)

    def end(self) -> bytes:
        arrived = self._tally() + (not self.over)
        return CODE.pack(END) + self._statistics(arrived, self._last_finish)

    def _step(self, action: int) -> None:
        self._batch.actions[0] = action
        self._batch.run(loop.STEP)

    def _next(self, *, first: bool) -> bytes:
        while not self._book["devices"] and not self.over:  # with no device, nobody is asked
            self._step(NONE)
        if self.over:
            return self.end()
        records = self._records
        records[:] = self._shown
        self._record_counts += 1
        if first:
            records = np.zeros(len(records), LONG)
            records[list(SHORT.names or ())] = self._records
            records["id"] = FIRST_ID + np.arange(len(records))
            for name in ("speed", "on_battery"):
                records[name] = self._devices["spec"][name]
        if self._book["devices"] < len(records):
            records = records[self._alive]
        placed = self._tally()
        now, ops, *sizes = map(int, self._tasks[placed].item()[:4])
        job = JOB.pack(ops, *(min(size, MAX_I32) for size in sizes))
        header = HEADER.pack(DECISION, len(records))
        return b"".join((header, records.tobytes(), job, self._statistics(placed + 1, now)))

    def _statistics(self, arrived: int, time: int) -> bytes:
        ops, time = min(self._completed_ops, MAX_I64), min(time, MAX_I64)
        return STATISTICS.pack(arrived, self._completed, ops, time, self._rate_sum)

    def _tally(self) -> int:
        """Count the jobs that have finished or come back since last time. Return those placed."""
        placed = int(self._episode["placed"])
        mark = (placed - int(self._episode["held"]), placed - int(self._counts.sum()))
        if mark == self._mark:
            return placed
        for job in range(self._counted, placed):
            if self._tasks["outcome"][job] != UNASSIGNED:
                self._unfinished.add(job)
                self._unreturned.add(job)
        self._mark, self._counted = mark, placed
        for job in sorted(self._unfinished.take(), key=lambda k: (self._tasks["finish"][k], k)):
            task = self._tasks[job]
            self._rate_sum += np.float32(task["ops"] / max(task["finish"] - task["arrival"], 1))
            self._last_finish = int(task["finish"])
        for job in self._unreturned.take():
            self._completed += 1
            self._completed_ops += int(self._tasks["ops"][job])
        return placed
