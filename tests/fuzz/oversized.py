"""Input past each limit of docs/reference/limits.md. Run this, on Linux, to see what each costs.

A case makes its input in the current folder and returns the call that must refuse it.
"""

import http.server
import io
import json
import math
import os
import tempfile
import threading
import time
import zipfile
from contextlib import ExitStack, chdir, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

from pocketrl import PocketError, Policy
from pocketrl.cluster.table import read_commands
from pocketrl.device.link import Cloud
from pocketrl.device.link.transport import Transport
from pocketrl.device.logs import open_log
from pocketrl.policy import Actions, Field, Inputs, Interface
from pocketrl.policy.layers import Conv, Dense, Flatten
from pocketrl.sweep.spec import read_spec
from pocketrl.training.runs.folder import Folder
from pocketrl.worlds.dew.formats.read_csv import read_jobs
from pocketrl.worlds.dew.world import load
from tests.cloud.servers import in_thread

MIB = 2**20
SPARE_BYTES, CPU_SECONDS = 768 * MIB, 20  # beyond what the process has used so far
HEADER = "arrival_s,ops,input_bytes,output_bytes\n"
DEVICES = "[[devices]]\nspeed = 1\n"
CNF = ";nodeFile\nnodes\n;wifiSignalStrength\n-50; p\n;jobsEvent\njobs\n"
TRACES = ";batteryFile\ntrace; p\n;batteryFullCpuUsageFile\ntrace; p\n"
DEEP = "[" * 400_000 + "]" * 400_000
SERVERS = ExitStack()


def text(read, content, name="file.toml"):
    Path(name).write_text(content)
    return partial(read, Path(name))


def table(path):
    return read_commands(path, ["echo", "{ops}"], [], None)


def cnf(more="", nodes="p;1;1;INF", **files):
    for name, content in {"nodes": nodes, **files}.items():
        Path(name).write_text(content)
    return text(load, CNF + more, "s.cnf")


def trace(points):
    return "".join(f"_;{k};_;{9_900_000 - k}\n" for k in range(points))


def many_pairings():
    """Each of a dozen phones names the same trace in its own way."""
    lines = "".join(
        f";wifiSignalStrength\n-50; {k}\n;batteryFile\ntrace; {k}\n"
        f";batteryFullCpuUsageFile\n{'./' * k}trace; {k}\n"
        for k in range(12)
    )
    nodes = "".join(f"{k};1;1;50;1\n" for k in range(12))
    return cnf(lines, nodes + "p;1;1;INF", trace=trace(99_000))


def archive(members, method=zipfile.ZIP_DEFLATED, name="policy.npz"):
    """`members` gives each array's declared shape and its size in MiB, all of it zeros."""
    with zipfile.ZipFile(name, "w", method, compresslevel=1) as file:
        for member, (shape, size) in members.items():
            with file.open(f"{member}.npy", "w") as array:
                facts = {"descr": "u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(array, facts)
                array.writelines(bytes(MIB) for _ in range(size))
    return Folder(".").read_checkpoint if name == "checkpoint.npz" else partial(Policy.load, name)


def policy(inputs, layers, weights, **more):
    interface = Interface(inputs, Actions(names=("a",)))
    Policy(interface, layers, weights, **more).save(file := io.BytesIO())
    return partial(Policy.load, file)


def wide_convolution():
    weights = [{"w": np.zeros((100 * 100, 1), "f4"), "b": np.zeros(1, "f4")}, {}]
    image = Inputs((Field("pixels", (4096, 4096, 1)),), "image")
    return policy(image, (Conv(1, 100, 1), Flatten(3)), weights)


def upload(body):
    server = SERVERS.enter_context(in_thread(Path("cloud.db").resolve()))
    headers = {"Authorization": f"Bearer {server.cloud().token}"}

    def send():
        reply = httpx.post(
            f"{server.url}/v1/transitions",
            content=body,
            headers=headers,
            trust_env=False,
            timeout=600,
        )
        raise PocketError(f"{reply.status_code} {reply.json()['detail']}")

    return send


def endless_reply():
    class Endless(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                while True:
                    self.wfile.write(bytes(MIB))

    server = SERVERS.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Endless))
    threading.Thread(target=server.handle_request, daemon=True).start()
    cloud = Cloud(f"http://127.0.0.1:{server.server_port}", "pkrl_shared_" + "0" * 48)
    return partial(Transport(cloud).request, "/v1/model")


def sparse(read, size):
    Path("large").touch()
    os.truncate("large", size)
    return partial(read, Path("large"))


ONE = Inputs((Field("x"),))
# By name: what the refusal says, and the case.
CASES = {
    "a file of 64 GiB": ("limit of 200 MiB", lambda: sparse(read_jobs, 2**36)),
    "an endless line": ("line is above the limit", lambda: sparse(table, 200 * MIB)),
    "endless empty lines": ("3,000,000 lines", lambda: text(read_jobs, "\n" * 100 * MIB)),
    "endless empty cells": (
        "50,000,000 cells",
        lambda: text(table, HEADER + f"1{',' * 10**5}\n" * 501),
    ),
    "short rows under a wide header": (
        "16,384 columns",
        lambda: text(table, "ops" + ",x" * 10**5 + "\n1" * 10**5),
    ),
    "an endless cell": ("above the limit", lambda: text(read_jobs, HEADER + '"' + "1\n" * 10**6)),
    "a table of too many jobs": (
        "1,000,000 jobs",
        lambda: text(table, "ops\n" + "1\n" * 1_000_001),
    ),
    "a log of too many decisions": (
        "1,000,000 decisions",
        lambda: text(open_log, "x,action,reward\n" + "1,1,1\n" * 1_000_001, "log.csv"),
    ),
    "a log whose lines each name a new reading": (
        "50,000,000 cells",
        lambda: text(open_log, "".join(f'{{"x{k}": 1}}\n' for k in range(10**5)), "log.jsonl"),
    ),
    "a long id": ("255 characters", lambda: text(read_jobs, f"id,{HEADER}{'x' * 10**5},1,1,1,1")),
    "a large TOML file": ("limit of 4 MiB", lambda: text(load, DEVICES * 10**6)),
    "too many devices": ("10,000 devices", lambda: text(load, DEVICES * 20_000)),
    "a huge count": ("to 1,000,000", lambda: text(load, DEVICES + "[jobs]\ncount = 1e18")),
    "a huge number": ("300 digits", lambda: text(load, "version = 0x" + "f" * 10**6)),
    "deep TOML": ("32 deep", lambda: text(load, f"a = {DEEP}")),
    "a deep TOML key": ("32 deep", lambda: text(read_spec, "a." * 500_000 + "a = 1")),
    "a huge grid": (
        "10,000 runs",
        lambda: text(
            read_spec, "world = 'a'\n[grid]\n" + "".join(f"k{k} = [1, 2]\n" for k in range(1000))
        ),
    ),
    "too many nodes": (
        "10,000 devices",
        lambda: cnf(nodes="".join(f"{k};1;1;INF\n" for k in range(10**5))),
    ),
    "too many .cnf jobs": ("1,000,000 jobs", lambda: cnf(jobs="1;1;1;1;1\n" * 1_000_001)),
    "a long trace": ("100,000 different", lambda: cnf(TRACES, "p;1;1;50;1", trace=trace(200_000))),
    "many pairings of traces": ("2,000,000 points", many_pairings),
    "a zip bomb": ("limit of 512 MiB", lambda: archive({"header": ((513 * MIB,), 513)})),
    "a zip bomb as a checkpoint": (
        "limit of 512 MiB",
        lambda: archive({"header": ((513 * MIB,), 513)}, name="checkpoint.npz"),
    ),
    "a large header": ("limit of 16 MiB", lambda: archive({"header": ((20 * MIB,), 20)})),
    "a bzip2 archive": (
        "not a pocketrl",
        lambda: archive({"header": ((MIB,), 1)}, zipfile.ZIP_BZIP2),
    ),
    "a huge declared array": ("damaged", lambda: archive({"header": ((2**50,), 0)})),
    "too many arrays": ("4,096 arrays", lambda: archive(dict.fromkeys(range(5000), ((0,), 0)))),
    "a huge observation": (
        "limit of 16,777,216",
        lambda: policy(Inputs((Field("x", categories=10**12),)), (Dense(1),), [{}]),
    ),
    "a wide convolution": ("limit of 134,217,728", wide_convolution),
    "too many layers": ("outside the limits", lambda: policy(ONE, (Flatten(1),) * 10**4, [])),
    "a deep header": (
        "32 deep",
        lambda: policy(ONE, (), [], training=json.loads("[" * 99 + "]" * 99)),
    ),
    "deep JSON": (
        "32 deep",
        lambda: text(lambda _: Folder(".").read_plan(), DEEP, "settings.json"),
    ),
    "an upload of no stated length": ("413", lambda: upload(bytes(MIB) for _ in range(20))),
    "a deep upload": ("422", lambda: upload(f'{{"state": {DEEP}}}')),
    "an upload of wrong readings": (
        "422 state.0",
        lambda: upload('{"stream": "a", "number": 1, "state": [[' + '"",' * 5_000_000 + "0]]}"),
    ),
    "an upload of unknown keys": (
        "422",
        lambda: upload(json.dumps(dict.fromkeys(range(10**6), 0))),
    ),
    "an endless reply": ("too large", endless_reply),
}


def refusal(call):
    """Return what `call` says, under caps on memory and CPU time that end or fail this process."""
    import resource

    process, start = psutil.Process(), time.process_time()
    caps = {
        resource.RLIMIT_DATA: process.memory_info().data + SPARE_BYTES,
        resource.RLIMIT_CPU: math.ceil(start) + CPU_SECONDS,
    }
    before = {kind: resource.getrlimit(kind) for kind in caps}
    try:
        for kind, cap in caps.items():
            resource.setrlimit(kind, (cap, before[kind][1]))
        call()
        said = "It was accepted."
    except PocketError as error:
        said = str(error)
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)
    return time.process_time() - start, said


def main():
    for name, (_, prepare) in CASES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder), SERVERS:
            seconds, said = refusal(prepare())
        print(f"{name}\t{seconds:.2f} s\t{said}", flush=True)


if __name__ == "__main__":
    main()
