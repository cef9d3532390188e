"""`pocketrl dew worker`: a Dask worker for each core, joined to one scheduler for good.

Dask's own nanny gives up when the scheduler goes, so here each process is simply started again.
"""

import asyncio
import gc
import json
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Status, Worker
from distributed.comm import connect, get_address_host

from pocketrl.base import checks
from pocketrl.cluster import environment, network
from pocketrl.cluster.gauges import Gauges
from pocketrl.cluster.processes import FORKS, POSIX, kill_session, kill_tree, start_fork_server
from pocketrl.cluster.tasks import METRIC, OWN_CPU, REPORT_FILE, read_report

MAX_CORES = 1024
KNOCK_SECONDS, RETRY_SECONDS, WATCH_SECONDS, JOIN_SECONDS = 3.0, 0.25, 0.25, 20.0
# There is a process for each core, so the libraries in them start no threads of their own.
ONE_THREAD = {
    **dict.fromkeys(("POCKETRL_THREADS", "PJRT_NPROC", "NUMBA_NUM_THREADS"), "1"),
    **dict.fromkeys((f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS")), "1"),
    "VECLIB_MAXIMUM_THREADS": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
}


def count_cores(cores: int | None) -> int:
    return CPU_COUNT if cores is None else checks.count("cores", cores, MAX_CORES)


def serve(
    address: str,
    tls: network.Folder | None = None,
    cores: int | None = None,
    gauges: Gauges | None = None,
    say: Callable[[str], None] = print,
) -> None:
    """Work for the scheduler at `address` until interrupted. This takes over the process."""
    where, count = network.endpoint(address, tls), count_cores(cores)
    network.quieten()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    with (
        tempfile.TemporaryDirectory(prefix="pocketrl-", ignore_cleanup_errors=True) as scratch,
        suppress(KeyboardInterrupt),
    ):
        ours = {"TMPDIR": scratch, REPORT_FILE: f"{scratch}/report.json", OWN_CPU: ""}
        os.environ.update(environment.overrides(**ONE_THREAD, **ours))
        asyncio.run(Supervisor(where, count, gauges or Gauges(), say).run())


class Supervisor:
    """Reads the gauges for all of a device's cores, and keeps a process on each."""

    def __init__(
        self, where: network.Endpoint, cores: int, gauges: Gauges, say: Callable[[str], None]
    ) -> None:
        self.where, self.cores, self.gauges, self.say = where, cores, gauges, say
        self.file = Path(os.environ[REPORT_FILE])
        self._said: dict[str, str] = {}
        self._context: Any = multiprocessing.get_context("forkserver" if FORKS else "spawn")

    async def run(self) -> None:
        start_fork_server()
        self._publish()
        async with asyncio.TaskGroup() as group:
            for cpu in _own_cpus(self.cores):
                group.create_task(self._keep_core(cpu))
            while True:
                await asyncio.sleep(self.gauges.seconds)
                await asyncio.to_thread(self._publish)

    def _tell(self, topic: str, line: str) -> None:
        if self._said.get(topic) != line:
            self._said[topic] = line
            self.say(line)

    def _publish(self) -> None:
        report = self.gauges.report()
        if report.resting or "rest" in self._said:
            self._tell("rest", f"Resting: {report.resting}." if report.resting else "Back to work.")
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(report._asdict()), "utf-8")
        with suppress(PermissionError):  # Windows, while it is being read
            partial.replace(self.file)

    async def _keep_core(self, cpu: str) -> None:
        address, keys = self.where.address, self.where.security.get_connection_args("worker")
        while True:
            try:
                knock = await connect(address, KNOCK_SECONDS, **keys)
                host = get_address_host(knock.local_address)  # the one interface to listen on
                await knock.close()
            except OSError as error:
                self._tell("link", f"Waiting for {address}: {network.explain(error)}.")
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._tell("link", f"Working for {address} on {self.cores} of this device's cores.")
            # A folder for each process, since one that is killed cannot tidy up.
            with tempfile.TemporaryDirectory(
                dir=self.file.parent, ignore_cleanup_errors=True
            ) as tmp:
                arguments = (self.where, host, {**os.environ, "TMPDIR": tmp, OWN_CPU: cpu})
                process = self._context.Process(target=_be_a_core, args=arguments)
                process.start()
                try:
                    while process.is_alive():
                        await asyncio.sleep(WATCH_SECONDS)
                finally:
                    _end_core(process.pid)
                    process.kill()
                    process.join()


def _own_cpus(cores: int) -> list[str]:
    """Name a CPU for each process. With CPUs to spare, the system knows best which are free."""
    cpus = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return list(map(str, cpus)) if len(cpus) == cores else [""] * cores


def _be_a_core(where: network.Endpoint, host: str, variables: dict[str, str]) -> None:
    """Be one Dask worker, for as long as both the scheduler and the supervisor last."""

    async def work() -> None:
        worker = await Worker(
            where.address,
            nthreads=1,
            memory_limit=0,
            security=where.security,
            host=host,
            local_directory=tempfile.tempdir,
            death_timeout=JOIN_SECONDS,
            metrics={METRIC: read_report},
            dashboard=False,
            dashboard_address=network.HTTP_ADDRESS,
        )
        supervisor = multiprocessing.parent_process()
        while worker.status == Status.running and supervisor and supervisor.is_alive():
            await asyncio.sleep(WATCH_SECONDS)

    if POSIX:
        # With no terminal, a job's prompt fails and freezes nothing, and Ctrl-C does not pass for
        # the job's own failure.
        os.setsid()
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is the supervisor's to handle
    os.environ.update(variables)  # the fork server may be older than some
    tempfile.tempdir = variables["TMPDIR"]
    environment.restore("PYTHONPATH")  # ours is in `sys.path` by now, and would harm another Python
    network.quieten()
    dask.config.set(network.SETTINGS)
    try:
        asyncio.new_event_loop().run_until_complete(work())
    finally:
        _end_core(os.getpid())  # with no wait for a job whose result nobody could fetch


def _end_core(pid: int) -> None:
    """End a core's process, and every program that its jobs have started."""
    if POSIX:
        kill_session(pid)
    else:
        kill_tree(pid)


def serve_parent() -> None:
    """Be a local cluster's worker, until the process that holds our standard input is gone."""

    def watch() -> None:
        os.read(lifeline, 1)
        signal.raise_signal(signal.SIGINT)

    address, tls, cores = sys.argv[1:]
    # On Windows, a process hangs at its start if it inherits an input that is being read.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=watch, daemon=True).start()
    serve(address, tls or None, int(cores), _Tireless(reserve=0), say=lambda line: None)
    gc.freeze()  # the coordinator is waiting, and a last search for garbage is of no use


class _Tireless(Gauges):
    """The user's own machine works for as long as the user lets it."""

    def charge(self) -> None:
        return None

    def overheating(self) -> float:
        return -math.inf
