import numpy as np

from pocketrl.report import plots


def test_one_wide_interval_does_not_flatten_the_curves():
    curve = {"steps": np.arange(3), "mean": np.array([0.0, 4, 8]), "margin": np.array([300, 1, 1])}
    (axes,) = plots.seed_curves({"world": {"ppo": curve}}).axes
    assert axes.get_ylim() == (-2, 10)
