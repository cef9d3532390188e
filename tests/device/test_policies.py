from dataclasses import replace

import numpy as np
import pytest

from pocketrl import PocketError, Policy
from pocketrl.device import Sensor, sensors
from pocketrl.policy import Actions, Field, Inputs, Interface
from pocketrl.policy.layers import Dense
from tests.device.helpers import habits, teach

RIGHT, WRONG = ["off", "off", "on", "on"], ["on", "on", "off", "off"]


@pytest.fixture
def file(tmp_path):
    """Write a policy that turns the fan on above 25 degrees, or below with `sign=-1`."""

    def file(sign=1, **changes):
        inputs = Inputs((Field("celsius", low=10, high=40),))
        interface = Interface(inputs, Actions(names=("on", "off")), "room")
        weights = [{"w": sign * np.float32([[1, -1]]), "b": np.zeros(2, "f4")}]
        policy = Policy(
            interface, (Dense(2),), weights, "values", training={"settings": {"gamma": 0}}
        )
        replace(policy, **changes).save(tmp_path / "policy.npz")
        return tmp_path / "policy.npz"

    return file


def test_sensors_and_actions_are_matched_by_name(make, file):
    own = [sensors.hour, Sensor("celsius", low=-50, high=99)]
    agent = make(sensors=own, policy=file(), mode="inference")
    assert [agent.decide(celsius=c).action for c in (12, 20, 30, 38)] == RIGHT


def test_a_runs_folder_stands_for_its_policy(make, file):
    agent = make(policy=file().parent, mode="inference")
    assert [agent.decide(celsius=c).action for c in (12, 20, 30, 38)] == RIGHT


def test_the_limit_is_on_what_a_file_unpacks_to(make, file):
    arrays = dict(np.load(path := file()))
    np.savez_compressed(path, **arrays, **{"0.spare": np.zeros(2**26, np.uint8)})
    with pytest.raises(PocketError, match="above the limit of 64 MiB"):
        make(policy=path)


def test_what_does_not_match_is_named(make, file):
    with pytest.raises(PocketError, match=r"policy\.npz reads celsius"):
        make(sensors=[sensors.hour], policy=file())
    with pytest.raises(PocketError, match="has the actions on, off"):
        make(actions=["stop", "go"], policy=file())


def test_it_explores_little_and_keeps_improving(make):
    contrary = make(store=":memory:")
    teach(contrary, 200, scale=-1)
    contrary.train()
    agent = make(store=":memory:", policy=contrary.policy())
    sources = [each.source for each in teach(agent, 1500)]
    assert 0.01 < sources.count("explored") / 1500 <= 0.05
    assert habits(agent) == WRONG
    for seed in range(1, 4):
        agent.train()
        teach(agent, 300, seed=seed)
    assert habits(agent) == RIGHT


def test_a_newer_file_replaces_learning_only_when_asked(make, file, caplog):
    assert habits(make(policy=file(-1))) == WRONG
    agent = make(policy=file())  # nothing was learned yet
    teach(agent, 40)
    agent.train()
    assert habits(make()) == habits(make(policy=file(-1))) == RIGHT
    assert "adopt" in caplog.text
    make().adopt(file(-1))
    assert habits(make(policy=file())) == WRONG


def test_a_bad_file_changes_nothing(make, file, tmp_path):
    agent = make(policy=file())
    (tmp_path / "cut.npz").write_bytes(file().read_bytes()[:200])
    with pytest.raises(PocketError, match=r"cut\.npz"):
        agent.adopt(tmp_path / "cut.npz")
    assert habits(agent) == RIGHT


def test_a_ppo_policy_runs_in_inference_mode(make, file):
    ppo = file(head="logits", training={"algo": "ppo"})
    agent = make(policy=ppo)
    assert agent.mode == "inference"
    assert [agent.decide(celsius=c).action for c in (12, 20, 30, 38)] == RIGHT
    with pytest.raises(PocketError, match="only run in inference mode: it comes from ppo"):
        make(policy=ppo, mode="training", learner="dqn")


@pytest.mark.parametrize("learner", ["dqn", "q-learning"])
def test_one_agents_policy_starts_another(make, tmp_path, learner):
    first = make(learner=learner)
    teach(first, 200)
    first.train()
    first.policy().save(tmp_path / "shared.npz")
    second = make("second", policy=tmp_path / "shared.npz")
    teach(second, 20)
    assert second.train().learned == 19 and habits(second) == RIGHT
