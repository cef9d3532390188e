"""Train the dew policy that ships for scenario files, in about 45 minutes of one core.

    python benchmarks/dew_policy.py FOLDER

The first round learns from random scenarios. Each later one draws fresh ones, and dwells on those
where the policy is behind greedy or a heuristic. A round that FOLDER already holds is skipped.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

import pocketrl
from pocketrl.worlds.dew import practice

WORLD, CHARGED = "pocketrl/dew-v0", "charged_turnaround_s"
SETTINGS = {
    "envs": 144, "noise": 0.1, "learning_rate": 0.025, "gap_power": 0.5, "weight_decay": 0.02,
    "checks": 1, "check_episodes": 2, "report_episodes": 2,
}  # fmt: skip
FIRST_STEPS, FIRST_OPTIONS = 330_000_000, {"sample": 80, "varied": 0.97}
ROUNDS, STEPS = 3, 90_000_000
LATER = {"noise": 0.07, "learning_rate": 0.012, "train_options": {}, "check_options": {}}
SCENARIOS, DEVICES, BATCH, EPISODES = 2400, 64, 100, 4  # the last is a mean, for each scenario
RIVALS = {"greedy": 1.01, "bpa": 0.99, "e-seas": 0.99}  # the most of each one's turnaround
HARD_SHARE, MOST_BEHIND = 0.4, 0.2


def behind(policy, scenarios):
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
    for name, most in RIVALS.items():
        envs.reset(seed=0)
        limits.append(most * totals(envs.play(name)[4][CHARGED]))
    return np.where(np.isin(range(len(scenarios)), drawn), totals(ours) / np.min(limits, 0) - 1, 0)


def train(out, start, **keywords):
    if not out.exists():
        pocketrl.train(out=out, start_from=start, **keywords)
    return pocketrl.Policy.load(out)


def main(folder):
    settings = {**SETTINGS, "train_options": FIRST_OPTIONS}
    policy = train(folder / "0", None, world="dew-120", steps=FIRST_STEPS, settings=settings)
    hard, weights = [], []
    for number in range(1, ROUNDS + 1):
        rng = np.random.default_rng(number)
        fresh = practice.lessons(rng, SCENARIOS, DEVICES)
        gaps = np.concatenate(
            [behind(policy, fresh[k : k + BATCH]) for k in range(0, SCENARIOS, BATCH)]
        )
        print(f"Round {number}: behind on {np.mean(gaps > 0):.1%} of fresh scenarios", flush=True)
        hard += [scenario for scenario, gap in zip(fresh, gaps, strict=True) if gap > 0]
        weights += np.sqrt(np.minimum(gaps[gaps > 0], MOST_BEHIND)).tolist()
        count = round(SCENARIOS * HARD_SHARE / (1 - HARD_SHARE))
        repeats = rng.choice(len(hard), count, p=np.divide(weights, sum(weights)))
        options = {"scenario": fresh + [hard[k] for k in repeats]}
        policy = train(
            folder / str(number), policy, world=WORLD, steps=STEPS, seed=number, options=options,
            settings={**SETTINGS, **LATER},
        )  # fmt: skip
    print(f"The policy is {folder / str(ROUNDS) / 'policy.npz'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__)))
