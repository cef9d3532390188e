"""`DewExecutor`: a `concurrent.futures.Executor` whose jobs a dew scheduler places."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pocketrl.base.checks import number
from pocketrl.base.errors import unknown
from pocketrl.cluster import network, recording
from pocketrl.cluster.connection import connected
from pocketrl.cluster.defaults import MAX_COST, OBJECTIVES, SILENCE, TRIES, WAIT
from pocketrl.cluster.devices import Job
from pocketrl.cluster.dispatch import EAGER_SECONDS, Dispatcher, NoWorkers, WorkersLost
from pocketrl.cluster.planner import Planner
from pocketrl.cluster.tasks import pack
from pocketrl.cluster.worker_registry import WorkerRegistry
from pocketrl.policy import PocketError, Policy

__all__ = ["DewExecutor", "NoWorkers", "WorkersLost"]

FIRST_FREE = "first-free"
GATHER_SECONDS = 0.001  # lets a loop of submissions run on, so that its jobs are seen together


_running: set["DewExecutor"] = set()


def _finish_all() -> None:
    for executor in list(_running):
        executor.shutdown()


# As the standard executors do: by `atexit`'s turn, Dask's thread pools take no more work.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]


class DewExecutor(Executor):
    """Runs functions on a Dask cluster. A job whose worker is lost runs again elsewhere.

    Args:
        cluster: The address of a Dask scheduler that is running.
        listen: Instead, be the scheduler at this address. With neither, start a local cluster.
        tls: The folder from `pocketrl dew certs`, which any address beyond loopback needs.
        cores: How many of this machine's cores work: all in a local cluster, none with `listen`.
        policy: `pretrained`, a dew policy or its file, a dew heuristic's name, or `first-free`,
            which gives the oldest job to each worker that is free.
        objective: `turnaround`, the mean time until a job is back, which is what `policy` is for;
            or `makespan`, the time until the last is, which is planned for with no policy.
        wait: The seconds with no worker to take them, after which jobs fail with `NoWorkers`.
        tries: The workers that may be lost under a job before it fails with `WorkersLost`.
        silence: The seconds without a heartbeat after which another machine counts as lost.
        training: Use only workers that have the trainers, and one thread of each.
    """

    def __init__(
        self,
        cluster: str | None = None,
        *,
        listen: str | None = None,
        tls: network.Folder | None = None,
        cores: int | None = None,
        policy: Policy | str | os.PathLike[str] = "pretrained",
        objective: str = "turnaround",
        wait: float = WAIT,
        tries: int = TRIES,
        silence: float = SILENCE,
        training: bool = False,
    ) -> None:
        for name, value, least in (("wait", wait, 0), ("tries", tries, 1), ("silence", silence, 1)):
            if not value >= least:
                raise PocketError(f"{name} must be at least {least}, not {value}.")
        if objective not in OBJECTIVES:
            raise unknown("objective", objective, OBJECTIVES)
        for_makespan = objective == "makespan"
        if for_makespan and policy != "pretrained":
            raise PocketError("A policy places jobs for turnaround. For makespan, leave it out.")
        self._planner = Planner(None, for_makespan)
        self._dispatcher = Dispatcher(self._planner, wait, tries)
        self._lock = threading.Lock()
        self._arrivals: list[Job] = []
        self._refusal: BaseException | None = None  # why no more jobs are taken
        first_free = isinstance(policy, str) and policy.lower() == FIRST_FREE
        # On one machine no link can be cut, and silence is only a job that holds the GIL.
        silence = silence if cluster or listen else math.inf
        started: Future[None] = Future()
        serving = self._serve(connected(cluster, listen, tls, cores), silence, training, started)
        self._thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
        self._thread.start()
        try:
            started.result()
            if not (first_free or for_makespan):  # Numba loads while the workers start
                from pocketrl.cluster.placement import Placer

                placer = Placer(policy)
                placer.warm_up()
                self._planner.placer = placer
        except BaseException:
            self.shutdown()
            raise
        _running.add(self)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Run `fn(*args, **kwargs)`. Its cost is learned from earlier calls of `fn`."""
        return self.submit_sized(None, fn, *args, **kwargs)

    def submit_sized(
        self, cost: float | None, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """Like `submit`, with the job's cost in any unit that holds for all calls of `fn`."""
        call = partial(fn, *args, **kwargs)
        packed = pack(call)
        name = getattr(call.func, "__code__", type(call.func))
        return self._enter(
            lambda: packed, (name, getattr(call.func, "__name__", "")), cost, len(packed)
        )

    def submit_lazily(
        self, make: Callable[[], Callable[[], Any]], kind: Hashable, cost: float | None, size: int
    ) -> Future[Any]:
        """Run the function that `make` returns, which holds about `size` bytes.

        `make` is called when the job is sent, so jobs that wait take no memory.
        """
        return self._enter(lambda: pack(make()), kind, cost, size)

    def wait_for_cores(self, count: int, timeout: float = WAIT) -> None:
        """Return once this many cores take work."""
        deadline = time.perf_counter() + timeout
        while (found := len(self._planner.cores)) < count:
            if time.perf_counter() > deadline:
                raise NoWorkers(f"After {timeout:g} s, {found} of {count} cores take work.")
            time.sleep(EAGER_SECONDS)

    def save_scenario(self, path: str | os.PathLike[str]) -> float:
        """Write the jobs so far and their devices as a dew scenario, and return their measured
        mean turnaround in seconds."""
        devices = list(self._dispatcher.registry.devices.values())
        return recording.save(Path(path), devices, self._planner.costs, self._dispatcher.history[:])

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._refusal = self._refusal or RuntimeError("The executor has been shut down.")
        self._on_loop(self._hand_over)
        self._on_loop(self._dispatcher.close, cancel_futures)
        if wait:
            self._thread.join()
            _running.discard(self)

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        """Wait for the jobs; after an exception or Ctrl-C, stop them instead."""
        if kind is not None:
            self._on_loop(self._hand_over)
            self._on_loop(self._dispatcher.fail_all, CancelledError())
        self.shutdown()

    def _enter(self, load: Callable[[], bytes], name: Any, cost: Any, size: int) -> Future[Any]:
        cost = None if cost is None else number("A job's cost", cost, 0, MAX_COST)
        job = Job(load, name, cost, float(size), time.perf_counter())
        with self._lock:
            if self._refusal:
                raise self._refusal
            self._arrivals.append(job)
            if len(self._arrivals) == 1:
                self._on_loop(self._loop.call_later, GATHER_SECONDS, self._hand_over)
        return job.future

    def _hand_over(self) -> None:
        with self._lock:
            jobs, self._arrivals = self._arrivals, []
        for job in jobs:
            self._dispatcher.add(job)

    def _on_loop(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(RuntimeError, AttributeError):  # the loop has ended, or never began
            self._loop.call_soon_threadsafe(function, *arguments)

    async def _serve(
        self, connection: Any, silence: float, training: bool, started: Future[None]
    ) -> None:
        self._loop, dispatcher = asyncio.get_running_loop(), self._dispatcher
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(connection)
                self.address: str = client.scheduler.address
                dispatcher.registry = WorkerRegistry(client, silence, training, dispatcher.muster)
                started.set_result(None)
                await dispatcher.run()
            except Exception as error:
                with self._lock:
                    self._refusal = error
                self._hand_over()
                dispatcher.fail_all(error)
                if not started.done():
                    started.set_exception(error)
