import random

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pocketrl.worlds  # noqa: F401
from pocketrl.learning.dyna import Dyna
from pocketrl.learning.frontier import FrontierExplorer
from pocketrl.policy import Actions, Field, Inputs, Interface

STATES, GAMMA = 5, 0.8
INTERFACE = Interface(Inputs((Field("cell", categories=STATES),)), Actions(names=("a", "b")))
OUTCOMES = st.lists(
    st.tuples(st.integers(-3, 3), st.integers(-1, STATES - 1), st.integers(1, 9)),
    min_size=1,
    max_size=3,
)


def settle(dyna):
    while not dyna.settled:
        dyna.plan(1000)


@pytest.mark.parametrize("planner", ["sweeping", "dyna"])
@pytest.mark.parametrize("rule", ["q-learning", "sarsa"])
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(OUTCOMES, min_size=2 * STATES, max_size=2 * STATES))
def test_planning_reaches_what_value_iteration_does(planner, rule, world):
    dyna = Dyna(INTERFACE, planner=planner, rule=rule, gamma=GAMMA, epsilon=0.2)
    dyna.model.relapses = 99  # the world is known to be random
    chances, rewards = np.zeros((2 * STATES, STATES + 1)), np.zeros(2 * STATES)
    for pair, outcomes in enumerate(world):
        total = sum(count for *_, count in outcomes)
        for reward, after, count in outcomes:
            dyna.observe((pair // 2,), pair % 2, reward, None if after < 0 else (after,), count)
            chances[pair, after] += count / total
            rewards[pair] += reward * count / total
    for _ in range(4):  # random planning is owed 50 updates for each transition
        dyna._owed += 500
        settle(dyna)
    values, wander = np.zeros((STATES, 2)), 0.2 * (rule == "sarsa")
    for _ in range(200):
        worth = (1 - wander) * values.max(axis=1) + wander * values.mean(axis=1)
        values = (rewards + GAMMA * chances[:, :-1] @ worth).reshape(STATES, 2)
    found = [dyna.values[dyna.index[state,]] for state in range(STATES)]
    np.testing.assert_allclose(found, values, atol=1e-3)


def test_in_a_steady_world_one_other_outcome_is_a_change():
    dyna = Dyna(INTERFACE)
    assert not dyna.observe((0,), 0, 1.0, None, times=100)
    assert dyna.observe((0,), 0, -1.0, None)
    assert dyna.values[0][0] == -1


def test_in_a_random_world_it_takes_a_run():
    dyna, rng = Dyna(INTERFACE), random.Random(0)
    surprises = [dyna.observe((0,), 0, 0.0, (rng.choice((1, 1, 1, 2)),)) for _ in range(2000)]
    assert sum(surprises) <= 3
    pair = dyna.model.pairs[0]
    assert pair.outcomes[dyna.index[1,]][0] / pair.weight == pytest.approx(0.75, abs=0.1)
    run = [dyna.observe((0,), 0, 0.0, (3,)) for _ in range(12)]
    assert not any(run[:3]) and any(run) and list(pair.outcomes) == [dyna.index[3,]]


def test_a_saved_learner_plans_on_as_before():
    dyna, copy = Dyna(INTERFACE), Dyna(INTERFACE)
    for state in range(4):
        dyna.observe((state,), 1, float(state == 3), (state + 1,))
    copy.load(dyna.save())
    for each in (dyna, copy):
        settle(each)
    np.testing.assert_equal(copy.table(), dyna.table())
    assert copy.values[0][1] == pytest.approx(0.99**3)


@pytest.mark.parametrize("planner", ["sweeping", "dyna"])
@pytest.mark.parametrize(
    ("options", "most"),
    # With epsilon 0.1 the best policies take about 16, 23 and 20.5 steps.
    [
        ({}, 18),
        ({"slip": 0.25}, 27),
        ({"change_at": 10}, 23),
        ({"slip": 0.25, "change_at": 10}, 36),
    ],
)
def test_slippery_and_changing_mazes_are_learned(planner, options, most):
    env, rng = gymnasium.make("pocketrl/maze-v0", **options).unwrapped, random.Random(0)
    dyna, lengths = Dyna(env.interface, planner=planner, gamma=0.95), []
    scout = FrontierExplorer(dyna, rng)
    for episode in range(50):
        cell, over = tuple(env.reset(seed=None if episode else 0)[0].tolist()), False
        while not over:
            row = dyna.row(cell)
            if (action := scout.curious(row)) is None:
                action = rng.randrange(4) if rng.random() < 0.1 else scout.best(row)
            after, reward, ended, cut_off, info = env.step(action)
            before, cell, over = cell, tuple(after.tolist()), ended or cut_off
            dyna.observe(before, action, reward, None if ended else cell)
            dyna.plan(50)
        lengths.append(info["steps"])
    assert np.mean(lengths[-30:]) < most
