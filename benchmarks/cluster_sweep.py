"""One sweep on one worker and on two, from launch to the report, and whether the results agree.

    python benchmarks/cluster_sweep.py [FILE]

The single worker is held to one core, so that nothing in it can use a second thread unnoticed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pocketrl import Policy
from pocketrl.training.runs.study import find_runs

EXAMPLE = Path(__file__).parents[1] / "examples" / "sweep-grid.toml"


def sweep(file, out, workers):
    command = [sys.executable, "-m", "pocketrl", "sweep", file, "--out", out]
    cores = sorted(os.sched_getaffinity(0))[:workers]
    began = time.perf_counter()
    subprocess.run(
        [*command, "--cores", str(workers)],
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return time.perf_counter() - began


def results(out):
    return {
        folder.path.relative_to(out): (
            folder.read_results()["scores"],
            [
                np.asarray(w).tobytes()
                for ws in Policy.load(folder.policy).weights
                for w in ws.values()
            ],
        )
        for folder in find_runs([out])
    }


if __name__ == "__main__":
    file = sys.argv[1] if sys.argv[1:] else EXAMPLE
    with tempfile.TemporaryDirectory() as scratch:
        one, two = Path(scratch, "one"), Path(scratch, "two")
        fast, slow = sweep(file, two, 2), sweep(file, one, 1)
        same = "identical" if results(one) == results(two) else "DIFFERENT"
        print(f"One worker {slow:.1f} s, two {fast:.1f} s: {slow / fast:.2f}x.")
        spent = [sum(f.read_results()["seconds"] for f in find_runs([out])) for out in (one, two)]
        print(
            "Training itself took {:.1f} s and {:.1f} s, which match on an idle machine.".format(
                *spent
            )
        )
        print(f"The weights and scores of {len(results(one))} runs are {same}.")
