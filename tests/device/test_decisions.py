"""Ranges, items, missing readings, and the probability that each decision logs."""

from collections import Counter

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.device import Range, Sensor
from pocketrl.learning.exploration import near
from tests.device.helpers import experience, teach

MEMORY = {"store": ":memory:"}


def test_a_range_is_learned_and_its_limits_bind(make):
    carried = []
    agent = make(actions=Range("speed", 0, 100, carried.append), **MEMORY)
    for celsius in np.random.default_rng(0).uniform(10, 40, 80):
        decision = agent.observe_once(celsius=celsius)
        agent.reward(decision, -((decision.action - 2 * celsius) ** 2))
    assert carried[-1] == decision.action and isinstance(decision.action, float)
    agent.train()
    assert agent.policy().act([[15], [35]]).ravel() == pytest.approx([30, 70], abs=6)
    assert all(10 <= agent.decide(celsius=35, allowed=(10, 20)).action <= 20 for _ in range(20))
    assert agent.decide(celsius=35, allowed=5).action == 5
    with pytest.raises(PocketError, match="No action is allowed"):
        agent.decide(celsius=35, allowed=(200, 300))


def test_several_ranges_give_their_numbers_by_name(make):
    agent = make(actions=[Range("left", -1, 1), Range("right", 0, 5)], **MEMORY)
    action = agent.decide(celsius=20, allowed={"right": (4, 9)}).action
    assert -1 <= action.left <= 1 and 4 <= action["right"] <= 5


def test_the_density_of_a_range_is_that_of_its_draws():
    rng, legal = np.random.default_rng(0), np.array([[10.0], [14.0]])
    draws = [near(np.array([[10.2], [13]]), [0.7, 0.3], legal, 0.2, 0.1, rng) for _ in range(3000)]
    # Weighted by the inverse of their density, the draws cover the range evenly.
    amounts, weights = np.array([(amount[0], 1 / density) for amount, density, _ in draws]).T
    covered = np.histogram(amounts, 4, (10, 14), weights=weights)[0] / 3000
    assert covered == pytest.approx(1, abs=0.15)


def test_an_item_that_was_never_offered_is_judged_by_its_readings(make):
    agent = make(actions=None, items=[Sensor("warmth", low=-1, high=1)], **MEMORY)
    rng = np.random.default_rng(0)
    for step, celsius in enumerate(rng.uniform(10, 40, 80)):
        items = {f"{step}/{k}": {"warmth": rng.uniform(-1, 1)} for k in range(3)}
        decision = agent.decide(celsius=celsius, items=items)
        agent.reward(decision, (25 - celsius) * items[decision.action]["warmth"])
    agent.train()
    agent.mode, items = "inference", {7: {"warmth": -0.9}, 8: {"warmth": 0.9}}
    assert [agent.decide(celsius=c, items=items).action for c in (12, 38)] == [8, 7]
    assert agent.decide(celsius=12, items=items, allowed=[7, 99]).action == 7
    assert agent.policy().act(np.array([[12, -0.9], [12, 0.9]])) == 1
    with pytest.raises(PocketError, match="Item 7 has no reading for 'warmth'"):
        agent.decide(celsius=12, items={7: {}})


def test_a_missing_reading_is_a_reading_of_its_own(make):
    agent = make(sensors=[Sensor("celsius", low=10, high=40, optional=True)], **MEMORY)
    for celsius in [25, None, 24, float("nan")] * 15:
        decision = agent.decide(celsius=celsius)
        agent.reward(decision, (decision.action == "on") == (decision.state.celsius is None))
    agent.train()
    agent.mode = "inference"
    assert [agent.decide(celsius=25).action, agent.decide().action] == ["off", "on"]


def test_an_optional_sensor_may_fail(make):
    agent = make(sensors=[Sensor("celsius", lambda: 1 / 0, low=10, high=40).or_missing()])
    assert agent.decide().state.celsius is None


@pytest.mark.parametrize("how", [{}, {"learner": "q-learning"}, {"epsilon": 0.3}])
def test_actions_come_as_often_as_their_logged_probability(make, how):
    agent = make(actions=["off", "on", "fast"], **MEMORY, **how)
    for celsius in (12, 38) * 8:
        agent.reward(agent.decide(celsius=celsius), np.random.default_rng(celsius).random())
    agent.train()
    decisions = [agent.decide(celsius=20, allowed=["off", "fast"]) for _ in range(400)]
    weighted = Counter()
    for decision in decisions:
        weighted[decision.action] += 1 / decision.probability / len(decisions)
    assert dict(weighted) == pytest.approx({"off": 1, "fast": 1}, abs=0.45)


def test_a_record_holds_all_that_is_needed_to_judge_its_decision(make, clock):
    agent = make(epsilon=1, learner="q-learning")
    teach(agent, 3)
    agent.train()
    id, *_ = decision = agent.decide(celsius=20, allowed="on")
    agent.reward(id, 2)
    agent.end_episode(celsius=21, cut_off=True)
    first, *_, last = experience(agent)
    assert (first["probability"], decision.probability) == (0.5, 1)
    assert last["legal"].tolist() == [False, True] and last["version"] > first["version"]
    assert (last["time"], last["cut"], last["simulated"]) == (clock.now, True, False)
