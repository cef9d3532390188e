"""What runs inside a Dask worker's process, around each job."""

import json
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from distributed import get_worker
from distributed.protocol import deserialize_bytes, serialize_bytes

from pocketrl.base.writing import patiently

METRIC = "pocketrl"  # the report's name in a worker's heartbeat
REPORT_FILE = "POCKETRL_REPORT"  # the variable that tells a device's processes where it is
OWN_CPU = "POCKETRL_CPU"  # the one that tells a process which CPU is its own, if one is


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


def pack(value: Any) -> bytes:
    """Have Dask serialise a call or a result here, not in transit.

    That gives its size, and what the other side cannot load fails one job, not a connection.
    """
    return serialize_bytes(SimpleNamespace(value=value), on_error="raise")


def unpack(packed: bytes) -> Any:
    return deserialize_bytes(packed).value


def perform(call: bytes) -> Reply:
    """Make a packed call, unless the device has begun to rest since it was sent."""
    if read_report().get("resting"):
        return Reply()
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
