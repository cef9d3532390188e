"""Learning on from a policy file: a little experience must not undo it."""

import numpy as np
import pytest

import pocketrl
from pocketrl import Policy
from pocketrl.device import Agent, Sensor, sensors
from pocketrl.learning import DQN, QLearning
from pocketrl.learning.anchor import EVEN_AT
from pocketrl.learning.dyna import Dyna
from pocketrl.learning.tabular import FILE_TRIES
from pocketrl.policy.layers import Dense
from tests.cloud.servers import in_thread
from tests.learning.test_learners import ROOMS, steps, trained

NOTIFIER = {
    "sensors": [
        *(sensors.battery, sensors.hour, sensors.minute, sensors.locked, sensors.low_power),
        Sensor("read_ratio", low=0, high=1),
    ],
    "actions": ["send", "hold"],
    "store": ":memory:",
    "learner": "dqn",
}


def live(days, seed, **options):
    with Agent("notifier", seed=seed, **NOTIFIER, **options) as agent:
        pocketrl.simulate(agent, "notifications", days=days, seed=seed)
        return agent.policy()


def returns(policies):
    results = pocketrl.evaluate("notifications", policies, episodes=200, seed=10_000)
    return np.array([result["return"] for result in results])


def stays(*rewards):
    """Steps that stay in room 0, each an episode of its own."""
    return steps([(0, 0, reward, 0, (1, 1), True) for reward in rewards])


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    file = tmp_path_factory.mktemp("shipped") / "policy.npz"
    live(40, seed=3).save(file)
    return file


@pytest.fixture
def promising():
    """A policy that promises 1 for staying and 0 for going."""
    weights = [{"w": np.zeros((2, 2), "f4"), "b": np.float32([1, 0])}]
    return Policy(ROOMS, (Dense(2),), weights, "values")


def test_two_days_alone_do_not_spoil_a_good_policy(shipped):
    before, *after = returns(
        [Policy.load(shipped), *(live(2, k, policy=shipped) for k in range(4))]
    )
    # The optimum is 17.6. With nothing to hold it, the policy falls to between 8 and 13.
    assert before > 15 and min(after) > before - 1


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_nor_do_they_in_a_fleet(shipped, mode, tmp_path):
    with in_thread(tmp_path / "cloud.db") as server:
        fleet = server.fleet(mode, policy=shipped)
        policies = [live(2, k, cloud=server.cloud(fleet)) for k in range(4)]
    before, *after = returns([Policy.load(shipped), *policies])
    assert min(after) > before - 1


@pytest.mark.parametrize(
    ("mean", "count", "disproved"), [(1, 400, 0), (5, 400, 0), (0.5, 16, 0), (0.5, 400, 1)]
)
def test_only_a_shortfall_beyond_chance_frees_learning(promising, mean, count, disproved):
    # Rewards lie 2 either side of the mean, so two standard errors are 1 at 16 steps, 0.2 at 400.
    dqn = trained(DQN(origin=promising), stays(*[mean - 2, mean + 2] * (count // 2)), 1)
    assert (dqn.anchor.firmness(count) == 0) == disproved


@pytest.mark.parametrize(("reward", "count", "disproved"), [(0.9, 50, 0), (3, 2, 0), (3, 50, 1)])
def test_so_does_another_action_that_keeps_paying_more(promising, reward, count, disproved):
    goes = steps([(0, 1, reward, 0, (1, 1), True)] * count)
    dqn = trained(DQN(origin=promising), np.concatenate([stays(*[1] * 100), goes]), 1)
    assert dqn.anchor.disproved == disproved


def test_a_disproved_file_no_longer_holds_the_weights_back():
    weights = [{"w": np.float32([[3, 0], [-3, 0]]), "b": np.zeros(2, "f4")}]
    backwards = Policy(ROOMS, (Dense(2),), weights, "values")
    truth = steps([(0, 0, -1, 0, (1, 1), True), (1, 0, 1, 1, (1, 1), True)] * 100)

    dqn = trained(DQN(origin=backwards, learning_rate=0.02), truth, 300)

    # Decay towards the file would leave both values with the wrong sign.
    values = [dqn.values(np.float32([room]))[0] for room in (0, 1)]
    assert values == pytest.approx([-1, 1], abs=0.1)


def test_what_made_up_a_shortfall_is_kept(promising):
    dqn = trained(DQN(origin=promising), stays(*[0] * 20), 5)
    learned = dqn.averaged.copy()
    dqn.anchor.review(stays(*[2] * 100), learned)
    assert not dqn.anchor.disproved and (dqn.anchor.weights == learned).all()


def test_the_anchor_follows_a_fleet_as_its_experience_doubles_and_is_saved(promising):
    dqn, followed = trained(DQN(origin=promising), stays(), 0), []
    for experience in (10, 20, 20 + EVEN_AT, 2 * EVEN_AT):
        dqn.anchor.follow(np.full(dqn.net.size, experience), experience)
        saved, dqn = dqn.save(), trained(DQN(origin=promising), stays(), 0)
        dqn.load(saved)
        followed.append(dqn.anchor.weights[0])
    assert followed == [10, 10, 20 + EVEN_AT, 20 + EVEN_AT]


def test_a_learner_saved_without_an_anchor_keeps_what_it_knows(promising):
    saved = trained(DQN(origin=promising), stays(*[0] * 20), 5).save()
    dqn = trained(DQN(origin=promising), stays(), 0)
    dqn.load({name: saved[name] for name in ("weights", "tries", "counters")})
    assert (dqn.anchor.weights == saved["weights"][2]).all()


@pytest.mark.parametrize("tries", [1, FILE_TRIES // 2, FILE_TRIES, 2 * FILE_TRIES])
def test_real_tries_replace_a_tables_value_by_degrees(tries):
    table, unlucky = trained(QLearning(), stays(1), 1), stays(*[-3] * tries)
    on_device = trained(QLearning(origin=table.policy()), unlucky, 1)
    on_server = Dyna(ROOMS)
    on_server.take(table.save())
    on_server.respect(table.save())
    on_server.absorb(unlucky, [1] * tries)
    wanted = pytest.approx(1 - 4 * min(tries / FILE_TRIES, 1))
    assert on_device.values(np.float32([0]))[0] == wanted
    assert on_server.values[0][0] == wanted


def test_a_seldom_tried_action_gains_nothing_when_all_pay_less_than_filed():
    goes = steps([(0, 1, 8, 0, (1, 1), True)])
    table = trained(QLearning(), np.concatenate([stays(10), goes]), 1)
    goes["reward"] = 0
    real = np.concatenate([stays(*[2] * 100), goes])
    on_server = Dyna(ROOMS)
    on_server.take(table.save())
    on_server.respect(table.save())
    on_server.absorb(real, [1] * len(real))
    on_device = trained(QLearning(origin=table.policy()), real, 1)
    assert on_device.values(np.float32([0])) == pytest.approx([2, 0])
    assert on_server.values[0] == pytest.approx([2, 0])
