"""The coordinator's loop: hands jobs to Dask, takes in results, and places lost work again."""

import asyncio
import itertools
import math
import time
import uuid
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from typing import NamedTuple

import distributed

from pocketrl.base.errors import PocketError
from pocketrl.cluster.devices import Core, Job
from pocketrl.cluster.planner import Planner
from pocketrl.cluster.recording import Finished
from pocketrl.cluster.tasks import Reply, perform, recall, unpack
from pocketrl.cluster.worker_registry import WorkerRegistry

WATCH_SECONDS, EAGER_SECONDS = 0.25, 0.03  # between looks at the workers; and when there are none
TICK_SECONDS = 0.05
MOST_RECORDED = 1_000_000


class NoWorkers(PocketError, BrokenExecutor):
    """Nothing is left that could run the job."""


class WorkersLost(PocketError):
    """Every worker that the job was tried on was lost."""


class Attempt(NamedTuple):
    core: Core
    key: str  # its name in Dask
    task: asyncio.Task[None]


class Dispatcher:
    """Everything here runs on one event loop. A job has one attempt at a time, and the result of
    one that was given up is never read, so each future is settled once."""

    registry: WorkerRegistry  # set once the client has connected

    def __init__(self, planner: Planner, wait: float, tries: int) -> None:
        self.planner, self.wait, self.tries = planner, wait, tries
        self.history: list[Finished] = []
        self.open: set[Job] = set()
        self.wake = asyncio.Event()
        self._closing = False
        self._attempts: dict[Job, Attempt] = {}
        self._recalls: dict[Core, asyncio.Task[None]] = {}
        self._manned = math.inf  # when the first worker joined
        self._order = itertools.count()
        self._prefix = f"dew-{uuid.uuid4().hex}"

    def add(self, job: Job) -> None:
        self.open.add(job)
        self.planner.add(job)
        self.wake.set()

    async def run(self) -> None:
        """Serve until closed."""
        watch = asyncio.create_task(self._watch())
        served = time.perf_counter()
        try:
            while self.open or not self._closing:
                if watch.done() or self.registry.client.status != "running":
                    cause = watch.exception() if watch.done() else None
                    raise NoWorkers("The scheduler is gone.") from cause
                now = time.perf_counter()
                self.wake.clear()
                for core, job in self.planner.due(now):
                    if _claim(job):
                        self._start(core, job)
                    else:
                        self.planner.note_back(core, job, now)
                        self.open.discard(job)
                        self.wake.set()
                self._recall_stranded(now)
                if self.planner.cores or self._attempts or not self.open:
                    served = now
                elif now - served > self.wait:
                    why = "".join(f"; {excuse}" for excuse in self.registry.excuses())
                    self.fail_all(NoWorkers(f"No worker took work for {self.wait:g} s{why}."))
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS if self.open else WATCH_SECONDS):
                        await self.wake.wait()
        finally:
            for task in (watch, *self._recalls.values()):
                task.cancel()

    def close(self, cancel: bool) -> None:
        """Stop once every job is done; with `cancel`, every job that has started."""
        if cancel:
            waiting = self.planner.drop_all()
            self.planner.put_back(job for job in waiting if not job.future.cancel())
            for job in waiting:
                if job.future.cancelled():
                    _claim(job)
                    self.open.discard(job)
        self._closing = True
        self.wake.set()

    def fail_all(self, error: BaseException) -> None:
        for job in list(self._attempts):
            self._give_up(job)
        self.planner.drop_all()
        for job in list(self.open):
            if isinstance(error, CancelledError):
                job.future.cancel()
            if _claim(job):
                job.future.set_exception(error)
        self.open.clear()
        self.wake.set()

    def muster(self) -> None:
        """Let the planner know who takes work."""
        cores = self.registry.working()
        for core in cores:
            self.planner.costs.add_device(core.device.report.device, core.device.report.speed)
        if cores != self.planner.cores:
            self._manned = min(self._manned, time.perf_counter())
            self.planner.set_cores(cores)
            self.wake.set()

    async def _watch(self) -> None:
        registry, scheduler = self.registry, self.registry.client.scheduler
        while True:
            async with asyncio.timeout(max(self.wait, registry.silence)):
                workers = (await scheduler.identity(n_workers=-1))["workers"]
            registry.update(workers, time.perf_counter())
            for job, (core, *_) in list(self._attempts.items()):
                if not registry.in_touch(core.address):
                    self._lose(job)
            self.muster()
            await asyncio.sleep(WATCH_SECONDS if self.planner.cores else EAGER_SECONDS)

    def _start(self, core: Core, job: Job) -> None:
        order = next(self._order)
        key = f"{self._prefix}-{order}"
        task = asyncio.create_task(self._attempt(core, job, key, order))
        self._attempts[job] = Attempt(core, key, task)

    def _recall_stranded(self, now: float) -> None:
        if self.planner.has_idle_core():
            for core in {attempt.core for attempt in self._attempts.values()} - {*self._recalls}:
                if len(core.ahead) > 1 and self.planner.is_stalled(core, now):
                    self._recalls[core] = asyncio.create_task(self._recall(core))

    async def _recall(self, core: Core) -> None:
        """Take back the jobs that wait on a worker. Only the worker knows which have not begun."""
        try:
            jobs = {self._attempts[job].key: job for job in core.ahead}
            with suppress(OSError, KeyError, RuntimeError):  # it left, which `_watch` deals with
                answer = await self.registry.client.run(recall, [*jobs], workers=[core.address])
                for key in answer[core.address]:
                    if (attempt := self._attempts.get(jobs[key])) and attempt.key == key:
                        self._give_up(jobs[key])
                        self.planner.take_back(jobs[key])
            await asyncio.sleep(WATCH_SECONDS)  # before it is asked again
        finally:
            del self._recalls[core]

    def _give_up(self, job: Job) -> Core:
        core, _, task = self._attempts.pop(job)
        if task is not asyncio.current_task():
            task.cancel()
        self.planner.note_back(core, job, time.perf_counter())
        self.wake.set()
        return core

    def _lose(self, job: Job) -> None:
        name = self._give_up(job).device.report.name
        job.losses += 1
        if job.losses < self.tries:
            self.planner.put_back([job])
            return
        self.open.discard(job)
        job.future.set_exception(
            WorkersLost(f"The job lost its worker on each of {job.losses} tries, last on {name}.")
        )

    async def _attempt(self, core: Core, job: Job, key: str, order: int) -> None:
        alone, sent = len(core.sent) == 1, time.perf_counter()
        try:
            reply = await self._send(core, job, key, order)
            value = unpack(reply.packed) if reply and reply.packed else None
        except Exception as error:  # its input or its result could not be loaded
            reply, value = Reply(b"-", raised=True), error
        if reply is None:
            self._lose(job)
            return
        self._give_up(job)
        now, device = time.perf_counter(), core.device
        if not reply.packed:
            device.report = device.report._replace(resting=device.report.resting or "it said so")
            self.muster()
            self.planner.put_back([job])
            return
        self.open.discard(job)
        device.worked += reply.seconds
        if reply.raised:
            job.future.set_exception(value)
            return
        output = len(reply.packed)
        if alone:
            device.note_trip(max(now - sent - reply.seconds, 0.0), job.input + output)
        if not getattr(value, "exit_code", 0):  # a failure's time says little about a job's cost
            self.planner.costs.note(device.report.device, job.kind, job.size, reply.seconds, output)
        if len(self.history) < MOST_RECORDED:
            times = (job.rank[0], sent), max(job.arrival, self._manned), now, reply.seconds
            self.history.append(Finished(*times, job.input, output, device))
        job.future.set_result(value)

    async def _send(self, core: Core, job: Job, key: str, order: int) -> Reply | None:
        """Run a job on a core's worker, and on no other. Return None if that was lost."""
        client = self.registry.client
        task = client.submit(perform, job.load(), key=key, workers=[core.address], priority=-order)
        try:
            error = await task.exception()
            if task.status == "cancelled":  # by the loss of the scheduler, which `run` reports
                await asyncio.sleep(2 * TICK_SECONDS)
                return None
            if error and not isinstance(error, distributed.KilledWorker):
                raise error
            self.planner.note_computed(core, job, time.perf_counter())
            self.wake.set()
            # The client's own gather joins requests, so one dead link would hold up the others.
            answer = await client.scheduler.gather(keys=[key])
            return Reply(*answer["data"][key]) if answer["status"] == "OK" else None
        except OSError:
            return None
        finally:
            task.release()


def _claim(job: Job) -> bool:
    """Mark a job as started, unless its caller has cancelled it."""
    return job.future.running() or job.future.set_running_or_notify_cancel()
