"""An app changes its sensors and actions, and what was learned stays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.device import Sensor, records
from pocketrl.learning.adapting import adapt
from pocketrl.learning.layout import Layout, Translation
from pocketrl.policy import Actions, Field, Inputs, Interface, Network, Policy
from pocketrl.policy.layers import Dense, Dueling, Standardize
from tests.device.helpers import experience, teach

CELSIUS, GUEST = Sensor("celsius", low=10, high=40), Sensor("guest", categories=["no", "yes"])
UPDATED = {
    "sensors": [GUEST, Sensor("celsius", low=-20, high=60)],
    "actions": ["fast", "on", "off"],
}


def choices(agent, **more):
    agent.mode = "inference"
    chosen = [agent.decide(celsius=celsius, **more).action for celsius in (12, 38)]
    agent.mode = "training"
    return chosen


@pytest.mark.parametrize("learner", ["model", "dqn", "q-learning"])
def test_what_was_learned_stays_and_the_new_parts_get_used(make, learner):
    agent = make(learner=learner)
    teach(agent, 100)
    agent.train()
    agent = make(**UPDATED)
    assert choices(agent, guest="no") == ["off", "on"]
    rng = np.random.default_rng(0)
    for step in range(260):
        decision = agent.decide(celsius=rng.choice([12, 38]), guest=rng.choice(["no", "yes"]))
        state = decision.state
        wanted = "fast" if state.guest == "yes" else "on" if state.celsius > 25 else "off"
        agent.reward(decision, decision.action == wanted)
        if step % 20 == 19:
            agent.train()
    assert choices(agent, guest="yes") == ["fast", "fast"]
    assert choices(agent, guest="no") == ["off", "on"]


def test_nothing_is_lost_when_an_update_is_taken_back(make):
    both = {"sensors": [CELSIUS, GUEST], "actions": ["off", "on", "fast"], "epsilon": 1}
    agent = make(**both)
    waiting = agent.decide(celsius=20, guest="yes", allowed="fast")
    for _ in range(20):
        agent.reward(agent.decide(celsius=30, guest="yes"), 1)
    before, agent = experience(agent), make()
    assert len(experience(agent)) == (before["action"] < 2).sum()
    assert agent.reward(waiting, 5)
    after = experience(make(**both))
    assert after[:-1].tobytes() == before.tobytes()
    assert (after[-1]["state"].tolist(), after[-1]["action"]) == ([20, 1], 2)


def test_categories_are_known_by_their_names(make):
    make(sensors=[GUEST]).decide(guest="yes")
    agent = make(sensors=[Sensor("guest", categories=["maybe", "yes", "no"][::-1])])
    agent.reward(1, 1)
    agent.reward(agent.decide(guest="maybe"), 1)
    agent.end_episode(guest="no")
    assert experience(agent)["state"].ravel().tolist() == [1, 2]
    with records.read("fan") as found:
        header, rows = found.decisions()
        assert [row[header.index("guest")] for row in rows] == ["yes", "maybe"]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.booleans(), st.booleans(), st.permutations(range(3)), st.permutations("abcd"))
def test_a_rebuilt_network_gives_the_same_values(standardized, dueling, order, names):
    rng = np.random.default_rng(0)
    old = Inputs((Field("x", (2,), 0, 5), Field("k", categories=2)))
    layers = (Standardize(),) * standardized + (Dense(8, "tanh"), Dense(3 + dueling))
    layers += (Dueling(),) * dueling
    shapes = Network(old, layers).weight_shapes()
    weights = [{k: rng.normal(size=s).astype("f4") for k, s in each.items()} for each in shapes]
    policy = Policy(Interface(old, Actions(names=tuple("abc"))), layers, weights, "values")
    fields = Field("x", (2,), -7, 9), Field("k", categories=3), Field("new", low=0, high=1)
    layout = Layout(Interface(Inputs(tuple(fields[k] for k in order)), Actions(names=tuple(names))))
    raw = np.float32([[1, 4, 0], [5, 0, 1]])
    rebuilt, moved = adapt(policy, layout), Translation(Layout.of(policy), layout).state(raw)
    values = rebuilt.network(np, rebuilt.weights, moved)[:, [names.index(name) for name in "abc"]]
    np.testing.assert_allclose(values, policy.network(np, weights, raw), atol=1e-4)
