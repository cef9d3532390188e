"""Trains every arcade level as a user would, and sets the scores beside the thesis's.

python -m benchmarks training.thesis ...
  [LEVEL...]            from features, three seeds
  --part gymnasium      like for like: frames and rewards through Gymnasium alone, one recipe
  --part pixels         PPO on pixels, with snapshots; also pixels-a2c and pixels-dqn
  --part distill        pixel policies, taught by the shipped ones
  --ship                also copy policies and scores into the package

Runs go under --out. Stop at any time: finished runs are kept, and an unfinished one starts again,
so that its time is that of a whole run.
"""

import csv
import json
import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
from scipy.stats import trim_mean

import pocketrl
from benchmarks import harness
from pocketrl.evaluation.intervals import Estimate
from pocketrl.worlds.tuned import tuned

EPISODES, STICKY = 200, {"repeat_action_probability": 0.25}
SCORES = ("return", "wins", "sticky_return", "sticky_wins")
RESAMPLES = 2000
RUNS = Path("runs/thesis")
SHIPPED = harness.ROOT / "src" / "pocketrl" / "worlds" / "pretrained"
RIVALS = ("human", "PPO", "A2C", "DQN")
# Mean returns from Table 5.1 of Stamatelis (2021). Its agents saw pixels and had no snapshots.
THESIS = {
    "soccer-0": (1, 1, 1, 1), "soccer-1": (0.2, 1, -1, -1), "soccer-2": (-0.6, 1, -1, 1),
    "soccer-3": (-0.6, 1, -1, -1), "platformer-1": (1, -0.8, -0.8, -0.67),
    "platformer-2": (1, -1, -1, -1), "platformer-3": (1, -1, -1, -1),
    "zombie-1": (1, 1, -0.462, 1), "zombie-2": (-0.272, 1, -0.74, -0.203),
    "traffic-0": (1, 1, 1, 1), "traffic-1": (1, 1, 1, 1), "traffic-2": (1, 1, 1, 1),
    "traffic-3": (-0.22, 1, 1, 1), "traffic-4": (0.42, 1, -0.85, 1),
    "eyecopter": (1, -1, -1, -0.6), "onion": (-0.829, -1, -1, -0.994),
    "parking-1": (1, -1, -1, -1), "parking-2": (0.2, -1, -1, -1),
    "chicken-1": (-0.2, -0.7, -0.7, -0.2), "chicken-2": (-0.32, -0.7, -0.7, -0.52),
    "pumpkin-1": (-0.244, 0.47, -1, 0.7), "pumpkin-2": (-0.674, -0.707, -0.81, -0.45),
    "pumpkin-3": (-0.33, -0.69, -1, 0.3),
}  # fmt: skip
DIRECT = ("zombie-1", "traffic-2", "soccer-1")
PIXELS = ("--option", "obs_type=grayscale")
OUTSIDE = "benchmarks.training._gymnasium_only:arcade"
MINUTES = 3.8  # of learning, which keeps a whole like-for-like command under four
COMMON = tuned("arcade", "arcade")[0]["pixels"]
RECIPE = {**COMMON["all"], **COMMON["ppo"]}


def pixel_recipe():
    """Return the arguments for the arcade's common recipe, without any game's own settings."""
    arguments = ["--minutes", MINUTES]
    for name, value in RECIPE.items():
        if isinstance(value, dict):
            value = "{" + ",".join(f"{key}={item}" for key, item in value.items()) + "}"
        arguments += ["--set", f"{name}={str(value).lower()}"]
    return arguments


# For each part: its levels, its training seeds, and what it adds to `pocketrl train`.
PARTS = {
    "features": (tuple(THESIS), 3, ()),
    "pixels": (DIRECT, 1, PIXELS),
    "gymnasium": (tuple(THESIS), 1, pixel_recipe()),
    "pixels-a2c": (DIRECT, 1, (*PIXELS, "--algo", "a2c")),
    "pixels-dqn": (DIRECT, 1, (*PIXELS, "--algo", "dqn")),
    "distill": (tuple(THESIS), 1, ("--algo", "distill")),
}


def measure(level, seed, arguments, folder, *, outside=False):
    """Return a run's figures, training it first if they are not there. Times are launch to exit."""
    record = folder / "figures.json"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        world = [OUTSIDE, "--option", f"level={level}"] if outside else [level]
        command = [*harness.POCKETRL, "train", *world, *arguments, "--seed", seed, "--out", folder]
        run = harness.launch(command)
        # A policy from an outside environment does not record that one's frame skip.
        held = RECIPE["options"] if outside else {}
        plain, sticky = (
            pocketrl.evaluate(level, folder, episodes=EPISODES, options=held | options)[0]
            for options in ({}, STICKY)
        )
        figures = {
            "return": plain["return"],
            "wins": plain["win_rate"],
            "sticky_return": sticky["return"],
            "sticky_wins": sticky["win_rate"],
            "steps": json.loads((folder / "results.json").read_text())["steps"],
            "seconds": run.seconds,
            "cpu_seconds": run.cpu_seconds,
        }
        (partial := record.with_suffix(".partial")).write_text(json.dumps(figures))
        partial.replace(record)
        print(level, seed, {k: round(v, 3) for k, v in figures.items()}, file=sys.stderr)
    return json.loads(record.read_text())


def spread(values, digits, scale=1.0):
    """Return the median, with the range over seeds where there is one."""
    low, middle, high = (f"{scale * v:.{digits}f}" for v in np.percentile(values, [0, 50, 100]))
    return middle if low == high else f"{middle} ({low} to {high})"


def interquartile_mean(scores):
    """Describe the IQM of [levels, seeds] scores, with a 95% interval from resampling each level's
    seeds (Agarwal et al., 2021)."""
    levels, seeds = scores.shape
    drawn = np.random.default_rng(0).integers(seeds, size=(RESAMPLES, levels, seeds))
    resampled = scores[np.arange(levels)[:, None], drawn].reshape(RESAMPLES, -1)
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    interval = f" [{low:.3f}, {high:.3f}]" if seeds > 1 else ""
    return f"{trim_mean(scores.ravel(), 0.25):.3f}{interval}"


def print_table(runs):
    def column(name):
        return np.array([[run[name] for run in seeds] for seeds in runs.values()])

    ours = ["Plain return", "Plain wins, %", "Sticky return", "Sticky wins, %"]
    rows = [["Level", *RIVALS, *ours, "Steps, millions", "Seconds", "CPU seconds"]]
    for k, level in enumerate(runs):
        rows.append(
            [
                level,
                *(f"{score:.2f}" for score in THESIS[level]),
                spread(column("return")[k], 3),
                spread(column("wins")[k], 1, 100),
                Estimate.of(column("sticky_return")[k]).text(1, 3),
                spread(column("sticky_wins")[k], 1, 100),
                f"{np.median(column('steps')[k]) / 1e6:.2f}",
                spread(column("seconds")[k], 0),
                spread(column("cpu_seconds")[k], 0),
            ]
        )
    theirs = trim_mean([THESIS[level] for level in runs], 0.25)
    plain, sticky = (interquartile_mean(column(name)) for name in ("return", "sticky_return"))
    rows.append(["Interquartile mean", *(f"{v:.2f}" for v in theirs), plain, "", sticky, *[""] * 4])
    print(harness.markdown(rows), end="\n\n")
    for name in ("seconds", "cpu_seconds"):
        times = np.median(column(name), axis=1)
        print(
            f"{name}: {statistics.median(times):.0f} on the median level, {times.max():.0f} on the "
            f"slowest, {times.sum():.0f} in all; the slowest single run {column(name).max():.0f}"
        )


def ship(runs, folder):
    """Copy each level's first seed into the package, and publish its scores."""
    published = SHIPPED / "scores.csv"
    published.touch()
    rows = {row["level"]: row for row in csv.DictReader(published.read_text().splitlines())}
    for level, (first, *_) in runs.items():
        shutil.copyfile(folder / level / "seed-1" / "policy.npz", SHIPPED / f"{level}.npz")
        scores = {name: f"{first[name]:.3f}" for name in SCORES}
        rows[level] = {"level": level, "episodes": EPISODES, **scores}
    with published.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[level], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[name] for name in THESIS if name in rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("levels", nargs="*", metavar="LEVEL")
    parser.add_argument("--part", choices=PARTS, default="features")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--out", type=Path, default=RUNS)
    parser.add_argument("--ship", action="store_true")
    given = parser.parse_args()
    if strangers := set(given.levels) - set(THESIS):
        parser.error(f"no such level: {', '.join(sorted(strangers))}")
    if given.ship and given.part != "features":
        parser.error("only policies from features are shipped")
    levels, seeds, arguments = PARTS[given.part]
    folder, runs = given.out / given.part, {level: [] for level in given.levels or levels}
    for seed in range(1, 1 + (given.seeds or seeds)):
        for level, done in runs.items():
            out = folder / level / f"seed-{seed}"
            done.append(measure(level, seed, arguments, out, outside=given.part == "gymnasium"))
    print_table(runs)
    if given.ship:
        ship(runs, folder)


if __name__ == "__main__":
    main()
