"""What every benchmark shares: its arguments, its tables, and launching and timing processes.

This module loads nothing large, so that it adds nothing to the time or the memory of an entrant.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
POCKETRL = [sys.executable, "-m", "pocketrl"]
# These hold OpenBLAS to an older processor's kernel, at about half its speed.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def parser(docstring):
    return argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def run_part(docstring, *parts):
    """Call the function that the first argument names, with the other arguments."""
    by_name = {part.__name__: part for part in parts}
    reader = parser(docstring)
    reader.add_argument("part", choices=by_name)
    reader.add_argument("arguments", nargs=argparse.REMAINDER)
    given = reader.parse_args()
    by_name[given.part](*given.arguments)


# Printing


class Table:
    """Prints a Markdown table, each row as soon as it is measured."""

    def __init__(self, *header):
        self.widths = [len(title) for title in header]
        self.row(*header)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells):
        print(table_line(cells, self.widths), flush=True)


def table_line(cells, widths):
    padded = (str(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
    return f"| {' | '.join(padded)} |"


def markdown(rows):
    """Return a finished table, whose first row is its header, with its columns aligned."""
    header, *body = rows
    widths = [max(3, *(len(str(cell)) for cell in column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(table_line(row, widths) for row in (header, rule, *body))


def machine():
    """Return the line that says where figures were taken."""
    processor, cores = platform.processor() or platform.machine(), os.cpu_count()
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    probe = "import numpy; from benchmarks.harness import reply; reply({})"
    blas = launch([sys.executable, "-c", probe]).figures()["blas"]
    return f"{processor}, {cores} cores, Python {platform.python_version()}, {blas}"


# Processes


class Finished(NamedTuple):
    seconds: float  # from launch to exit
    cpu_seconds: float
    stdout: str

    def figures(self):
        """Return what the process gave to `reply`."""
        return json.loads(self.stdout.splitlines()[-1])


class LaunchError(RuntimeError):
    """A process failed. The message ends with the last of what it printed."""


def module(name):
    """Return the command that runs a module of this package."""
    return [sys.executable, "-m", f"benchmarks.{name}"]


def environment(**changes):
    """Return a child's variables, in which it can import this package. None removes one."""
    variables = {**os.environ, **dict.fromkeys(BLAS_OVERRIDES), **changes}
    folders = [variables.get("PYTHONPATH"), str(ROOT)]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return {name: str(value) for name, value in variables.items() if value is not None}


def launch(command, variables=None, **options):
    """Run a command to its end, and time it. `options` are those of `subprocess.run`."""
    words, child = [str(word) for word in command], environment(**variables or {})
    before, start = os.times(), time.perf_counter()
    done = subprocess.run(words, env=child, capture_output=True, text=True, **options)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode:
        raise LaunchError(f"{' '.join(words)}\n{(done.stdout + done.stderr)[-4000:]}")
    return Finished(seconds, sum(after[2:4]) - sum(before[2:4]), done.stdout)


def reply(figures):
    """In a launched process, hand its figures back, with the BLAS kernels that it has loaded."""
    from threadpoolctl import threadpool_info

    kernels = {
        f"{library['internal_api']} {library.get('architecture', '')}".strip()
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    print(json.dumps({**figures, "blas": ", ".join(sorted(kernels)) or "no shared BLAS"}))
