"""Swing a rod upright with a motor too weak to lift it, by the rules of Gymnasium's Pendulum-v1.

Observations: the cosine and sine of the angle from upright, and the spin. Action: a torque from
-2 to 2. Reward: -(angle² + 0.1 spin² + 0.001 torque²). An episode starts at any angle, and is cut
off after 200 steps.
"""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds import art
from pocketrl.worlds.chance import uniform
from pocketrl.worlds.constants import Constant
from pocketrl.worlds.contract import RUNNING, Record, World
from pocketrl.worlds.raster import Canvas, bar, disc
from pocketrl.worlds.tuned import tuned

MAX_TORQUE, MAX_SPIN, START_SPIN = 2.0, 8.0, 1.0
SECONDS_PER_STEP = 0.05
SPIN_COST, TORQUE_COST = 0.1, 0.001
CONSTANTS = (
    Constant("g", 10.0, 10.0, "m/s²", least=0),
    Constant.around("mass", 1.0, 0, "kg"),
    Constant.around("length", 1.0, 0, "m"),
)

# The baseline's gains, and the cosine from which it stops swinging and balances.
PUMP_GAIN, ANGLE_GAIN, SPIN_GAIN, CATCH = 0.5, 10.0, 2.0, 0.9
USUAL_PULL = 15.0  # 3 g / (2 length), which is all that the baseline knows of the rod

SIDE, MIDDLE, ROD = 400, 200.0, 150.0
PAPER, FAINT, INK, ORANGE, BLUE = 0xF4F1EA, 0xE4DCC8, 0x263445, 0xD9772B, 0x2F6FB3
ARC_BEADS, ARC_RADIUS = 24, 38.0

STATE = np.dtype([(name, "f8") for name in ("angle", "spin", "torque", "g", "mass", "length")])


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.angle = uniform(rng, -math.pi, math.pi)
    state.spin = uniform(rng, -START_SPIN, START_SPIN)
    state.torque = 0.0


@kernel
def step(state: Record, level: Record, action: tuple[float], rng: Record) -> tuple[float, int]:
    state.torque = action[0]
    cost = state.angle**2 + SPIN_COST * state.spin**2 + TORQUE_COST * state.torque**2
    pull = 1.5 * state.g / state.length * math.sin(state.angle)
    push = 3 * state.torque / (state.mass * state.length**2)
    state.spin = min(max(state.spin + (pull + push) * SECONDS_PER_STEP, -MAX_SPIN), MAX_SPIN)
    state.angle += state.spin * SECONDS_PER_STEP
    if abs(state.angle) > math.pi:
        state.angle -= math.copysign(2 * math.pi, state.angle)
    return -cost, RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    out[0], out[1], out[2] = math.cos(state.angle), math.sin(state.angle), state.spin


@kernel
def choose(state: Record, level: Record, baseline: int, rng: Record, out: np.ndarray) -> None:
    """Pump in the energy of standing upright, and balance once near it (Åström and Furuta)."""
    cos = math.cos(state.angle)
    if cos > CATCH:
        out[0] = -ANGLE_GAIN * state.angle - SPIN_GAIN * state.spin
    else:
        lacking = USUAL_PULL * (1 - cos) - state.spin**2 / 2
        out[0] = PUMP_GAIN * lacking * math.copysign(1.0, state.spin)


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    """A positive angle leans left, as in Gymnasium. The arc round the hub is the torque."""
    across, down = -math.sin(state.angle), -math.cos(state.angle)
    for bead in range(ARC_BEADS):
        turned = state.angle + state.torque * bead / ARC_BEADS
        x, y = MIDDLE - ARC_RADIUS * math.sin(turned), MIDDLE - ARC_RADIUS * math.cos(turned)
        disc(canvas, x, y, 4.0, BLUE)
    x, y = MIDDLE + ROD / 2 * across, MIDDLE + ROD / 2 * down
    bar(canvas, x, y, across, down, ROD, 20.0, ORANGE)
    disc(canvas, MIDDLE + ROD * across, MIDDLE + ROD * down, 10.0, ORANGE)
    disc(canvas, MIDDLE, MIDDLE, 16.0, INK)


def make() -> World:
    return World(
        name="pendulum",
        settings=tuned("control", "pendulum"),
        state=STATE,
        constants=CONSTANTS,
        fields=(
            Field("cos", low=-1, high=1),
            Field("sin", low=-1, high=1),
            Field("spin", low=-MAX_SPIN, high=MAX_SPIN),
        ),
        actions=(Field("torque", low=-MAX_TORQUE, high=MAX_TORQUE),),
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        explanations={
            "return": "Each step costs the rod's angle from upright, its spin and the torque.",
            "energy": "Pumps in the energy of standing upright, and balances once near it.",
        },
        choose=choose,
        baselines=("energy",),
        time_limit=200,
        view=(SIDE, SIDE),
        scenery=art.picture(
            art.box(0, 0, SIDE, SIDE, PAPER),
            art.disc(MIDDLE, MIDDLE, ROD + 12, FAINT),
            art.disc(MIDDLE, MIDDLE, ROD + 9, PAPER),
            art.polygon([(MIDDLE - 9, 16), (MIDDLE + 9, 16), (MIDDLE, 32)], INK),
        ),
        fps=20,
        keys={(): (0.0,), ("left",): (MAX_TORQUE,), ("right",): (-MAX_TORQUE,)},
    )
