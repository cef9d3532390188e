from dataclasses import replace

import numpy as np
import pytest

from pocketrl import PocketError, Policy
from pocketrl.device import Range, Sensor, sensors
from pocketrl.policy import Actions, Field, Inputs, Interface, Network
from pocketrl.policy.layers import Dense
from pocketrl.policy.recurrent import GRU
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
    contrary = make(store=":memory:", learner="dqn")
    teach(contrary, 200, scale=-1)
    contrary.train()
    agent = make(store=":memory:", policy=contrary.policy(), learner="dqn")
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


@pytest.mark.parametrize("learner", ["model", "dqn", "q-learning"])
def test_one_agents_policy_starts_another(make, tmp_path, learner):
    first = make(learner=learner)
    teach(first, 200)
    first.train()
    first.policy().save(tmp_path / "shared.npz")
    second = make("second", policy=tmp_path / "shared.npz")
    teach(second, 20)
    assert second.train().learned == 19 and habits(second) == RIGHT


def test_a_continuous_policy_runs_and_is_improved_when_asked(make, tmp_path):
    inputs = Inputs((Field("celsius", low=10, high=40),))
    speed = Actions("continuous", shape=(1,), low=(0,), high=(100,))
    weights = [{"w": np.zeros((1, 1), "f4"), "b": np.float32([-0.5])}]
    layers, log_std = (Dense(1, "tanh"),), np.zeros(1, "f4")
    sac = Policy(
        Interface(inputs, speed), layers, weights, log_std=log_std, training={"algo": "sac"}
    )
    agent = make(actions=Range("speed", 0, 100), policy=sac, store=":memory:")
    assert agent.mode == "inference"
    assert agent.decide(celsius=20).action == pytest.approx(sac.act([20]).item())
    agent.mode = "training"
    for step in range(160):
        decision = agent.decide(celsius=20 + step % 2)
        agent.reward(decision, -((decision.action - 60) ** 2))
        agent.train()
    assert agent.policy().act([20]).item() == pytest.approx(60, abs=10)


def test_a_policy_with_a_memory_keeps_it_across_restarts_until_an_ending(make):
    inputs, layers = Inputs((Field("celsius", low=10, high=40),)), (GRU(8), Dense(1))
    speed = Actions("continuous", ("speed",), shape=(1,), low=(-9,), high=(9,))
    weights = Network(inputs, layers).init(np.random.default_rng(0))
    policy = Policy(Interface(inputs, speed), layers, weights, log_std=np.zeros(1, "f4"))
    own = {"actions": Range("speed", -9, 9), "policy": policy, "mode": "inference"}
    wanted = [policy.act([celsius]).item() for celsius in (12, 38, 12)]
    assert [make(**own).decide(celsius=c).action for c in (12, 38, 12)] == pytest.approx(wanted)
    make(**own).end_episode(celsius=20)
    assert make(**own).decide(celsius=12).action == pytest.approx(wanted[0]) != wanted[2]
