"""Stores of version 2. The fan's has an app's update behind it. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from pocketrl.device import Agent, Range, Sensor, records
from pocketrl.device.logs import open_log
from tests.stored.test_released_formats import open_client

STORED = Path(__file__).parent
ROOM = Sensor("room", low=10, high=30)


def test_an_agent_carries_on(tmp_path):
    store = shutil.copy(STORED / "v2" / "agent.db", tmp_path)
    assert len(open_log(store).records) == 79
    own = [Sensor("room", categories=["hall", "study"]), Sensor("celsius", low=10, high=40)]
    with Agent("fan", store=store, sensors=own, actions=["off", "on"]) as fan:
        assert fan.policy().act([[0, 15], [1, 35]]).tolist() == [0, 1]
        decision = fan.decide(room="hall", celsius=38)
        assert (decision.id, decision.action) == (81, "on")


def test_a_store_of_the_release_is_read_without_being_changed(tmp_path):
    store = Path(shutil.copy(STORED / "v1" / "agent.db", tmp_path))
    with records.read(store) as found:
        assert found.status()["learner"] == "dqn" and sum(day[1] for day in found.days()) == 200
        assert found.policy().act([[15], [35]]).tolist() == [0, 1]
    assert len(open_log(store).records) == 199
    assert store.read_bytes() == (STORED / "v1" / "agent.db").read_bytes()


def test_an_agent_with_a_range_carries_on(tmp_path):
    store, actions = shutil.copy(STORED / "v2" / "range.db", tmp_path), Range("set_point", 16, 24)
    with Agent("heater", store=store, sensors=[ROOM], actions=actions, hidden=(8,)) as heater:
        assert heater.policy().act([20]) == pytest.approx([22.03], abs=0.01)
        assert heater.decide(room=20).id == 61


def test_an_agent_with_items_carries_on(tmp_path):
    store, size = shutil.copy(STORED / "v2" / "items.db", tmp_path), Sensor("size", low=0, high=1)
    assert len(open_log(store).offers) == 59
    with Agent("picker", store=store, sensors=[ROOM], items=[size], hidden=(8,)) as picker:
        assert picker.policy().act([[20, 0.1], [20, 0.9]]) == 1
        assert picker.decide(room=20, items={"only": {"size": 0.5}}).id == 61


def test_a_client_keeps_its_table_and_its_outbox(tmp_path):
    shutil.copy(STORED / "v2" / "client.db", tmp_path)
    with open_client(tmp_path) as client:
        assert (client.best(1), client.status.waiting) == (1, 3)
