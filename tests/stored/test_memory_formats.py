"""A policy of version 3, which has a memory, and its run folder. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

import pocketrl

STORED = Path(__file__).with_name("v3") / "memory"


@pytest.mark.parametrize("cue", [0, 1])
def test_a_policy_remembers_as_it_did(cue):
    policy = pocketrl.Policy.load(STORED)
    assert [policy.act([x]) for x in (2 * cue - 1, 0, 0, 0, 0)][-1] == cue


def test_a_run_resumes(tmp_path):
    world, folder = "tests.training.test_memory:LateQuestion", tmp_path / "memory"
    with pytest.warns(UserWarning, match="All that was learned is restored"):
        run = pocketrl.train(world, out=shutil.copytree(STORED, folder), resume=True, steps=2304)
    assert run.steps == 2304 and run.scores[0]["return"] == 1
