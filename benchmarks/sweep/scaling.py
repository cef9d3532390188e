"""One sweep on one worker and on two, from launch to the report, and whether the results agree.

python -m benchmarks sweep.scaling [FILE]

The single worker is held to one core, so that nothing in it can use a second thread unnoticed.
"""

import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from pocketrl import Policy
from pocketrl.training.runs.study import find_runs

EXAMPLE = harness.ROOT / "examples" / "sweep-grid.toml"


def sweep(file, out, workers):
    command = [*harness.POCKETRL, "sweep", file, "--out", out, "--cores", workers]
    cores = sorted(os.sched_getaffinity(0))[:workers]
    return harness.launch(command, preexec_fn=lambda: os.sched_setaffinity(0, cores)).seconds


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
    parser = harness.parser(__doc__)
    parser.add_argument("file", nargs="?", default=EXAMPLE)
    file = parser.parse_args().file
    with tempfile.TemporaryDirectory() as scratch:
        one, two = Path(scratch, "one"), Path(scratch, "two")
        fast, slow = sweep(file, two, 2), sweep(file, one, 1)
        same = "identical" if results(one) == results(two) else "DIFFERENT"
        table = harness.Table("Workers", "Seconds", "Speed-up", "Training alone, s")
        for workers, out, seconds in ((1, one, slow), (2, two, fast)):
            training = sum(run.read_results()["seconds"] for run in find_runs([out]))
            table.row(workers, f"{seconds:.1f}", f"{slow / seconds:.2f}x", f"{training:.1f}")
        print("\nOn an idle machine, the two times of training alone match.")
        print(f"The weights and scores of {len(results(one))} runs are {same}.")
