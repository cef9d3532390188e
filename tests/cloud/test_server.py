"""The HTTP interface as another language's client meets it, on both databases."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import sqlalchemy as sql

from pocketrl import PocketError
from pocketrl.cloud import learning
from pocketrl.cloud.tables import batches
from pocketrl.protocol import messages
from tests.cloud.servers import eventually, in_thread

TABLE = {
    "sensors": [{"name": "cell", "categories": 3}],
    "actions": ["stay", "go"],
    "learner": "q-learning",
    "gamma": 0.5,
}
NETWORK = {**TABLE, "learner": "dqn", "hidden": [4]}
WALK = {  # 0 -> 1 -> the end, which pays 1
    "state": [[0], [1]],
    "action": [1, 1],
    "reward": [0, 1],
    "next_state": [[1], [2]],
    "ended": [False, True],
}
HTTP = httpx.Client(trust_env=False)


@pytest.fixture(scope="module")
def server(location):
    with in_thread(location) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def close_connections():
    with HTTP:
        yield


class Device:
    def __init__(self, server, fleet=None, name="one", description=TABLE):
        self.server, self.fleet = server, fleet or server.fleet()
        self.token, self.number, self.position = server.fleets.token(self.fleet, name), 0, 0
        self.joined = self.call("/v1/join", description)

    def call(self, path, body=None, **headers):
        headers["Authorization"] = f"Bearer {self.token}"
        content = json.dumps(body) if isinstance(body, dict) else body
        method = "GET" if body is None else "POST"
        return HTTP.request(method, self.server.url + path, content=content, headers=headers)

    def upload(self, path="/v1/transitions", columns=WALK, **changes):
        self.number += 1
        reply = self.call(path, {"stream": "a", "number": self.number, **columns, **changes})
        self.position = reply.json().get("position") or self.position
        return reply

    def model(self):
        return self.call(f"/v1/model?position={self.position}&wait=5").json()

    def go_values(self):
        table = messages.read_table(self.model(), messages.interface_of(TABLE))
        return dict(zip(table["cells"][:, 0].tolist(), table["values"][:, 1], strict=True))

    def saved(self, experience):
        eventually(lambda: self.server.facts(self.fleet)["experience"] == experience)


def test_an_upload_is_planned_on_and_an_unchanged_model_is_not_sent_again(server):
    device = Device(server)
    assert device.call("/v1/model?least=1").status_code == 204
    device.upload()
    assert device.go_values() == {0: 0.5, 1: 1.0}
    assert device.call("/v1/egreedy", {"state": [0], "epsilon": 0}).json() == {"action": 1}
    tag = {"If-None-Match": f'"{device.model()["version"]}"'}
    assert device.call("/v1/model", **tag).status_code == 304
    device.upload(reward=[0, 3])
    device.model()
    assert device.call("/v1/model", **tag).status_code == 200


def test_repeats_count_once_even_at_the_same_moment_or_late(server):
    device = Device(server)
    first = {"stream": "a", "number": 1, "count": [5, 2], **WALK}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: device.call("/v1/transitions", first), range(6)))
    assert sorted(reply.json()["repeat"] for reply in replies) == [False, *[True] * 5]
    device.upload(number=2)
    device.upload(stream="b", number=1)
    assert device.call("/v1/transitions", first).json()["repeat"]
    assert server.facts(device.fleet)["transitions"] == 7 + 2 + 2


@pytest.mark.parametrize(
    "change",
    [
        {"reward": [0, float("nan")]},
        {"reward": [0, 1e300]},
        {"reward": [0]},
        {"reward": [0, "1"]},
        {"state": [[0], [1, 1]]},
        {"state": [[0, 0], [1, 1]]},
        {"state": [[0], [3]]},
        {"next_state": [[0.5], [1]]},
        {"action": [1, 2]},
        {"action": [-1, 10**400]},
        {"count": [1, 0]},
        {"next_legal": [[True, True], [False, False]]},
        {"ended": None},
        {"rewards": [0, 1]},
        {key: [] for key in WALK},
        {key: column * 5001 for key, column in WALK.items()},
    ],
    ids=lambda change: str(change)[:30],
)
def test_a_bad_upload_is_refused_whole(server, change):
    device = Device(server)
    reply = device.upload(**change)
    assert reply.status_code == 422 and len(reply.json()["detail"]) < 300
    assert server.facts(device.fleet)["transitions"] == 0


def test_bodies_and_models_have_limits(server):
    device = Device(server)
    assert device.call("/v1/transitions", b"{\xff").status_code == 422
    assert device.call("/v1/join", b" " * (2**20 + 1)).status_code == 413
    assert device.call("/v1/join", iter([b" " * 2**19] * 3)).status_code == 413
    large = Device(server, description={**NETWORK, "hidden": [4096, 4096]})
    assert large.joined.status_code == 422 and "limit of 1,048,576" in large.joined.text
    assert large.upload().status_code == 409
    assert large.call("/v1/join", NETWORK).json()["hidden"] == [4]


def test_a_device_that_asks_too_often_slows_only_itself(server, monkeypatch):
    monkeypatch.setattr(server.service, "rate", 0.3)
    eager, other = Device(server), Device(server)
    assert [eager.upload().status_code for _ in range(3)] == [200, 200, 429]
    assert other.upload().status_code == 200


def test_only_health_and_the_description_are_open(server):
    description = HTTP.get(f"{server.url}/openapi.json").json()
    device, viewer = Device(server), server.fleets.viewer("ops")
    assert HTTP.get(f"{server.url}/health").json() == {"status": "ok"}
    assert len(description["paths"]) == 11
    for path, methods in description["paths"].items():
        wrong = viewer if path.startswith("/v1/") else device.token
        for headers in ({}, {"Authorization": f"Bearer {wrong}"}, {"Authorization": "Basic !"}):
            reply = HTTP.request(next(iter(methods)), server.url + path, headers=headers)
            assert reply.status_code == (200 if path == "/health" else 401), path
    for reference in json.dumps(description).split('"$ref": "#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in description["components"]["schemas"]
    device.upload()
    text = HTTP.get(f"{server.url}/metrics", auth=("", viewer)).text
    assert f'pocketrl_fleet_transitions{{fleet="{device.fleet}"}} 2.0' in text
    assert 'route="/v1/transitions",status="200"' in text
    server.fleets.revoke_viewer("ops")
    assert HTTP.get(f"{server.url}/metrics", auth=("", viewer)).status_code == 401


def test_a_token_stops_at_once_when_revoked_or_replaced(server):
    first = Device(server)
    second = Device(server, first.fleet)
    assert (first.upload().status_code, second.upload().status_code) == (401, 200)
    server.fleets.revoke(first.fleet, "one")
    assert second.upload().status_code == 401


def test_an_upload_that_breaks_training_is_left_out(server, caplog):
    device = Device(server, description=NETWORK)
    device.upload(reward=[0, 1e-21], count=[50, 50])
    device.upload(count=[50, 50])
    assert device.model()["experience"] == 200 and "left out" in caplog.text
    assert np.isfinite(messages.read_arrays(device.model(), "acting")["acting"]).all()


def test_rollback_undoes_bad_uploads(server):
    device = Device(server)
    device.upload()
    device.saved(2)
    device.upload(reward=[0, -50])
    assert device.go_values()[0] == 0.5 * (1 - 50) / 2
    assert server.fleets.roll_back(device.fleet, 1) > 1
    device.position = 0
    assert device.go_values()[0] == 0.5
    assert server.fleets.policy(device.fleet).act([0]) == 1
    with pytest.raises(PocketError, match="no version 99"):
        server.fleets.roll_back(device.fleet, 99)


def test_forgetting_a_device_takes_its_data_out_of_the_model(server):
    stays = Device(server)
    leaves = Device(server, stays.fleet, "leaves")
    stays.upload()
    leaves.upload(state=[[2], [2]], reward=[12345.678] * 2, ended=[True, True])
    stays.saved(4)
    server.fleets.forget(stays.fleet, "leaves")
    assert stays.go_values() == {0: 0.5, 1: 1.0}
    assert leaves.upload().status_code == 401
    assert all(row["experience"] <= 2 for row in server.fleets.versions(stays.fleet))
    if server.database.is_sqlite:
        # In another process: closing the files here would drop this one's locks on them.
        show = "import sys; [sys.stdout.buffer.write(open(f, 'rb').read()) for f in sys.argv[1:]]"
        files = [server.database.name + suffix for suffix in ("", "-wal")]
        data = subprocess.check_output([sys.executable, "-c", show, *files])
        secrets = np.float32(12345.678).tobytes(), stays.token.encode()
        assert not any(secret in data for secret in secrets)


def test_old_uploads_are_pruned_only_after_they_are_learned(server, monkeypatch):
    monkeypatch.setattr(learning, "KEPT_BYTES", 4000)
    device = Device(server)
    for _ in range(10):
        device.upload()
    device.saved(20)
    mine = batches.c.id.between(device.position - 9, device.position)
    with server.database.reading() as connection:
        assert connection.scalar(sql.select(sql.func.count()).where(mine)) == 3
