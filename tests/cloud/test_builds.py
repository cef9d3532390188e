"""Fleets with the other kinds of decision, and with an app's builds side by side."""

import json

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.cloud.builds import widened
from pocketrl.device import Range, Sensor
from pocketrl.learning.layout import Layout
from pocketrl.policy import Actions, Field, Inputs, Interface
from tests.cloud.test_own import FAN, SMALL

MOOD = Sensor("mood", low=-1, high=1)


def teach(agents, rounds, step):
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        for agent in agents:
            for _ in range(10):
                step(agent, rng)
            agent.train()


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_a_fleet_learns_a_range(service, mode):
    def step(agent, rng):
        decision = agent.decide(mood=(mood := rng.uniform(-1, 1)))
        agent.reward(decision, -((decision.action - 20 - 2 * mood) ** 2))
        agent.end_episode(mood=mood)

    fleet, options = service.fleet(mode), {"sensors": [MOOD], "actions": Range("set_point", 16, 24)}
    teach([service.agent(fleet, seed=k, hidden=(16,), **options) for k in range(3)], 3, step)
    with service.agent(fleet, **options) as newcomer:
        newcomer.train()
        newcomer.mode = "inference"
        chosen = [newcomer.decide(mood=mood).action for mood in (-0.8, 0.8)]
    assert chosen == pytest.approx([18.4, 21.6], abs=0.8)


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_a_fleet_learns_items_with_a_reading_that_is_missing_now_and_then(service, mode):
    def step(agent, rng):
        offer = {k: {"tone": rng.uniform(-1, 1)} for k in range(3)}
        mood = rng.uniform(-1, 1) if rng.random() < 0.8 else None
        decision = agent.decide(mood=mood, items=offer)
        agent.reward(decision, offer[decision.action]["tone"])
        agent.end_episode(mood=mood)

    fleet, tone = service.fleet(mode), Sensor("tone", low=-1, high=1)
    options = {"sensors": [Sensor("mood", low=-1, high=1, optional=True)], "items": [tone]}
    teach([service.agent(fleet, seed=k, hidden=(16,), **options) for k in range(3)], 2, step)
    with service.agent(fleet, **options) as newcomer:
        newcomer.train()
        newcomer.mode = "inference"
        offer = {"dull": {"tone": -0.8}, "bright": {"tone": 0.8}, "plain": {"tone": 0}}
        assert [newcomer.decide(mood=mood, items=offer).action for mood in (0.5, None)] == [
            "bright"
        ] * 2


@pytest.mark.parametrize(
    ("mode", "learner"),
    [("shared", SMALL), ("federated", SMALL), ("shared", {"learner": "q-learning", "bins": 3})],
)
def test_old_and_new_builds_share_a_fleet(service, mode, learner, tmp_path):
    """The update adds a sensor and an action, widens a range, and reorders the rest."""
    damp, celsius = Sensor("damp", categories=2), Sensor("celsius", low=10, high=55)
    update = {"sensors": [damp, celsius], "actions": ["dry", "on", "off"], **learner}

    def step(agent, rng):
        readings = {"celsius": rng.choice([11, 39])}
        readings |= {"damp": rng.integers(2)} if "dry" in agent.interface.actions.names else {}
        best = "dry" if readings.get("damp") else "on" if readings["celsius"] > 25 else "off"
        decision = agent.decide(readings)
        agent.reward(decision, float(decision.action == best))
        agent.end_episode(readings)

    def choices(agent, **more):
        agent.train()
        agent.mode = "inference"
        chosen = [agent.decide(celsius=each, **more).action for each in (11, 39)]
        agent.mode = "training"
        return chosen

    fleet = service.fleet(mode)
    clouds = [service.cloud(fleet) for _ in range(3)]
    agents = [
        service.agent(fleet, cloud=cloud, store=tmp_path / f"{k}.db", seed=k, **FAN, **learner)
        for k, cloud in enumerate(clouds)
    ]
    teach(agents, 4, step)
    agents[0].link.hint(online=False)  # these steps wait through the update
    teach(agents[:1], 1, step)
    for k in range(2):
        agents[k] = service.agent(fleet, cloud=clouds[k], store=tmp_path / f"{k}.db", **update)
        assert choices(agents[k], damp=0) == ["off", "on"]
    teach(agents, 16, step)
    with service.agent(fleet, **update) as new, service.agent(fleet, **FAN) as old:
        assert choices(new, damp=1) == ["dry", "dry"]
        assert choices(new, damp=0) == choices(old) == ["off", "on"]
    if mode == "shared":  # which a device of the first release still gets in the form it knows
        assert service.facts(fleet)["transitions"] == 610
        reply = service("/v1/model", None, {"Authorization": f"Bearer {clouds[2].token}"})
        first = service.service.promoted(service.service.caller(clouds[2].token)).as_first
        assert json.loads(reply.body)["version"] == first.version
        assert [first.values(np.float32([each])).argmax() for each in (11, 39)] == [0, 1]


def layout(*fields, actions=("a", "b"), **labels):
    return Layout(Interface(Inputs(fields), Actions(names=actions)), labels)


def test_named_categories_are_matched_by_name_and_another_app_is_refused():
    first = layout(Field("room", categories=2), room=["hall", "attic"])
    second = layout(Field("room", categories=2), room=["cellar", "hall"])
    assert widened(first, second) == layout(
        Field("room", categories=3), room=["hall", "attic", "cellar"]
    )
    for other, words in (
        (layout(Field("room", (3,))), "has 1 values"),
        (layout(Field("room", categories=2), actions=("x", "y")), "actions a, b, and this device"),
    ):
        with pytest.raises(PocketError, match=words):
            widened(first, other)
