"""Which levels the GPU tests take, and how two runners are compared on one."""

import os

import gymnasium
import numpy as np

from pocketrl.worlds import WORLDS
from tests.worlds.actions import draw_actions

FULL_SWEEP = bool(os.environ.get("POCKETRL_FULL_SWEEP"))  # as benchmarks/gpu.py asks
PORTABLE = [name for name in WORLDS if not name.startswith("dew")]
VIEWS = [(name, obs_type) for name in PORTABLE for obs_type in ("features", "grayscale")]
if not FULL_SWEEP:
    VIEWS = [("corridor", "features"), ("battery", "features"), ("eyecopter", "grayscale")]
    VIEWS += [("pendulum", "features")]
# A card's sines and logarithms differ from a CPU's in the last bit. These worlds use them.
INEXACT = ("cartpole", "soccer", "parking", "notifications", "pendulum", "quadrotor", "thermostat")
COPIES, STEPS = 16, 300


def make(name, obs_type, **options):
    envs = gymnasium.make_vec(
        f"pocketrl/{name}-v0",
        COPIES,
        obs_type=obs_type,
        frameskip=4,
        time_limit=800,
        repeat_action_probability=0.25,
        autoreset_mode="SameStep",
        **options,
    )
    envs.reset(seed=0)
    return envs


def actions_for(envs):
    return draw_actions(envs.single_action_space, (STEPS, COPIES))


def step(envs, actions):
    """Return all that a step shows, less what it leaves undefined."""
    *results, info = envs.step(actions)
    ended = results[2] | results[3]
    if ended.any():
        results += [info["final_obs"][ended], *(v[ended] for v in info["final_info"].values())]
    return [*results, info.get("action_mask", 0)]


def assert_identical(ours, theirs):
    for actions in actions_for(ours):
        np.testing.assert_equal(step(theirs, actions), step(ours, actions))
    np.testing.assert_equal(theirs.snapshot(), ours.snapshot())
