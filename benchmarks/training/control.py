"""Continuous control beside RLtools, SBX and Stable-Baselines3. Needs the `peers` extra.

python -m benchmarks training.control race TASK [SEEDS [ENTRANT...]]
python -m benchmarks training.control one_copy      Pendulum-v1 in 6,000 steps of a single copy
python -m benchmarks training.control defaults ALGO SEEDS ID...   whole runs

TASK is update, Pendulum-v1, pendulum or HalfCheetah-v5. Each run is a new process on all cores.
`_control_entrants.py` has the settings, and the entrants plain, layer-norm, droq and crossq.
 RLtools needs g++ and Debian's libopenblas-dev.
"""

import statistics
import time

import pocketrl
from benchmarks import harness
from benchmarks.training.outside import train

PEERS = ("rltools", "sbx", "sb3")
TASKS = {
    "update": ("pocketrl", *PEERS),
    "Pendulum-v1": ("pocketrl-sac", *PEERS),
    "pendulum": ("pocketrl", "pocketrl-sac", "rltools"),
    "HalfCheetah-v5": ("pocketrl-sac", *PEERS),
}
LONG_CAP, SHORT_CAP = 2.5, 60  # times our median, on HalfCheetah; seconds, elsewhere


def launch(entrant, task, seed, cap):
    command = [*harness.module("training._control_entrants"), entrant, task, seed, cap, time.time()]
    # RLtools is twice as fast with one BLAS thread as with two.
    variables = {"OPENBLAS_NUM_THREADS": 1} if entrant == "rltools" else {}
    return harness.launch(command, variables).figures()


def spread(values, digits):
    shown = (statistics.median(values), min(values), max(values))
    return "{} ({} to {})".format(*(f"{value:,.{digits}f}" for value in shown))


def race(task, seeds="5", *entrants):
    """Compiled code is cached by the first run on a machine, so run a task twice there."""
    if task == "update":
        table = harness.Table("One update", "Microseconds", "BLAS")
    else:
        table = harness.Table(task, "Seconds learning", "From launch", "Steps", "Returns", "Capped")
    cap = SHORT_CAP
    for entrant in entrants or TASKS[task]:
        runs = [launch(entrant, task, seed, cap) for seed in range(int(seeds))]
        column = {name: [run[name] for run in runs] for name in runs[0]}
        if task == "update":
            table.row(entrant, spread(column["microseconds"], 1), column["blas"][0])
            continue
        if entrant.startswith("pocketrl") and task == "HalfCheetah-v5":
            cap = LONG_CAP * statistics.median(column["seconds"])
        times = spread(column["seconds"], 3), spread(column["whole"], 2)
        returns = ", ".join(f"{each:.0f}" for each in column["return"])
        table.row(entrant, *times, spread(column["steps"], 0), returns, sum(column["capped"]))


def one_copy(first_seed="0"):
    table = harness.Table("Seed", "Budget", "All steps", "Return on 200 unseen episodes")
    for budget in ({"steps": 5000}, {"until": -200}):
        for seed in range(int(first_seed), int(first_seed) + 5):
            run = train("Pendulum-v1", seed=seed, settings={"envs": 1}, **budget)
            score = pocketrl.evaluate("Pendulum-v1", run.policy, episodes=200)[0]["return"]
            table.row(seed, budget, f"{run.total_steps:,}", f"{score:.0f}")


def defaults(algo, seeds, *ids):
    table = harness.Table("Environment", "Trainer", "Returns, by seed")
    for name in ids:
        runs = [train(name, algo=algo, seed=seed) for seed in range(int(seeds))]
        table.row(name, algo, ", ".join(f"{run.scores[0]['return']:.0f}" for run in runs))


if __name__ == "__main__":
    harness.run_part(__doc__, race, one_copy, defaults)
