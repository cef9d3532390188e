"""Catch a thrown quadrotor of about 30 g, and hold it at a goal, by commanding its four motors.

Observations, all noisy and in the body's axes: the way to the goal, the velocity, the world's up,
the spin, the acceleration along the thrust, and the rotors' speeds. Actions: four throttles, 100
times a second. Reward: up to 1 for each step, for being near the goal and calm. An episode ends
3 m from the goal, and is cut off after 5 s. Its mass, thrust and lag are not observed.
"""

import math

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.kernel import kernel
from pocketrl.compiled.random import bits_at
from pocketrl.policy import Field
from pocketrl.worlds.chance import bits, uniform
from pocketrl.worlds.constants import Constant
from pocketrl.worlds.contract import ENDED, RUNNING, Metric, Record, World
from pocketrl.worlds.control import airframe, quadrotor_picture
from pocketrl.worlds.control.airframe import (
    DRAG,
    FORWARD,
    GRAVITY,
    HANDED,
    LEFT,
    ROTORS,
    fly,
    length,
    to_body,
)
from pocketrl.worlds.control.quadrotor_picture import TRAIL, leave_trail
from pocketrl.worlds.tuned import tuned

STEPS_PER_SECOND, SECONDS = 100, 5
VARIATION = 0.2
CONSTANTS = (
    Constant.around("mass", airframe.MASS, VARIATION, "kg"),
    Constant.around("thrust", airframe.THRUST, VARIATION, "N"),
    Constant.around("lag", airframe.LAG, VARIATION, "s"),
)
START_OFFSET, START_SPEED, START_SPIN = 0.5, 1.0, 1.0  # the most, along each axis
START_ROTORS = (0.5, 0.9)
LOST, ARRIVED = 3.0, 0.1  # m from the goal
NEAR, CALM, SMOOTH = 0.25, 6.0, 1.0  # a distance, a spin and a jolt that each halve the reward

# The readings, with the standard deviation of each one's noise.
READINGS = (
    (Field("goal", (3,)), 0.005),  # m
    (Field("velocity", (3,)), 0.02),  # m/s
    (Field("up", (3,)), 0.01),
    (Field("spin", (3,)), 0.03),  # rad/s
    (Field("acceleration"), 0.2),  # m/s², as an accelerometer reads it: 9.81 in a hover
    (Field("rotors", (ROTORS,)), 0.005),  # as shares of full speed
)
NOISE = np.array([spread for field, spread in READINGS for _ in range(field.size)])
GOAL, VELOCITY, UP, SPIN, ACCELERATION, SPEEDS = 0, 3, 6, 9, 12, 13  # where each begins

# The baseline's gains. Each turns an error into an acceleration.
POSITION_GAIN, VELOCITY_GAIN, TILT_GAIN, SPIN_GAIN, YAW_GAIN = 7.0, 4.0, 110.0, 19.0, 4.0
MOST_PUSH, LEAD = 6.0, 2.0  # m/s², beside gravity; and how hard it hurries a lagging rotor

STATE = np.dtype([*airframe.BODY, ("noise_key", "u8"), ("steps", "i8"), *TRAIL])
LEVEL = np.dtype([("tilt", "f8"), ("noise", "f8")])


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    for k in range(3):
        state.position[k] = uniform(rng, -START_OFFSET, START_OFFSET)
        state.velocity[k] = uniform(rng, -START_SPEED, START_SPEED)
        state.spin[k] = uniform(rng, -START_SPIN, START_SPIN)
    for k in range(ROTORS):
        state.rotors[k] = uniform(rng, START_ROTORS[0], START_ROTORS[1])
    # Every attitude within the tilt is equally likely.
    upright = uniform(rng, math.cos(level.tilt), 1.0)
    kept, tipped = math.sqrt((1 + upright) / 2), math.sqrt((1 - upright) / 2)
    heading, towards = uniform(rng, 0.0, 2 * math.pi), uniform(rng, 0.0, 2 * math.pi)
    q = state.attitude
    q[0], q[3] = kept * math.cos(heading), kept * math.sin(heading)
    q[1], q[2] = tipped * math.cos(towards), tipped * math.sin(towards)
    state.noise_key, state.steps = bits(rng), 0
    leave_trail(state)


@kernel
def step(state: Record, level: Record, action: tuple[float, ...], rng: Record) -> tuple[float, int]:
    jolt = 0.0  # the squares of how far each throttle is from its rotor's thrust
    for k in range(ROTORS):
        jolt += (action[k] - state.rotors[k] ** 2) ** 2
    fly(state, action, 1 / STEPS_PER_SECOND)
    state.steps += 1
    leave_trail(state)
    distance = length(state.position)
    unrest = (length(state.spin) / CALM) ** 2 + jolt / SMOOTH**2
    return 1 / ((1 + distance / NEAR) * (1 + unrest)), ENDED if distance > LOST else RUNNING


@kernel
def error_of(state: Record, level: Record, reading: int) -> float:
    """Return a reading's error at this step. The sum of four even draws is nearly normal, and
    costs a tenth as much."""
    drawn, total = bits_at(state.noise_key, state.steps * len(NOISE) + reading), np.int64(0)
    for shift in (0, 16, 32, 48):
        total += np.int64((drawn >> np.uint64(shift)) & np.uint64(0xFFFF))
    return (total / 0xFFFF - 2) * math.sqrt(3.0) * NOISE[reading] * level.noise


@kernel
def sensed(state: Record, level: Record, first: int, true: airframe.Vector) -> airframe.Vector:
    return (
        true[0] + error_of(state, level, first),
        true[1] + error_of(state, level, first + 1),
        true[2] + error_of(state, level, first + 2),
    )


@kernel
def readings(state: Record, level: Record) -> tuple[float, ...]:
    """Return all that a policy or the baseline may know."""
    p, v, w, r = state.position, state.velocity, state.spin, state.rotors
    velocity = to_body(state, (v[0], v[1], v[2]))
    thrust = state.thrust * (r[0] ** 2 + r[1] ** 2 + r[2] ** 2 + r[3] ** 2)
    return (
        *sensed(state, level, GOAL, to_body(state, (-p[0], -p[1], -p[2]))),
        *sensed(state, level, VELOCITY, velocity),
        *sensed(state, level, UP, to_body(state, (0.0, 0.0, 1.0))),
        *sensed(state, level, SPIN, (w[0], w[1], w[2])),
        (thrust - DRAG * velocity[2]) / state.mass + error_of(state, level, ACCELERATION),
        *sensed(state, level, SPEEDS, (r[0], r[1], r[2])),
        r[3] + error_of(state, level, SPEEDS + 3),
    )


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    for k, value in enumerate(readings(state, level)):
        out[k] = value


@kernel
def measure(state: Record, level: Record, out: np.ndarray) -> None:
    distance = length(state.position)
    out[0], out[1], out[2] = distance <= ARRIVED, distance, distance > LOST


@kernel
def choose(state: Record, level: Record, baseline: int, rng: Record, out: np.ndarray) -> None:
    """A cascade: the error in position asks for a thrust, whose direction asks for torques.

    The accelerometer and the rotors' speeds tell it how strong this craft is.
    """
    seen = readings(state, level)
    x, y, z = _wanted(seen, 0), _wanted(seen, 1), _wanted(seen, 2)
    share = MOST_PUSH / max(math.sqrt(x * x + y * y + z * z), MOST_PUSH)
    x, y = share * x + GRAVITY * seen[UP], share * y + GRAVITY * seen[UP + 1]
    z = share * z + GRAVITY * seen[UP + 2]
    aside = max(math.sqrt(x * x + y * y), 1e-9)
    tilt = TILT_GAIN * math.atan2(aside, z) / aside
    roll = (-tilt * y - SPIN_GAIN * seen[SPIN]) * airframe.ROLL_INERTIA / airframe.OFFSET
    pitch = (tilt * x - SPIN_GAIN * seen[SPIN + 1]) * airframe.ROLL_INERTIA / airframe.OFFSET
    yaw = -YAW_GAIN * seen[SPIN + 2] * airframe.YAW_INERTIA / airframe.TWIST
    squares = 1e-9
    for k in range(ROTORS):
        squares += seen[SPEEDS + k] ** 2
    strength = ROTORS * max(seen[ACCELERATION], 1.0) / squares  # m/s², at full throttle
    for k in range(ROTORS):
        push = max(z, GRAVITY / 2) + roll * LEFT[k] - pitch * FORWARD[k] + yaw * HANDED[k]
        out[k] = push / strength + LEAD * (push / strength - seen[SPEEDS + k] ** 2)


@kernel
def _wanted(seen: tuple[float, ...], axis: int) -> float:
    return POSITION_GAIN * seen[GOAL + axis] - VELOCITY_GAIN * seen[VELOCITY + axis]


def make(tilt: float = 90.0, noise: float = 1.0) -> World:
    """Return the craft.

    Args:
        tilt: The most degrees from level at which it starts.
        noise: A factor on the noise of all readings.
    """
    options = math.radians(number("tilt", tilt, 0, 180)), number("noise", noise, 0, 1000)
    corners = ("front_left", "back_left", "back_right", "front_right")
    return World(
        name="quadrotor",
        settings=tuned("control", "quadrotor"),
        state=STATE,
        level=np.array(options, LEVEL),
        constants=CONSTANTS,
        fields=tuple(field for field, _ in READINGS),
        actions=tuple(Field(corner, low=0, high=1) for corner in corners),
        reset=reset,
        step=step,
        observe=observe,
        measure=measure,
        metrics=(
            Metric(
                "arrived",
                "within 10 cm %",
                100,
                1,
                better="higher",
                meaning="The share of episodes that end that near the goal.",
            ),
            Metric(
                "distance",
                "distance cm",
                100,
                1,
                better="lower",
                meaning="How far from the goal an episode ends.",
            ),
            Metric("lost"),
        ),
        choose=choose,
        baselines=("cascade",),
        draw=quadrotor_picture.draw,
        explanations={
            "return": "Each step pays up to 1, for being near the goal and calm.",
            "cascade": "A classical controller: the error in position asks for a thrust, whose "
            "direction asks for torques.",
        },
        view=quadrotor_picture.VIEW,
        scenery=quadrotor_picture.scenery(ARRIVED),
        time_limit=SECONDS * STEPS_PER_SECOND,
        fps=STEPS_PER_SECOND,
    )
