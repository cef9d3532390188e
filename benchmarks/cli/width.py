"""Time every command and public call: cold and warm, and from a small input to a large one.

python -m benchmarks cli.width ...
  (nothing)        what the results file lacks, and then the whole table
  dew "agent plot" again, the cases whose names hold any of these
  --table          only the table

Each figure is of a new process, from launch to exit. `_width_cases.py` lists the cases, and
`_width_calls.py` has their inputs and Python calls. This process imports nothing large, since a
child starts with its parent's peak memory. It needs Linux.
"""

import ctypes
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks import harness
from benchmarks.cli._width_cases import CASES, LARGER

CALLS = harness.module("cli._width_calls")
PR_SET_CHILD_SUBREAPER = 36  # a cluster's workers outlive their parents, and must still be counted
TOLERANCE = 1.5  # of the growth from small to usual, carried on in a straight line
NOISE = {"cpu": 0.05, "mb": 3.0}  # a smaller growth than this cannot be told from none
QUICK_SECONDS, QUICK_REPEATS = 0.6, 3  # a warm run that is this short is the best of several
HEADER = "Case", "Sizes", "Cold", "Small", "Usual", "Ten times", "Its CPU"
HEADER += "MB, cold", "Small", "Ten times"


def launch(command, folder, cache):
    """Return the wall time, all processes' CPU time, and the peak memory of the largest."""
    variables = {
        **{name: None for name in os.environ if name.startswith("POCKETRL_")},
        "POCKETRL_HOME": str(folder / "home"),
        "NUMBA_CACHE_DIR": str(cache / "numba"),
        "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    environment = harness.environment(**variables)
    with TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        wall, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        usages = [usage]
        with suppress(ChildProcessError):
            while True:
                usages.append(os.wait4(-1, 0)[2])
        if child.returncode:
            said.seek(0)
            raise RuntimeError(said.read().decode(errors="replace")[-2000:])
    cpu = sum(each.ru_utime + each.ru_stime for each in usages)
    mb = max(each.ru_maxrss for each in usages) / 1024
    return {"wall": round(wall, 3), "cpu": round(cpu, 3), "mb": round(mb)}


class Bench:
    """Runs cases in a scratch folder, each on a fresh copy of its input."""

    def __init__(self, scratch, inputs):
        self.scratch, self.inputs = scratch, inputs

    def measure(self, name):
        case = CASES[name]
        cache = self.scratch / "caches" / (case.after or name)
        if case.after and not cache.exists():
            self.run(CASES[case.after], CASES[case.after].small, cache)
        elif not case.after:
            shutil.rmtree(cache, ignore_errors=True)
        found = {"cold": self.run(case, case.small, cache)}
        for label, size in case.sizes().items():
            runs = [self.run(case, size, cache)]
            while len(runs) < QUICK_REPEATS and runs[0]["cpu"] < QUICK_SECONDS:
                runs.append(self.run(case, size, cache))
            found[label] = min(runs, key=lambda run: run["wall"])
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
    return large - small > TOLERANCE * further * max(usual - small, NOISE[figure])


def row(name, found):
    case = CASES[name]

    def cell(size, figure):
        if size not in found:
            return ""
        value = found[size][figure]
        text = f"{value:.{0 if figure == 'mb' else 1 if value > 0.995 else 2}f}"
        if size == "cold" and figure == "wall" and case.after:
            return f"{text} †"
        flagged = size == "large" and figure in NOISE and outgrows(case, found, figure)
        return f"**{text} !**" if flagged else text

    sizes = " / ".join(f"{size:,}" for size in case.sizes().values())
    return [
        f"`{name}`",
        f"{sizes} {case.unit}" if case.unit else "",
        *(cell(size, "wall") for size in ("cold", "small", "usual", "large")),
        cell("large" if "large" in found else "small", "cpu"),
        *(cell(size, "mb") for size in ("cold", "small", "large")),
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help="a case's name, or part of it")
    parser.add_argument("--results", type=Path, default=Path("runs/width.json"))
    parser.add_argument("--table", action="store_true", help="run nothing")
    arguments = parser.parse_args()
    path, parts = arguments.results, arguments.parts
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    chosen = [name for name in CASES if any(part in name for part in parts)]
    if parts and not chosen:
        parser.error(f"No case has such a name. They are: {', '.join(CASES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    failed = []
    # Inputs are made in memory, since a store waits for the disk at every decision.
    with TemporaryDirectory() as scratch, TemporaryDirectory(dir="/dev/shm") as inputs:
        bench = Bench(Path(scratch), Path(inputs))
        for name in () if arguments.table else chosen or [n for n in CASES if n not in results]:
            try:
                results[name] = bench.measure(name)
            except RuntimeError as error:
                failed.append(name)
                print(f"{name} failed:\n{error}", file=sys.stderr)
                continue
            path.write_text(json.dumps(results, indent=1), "utf-8")
            print(*row(name, results[name]), sep=" | ", file=sys.stderr)
    rows = [row(name, results[name]) for name in CASES if name in results]
    print(harness.markdown([HEADER, *rows]))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
