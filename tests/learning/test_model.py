"""The model-based learner and its parts, against known answers."""

import numpy as np
import pytest

from pocketrl.learning import ModelBased
from pocketrl.learning.experience import blank
from pocketrl.learning.model.contexts import Contexts
from pocketrl.learning.model.posterior import Data, Posterior
from pocketrl.learning.model.regression import Regression, Shape
from pocketrl.learning.model.terms import LINE, constant, line
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy
from pocketrl.policy.layers import Dense

ONE = Interface(Inputs((Field("x", low=-1, high=1),)), Actions(names=("a", "b")))


def shown(learner, records, interface=ONE, seed=0):
    rng, done = np.random.default_rng(seed), 0
    learner.start(interface, rng)
    while done < len(records):
        end = done + max(learner.run_every, done)
        learner.learn(records[:end], records[done:end], rng)
        done = end
    return learner


def bandit(size, pay, seed=0):
    """Actions at random, and `pay(x, action, step)` as the chance of a click."""
    rng, records = np.random.default_rng(seed), blank(ONE, size)
    x = rng.uniform(-1, 1, (size + 1, 1))
    records["state"], records["next_state"], records["probability"] = x[:-1], x[1:], 0.5
    records["action"] = rng.integers(2, size=size)
    records["reward"] = rng.random(size) < pay(x[:-1, 0], records["action"], np.arange(size))
    return records


def test_the_posterior_is_that_of_ridge_regression():
    rng = np.random.default_rng(0)
    rows = np.float32(np.c_[rng.normal(size=50), rng.integers(3, size=50)])
    targets, ones = rng.normal(size=50), np.ones(50)
    terms = [constant(2).by(1), constant(2).times(line(2, 0, 0, 1), LINE)]
    posterior = Posterior(terms, Data(rows, np.array([0, 3]), targets, ones, ones, False), 0.5)
    design = np.c_[np.eye(3)[rows[:, 1].astype(int)], rows[:, 0]]
    covariance = np.linalg.inv(design.T @ design / 0.5 + np.eye(4) / 0.1)
    np.testing.assert_allclose(posterior.solve(0).covariance, covariance, atol=1e-6)
    np.testing.assert_allclose(posterior.mean, covariance @ design.T @ targets / 0.5, atol=1e-5)


def test_a_search_finds_a_slanted_saturation_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    rows, shape = np.float32(rng.uniform(-1, 1, (600, 3))), Shape(np.zeros(3, int), [2], (), [0, 1])
    truth = np.clip(2 * rows[:, 2] - 1.5 * rows[:, 0], -0.5, 0.5)
    found, blind = Regression(shape), Regression(shape)
    found.fit(rows[:300], truth[:300] + rng.normal(0, 0.02, 300), None, rng, 8)
    blind.fit(rows[:300], rng.normal(size=300), None, rng, 8)
    assert np.abs(found(rows[300:])[:, 0] - truth[300:]).mean() < 0.01
    assert np.abs(blind(rows[300:])[:, 0]).mean() < 0.15


def test_contexts_find_the_category_and_the_threshold_that_matter():
    rng = np.random.default_rng(0)
    rows = np.float32(np.c_[rng.integers(3, size=(500, 2)), rng.uniform(-1, 1, (500, 2))])
    outcomes = (rows[:, 1] == 2) & (rows[:, 3] > 0.3)
    contexts = Contexts(np.array([3, 3, 0, 0]))
    contexts.choose(rows, outcomes, rng)
    contexts.count(rows, outcomes)
    assert sorted(split.column for split in contexts.splits) == [1, 3]
    assert (contexts.draw(contexts.place(rows), np.full(500, 0.5)) == outcomes).all()


def test_a_bandit_needs_no_discount_and_a_saved_learner_chooses_alike():
    learner = shown(ModelBased(), bandit(768, lambda x, a, t: 0.2 + 0.6 * (a == (x > 0))))
    assert not learner.world.moves
    assert learner.values(np.float32([0.5])) == pytest.approx([0.2, 0.8], abs=0.1)
    copy = shown(ModelBased(), blank(ONE, 0))
    copy.load(learner.save())
    first, second = (
        each.choose(np.float32([0.01]), np.ones(2, bool), 0, np.random.default_rng(1))
        for each in (learner, copy)
    )
    assert first == second


def test_a_change_outweighs_twenty_times_as_much_from_before():
    records = bandit(1600, lambda x, a, t: 0.1 + 0.8 * (a == (t >= 1536)))
    learner = shown(ModelBased(), records[:1536])
    learner.learn(records, records[1536:], np.random.default_rng(0))
    assert learner.policy().act([[-0.5], [0.5]]).tolist() == [1, 1]


def test_values_reach_the_exact_answer_where_actions_last():
    # Going to room 1 costs 1, and each step from there pays 2: V(1) = 2 / (1 - 0.8) for staying.
    rooms = Interface(Inputs((Field("room", categories=2),)), Actions(names=("stay", "go")))
    records = blank(rooms, 96)
    records["action"] = go = np.random.default_rng(0).integers(2, size=96)
    records["next_state"][:, 0] = go.cumsum() % 2
    records["state"][1:] = records["next_state"][:-1]
    records["reward"] = 2 * records["state"][:, 0] - go
    learner = shown(ModelBased(gamma=0.8), records, rooms)
    values = [learner.values(np.float32([room])) for room in (0, 1)]
    np.testing.assert_allclose(values, [[5.6, 7], [10, 6.6]], atol=0.1)


@pytest.mark.parametrize("lead, size, wanted", [(0, 192, 0), (0.1, 24, 0), (0.4, 384, 1)])
def test_a_shipped_policy_is_left_only_on_evidence(lead, size, wanted):
    weights = [{"w": np.zeros((1, 2), "f4"), "b": np.float32([1, 0])}]
    always_a = Policy(ONE, (Dense(2),), weights, "logits", training={"algo": "ppo"})
    learner = shown(ModelBased(origin=always_a), bandit(size, lambda x, a, t: 0.3 + lead * a))
    assert learner.policy().act([[-0.5], [0.5]]).tolist() == [wanted] * 2


ODD = {
    "nothing varies": {"state": 0, "next_state": 0, "reward": 3},
    "every step ends": {"ended": True},
    "every step is a gap": {"gap": True},
    "huge rewards": {"reward": np.arange(40) % 3 * 3e11},
    "tiny rewards": {"reward": np.arange(40) % 3 * 1e-12},
    "one action": {"action": 0, "taught": True, "probability": 1},
}


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("kept", [2, 40])
def test_odd_experience_leaves_it_finite_and_able_to_choose(odd, kept, monkeypatch):
    monkeypatch.setattr("pocketrl.learning.model.learner.STATES", 64)
    monkeypatch.setattr("pocketrl.learning.model.actor.STEPS", 5)
    monkeypatch.setattr("pocketrl.learning.model.planner.STEPS", 5)
    records, rng = bandit(40, lambda x, a, t: 0.5), np.random.default_rng(0)
    records["next_state"][:, 0] = records["action"] - 0.5
    for name, value in ODD[odd].items():
        records[name] = value
    learner = shown(ModelBased(), records[:0])
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        for end in (20, 40):
            learner.learn(records[:end][-kept:], records[end - 20 : end], rng)
        assert 0 < learner.choose(np.float32([0]), np.ones(2, bool), 0, rng).probability <= 1
    assert all(np.isfinite(array).all() for array in learner.save().values())
