"""Faults that were once here, each with its whole kind."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.device import Sensor
from tests.device.helpers import experience

YEAR = 365 * 86_400


def test_async_functions_are_run(make):
    done = []

    async def act():
        await asyncio.sleep(0)
        done.append(1)

    async def read():
        return 20

    async def never(state):
        return False

    own = [Sensor("celsius", read, low=10, high=40)]
    agent = make(sensors=own, actions={"off": act, "on": act}, episode_end=never)
    agent.reward(agent.observe_once(), 1)
    asyncio.run(agent.observe_once_async())
    assert len(done) == 2 and experience(agent)["ended"].tolist() == [False]


def test_an_action_that_did_not_run_is_no_step(make):
    async def act():
        pass

    def generator():
        yield

    async def within_a_loop():
        agent.observe_once(celsius=20, allowed="on")

    agent = make(actions={"off": generator, "on": act}, rewards=lambda *step: 1)
    with pytest.raises(PocketError, match="observe_once_async"):
        asyncio.run(within_a_loop())
    with pytest.raises(PocketError, match="generator"):
        agent.observe_once(celsius=20, allowed="off")
    agent.decide(celsius=20)
    assert not len(experience(agent))


def test_the_pause_that_an_action_causes_is_part_of_its_step(make, clock):
    agent = make(store=":memory:", rewards=lambda *step: 1, epsilon=1)
    for action in (["off"] * 20 + ["on"]) * 4:
        agent.decide(celsius=20, allowed=action)
        clock.now += 600 if action == "on" else 10
    agent.decide(celsius=20, allowed="off")
    clock.now += 600  # which is a gap after this action
    agent.decide(celsius=20)
    assert np.bincount(experience(agent)["action"]).tolist() == [80, 4]


@pytest.mark.parametrize("wrong", [-YEAR, -1_800_000_000, -7200, YEAR])
@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_is_wrong_for_one_call_ends_no_wait(make, clock, wrong, restart):
    agent = make(reward_wait=3600)
    first = agent.decide(celsius=20)
    clock.now += wrong
    second = agent.decide(celsius=20)
    clock.now += 60 - wrong
    agent = make(reward_wait=3600) if restart else agent
    third = agent.decide(celsius=20)
    assert agent.reward(first, 1) and agent.reward(second, 1)
    clock.now += 3601
    assert not agent.reward(third, 1)


def test_a_long_absence_still_ends_waits(make, clock):
    agent = make(reward_wait=3600)
    first = agent.decide(celsius=20)
    clock.now += YEAR
    agent.decide(celsius=20)
    assert not agent.reward(first, 1)


@pytest.mark.parametrize("learner", ["model", "dqn", "q-learning"])
def test_an_exported_policy_avoids_what_was_forbidden(make, learner):
    own = [Sensor("room", categories=["hall", "nursery"])]
    rule = {"allowed": lambda state: ["off", "on"] if state.room == "hall" else ["off"]}
    agent = make(sensors=own, learner=learner, store=":memory:", **rule)
    for room in ["hall", "nursery"] * 40:
        decision = agent.decide(room=room)
        agent.reward(decision, 1 if decision.action == "on" else -1)
    agent.train()
    assert agent.policy().act([[0], [1]]).tolist() == [1, 0]
    onnx = pytest.importorskip("onnx")
    from pocketrl.export.onnx import onnx_model

    model = onnx.load_from_string(onnx_model(agent.policy()))
    assert [each.name for each in model.graph.input] == ["observation", "mask"]
    facts = {each.key: json.loads(each.value) for each in model.metadata_props}
    assert facts["labels"] == {"room": ["hall", "nursery"]}


def test_a_device_uses_no_sql_that_is_newer_than_sqlite_3_34():
    for file in Path(pocketrl.device.__file__).parent.rglob("*.py"):
        assert not re.search(
            r"RETURNING|ON CONFLICT DO|DROP COLUMN|->>|\) STRICT", file.read_text()
        )


def test_simulating_without_the_worlds_says_what_is_needed():
    program = """
import sys
sys.modules["gymnasium"] = None
import pocketrl
try:
    pocketrl.simulate(None, "battery")
except pocketrl.PocketError as error:
    print(error)
"""
    assert b"needs the full pocketrl" in subprocess.check_output([sys.executable, "-c", program])
