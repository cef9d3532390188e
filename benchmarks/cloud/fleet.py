"""Days that agents need to reach a greedy return of 16.5 on `notifications`: alone and in fleets.

python -m benchmarks cloud.fleet [alone|shared|federated ...]

The devices of a fleet take turns to live two hours each, and then sync.
One is scored four times a day.
"""

import logging
import math
import statistics

import gymnasium

from benchmarks import harness
from benchmarks.cloud.releases import DEVICES, fleet, returns
from benchmarks.device.learning import NOTIFIER
from pocketrl.device import Agent
from tests.cloud.lives import Life, side_by_side

TARGET, EPISODES, MOST_DAYS = 16.5, 2000, 90
SYNCS, CHECKS = 12, 4  # a day


def days_needed(mode, seed, outage, **settings):
    """Return one device's days to the target, its score then, and its score after an outage."""
    with fleet("shared" if mode == "alone" else mode, seed) as (server, _, agent):
        agents = (
            [Agent("alone", store=":memory:", seed=seed, **settings)]
            if mode == "alone"
            else [agent(k, **settings) for k in range(DEVICES)]
        )
        world = "pocketrl/notifications-v0"
        own = [Life(each, gymnasium.make(world), 1000 * seed + k) for k, each in enumerate(agents)]

        def score():
            return returns("notifications", [agents[0].policy()], EPISODES)[0]

        days = 0
        while (reached := score()) < TARGET and days < MOST_DAYS:
            side_by_side(server, own, 1 / CHECKS, SYNCS)
            days += 1 / CHECKS
        if mode != "alone":
            agents[0].link.hint(online=False)
            side_by_side(None, own[:1], outage, SYNCS)
        return days if reached >= TARGET else math.inf, reached, score()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("modes", nargs="*", default=["alone", "shared", "federated"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--learner", help="by default the agent's own default")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--outage", type=int, default=3, help="days offline at the end")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    table = harness.Table(
        "Mode".ljust(9),
        "Median days",
        "Median return",
        f"After {args.outage} days offline",
        "Days by seed",
    )
    logging.disable(logging.WARNING)
    settings = {**NOTIFIER, **({"learner": args.learner} if args.learner else {})}
    for mode in args.modes:
        runs = [days_needed(mode, seed, args.outage, **settings) for seed in seeds]
        days, before, after = map(statistics.median, zip(*runs, strict=True))
        after = "" if mode == "alone" else f"{after:.2f}"
        table.row(mode, days, f"{before:.2f}", after, [run[0] for run in runs])


if __name__ == "__main__":
    main()
