"""Real jobs on real workers: dew placement against Dask's own, and the simulator's prediction.

sudo python -m benchmarks cluster.placement unequal|equal [WORKLOAD...] [--seed S] [--policy P]
python -m benchmarks cluster.placement speed

Both sides use the same scheduler, workers and jobs, one after the other. Each starts knowing
nothing of the jobs. A turnaround runs from a job's planned arrival until its result is here.
"""

import asyncio
import statistics
import time
from concurrent.futures import wait
from typing import NamedTuple

import numpy as np
from distributed import Client

import pocketrl
from benchmarks import harness
from benchmarks.cluster._testbed import SCHEDULER, Spec, Testbed, isolate, work
from pocketrl.cluster import DewExecutor, network
from pocketrl.cluster.devices import Core, Device
from pocketrl.cluster.placement import Placer
from pocketrl.cluster.tasks import Report

HOUR = 3600
CLUSTERS = {
    "unequal": [
        Spec(1, 100), Spec(1.5, 50, 3 * HOUR, 90), Spec(2, 50, 4 * HOUR, 60), Spec(3, 100),
        Spec(4, 20, 4 * HOUR, 80), Spec(6, 20, 5 * HOUR, 45), Spec(8, 20), Spec(10, 10),
    ],
    "equal": [Spec(2, 50, 4 * HOUR, 80)] * 4 + [Spec(2, 50)] * 3,
}  # fmt: skip


class Job(NamedTuple):
    arrival: float
    seconds: float  # on the fastest device
    declared: bool = False
    size: int = 0  # bytes of input


def batch(rng):
    """A table of jobs at once, from 0.02 s to 1.5 s, with declared costs up to 25% off."""
    return [Job(0.0, seconds, True) for seconds in np.exp(rng.uniform(*np.log([0.02, 1.5]), 100))]


def stream(rng):
    """Requests at random times that fill half the cluster, about 0.25 s each, nothing declared."""
    arrivals = rng.exponential(1 / 7, 100).cumsum()
    return [Job(at, 0.25 * rng.lognormal(0, 0.25)) for at in arrivals]


def photos(rng):
    """Albums of eight files from 30 kB to 600 kB, whose work goes by their size, undeclared."""
    sizes = np.exp(rng.uniform(*np.log([30e3, 600e3]), 80))
    return [Job(k // 8 * 1.5, size * 1.5e-6, size=int(size)) for k, size in enumerate(sizes)]


WORKLOADS = {each.__name__: each for each in (batch, stream, photos)}


def with_dask(bed, jobs):
    async def one(client, origin, job):
        await asyncio.sleep(origin + job.arrival - time.monotonic())
        await client.submit(work, job.seconds, bytes(job.size), pure=False)
        return time.monotonic() - origin - job.arrival

    async def play():
        where = network.endpoint(SCHEDULER, bed.tls)
        async with Client(where.address, security=where.security, asynchronous=True) as client:
            assert await client.run_on_scheduler(_steals)
            origin = time.monotonic()
            return await asyncio.gather(*(one(client, origin, job) for job in jobs))

    return asyncio.run(play())


def _steals(dask_scheduler):
    return dask_scheduler.periodic_callbacks["stealing"].is_running()


def with_dew(bed, jobs, policy, rng, scenario):
    turnarounds, futures = [], []
    with DewExecutor(SCHEDULER, tls=bed.tls, policy=policy) as executor:
        executor.wait_for_cores(len(bed.workers))
        origin = time.monotonic()
        for job in jobs:
            due = origin + job.arrival
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            cost = 1000 * job.seconds * rng.uniform(0.8, 1.25) if job.declared else None
            futures.append(executor.submit_sized(cost, work, job.seconds, bytes(job.size)))
            futures[-1].add_done_callback(
                lambda _, due=due: turnarounds.append(time.monotonic() - due)
            )
        wait(futures)
    assert not any(future.exception() for future in futures)
    executor.save_scenario(scenario)
    return turnarounds


def compare(cluster, workloads, seed, policy):
    table = harness.Table(
        "Workload",
        "Dask, s",
        "dew, s",
        "Dask / dew",
        "Simulated, s",
        "Its error",
        "Last job: Dask, s",
        "dew, s",
    )
    with Testbed(CLUSTERS[cluster]) as bed:
        for name in workloads:
            rng, scenario = np.random.default_rng(seed), bed.folder / f"{name}.toml"
            jobs = WORKLOADS[name](rng)
            sides = with_dew(bed, jobs, policy, rng, scenario), with_dask(bed, jobs)
            ours, theirs = map(statistics.fmean, sides)
            simulated = pocketrl.evaluate(scenario, policy, episodes=1)[0]["mean_turnaround_s"]
            table.row(
                name,
                f"{theirs:.3f}",
                f"{ours:.3f}",
                f"{theirs / ours:.2f}",
                f"{simulated:.3f}",
                f"{simulated / ours - 1:+.1%}",
                f"{max(sides[1]):.1f}",
                f"{max(sides[0]):.1f}",
            )


def speed(policy):
    """Time the whole choice: forecast, features, mask, network, and the entry in the ledger."""
    rng, placer = np.random.default_rng(0), Placer(policy)
    placer.warm_up()
    table = harness.Table("Workers", "Cores each", "Mean, ms", "99% within, ms")
    for workers, each in ((120, 1), (120, 4), (1200, 1)):
        reports = [Report(str(k), "", charge=80.0 if k % 2 else None) for k in range(workers)]
        cores = [Core("", Device(report, 5e6, cores=each)) for report in reports * each]
        placer.open(0.0, cores, rng.uniform(3e6, 3e7, len(cores)).tolist())
        times = []
        for now, ops in zip(np.arange(3000) * 0.01, rng.lognormal(17, 1, 3000), strict=True):
            began = time.perf_counter()
            placer.place(now, now, ops, 1e5, 1e4)
            times.append(time.perf_counter() - began)
        mean, slowest = np.mean(times) * 1000, np.quantile(times, 0.99) * 1000
        table.row(workers, each, f"{mean:.3f}", f"{slowest:.3f}")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=[*CLUSTERS, "speed"])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", default="pretrained")
    asked = parser.parse_args()
    if asked.part == "speed":
        speed(asked.policy)
    else:
        isolate(__spec__.name)
        compare(asked.part, asked.workloads, asked.seed, asked.policy)
