"""Train the dew policy that ships for scenario files, in about 40 minutes of one core.

python -m benchmarks dew.policy FOLDER

The first round learns from random scenarios. Each later one draws fresh ones, and dwells on those
where the policy is behind greedy or a heuristic. The result is the mean of all rounds' weights,
which has less of each one's noise. Rounds that FOLDER already holds are kept.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

import pocketrl
from benchmarks import harness
from pocketrl.worlds.dew import practice
from pocketrl.worlds.dew.scheduling import features
from pocketrl.worlds.dew.simulator.models import paper_scenario

WORLD, CHARGED = "pocketrl/dew-v0", "charged_turnaround_s"
SETTINGS = {
    "envs": 144, "noise": 0.08, "learning_rate": 0.025, "gap_power": 0.6, "weight_decay": 0.02,
    "terms": len(features.TERMS), "hidden": [32],
    "checks": 1, "check_episodes": 2, "report_episodes": 2,
}  # fmt: skip
FIRST_STEPS, FIRST_OPTIONS = 300_000_000, {"sample": 64, "varied": 0.97}
LATER = {"noise": 0.06, "learning_rate": 0.01, "train_options": {}, "check_options": {}}
SCENARIOS, BATCH, EPISODES = 2400, 100, 4  # the last is a mean, for each scenario
HEURISTICS = {"bpa": 0.995, "e-seas": 0.995}  # the most of each one's turnaround that is not behind
MOST_BEHIND = 0.2
PAPER_SCENARIOS, PAPER_DEVICES, PAPER_JOBS_EACH, PAPER_STEPS = 500, 48, (2, 25), 90_000_000


class Phase(NamedTuple):
    rounds: tuple[int, ...]
    steps: int  # in each
    devices: int
    greedy: float  # as in HEURISTICS
    hard_share: float


PHASES = [Phase((1, 2), 120_000_000, 64, 1.025, 0.25), Phase((3,), 70_000_000, 128, 1.02, 0.45)]


def behind(policy, scenarios, rivals):
    """Return the share by which the policy falls short of its closest rival on each scenario."""
    options = {"scenario": scenarios, "autoreset_mode": AutoresetMode.DISABLED, "copy": False}
    envs = gymnasium.make_vec(WORLD, EPISODES * len(scenarios), **options)
    observations, info = envs.reset(seed=0)
    drawn = envs.batch.states.episode["scenario"].copy()
    ours, playing = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    actions = np.zeros(envs.num_envs, int)
    while playing.any():
        actions[playing] = policy.act(observations[playing], info["action_mask"][playing])
        observations, _, ended, _, info = envs.step(actions)
        if (ended := ended & playing).any():
            ours[ended], playing[ended] = info[CHARGED][ended], False

    def totals(seconds):
        return np.bincount(drawn, seconds, len(scenarios)) + 1e-9

    limits = []
    for name, most in rivals.items():
        envs.reset(seed=0)
        limits.append(most * totals(envs.play(name)[4][CHARGED]))
    return np.where(np.isin(range(len(scenarios)), drawn), totals(ours) / np.min(limits, 0) - 1, 0)


def train(out, start, **keywords):
    if not out.exists():
        pocketrl.train(out=out, start_from=start, **keywords)
    return pocketrl.Policy.load(out)


def harden(policy, phase, folder):
    hard, weights, rivals = [], [], {"greedy": phase.greedy, **HEURISTICS}
    for number in phase.rounds:
        rng = np.random.default_rng(number)
        fresh = practice.lessons(rng, SCENARIOS, phase.devices)
        batches = (fresh[k : k + BATCH] for k in range(0, SCENARIOS, BATCH))
        gaps = np.concatenate([behind(policy, batch, rivals) for batch in batches])
        print(f"Round {number}: behind on {np.mean(gaps > 0):.1%} of fresh scenarios", flush=True)
        hard += [scenario for scenario, gap in zip(fresh, gaps, strict=True) if gap > 0]
        weights += np.sqrt(np.minimum(gaps[gaps > 0], MOST_BEHIND)).tolist()
        count = round(SCENARIOS * phase.hard_share / (1 - phase.hard_share))
        repeats = rng.choice(len(hard), count, p=np.divide(weights, sum(weights)))
        options = {"scenario": fresh + [hard[k] for k in repeats]}
        policy = train(
            folder / str(number),
            policy,
            world=WORLD,
            steps=phase.steps,
            seed=number,
            options=options,
            settings={**SETTINGS, **LATER},
        )


def polish(policy, out):
    """The draws seldom come near the paper's own cluster, so add bursts of any length on it."""
    rng, paper = np.random.default_rng(len(PHASES) + 10), paper_scenario("dew-120")
    scenarios = practice.lessons(rng, SCENARIOS, PAPER_DEVICES)
    for size in rng.choice([PAPER_DEVICES // 2, PAPER_DEVICES], PAPER_SCENARIOS).tolist():
        like = rng.choice(practice.likenesses(paper, size))
        jobs = round(size * np.exp(rng.uniform(*np.log(PAPER_JOBS_EACH))))
        scenarios.append(replace(like, workload=like.workload.with_count(jobs, jobs)))
    settings = {**SETTINGS, **LATER, "gap_power": 0.5, "learning_rate": 0.008}
    options = {"scenario": scenarios}
    return train(out, policy, world=WORLD, steps=PAPER_STEPS, options=options, settings=settings)


def mean(policies):
    layers = [policy.weights[0] for policy in policies]
    weights = {name: np.mean([layer[name] for layer in layers], axis=0) for name in layers[0]}
    return replace(policies[-1], weights=[weights])


def main(folder):
    last, settings = folder / "0", {**SETTINGS, "train_options": FIRST_OPTIONS}
    train(last, None, world="dew-120", steps=FIRST_STEPS, settings=settings)
    for phase in PHASES:
        start, last = last, folder / str(phase.rounds[-1])
        if not last.exists():
            harden(pocketrl.Policy.load(start), phase, folder)
    so_far = mean([pocketrl.Policy.load(path) for path in sorted(folder.glob("[0-9]"))])
    policy = mean([so_far, polish(so_far, folder / "last")])
    policy.training = {"made_by": "benchmarks/dew/policy.py"}
    policy.save(folder / "dew.npz")
    print(f"The policy is {folder / 'dew.npz'}.")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
