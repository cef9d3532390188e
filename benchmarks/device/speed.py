"""What an agent costs a device: one observation, a cold start, an update and a simulated year.

python -m benchmarks device.speed [observe] [cold] [update] [year] [memory]

`update` needs the `peers` extra. Stores go to the temporary folder, which should be a real disk.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from benchmarks import harness

APP = """
import random
from pocketrl.device import Agent, Sensor, sensors

agent = Agent(
    "benchmark", store=STORE, learner=LEARNER, actions={"brighten": int, "dim": int},
    sensors=[Sensor("battery", lambda: 100 * random.random(), low=0, high=100), sensors.hour,
             sensors.minute, Sensor("brightness", random.random, low=0, high=1)],
    rewards=lambda state, action, after: after.battery > 20, train_on_battery=True,
)
"""
PEAK = """
for line in open("/proc/self/status"):
    if line.startswith("VmHWM"):
        print(int(line.split()[1]) / 1000)
"""


def app(store, learner):
    return f"STORE, LEARNER = {str(store)!r}, {learner!r}\n{APP}"


def aged(store, learner, decisions):
    """Return an agent that has lived for `decisions` half hours."""
    names = {}
    exec(app(store, learner), names)
    agent, now = names["agent"], time.time() - 1800 * decisions
    with agent.simulated(lambda: now, learn=True):
        for _ in range(decisions):
            agent.observe_once()
            now += 1800
        agent.train()
    return agent


def observe(folder):
    table = harness.Table("Learner".ljust(10), "Decisions old", "CPU, ms", "Wall, ms", "Store, MB")
    for learner, age in (("model", 100), ("model", 25_000), ("dqn", 25_000)):
        store = folder / f"{learner}-{age}.db"
        with aged(store, learner, age) as agent:
            wall, cpu = time.perf_counter(), time.process_time()
            for _ in range(1000):
                agent.observe_once()
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        size = store.stat().st_size / 1e6
        table.row(learner, f"{age:,}", f"{cpu:.3f}", f"{wall:.3f}", f"{size:.1f}")


def cold(folder):
    aged(folder / "cold.db", "model", 25_000).close()
    programs = {"import numpy": "import numpy\n"}
    programs["observe once"] = app(folder / "cold.db", "model") + "agent.observe_once()\n"
    times = {name: [] for name in programs}

    def launch(code):
        done = harness.launch([sys.executable, "-c", code], {"PYTHONDONTWRITEBYTECODE": None})
        return 1000 * done.seconds, done.stdout.strip()

    for _ in range(21):
        for name, code in programs.items():
            times[name].append(launch(code)[0])
    base = statistics.median(times["import numpy"])
    table = harness.Table("A new process", "Median, ms", "Ratio", "Peak, MB")
    for name, code in programs.items():
        took = statistics.median(times[name])
        memory = launch(code + PEAK)[1] if sys.platform == "linux" else ""
        table.row(name, f"{took:.1f}", f"{took / base:.2f}x", memory)


def memory(folder):
    """The peak of a process that has only the agent: as it learns, and with a full store."""
    life = "from benchmarks.device._tasks import thermostat\n"
    store, table = (
        folder / "house.db",
        harness.Table("Thermostat, by a Range".ljust(28), "Peak, MB"),
    )
    full = f"""
from benchmarks.device._tasks import *
app, house = App(0, store={str(store)!r}, **thermostat_options("range")), House(0)
with app.agent.simulated(lambda: app.now, learn=True):
    for _ in range(STEPS):
        set_point = app.decide(room=house.room, slab=house.slab)
        app.agent.reward(set_point, -house.step(house.power(set_point.action)))
        app.now += 1800
app.agent.train()
"""
    harness.launch([sys.executable, "-c", full.replace("STEPS", "20_000")])
    programs = {
        "The first ten days": life + "thermostat(0, 'range', days=10)\n",
        "Training with a full store": full.replace("STEPS", "1100"),
    }
    for name, code in programs.items():
        table.row(name, harness.launch([sys.executable, "-c", code + PEAK]).stdout.strip())


def update(folder, updates=2000, batch=64, hidden=(64, 64)):
    """Both sides sample a replay, find their targets and take one step of Adam."""
    import gymnasium
    import stable_baselines3 as sb3
    import torch

    from pocketrl.envs.spaces import describe
    from pocketrl.learning import DQN, transition_dtype

    torch.set_num_threads(1)
    env = gymnasium.make("CartPole-v1")
    peer = sb3.DQN("MlpPolicy", env, learning_starts=5000, policy_kwargs={"net_arch": list(hidden)})
    peer.learn(5000)
    kept, interface = peer.replay_buffer, describe(env.observation_space, env.action_space)
    replay = np.ones(5000, transition_dtype(interface))
    replay["state"], replay["next_state"] = (
        kept.observations[:5000, 0],
        kept.next_observations[:5000, 0],
    )
    replay["action"], replay["ended"] = kept.actions[:5000, 0, 0], kept.dones[:5000, 0]
    ours, rng = DQN(hidden=hidden, batch_size=batch), np.random.default_rng(0)
    ours.start(interface, rng)

    def our_updates():
        for _ in range(updates // ours.batches):
            ours.run(replay, rng, ours.batches)

    work = {"pocketrl": our_updates, "Stable-Baselines3": lambda: peer.train(updates, batch)}
    best = dict.fromkeys(work, np.inf)
    for name in [*work] * 3:
        start = time.process_time()
        work[name]()
        best[name] = min(best[name], 1e6 * (time.process_time() - start) / updates)
    table = harness.Table("Library".ljust(17), "An update, µs", "Ratio")
    for name, took in best.items():
        table.row(name, f"{took:.0f}", f"{took / best['pocketrl']:.1f}x")


def year(folder):
    import pocketrl

    with aged(folder / "year.db", "model", 0) as agent:
        start = time.process_time()
        life = pocketrl.simulate(agent, "battery", days=365)
        took = time.process_time() - start
    print(f"365 days in {took:.1f} s of CPU: {life}; last month {life.returns[-30:].mean():.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (observe, cold, update, year, memory)}
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    chosen = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as temporary:
        for part in chosen:
            parts[part](Path(temporary))
            print()
