"""A drawer of devices on one Linux machine: real workers, each in a network namespace.

The benchmark moves into a namespace of its own first, so that nothing reaches another network and
all of it vanishes with the processes. It needs root, `unshare`, `nsenter`, `ip` and `tc`.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from pocketrl.cluster import processes
from pocketrl.cluster.gauges import Gauges

NETWORK = "10.77.0"
SCHEDULER = f"{NETWORK}.1:8786"


class Spec(NamedTuple):
    slowdown: float = 1.0
    mbps: float = 100.0
    battery_s: float = 0.0  # of work on a full battery; 0 for mains power
    charge: float = 100.0


def work(seconds, payload=b"", token=None):
    """Stand in for a computation that takes `seconds` on the fastest device."""
    seconds *= float(os.environ["SLOWDOWN"])
    time.sleep(seconds)
    with Path(os.environ["METER"]).open("a") as meter:
        meter.write(f"{seconds}\n")
    return token


class Simulated(Gauges):
    """The real speed probe, slowed as the jobs are, and a battery that only work drains."""

    seconds = 0.5

    def __init__(self, name, spec):
        super().__init__(name)
        self.spec = spec

    def speed(self):
        return super().speed() / self.spec.slowdown

    def charge(self):
        if not self.spec.battery_s:
            return None
        worked = sum(map(float, Path(os.environ["METER"]).read_text().split()))
        return max(self.spec.charge - 100 * worked / self.spec.battery_s, 0.0)


def isolate(module):
    """Start this module again in a network namespace that has only a bridge."""
    if "IN_TESTBED" not in os.environ:
        command = ["unshare", "--net", sys.executable, "-m", module, *sys.argv[1:]]
        os.execvpe("unshare", command, harness.environment(IN_TESTBED=1))
    _do(
        "ip link set lo up", "ip link add hub up type bridge", f"ip addr add {NETWORK}.1/24 dev hub"
    )


def _do(*lines, inside=None):
    prefix = ["nsenter", "--net", "--target", str(inside)] if inside else []
    for line in lines:
        subprocess.run([*prefix, *line.split()], check=True)


class Testbed(ExitStack):
    made = 0

    def __init__(self, specs, scheduler=True):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.tls = self.folder / "tls"
        harness.launch([*harness.POCKETRL, "dew", "certs", self.tls])
        if scheduler:
            self.start([*harness.POCKETRL, "dew", "scheduler", SCHEDULER, "--tls", self.tls])
        self.links, self.workers = [], []
        for spec in specs:
            self._add(spec)

    def start(self, command, **keywords):
        keywords.setdefault("stderr", subprocess.DEVNULL)
        keywords.setdefault("env", harness.environment())
        process = subprocess.Popen(command, **keywords)
        self.callback(kill_tree, process)
        return process

    def _add(self, spec):
        Testbed.made += 1
        number, name = Testbed.made + 1, f"device-{len(self.workers)}"
        (meter := self.folder / name).touch()
        told = {"SLOWDOWN": spec.slowdown, "METER": meter, "TMPDIR": self.folder}
        process = self.start(
            [
                "unshare",
                "--net",
                *harness.module("cluster._testbed"),
                name,
                self.tls,
                *map(str, spec),
            ],
            env=harness.environment(**told),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        process.stdout.readline()  # it has its namespace
        link, limit = f"link{number}", f"root tbf rate {spec.mbps}mbit burst 16kb latency 400ms"
        _do(
            f"ip link add {link} type veth peer name eth0 netns {process.pid}",
            f"ip link set {link} master hub up",
            f"tc qdisc add dev {link} {limit}",
        )
        _do(
            "ip link set lo up",
            f"ip addr add {NETWORK}.{number}/24 dev eth0",
            "ip link set eth0 up",
            f"tc qdisc add dev eth0 {limit}",
            inside=process.pid,
        )
        process.stdin.close()
        self.links.append(link)
        self.workers.append(process)

    def cut(self, index):
        """Drop a device's packets without a word."""
        _do(f"ip link set {self.links[index]} nomaster")

    def mend(self, index):
        _do(f"ip link set {self.links[index]} master hub")


def kill_tree(process):
    if process.poll() is None:
        processes.kill_tree(process.pid)
        process.wait()


if __name__ == "__main__":
    from pocketrl.cluster.worker import serve

    print(flush=True)
    sys.stdin.read()  # until the link is there
    name, tls, *figures = sys.argv[1:]
    serve(SCHEDULER, tls, 1, Simulated(name, Spec(*map(float, figures))), lambda line: None)
