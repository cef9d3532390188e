"""The flight of a small quadrotor: a rigid body, pushed by four rotors that lag their commands.

The world's z points up. The body's x points forwards, y to the left, and z along the thrust. The
rotors stand in an X. Each one's speed follows its command with a first-order lag, and its thrust
and its drag torque go with the square of that speed.
"""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record

Vector = tuple[float, float, float]

GRAVITY = 9.81
MASS, THRUST, LAG = 0.030, 0.15, 0.06  # usual values: kg, N of one rotor at full speed, s
OFFSET = 0.0325  # m from the centre to each rotor, along both x and y
ROLL_INERTIA, YAW_INERTIA = 5e-4, 9e-4  # m², for each kg. Pitch is like roll.
TWIST = 0.006  # N m about z, for each N of a rotor's thrust
DRAG = 0.006  # N for each m/s

ROTORS = 4  # front left, back left, back right, front right
FORWARD, LEFT = (1.0, -1.0, -1.0, 1.0), (1.0, 1.0, -1.0, -1.0)
HANDED = (1.0, -1.0, 1.0, -1.0)  # the sign of the yaw that each gives

BODY = [
    ("position", "f8", 3),
    ("velocity", "f8", 3),
    ("attitude", "f8", 4),  # a unit quaternion (w, x, y, z), from the body to the world
    ("spin", "f8", 3),  # in the body's axes
    ("rotors", "f8", ROTORS),  # as shares of full speed
    ("mass", "f8"),
    ("thrust", "f8"),
    ("lag", "f8"),
]


@kernel
def fly(body: Record, throttles: tuple[float, ...], seconds: float) -> None:
    """Take one step of the midpoint method. A throttle is the share of full thrust to aim for."""
    fade = math.exp(-seconds / (2 * body.lag))
    lift = roll = pitch = yaw = 0.0
    for k in range(ROTORS):
        wanted = math.sqrt(throttles[k])
        halfway = wanted + (body.rotors[k] - wanted) * fade
        body.rotors[k] = wanted + (halfway - wanted) * fade
        push = body.thrust / body.mass * halfway**2
        lift += push
        roll += push * LEFT[k] * (OFFSET / ROLL_INERTIA)
        pitch -= push * FORWARD[k] * (OFFSET / ROLL_INERTIA)
        yaw += push * HANDED[k] * (TWIST / YAW_INERTIA)

    before = body.spin[0], body.spin[1], body.spin[2]
    middle = _spun(before, before, (roll, pitch, yaw), seconds / 2)
    body.spin[0], body.spin[1], body.spin[2] = _spun(before, middle, (roll, pitch, yaw), seconds)
    turn(body, middle, seconds / 2)
    up = to_world(body, (0.0, 0.0, 1.0))
    turn(body, middle, seconds / 2)

    slowing = DRAG / body.mass
    for k in range(3):
        push = lift * up[k] - (GRAVITY if k == 2 else 0.0)
        velocity = body.velocity[k] + (push - slowing * body.velocity[k]) * seconds / 2
        body.position[k] += velocity * seconds
        body.velocity[k] += (push - slowing * velocity) * seconds


@kernel
def _spun(spin: Vector, at: Vector, driven: Vector, seconds: float) -> Vector:
    """Return `spin` a little later, by Euler's equations as they stand `at` another spin."""
    precession = (YAW_INERTIA / ROLL_INERTIA - 1) * at[2]
    return (
        spin[0] + (driven[0] - precession * at[1]) * seconds,
        spin[1] + (driven[1] + precession * at[0]) * seconds,
        spin[2] + driven[2] * seconds,
    )


@kernel
def turn(body: Record, spin: Vector, seconds: float) -> None:
    """Turn the body about its own axes, by a small angle."""
    a, b, c = spin[0] * seconds / 2, spin[1] * seconds / 2, spin[2] * seconds / 2
    q = body.attitude
    w = q[0] - q[1] * a - q[2] * b - q[3] * c
    x = q[1] + q[0] * a + q[2] * c - q[3] * b
    y = q[2] + q[0] * b + q[3] * a - q[1] * c
    z = q[3] + q[0] * c + q[1] * b - q[2] * a
    scale = 1 / math.sqrt(w * w + x * x + y * y + z * z)
    q[0], q[1], q[2], q[3] = w * scale, x * scale, y * scale, z * scale


@kernel
def to_world(body: Record, vector: Vector) -> Vector:
    return _rotated(body, body.attitude[0], vector)


@kernel
def to_body(body: Record, vector: Vector) -> Vector:
    return _rotated(body, -body.attitude[0], vector)


@kernel
def _rotated(body: Record, w: float, vector: Vector) -> Vector:
    axis = body.attitude[1], body.attitude[2], body.attitude[3]
    once = _cross(axis, vector)
    twice = _cross(axis, once)
    return (
        vector[0] + 2 * (w * once[0] + twice[0]),
        vector[1] + 2 * (w * once[1] + twice[1]),
        vector[2] + 2 * (w * once[2] + twice[2]),
    )


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def length(vector: np.ndarray) -> float:
    return math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)
