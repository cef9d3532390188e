import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.learning import (
    DQN,
    EpsilonGreedy,
    QLearning,
    Replay,
    Sarsa,
    Situation,
    transition_dtype,
)
from pocketrl.learning.experience import as_version
from pocketrl.learning.targets import q_target
from pocketrl.policy import Actions, Field, Inputs, Interface

ROOMS = Interface(Inputs((Field("room", categories=2),)), Actions(names=("stay", "go")))
MIXED = Interface(Inputs((Field("x", low=0, high=5), Field("k", categories=3))), ROOMS.actions)


def steps(rows):
    """Each row is (room, action, reward, next room, next legal, ended)."""
    rows = [((s,), a, r, (n,), *more, False) for s, a, r, n, *more in rows]
    return as_version(np.array(rows, transition_dtype(ROOMS, 1)), ROOMS)


def trained(learner, replay, runs, interface=ROOMS):
    rng = np.random.default_rng(0)
    learner.start(interface, rng)
    for _ in range(runs):
        learner.learn(replay, replay, rng)
    return learner


@pytest.mark.parametrize("learner, error", [(QLearning(gamma=0.5), 1e-6), (DQN(gamma=0.5), 0.25)])
def test_values_reach_the_exact_answer(learner, error):
    # In room 1, staying pays 1 or 3 and going ends it with 9, but room 0 leads in with going
    # forbidden. So Q(1) = (2 + 9 / 2, 9); Q(0, go) = 6.5 / 2, and Q(0, stay) is half of that.
    rows = [
        (0, 0, 0, 0, (1, 1), False),
        (0, 1, 0, 1, (1, 0), False),
        (1, 0, 1, 1, (1, 1), False),
        (1, 0, 3, 1, (1, 1), False),
        (1, 1, 9, 0, (1, 1), True),
    ]
    trained(learner, steps(rows * 8), 200)
    values = [learner.values(np.float32([room])) for room in (0, 1)]
    np.testing.assert_allclose(values, [[1.625, 3.25], [6.5, 9]], atol=error)


def test_sarsa_counts_the_cost_of_exploring():
    learner = Sarsa(gamma=0.5)
    learner.epsilon = 0.5
    trained(learner, steps([(0, 0, 0, 0, (1, 1), False), (0, 1, -8, 0, (1, 1), True)]), 10)
    # Q = (3 Q / 4 - 8 / 4) / 2
    assert learner.values(np.float32([0]))[0] == pytest.approx(-1.6)


def test_an_untried_action_is_never_best_and_is_reached_for():
    learner = trained(QLearning(), steps([(0, 0, -5, 0, (1, 1), False)] * 9), 3)
    assert learner.values(np.float32([0])).argmax() == 0
    assert learner.tries(np.float32([0]))[1] == 0


def test_a_table_stays_within_its_limit_and_its_file_acts_like_it():
    rng, replay = np.random.default_rng(0), np.ones(60, transition_dtype(MIXED))
    states = np.float32(np.c_[rng.uniform(0, 5, 260), rng.integers(3, size=260)])
    replay["state"], replay["next_state"] = states[:60], states[1:61]
    replay["action"], replay["reward"] = rng.integers(2, size=60), rng.normal(size=60)
    learner = trained(QLearning(max_states=20), replay, 3, MIXED)
    policy = learner.policy()
    assert len(learner.table) <= 20
    ours = [learner.values(state) for state in states]
    np.testing.assert_allclose(policy.network(np, policy.weights, states), ours, rtol=1e-5)


def test_the_thesiss_settings_set_the_work_of_a_run():
    learner = DQN(
        epochs=10, sample_size=256, batch_size=32, learning_rate=[1e-3, 0], target_every=10
    )
    replay = steps([(0, 1, 1, 1, (1, 1), False), (1, 0, 0, 0, (1, 1), False)] * 10)
    first = trained(learner, replay, 1).net.views(learner.online)[1]["w"].copy()
    trained(learner, replay, 3)
    assert learner.updates == 3 * 10 * 256 // 32
    np.testing.assert_equal(learner.net.views(learner.online)[1]["w"], first)
    assert not learner.net.views(learner.frozen)[-2]["w"].any()  # still as it was drawn


def test_double_targets_choose_with_one_network_and_value_with_the_other():
    frozen, online = np.array([[1.0, 2, 3]]), np.array([[5.0, 4, 9]])
    assert q_target(np, 1, 0.5, frozen, np.array([[True, True, False]]), online) == [1.5]
    assert q_target(np, 1, 0, frozen, np.zeros((1, 3), bool)) == [1]


@pytest.mark.parametrize("hold", [1, 16])
def test_epsilon_is_the_share_of_random_steps_and_they_are_legal(hold):
    explore, rng = EpsilonGreedy({0: 0.0, 100: 0.3}, hold=hold), np.random.default_rng(0)
    legal = np.array([True, False, True, True])
    chosen = [explore(Situation(np.zeros(4), legal, None, step, 0), rng) for step in range(6100)]
    assert set(chosen[:100]) == {None} and set(chosen) == {None, 0, 2, 3}
    assert chosen[100:].count(None) / 6000 == pytest.approx(0.7, abs=0.04)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 9), st.lists(st.integers(0, 12), max_size=12))
def test_a_replay_is_the_end_of_a_list(capacity, sizes):
    replay, total = Replay(ROOMS, capacity), 0
    for size in sizes:
        new = np.zeros(size, transition_dtype(ROOMS))
        new["reward"], total = np.arange(total, total + size), total + size
        replay.add(new)
        assert replay.transitions["reward"].tolist() == list(range(total))[-capacity:]
