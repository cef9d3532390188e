"""Two questions that the thesis leaves open, each over three training seeds.

python -m benchmarks training.studies transfer     does an easier level's policy speed up a harder?
python -m benchmarks training.studies timeout      does an agent idle unless a time-out costs more?

`transfer` shares its runs from nothing with training.thesis, and resumes as that does.
"""

import itertools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

import pocketrl
from benchmarks import harness
from benchmarks.training.thesis import EPISODES, RUNS, STICKY, measure, spread

SEEDS = (1, 2, 3)
PAIRS = (
    ("soccer-1", "soccer-2"), ("zombie-1", "zombie-2"), ("traffic-2", "traffic-3"),
    ("parking-1", "parking-2"), ("chicken-1", "chicken-2"), ("pumpkin-1", "pumpkin-2"),
)  # fmt: skip
# In these levels a loss costs 0.7, and a time-out 1.
TIMED_LEVELS = ("soccer-1", "parking-1", "chicken-1")
TIMEOUT_COSTS, DISCOUNTS = (0.35, 1.0, 3.0), (0.99, 0.999)
TIMED_OPTIONS = {"frameskip": 4, **STICKY}
PLAIN_PPO = {
    "steps": 1_000_000, "envs": 128, "epochs": 1, "minibatches": 4, "activation": "relu",
    "entropy": 0.01, "normalize": False, "checks": 1, "check_episodes": 1, "report_episodes": 1,
}  # fmt: skip


def transfer(out):
    yield ["From", "To", "Sticky wins untrained, %", "Steps from nothing", "Steps from the easier"]
    for easy, hard in PAIRS:
        untrained, alone, helped = [], [], []
        for seed in SEEDS:
            start, own = (out / "features" / level / f"seed-{seed}" for level in (easy, hard))
            measure(easy, seed, (), start)
            [score] = pocketrl.evaluate(hard, start, episodes=EPISODES, options=STICKY)
            untrained.append(score["win_rate"])
            alone.append(measure(hard, seed, (), own)["steps"])
            folder = out / "transfer" / hard / f"seed-{seed}"
            helped.append(measure(hard, seed, ("--from", start), folder)["steps"])
        yield [
            easy,
            hard,
            spread(untrained, 0, 100),
            *(spread(v, 2, 1e-6) for v in (alone, helped)),
        ]


class TimeoutCost(VectorWrapper):
    """A level with its own rewards, but for what a time-out costs."""

    def __init__(self, level, cost, num_envs):
        mode = AutoresetMode.SAME_STEP
        name = f"pocketrl/{level}-v0"
        super().__init__(gymnasium.make_vec(name, num_envs, autoreset_mode=mode, **TIMED_OPTIONS))
        self.cost = cost

    def step(self, actions):
        observations, rewards, terminated, truncated, info = super().step(actions)
        if terminated.any():
            late = terminated & (info["final_info"]["timed_out"] > 0)
            rewards = rewards + late * (1 - self.cost)
        return observations, rewards, terminated, truncated, info


def timeout(out):
    yield ["Level", "Discount", *(f"Time-out costs {cost:g}" for cost in TIMEOUT_COSTS)]
    for level, gamma in itertools.product(TIMED_LEVELS, DISCOUNTS):
        cells = []
        for cost in TIMEOUT_COSTS:
            scores = [_plain_ppo(level, gamma, cost, seed) for seed in SEEDS]
            idle = ", ".join(f"{100 * score['timed_out']:.0f}" for score in scores)
            cells.append(f"{idle} idle; {100 * np.mean([s['win_rate'] for s in scores]):.0f} won")
        yield [level, str(gamma), *cells]


def _plain_ppo(level, gamma, cost, seed):
    with tempfile.TemporaryDirectory() as folder:
        run = pocketrl.train(
            lambda num_envs: TimeoutCost(level, cost, num_envs),
            "ppo",
            seed=seed,
            out=folder,
            settings={**PLAIN_PPO, "gamma": gamma},
        )
    return pocketrl.evaluate(level, run.policy, episodes=EPISODES, options=TIMED_OPTIONS)[0]


if __name__ == "__main__":
    studies = {"transfer": transfer, "timeout": timeout}
    parser = harness.parser(__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path, default=RUNS)
    given = parser.parse_args()
    rows = studies[given.study](given.out)
    table = harness.Table(*next(rows))
    for row in rows:
        table.row(*row)
