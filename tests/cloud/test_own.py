"""Each device stays its own, and none decides for the others."""

import gymnasium
import numpy as np
import pytest

import pocketrl
from pocketrl.device import Agent, Sensor, records
from tests.cloud import lives
from tests.cloud.lives import CLICKS, Clicks, Life, side_by_side

FAN = {"sensors": [Sensor("celsius", low=10, high=40)], "actions": ["off", "on"]}
SMALL = {"learner": "dqn", "hidden": (8,), "gamma": 0}


class Fan(gymnasium.Env):
    """The fan should be on when it is hot, or for an `opposite` user when it is cold."""

    slots = 24

    def __init__(self, opposite=False):
        self.opposite = opposite

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_hot = self.np_random.random() < 0.5
        return 15 + 20 * self.is_hot, {}

    def step(self, action):
        reward = float((action == self.is_hot) != self.opposite)
        return self.reset()[0], reward, True, False, {}


def choices(policy):
    return policy.act([[15], [35]]).tolist()


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_a_user_who_wants_the_opposite_gets_it_and_the_others_keep_theirs(service, mode):
    fleet, service.eager = service.fleet(mode), False
    own = [Life(service.agent(fleet, seed=k, **FAN, **SMALL), Fan(k == 4), k) for k in range(5)]
    side_by_side(service, own, days=5, syncs=2)
    assert [choices(life.agent.policy()) for life in own] == [[0, 1]] * 4 + [[1, 0]]
    assert own[4].mean(1) > 0.7 and own[0].agent.train().skipped == "the cloud trains"
    assert len(service.service.planner.fleets.popitem()[1].model.left_out) == 1


def test_a_newcomer_leaves_a_promoted_version_that_does_not_keep_its_promise(service, tmp_path):
    lives.clicks_policy().save(tmp_path / "policy.npz")
    fleet = service.fleet(policy=tmp_path / "policy.npz")
    own = [Life(service.agent(fleet, seed=k, **CLICKS), Clicks(k == 1), k) for k in range(2)]
    service.fleets.hold(fleet)
    side_by_side(service, own, days=4, syncs=1)
    latest = [life.agent.store.decision(48).release for life in own]
    assert latest == [1, 0]


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_a_veteran_does_not_revert_to_the_file_that_its_fleet_was_made_from(
    service, mode, tmp_path
):
    with Agent("fan", store=":memory:", seed=0, **FAN, **SMALL) as maker:
        side_by_side(None, [Life(maker, Fan(), 0)], days=3, syncs=2)
        maker.policy().save(file := tmp_path / "policy.npz")
    options = {**FAN, "learner": "dqn", "learning_rate": 0.02, "policy": file, "seed": 0}
    with Agent("fan", store=tmp_path / "fan.db", **options) as alone:
        side_by_side(None, [Life(alone, Fan(opposite=True), 0)], days=10, syncs=1)
        assert (learned := choices(alone.policy())) != [0, 1]
    fleet = service.fleet(mode, policy=file)
    with service.agent(fleet, store=tmp_path / "fan.db", **options) as veteran:
        for _ in range(2):
            veteran.train()
            assert veteran.link.following and choices(veteran.policy()) == learned
    with service.agent(fleet, **FAN) as newcomer:
        newcomer.train()
        assert choices(newcomer.policy()) == [0, 1]


@pytest.mark.parametrize(
    ("mode", "learner"),
    [("shared", SMALL), ("federated", SMALL), ("shared", {"learner": "q-learning"})],
)
def test_six_rewards_that_are_a_thousand_times_too_large_flip_nothing(service, mode, learner):
    fleet, service.eager = service.fleet(mode), False
    own = [Life(service.agent(fleet, seed=k, **FAN, **learner), Fan(), k) for k in range(4)]
    side_by_side(service, own, days=2, syncs=3)
    assert choices(service.fleets.policy(fleet)) == [0, 1]
    faulty = own[0].agent
    for _ in range(6):
        faulty.reward(faulty.decide(celsius=35, allowed="off"), 1000)
        faulty.end_episode(celsius=35)
    for _ in range(3):
        side_by_side(service, own, days=1 / 3, syncs=3)
        assert choices(service.fleets.policy(fleet)) == [0, 1]


@pytest.mark.parametrize("learner", ["model", "q-learning"])
def test_the_wild_rewards_of_a_fleets_very_first_device_are_bounded_afterwards(service, learner):
    fleet, service.eager = service.fleet(), False
    agents = [service.agent(fleet, seed=k, **FAN, learner=learner, epsilon=1) for k in range(4)]
    own = [Life(agent, Fan(), k) for k, agent in enumerate(agents)]
    for _ in range(3):
        agents[0].reward(agents[0].decide(celsius=35, allowed="off"), 1000)
        agents[0].end_episode(celsius=35)
    agents[0].train()
    service.settle()
    side_by_side(service, own, days=1, syncs=2)
    assert choices(service.fleets.policy(fleet)) == [0, 1]


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_only_a_rehearsal_with_the_link_set_up_is_uploaded(service, mode, tmp_path):
    options = {"sensors": [Sensor("cell", categories=10)], "actions": ["left", "right"], **SMALL}
    fleet, store = service.fleet(mode), tmp_path / "walker.db"
    cloud = service.cloud(fleet)

    def simulate(agent):
        with agent:
            return pocketrl.simulate(agent, "corridor", days=0.25).decisions

    simulate(Agent("device", store=store, **options))
    rehearsed = simulate(service.agent(fleet, cloud=cloud, store=store, **options))
    simulate(Agent("device", store=store, **options))
    with service.agent(fleet, cloud=cloud, store=store, **options) as agent:
        agent.reward(agent.decide(cell=0), 1)
        agent.end_episode(cell=1)
        agent.train()
    assert service.facts(fleet)["transitions"] == rehearsed + 1


def test_the_fleets_version_outlasts_a_restart_and_is_what_the_store_exports(service, tmp_path):
    fleet, store = service.fleet(), tmp_path / "fan.db"
    side_by_side(service, [Life(service.agent(fleet, **FAN, **SMALL, seed=0), Fan(), 0)], 3, 2)
    with service.agent(fleet, store=store, **FAN, learner="q-learning") as agent:
        agent.train()
    with service.agent(fleet, store=store, mode="inference", **FAN) as agent:
        assert [agent.decide(celsius=each).action for each in (15, 35)] == ["off", "on"]
    with records.read(store) as stored:
        assert choices(stored.policy()) == [0, 1]


def test_an_apprentice_in_a_fleet_comes_to_an_end(service):
    options = {**FAN, **SMALL, "apprentice": lambda state: "off", "apprentice_steps": 20}
    with service.agent(service.fleet(), **options) as agent:
        side_by_side(service, [Life(agent, Fan(), 0)], days=2, syncs=2)
        assert np.all([agent.decide(celsius=35).source != "rule" for _ in range(3)])
