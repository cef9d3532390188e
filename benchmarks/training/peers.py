"""pocketrl's trainers beside Stable-Baselines3, SBX and rejax. Needs the `peers` extra.

python -m benchmarks training.peers [TASK...] [--seeds N] [--cap SECONDS]

Each run is a new process on all cores, one at a time, with entrants taking turns. A solving task
gives seconds from launch; a speed task gives steps a second once compiled. `_entrants.py` has the
settings.
"""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.training._entrants import SOLVED

ENTRANTS = harness.module("training._entrants")
WARM_UP_SECONDS = 8  # of an untimed run, which fills the compilation caches
TASKS = {
    "cartpole": ["pocketrl", "sb3", "sbx", "rejax", "rejax-ours"],
    **{name: ["pocketrl", "sb3", "sbx"] for name in SOLVED if name != "cartpole"},
    "ppo": ["pocketrl", "sb3", "sbx", "rejax"],
    "dqn": ["pocketrl", "sb3", "sbx"],
    "dqn-wide": ["pocketrl", "sb3", "sbx"],
    "pixels": ["pocketrl", "sb3"],
}


def launch(entrant, task, seed, cap):
    """Return one run's results. Peers get the same disk cache for JAX as we have."""
    cache = Path(tempfile.gettempdir()) / "pocketrl-benchmark-jax"
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    return harness.launch([*ENTRANTS, entrant, task, seed, cap, time.time()], variables).figures()


def measure(task, seeds, cap):
    entrants = TASKS[task]
    for entrant in entrants if task in SOLVED else ():
        launch(entrant, task, 999, WARM_UP_SECONDS)
    runs = [
        {entrant: launch(entrant, task, seed, cap) for entrant in entrants} for seed in range(seeds)
    ]
    figure, digits = ("seconds", 2) if task in SOLVED else ("rate", 0)
    rows = [[task, "Seconds to solved" if task in SOLVED else "Steps a second", "BLAS", "Notes"]]
    ours = statistics.median(run["pocketrl"][figure] for run in runs)
    for entrant in entrants:
        values = [run[entrant][figure] for run in runs]
        median = statistics.median(values)
        middle, low, high = (f"{v:,.{digits}f}" for v in (median, min(values), max(values)))
        notes = []
        if entrant != "pocketrl":
            notes.append(f"we are {median / ours if task in SOLVED else ours / median:.2f}x faster")
        elif task in SOLVED:
            unseen = ", ".join(f"{run[entrant]['unseen']:.0f}" for run in runs)
            whole = statistics.median(run[entrant]["whole"] for run in runs)
            notes.append(f"{whole:.2f} with table and report; unseen returns {unseen}")
        if unsolved := sum(run[entrant].get("capped", False) for run in runs):
            notes.append(f"{unsolved} capped or out of budget")
        blas = runs[0][entrant]["blas"]
        rows.append([entrant, f"{middle} ({low} to {high})", blas, "; ".join(notes)])
    print(harness.markdown(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=300, help="seconds for one run")
    arguments = parser.parse_args()
    for name in arguments.tasks or TASKS:
        measure(name, arguments.seeds, arguments.cap)
