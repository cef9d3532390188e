import runpy
from pathlib import Path

import gymnasium
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.device import Agent, Sensor, records, sensors
from pocketrl.protocol.messages import TOKEN_PREFIX
from tests.device.helpers import BATTERY, experience

EXAMPLES = Path(__file__).parents[2] / "examples"
CORRIDOR = {"sensors": [Sensor("cell", categories=10)], "actions": ["right", "left"]}


def test_ten_days_teach_it_to_save_the_battery_and_then_it_runs_for_real(caplog):
    touched = []
    actions = {"dim": lambda: touched.append("dim"), "brighten": lambda: touched.append("up")}
    with Agent("phone", sensors=BATTERY["sensors"][::-1], actions=actions, seed=0) as agent:
        assert len(pocketrl.simulate(agent, "battery", days=10).returns) == 10
        kept = len(experience(agent))
        assert pocketrl.simulate(agent, "battery", days=40, learn=False).mean > 43.5
        assert len(experience(agent)) == kept and not touched
        agent.observe_once(battery=80, brightness=0.5)
        assert len(touched) == 1 and len(experience(agent)) == kept and not caplog.text
        with pytest.raises(PocketError, match="real decisions"):
            pocketrl.simulate(agent, "battery")
    with records.read("phone") as found:
        assert len(found.days()) == 11


@pytest.mark.parametrize("learner", ["dqn", "q-learning", "sarsa"])
def test_every_learner_solves_the_corridor(learner):
    agent = Agent("walker", **CORRIDOR, learner=learner, store=":memory:", seed=0)
    pocketrl.simulate(agent, "corridor", episodes=4)
    assert not experience(agent)["ended"].any()  # a cut-off is not an ending
    assert pocketrl.simulate(agent, "corridor", episodes=1, learn=False).mean == 2419


def test_the_apps_own_rewards_and_the_virtual_clock_are_used():
    agent = Agent(
        "phone",
        sensors=[sensors.battery, sensors.clock],
        actions=BATTERY["actions"],
        rewards=lambda state, action, after: after.clock[0] + after.clock[1] / 60,
        store=":memory:",
    )
    pocketrl.simulate(agent, "battery", days=1)
    assert experience(agent)["reward"][:4].tolist() == [0.5, 1, 1.5, 2]


def test_it_lives_in_a_users_own_environment_and_obeys_its_mask():
    class OnlyRight(gymnasium.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {"action_mask": [0, 1]}

        def step(self, action):
            assert action == 1
            return *self.env.step(action)[:4], {"action_mask": [0, 1]}

    env = OnlyRight(gymnasium.make("CartPole-v1"))
    own = [Sensor("cart", low=-3, high=3, size=2), Sensor("pole", low=-3, high=3, size=2)]
    agent = Agent("cart", sensors=own, actions=["left", "right"], store=":memory:")
    assert pocketrl.simulate(agent, env, episodes=3).decisions == len(experience(agent))


def test_a_sensor_that_the_world_lacks_is_named():
    agent = Agent("phone", sensors=[sensors.volume], actions=BATTERY["actions"], store=":memory:")
    with pytest.raises(PocketError, match="no value for sensor 'volume'"):
        pocketrl.simulate(agent, "battery")


@pytest.mark.parametrize("name", ["battery_manager", "notification_manager"])
def test_the_managers_are_short_and_run(name, monkeypatch, capsys):
    simulate = pocketrl.simulate.simulate
    monkeypatch.setattr(pocketrl, "simulate", lambda *a, **k: simulate(*a, **{**k, "days": 2}))
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["agent"].close()
    assert capsys.readouterr().out.count("in 2 episodes") == 2
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def test_the_pi_example_switches_its_fan(monkeypatch):
    commands = []
    monkeypatch.setattr("sys.argv", ["pi_fan.py", "--once"])
    monkeypatch.setattr("subprocess.run", lambda words, check: commands.append(words[-1]))
    monkeypatch.setattr(Agent, "train", lambda self, seconds: None)
    monkeypatch.setattr(Path, "read_text", lambda self: "64000\n")
    runpy.run_path(str(EXAMPLES / "pi_fan.py"))["agent"].close()
    assert commands == ["dh"]


def test_a_life_without_a_whole_episode_still_tells_its_reward():
    agent = Agent("walker", **CORRIDOR, learner="q-learning", store=":memory:")
    life = pocketrl.simulate(agent, "corridor", days=2)
    assert life.reward == experience(agent)["reward"].sum() and len(life) == 2
    assert str(life) == f"96 decisions, total reward {life.reward:.2f}; no episode ended"


def test_simulating_does_not_wait_for_an_exchange_that_waits_for_it(monkeypatch):
    cloud = f"http://{TOKEN_PREFIX}_shared_{'0' * 48}@127.0.0.1:1"
    with Agent("walker", **CORRIDOR, learner="q-learning", cloud=cloud) as agent:
        monkeypatch.setattr(agent.link, "exchange", lambda **how: pytest.fail("a deadlock"))
        with agent.link._busy:  # as when an earlier `train` gave up on a slow server
            assert pocketrl.simulate(agent, "corridor", days=0.25).decisions == 12
