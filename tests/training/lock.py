"""A combination lock, which chance opens once in 3^20 tries, as a user's world and as an `Env`."""

import numpy as np
from gymnasium import spaces

from pocketrl.policy import Field
from pocketrl.worlds import ENDED, RUNNING, WON, World, kernel, register
from pocketrl.worlds.raster import box
from tests.toys import Toy

CODE = np.random.default_rng(0).integers(3, size=20)
DIGITS = len(CODE)
WORLD = "tests.training.lock:Lock-v0"


@kernel
def reset(state, level, rng):
    state.place = 0


@kernel
def step(state, level, action, rng):
    if action != CODE[state.place]:
        return -1.0, ENDED
    state.place += 1
    return (1.0, WON) if state.place == DIGITS else (0.0, RUNNING)


@kernel
def observe(state, level, out):
    out[0] = state.place


@kernel
def draw(state, level, canvas):
    box(canvas, 4.0 * (state.place % 5), 4.0 * (state.place // 5), 4.0, 4.0, 0xFFFFFF)


def make():
    """It names no cells, so they come from what it shows."""
    return World(
        name="lock",
        state=np.dtype([("place", "i8")]),
        actions=("a", "b", "c"),
        view=(20, 20),
        fields=(Field("place", categories=DIGITS + 1),),
        winnable=True,
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
    )


register("Lock-v0", make)


class Lock(Toy):
    """The same lock without snapshots, where a wrong digit costs nothing."""

    observation_space, action_space = spaces.Discrete(DIGITS + 1), spaces.Discrete(3)

    def observe(self):
        return self.t

    def play(self, action):
        right, last = action == CODE[self.t - 1], self.t == DIGITS
        return float(right and last), last or not right, False
