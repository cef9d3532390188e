"""Runs on one core and on two, which must give the same weights, and with empty caches.

python -m benchmarks training.cores [FOLDER]

FOLDER holds the `sim_input/` of the dew paper's simulator, on whose file each dew policy is scored.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import pocketrl
from benchmarks import harness
from benchmarks.dew.basics import paper_file

SEEDS = range(3)
LONGER = {"cartpole": ("--steps", 4_000_000)}  # its default run is mostly start-up


def train(world, seed, out, **variables):
    """Return the seconds of the whole command, those of learning, and the weights."""
    command = [*harness.POCKETRL, "train", world, "--seed", seed, "--out", out]
    whole = harness.launch([*command, *LONGER.get(world, ())], variables).seconds
    learning = json.loads((out / "results.json").read_text())["seconds"]
    return whole, learning, pocketrl.Policy.load(out).weights


def measure(world, scratch, table):
    cache = {"NUMBA_CACHE_DIR": scratch / "cache"}
    cold = train(world, 0, scratch / "cold", **cache)[0]
    one, two = (
        [train(world, k, scratch / f"{n}-{k}", POCKETRL_THREADS=n, **cache) for k in SEEDS]
        for n in (1, 2)
    )
    for single, double in zip(one, two, strict=True):
        np.testing.assert_equal(single[2], double[2])
    cells = []
    for column in (0, 1):
        slow, fast = (statistics.median(run[column] for run in runs) for runs in (one, two))
        cells += [f"{slow:.1f}", f"{fast:.1f} ({slow / fast:.2f}x)"]
    table.row(world, f"{cold:.1f}", *cells)


def main(folder=None):
    table = harness.Table("World", "First run", "One core", "Two", "Learning alone, one", "Two")
    with tempfile.TemporaryDirectory() as cartpole, tempfile.TemporaryDirectory() as dew:
        measure("cartpole", Path(cartpole), table)
        measure("dew-120", Path(dew), table)
        policies = [Path(dew, f"2-{seed}") for seed in SEEDS]
        for score in pocketrl.evaluate(paper_file(folder), policies, episodes=1):
            print(f"{score['charged_turnaround_s'] / 3600:.3f} h, {score['lost_share']:.1%} lost")


if __name__ == "__main__":
    main(*sys.argv[1:])
