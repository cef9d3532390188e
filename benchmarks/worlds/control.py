"""How soon the control worlds are learned with their default settings.

quadrotor   the whole `pocketrl train quadrotor`, and its policy on 2,000 unseen episodes
pendulum    the clock of a run to -200 in a new process: learning, checks and loading its kernels

Each follows one run that fills the cache of compiled code. With --cold, that run starts from an
empty cache, and is timed too.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import harness

UNSEEN = ["--episodes", 2000, "--seed", 1_000_000, "--json"]


def measure(world, seed, *arguments):
    """Return the command's seconds, its own clock, its steps, and its policy's unseen means."""
    with tempfile.TemporaryDirectory() as out:
        train = [*harness.POCKETRL, "train", world, "--seed", seed, "--out", out, *arguments]
        whole = harness.launch(train).seconds
        results = json.loads(Path(out, "results.json").read_text("utf-8"))
        last_row = Path(out, "metrics.csv").read_text("utf-8").splitlines()[-1]
        (means,) = json.loads(
            harness.launch([*harness.POCKETRL, "eval", world, out, *UNSEEN]).stdout
        )
    assert not arguments or results["stopped_by"] == "until"
    return whole, float(last_row.split(",")[1]), results["steps"], means


def report(world, seeds, cold):
    arguments = ["--until", -200] if world == "pendulum" else []
    first = measure(world, 0, *arguments)[0]
    print(f"\n{world}" + f": {first:.1f} s from an empty cache" * cold)
    table = harness.Table(
        "seed  ", "command s", "learning s", "steps    ", "return", "within 10 cm"
    )
    rows = []

    def show(label, whole, clock, steps, mean, arrived):
        share = f"{arrived:.2%}" if world == "quadrotor" else "-"
        table.row(label, f"{whole:.2f}", f"{clock:.3f}", f"{steps:,.0f}", f"{mean:.1f}", share)

    for seed in range(seeds):
        *costs, means = measure(world, seed, *arguments)
        rows.append((*costs, means["return"], means.get("arrived", 0)))
        show(seed, *rows[-1])
    show("median", *map(statistics.median, zip(*rows, strict=True)))


if __name__ == "__main__":
    reader = harness.parser(__doc__)
    reader.add_argument("worlds", nargs="*", default=["quadrotor", "pendulum"])
    reader.add_argument("--seeds", type=int, default=5)
    reader.add_argument("--cold", action="store_true")
    given = reader.parse_args()
    print(harness.machine())
    for name in given.worlds:
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update({"NUMBA_CACHE_DIR": cache} if given.cold else {})
            report(name, given.seeds, given.cold)
