from pathlib import Path

import gymnasium
import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_following_the_ball_always_catches_it(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    envs = gymnasium.make_vec("catch:Catch-v0", 100, columns=7, render_mode="rgb_array")
    observations, _ = envs.reset(seed=0)
    assert envs.render()[0].any()
    for _ in range(6):
        offset = observations[:, 0]
        observations, rewards, _, _, info = envs.step(np.select([offset < 0, offset > 0], [1, 2]))
    assert (rewards == 1).all() and info["is_success"].all()


def test_the_guide_shows_the_example_as_it_is():
    source = (EXAMPLES / "catch.py").read_text()
    assert len(source.splitlines()) < 70
    assert source in (EXAMPLES.parent / "docs/guides/worlds.md").read_text()
