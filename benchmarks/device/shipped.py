"""What becomes of a shipped policy when devices learn on from it.

python -m benchmarks device.shipped
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import pocketrl
from benchmarks import harness
from benchmarks.device.learning import BATTERY, LAKE, NOTIFIER
from pocketrl import Policy
from pocketrl.device import Agent, Range, Sensor
from pocketrl.envs.factory import EnvFactory
from pocketrl.worlds.classic import cartpole

DAYS = (2, 30)


def live(world, settings, options=None, *, days, seed, **more):
    with Agent("benchmark", store=":memory:", seed=seed, **settings, **more) as agent:
        pocketrl.simulate(agent, world, days=days, seed=seed, options=options)
        return agent.policy()


def from_trainer(world, settings, folder, algo="dqn", **budget):
    pocketrl.train(world, algo=algo, out=folder, **budget)
    return Policy.load(folder / "policy.npz")


def from_agent(world, settings, folder, **how):
    return live(world, settings, seed=3, **how)


def cart():
    interface = cartpole.make().interface()
    sensors = [Sensor(field.name, low=-5, high=5) for field in interface.inputs.fields]
    return {"sensors": sensors, "actions": list(interface.actions.names)}


def pole():
    interface = EnvFactory("pendulum", None).interface
    sensors = [Sensor(each.name, low=-8, high=8) for each in interface.inputs.fields]
    (name,), (low,), (high,) = (
        interface.actions.names,
        interface.actions.low,
        interface.actions.high,
    )
    return {"sensors": sensors, "actions": Range(name, low, high)}


ROWS = {
    "notifications, trainer": ("notifications", NOTIFIER, {}, from_trainer),
    "cartpole, PPO": ("cartpole", cart(), {}, partial(from_trainer, algo="ppo")),
    "pendulum, SAC": ("pendulum", pole(), {}, partial(from_trainer, algo="sac", steps=10_000)),
    "FrozenLake, table": (
        LAKE[0],
        LAKE[2],
        {},
        partial(from_agent, days=150, learner="q-learning"),
    ),
    "battery, other reward": (
        "battery",
        BATTERY,
        {"comfort": -10},
        partial(from_trainer, steps=50_000),
    ),
}


def measure(folder, seeds, world, settings, options, make):
    """Yield the return of the shipped policy, and then the median and the least after each time."""
    shipped = make(world, settings, folder)
    life = partial(live, world, settings, options, policy=shipped, mode="training")
    for policies in ([shipped], *([life(days=days, seed=k) for k in seeds] for days in DAYS)):
        results = pocketrl.evaluate(world, policies, episodes=200, seed=10_000, options=options)
        returns = [result["return"] for result in results]
        yield ", ".join(f"{summary(returns):.2f}" for summary in (np.median, min)[: len(returns)])


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    table = harness.Table("Policy".ljust(24), "Shipped", *(f"After {days} days  " for days in DAYS))
    with tempfile.TemporaryDirectory() as folder:
        for label, row in ROWS.items():
            if args.only in label:
                table.row(label, *measure(Path(folder, label), seeds, *row))


if __name__ == "__main__":
    main()
