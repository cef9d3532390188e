"""The C client against the server's side of it."""

import ctypes
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pocketrl import PocketError
from pocketrl.export.c import thin
from pocketrl.export.c.flat import SEAL, flatten, sealed
from pocketrl.export.c.lowering import lower
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy
from pocketrl.policy.layers import Dense
from tests.export.toolchains import EXAMPLES, ROOT, address, needs, run, write_notifier

pytest.importorskip("fastapi", reason="needs the cloud extra")

import sqlalchemy as sql

from pocketrl.cloud import releases
from pocketrl.cloud.tables import fleets
from pocketrl.cloud.thin import exchange
from tests.cloud.direct import direct
from tests.cloud.servers import eventually, in_thread
from tests.export.phones import Phones, build_phone, stored_steps

OK, BAD_READING, NO_ACTION, DAMAGED, NEWER, MISFIT, NO_ROOM, UNALIGNED, UNKNOWN_ID = range(9)
NOW = 1_800_000_000
STEP, SIDE = Field("step", low=0, high=10_000), Field("side", categories=3)
LEDGER_BYTES, UPLOAD_BYTES = 120, 92


def linear(biases, fields=(STEP, SIDE), names=("a", "b", "c"), **training):
    interface = Interface(Inputs(fields), Actions(names=names))
    w = np.zeros((interface.inputs.encoded_shape[0], len(names)), "f4")
    weights = [{"w": w, "b": np.array(biases, "f4")}]
    training = {"algo": "dqn", "settings": {"gamma": 0.0}, **training}
    return Policy(interface, (Dense(len(names)),), weights, "values", training=training)


def heater():
    actions = Actions("continuous", ("heat",), shape=(1,), low=(16,), high=(24,))
    weights = [{"w": np.zeros((4, 1), "f4"), "b": np.full(1, 0.98, "f4")}]  # near the range's end
    return Policy(
        Interface(Inputs((STEP, SIDE)), actions), (Dense(1),), weights, log_std=np.zeros(1)
    )


class Device:
    """An app round the C client. Its first reading counts its decisions."""

    def __init__(self, library, server, policy, fleet=None, records=4000, policy_room=40_000):
        self.library, self.server, self.policy_room = library, server, policy_room
        self.fleet = fleet or server.fleet()
        self.token, self.now, self.steps = server.cloud(self.fleet).token, NOW, 0
        self.record_bytes = thin.record_dtype(policy.interface).itemsize
        self.buffer = np.zeros(LEDGER_BYTES + policy_room + records * self.record_bytes, "u1")
        self.client = np.zeros(1024, "u8")
        self.start(policy)

    def call(self, name, *arguments):
        return getattr(self.library, f"client_{name}")(address(self.client), *arguments)

    def start(self, policy=None, seed=1):
        self.policy = policy or self.policy
        self.bytes = np.frombuffer(flatten(lower(self.policy)).data, "u1").copy()
        sizes = len(self.buffer), self.policy_room, seed
        assert self.call("open", address(self.bytes), address(self.buffer), *sizes) == OK

    def set(self, reward_wait=3600, default_reward=0, epsilon=-1):
        self.call("set", reward_wait, ctypes.c_float(default_reward), ctypes.c_float(epsilon))

    def decide(self, reward=None, mask=None, readings=None):
        """Return the action and the id. `reward` is a number, or a function of the action."""
        observation = np.array(readings or [self.steps, 0], "f4")
        mask = None if mask is None else np.array(mask, "u1")
        action, id = (
            np.zeros(self.policy.interface.actions.distribution.width, "f4"),
            np.zeros(1, "u8"),
        )
        arguments = address(observation), address(mask), self.now, address(action), address(id)
        assert self.call("decide", *arguments) == OK
        self.steps, self.now = self.steps + 1, self.now + bool(self.now)
        if reward is not None:
            assert self.reward(id[0], reward(action[0]) if callable(reward) else reward) == OK
        return action, int(id[0])

    def reward(self, id, value):
        return self.call("reward", ctypes.c_uint64(id), ctypes.c_float(value))

    def end(self, cut_off=False, readings=None):
        observation = np.array(readings or [self.steps, 1], "f4")
        assert self.call("end", address(observation), self.now, cut_off) == OK

    def upload(self, records=4000):
        description = thin.write_description(self.policy)
        out = np.zeros(UPLOAD_BYTES + len(description) + records * self.record_bytes, "u1")
        size = self.call("upload", description, len(description), self.now, address(out), len(out))
        return out[:size].tobytes()

    def send(self, body):
        return exchange(self.server.service, self.server.service.caller(self.token), body)

    def take(self, reply):
        return self.call("reply", address(np.frombuffer(reply, "u1").copy()), len(reply))

    def sync(self, records=4000):
        return self.take(self.send(self.upload(records)))

    def stored(self):
        (steps,) = stored_steps(self.server, self.fleet)
        return steps

    def best(self, **keywords):
        self.set(epsilon=0)
        return self.decide(0, **keywords)[0][0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with direct(tmp_path_factory.mktemp("thin") / "cloud.db") as made:
        yield made


@pytest.fixture
def device(library, server):
    return Device(library, server, linear([0, 1, 0]))


def from_file(server, policy, folder):
    policy.save(folder / "policy.npz")
    return server.fleet(policy=folder / "policy.npz")


def test_a_record_arrives_whole(device):
    device.set(epsilon=0)
    device.decide(0.5, mask=[1, 0, 0])
    device.decide(-2, mask=[0, 1, 1], readings=[7, 2])
    device.end()
    device.decide(3)
    device.end(cut_off=True)
    assert device.sync() == OK and device.call("count") == 0
    steps = device.stored()
    assert steps["state"].tolist() == [[0, 0], [7, 2], [2, 0]]
    assert steps["next_state"].tolist() == [[7, 2], [2, 1], [3, 1]]
    assert steps["action"].tolist() == [0, 1, 1] and steps["reward"].tolist() == [0.5, -2, 3]
    assert steps["legal"].tolist() == [[1, 0, 0], [0, 1, 1], [1, 1, 1]]
    assert steps["next_legal"][0].tolist() == [0, 1, 1]
    assert steps["ended"].tolist() == [0, 1, 0] and steps["cut"].tolist() == [0, 0, 1]
    assert steps["time"].tolist() == [NOW, NOW + 1, NOW + 2]
    assert steps["probability"].tolist() == [1, 1, 1]


def test_the_logged_probability_is_the_true_one(library, server):
    device = Device(library, server, linear([2, 2, 0, 9], names=tuple("abcd")))
    device.set(epsilon=0.3)
    for _ in range(3000):
        device.decide(0, mask=[1, 1, 1, 0])
    device.sync()
    steps = device.stored()
    chances = np.array([0.45, 0.45, 0.1, 0])  # the two best tie
    np.testing.assert_allclose(steps["probability"], chances[steps["action"]], rtol=1e-6)
    np.testing.assert_allclose(
        np.bincount(steps["action"], minlength=4) / 3000, chances, atol=0.025
    )


def test_a_ranges_logged_density_is_the_true_one(library, server):
    device = Device(library, server, heater())
    interface = device.policy.interface
    device.set(epsilon=0.5)
    for _ in range(3000):
        device.decide(0)
    records = thin.read_records(thin.Upload.read(device.upload()).records, interface)
    chosen, weight = records["action"][:, 0], 1 / records["probability"]
    assert chosen.min() >= 16 and chosen.max() <= 24
    # Weighted by the inverse of its density, a sample measures any stretch of the range.
    for low, high in ((16, 20), (20, 23.2), (23.2, 24)):
        found = (weight * ((chosen >= low) & (chosen <= high))).mean()
        assert found == pytest.approx(high - low, rel=0.1)


def test_a_fleet_teaches_a_client_a_range(library, server):
    device = Device(library, server, heater())
    for _ in range(3):
        for _ in range(100):
            device.decide(lambda heat: -((heat - 19) ** 2), readings=[0, 0])
        assert device.sync() == OK
        server.settle()
    assert device.sync() == OK
    assert device.best(readings=[0, 0]) == pytest.approx(19, abs=0.7)


def test_rewards_join_late_and_once_and_the_default_stands_in_for_the_rest(device):
    device.set(reward_wait=100, default_reward=-1)
    ids = [device.decide()[1] for _ in range(4)]
    device.end()
    assert [device.reward(ids[k], k + 1) for k in (2, 0, 0)] == [OK, OK, UNKNOWN_ID]
    assert device.reward(ids[1], np.nan) == device.reward(ids[1], 1e13) == BAD_READING
    device.sync()
    assert device.stored()["reward"].tolist() == [1]  # the rest wait behind the second
    right, device.now = device.now, 0  # the clock is wrong for one call
    device.sync()
    device.now = right
    device.sync()
    assert device.reward(ids[1], 2) == OK
    device.now += 200
    device.sync(), device.sync()
    assert device.stored()["reward"].tolist() == [1, 2, 3, -1]
    assert device.stored()["waited"].tolist() == [0, 0, 0, 100]
    assert device.reward(ids[3], 4) == UNKNOWN_ID


EVENTS = "decide", "decide", "end", "sync", "lose", "lose reply", "repeat", "save", "restore"


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(2, 5)), min_size=10, max_size=40))
def test_whatever_happens_no_record_counts_twice_and_no_kept_one_is_lost(library, server, events):
    device = Device(library, server, linear([0, 1, 0]), records=200, policy_room=0)
    device.decide(0)
    saved, kept, kept_when_saved, sent = device.buffer.copy(), {0}, {0}, []
    for event, count in events:
        if event == "decide":
            kept |= {device.steps + k for k in range(count)}
            for _ in range(count):
                device.decide(0)
        elif event == "end":
            device.end()
        elif event == "save":
            saved, kept_when_saved = device.buffer.copy(), set(kept)
        elif event == "restore":
            device.buffer[:], kept, device.now = saved, set(kept_when_saved), device.now + 1
            device.start(seed=count)
        elif event == "repeat" and sent:
            device.take(device.send(sent[count % len(sent)]))
        else:
            sent.append(device.upload(count))
            if event != "lose" and (reply := device.send(sent[-1])) and event == "sync":
                device.take(reply)
    device.end()
    device.sync()
    stored = device.stored()["state"][:, 0].tolist()
    assert len(stored) == len(set(stored)) and kept <= set(stored)


def test_a_device_with_no_clock_and_no_buffer_left_is_soon_counted_again(device):
    device.now = 0
    device.end()
    for lost_buffer in range(3):
        for _ in range(10 if lost_buffer == 0 else 3):
            device.decide(0)
        device.end()
        device.sync()
        if lost_buffer == 0:
            device.buffer[:] = 0
            device.start()  # with the same seed, so that it begins the same ids again
    assert device.stored()["state"][:, 0].tolist() == [*range(10), 13, 14, 15]
    assert not device.stored()["time"].any()


def test_a_full_buffer_drops_the_oldest_and_a_damaged_record_leaves_a_gap(library, server):
    device = Device(library, server, linear([0, 1, 0]), records=5, policy_room=0)
    for _ in range(8):
        device.decide(0)
    device.buffer[LEDGER_BYTES + 20] ^= 1  # the ring's first place holds step 5
    device.start()
    assert device.call("dropped") == 4
    device.sync()
    steps = device.stored()
    assert steps["state"][:, 0].tolist() == [3, 4, 6] and steps["gap"].tolist() == [0, 1, 0]


def test_the_fleets_policy_is_taken_once_and_kept_through_a_restart(library, server, tmp_path):
    fleet = from_file(server, linear([0, 0, 1], steps=9), tmp_path)
    device = Device(library, server, linear([0, 1, 0]), fleet)
    assert device.best() == 1
    first = device.send(device.upload())
    assert device.take(first) == OK and device.best() == 2
    second = device.send(device.upload())
    assert len(second) < 128 < len(first)
    assert device.take(first) == MISFIT and device.take(second) == OK
    device.start()
    assert device.best() == 2
    device.sync()
    assert device.stored()["release"].tolist() == [0, 1]
    device.buffer[LEDGER_BYTES + 99] ^= 1
    device.start()
    assert device.best() == 1


def test_a_policy_that_has_no_room_is_not_sent_and_the_records_still_count(
    library, server, tmp_path
):
    fleet = from_file(server, linear([0, 0, 1]), tmp_path)
    device = Device(library, server, linear([0, 1, 0]), fleet, policy_room=64)
    device.decide(1)
    device.end()
    assert device.sync() == NO_ROOM
    assert device.call("count") == 0 and device.best() == 1


@pytest.mark.parametrize("records, kept", [(9, [3, 4, 5, 6, 7]), (3, [5, 6, 7])])
def test_an_app_update_that_makes_room_gets_the_policy_and_keeps_its_records(
    library, server, tmp_path, records, kept
):
    fleet = from_file(server, linear([0, 0, 1]), tmp_path)
    device = Device(library, server, linear([0, 1, 0]), fleet, records=5, policy_room=64)
    for _ in range(8):  # the ring has wrapped round
        device.decide(0)
    saved, device.policy_room = device.buffer, 4000
    device.buffer = np.zeros(LEDGER_BYTES + 4000 + records * device.record_bytes, "u1")
    device.buffer[: len(saved)] = saved
    device.start()
    assert (device.call("count"), device.call("dropped")) == (len(kept), 8 - len(kept))
    assert device.sync() == OK and device.best() == 2
    assert device.stored()["state"][:, 0].tolist() == kept[:-1]


def test_a_trained_policy_is_not_given_up_for_a_fleet_that_has_seen_less(library, server):
    fresh = Device(library, server, linear([0, 1, 0]))
    trained = Device(library, server, linear([0, 1, 0], steps=10**5), fresh.fleet)
    fresh.set(epsilon=1)
    for _ in range(400):
        fresh.decide(lambda action: action == 2)
    fresh.sync()
    server.settle()
    assert fresh.sync() == trained.sync() == OK
    assert (fresh.best(), trained.best()) == (2, 1)
    server.fleets.forget(fresh.fleet, server.fleets.devices(fresh.fleet)[0]["name"])
    server.settle()
    fresh.token = trained.token  # as another phone that the forgotten one had taught
    assert fresh.sync() == OK and fresh.best() == 1


def reported(server, fleet):
    with server.database.reading() as connection:
        id = connection.scalar(sql.select(fleets.c.id).filter_by(name=fleet))
        return [(turn.reward, turn.episodic) for turn in releases.read_turns(connection, id)]


def test_a_turn_is_whole_episodes_however_the_uploads_cut_them(device):
    for reward in (1, 3, 5, 7, 9):  # three episodes fill a turn's 500 steps
        for step in range(200):
            device.decide(reward)
            if step % 70 == 0:
                device.send(device.upload())  # whose reply is lost
                device.sync(records=50)
        device.end()
    device.send(device.upload())
    device.sync()
    assert reported(device.server, device.fleet) == [(600, True)]


@pytest.mark.parametrize("reward, kept", [(1, 2), (-1, 1)])
def test_c_clients_alone_promote_or_withdraw_a_release(library, server, tmp_path, reward, kept):
    def outcome():
        with server.database.reading() as connection:
            id = connection.scalar(sql.select(fleets.c.id).filter_by(name=fleet))
            return releases.latest_comparison(connection, id).outcome

    def live_a_day(device):
        for _ in range(10):
            device.decide(lambda action: 5 + reward * (action == 2) + rng.normal(0, 0.3))
        device.now += 86_400
        device.end()
        assert device.sync() == OK

    fleet, rng = from_file(server, linear([0, 1, 0]), tmp_path), np.random.default_rng(0)
    server.fleets.hold(fleet)
    devices = [Device(library, server, linear([0, 1, 0]), fleet) for _ in range(3)]
    for device in devices * 2:
        device.set(epsilon=0)  # so that the logs cannot tell
        live_a_day(device)
    linear([0, 0, 1]).save(tmp_path / "next.npz")
    server.fleets.release(fleet, tmp_path / "next.npz")
    for _ in range(12):
        server.settle()
        for device in devices:
            live_a_day(device)
    assert outcome() == ("promoted" if kept == 2 else "withdrawn")
    assert [device.best() for device in devices] == [kept] * 3


def test_a_new_build_joins_by_name(library, server, tmp_path):
    fleet = from_file(server, linear([0, 0, 1]), tmp_path)
    build = linear([0, 1, 0, 0], (SIDE, Field("new", low=0, high=1), STEP), ("d", "a", "c", "b"))
    device = Device(library, server, build, fleet)
    assert device.sync() == OK
    server.settle()
    assert device.sync() == OK and device.best(readings=[2, 0.5, 77]) == 2  # "c"
    device.end(readings=[0, 0, 78])
    device.sync()
    assert server.facts(fleet)["transitions"] == 1


def test_records_of_a_category_that_an_update_dropped_hold_up_nothing(device):
    for side in (0, 0, 2, 1):
        device.decide(0, readings=[device.steps, side])
    device.start(linear([0, 1, 0], (STEP, replace(SIDE, categories=2))))
    device.end()
    assert device.sync() == OK and device.call("count") == 0
    steps = device.stored()
    assert steps["state"][:, 0].tolist() == [0, 1, 3] and steps["gap"].tolist() == [0, 1, 0]


def test_a_federated_fleet_and_another_apps_are_refused(library, server, device):
    federated = Device(library, server, device.policy, server.fleet("federated"))
    with pytest.raises(PocketError, match="shared fleet"):
        federated.sync()
    device.sync()
    other = Device(library, server, linear([0, 1], names=("on", "off")), device.fleet)
    with pytest.raises(PocketError, match="another fleet"):
        other.sync()


def test_a_damaged_upload_is_refused_or_harmless(device):
    for _ in range(3):
        device.decide(1)
    body, rng = device.upload(), np.random.default_rng(0)
    edges = [struct.pack("<I", x) for x in (0, 1, 0x7FC00000, 0x7F000000, 0xFFFFFFFF)]
    for at in range(0, len(body), 4):
        for word in (*edges, rng.bytes(4)):
            if (bad := body[:at] + word + body[at + 4 :]) != body:
                with pytest.raises(PocketError):
                    device.send(bad if at >= 8 else bad[:-1])
                try:
                    device.send(sealed(thin.UPLOAD_MAGIC, bad[SEAL.size :]))
                except PocketError as error:
                    assert len(str(error)) < 400
    device.server.settle()
    assert np.isfinite(device.stored()["state"]).all()


@pytest.fixture(scope="module")
def real_server(tmp_path_factory):
    with in_thread(tmp_path_factory.mktemp("real") / "cloud.db") as running:
        yield running


def test_the_c_example_gets_better_in_a_real_fleet_through_faults(library, real_server, tmp_path):
    def has_learned():
        facts = real_server.facts(phones.fleet)
        return facts["experience"] == facts["transitions"]

    build_phone(tmp_path)
    phones = Phones(real_server, tmp_path, 3)
    for _ in range(3):
        phones.live(4)
    phones.flush()
    eventually(has_learned, 120)
    phones.flush()
    assert phones.audit() == 3 * 12 * 48 and len(phones.faults) == 7
    assert min(phones.scores(library, 100)) > 12  # always sending earns 8.6, and the best is 17.6


@needs("gcc", "javac", "java")
def test_the_jvm_example_decides_restarts_and_uploads(real_server, tmp_path):
    write_notifier(tmp_path)
    include, source = Path(shutil.which("javac")).resolve().parents[1] / "include", EXAMPLES / "jvm"
    paths = [f"-I{each}" for each in (tmp_path, include, *include.glob("*/"))]
    flags = "-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", *paths
    run("gcc", *flags, source / "notifier_jni.c", "-o", tmp_path / "libnotifier.so")
    run("javac", "-J-XX:TieredStopAtLevel=1", "-d", tmp_path, *source.glob("*.java"))
    fleet = real_server.fleet()
    options = "-Xcheck:jni", f"-Djava.library.path={tmp_path}", "-cp", tmp_path
    printed = run("java", *options, "Main", real_server.url, real_server.cloud(fleet).token)
    assert "rewards counted: 48" in printed and "no known category" in printed
    assert "WARNING" not in printed
    (steps,) = stored_steps(real_server, fleet)
    assert steps["state"][:, 1].tolist() == [slot // 2 for slot in range(47)]


def test_the_first_stored_buffer_still_opens_and_uploads(library, server):
    device = Device(library, server, linear([0, 1, 0]), records=5, policy_room=0)
    device.buffer[:] = np.fromfile(ROOT / "tests/stored/flat/client.buffer", "u1")
    device.start()
    device.sync()
    assert device.stored()["reward"].tolist() == [0.5, -2] and device.stored()["ended"][-1]


def test_the_first_stored_messages_are_still_understood(library, server):
    flat = ROOT / "tests/stored/flat"
    device = Device(library, server, linear([0, 1, 0]), records=4, policy_room=400)
    device.send((flat / "upload.bin").read_bytes())
    assert device.stored()["reward"].tolist() == [0.5, -2]
    device.buffer[:] = np.fromfile(flat / "awaiting.buffer", "u1")
    device.start()
    assert device.take((flat / "reply.bin").read_bytes()) == OK
    assert (device.call("count"), device.best()) == (0, 2)
