"""A store of version 2, with a model and an app's update behind it. Never regenerate it."""

import shutil
from pathlib import Path

from pocketrl.device import Agent, Sensor, records
from pocketrl.device.logs import open_log

STORED = Path(__file__).parent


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
