import shutil

import numpy as np
import pytest

from pocketrl import PocketError, Policy, sweep
from pocketrl.sweep.search import Study
from pocketrl.sweep.spec import read_spec

# Its first episode ever kills the worker, and one setting of it cannot be trained.
WORLD = """
import os, pathlib, gymnasium, numpy as np

class Guess(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fuse, broken=False):
        self.fuse, self.broken = pathlib.Path(fuse), broken

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if "POCKETRL_REPORT" in os.environ:
            assert os.environ["POCKETRL_THREADS"] == os.environ["OPENBLAS_NUM_THREADS"] == "1"
            if self.fuse.exists():
                self.fuse.unlink()
                os._exit(1)
            if self.broken:
                raise ArithmeticError("broken on purpose")
        self.x = self.np_random.random(1, np.float32)
        return self.x, {}

    def step(self, action):
        return self.x, float(action == (self.x[0] > 0.5)), True, False, {}

gymnasium.register("Guess-v0", Guess)
"""
SWEEP = """
world = "guess:Guess-v0"
steps = 256
[options]
fuse = '{fuse}'
[settings]
envs = 8
horizon = 16
hidden = [8]
checks = 1
report_episodes = 5
[grid]
options.broken = [false, true]
[search]
trials = 3
parallel = 2
learning_rate = {{ low = 0.001, high = 0.1, log = true }}
"""


def weights(run):
    return np.concatenate(
        [w.ravel() for ws in Policy.load(run / "policy.npz").weights for w in ws.values()]
    )


def test_a_sweep_survives_a_lost_worker_and_resumes_to_the_same_results(tmp_path):
    (tmp_path / "guess.py").write_text(WORLD)
    (fuse := tmp_path / "fuse").touch()
    (file := tmp_path / "sweep.toml").write_text(SWEEP.format(fuse=fuse))
    counts = []

    first = sweep.run(file, tmp_path / "out", cores=1, progress=lambda *count: counts.append(count))

    assert not fuse.exists() and counts[-1] == (6, 6)
    assert len(first.runs) == len(first.failures) == 3 and "broken on purpose" in first.failures[0]
    assert "learning_rate=" in (tmp_path / "out/summary.html").read_text()
    assert f"export {first.runs[0]} " in (first.runs[0] / "report.html").read_text("utf-8")
    assert [point.choices["options.broken"] for point in first.best] == [False]

    before, kept = weights(first.runs[2]), (first.runs[0] / "policy.npz").stat().st_mtime_ns
    shutil.rmtree(first.runs[2])
    second = sweep.run(file, tmp_path / "out", cores=1)

    assert (second.runs, second.best) == (first.runs, first.best)
    assert (weights(second.runs[2]) == before).all()
    assert (first.runs[0] / "policy.npz").stat().st_mtime_ns == kept


def spec(tmp_path, text):
    (tmp_path / "s.toml").write_text(text)
    return read_spec(tmp_path / "s.toml")


def test_a_grid_is_every_combination(tmp_path):
    text = (
        'worlds=["a","b"]\nalgo="PPO"\nseeds=[3,5]\n[grid]\nsteps=[1,2]\n[grid.options]\njobs=[7]'
    )
    found = spec(tmp_path, text)
    assert (found.runs, found.seeds) == (8, [3, 5])
    assert found.points[-1].keywords() == {
        "world": "b",
        "algo": "ppo",
        "steps": 2,
        "settings": {},
        "options": {"jobs": 7},
    }


def test_a_search_closes_in_on_a_known_best(tmp_path):
    text = 'world="a"\n[search]\ntrials=50\nx={low=0.0,high=1.0}\nn={low=1,high=3}\nh=[[1],[2,2]]'
    found = spec(tmp_path, text)
    study = Study(found.points[0], found.search)
    while list(study.ask()) or study.waiting:
        chosen = study.waiting[0][1].choices
        study.tell(-abs(chosen["x"] - 0.3) - (chosen["h"] != [2, 2]))
    assert len(study.scored) == 50 and {p.choices["n"] for _, p in study.scored} == {1, 2, 3}
    scores = [score for score, _ in study.scored]
    assert max(scores) > -0.02 and np.median(scores[10:]) > -0.4  # at random, about -0.85


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds = 2", "Name the worlds"),
        ('world = "cartpol"', "Did you mean 'cartpole'"),
        ('world = "cartpole"\nseed = 1', "Did you mean 'seeds'"),
        ('world = "cartpole"\nversion = 2', "Upgrade"),
        ('world = "cartpole"\nseeds = 1e3', "whole number"),
        ('world = "cartpole"\nseeds = 1_000_000_000_000', "limit"),
        ('world = "cartpole"\nminutes = "two"', "must be a finite number"),
        ('world = "cartpole"\n[grid]\ngamma = 0.9', "must be a list"),
        ('world = "cartpole"\n[grid]\ngama = [0.9]', "Did you mean 'gamma'"),
        ('world = "cartpole"\n[search]\ngamma = {low = 0.9, high = 2}', "gamma must be"),
        ('world = "cartpole"\n[search]\ngamma = {low = 0, high = 1, log = true}', "above 0"),
        ('world = "gone.toml"', "There is no 'gone.toml'"),
        ("world = cartpole", "not valid TOML"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_starts(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(PocketError, match=cause):
        sweep.run(tmp_path / "s.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()
