"""The inputs and the Python calls of `width.py`. Its arguments are FUNCTION [ARGUMENT...].

Each runs in an empty folder, or on a copy of its input, and imports only what a user's would.
"""

import signal
import sys
from contextlib import contextmanager
from pathlib import Path

COMMAND = [sys.executable, "-m", "pocketrl"]
HALF_HOUR = 1800
DEVICES = 120  # behind the dew server
SIDE = 20  # of the clients' grid


# Inputs


def job_file(count):
    rows = (
        f"job-{k},{k / 10},{1e8 * (1 + k % 17)},{1000 * (1 + k % 5)},1000" for k in range(count)
    )
    Path("jobs.csv").write_text("\n".join(["id,arrival_s,ops,input_bytes,output_bytes", *rows]))
    Path("jobs.toml").write_text('[[devices]]\nmodel="lg-l9"\ncount=25\n[jobs]\nfile="jobs.csv"')


def device_file(count):
    Path("devices.toml").write_text(f'[[devices]]\nmodel="lg-l9"\ncount={count}\n[jobs]\ncount=400')


def cnf_file(count):
    names = [f"board-{k}" for k in range(DEVICES)]
    Path("nodes.cnf").write_text("".join(f"{name};50000000;1;Inf\n" for name in names))
    jobs = (f"{k};1000000000;{1 + 50 * k};1000;1000\n" for k in range(count))
    Path("jobs.cnf").write_text("".join(jobs))
    signals = "".join(f"-50; {name}\n" for name in names)
    sections = f";nodeFile\nnodes.cnf\n;jobsEvent\njobs.cnf\n;wifiSignalStrength\n{signals}"
    Path("scenario.cnf").write_text(sections)


def sweep_file(count):
    Path("sweep.toml").write_text(f'worlds=["cartpole"]\nsteps=1000\nseeds={count}')


def runs(count):
    """One short run, and copies of it under other seeds."""
    import json
    import shutil

    import pocketrl

    first = pocketrl.train("cartpole", steps=1000 if count == 1 else 100_000, out="runs/0").folder
    for seed in range(1, count):
        plan = shutil.copytree(first, first.with_name(str(seed))) / "settings.json"
        plan.write_text(json.dumps({**json.loads(plan.read_text()), "seed": seed}))


def policy_file(weights):
    log_files(500)
    _policy(round(weights**0.5)).save("policy.npz")


def log_files(decisions):
    """One log in both forms, whose actions move its first reading, and a policy to judge on it."""
    import json
    import random
    from datetime import datetime, timedelta

    rng, level, rows = random.Random(0), 0.0, []
    for k in range(decisions):
        moment, is_on = datetime(2026, 1, 13) + timedelta(minutes=k), rng.random() < 0.5
        readings = [level, *(rng.gauss(0, 1) for _ in range(3))]
        level = 0.8 * level + is_on - 0.5
        rows.append(
            {
                "time": f"{moment:%d/%m/%Y %H:%M}",
                **{f"x.{place}": round(value, 4) for place, value in enumerate(readings)},
                "action": ("off", "on")[is_on],
                "probability": 0.5,
                "reward": round(-abs(level - 0.5), 4),
            }
        )
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    Path("log.csv").write_text("\n".join(map(",".join, lines)))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _policy().save("policy.npz")


def _policy(width=64, memory=0):
    import numpy as np

    from pocketrl.policy import Actions, Field, Inputs, Interface, Network, Policy
    from pocketrl.policy.layers import Dense
    from pocketrl.policy.recurrent import GRU

    interface = Interface(Inputs((Field("x", (4,)),)), Actions(names=("off", "on")))
    second = GRU(memory) if memory else Dense(width, "tanh")
    network = Network(interface.inputs, (Dense(width, "tanh"), second, Dense(2)))
    return Policy(interface, network.layers, network.init(np.random.default_rng(0)))


def _fan(now=(0.0,), **options):
    from pocketrl.device import Agent, Sensor, sensors

    celsius = Sensor("celsius", low=10, high=40)
    warm = celsius.derive("warm", lambda degrees: degrees > 25, categories=2)
    return Agent(
        "fan",
        sensors=[celsius, warm, sensors.hour],
        actions={"off": int, "on": int},
        seed=0,
        clock=lambda: 1e9 + now[0],
        train_on_battery=True,
        **options,
    )


def store(decisions):
    now = [0.0]
    with _fan(now) as agent:
        _decide(agent, now, decisions)
        agent.policy().save("policy.npz")


def _decide(agent, now, decisions):
    for k in range(decisions):
        decision = agent.decide(celsius=10 + k * 7 % 30)
        agent.reward(decision.id, float(decision.state.warm == (decision.action == "on")))
        now[0] += HALF_HOUR


def database(devices):
    """A fleet whose devices have each uploaded 500 steps."""
    from pocketrl.cloud.database import Database
    from pocketrl.cloud.fleets import Fleets
    from pocketrl.device.link import Cloud

    fleets = Fleets(Database(None))
    fleets.create("all", "shared")
    with _running("serve", "--port", "0") as line:
        for k in range(devices):
            cloud = Cloud(line.split()[-1], fleets.token("all", str(k)))
            with _client(cloud, store=":memory:", local_updates=0, background=False) as client:
                for step in range(k, k + 500):
                    client.batch_observations(*_step(divmod(step % SIDE**2, SIDE), k % 4))
                client.flush()
                client.sync_policy()
    fleets.database.close()


# Servers, with a client each


@contextmanager
def _running(*words):
    """Start a command, give the first line that it prints, and stop it as Ctrl-C does."""
    from subprocess import PIPE, STDOUT, Popen

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    with Popen([*COMMAND, *words], stdout=PIPE, stderr=STDOUT, text=True) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


def cluster():
    import subprocess

    with _running("dew", "scheduler", "127.0.0.1:0") as line:
        address = line.split()[-1]
        with _running("dew", "worker", address, "--cores", "1", "--reserve", "0"):
            run = ["dew", "run", "jobs.csv", "--out", "out", "--cluster", address]
            subprocess.run([*COMMAND, *run, "--", "echo", "{id}"], check=True)


def wire(jobs):
    import socket
    import struct

    path = b"scenario.cnf"
    with _running("dew", "serve", "--port", "0") as line:
        port = int(line.rpartition(":")[2].partition(".")[0])
        with socket.create_connection(("127.0.0.1", port)) as client, client.makefile("rb") as file:
            client.sendall(struct.pack(">i", len(path)) + path)
            file.read(16 + 8 + 41 * DEVICES + 44)
            for job in range(jobs):
                client.sendall(struct.pack(">iq", 2, 101 + job % DEVICES))
                assert file.read(32 if job == jobs - 1 else 8 + 24 * DEVICES + 44)


def _client(cloud, **options):
    from pocketrl.device.link import Client

    return Client(cloud, states=(SIDE, SIDE), actions=4, seed=0, **options)


def _step(state, action):
    """Return a step on an open grid, whose far corner pays."""
    moves = ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
    after = tuple(min(max(x + dx, 0), SIDE - 1) for x, dx in zip(state, moves, strict=True))
    ended = after == (SIDE - 1, SIDE - 1)
    return state, action, after, float(ended), ended


def _walk(client, steps):
    state = (0, 0)
    for _ in range(steps):
        step = _step(state, client.act(state))
        client.update_model(*step)
        state = (0, 0) if step[-1] else step[2]


def _fleet(*words):
    from subprocess import check_output

    return check_output([*COMMAND, "fleet", *words], text=True).strip()


def _new_token(mode):
    _fleet("create", "all", "--mode", mode)
    return _fleet("token", "all", "0")


def status_page():
    import httpx

    password = _fleet("viewer", "me")
    with _running("serve", "--port", "0") as line:
        httpx.get(line.split()[-1], auth=("me", password), trust_env=False).raise_for_status()


def joining(mode, decisions):
    from pocketrl.device.link import Cloud

    token, now = _new_token(mode), [0.0]
    with (
        _running("serve", "--port", "0") as line,
        _fan(now, cloud=Cloud(line.split()[-1], token)) as agent,
    ):
        for _ in range(2):
            _decide(agent, now, decisions // 2)
            agent.train(force=True)
        assert agent.link.status.online


def serving(steps):
    from pocketrl.device.link import Cloud, after, at_least, when_online

    token = _new_token("shared")
    with (
        _running("serve", "--port", "0") as line,
        _client(Cloud(line.split()[-1], token, criteria=when_online)) as client,
    ):
        _walk(client, steps)
        for criteria in (after(60), at_least(100)):
            client.batch_observations(*_step((0, 0), client.egreedy((0, 0))), criteria=criteria)
        assert client.flush()
        assert client.sync_policy()


def offline(steps):
    """The link is declared down before any thread starts, so nothing is sent."""
    from pocketrl.device.link import Cloud
    from pocketrl.protocol.messages import TOKEN_PREFIX

    cloud = Cloud("http://127.0.0.1:8750", f"{TOKEN_PREFIX}_shared_{'0' * 48}")
    client = _client(cloud, background=False)
    client.hint(online=False)
    _walk(client, steps)
    assert client.policy().act([0, 0]) in range(4)
    assert client.best((0, 0)) in range(4)
    client.close()


# Calls


def training(steps):
    import pocketrl

    print(pocketrl.train("cartpole", steps=steps))


def evaluating(episodes):
    import pocketrl

    scores = pocketrl.evaluate("cartpole", ["random", _policy()], episodes=episodes)
    print(scores.verdict(), scores.table(), scores.legend(), scores.notes(), scores.difference(1))
    print(scores[0].estimate(), scores[0].to_dict())


def varying(episodes):
    from pocketrl.api import evaluate_across, plot_scores
    from pocketrl.worlds import Constant

    gravity = Constant.around("g", 10, 0.2)
    values = {gravity.name: [gravity.low, gravity.high]}
    variation = evaluate_across("Pendulum-v1", ["random"], values, episodes=episodes)
    print(variation.to_list())
    plot_scores(variation, "a.png")


def reporting():
    from pocketrl.api import report_runs

    report_runs(["runs"], "report")


def exporting():
    from pocketrl import Policy
    from pocketrl.export import export

    export(Policy.load("policy.npz"), "a.onnx")


def sweeping():
    from pocketrl import sweep

    assert not sweep.run("sweep.toml", cores=1).failures


def simulating(days):
    import pocketrl
    from pocketrl.device import Agent, sensors

    read = [sensors.battery, sensors.hour, sensors.minute, sensors.brightness]
    with Agent("battery", sensors=read, actions=["brighten", "dim"], seed=0) as agent:
        print(pocketrl.simulate(agent, "battery", days=days))


def loading():
    from pocketrl import Policy

    Policy.load("policy.npz").save("again.npz")


def acting(calls, memory=0):
    policy = _policy(memory=memory)
    policy.reset()
    for _ in range(calls):
        policy.act([0.0, 0.1, 0.2, 0.3])


def acting_at_once(rows):
    import numpy as np

    _policy().act(np.ones((rows, 4), np.float32))


def learning(*learners):
    for learner in learners:
        with _fan(learner=learner, relearn=True) as agent:
            assert not agent.train(force=True).backlog


def living():
    from pocketrl.device import DQN, EpsilonGreedy, archive, erase

    with _fan([1e8], learner=DQN(), exploration=EpsilonGreedy(0.1)) as agent:
        agent.push(celsius=20)
        agent.observe_once()
        agent.end_episode()
        agent.taken_today("on")
        agent.adopt(agent.policy())
        agent.mode = "inference"
        agent.run(seconds=0.001)
        agent.stop()
    erase(archive("fan"))


def heating(decisions):
    import asyncio

    from pocketrl.device import Agent, ModelBased, Range, Sensor

    async def turn(set_point):
        await asyncio.sleep(0)

    async def live(agent):
        for k in range(decisions):
            await agent.observe_once_async(room=None if k % 9 == 0 else 15 + k % 10)

    with Agent(
        "heater",
        sensors=[Sensor("room", low=10, high=30).or_missing()],
        actions=Range("set_point", 16, 24, turn),
        rewards=lambda state, action, after: -abs(action - 21),
        learner=ModelBased(),
        train_on_battery=True,
    ) as agent:
        asyncio.run(live(agent))
        agent.train(force=True)


def picking(decisions):
    import numpy as np

    from pocketrl.device import Agent, Sensor

    rng = np.random.default_rng(0)
    taste, topic = (Sensor(name, low=0, high=1, size=4) for name in ("taste", "topic"))
    with Agent("picker", sensors=[taste], items=[topic], seed=0, train_on_battery=True) as agent:
        for _ in range(decisions):
            liked, offer = rng.random(4), {f"m{k}": {"topic": rng.random(4)} for k in range(20)}
            decision = agent.decide(taste=liked, items=offer)
            agent.reward(decision, liked @ offer[decision.action]["topic"])
        agent.train(force=True)


def own_learner(steps):
    """Drive each built-in learner through the protocol that one of your own follows."""
    import numpy as np

    from pocketrl.device import DQN, QLearning, Sarsa
    from pocketrl.learning import Replay, Situation, at_random, transition_dtype
    from pocketrl.policy import Actions, Field, Inputs, Interface

    interface = Interface(Inputs((Field("x", (2,), 0, 1),)), Actions(names=("off", "on")))
    rng, replay = np.random.default_rng(0), Replay(interface, steps)
    fresh = np.zeros(steps, transition_dtype(interface))
    fresh["state"], fresh["next_state"] = rng.random((2, steps, 2))
    fresh["reward"], fresh["next_legal"] = rng.random(steps), True
    replay.add(fresh)
    for learner in (DQN(), QLearning(), Sarsa()):
        learner.start(interface, rng)
        learner.learn(replay.transitions, fresh, rng)
        learner.load(learner.save())
        values = learner.values(fresh["state"][0])
        at_random(Situation(values, np.ones(2, bool), None, 0, 0), rng)


def executing(jobs):
    from pocketrl.cluster import DewExecutor

    executor = DewExecutor(cores=1)
    executor.wait_for_cores(1)
    assert executor.submit(abs, -1).result() == executor.submit_sized(2, abs, -1).result()
    assert list(executor.map(abs, range(jobs))) == list(range(jobs))
    executor.shutdown()
    executor.save_scenario("run.toml")


def own_world(steps):
    """`examples/catch.py` uses `World`, `kernel` and `register`."""
    import gymnasium

    envs = gymnasium.make_vec("examples.catch:Catch-v0", num_envs=1024)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    for _ in range(steps):
        envs.step(actions)


def stepping(steps):
    import gymnasium

    env = gymnasium.make("pocketrl.worlds:pocketrl/zombie-1-v0")
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(0)[2:4]):
            env.reset()


if __name__ == "__main__":
    function, *words = sys.argv[1:]
    globals()[function](*(int(word) if word.isdigit() else word for word in words))
