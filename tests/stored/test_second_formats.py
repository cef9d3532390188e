"""A policy and a run folder of version 2, and a checkpoint of version 3. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pocketrl
from tests.stored.meter import reading

STORED = Path(__file__).with_name("v2") / "meter"


def test_a_policy_acts_as_it_did():
    policy = pocketrl.Policy.load(STORED)
    early, late = policy.act(reading(5)), policy.act(reading(55))
    assert (early.tolist(), late.tolist(), late.dtype) == ([0], [1], np.int8)


def test_a_run_resumes(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "meter")
    with pytest.warns(UserWarning, match="All that was learned is restored"):
        run = pocketrl.train("tests.stored.meter:Meter", out=folder, resume=True, steps=4352)
    assert run.steps == 4352 and run.scores[0]["return"] > 0.8


def test_a_run_of_sac_resumes_with_its_replay(tmp_path):
    folder = shutil.copytree(STORED.parents[1] / "v3" / "sac", tmp_path / "sac")
    assert pocketrl.Policy.load(folder).act([1, 0, 0.5]) == pytest.approx([-0.24615], abs=1e-4)
    with np.load(folder / "checkpoint.npz") as arrays:
        before = dict(arrays)
    assert pocketrl.train("pendulum", out=folder, resume=True, steps=320).steps == 320
    with np.load(folder / "checkpoint.npz") as after:
        assert after["critic0.count"] > before["critic0.count"] > 0
        assert np.isin(before["replay.rewards"], [0, *after["replay.rewards"].ravel()]).all()
