"""Seconds until a whole table of jobs is done: against Dask's own placement, and GNU parallel.

sudo python -m benchmarks cluster.tables unequal [TABLE...] [--seeds N]
python -m benchmarks cluster.tables local [TABLE...] [--seeds N]

`unequal` uses the workers of cluster.placement, and times each side from its first submission to
its last result. `local` times whole commands on this machine's cores, and needs GNU parallel.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import wait
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.cluster._testbed import SCHEDULER, Testbed, isolate, work
from benchmarks.cluster.placement import CLUSTERS, Job, batch, photos, with_dask
from pocketrl.cluster import DewExecutor
from pocketrl.cluster.worker import count_cores

# The argument is about the milliseconds of one core.
SPIN = "import sys; sum(k * k for k in range(int(sys.argv[1]) * 40_000))"


def undeclared(rng):
    """The jobs of `batch`, with nothing that tells their costs."""
    return [job._replace(declared=False) for job in batch(rng)]


def files(rng):
    """The files of `photos` at once, whose sizes tell their costs."""
    return [job._replace(arrival=0.0) for job in photos(rng)]


def alike(rng):
    """Jobs of about 0.25 s each, nothing declared."""
    return [Job(0.0, 0.25 * rng.lognormal(0, 0.25)) for _ in range(100)]


REMOTE = {"declared": batch, "undeclared": undeclared, "files": files, "alike": alike}
# Each table's cells, its command, and what `dew run` is told beyond that.
LOCAL = {
    "computing": (lambda rng: rng.integers(100, 900, 40), [sys.executable, "spin.py"], []),
    "declared": (
        lambda rng: rng.lognormal(5.5, 1, 40).astype(int),
        [sys.executable, "spin.py"],
        ["--cost", "n"],
    ),
    "instant": (lambda rng: range(500), ["echo"], []),
}


def with_dew(bed, jobs, rng):
    with DewExecutor(SCHEDULER, tls=bed.tls, objective="makespan") as executor:
        executor.wait_for_cores(len(bed.workers))
        start, futures = time.monotonic(), []
        for job in jobs:
            cost = 1000 * job.seconds * rng.uniform(0.8, 1.25) if job.declared else None
            futures.append(executor.submit_sized(cost, work, job.seconds, bytes(job.size)))
        wait(futures)
        seconds = time.monotonic() - start
    assert not any(future.exception() for future in futures)
    return seconds


def unequal(names, seeds):
    table = harness.Table("Table".ljust(10), "Dask, s", "dew, s", "Dask / dew", "By seed")
    with Testbed(CLUSTERS["unequal"]) as bed:
        for name in names or REMOTE:
            runs = []
            for rng in map(np.random.default_rng, seeds):
                jobs = REMOTE[name](rng)
                ours = with_dew(bed, jobs, rng)
                runs.append((max(with_dask(bed, jobs)), ours))
            theirs, ours = np.mean(runs, axis=0)
            each = ", ".join(f"{dask / dew:.2f}" for dask, dew in runs)
            table.row(name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}", each)


def on_this_machine(name, seed):
    """Return the seconds of GNU parallel and of `dew run`, each of which stores every output."""
    draw, program, options = LOCAL[name]
    cells = [str(cell) for cell in draw(np.random.default_rng(seed))]
    parallel = ["parallel", "--jobs", count_cores(None), "--results", "theirs", *program]
    dew = [*harness.POCKETRL, "dew", "run", "jobs.csv", "--out", "ours", *options]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spin.py").write_text(SPIN)
        Path(folder, "jobs.csv").write_text("\n".join(["n", *cells]))
        commands = [*parallel, ":::", *cells], [*dew, "--", *program, "{n}"]
        return [harness.launch(command, cwd=folder).seconds for command in commands]


def local(names, seeds):
    table = harness.Table("Table".ljust(10), "GNU parallel, s", "dew run, s", "Difference, s")
    for name in names or LOCAL:
        runs = [on_this_machine(name, seed) for seed in seeds]
        theirs, ours = map(statistics.fmean, zip(*runs, strict=True))
        table.row(name, f"{theirs:.2f}", f"{ours:.2f}", f"{ours - theirs:+.2f}")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=["unequal", "local"])
    parser.add_argument("tables", nargs="*", help=f"{', '.join(REMOTE)}; {', '.join(LOCAL)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    asked = parser.parse_args()
    chosen = range(asked.first_seed, asked.first_seed + asked.seeds)
    if asked.part == "unequal":
        isolate(__spec__.name)
        unequal(asked.tables, chosen)
    else:
        local(asked.tables, chosen)
