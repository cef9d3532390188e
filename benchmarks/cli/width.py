"""Time every command and public call: cold and warm, and from a small input to a large one.

python -m benchmarks cli.width ...
  (nothing)         every case
  dew "agent plot"  the cases whose names hold any of these
  --write           and put their rows into the table of docs/results/commands.md

Each figure is of a new process, from launch to exit. `_width_cases.py` lists the cases, and
`_width_calls.py` has their inputs and Python calls. This process imports nothing large, since a
child starts with its parent's peak memory. It needs Linux.
"""

import compileall
import ctypes
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks import harness
from benchmarks.cli._pages import write_rows
from benchmarks.cli._width_cases import CASES, LARGER

CALLS = harness.module("cli._width_calls")
PR_SET_CHILD_SUBREAPER = 36  # a cluster's workers outlive their parents, and must still be counted
TOLERANCE = 1.5  # of the growth from small to usual, carried on in a straight line
NOISE = {"cpu": 0.05, "mb": 3.0}  # a smaller growth than this cannot be told from none
UNSTEADY = 0.1  # nor can one below this share of the start-up
MOST_SECONDS = 60  # of CPU, after which a process is ended and its case has failed
HEADER = "Case", "Sizes", "Cold", "Small", "Usual", "Ten times", "Elapsed"
HEADER += "MB, small", "MB, ten times"


def launch(command, folder, cache):
    """Return the wall time, all processes' CPU time, and the peak memory of the largest."""
    variables = {
        **{name: None for name in os.environ if name.startswith("POCKETRL_")},
        "PYTHONDONTWRITEBYTECODE": None,
        "POCKETRL_HOME": str(folder / "home"),
        "NUMBA_CACHE_DIR": str(cache / "numba"),
        "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    environment = harness.environment(**variables)
    with TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=said, stderr=said)
        resource.prlimit(child.pid, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
        _, status, usage = os.wait4(child.pid, 0)
        wall, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        usages = [usage]
        with suppress(ChildProcessError):
            while True:
                usages.append(os.wait4(-1, 0)[2])
        if child.returncode:
            said.seek(0)
            last = said.read().decode(errors="replace")[-2000:]
            raise RuntimeError(f"{shlex.join(command)} ended with {child.returncode}\n{last}")
    cpu = sum(each.ru_utime + each.ru_stime for each in usages)
    mb = max(each.ru_maxrss for each in usages) / 1024
    return {"wall": wall, "cpu": cpu, "mb": mb}


def compiled(cache):
    return {path for path in cache.rglob("*") if path.is_file()}


class Bench:
    """Runs cases in a scratch folder, each on a fresh copy of its input."""

    def __init__(self, scratch, inputs):
        self.scratch, self.inputs = scratch, inputs

    def measure(self, name):
        case = CASES[name]
        cache = self.scratch / "caches" / (case.after or name)
        if case.after and not cache.exists():
            self.run(CASES[case.after], CASES[case.after].small, cache)
        found, cached = {}, compiled(cache)
        for label, size in case.sizes().items():
            found[label] = self.run(case, size, cache)
            if (now := compiled(cache)) != cached:
                if label == "small":
                    found["cold"] = found[label]
                found[label], cached = self.run(case, size, cache), now
        if outgrows(case, found, "cpu"):  # which one disturbed run can feign
            again = self.run(case, case.sizes()["large"], cache)
            found["large"] = min(found["large"], again, key=lambda run: run["cpu"])
        return found

    def run(self, case, size, cache):
        first, *words = shlex.split(case.command.format(n=size))
        start = harness.POCKETRL if first == "pocketrl" else [*CALLS, first]
        with TemporaryDirectory(dir=self.scratch) as folder:
            if case.given:
                shutil.copytree(self.input(case.given, size), folder, dirs_exist_ok=True)
            return launch([*start, *words], Path(folder), cache)

    def input(self, maker, size):
        folder = self.inputs / f"{maker}-{size}"
        if not folder.exists():
            folder.mkdir(parents=True)
            launch([*CALLS, maker, str(size)], folder, self.scratch / "caches" / "inputs")
        return folder


def outgrows(case, found, figure):
    """Say whether ten times the usual size cost more than the two smaller sizes foretold."""
    if "large" not in found:
        return False
    small, usual, large = (found[size][figure] for size in ("small", "usual", "large"))
    further = (LARGER * case.usual - case.small) / (case.usual - case.small)
    noise = max(NOISE[figure], UNSTEADY * small)
    return large - small > TOLERANCE * further * max(usual - small, noise)


def row(name, found):
    case = CASES[name]

    def cell(size, figure):
        if size not in found:
            return ""
        value = found[size][figure]
        text = f"{value:.{0 if figure == 'mb' else 1 if value > 0.995 else 2}f}"
        if size == "cold" and case.after:
            return f"{text} †"
        flagged = size == "large" and figure in NOISE and outgrows(case, found, figure)
        return f"**{text} !**" if flagged else text

    sizes = " / ".join(f"{size:,}" for size in case.sizes().values())
    return [
        f"`{name}`",
        f"{sizes} {case.unit}" if case.unit else "",
        *(cell(size, "cpu") for size in ("cold", "small", "usual", "large")),
        cell("large" if "large" in found else "small", "wall"),
        *(cell(size, "mb") for size in ("small", "large")),
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help="a case's name, or part of it")
    parser.add_argument("--write", action="store_true", help="update the page of results")
    arguments = parser.parse_args()
    chosen = [name for name in CASES if any(part in name for part in arguments.parts or [""])]
    if not chosen:
        parser.error(f"No case has such a name. They are: {', '.join(CASES)}")
    compileall.compile_dir(harness.ROOT / "src", quiet=1)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    table, rows, failed = harness.Table(*HEADER), [], []
    # Inputs are made in memory, since a store waits for the disk at every decision.
    with TemporaryDirectory() as scratch, TemporaryDirectory(dir="/dev/shm") as inputs:
        bench = Bench(Path(scratch), Path(inputs))
        for name in chosen:
            try:
                rows.append(row(name, bench.measure(name)))
            except RuntimeError as error:
                failed.append(name)
                rows.append([f"`{name}`", "failed", *[""] * (len(HEADER) - 2)])
                print(error, file=sys.stderr)
            table.row(*rows[-1])
    if arguments.write:
        write_rows("commands", HEADER, rows, [f"`{name}`" for name in CASES])
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
