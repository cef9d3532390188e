"""`Agent(cloud=...)`."""

import base64
import json
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.device import Agent, Sensor
from pocketrl.device.link.transport import Reply
from tests.cloud.mazes import Maze
from tests.cloud.servers import eventually, in_thread, tap

READINGS = 12.34375, 31.65625  # exact in 32 bits, and so easy to look for


def fan(cloud=None, **options):
    options = {"store": ":memory:", "seed": 0, "train_on_battery": True, **options}
    options.setdefault("learner", "dqn")
    sensors = options.pop("sensors", [Sensor("celsius", low=10, high=40)])
    return Agent("fan", sensors=sensors, actions=["off", "on"], cloud=cloud, **options)


def live(agent, steps):
    """The fan should be on when it is hot."""
    for step in range(steps):
        hot = step % 2
        decision = agent.decide(celsius=READINGS[hot])
        agent.reward(decision, float((decision.action == "on") == hot))
        agent.end_episode(celsius=READINGS[hot])
        if step % 10 == 9:
            agent.train()


def knows(agent):
    return [agent.policy().act([celsius]) for celsius in READINGS] == [0, 1]


@pytest.mark.parametrize(
    ("mode", "learner"),
    [("shared", "dqn"), ("shared", "q-learning"), ("shared", "sarsa"), ("federated", "dqn")],
)
def test_a_newcomer_starts_with_what_the_fleet_has_learned(server, mode, learner):
    fleet = server.fleet(mode)
    with ExitStack() as stack:
        agents = [stack.enter_context(fan(server.cloud(fleet), learner=learner)) for _ in range(3)]
        for agent in agents * 6:
            live(agent, 10)
        assert agent.train().skipped == "the cloud trains"
    cloud = server.cloud(fleet)
    with fan(cloud.url.replace("//", f"//{cloud.token}@"), learner=learner, seed=1) as second:
        second.train()
        assert knows(second)
    assert server.facts(fleet)["transitions"] == 180


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_readings_are_on_the_wire_only_in_a_shared_fleet(server, mode, monkeypatch):
    wire, send = [], socket.socket.sendall
    monkeypatch.setattr(
        socket.socket, "sendall", lambda self, data: wire.append(bytes(data)) or send(self, data)
    )
    with fan(server.cloud(server.fleet(mode))) as agent:
        live(agent, 40)
    bodies = [json.loads(data) for data in wire if data.startswith(b"{")]
    weights = [body for body in bodies if "acting" in body]
    decoded = [base64.b64decode(body[key]) for body in weights for key in ("acting", "learning")]
    everything = b"".join(wire + decoded)
    forms = [each for x in READINGS for each in (str(x).encode(), np.float32(x).tobytes())]
    assert any(form in everything for form in forms) == (mode == "shared")
    if mode == "federated":
        assert {frozenset(body) for body in bodies} == {
            frozenset(["sensors", "actions", "learner", "gamma", "hidden", "bins", "protocol"]),
            frozenset(["turns", "has", "position", "wait"]),
            frozenset(["stream", "number", "backlog", "learning", "acting", "steps", "basis"]),
        }


def test_a_table_cannot_join_a_federated_fleet(server):
    with pytest.raises(PocketError, match="rows are readings"):
        fan(server.cloud(server.fleet("federated")), learner="q-learning")


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_an_untrained_server_never_replaces_a_trained_policy(server, mode, tmp_path):
    with fan(store=tmp_path / "fan.db") as alone:
        live(alone, 100)
        alone.policy().save(tmp_path / "policy.npz")
    fleet = server.fleet(mode)
    with fan(server.cloud(fleet)) as novice:
        live(novice, 10)
    with fan(server.cloud(fleet), policy=tmp_path / "policy.npz") as shipped:
        shipped.train()
        assert knows(shipped)
    with fan(server.cloud(fleet), store=tmp_path / "fan.db") as veteran:
        for _ in range(2):
            veteran.train()
            assert knows(veteran)
    assert server.facts(fleet)["transitions"] == 110  # it has taught the fleet instead


@pytest.mark.parametrize(
    ("mode", "learner"), [("shared", "dqn"), ("federated", "dqn"), ("shared", "q-learning")]
)
def test_a_fleet_from_a_policy_file_hands_it_out_and_goes_on(server, mode, learner, tmp_path):
    with fan(learner=learner) as alone:
        live(alone, 100)
        alone.policy().save(tmp_path / "policy.npz")
    fleet = server.fleet(mode, policy=tmp_path / "policy.npz")
    more = [Sensor("damp", lambda: 0.5, low=0, high=1), Sensor("celsius", low=10, high=40)]
    cloud = server.cloud(fleet)
    for _ in range(2):
        with fan(cloud, sensors=more, store=tmp_path / "fan.db") as agent:
            agent.train()
            assert knows(agent)
            live(agent, 20)
    assert server.facts(fleet)["transitions"] == 40


def test_an_agent_that_does_not_fit_the_fleet_is_told_and_learns_alone(server, caplog):
    fleet, other = server.fleet(), [Sensor("damp", low=0, high=1)]
    with fan(server.cloud(fleet), sensors=other) as first, fan(server.cloud(fleet)) as second:
        first.train()
        live(second, 100)
        assert knows(second) and second.link.status.waiting == 100
    assert caplog.text.count("has the sensors damp, and this device has none of them") == 1


def test_bad_weights_from_the_server_are_refused(server):
    def spoil(path, reply):
        if path == "/v1/sync":
            release = json.loads(reply.body)
            for model in release["models"].values():
                huge = np.full(len(base64.b64decode(model["acting"])) // 4, 1e30, "<f4")
                model["acting"] = base64.b64encode(huge).decode()
            return Reply(200, json.dumps(release))
        return reply

    with fan(server.cloud()) as agent:
        tap(agent.link, spoil)
        live(agent, 100)
        assert knows(agent) and not agent.link.following


def test_deciding_never_waits_and_the_thread_syncs_unasked(server):
    release = threading.Event()
    with fan(server.cloud()) as agent:
        requests = tap(agent.link, lambda path, reply: release.wait(30) and reply)
        live(agent, 1)
        eventually(lambda: requests)
        live(agent, 9)
        assert agent.train(seconds=0.2).skipped == ""  # it learns alone meanwhile
        release.set()
        eventually(lambda: agent.link.status.sent)


def test_offline_an_agent_explores_once_it_is_surprised(server):
    world, sensors = Maze(), [Sensor("row", categories=6), Sensor("column", categories=9)]
    settings = {"sensors": sensors, "actions": list("udlr"), "epsilon": 0, "seed": 0}
    with Agent("walker", store=":memory:", cloud=server.cloud(), **settings) as agent:
        agent.link.hint(online=False)

        def explored(reward):
            decisions = []
            for _ in range(40):
                decisions.append(agent.decide(row=world.start[0], column=0, allowed="u"))
                agent.reward(decisions[-1], reward)
            return sum(decision.source == "explored" for decision in decisions)

        assert explored(1.0) == 0
        assert 10 < explored(0.0) < 30


def test_a_simulation_that_fails_loses_no_later_experience(server):
    fleet = server.fleet()
    settings = {"sensors": [Sensor("cell", categories=10)], "actions": ["left", "right"]}
    with Agent("walker", store=":memory:", cloud=server.cloud(fleet), **settings) as agent:
        with pytest.raises(KeyboardInterrupt), agent.simulated(lambda: 0.0, learn=True):
            first = pocketrl.simulate(agent, "corridor", days=1).decisions
            raise KeyboardInterrupt
        second = pocketrl.simulate(agent, "corridor", days=1).decisions
        pocketrl.simulate(agent, "corridor", days=1, learn=False)
    assert server.facts(fleet)["transitions"] == first + second


def test_a_restarted_server_serves_the_same_network_and_goes_on(location):
    with in_thread(location) as server:
        fleet = server.fleet()
        with fan(server.cloud(fleet)) as agent:
            live(agent, 50)
            version = agent.link.following["version"]
    with in_thread(location) as server, fan(server.cloud(fleet)) as agent:
        agent.train()
        assert agent.link.following["version"] == version
        live(agent, 10)
        assert agent.link.following["experience"] == 60
        assert knows(agent)


def test_the_link_needs_only_numpy_and_loads_only_when_asked():
    script = (
        "import sys, numpy.random; before = set(sys.modules); import pocketrl.device\n"
        "assert not {'ssl', 'pocketrl.device.link'} & set(sys.modules)\n"
        "import pocketrl.device.link, pocketrl.device.link.agent_sync\n"
        "roots = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "assert roots - sys.stdlib_module_names <= {'pocketrl', 'numpy'}, roots"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
