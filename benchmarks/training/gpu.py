"""Runs every GPU check and benchmark, and writes the figures to OUT/figures.md.

python benchmarks/gpu.py [PART...] [--minutes 9] [--out runs/gpu]

Needs the `dev` extra and, on a card, `gpu` and `peers`. There, no job starts that might outlast
--minutes, and finished jobs are kept: repeat the command until none is left. Each job is a process
of its own, since JAX and PyTorch each claim the card.

With no card it runs to the end: the checks that need none, and then a dry run of each kind of
benchmark, at a tiny size and on stand-ins. A dry run records only that it ran.
"""

import importlib.util
import io
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

from benchmarks import harness
from benchmarks.training.thesis import PIXELS, RIVALS, THESIS, measure

ENTRANTS = harness.module("training._gpu_entrants")
LEVELS = (*THESIS, "battery", "notifications", "corridor", "maze", "cartpole")
# For each check: whether it needs a card, or needs there to be none, and its tests.
CHECKS = {
    "ptx": (None, "test_kernels.py"),
    "conformance": (None, "test_runner.py::test_the_gpu_runner_conforms"),
    "launching": (False, "test_runner.py::test_numba_cuda_launches_on_a_mock_driver"),
    "trainers": (None, "test_resident.py", "test_guided.py", "test_fed.py", "test_asking.py"),
    "agreement": (True, "test_card.py"),
}
ALGORITHMS = ("ppo", "a2c", "dqn")
PEERS = {"rejax": "rejax", "sb3": "stable_baselines3"}
RACES = {"features": "rejax", "pixels": "sb3"}
# Default runs on either side of the limits of device=auto.
AUTO = ("cartpole:features", "zombie-1:features", "zombie-1:grayscale")
TRAINING_SECONDS = 20  # for each level and algorithm of the thesis's table
# The seconds that a job of each part is allowed for.
PARTS = {"checks": 300, "worlds": 60, "ppo": 120, "auto": 200, "thesis": TRAINING_SECONDS + 70}
STAND_INS = harness.ROOT / "tests" / "gpu" / "dry"  # takes effect by being on PYTHONPATH
DRY_TRAINING = ("--set", "envs=8", "--set", "search=0", "--set", "report_episodes=2")
DRY_TRAINING += ("--option", "obs_size=36", "--steps", "256")


def launch(*arguments):
    try:
        return harness.launch([*ENTRANTS, *arguments]).figures()
    except harness.LaunchError as error:
        return {"failed": str(error)}


def check(name):
    files = [f"tests/gpu/{file}" for file in CHECKS[name][1:]]
    command = [sys.executable, "-m", "pytest", "-q", "-rP", "--tb=short", *files]
    try:
        printed = harness.launch(command, {"POCKETRL_FULL_SWEEP": 1}, cwd=harness.ROOT).stdout
    except harness.LaunchError as error:
        return {"failed": str(error)}
    counts = [line for line in printed.splitlines() if " passed" in line]
    if not counts:
        return {"failed": printed[-4000:]}
    return {"tests": counts[0]}  # for those of test_runner.py, that of the suite within


def train(algo, level, out, *extra):
    arguments = (*PIXELS, "--algo", algo, "--set", "device=gpu", "--set", "network=nature")
    arguments += ("--minutes", str(TRAINING_SECONDS / 60), "--set", "checks=2", *extra)
    try:
        return measure(level, 1, arguments, out / algo / level)
    except harness.LaunchError as error:
        return {"failed": str(error)}


def dry(function, *arguments):
    """Run a benchmark on the stand-ins, and keep none of its figures."""
    if arguments[0] in PEERS and not importlib.util.find_spec(PEERS[arguments[0]]):
        return {"skipped": "needs the peers extra"}
    changes = {
        "PYTHONPATH": f"{STAND_INS}{os.pathsep}{harness.environment()['PYTHONPATH']}",
        "POCKETRL_DRY_RUN": "1",
    }
    changes["NUMBA_ENABLE_CUDASIM"] = str(int(arguments[0] == "world"))
    with patch.dict(os.environ, changes), tempfile.TemporaryDirectory() as out:
        scratch = (Path(out), *DRY_TRAINING) if function is train else ()
        with redirect_stderr(io.StringIO()):
            result = function(*arguments, *scratch)
    return result if "failed" in result else {"tests": "ran on stand-ins"}


def jobs(card, out):
    """Yield each job's name, function and arguments, the most telling first."""
    for name, (needs_card, *_) in CHECKS.items():
        if needs_card in (None, bool(card)):
            yield f"checks {name}", check, (name,)
    for task, peer in RACES.items():
        for entrant in ("pocketrl", peer):
            job = launch, (entrant, task)
            yield f"ppo {task} {entrant}", *(job if card else (dry, (launch, entrant, task)))
    if not card:
        yield "worlds corridor", dry, (launch, "world", "corridor")
        yield f"auto {AUTO[0]}", dry, (launch, "auto", AUTO[0])
        for algo in ALGORITHMS:
            yield f"thesis {algo} zombie-1", dry, (train, algo, "zombie-1")
        return
    for level in LEVELS:
        yield f"worlds {level}", launch, ("world", level)
    for view in AUTO:
        yield f"auto {view}", launch, ("auto", view)
    for algo in ALGORITHMS:
        for level in THESIS:
            yield f"thesis {algo} {level}", train, (algo, level, out)


def verdict(figure, target, unit):
    return f"{figure:,.1f}{unit}", f"{target:,}{unit}", "met" if figure >= target else "MISSED"


def report(card, results):
    """Yield the lines of figures.md."""
    rows, done = [["What", "Measured", "Target", ""]], {}
    for name, result in results.items():
        if "failed" in result:
            rows.append([name, "see figures.json", "", "FAILED"])
        elif "skipped" in result:
            rows.append([name, result["skipped"], "", "skipped"])
        elif "tests" in result:
            rows.append([name, result["tests"], "", "passed"])
        else:
            done[name] = result
    worlds = [done[name] for level in LEVELS if (name := f"worlds {level}") in done]
    for view, target in (("features", 300), ("grayscale", 5)) if worlds else ():
        median = statistics.median(rates[view] for rates in worlds) / 1e6
        rows.append([f"{view}, median of {len(worlds)} levels", *verdict(median, target, " M/s")])
    for task, target, scale, unit, lead in (
        ("features", 40, 1e6, " M/s", 1),
        ("pixels", 500, 1e3, " k/s", 10),
    ):
        ours, theirs = (done.get(f"ppo {task} {who}") for who in ("pocketrl", RACES[task]))
        if ours:
            rows.append([f"PPO from {task}", *verdict(ours["rate"] / scale, target, unit)])
        if ours and theirs:
            against = f"against {RACES[task]}'s {theirs['rate'] / scale:,.1f}{unit}"
            rows.append([against, *verdict(ours["rate"] / theirs["rate"], lead, "x")])
    for view in AUTO:
        if run := done.get(f"auto {view}"):
            times = f"CPU {run['cpu']:.0f} s, GPU {run['gpu']:.0f} s"
            right = run[run["chose"]] == min(run["cpu"], run["gpu"])
            rows.append([f"auto takes the {run['chose']} for {view}", times, "the faster"])
            rows[-1].append("met" if right else "MISSED")
    yield from (f"# {card or 'No GPU: checks and dry runs only'}", "", harness.machine(), "")
    yield harness.markdown(rows)

    rows = [["Level", *(f"Thesis: {name}" for name in RIVALS), *RIVALS[1:]]]
    for level, theirs in THESIS.items():
        runs = [done.get(f"thesis {algo.lower()} {level}") for algo in RIVALS[1:]]
        ours = [f"{r['return']:.2f} ({r['steps'] / 1e6:.1f} M steps)" if r else "" for r in runs]
        rows += [[level, *(f"{score:.2f}" for score in theirs), *ours]] * any(runs)
    if len(rows) > 1:
        yield from (
            "",
            f"From pixels, after {TRAINING_SECONDS} s each:",
            "",
            harness.markdown(rows),
        )


def find_gpu():
    """Return the card's name, or nothing."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    done = subprocess.run(query, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([*PARTS, *CHECKS]))
    parser.add_argument("--minutes", type=float, help="9 on a card, and no limit without one")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    given = parser.parse_args()
    if strangers := set(given.parts) - {*PARTS, *CHECKS}:
        parser.error(f"no such part: {', '.join(sorted(strangers))}")
    card = find_gpu()
    deadline = time.monotonic() + 60 * (given.minutes or (9 if card else math.inf))
    given.out.mkdir(parents=True, exist_ok=True)
    record = given.out / "figures.json"
    by_card = json.loads(record.read_text()) if record.exists() else {}
    results, left = by_card.setdefault(card, {}), 0
    for name, function, arguments in jobs(card, given.out / (card or "cpu")):
        part, subject, *_ = name.split()
        wanted = part in (given.parts or PARTS) or (part == "checks" and subject in given.parts)
        if not wanted or (name in results and not results[name].keys() & {"failed", "skipped"}):
            continue
        if time.monotonic() + PARTS[part] > deadline:
            left += 1
            continue
        results[name] = function(*arguments)
        print(name, results[name], file=sys.stderr, flush=True)
        record.write_text(json.dumps(by_card, indent=1))
    (given.out / "figures.md").write_text(text := "\n".join(report(card, results)) + "\n")
    print(text, f"{left} jobs are left. Run this again to go on." * bool(left), sep="\n")
    sys.exit(any("failed" in result for result in results.values()))


if __name__ == "__main__":
    main()
