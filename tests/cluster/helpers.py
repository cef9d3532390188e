"""Real schedulers and workers on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

POCKETRL = [sys.executable, "-m", "pocketrl"]
ROOT = Path(__file__).parents[2]

# A device without the simulators, whose battery is a file.
WORKER = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["jax", "numba", "gymnasium", "pocketrl.worlds"]))
from pocketrl.cluster.gauges import Gauges
from pocketrl.cluster.worker import serve

class FromFile(Gauges):
    seconds = 0.1
    def charge(self): return float(pathlib.Path(sys.argv[3]).read_text() or 50)
    def overheating(self): return -100

serve(sys.argv[1], sys.argv[2], 1, FromFile("phone"))
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def running(command, **keywords):
    with subprocess.Popen(list(map(str, command)), **keywords) as process:
        try:
            yield process
        finally:
            process.terminate()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
