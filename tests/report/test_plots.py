import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.report import plots
from pocketrl.report.charts import SIDE, TICKS, Scale


def test_one_wide_interval_does_not_flatten_the_curves():
    curve = {"steps": np.arange(3), "mean": np.array([0.0, 4, 8]), "margin": np.array([300, 1, 1])}
    (axes,) = plots.seed_curves({"world": {"ppo": curve}}).axes
    assert axes.get_ylim() == (-2, 10)


@given(st.lists(st.floats(-1e100, 1e100) | st.just(np.nan), max_size=5))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_an_axis_holds_its_values_and_has_a_few_distinct_ticks(values):
    scale = Scale.around(np.array(values, float))
    places, texts = zip(*scale.ticks(), strict=True)
    assert 2 <= len(set(texts)) == len(texts) <= TICKS + 1
    assert not any(place < 0 or place > SIDE for place in (*places, *scale.place(values)))
