"""The figures on dew objectives, changing clusters, the paper and the server, in docs/results.

python -m benchmarks dew.beyond clusters [POLICY] [SEED]  the 50 test scenarios, or another 50
python -m benchmarks dew.beyond files FOLDER OBJECTIVE [POLICY..]  the paper's two job files
python -m benchmarks dew.beyond energy [OUT.svg]          turnaround against battery use
python -m benchmarks dew.beyond study [ALGO..]            decisions needed; fixed against fresh jobs
python -m benchmarks dew.beyond preset                    the rate and length of `preset=paper`
python -m benchmarks dew.beyond wire FOLDER               decisions a second over the socket

FOLDER holds the `sim_input/` of the paper's simulator.
"""

import itertools
import socket
import struct
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import pocketrl
from benchmarks import harness
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.seeds import CHECK_SEEDS
from pocketrl.report.charts import BLUE, GREY
from pocketrl.report.plots import to_svg
from pocketrl.training.algorithms import choose_settings
from pocketrl.worlds.dew import practice, variety
from pocketrl.worlds.dew.published import HEURISTICS, JOB_FILE
from pocketrl.worlds.dew.simulator.models import paper_scenario
from pocketrl.worlds.dew.simulator.scenario import JOB, JobList

WORLD, CHARGED = "pocketrl/dew-v0", "charged_turnaround_s"
JOBS_FOR_A_SCORE = 20_000  # small scenarios play more episodes
PRICES = (0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 100)
RESERVE = 20
STUDY_STEPS = {"es": 2_000_000, "ppo": 2_560_000, "dqn": 1_000_000}
STUDY_MARGINS = (0.05, 0.10)  # better than greedy
PRESET_ROUNDS, SHORTER = 3, 12
STUDY_SEEDS, STUDY_EPISODES = 3, 64


def clusters(policy="pretrained", seed=variety.UNSEEN_SEED, count=variety.UNSEEN_COUNT):
    table = harness.Table("Devices", "Jobs ", "greedy, s", "Over greedy", "Over the best heuristic")
    ratios = []
    for scenario in variety.unseen(int(seed), int(count)):
        jobs = scenario.workload.count[0]
        scores = pocketrl.evaluate(
            WORLD,
            [policy, "greedy", *HEURISTICS],
            episodes=-(-JOBS_FOR_A_SCORE // jobs),
            options={"scenario": scenario},
        )
        ours, greedy, *others = (score[CHARGED] for score in scores)
        ratios.append((ours / greedy, ours / min(others)))
        table.row(len(scenario.devices), jobs, f"{greedy:.1f}", *(f"{r:.3f}" for r in ratios[-1]))
    print()
    for name, column in zip(("greedy", "the best heuristic"), np.transpose(ratios), strict=True):
        print(
            f"Over {name}: mean {column.mean():.3f}, worst {column.max():.3f}; "
            f"{(column > 1).sum()} above 1 and {(column > 1.05).sum()} above 1.05"
        )


def files(folder, objective, *policies):
    for jobs in (1500, 2500):
        path, entrants = (
            Path(folder, JOB_FILE.format(jobs)),
            [*(policies or ["pretrained"]), "greedy"],
        )
        print(pocketrl.evaluate(path, entrants, episodes=1, options={"objective": objective}))


def energy(out="dew-energy.svg"):
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel="battery used by a job, %", ylabel="charged turnaround, h")
    curves = {"pretrained": [], "greedy": []}
    table = harness.Table(
        "Price",
        "Policy".ljust(10),
        "Battery a job",
        "Hours",
        "Lost ",
        "Lowest charge, first episode",
    )
    for price in PRICES:
        options = {"objective": "energy", "price": price, "reserve": RESERVE}
        for score in pocketrl.evaluate("dew-25", list(curves), episodes=20, options=options):
            point = (100 * score["battery_used"], score[CHARGED] / 3600)
            curves[score.policy].append(point)
            lowest = score.trace["battery"]["charge"].min()
            table.row(
                price,
                score.policy,
                f"{point[0]:.2f}%",
                f"{point[1]:.2f}",
                f"{score['lost_share']:.2%}",
                f"{lowest:.0f}%",
            )
    for (name, points), colour in zip(curves.items(), (BLUE, GREY), strict=True):
        axes.plot(*np.transpose(points), "o-", color=colour, label=name, ms=4)
    for price, point in zip(PRICES, curves["pretrained"], strict=True):
        axes.annotate(f"{price:g}", point, (-10, -13), textcoords="offset points", fontsize=8)
    axes.set_title(f"dew-25 with a {RESERVE}% reserve; each label is a price", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(0.05, 0.12)
    axes.legend(frameon=False)
    Path(out).write_text(to_svg(figure), "utf-8")


def study(*algos):
    """Train on 8 of dew-120's devices, with fresh job sets or with one fixed set."""
    fresh = practice.likenesses(paper_scenario("dew-120"), 8)[0]
    envs = gymnasium.make_vec(WORLD, scenario=fresh)
    envs.reset(seed=10**6)
    envs.play("rr")
    drawn = envs.batch.states.tasks[0][list(JOB.names)].astype(JOB)
    fixed = replace(fresh, workload=JobList(list(map(str, range(len(drawn)))), drawn))

    def over_greedy(policy, scenario, episodes):
        options = {"scenario": scenario}
        scores = pocketrl.evaluate(WORLD, [policy, "greedy"], episodes=episodes, options=options)
        return 1 - scores[0][CHARGED] / scores[1][CHARGED]

    forecast = {"forecast": True}
    settings = {"train_options": forecast, "check_options": forecast, "checks": 20}
    settings.update(check_episodes=STUDY_EPISODES, report_episodes=1)

    def measure(algo, scenario, seed):
        with tempfile.TemporaryDirectory() as out:
            run = pocketrl.train(
                WORLD,
                algo,
                steps=STUDY_STEPS[algo],
                seed=seed,
                out=out,
                settings=settings,
                options={"scenario": scenario},
            )
        greedy = check_of_greedy({"scenario": scenario, **forecast}, seed)
        checks = [(row["steps"], row.get("check_return", np.nan)) for row in run.metrics]
        needed = [
            next((steps for steps, mean in checks if mean > greedy * (1 - margin)), np.inf)
            for margin in STUDY_MARGINS
        ]
        return *needed, over_greedy(run.policy, fixed, 1), over_greedy(run.policy, fresh, 200)

    margins = (f"Decisions to beat greedy by {margin:.0%}" for margin in STUDY_MARGINS)
    table = harness.Table(
        "Algorithm", "Job sets", *margins, "Lead on the fixed set", "On 200 unseen"
    )
    for algo in algos or STUDY_STEPS:
        for name, scenario in {"fresh": fresh, "fixed": fixed}.items():
            runs = [measure(algo, scenario, seed) for seed in range(STUDY_SEEDS)]
            *needed, seen, unseen = np.median(runs, axis=0).tolist()
            table.row(algo, name, *needed, f"{seen:.1%}", f"{unseen:.1%}")


def check_of_greedy(options, seed):
    """Return greedy's mean return on the episodes that a run's checks play."""
    envs = gymnasium.make_vec(WORLD, STUDY_EPISODES, **options)
    envs.reset(seed=CHECK_SEEDS.start + int(np.random.default_rng(seed).integers(2**28)))
    return envs.play("greedy")[1].mean()


def preset():
    """Time short rounds of the paper's PPO, with its own copies, minibatch size and epochs."""
    options = {"preset": "paper"}
    factory = EnvFactory("dew-120", options)
    whole = choose_settings(factory, "ppo", {})[1]
    widths = [factory.interface.inputs.shape[0], *whole.hidden]
    body = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
    forward = 2 * body + widths[-1] * (factory.interface.actions.outputs + 1)  # actor and critic
    backward = 2 * forward - 2 * widths[0] * widths[1]  # the observation needs no gradient
    flops = 2 * (forward + whole.epochs * (forward + backward))

    short = {"horizon": whole.horizon // SHORTER, "minibatches": whole.minibatches // SHORTER}
    settings = {**short, "checks": 1, "check_episodes": 1, "report_episodes": 1}
    settings["steps"] = (PRESET_ROUNDS + 1) * whole.envs * short["horizon"]  # no check is timed
    marks = []

    def mark(progress):
        marks.append((progress.steps, time.perf_counter(), time.process_time()))
        return len(marks) < PRESET_ROUNDS

    with tempfile.TemporaryDirectory() as out:
        pocketrl.train("dew-120", out=out, options=options, settings=settings, callback=mark)
    print(f"{harness.machine()}\n{whole.steps:,} steps of {flops / 1e6:.1f} MFLOP each")
    table = harness.Table("Steps ", "Seconds", "CPU seconds", "Steps/s", "GFLOP/s", "Hours in all")
    for steps, seconds, cpu_seconds in np.diff(marks, axis=0):  # the first round also compiles
        rate = steps / seconds
        figures = seconds, cpu_seconds, rate, rate * flops / 1e9, whole.steps / rate / 3600
        table.row(int(steps), *(f"{each:.1f}" for each in figures))


def wire(folder):
    """Play the 1500-job file in turn over the socket, as a client that only reads the bytes."""
    command = [*harness.POCKETRL, "dew", "serve", folder, "--port", "0"]
    path, devices, jobs = JOB_FILE.format(1500).encode(), 120, 1500
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2].partition(".")[0])
            with socket.create_connection(("127.0.0.1", port)) as client:
                read, opening = client.makefile("rb").read, struct.pack(">i", len(path)) + path
                for episode in range(4):
                    start = time.perf_counter()
                    client.sendall(bytes(4) if episode else opening)
                    read(16 + 8 + 41 * devices + 44)
                    for job in range(jobs):
                        client.sendall(struct.pack(">iq", 2, 101 + job % devices))
                        read(32 if job == jobs - 1 else 8 + 24 * devices + 44)
                    note = "" if episode else ", with loading the scenario"
                    print(f"{jobs / (time.perf_counter() - start):,.0f} decisions a second{note}")
        finally:
            server.terminate()


if __name__ == "__main__":
    harness.run_part(__doc__, clusters, files, energy, study, preset, wire)
