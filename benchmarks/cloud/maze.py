"""The maze with and without a link, through the real client and the real service.

python -m benchmarks cloud.maze optimal    how often the shortest path is found
python -m benchmarks cloud.maze outages    mean steps while offline
python -m benchmarks cloud.maze bursts     mean steps after one capped upload
python -m benchmarks cloud.maze figures    redraws CARL's Figures 2 to 4 beside our defaults
python -m benchmarks cloud.maze wall       wall time beside local Dyna-Q
python -m benchmarks cloud.maze cpu        the device's CPU beside local Dyna-Q, on 100 x 100
"""

import gc
import logging
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import harness
from tests.cloud.direct import DirectServer, direct
from tests.cloud.mazes import Maze, client_for
from tests.cloud.servers import in_process, in_thread

GAMMA, EPSILON, UPDATES = 0.95, 0.1, 50
OPTIMAL, EPISODES = 14, 12
FIGURE = harness.ROOT / "docs" / "images" / "carl.png"
STEP_SECONDS, ROUND_TRIP = 0.01, 0.05


class DynaQ:
    """The textbook's Dyna-Q, written to be as quick as plain Python allows."""

    def __init__(self, world, seed, epsilon=EPSILON, updates=UPDATES):
        self.rng, self.epsilon, self.updates = random.Random(seed), epsilon, updates
        self.values = {state: [0.0] * 4 for state in world.moves}
        self.places, self.model = {}, []

    def best(self, state):
        values = self.values[state]
        top = max(values)
        return self.rng.choice([action for action in range(4) if values[action] == top])

    def act(self, state):
        return self.rng.randrange(4) if self.rng.random() < self.epsilon else self.best(state)

    def update_model(self, state, action, after, reward, ended):
        entry = self.values[state], action, reward, self.values[after]
        place = self.places.setdefault((state, action), len(self.model))
        self.model[place : place + 1] = [entry]
        for values, action, reward, ahead in (entry, *self.rng.choices(self.model, k=self.updates)):
            values[action] = reward + GAMMA * max(ahead)

    def sync_policy(self):
        """There is nobody to sync with."""


class Carl:
    """The paper's method without a network: Dyna-Q on the server, Q-learning on the device."""

    def __init__(self, world, seed, epsilon=EPSILON, updates=UPDATES, local_epsilon=EPSILON):
        self.server = DynaQ(world, seed, epsilon, 0)
        self.device = DynaQ(world, seed + 10**6, local_epsilon, 0)
        self.updates, self.online, self.queue, self.burst = updates, True, [], None

    def act(self, state):
        return (self.server if self.online else self.device).act(state)

    def update_model(self, *step):
        state, action, *_ = step
        before = self.device.values[state][action]
        self.device.update_model(*step)
        self.queue.append((abs(self.device.values[state][action] - before), step))
        self.hint(online=self.online)

    def hint(self, online):
        self.online = online
        if online:
            if self.burst:
                self.queue = sorted(self.queue, key=lambda item: -item[0])[: self.burst]
            for _, step in self.queue:
                if step[3]:  # until the first reward, planning would only move zeros about
                    self.server.updates = self.updates
                self.server.update_model(*step)
            self.queue = []

    def sync_policy(self):
        if self.online:
            for state, values in self.server.values.items():
                self.device.values[state][:] = values


def joining(server, world, cloud, **options):
    client = client_for(world, cloud, **options)
    return server.connect(client) if isinstance(server, DirectServer) else client


@contextmanager
def ours(server, world, seed, cloud=None, **options):
    """Yield a client of a new fleet, with that fleet's name as its `name`."""
    name = server.fleet()
    client = joining(server, world, server.cloud(name, **cloud or {}), seed=seed, **options)
    client.name = name
    try:
        yield client
    finally:
        client.hint(online=False)
        client.close()
        server.fleets.delete(name)


def live(world, client, episodes, offline=(), change=False, offline_steps=None):
    """Return each episode's steps. The link is down in `offline`, or in their first steps."""
    lengths = []
    for episode in range(1, episodes + 1):
        if episode in offline:
            client.hint(online=False)
            if change and episode == offline[0]:
                world.change()
        elif episode - 1 in offline:
            client.hint(online=True)
            client.sync_policy()
        lengths.append(
            world.play(client, lambda n: n == offline_steps and client.hint(online=True))
        )
        client.sync_policy()
    return lengths


def allow_one_upload(client):
    """Bring the link back for one upload, and from then on for downloads only."""
    carry, uploads = client.transport.carry, []

    def limited(path, body, headers):
        if path == "/v1/transitions":
            uploads.append(path)
            if len(uploads) > 1:
                raise TimeoutError
        return carry(path, body, headers)

    limited.close, client.transport.carry = carry.close, limited
    client.hint(online=True)
    client.flush()


def capped(server, seed, burst):
    """Return episode 5's steps: of the device, and of one that has only the server's table."""
    world = Maze()
    with ours(server, world, seed, {"burst": burst}) as client:
        live(world, client, 4, offline=range(1, 5))
        allow_one_upload(client)
        plain = {"seed": seed, "curious": False, "local_updates": 0}
        with joining(server, world, server.cloud(client.name), **plain) as other:
            while not other.following:
                other.sync_policy()
                time.sleep(0.002)
            other.hint(online=False)
            return world.play(client), world.play(other)


def run_ours(server, seed, episodes, cloud=None, **outage):
    """Return the steps of each episode, and of the greedy path after the last."""
    world = Maze()
    with ours(server, world, seed, cloud) as client:
        return live(world, client, episodes, **outage), world.path(client.best)


def interval(values):
    spread = 1.96 * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):.1f} ± {spread:.1f}"


def optimal(server, seeds):
    paths = [run_ours(server, seed, 50)[1] for seed in seeds]
    harness.Table("No faults: % optimal at episode 50").row(
        interval([100 * (path == OPTIMAL) for path in paths])
    )


def outages(server, seeds):
    table = harness.Table("Offline in episodes", "Maze changed", "Mean steps")
    for first, change in ((1, False), (3, False), (3, True)):
        outage = {"offline": range(first, first + 4), "change": change}
        means = [statistics.mean(run_ours(server, k, first + 3, **outage)[0][-4:]) for k in seeds]
        table.row(f"{first}-{first + 3}", "yes" if change else "no", interval(means))


def bursts(server, seeds):
    table = harness.Table("One upload of", "Steps: the device", "The server's table alone")
    for burst in (10, 100):
        own, other = zip(*(capped(server, seed, burst) for seed in seeds), strict=True)
        table.row(burst, interval(own), interval(other))


def figures(server, seeds):
    from matplotlib.figure import Figure

    def paper(burst=None, outage=None, **settings):
        def run(seed):
            world = Maze()
            carl = Carl(world, seed, **settings)
            carl.burst = burst
            return live(world, carl, EPISODES, **outage or {})

        return run

    def own(cloud=None, **outage):
        return lambda seed: run_ours(server, seed, EPISODES, cloud, **outage)[0]

    rates, never = (0.1, 0.4, 0.8), {"offline": range(1, EPISODES + 1)}
    long, short = {"offline": range(3, 7)}, {"offline": [3], "offline_steps": 30}
    lossy = {"offline": [3], "offline_steps": 200}
    plain = {f"epsilon {e}": paper(epsilon=e) for e in rates}
    online = own()
    panels = {
        "2b: no planning on a server": {
            **{f"epsilon {e}": paper(epsilon=e, updates=0) for e in rates},
            "pocketrl, never online": own(**never),
        },
        "2c: planning": {**plain, "pocketrl": online},
        "3: no faults": {"CARL and Dyna-Q": plain["epsilon 0.1"], "pocketrl": online},
        **{
            title: {
                **{f"local epsilon {e}": paper(outage=outage, local_epsilon=e) for e in rates},
                "pocketrl": own(**outage),
            }
            for title, outage in (
                ("4a: offline in 3-6", long),
                ("4b: 30 steps offline", short),
            )
        },
        "4c: capped uploads": {
            **{f"prioritised, burst {n}": paper(n, lossy) for n in (10, 100)},
            "pocketrl, burst 10": own({"burst": 10}, **lossy),
        },
    }
    figure, means = Figure(figsize=(11, 6), layout="constrained"), {}
    table = harness.Table("Figure".ljust(28), "Curve".ljust(24), "Mean steps")
    for axes, (title, curves) in zip(
        figure.subplots(2, 3, sharex=True, sharey=True).flat, panels.items(), strict=True
    ):
        for label, run in curves.items():
            if run not in means:
                means[run] = np.mean([run(seed) for seed in seeds], axis=0)
            style = {"color": "black", "linewidth": 2} if "pocketrl" in label else {}
            axes.plot(range(1, EPISODES + 1), means[run], label=label, **style)
            table.row(title, label, f"{means[run].mean():.1f}")
        axes.axhline(OPTIMAL, color="gray", linestyle=":")
        axes.set(title=f"Figure {title}", yscale="log", yticks=[14, 30, 100, 300, 1000])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False, fontsize=8)
    figure.supxlabel("Episode")
    figure.supylabel(f"Steps, mean of {len(seeds)} seeds")
    figure.savefig(FIGURE, dpi=90)


def until(world, client, length, each_step=None):
    """Play until the greedy path is that short, or 50 times. Return the costs and the path."""
    took = used = steps = 0
    for _ in range(50):
        started = time.perf_counter(), time.process_time()
        steps += world.play(client, each_step, limit=10**7)
        client.sync_policy()
        took += time.perf_counter() - started[0]
        used += time.process_time() - started[1]
        if (path := world.path(client.best)) <= length:
            break
    return took, used, steps, path


def wall_time(server, seed):
    world, pause = Maze(), lambda _: time.sleep(STEP_SECONDS)
    local, _, _, path = until(world, DynaQ(world, seed), OPTIMAL + 2, pause)
    times = [local]
    for online in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            options = {"background": True, "store": Path(folder, "client.db")}
            with ours(server, world, seed, **options) as client:
                carry = client.transport.carry

                def distant(*request, carry=carry):
                    time.sleep(ROUND_TRIP)
                    return carry(*request)

                distant.close, client.transport.carry = carry.close, distant
                client.hint(online=online)
                times.append(until(world, client, path, pause)[0])
    return times


def wall(server, seeds):
    with ThreadPoolExecutor(len(seeds)) as pool:  # they mostly sleep
        local, linked, alone = np.mean(
            list(pool.map(lambda k: wall_time(server, k), seeds)), axis=0
        )
    table = harness.Table("Seconds to the same path: Dyna-Q", "Linked", "Offline")
    table.row(f"{local:.1f}", f"{linked:.1f}", f"{alone:.1f}")


def least_sync(writes=1000):
    """Return the CPU seconds of the least that puts a step on disk: one small write and a sync."""
    sync = getattr(os, "fdatasync", os.fsync)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes(writes))  # so that no write has to grow the file
        file.seek(0)
        sync(file.fileno())
        started = time.process_time()
        for _ in range(writes):
            file.write(b"1")
            sync(file.fileno())
        return (time.process_time() - started) / writes


def cpu(server, seeds):
    print(f"One bare write and sync: {1e6 * least_sync():.0f} µs of CPU")
    world = Maze(100)
    gc.freeze()  # a device would not hold the server's and the simulator's modules
    table = harness.Table("Seed", "On 100 x 100", "CPU seconds", "Steps".ljust(9), "Path")
    for seed in seeds:
        _, used, steps, path = until(world, DynaQ(world, seed), 10**6)
        table.row(seed, "Dyna-Q", f"{used:.2f}", f"{steps:,}", path)
        with tempfile.TemporaryDirectory() as folder:
            for label, options in {
                "in memory": {},
                "in batches": {"store": Path(folder, "a.db"), "write_each_step": False},
                **({"each step": {"store": Path(folder, "b.db")}} if seed == seeds[0] else {}),
            }.items():
                with ours(server, world, seed, background=True, **options) as client:
                    _, used, steps, own = until(world, client, path)
                table.row(seed, label, f"{used:.2f}", f"{steps:,}", own)


def main():
    runs = {optimal: 300, outages: 300, bursts: 300, figures: 100, wall: 10, cpu: 6}
    by_name = {run.__name__: run for run in runs}
    parser = harness.parser(__doc__)
    parser.add_argument("what", choices=by_name)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--http", action="store_true", help="go through a listening server")
    args = parser.parse_args()
    run = by_name[args.what]
    logging.disable(logging.WARNING)
    # Timings need the server in a process of its own, so that its CPU is not the device's.
    serving = in_process if run in (wall, cpu) else in_thread if args.http else direct
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "cloud.db")) as server:
        run(server, range(args.first_seed, args.first_seed + (args.seeds or runs[run])))


if __name__ == "__main__":
    main()
