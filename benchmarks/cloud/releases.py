"""What releases and bounds keep from a fleet's devices, and what they still let through.

python -m benchmarks cloud.releases lake       fleets that start from an optimal table
python -m benchmarks cloud.releases mend       fleets that start from a policy that is wrong
python -m benchmarks cloud.releases faulty     one device in 20 with wild or inverted rewards
python -m benchmarks cloud.releases disagree   6 of 20 users want the opposite
python -m benchmarks cloud.releases harmful    a harmful policy is released to 200 devices

Real agents call a real service directly, on virtual clocks, so a seed always gives the same fleet.
"""

import logging
import operator
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import pocketrl
import pocketrl.worlds
from benchmarks import harness
from benchmarks.device.learning import BATTERY
from pocketrl.device import Agent
from tests.cloud import lives
from tests.cloud.direct import direct
from tests.cloud.lives import CLICKS, LAKE, Clicks, Life, side_by_side

DEVICES, MODES = 20, ("shared", "federated")
COMFORT = {"comfort": -10}
FAULTS = {"none": 1, "wild": 1000, "inverted": -1}  # times the true reward


@contextmanager
def fleet(mode, seed, policy=None):
    """Yield a server, a new fleet's name, and a function that makes one of its agents.

    A federated server averages as the updates come. A shared one learns after each round of syncs.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        direct(Path(folder, "cloud.db"), eager=mode == "federated") as server,
        ExitStack() as stack,
    ):
        server.folder, file = Path(folder), policy and Path(folder, "policy.npz")
        if policy:
            policy.save(file)
        name = server.fleet(mode, seed, policy=file)

        def agent(number, **settings):
            made = server.agent(name, seed=1000 * seed + number, policy=file, **settings)
            stack.enter_context(made).train()
            return made

        yield server, name, agent


def outcomes(server, name):
    return [row["outcome"] for row in reversed(server.fleets.comparisons(name))]


def returns(world, policies, episodes=300, **options):
    results = pocketrl.evaluate(world, policies, episodes=episodes, seed=10_000, options=options)
    return np.array([result["return"] for result in results])


def spread(values, digits=2):
    low, middle, high = np.percentile(values, [0, 50, 100])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def lake(args):
    """Ten devices live two days each, one after the other; or for `--days` side by side."""
    optimal, least, ends = lives.lake_policy(), [], []
    for seed in args.seeds:
        with fleet("shared", seed, optimal) as (server, name, agent):
            scores = {}
            for group in [range(10)] if args.days else ([k] for k in range(10)):
                own = [
                    Life(agent(k, **LAKE), gymnasium.make("FrozenLake-v1"), 1000 * seed + k)
                    for k in group
                ]
                for _ in range(4 * (args.days or 2)):
                    side_by_side(server, own, days=1 / 4, syncs=4)
                    if (version := server.facts(name)["version"]) not in scores:
                        scores[version] = lives.lake_score(server.fleets.policy(name))
            least.append(min(scores.values()))
            ends += outcomes(server, name)
    print(f"The table: {lives.lake_score(optimal):.3f}")
    print(f"The worst promoted version of each of {len(least)} fleets: {spread(least, 3)}")
    print("Candidates:", {each: ends.count(each) for each in sorted({*ends})})


def mend(args):
    """`battery`, from a policy that was trained without the app's comfort reward."""
    with tempfile.TemporaryDirectory() as folder:
        pocketrl.train("battery", algo="dqn", steps=50_000, out=Path(folder, "run"))
        shipped = pocketrl.Policy.load(Path(folder, "run", "policy.npz"))
    settings = {**BATTERY, **args.learner}

    def life(agent, seed):
        return Life(agent, gymnasium.make("pocketrl/battery-v0", **COMFORT), seed, daily=True)

    def first_days(newcomer):
        side_by_side(None, [newcomer], days=2)
        return np.mean([sum(day) for day in newcomer.rewards])

    print(f"Shipped: {returns('battery', [shipped], **COMFORT)[0]:.1f}; the optimum is 37.2")
    header = "Mode".ljust(9), "Seed", "Promoted", "First on day", "A newcomer", "Alone", "Outcomes"
    table = harness.Table(*header)
    for mode in args.modes:
        for seed in args.seeds:
            with fleet(mode, seed, shipped) as (server, name, agent):
                own = [life(agent(k, **settings), 1000 * seed + k) for k in range(DEVICES)]
                versions = []
                for _ in range(args.days or 14):
                    side_by_side(server, own, days=1, syncs=args.syncs)
                    versions.append(server.facts(name)["version"])
                (score,) = returns("battery", [server.fleets.policy(name)], **COMFORT)
                joined = first_days(life(agent(DEVICES, **settings), seed))
                with Agent("alone", store=":memory:", seed=seed, policy=shipped, **settings) as one:
                    alone = first_days(life(one, seed))
                ends = " ".join(each.split()[0] for each in outcomes(server, name))
                day = versions.count(1) + 1
                table.row(mode, seed, f"{score:.1f}", day, f"{joined:.1f}", f"{alone:.1f}", ends)


def faulty(args):
    """The click rate of the 19 sound devices, over all of their 14 days."""
    table = harness.Table(
        "Mode".ljust(9), "Fault".ljust(8), "Click rate", "Lost".ljust(5), "By seed"
    )
    for mode in args.modes:
        sound = None
        for fault, factor in FAULTS.items():
            earned, days = [], args.days or 14
            for seed in args.seeds:
                with fleet(mode, seed) as (server, _, agent):
                    own = [
                        Life(agent(k, **CLICKS, **args.learner), Clicks(), 1000 * seed + k)
                        for k in range(DEVICES)
                    ]
                    own[0].pay = partial(operator.mul, factor)
                    side_by_side(server, own, days, args.syncs)
                earned.append(np.mean([each.mean(days) for each in own[1:]]))
            sound = sound or np.mean(earned)
            lost = f"{1 - np.mean(earned) / sound:.1%}"
            table.row(mode, fault, f"{np.mean(earned):.3f}", lost, np.round(earned, 3).tolist())


def disagree(args):
    """The click rate in the last of three weeks. The optimum is 0.70, and chance gives 0.40."""
    table = harness.Table("Mode".ljust(9), "The 14".ljust(22), "The 6".ljust(22))
    for mode in args.modes:
        rates = []
        for seed in args.seeds:
            with fleet(mode, seed) as (server, _, agent):
                own = [
                    Life(agent(k, **CLICKS, **args.learner), Clicks(k % 3 == 2), 1000 * seed + k)
                    for k in range(DEVICES)
                ]
                side_by_side(server, own, args.days or 21, args.syncs)
            last, opposite = np.array([each.mean(7) for each in own]), np.arange(DEVICES) % 3 == 2
            rates.append([last[~opposite].mean(), last[opposite].mean()])
        table.row(mode, *(spread(column, 3) for column in np.transpose(rates)))


def harmful(args):
    """200 devices run the best policy for a day. Then one is released that clicks less."""
    table = harness.Table("Its click rate", "Withdrawn", "Devices that had it".ljust(20), "Days")
    for chances in ((0.1, 0.4, 0.7), (0.4, 0.7, 0.1)):
        had, days, ends = [], [], []
        for seed in args.seeds:
            with fleet("shared", seed, lives.clicks_policy()) as (server, name, agent):
                own = [Life(agent(k, **CLICKS), Clicks(), 1000 * seed + k) for k in range(200)]
                server.fleets.hold(name)
                side_by_side(server, own, days=1, syncs=1)
                lives.clicks_policy(chances).save(server.folder / "harmful.npz")
                number, _ = server.fleets.release(name, server.folder / "harmful.npz")
                server.settle()
                while outcomes(server, name) == ["undecided"] and len(own[0].rewards) < 14:
                    side_by_side(server, own, days=1, syncs=1)
                had.append(sum(number in each.releases for each in own))
                days.append(len(own[0].rewards) - 1)
                ends += outcomes(server, name)
        rate = Clicks().chances[np.argmax(chances)]
        table.row(
            rate, f"{ends.count('withdrawn')} of {len(ends)}", spread(had, 0), spread(days, 0)
        )


def main():
    parts = {lake: 24, mend: 12, faulty: 3, disagree: 3, harmful: 3}  # and their fleets
    by_name = {part.__name__: part for part in parts}
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=by_name)
    parser.add_argument("modes", nargs="*", default=MODES)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--days", type=int)
    parser.add_argument("--syncs", type=int, default=2, help="a day, of each device")
    parser.add_argument("--learner", help="the agents' own; by default their default")
    args = parser.parse_args()
    part = by_name[args.part]
    args.seeds = range(args.first_seed, args.first_seed + (args.seeds or parts[part]))
    args.learner = {"learner": args.learner} if args.learner else {}
    logging.disable(logging.WARNING)
    part(args)


if __name__ == "__main__":
    main()
