"""The figures in docs/results/dew.md.

python -m benchmarks dew.basics ...
  speed [FOLDER]         the simulator, its scaling, and start-up
  train [FOLDER] [ARG..] `pocketrl train dew-120 ARG..`: time, memory, score
  unseen [POLICY..]      200 job sets of each built-in cluster
  hard [POLICY..]        slow streams, tiny messages, weak signal, phones

FOLDER holds the `sim_input/` of the paper's simulator. Without it, dew-120 stands in for the
paper's 1500-job file.
"""

import itertools
import json
import statistics
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import gymnasium
import psutil

import pocketrl
from benchmarks import harness
from pocketrl.worlds.dew.simulator.models import paper_scenario

PAPER_FILE = "sim_input/Test-Remote-10A100-15GalaxyTab2-25L9-70IOT-1500JOBS.cnf"
HEURISTICS = ["rr", "w-rr", "w-rand", "bpa", "e-seas"]

PHONES = {"acer-a100": 5, "lg-l9": 8, "galaxy-tab-2": 5}
CLUSTERS = {
    "mixed": {"acer-a100": 5, "lg-l9": 2, "galaxy-tab-2": 2, "slow-board": 9, "fast-board": 7},
    "phones only": PHONES,
}
TINY = "input_bytes = [100, 4000]\noutput_bytes = [4, 1000]\nops = [1e8, 2e9]"
WORKLOADS = {
    "short burst": "count = 100",
    "long burst": "count = 300",
    "slow stream": "count = 300\ngap_s = [0, 300]",
    "tiny burst": f"count = 600\n{TINY}",
    "tiny stream": f"count = 600\ngap_s = [0, 3]\n{TINY}",
}


def paper_file(folder):
    return str(Path(folder, PAPER_FILE).resolve()) if folder else "dew-120"


def median_seconds(work, clock, repeats):
    times = []
    for _ in range(repeats + 1):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times[1:])


def episode(scenario, baseline, repeats, **options):
    """Return the CPU milliseconds of one exact episode, and the megabytes of its state."""
    envs = gymnasium.make_vec("pocketrl/dew-v0", scenario=scenario, **options)

    def play():
        envs.reset(seed=0)
        envs.play(baseline)

    return 1000 * median_seconds(play, time.process_time, repeats), envs.snapshot().nbytes / 1e6


def speed(folder=None):
    table = harness.Table("Episode".ljust(25), "Scheduler", "CPU, ms", "State, MB")
    for baseline in [*HEURISTICS, "greedy"]:
        spent, size = episode(paper_file(folder), baseline, 9)
        table.row("1500 jobs", baseline, f"{spent:.1f}", f"{size:.2f}")
    base = paper_scenario("dew-120")
    for times, baseline in itertools.product((1, 10), ("rr", "greedy")):
        cluster = replace(base, devices=base.devices * times)
        spent, size = episode(cluster, baseline, 3, jobs=1500 * times)
        table.row(f"{times} x the devices and jobs", baseline, f"{spent:.0f}", f"{size:.2f}")
    print()
    for line in ("--help", "eval dew-25 rr"):

        def run(line=line):
            harness.launch([*harness.POCKETRL, *line.split()])

        print(f"pocketrl {line}: {median_seconds(run, time.perf_counter, 3):.2f} s")


def train(*arguments):
    folder = arguments[0] if arguments and not arguments[0].startswith("-") else None
    with tempfile.TemporaryDirectory() as out:
        start, peak, cpu = time.perf_counter(), 0, 0.0
        extra = arguments[bool(folder) :]
        process = psutil.Popen([*harness.POCKETRL, "train", "dew-120", "--out", out, *extra])
        with suppress(psutil.NoSuchProcess):
            while process.poll() is None:
                peak, cpu = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
                time.sleep(0.1)
        print(f"{time.perf_counter() - start:.0f} s, {cpu:.0f} s of CPU, {peak / 1e6:.0f} MB")
        (score,) = pocketrl.evaluate(paper_file(folder), [out], episodes=1)
        print(json.dumps({name: score[name] for name in ("charged_turnaround_s", "lost_share")}))


def compare(world, policies, episodes):
    """Return the best heuristic's score, and those of greedy and the policies."""
    scores = list(pocketrl.evaluate(world, [*HEURISTICS, "greedy", *policies], episodes=episodes))
    return min(scores[:5], key=lambda score: score["charged_turnaround_s"]), scores[5:]


def unseen(*policies):
    table = harness.Table(
        "Cluster",
        "Policy".ljust(10),
        "Hours",
        "Lead over the best heuristic",
        "Over greedy",
        "Jobs completed",
        "Work completed",
    )
    for world in ("dew-120", "dew-25"):
        best, scores = compare(world, policies or ["pretrained"], 200)
        for score in (best, *scores):
            seconds = score["charged_turnaround_s"]
            table.row(
                world,
                score.policy,
                f"{seconds / 3600:.3f}",
                f"{best['charged_turnaround_s'] / seconds:.3f}x {best.policy}",
                f"{1 - seconds / scores[0]['charged_turnaround_s']:.1%}",
                f"{score['completion']:.3%}",
                f"{score['ops_share']:.3%}",
            )


def hard(*policies):
    print("Charged turnaround over that of the best heuristic\n")
    policies = policies or ["pretrained"]
    table = harness.Table("Cluster".ljust(11), "dBm", "Workload".ljust(11), "greedy", *policies)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.toml")
        for cluster, signal, jobs in itertools.product(CLUSTERS, (-50, -85, -90), WORKLOADS):
            devices = (
                f'[[devices]]\nmodel = "{model}"\ncount = {count}\nsignal = {signal}\n'
                for model, count in CLUSTERS[cluster].items()
            )
            path.write_text(f"{''.join(devices)}[jobs]\n{WORKLOADS[jobs]}\n")
            best, scores = compare(path, policies, 30)
            ratios = (s["charged_turnaround_s"] / best["charged_turnaround_s"] for s in scores)
            table.row(cluster, signal, jobs, *(f"{ratio:.3f}" for ratio in ratios))


if __name__ == "__main__":
    harness.run_part(__doc__, speed, train, unseen, hard)
