"""A policy of version 3 with a background, and a run along a replayed route. Never regenerate."""

import shutil
from pathlib import Path

import pytest

import pocketrl
from tests.training.lock import CODE
from tests.training.test_replay_search import PicturedLock

STORED = Path(__file__).with_name("v3") / "frames"
STEPS = 11000  # a little beyond where it stopped


def test_a_policy_sees_as_it_did():
    policy, lock = pocketrl.Policy.load(STORED), PicturedLock()
    frames = [lock.reset()[0], *(lock.step(digit)[0] for digit in CODE[:-1])]
    assert [policy.act(frame) for frame in frames] == CODE.tolist()


def test_a_run_resumes_along_its_route(tmp_path):
    world, folder = "tests.training.test_replay_search:PicturedLock", tmp_path / "frames"
    with pytest.warns(UserWarning, match="All that was learned is restored"):
        run = pocketrl.train(
            world, out=shutil.copytree(STORED, folder), resume=True, until=2, steps=STEPS
        )
    assert run.steps >= STEPS and "route_left" in run.metrics[-1]
    assert run.scores[0]["return"] == 1
