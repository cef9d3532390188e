"""The dew wire protocol, and the cloud's messages in both directions, on loopback."""

import copy
import io
import json
import logging
import socket
import struct
import sys
import threading
import zlib
from contextlib import nullcontext, suppress

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketrl.cloud import history
from pocketrl.cloud.averaging import basis_of
from pocketrl.cloud.models import Batch
from pocketrl.cloud.tables import batches, fleets
from pocketrl.device import Agent, Sensor
from pocketrl.device.link import Client, Cloud
from pocketrl.device.link.transport import Denied, Http, Reply
from pocketrl.export.c import thin
from pocketrl.export.c.flat import sealed
from pocketrl.protocol import messages
from pocketrl.worlds.dew.formats import wire
from pocketrl.worlds.dew.server import Server
from tests.cloud.servers import in_thread
from tests.export.test_client import heater
from tests.fuzz.damage import WORDS, damaged_bytes, damaged_json, damaged_tree, fuzz
from tests.policies import make_policy

DEVICES = "client", "q-learning", "dqn", "model"
CLUSTER = ";nodeFile\nnodes\n;wifiSignalStrength\n-50; a\n-90; b\n"
SERVED = {
    "nodes": "a;1;1;Inf\nb;1e15;1;Inf",
    "jobs": "0;1e12;10;1;1\n1;4;5000;1e10;1",
    "fixed": CLUSTER + ";jobsEvent\njobs",
    "drawn": CLUSTER + ";dynamicJobsEvent",
}
I32 = st.sampled_from([1, 2, 0, 1000, 2**31 - 1, -1])
I64 = st.sampled_from([1, 0, 10**9, 10**14, 10**18, 2**63 - 1, -1])


def span(ends):
    return st.lists(ends, min_size=2, max_size=2).map(sorted)


SIZES = span(st.sampled_from([1, 2**20, 2**31 - 1]))
RULE = st.tuples(span(st.integers(1, 4)), span(I64), SIZES, SIZES, st.tuples(st.integers(100, 105)))
GENERATOR = st.tuples(RULE, I64, span(I32)).map(
    lambda g: wire.RULE.pack(*(n for part in g[0] for n in part)) + wire.PACE.pack(g[1], *g[2])
)
PLACE = (st.sampled_from([101, 102]) | I64).map(lambda device: struct.pack(">iq", 2, device))
MOVES = st.lists(PLACE | I32.map(wire.CODE.pack), max_size=8).map(b"".join)


@pytest.fixture(scope="module")
def dew_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, text in SERVED.items():
        (folder / name).write_text(text)
    with Server(folder, 0, 0, lambda line: None) as server:
        server.crashes = []
        server.handle_error = lambda *_: server.crashes.append(sys.exception())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@fuzz(200)
@given(st.sampled_from(["drawn", "fixed"]) | st.sampled_from(WORDS), GENERATOR, MOVES, st.data())
def test_the_dew_server_answers_or_hangs_up(dew_server, name, generator, moves, data):
    sent = wire.CODE.pack(len(name.encode())) + name.encode()
    sent += generator * (name == "drawn") + moves
    if data.draw(st.integers(0, 3)) == 3:
        sent = data.draw(damaged_bytes(sent))
    dew_server.crashes.clear()
    with socket.create_connection(dew_server.server_address, 60) as client:
        with suppress(OSError):  # it may have hung up already
            client.sendall(sent)
            client.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while client.recv(2**16):
                pass
    for crash in dew_server.crashes:
        raise crash


TABLE = {
    "sensors": [
        {"name": "cell", "categories": 3, "start": 0},
        {"name": "x", "low": 0, "high": 1, "shape": [1]},
    ],
    "actions": ["stay", "go"], "learner": "q-learning", "gamma": 0.5, "bins": {"x": 4},
}  # fmt: skip
NETWORK = {**TABLE, "learner": "dqn", "hidden": [4], "bins": {}}
MODEL = {**NETWORK, "learner": "model", "labels": {"cell": ["a", "b", "c"]}}
RANGES = {**MODEL, "ranges": [[0, 1], [16, 24]]}
ITEMS = {
    **MODEL,
    "sensors": [TABLE["sensors"][0], {**TABLE["sensors"][1], "name": "item.x"}],
    "actions": [],
    "items": True,
}
PARCEL = {"stream": "a", "number": 1, "backlog": 0}
UPLOAD = {
    **PARCEL, "state": [[0, 0.5]], "action": [1], "reward": [1], "next_state": [[1, 0]],
    "ended": [False], "count": [40], "next_legal": [[True, True]], "taught": [False],
}  # fmt: skip
UPLOAD |= {"legal": [[True, True]], "probability": [0.5], "time": [2e9], "waited": [0]}
UPLOAD |= {"version": [1], "release": [0], "cut": [False], "gap": [False], "partial": [False]}
BOUNDS = [[[0, 16], [1, 24]]]
FLEETS = [  # each is a mode, a description, and what its uploads have in place of the above
    ("shared", TABLE, {}),
    ("shared", NETWORK, {}),
    ("shared", MODEL, {}),
    ("shared", RANGES, {"action": [[0.5, 20]], "legal": BOUNDS, "next_legal": BOUNDS}),
    ("shared", ITEMS, {"action": [0], "legal": [[True]], "next_legal": [[True]]}),
    *(("federated", each, {}) for each in (NETWORK, MODEL, RANGES)),
]
TURN = {"key": 7, "version": 1, "reward": 0.5, "episodic": True, "clipped": False}
REPORT = {"turns": [TURN], "has": ["0" * 24], "position": 0, "wait": 0}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with (
        in_thread(tmp_path_factory.mktemp("cloud") / "cloud.db") as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as server.http,
    ):
        yield server


@fuzz(80)
@given(st.sampled_from(FLEETS), st.data())
def test_a_request_is_refused_or_can_be_learned_from(cloud, kind, data):
    mode, description = kind[0], {**kind[1], "protocol": 2}
    fleet = cloud.fleet(mode)
    headers = {"Authorization": f"Bearer {cloud.fleets.token(fleet, 'one')}"}
    spoiled = data.draw(st.sampled_from(["join", "upload", "egreedy", "model", "sync"]))

    def call(step, path, body=None, **query):
        if step == spoiled:
            body, query = (
                (data.draw(damaged_json(body)), {}) if body else (None, _query(data, query))
            )
        elif body:
            body = json.dumps(body)
        method = "GET" if body is None else "POST"
        reply = cloud.http.request(method, path, content=body, params=query, headers=headers)
        assert reply.is_success or step != "upload" or spoiled in (step, "join"), reply.text
        assert reply.status_code < 500 and (reply.status_code < 400 or reply.json()["detail"])
        return reply

    try:
        if call("join", "/v1/join", description).is_error:
            return
        with cloud.database.reading() as connection:
            row = connection.execute(fleets.select().filter_by(name=fleet)).one()
            model = history.restore(row, None)
        if mode == "shared":
            call("upload", "/v1/transitions", UPLOAD | kind[2])
        else:
            weights = messages.write_arrays(model.learner.share())
            weights.pop("tries", None)
            basis = basis_of(model.recipe, 0)
            call("upload", "/v1/weights", {**PARCEL, **weights, "steps": 5, "basis": basis})
        call("egreedy", "/v1/egreedy", {"state": [0, 0.5], "epsilon": 0})
        call("sync", "/v1/sync", REPORT)
        call("model", "/v1/model", least=0, position=0)
        # As the planner does, but here, where a fault is raised and not only logged.
        with cloud.database.reading() as connection:
            query = batches.select().with_only_columns(*batches.c[Batch._fields])
            stored = [Batch(*each) for each in connection.execute(query.filter_by(fleet=row.id))]
        if stored:
            list(model.absorb(stored, hurry=True))
        model.plan()
        assert all(np.isfinite(array).all() for array in model.publish()[0].values())
    finally:
        cloud.fleets.delete(fleet)


@fuzz(60)
@given(st.sampled_from(["dense", "memory", "ranges"]), st.data())
def test_a_c_clients_description_is_refused_or_served(cloud, kind, data):
    """`tests/export` damages the rest of its upload, and what it is sent."""
    policy = heater() if kind == "ranges" else make_policy(kind, np.random.default_rng(0))
    facts = json.loads(zlib.decompress(thin.write_description(policy)))
    description = zlib.compress(data.draw(damaged_json(facts)))
    head = thin.UPLOAD.pack(1, 1, 0, 10**6, 10**4, 0, 0, 60, len(description), b"")
    fleet = cloud.fleet("shared")
    reply = cloud.http.post(
        "/v1/thin",
        content=sealed(thin.UPLOAD_MAGIC, head + description),
        headers={"Authorization": f"Bearer {cloud.fleets.token(fleet, 'one')}"},
    )
    cloud.fleets.delete(fleet)
    assert reply.status_code < 500
    assert reply.content.startswith(thin.REPLY_MAGIC) or reply.json()["detail"]


def test_a_huge_reading_is_refused_before_it_is_laid_out():
    facts = json.loads(zlib.decompress(thin.write_description(heater())))
    facts["interface"]["inputs"]["fields"][0]["shape"] = [10**12]
    with pytest.raises(ValueError, match="above the limit of 16,777,216 numbers"):
        thin.read_description(zlib.compress(json.dumps(facts).encode()))


def _query(data, query):
    return data.draw(damaged_tree(query, st.sampled_from(WORDS)))


def open_device(kind, cloud):
    if kind == "client":
        return Client(cloud, states=3, actions=2, store=":memory:", background=False, seed=0)
    sensors, options = [Sensor("x", low=0, high=3)], {"hidden": (4,)} if kind == "dqn" else {}
    return Agent(
        "fan",
        sensors=sensors,
        actions=["off", "on"],
        store=":memory:",
        learner=kind,
        cloud=cloud,
        train_on_battery=True,
        seed=0,
        **options,
    )


def live(device):
    """Take a few steps and sync twice. Return an action."""
    for _ in range(2):
        if isinstance(device, Client):
            device.update_model(0, device.act(0), 1, 1.0, True)
            device.sync_policy()
            action = device.egreedy(0, deadline=60)
        else:
            device.reward(decision := device.decide(x=1), 1.0)
            device.end_episode(x=2)
            device.train()
            action = ["off", "on"].index(decision.action)
    return action


@pytest.fixture(scope="module")
def replies(cloud):
    """What a real server says to each kind of device, by path."""
    recorded, carry = {}, Http.__call__
    for kind in DEVICES:
        own = recorded[kind] = {}

        def record(self, path, body, headers, own=own):
            if (reply := carry(self, path, body, headers)).status == 200:
                own.setdefault(path.partition("?")[0], json.loads(reply.body))
            return reply

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Http, "__call__", record)
            with open_device(kind, cloud.cloud()) as device:
                live(device)
        own.get("/v1/model", {})["experience"] = 1000
    return recorded


def misled_device(kind, cloud, monkeypatch, good, spoiled, wrong):
    """Return a device that gets the reply `wrong` at the path `spoiled`, and else `good` ones."""

    def answer(self, path, body, headers):
        if (path := path.partition("?")[0]) == spoiled:
            return wrong
        number = {"number": json.loads(body)["number"]} if path == "/v1/transitions" else {}
        return Reply(200, json.dumps(good.get(path, {}) | number).encode())

    monkeypatch.setattr(Http, "__call__", answer)
    monkeypatch.setattr("pocketrl.device.link.link.Link._start", lambda self: None)
    monkeypatch.setattr(logging.getLogger("pocketrl"), "disabled", True)
    return open_device(kind, Cloud(cloud.url, "pkrl_shared_" + "0" * 48))


@fuzz(150)
@given(st.sampled_from(DEVICES), st.data())
def test_a_device_goes_on_acting_whatever_the_server_says(cloud, replies, monkeypatch, kind, data):
    good = replies[kind]
    spoiled = data.draw(st.sampled_from(sorted(good)))
    status = data.draw(st.sampled_from([200] * 9 + [204, 304, 401, 413, 422, 500]))
    wrong = Reply(status, data.draw(damaged_json(good[spoiled])))

    # A client tells its caller that its fleet has denied it. An agent only logs that.
    with (
        suppress(Denied) if kind == "client" else nullcontext(),
        misled_device(kind, cloud, monkeypatch, good, spoiled, wrong) as device,
    ):
        assert live(device) in (0, 1)
        device.policy().save(io.BytesIO())


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        ({}, True),
        ({"ranges": [[0, 1], [0, 1]]}, False),
        ({"sensors": [{"name": "x", "low": 0, "high": 3, "categories": 0.5}]}, False),
    ],
    ids=["as sent", "another kind of action", "half a category"],
)
def test_an_agent_keeps_only_a_version_that_it_can_run(
    cloud, replies, monkeypatch, change, is_kept
):
    good = replies["model"]
    reply = copy.deepcopy(good["/v1/sync"])
    for recipe in reply["recipes"].values():
        recipe["description"] |= change
    wrong = Reply(200, json.dumps(reply).encode())

    with misled_device("model", cloud, monkeypatch, good, "/v1/sync", wrong) as agent:
        assert live(agent) in (0, 1)
        assert bool(agent.link.following) == is_kept
