import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pocketrl import PocketError
from pocketrl.device import MissingSensor, Sensor
from tests.device.helpers import experience, habits, teach

RIGHT = ["off", "off", "on", "on"]


@pytest.mark.parametrize("learner", ["model", "dqn", "q-learning", "sarsa"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_it_learns_at_any_reward_scale_and_remembers(make, learner, scale):
    agent = make(learner=learner)
    teach(agent, 200, scale)
    assert agent.train() == (199, 0, "")
    assert habits(make(learner=learner)) == RIGHT


def test_rewards_are_summed_and_see_both_states(make):
    agent = make(
        rewards=[lambda s, a, after: after.celsius - s.celsius, lambda s, a, after: a == "on"],
        episode_end=lambda state: state["celsius"] > 30,
    )
    first, second, _ = (agent.decide(celsius=celsius) for celsius in (20, 23, 35))
    steps = experience(agent)
    assert steps["reward"].tolist() == [3 + (first.action == "on"), 12 + (second.action == "on")]
    assert steps["ended"].tolist() == [False, True]


@settings(derandomize=True, max_examples=30, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(st.integers(0, 12), max_size=40))
def test_rewards_in_any_order_count_once(make, clock, events):
    agent = make(store=":memory:", reward_wait=100, default_reward=-1)
    made, paid = 0, {}
    for turn, event in enumerate(events):
        if not 1 <= event <= made:
            made = agent.decide(celsius=10 + made / 2).id
        else:
            assert agent.reward(event, turn) == (event not in paid)
            paid.setdefault(event, turn)
    agent.end_episode(celsius=0)
    clock.now += 101
    agent.train(0)
    found = sorted((step["state"][0], step["reward"]) for step in experience(agent))
    assert found == [(9.5 + id / 2, paid.get(id, -1)) for id in range(1, made + 1)]


def test_a_reward_may_come_after_a_restart_but_not_after_its_wait(make, clock, caplog):
    early, late = (make(reward_wait=3600).decide(celsius=20) for _ in range(2))
    clock.now += 3000
    assert make(reward_wait=3600).reward(early, 1)
    clock.now += 1000
    assert not make(reward_wait=3600).reward(late, 1)
    assert "too late" in caplog.text


@pytest.mark.parametrize(
    "id, value", [(2, 1), (1, float("nan")), (1, "good"), ("one", 1), (1, 1e30)]
)
def test_a_bad_reward_is_refused_and_the_right_one_still_counts(make, id, value):
    agent = make()
    agent.decide(celsius=20)
    with pytest.raises(PocketError):
        agent.reward(id, value)
    assert agent.reward(1, np.float32(1))


@pytest.mark.parametrize("jump, said", [(86_400, "max_gap"), (-86_400, "clock went back")])
def test_a_gap_or_a_jump_is_not_learned_as_a_step(make, clock, caplog, jump, said):
    for celsius, wait in [(11, 600), (12, 600), (13, jump), (14, 600), (15, 0)]:
        agent = make(rewards=lambda *step: 1)
        agent.decide(celsius=celsius)
        clock.now += wait
    assert experience(agent)["next_state"].ravel().tolist() == [12, 13, 15]
    assert said in caplog.text


def test_the_apps_reward_outlives_a_gap(make, clock):
    agent = make()
    agent.reward(agent.decide(celsius=11), 5)
    clock.now += 86_400
    agent.decide(celsius=39)
    (step,) = experience(agent)
    assert (step["reward"], step["next_state"][0]) == (5, 11)


def test_a_failed_action_is_named_and_not_learned(make):
    agent = make(actions={"off": lambda: 1 / 0, "on": lambda: 1 / 0}, rewards=lambda *step: 1)
    with pytest.raises(PocketError, match=r"Action 'o\w+' failed with ZeroDivisionError"):
        agent.observe_once(celsius=20)
    agent.decide(celsius=21)
    assert len(experience(agent)) == 0


def test_a_failed_reward_is_named_and_stores_nothing(make):
    def comfort(state, action, after):
        return after.celcius

    agent = make(rewards=comfort)
    agent.decide(celsius=20)
    with pytest.raises(PocketError, match=r"'comfort' failed.*celcius"):
        agent.decide(celsius=21)
    assert make().decide(celsius=20).id == 2


@pytest.mark.parametrize("how", [{}, {"exploration": "random"}, {"apprentice": lambda s: "on"}])
def test_a_daily_cap_binds_exploration_too(make, clock, how):
    agent = make(allowed=lambda s: ["off", "on"] if agent.taken_today("on") < 2 else "off", **how)
    for _ in range(2):
        assert [each.action for each in teach(agent, 60)].count("on") == 2
        clock.now += 86_400
    with pytest.raises(PocketError, match="No action is allowed"):
        agent.decide(celsius=20, allowed=[])


def test_inference_neither_explores_nor_learns(make):
    agent = make()
    teach(agent, 60)
    agent.train()
    agent.mode = "inference"
    before = agent.policy().weights
    assert {each.source for each in teach(agent, 60)} == {"best"}
    assert agent.train().skipped == "inference mode"
    np.testing.assert_equal(agent.policy().weights, before)


def test_an_apprentice_follows_the_rule_and_then_takes_over_where_it_left_off(make):
    agent = make(apprentice=lambda s: "on" if s.celsius > 25 else "off", apprentice_steps=100)
    assert {each.source for each in teach(agent, 120, scale=-1)} == {"rule"}
    agent.train()
    # Every step that it saw paid -1, so an untaught learner would prefer what it never saw.
    assert habits(agent) == RIGHT
    assert "rule" not in {each.source for each in teach(agent, 20)}


@pytest.mark.parametrize("learner, rounds", [("model", 5), ("dqn", 12)])
def test_an_apprentice_outgrows_a_bad_rule(make, learner, rounds):
    agent = make(store=":memory:", learner=learner, apprentice=lambda s: "on", apprentice_steps=50)
    for seed in range(rounds):
        teach(agent, 50, seed=seed)
        agent.train()
    assert habits(agent) == RIGHT


def test_training_waits_for_the_charger_and_resumes_after_a_restart(make):
    agent = make(train_on_battery=False)
    teach(agent, 150)
    agent.push(charging=False)
    assert agent.train() == (0, 149, "on battery")
    agent.push(charging=True)
    assert agent.train(0) == (0, 149, "")
    part = agent.train(0.02)
    assert part.learned + make().train().learned == 149


class Tally:
    """A user's learner, which prefers whichever action has paid more in all."""

    def start(self, interface, rng):
        self.totals = np.zeros(interface.actions.outputs)

    def values(self, state):
        return self.totals

    def learn(self, replay, fresh, rng):
        np.add.at(self.totals, fresh["action"], fresh["reward"])

    def save(self):
        return {"totals": self.totals}

    def load(self, arrays):
        self.totals = arrays["totals"]


def test_a_users_learner_sees_each_step_once(make):
    for _ in range(3):
        agent = make(learner=Tally(), exploration=lambda situation, rng: 1)
        for _ in range(10):
            agent.reward(agent.decide(celsius=20), 2)
        agent.train()
    assert agent.learner_state.learner.own.totals.tolist() == [0, 2 * 29]


def test_run_keeps_going_through_a_faulty_sensor(make, caplog):
    readings, acted = iter([20, float("nan"), *[30] * 10_000]), []

    def act():
        acted.append(agent.learner_state.learner.seen)
        if acted[-1]:
            agent.stop()

    sensor = Sensor("celsius", lambda: next(readings), low=10, high=40)
    agent = make(sensors=[sensor], actions={"off": act, "on": act}, rewards=lambda *step: 1)
    agent.run(observe_every=0.01, train_every=0.03, seconds=20)
    assert acted[-1] and "'celsius' gave nan" in caplog.text
    with pytest.raises(MissingSensor):
        make("other").run(seconds=20)


def test_an_app_that_runs_for_less_than_train_every_still_learns(make, monkeypatch):
    agent = make(sensors=[Sensor("celsius", lambda: 20, low=10, high=40)], learner="dqn")
    teach(agent, 5)
    train = agent.train
    monkeypatch.setattr(agent, "train", lambda seconds: (train(), agent.stop())[0])
    agent.run(observe_every=600, train_every=7200, seconds=20)
    assert agent.learner_state.learner.seen == 5


@pytest.mark.parametrize("id", [np.int64(7), ("film", (7, 1)), 7, "7"])
def test_a_reward_function_is_given_the_items_own_id(make, id):
    size = [Sensor("size", low=0, high=1)]
    agent = make(actions=None, items=size, rewards=lambda state, item, after: {id: 1}[item])
    for _ in range(2):
        agent.decide(celsius=20, items={id: {"size": 1}})
    assert experience(agent)["reward"].tolist() == [1]


def test_threads_may_decide_and_reward_while_it_trains(make):
    agent = make(store=":memory:")
    threads = [threading.Thread(target=teach, args=(agent, 60)) for _ in range(3)]
    learned = 0
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        learned += agent.train().learned
        threads[0].join(0.005)
    assert learned + agent.train().learned == len(experience(agent)) == 179


@pytest.mark.parametrize(
    "changes, said",
    [
        ({"actions": ["on"]}, "different names"),
        ({"actions": {"off": None, "on": 3}}, "without calling it"),
        ({"sensors": ["battery"]}, "not a sensor"),
        ({"learner": "dqm"}, "Did you mean 'dqn'"),
        ({"learner": object()}, "not a learner"),
        ({"learning_rat": 0.1}, "Did you mean 'learning_rate'"),
        ({"gamma": 2}, "gamma must be a number from 0 to 1"),
        ({"epsilon": {100: 0.5}}, "step 0"),
        ({"mode": "train"}, "Did you mean 'training'"),
        ({"name": "../fan"}, "cannot name an agent"),
    ],
)
def test_a_bad_argument_is_named(make, changes, said):
    with pytest.raises(PocketError, match=said):
        make(**changes)


def test_a_device_loads_only_numpy_and_the_standard_library():
    program = """
import sys
before = set(sys.modules)
from pocketrl.device import Agent, sensors
Agent("a", sensors=[sensors.hour], actions=["x", "y"]).observe_once()
loaded = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
print(*sorted(name for name in loaded if "cython" not in name and "stdlib" not in name))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"numpy",
        b"pocketrl",
    ]
