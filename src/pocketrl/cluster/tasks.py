"""What runs inside a Dask worker's process, around each job."""

import io
import json
import os
import random
import tempfile
import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from distributed import Worker, get_worker
from distributed.worker_state_machine import TaskState

from pocketrl.base.writing import patiently

METRIC = "pocketrl"  # the report's name in a worker's heartbeat
REPORT_FILE = "POCKETRL_REPORT"  # the variable that tells a device's processes where it is
OWN_CPU = "POCKETRL_CPU"  # the one that tells a process which CPU is its own, if one is

_recalled: weakref.WeakSet[TaskState] = weakref.WeakSet()


class Report(NamedTuple):
    """A device's word on itself, which each of its cores repeats."""

    device: str  # the same over reconnections
    name: str
    speed: float = 0.0  # ops a second on one core; 0 if unknown
    charge: float | None = None  # percent; None on external power
    reserve: float = 0.0
    resting: str = ""  # why it takes no work
    trains: bool = True  # whether it has more than pocketrl-device


class Reply(NamedTuple):
    """`packed` holds the value, or with `raised` the exception. It is empty if the job was
    declined."""

    packed: bytes = b""
    seconds: float = 0.0
    raised: bool = False


def read_report(worker: Any = None) -> dict[str, Any]:
    """Return the device's latest report. A plain Dask worker has none."""
    path = os.environ.get(REPORT_FILE)
    return json.loads(patiently(Path(path).read_bytes)) if path else {}


def lasting_folder() -> Path:
    """Return the user's temporary folder. A worker's own, inside it, goes when the worker does."""
    report = os.environ.get(REPORT_FILE)
    return Path(report).parents[1] if report else Path(tempfile.gettempdir())


class _Packer(cloudpickle.Pickler):
    """`np.random.rand` and `random.random` are methods of a global generator. A copy of that would
    give every job the same numbers, so they travel as names of the worker's own."""

    def reducer_override(self, value: object) -> Any:
        for get in (_numpy_generator, _python_generator):
            if value is get():
                return get, ()
        return super().reducer_override(value)


def _numpy_generator() -> object:
    return np.random.rand.__self__  # type: ignore[attr-defined]


def _python_generator() -> object:
    return random.seed.__self__  # type: ignore[attr-defined]


def pack(value: Any) -> bytes:
    """Serialise a call or a result here, not in transit.

    That gives its size, and what the other side cannot load fails one job, not a connection.
    """
    _Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    return cloudpickle.loads(packed)


def recall(keys: Sequence[str], dask_worker: Worker) -> list[str]:
    """See that these jobs never start, and return those for which that was in time.

    This runs on the worker's event loop, which is also what starts them.
    """
    tasks = (dask_worker.state.tasks.get(key) for key in keys)
    waiting = [task for task in tasks if task and task.state == "ready"]
    _recalled.update(waiting)
    return [str(task.key) for task in waiting]


def perform(call: bytes) -> Reply:
    """Make a packed call, unless it was recalled or the device has begun to rest."""
    report, worker = read_report(), get_worker()
    if report.get("resting") or worker.state.tasks.get(worker.get_current_task()) in _recalled:
        return Reply()
    if report:  # one job at a time. It starts as a new process would, not as a fork or a successor
        random.seed()
        np.random.seed()
    started = time.perf_counter()
    try:
        function = unpack(call)
        started = time.perf_counter()  # a first import says nothing of the job's cost
        return Reply(pack(function()), time.perf_counter() - started)
    except BaseException as error:
        return Reply(_pack_error(error), time.perf_counter() - started, raised=True)


def _pack_error(error: BaseException) -> bytes:
    note = "On the worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    error.add_note(note)
    try:
        unpack(packed := pack(error))
    except Exception:
        return pack(RuntimeError(note))
    return packed


def abandoned() -> bool:
    """Say whether nobody waits any more for the job that this thread runs."""
    try:
        worker = get_worker()
    except ValueError:  # it was called directly
        return False
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")


@contextmanager
def on_own_cpu() -> Iterator[None]:
    """Keep this thread, and those that it starts, on the worker's own CPU.

    Threads that take turns with one another lose much time when they wake on different CPUs.
    """
    if not (cpu := os.environ.get(OWN_CPU)):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {int(cpu)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
