"""Train the dew policy that ships for scenario files, in about 15 minutes of one core.

python -m benchmarks dew.policy FOLDER [--rounds N]

It carries on from the policy of release 0.1.0, with new columns whose weights start at 0. Each
round draws fresh scenarios, and the later ones add those that a search finds the policy bad at.
The result is the mean of the last rounds' weights, which has less of each one's noise. Run again,
it carries on from what FOLDER holds.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pocketrl
from benchmarks import harness
from benchmarks.dew import stress
from pocketrl.policy import Field, Inputs
from pocketrl.worlds.dew import practice
from pocketrl.worlds.dew.scheduling import columns

RELEASED = harness.ROOT / "tests" / "stored" / "v1" / "policies" / "dew.npz"
TERMS = (*columns.TERMS, *columns.MORE_TERMS)
SETTINGS = {
    "terms": len(TERMS), "hidden": [32], "envs": 256, "noise": 0.08, "gap_power": 0.5,
    "learning_rate": 0.003, "weight_decay": 0.01, "anneal": 0.2,
    "train_options": {}, "check_options": {},
    "checks": 1, "check_episodes": 2, "report_episodes": 2,
}  # fmt: skip
SCENARIOS = 3000
PAPER_KEPT = 0.25  # of the draws with the paper's jobs, which take ten times as long to play
SEARCH_TRIES, BAD_SHARE = 400, 0.04


class Round(NamedTuple):
    devices: int  # at most. Small clusters teach most for their time
    steps: int
    search: bool = False


ROUNDS = [
    Round(20, 36_000_000),
    Round(40, 28_000_000),
    Round(24, 24_000_000, search=True),
    Round(96, 20_000_000),
    Round(32, 26_000_000),
]
AVERAGED = 2


def widened(policy):
    """Return the same policy, reading every column."""
    (layer,), (old,) = policy.layers, policy.weights
    context = columns.FOR_ANY_CLUSTER[1 + len(TERMS) :]
    known = [context.index(name) for name in (*columns.DEVICE, *columns.CLUSTER)]
    hidden = np.zeros((len(context), layer.units), np.float32)
    hidden[known] = old["hidden_w"]
    more = (0, len(columns.MORE_TERMS))
    weights = {
        "hidden_w": hidden,
        "w": np.pad(old["w"], ((0, 0), more)),
        "b": np.pad(old["b"], more),
    }
    inputs = Inputs(tuple(map(Field, columns.FOR_ANY_CLUSTER)), "set")
    return replace(
        policy,
        interface=replace(policy.interface, inputs=inputs),
        layers=(replace(layer, terms=len(TERMS)),),
        weights=[{**old, **weights}],
    )


def train(policy, number, out):
    plan, rng = ROUNDS[number], np.random.default_rng(number)
    drawn = practice.lessons(rng, SCENARIOS, plan.devices)
    scenarios = [each for each in drawn if each.workload.ops or rng.random() < PAPER_KEPT]
    if plan.search:
        bad = stress.climb(policy, rng, SEARCH_TRIES)
        like_them = (bad[k % len(bad)] for k in range(round(BAD_SHARE * len(scenarios))))
        scenarios += [stress.mutate(rng, scenario) for scenario in like_them]
    pocketrl.train(
        stress.WORLD,
        "es",
        steps=plan.steps,
        seed=number,
        out=out,
        resume=out.exists(),
        start_from=policy,
        options={"scenario": scenarios},
        settings=SETTINGS,
    )


def mean(policies):
    layers = [policy.weights[0] for policy in policies]
    weights = {name: np.mean([layer[name] for layer in layers], axis=0) for name in layers[0]}
    return replace(policies[-1], weights=[weights])


def main(folder, rounds):
    policies = [widened(pocketrl.Policy.load(RELEASED))]
    for number in range(rounds):
        out = folder / str(number)
        if not (out / "results.json").exists():
            train(policies[-1], number, out)
        policies.append(pocketrl.Policy.load(out))
    policy = mean(policies[1:][-AVERAGED:])
    policy.training = {"made_by": "benchmarks/dew/policy.py"}
    policy.save(folder / "dew.npz")
    print(f"The policy is {folder / 'dew.npz'}.")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=len(ROUNDS), help="stop after this many")
    arguments = parser.parse_args()
    main(arguments.folder, min(arguments.rounds, len(ROUNDS)))
