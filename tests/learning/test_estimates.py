"""Estimates from logs, against the known truth. The benchmark repeats these 200 times."""

import numpy as np
import pytest

from benchmarks.device.logs import clicks, dose, queue
from pocketrl.learning.estimates import estimate


@pytest.mark.parametrize("case", [clicks, lambda rng: clicks(rng, logged=False), dose, queue])
def test_the_interval_holds_the_truth_and_not_what_was_logged(case):
    log, policy, truth = case(np.random.default_rng(2))
    found, logged = estimate(log, [policy, None])
    assert found.low < truth < found.high
    assert found.gain == pytest.approx(found.value - logged.value)
    if case in (dose, queue):
        assert not found.low < logged.value < found.high


def test_a_policy_gains_nothing_over_itself():
    log, policy, _ = queue(np.random.default_rng(0), size=600)
    (found,) = estimate(log, [policy], control=policy)
    assert (found.gain_low, found.gain, found.gain_high) == pytest.approx((0, 0, 0), abs=1e-9)


def test_a_short_log_cannot_tell():
    log, policy, _ = clicks(np.random.default_rng(0), size=20)
    assert "only 20 decisions" in estimate(log, [policy])[0].doubt


def test_a_long_run_is_not_told_from_a_few_tries_of_the_policys_choices():
    log, policy, _ = queue(np.random.default_rng(0), size=1000, often=0.98)
    assert "rest on only" in estimate(log, [policy])[0].doubt


def test_a_lasting_effect_counts_in_a_log_that_seldom_explores():
    log, policy, truth = queue(np.random.default_rng(0), size=10_000, often=0.98)
    (found,) = estimate(log, [policy])  # taken for a bandit, it gives -0.74 ± 0.06 for -0.95
    assert found.low < truth < found.high
