"""What becomes of a shipped policy when devices learn on from it, alone and in fleets.

python -m benchmarks device.shipped

In a fleet, ten devices live two days each, one after the other, as in docs/tutorial-app.md.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import pocketrl
from benchmarks import harness
from benchmarks.device.learning import BATTERY, LAKE, NOTIFIER
from pocketrl import Policy
from pocketrl.device import Agent, Sensor
from pocketrl.policy.table import Table
from pocketrl.worlds.classic import cartpole
from tests.cloud.servers import in_thread

DEVICES, DAYS, LONGER = 10, 2, 30


def live(world, settings, options=None, *, days, seed, **more):
    with Agent("benchmark", store=":memory:", seed=seed, **settings, **more) as agent:
        pocketrl.simulate(agent, world, days=days, seed=seed, options=options)
        agent.train(force=True)  # takes the fleet's latest
        return agent.policy()


def from_trainer(world, settings, folder, **budget):
    pocketrl.train(world, algo="dqn", out=folder, **budget)
    return Policy.load(folder / "policy.npz")


def from_agent(world, settings, folder, **how):
    return live(world, settings, seed=3, **how)


def cart():
    interface = cartpole.make().interface()
    sensors = [Sensor(field.name, low=-5, high=5) for field in interface.inputs.fields]
    return {"sensors": sensors, "actions": list(interface.actions.names)}


ROWS = {
    "notifications, trainer": ("notifications", NOTIFIER, {}, from_trainer),
    "notifications, agent": ("notifications", NOTIFIER, {}, partial(from_agent, days=40)),
    "cartpole, trainer": ("cartpole", cart(), {}, from_trainer),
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


def measure(server, folder, seeds, columns, world, settings, options, make):
    """Yield each column's name and returns."""
    shipped, file = make(world, settings, folder), folder.with_suffix(".npz")
    shipped.save(file)
    life = partial(live, world, settings, options, policy=file)

    def in_fleet(mode, seed):
        fleet = server.fleet(mode, policy=file)
        own = range(seed * DEVICES, (seed + 1) * DEVICES)
        return [life(days=DAYS, seed=k, cloud=server.cloud(fleet)) for k in own][-1]

    ways = {
        "alone": lambda seed: life(days=DAYS, seed=seed),
        "longer": lambda seed: life(days=LONGER, seed=seed),
        "shared": partial(in_fleet, "shared"),
        "federated": partial(in_fleet, "federated"),
    }
    for name in ("shipped", *columns):
        if name == "federated" and isinstance(shipped.layers[0], Table):
            continue
        policies = [shipped] if name == "shipped" else [ways[name](seed) for seed in seeds]
        results = pocketrl.evaluate(world, policies, episodes=200, seed=10_000, options=options)
        yield name, np.sort([result["return"] for result in results])


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("columns", nargs="*", default=["alone", "longer", "shared", "federated"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    args = parser.parse_args()
    table = harness.Table("Policy".ljust(24), "Learning on", "Returns")
    with tempfile.TemporaryDirectory() as folder, in_thread(Path(folder, "cloud.db")) as server:
        for label, row in ROWS.items():
            if args.only in label:
                own = Path(folder, label)
                for name, returns in measure(server, own, range(args.seeds), args.columns, *row):
                    table.row(label, name, ", ".join(f"{each:.2f}" for each in returns))


if __name__ == "__main__":
    main()
