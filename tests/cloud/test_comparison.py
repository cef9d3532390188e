"""The statistics of releases, against simulations whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from pocketrl.cloud import comparison
from pocketrl.cloud.comparison import Interval, Turn, compare, interval, verdict
from pocketrl.cloud.influence import FREE_STEPS, Influence
from pocketrl.learning.experience import blank
from pocketrl.policy import Actions, Field, Inputs, Interface


def turns_of(rows):
    """Each row is a device, a version and a reward."""
    return [Turn(k, *row[:2], False, True, row[2], False) for k, row in enumerate(rows, 1)]


def test_the_interval_ends_where_the_t_tests_bayes_factor_is_twenty():
    values = np.random.default_rng(0).normal(size=12)
    t = (values.mean() - interval(values).low) / stats.sem(values)
    wider = np.sqrt(1 + 12 * comparison.EFFECT_VARIANCE)
    assert stats.t.pdf(t, 11, scale=wider) / stats.t.pdf(t, 11) == pytest.approx(20)


@pytest.mark.parametrize("is_a_game", [False, True])
def test_the_interval_holds_the_truth_however_often_it_is_looked_at(is_a_game):
    """Student's interval, looked at as often, misses in a quarter of these runs or more."""
    rng, missed = np.random.default_rng(0), 0
    for _ in range(100):
        wins = (rng.random((2, 50)) < [[0.3], [0.7]]).astype(float)
        values, noise = (wins[0] - wins[1], 0.42) if is_a_game else (rng.normal(-0.4, 1, 50), 0)
        looks = filter(None, (interval(values[:n], noise=noise) for n in range(51)))
        missed += any(not each.low <= -0.4 <= each.high for each in looks)
    assert missed <= 5


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [(1, 3, "promoted"), (-0.1, 3, "promoted"), (-0.2, 3, None), (-3, -0.01, "withdrawn")],
)
def test_a_verdict_needs_the_whole_interval(low, high, outcome):
    assert verdict(Interval((low + high) / 2, low, high), margin=0.1) == outcome


def test_groups_are_misled_neither_by_unlike_users_nor_by_a_good_week():
    rng = np.random.default_rng(0)
    usual = rng.normal(0, 30, 40) + 50 * (np.arange(40) < 10)
    before = [(k, 1, usual[k] + rng.normal()) for k in range(40)]
    during = [(k, 1 + (k < 10), usual[k] + 20 - 3 * (k < 10) + rng.normal()) for k in range(40)]
    found = compare(turns_of(before + during), 2, 1, last_turn=40, by_turns=False)
    assert found.low < -3 < found.high < 0


def test_one_device_compares_by_turns():
    rng = np.random.default_rng(0)
    turns = turns_of((1, 1 + k % 2, 3 * (k % 2) + rng.normal()) for k in range(30))
    assert compare(turns[:8], 2, 1, last_turn=0, by_turns=True) is None
    found = compare(turns, 2, 1, last_turn=0, by_turns=True)
    assert 0 < found.low < 3 < found.high


def test_reports_that_are_all_at_the_limit_promote_nothing():
    turns = [turn._replace(clipped=True) for turn in turns_of((1, 1 + k % 2, 9) for k in range(30))]
    assert compare(turns, 2, 1, last_turn=0, by_turns=True) is None
    assert not comparison.telling(turns, comparison.reward_limit(turns))


def test_a_constant_in_the_rewards_does_not_widen_the_margin():
    assert comparison.margin_of([9, 11], 0.01) == pytest.approx(0.1)
    assert comparison.margin_of([10_009, 10_011], 0.01) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("rewards", "settled"),
    [(np.zeros(90), False), (np.arange(90), False), (np.arange(90).clip(max=20), True)],
)
def test_a_fleet_has_settled_once_it_earns_and_no_longer_improves(rewards, settled):
    turns = turns_of((k % 3, 1, reward) for k, reward in enumerate(rewards))
    assert comparison.has_settled(turns) == settled


def admitted(influence, device, reward, count=1, day=0):
    records = blank(Interface(Inputs((Field("x"),)), Actions(names=("a", "b"))), 2)
    records["reward"][1] = reward
    records, counts = influence.admit(device, day * 86_400, records, np.array([1, count]), seed=0)
    return records["reward"].max(initial=0), counts.sum()


def test_a_reward_counts_in_full_once_other_devices_have_seen_its_like():
    influence = Influence()
    assert admitted(influence, 0, 0)[0] == 0
    assert admitted(influence, 1, 1)[0] == 1  # the first goal that anyone has reached
    for device in range(2, 6):
        admitted(influence, device, 1)
    restarted = Influence()
    restarted.load(influence.save())
    assert [admitted(restarted, device, 1000)[0] for device in (0, 0, 1, 2)] == [1, 1, 1, 1000]


def test_a_flood_counts_for_a_bounded_number_of_steps_a_day():
    influence = Influence()
    for day in (0, 1):
        assert [admitted(influence, device, 1, 49, day)[1] for device in (0, 1)] == [50, 50]
        counted = sum(admitted(influence, 2, 1, 10**9, day)[1] for _ in range(5))
        assert FREE_STEPS < counted < 2.1 * FREE_STEPS
