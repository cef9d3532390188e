"""A compiled world whose values are known, and which has all that a resident trainer handles."""

import numpy as np

from pocketrl.policy import Field
from pocketrl.worlds import ENDED, RUNNING, WON, World, kernel, register
from pocketrl.worlds.chance import random

NAME = "StayOrCash-v0"
STAY, CASH, CHEAT, LOSE = range(4)


@kernel
def reset(state, level, rng):
    state.noise = level.noise * random(rng)


@kernel
def step(state, level, action, rng):
    state.noise = level.noise * random(rng)
    if action == CASH:
        return 4.0, WON
    if action == LOSE:
        return -2.0, ENDED
    return 1.0 if action == STAY else 100.0, RUNNING


@kernel
def observe(state, level, out):
    out[0] = state.noise


@kernel
def legal(state, level, out):
    for action in range(len(out)):
        out[action] = action != CHEAT


def make(noise=0.0):
    """At gamma 0.9, staying is worth 10, but only to one who looks past the cut-off."""
    dtype = np.dtype([("noise", "f8")])
    return World(
        name="stay",
        state=dtype,
        level=np.array((noise,), dtype),
        fields=(Field("noise"),),
        actions=("stay", "cash", "cheat", "lose"),
        reset=reset,
        step=step,
        observe=observe,
        legal=legal,
        time_limit=2,
        winnable=True,
    )


register(NAME, make)
