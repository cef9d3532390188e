"""Days that agents need to reach a greedy return of 16.5 on `notifications`: alone and in fleets.

python -m benchmarks cloud.fleet [alone|shared|federated ...]

The devices of a fleet take turns to live two hours each, and sync with a real server.
"""

import math
import statistics
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium

import pocketrl
import pocketrl.worlds
from benchmarks import harness
from benchmarks.device.learning import NOTIFIER
from pocketrl.device import Agent
from tests.cloud.servers import in_thread

TARGET, EPISODES = 16.5, 2000
DEVICES, MOST_DAYS = 20, 90
SLOT_SECONDS, SLOTS, SLOTS_A_TURN = 1800, 48, 4
NAMES = "battery", "hour", "minute", "locked", "low_power", "read_ratio"


class Phone:
    def __init__(self, seed, cloud):
        self.agent = Agent("phone", store=":memory:", seed=seed, cloud=cloud, **NOTIFIER)
        self.env, self.now = gymnasium.make("pocketrl/notifications-v0"), 10**9
        self.seen = self.env.reset(seed=seed)[0]

    def readings(self):
        return dict(zip(NAMES, self.seen.tolist(), strict=True))

    def turn(self):
        agent = self.agent
        with agent.simulated(lambda: self.now, learn=True):
            for _ in range(SLOTS_A_TURN):
                decision = agent.decide(self.readings())
                action = NOTIFIER["actions"].index(decision.action)
                self.seen, reward, ended, *_ = self.env.step(action)
                self.now += SLOT_SECONDS
                agent.reward(decision, reward)
                if ended:
                    agent.end_episode(self.readings())
                    self.seen = self.env.reset()[0]
            agent.train()

    def score(self):
        policies = [self.agent.policy()]
        return pocketrl.evaluate("notifications", policies, episodes=EPISODES, seed=10_000)[0][
            "return"
        ]

    def close(self):
        self.agent.close()


def scores(server, mode, seed, outage):
    """Return one device's score each day, up to the target and then through an outage."""
    if mode == "alone":
        clouds = [None]
    else:
        fleet = server.fleet(mode)
        clouds = [server.cloud(fleet) for _ in range(DEVICES)]
    with ExitStack() as stack:
        phones = [
            stack.enter_context(closing(Phone(seed * DEVICES + k, cloud)))
            for k, cloud in enumerate(clouds)
        ]

        def day(living):
            for _ in range(SLOTS // SLOTS_A_TURN):
                for phone in living:
                    phone.turn()
            return phones[0].score()

        daily = [day(phones)]
        while daily[-1] < TARGET and len(daily) < MOST_DAYS:
            daily.append(day(phones))
        if mode == "alone":
            return daily, math.nan
        phones[0].agent.link.hint(online=False)
        return daily, [day(phones[:1]) for _ in range(outage)][-1]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("modes", nargs="*", default=["alone", "shared", "federated"])
    parser.add_argument("--seeds", type=int, default=10)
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
    with tempfile.TemporaryDirectory() as folder, in_thread(Path(folder, "cloud.db")) as server:
        for mode in args.modes:
            runs = [scores(server, mode, seed, args.outage) for seed in seeds]
            days = [len(daily) if daily[-1] >= TARGET else math.inf for daily, _ in runs]
            before = statistics.median(daily[-1] for daily, _ in runs)
            after = "" if mode == "alone" else f"{statistics.median(last for _, last in runs):.2f}"
            table.row(mode, statistics.median(days), f"{before:.2f}", after, days)


if __name__ == "__main__":
    main()
