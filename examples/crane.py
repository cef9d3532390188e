"""A world with a continuous action. In this folder: pocketrl train crane:Crane-v0"""

import math

import numpy as np

from pocketrl.policy import Field
from pocketrl.worlds import RUNNING, Constant, World, kernel, register
from pocketrl.worlds.chance import uniform

STATE = np.dtype([(name, "f8") for name in ("x", "speed", "swing", "spin", "rope")])
SECONDS = 0.05


@kernel
def reset(state, level, rng):  # state.rope has just been drawn
    state.x = uniform(rng, -2.0, 2.0)
    state.speed = state.swing = state.spin = 0.0


@kernel
def step(state, level, action, rng):
    push = action[0]
    turning = -(9.81 * math.sin(state.swing) + push * math.cos(state.swing)) / state.rope
    state.speed += push * SECONDS
    state.spin += turning * SECONDS
    state.x += state.speed * SECONDS
    state.swing += state.spin * SECONDS
    return 1 / (1 + abs(state.x) + 5 * abs(state.swing)), RUNNING


@kernel
def observe(state, level, out):
    out[0], out[1], out[2], out[3] = state.x, state.speed, state.swing, state.spin


def make():
    return World(
        name="crane",
        state=STATE,
        fields=(Field("x"), Field("speed"), Field("swing"), Field("spin")),
        actions=(Field("push", low=-2, high=2),),
        constants=(Constant("rope", 0.5, 1.5, "m"),),
        reset=reset,
        step=step,
        observe=observe,
        time_limit=200,
    )


register("Crane-v0", make)
