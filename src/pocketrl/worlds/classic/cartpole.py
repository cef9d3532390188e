"""Balance a pole on a cart, by the rules of Gymnasium's CartPole-v1 (Barto et al., 1983).

Actions: push left, push right. Reward: 1 for every step. The episode ends when the pole leans
more than 12 degrees or the cart leaves the track, and is cut off after 500 steps.
"""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.chance import uniform
from pocketrl.worlds.contract import ENDED, RUNNING, Record, World
from pocketrl.worlds.raster import Canvas, box
from pocketrl.worlds.tuned import tuned

GRAVITY = 9.8
POLE_MASS, TOTAL_MASS = 0.1, 1.1
HALF_POLE = 0.5
FORCE = 10.0
SECONDS_PER_STEP = 0.02
MAX_X = 2.4
MAX_ANGLE = math.radians(12)
START_SPREAD = 0.05

WIDTH, HEIGHT, TRACK_Y = 600, 400, 300
PIXELS_PER_METRE = WIDTH / (2 * MAX_X)
POLE_BEADS = 32

STATE = np.dtype([("x", "f8"), ("speed", "f8"), ("angle", "f8"), ("spin", "f8")])


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.x = uniform(rng, -START_SPREAD, START_SPREAD)
    state.speed = uniform(rng, -START_SPREAD, START_SPREAD)
    state.angle = uniform(rng, -START_SPREAD, START_SPREAD)
    state.spin = uniform(rng, -START_SPREAD, START_SPREAD)


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    sin, cos = math.sin(state.angle), math.cos(state.angle)
    force = FORCE * (2 * action - 1)
    push = (force + POLE_MASS * HALF_POLE * state.spin**2 * sin) / TOTAL_MASS
    inertia = HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS)
    turning = (GRAVITY * sin - cos * push) / inertia
    state.x += SECONDS_PER_STEP * state.speed
    state.speed += SECONDS_PER_STEP * (push - POLE_MASS * HALF_POLE * turning * cos / TOTAL_MASS)
    state.angle += SECONDS_PER_STEP * state.spin
    state.spin += SECONDS_PER_STEP * turning
    return 1.0, ENDED if abs(state.x) > MAX_X or abs(state.angle) > MAX_ANGLE else RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    out[0], out[1], out[2], out[3] = state.x, state.speed, state.angle, state.spin


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    x = WIDTH / 2 + state.x * PIXELS_PER_METRE
    box(canvas, 0.0, 0.0, float(WIDTH), float(HEIGHT), 0xF4F1EA)
    box(canvas, 0.0, TRACK_Y + 15.0, float(WIDTH), 4.0, 0x9AA0A6)
    box(canvas, x - 25, TRACK_Y - 15.0, 50.0, 30.0, 0x263445)
    for bead in range(POLE_BEADS):
        reach = 2 * HALF_POLE * PIXELS_PER_METRE * bead / POLE_BEADS
        bead_x, bead_y = x + reach * math.sin(state.angle), TRACK_Y - reach * math.cos(state.angle)
        box(canvas, bead_x - 5, bead_y - 10, 10.0, 10.0, 0xD9772B)


def make() -> World:
    return World(
        name="cartpole",
        settings=tuned("classic", "cartpole"),
        state=STATE,
        fields=tuple(Field(name) for name in STATE.names or ()),
        actions=("left", "right"),
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        explanations={
            "return": "Each step with the pole upright pays 1, for at most 500 steps.",
        },
        time_limit=500,
        view=(WIDTH, HEIGHT),
        fps=50,
        keys={("left",): 0, ("right",): 1},
    )
