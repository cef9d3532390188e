"""The sentence that opens a table."""

import numpy as np
import pytest
from scipy import stats

from pocketrl.evaluation.intervals import Estimate
from pocketrl.evaluation.scores import Comparison, Score
from pocketrl.evaluation.variation import Axis, Variation
from pocketrl.worlds import Metric


def scores(metrics=(), **returns):
    def score(name, values):
        values = np.array(values, float)
        return Score(name, {"return": values, "cost": -values, "capped": 0 * values})

    return Comparison("world", tuple(score(*each) for each in returns.items()), metrics)


@pytest.mark.parametrize(
    "comparison, sentence",
    [
        # The gaps are 9, 10 and 11, so the margin is 4.303 / sqrt(3), however the returns spread.
        (
            scores(a=[0, 100, 200], b=[9, 110, 211]),
            "b beats a on return (higher is better), 110.0 against 100.0: the gap of 10.0 ± 2.5 is "
            "beyond the 95% interval over episodes.",
        ),
        (
            scores((Metric("cost", "cost"),), a=[-20, -21, -22], b=[-21, -23, -25]),
            "No clear winner: a leads b on cost (lower is better), 21.00 against 23.00, but the "
            "gap of 2.00 ± 2.48 is within the 95% interval over episodes.",
        ),
        (scores(a=[20], b=[30]), "may be chance, since one episode gives no interval."),
        (scores(a=[20, 30], b=[30, 20]), "No winner: a and b tie at 25.0"),
        (scores(a=[500, 500], b=[499.99, 499.99]), "500.000 against 499.990"),
        (scores(policy=[1, 1], a=[2, 2], b=[3, 3]), "The policy is number 3 of 3."),
        (scores(a=[20, 20]), "a scores 20.0 on return (higher is better)"),
    ],
)
def test_a_table_opens_with_who_won(comparison, sentence):
    assert sentence in str(comparison).splitlines()[0]


def test_a_variation_counts_the_values_at_which_each_is_best():
    gaps = ([1, 1, 1], [1, 2, 9], [-1, -1, -1])
    points = tuple(scores(a=np.add(gap, 20), b=[20] * 3) for gap in gaps)
    assert str(Variation((Axis("mass", (1, 2, 3), None),), (points,))).startswith(
        "a is best on return (higher is better) at 2 of 3 values of mass, by 1.0 to 4.0, which is "
        "beyond the 95% interval at 1 of them; b is best at 1."
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_between_groups_is_welchs(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = (rng.normal(0, rng.uniform(1, 9), rng.integers(2, 9)) for _ in range(2))
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert Estimate.between(ours, theirs) == pytest.approx(((low + high) / 2, (high - low) / 2))
