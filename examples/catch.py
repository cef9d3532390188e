"""A compiled world of your own. In this folder: pocketrl train catch:Catch-v0"""

import numpy as np

from pocketrl.policy import Field
from pocketrl.worlds import ENDED, RUNNING, WON, World, kernel, register
from pocketrl.worlds.chance import randint
from pocketrl.worlds.raster import box, disc

STATE = np.dtype([("ball_x", "i8"), ("ball_y", "i8"), ("paddle", "i8")])
LEVEL = np.dtype([("columns", "i8")])
SIDE = 300  # of the picture


@kernel
def reset(state, level, rng):
    state.ball_x, state.ball_y = randint(rng, 0, level.columns - 1), 0
    state.paddle = level.columns // 2


@kernel
def step(state, level, action, rng):
    state.paddle = min(max(state.paddle + (0, -1, 1)[action], 0), level.columns - 1)
    state.ball_y += 1
    if state.ball_y < level.columns - 1:
        return 0.0, RUNNING
    return (1.0, WON) if state.paddle == state.ball_x else (-1.0, ENDED)


@kernel
def observe(state, level, out):
    out[0] = (state.ball_x - state.paddle) / level.columns
    out[1] = state.ball_y / level.columns


@kernel
def draw(state, level, canvas):
    cell = SIDE / level.columns
    box(canvas, cell * state.paddle, SIDE - cell / 3, cell, cell / 3, 0xFFFFFF)
    disc(canvas, cell * (state.ball_x + 0.5), cell * (state.ball_y + 0.3), cell / 3, 0xFFB020)


def make(columns=10):  # each keyword is an option: --option columns=20
    return World(
        name="catch",
        state=STATE,
        level=np.array((columns,), LEVEL),
        fields=(Field("offset", low=-1, high=1), Field("depth", low=0, high=1)),
        actions=("wait", "left", "right"),
        keys={(): 0, ("left",): 1, ("right",): 2},
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        winnable=True,
        view=(SIDE, SIDE),
        fps=6,
    )


register("Catch-v0", make)
