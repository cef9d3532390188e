"""Shared by the dew tests."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import pocketrl
from pocketrl.worlds.dew.simulator.scenario import JOB, JobList, Scenario

REFERENCE = Path(__file__).parents[4] / "shared" / "dew"
needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="needs the original simulator's files in shared/dew"
)
PAPER = ("rr", "w-rr", "w-rand", "bpa", "e-seas")


def make(scenario, copies=1, **options):
    return gymnasium.make_vec("pocketrl/dew-v0", num_envs=copies, scenario=scenario, **options)


def play(envs, baseline, seed=0):
    """Return the metrics of one episode of each copy, and their returns."""
    envs.reset(seed=seed)
    _, rewards, _, _, info = envs.play(baseline)
    return {**info, "return": rewards}


def tables(envs, copy=0):
    return envs.world.trace(*envs.batch.copy_of(copy))


def charged(envs, baseline, seed=0):
    return np.mean(play(envs, baseline, seed)["charged_turnaround_s"])


def write(folder, text, name="scenario.toml"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


def listed(devices, rows, **options):
    """Return a scenario of jobs given as (arrival ms, ops, input bytes, output bytes)."""
    jobs = JobList([str(k) for k in range(len(rows))], np.array(rows, JOB))
    return Scenario(tuple(devices), jobs, **options)


def follow(envs, actions, seed=0):
    """Take these actions in a single copy. Return the rewards and the last info."""
    envs.reset(seed=seed)
    steps = [envs.step(np.array([action])) for action in actions]
    return [step[1][0] for step in steps], steps[-1][4]


def seen(envs):
    """Return the job and the devices that a user's scheduler would be given."""
    return envs.world.arguments(*envs.batch.copy_of(0))


def score(scenario, entrants, episodes, **options):
    options = {"scenario": scenario, **options}
    return pocketrl.evaluate("pocketrl/dew-v0", entrants, episodes=episodes, options=options)


def charged_seconds(scenario, entrants, episodes, **options):
    return [each["charged_turnaround_s"] for each in score(scenario, entrants, episodes, **options)]
