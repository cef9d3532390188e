"""Car Parking: drive to the yellow bay without touching anything. Nothing is random.

Parking pays 1, a crash -0.7 and a time-out -1. Here y points up and heading 0 faces +y. The car is
one rigid body that four tyres push.
"""

import math
import sys
from typing import Any

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import BOX, cell_of, overlaps, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import INK
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, bar

WIDTH, HEIGHT, ZOOM, VIEW_LEFT, VIEW_TOP = 936, 636, 6.0, -53.0, 53.0
ACTIONS = {
    "coast": "", "left": "left", "right": "right", "forward": "up", "reverse": "down",
    "forward left": "up+left", "forward right": "up+right", "reverse left": "down+left",
    "reverse right": "down+right",
}  # fmt: skip
TURN = np.array([0, 1, -1, 0, 0, 1, -1, 1, -1])
PEDAL = np.array([0, 0, 0, 1, -1, 1, 1, -1, -1])

SECONDS = 1 / 60
HALF_WIDTH, HALF_LENGTH, TYRE_HALF_WIDTH, TYRE_HALF_LENGTH, AXLE = 1.75, 3.75, 0.5, 1.25, 2.75
TYRES, REACH = 4, 4.9  # no part of the car is farther from its centre
MASS, INERTIA, SPIN_DRAG = 12.625, 127.3, 0.604
TYRE_MASS, MOST_GRIP, DRIVE, DRAG, REVERSE_SPEED = 2.5, 3.0, 100.0, 2.0, 20.0
LOCK, STEERING_RATE = math.radians(40), math.radians(2.667)
BAY_MARGIN, PARKED_SPEED = 0.2, 1.0
WIN_REWARD, CRASH_REWARD, TIME_LIMIT = 1.0, -0.7, 2499
FIELD_LEFT, FIELD_BOTTOM, FIELD_WIDTH, FIELD_HEIGHT = -50.0, -50.0, 150.0, 100.0
RAYS, SIGHT = (0.0, 0.5, math.pi / 2, math.pi - 0.5), 30.0  # each angle looks both ways
RAY_TURNS = np.array([(math.cos(angle), math.sin(angle)) for angle in RAYS])

# The bay and the kerbs are (left, right, bottom, top); the start and parked cars are centres.
LEVELS: dict[int, dict[str, Any]] = {
    1: {
        "start": (-16.86, -35.07),
        "bay": (43, 57, 27, 35),
        "kerbs": [
            (0, 10, -50, 0), (-35, -25, -50, 0), (0, 100, -5, 5), (-50, 100, 35, 50),
            (-32, -28, 0, 35),
        ],
        "cars": [(18.14, -10.07), (28.14, -10.07), (43.14, -10.07)],
    },
    2: {
        "start": (93.14, -35.07),
        "bay": (-42, -28, 15, 35),
        "kerbs": [
            (0, 20, -35, 35), (-30, 20, -50, -30), (-50, -20, 30, 50), (45, 55, -50, 10),
            (45, 55, 20, 50), (75, 85, -50, 10), (75, 85, 20, 50),
        ],
        "cars": [
            (-16.86, -25.07), (-26.86, -25.07), (-41.86, -45.02), (-6.86, -25.07), (-21.86, 24.93),
        ],
    },
}  # fmt: skip
FENCE = [(-60, -50, -60, 60), (100, 110, -60, 60), (-60, 110, -60, -50), (-60, 110, 50, 60)]

LEVEL = record(start=(float, 2), bay=BOX, obstacles=parts.pool(BOX, 20))
STATE = record(
    frames=int, timed_out=bool, action=int, x=float, y=float, heading=float, vx=float, vy=float,
    spin=float, steering=float, cos=float, sin=float, front_cos=float, front_sin=float,
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=10, y_waves=8, heading=2, velocity=2, spin=1, steering=1, last_action=2,
    bay=2, ranges=2 * len(RAYS), sideways_speed=1, clock=1,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames, state.action, state.timed_out = 0, 0, False
    state.x, state.y = level.start[0], level.start[1]
    state.heading = state.vx = state.vy = state.spin = state.steering = 0.0
    state.cos, state.sin, state.front_cos, state.front_sin = 1.0, 0.0, 1.0, 0.0


@kernel
def _tyre(state: Record, k: int) -> tuple[float, float, float, float]:
    """Return a tyre's offset from the car's centre and the direction of its axle."""
    side, ahead = HALF_WIDTH if k & 1 else -HALF_WIDTH, AXLE if k < 2 else -AXLE
    dx, dy = side * state.cos - ahead * state.sin, side * state.sin + ahead * state.cos
    return (dx, dy, state.front_cos, state.front_sin) if k < 2 else (dx, dy, state.cos, state.sin)


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    crashed = _crashed(state, level)  # before moving, so a crash shows for one frame
    _drive(state, PEDAL[action])
    state.steering += min(max(LOCK * TURN[action] - state.steering, -STEERING_RATE), STEERING_RATE)
    state.x += SECONDS * state.vx
    state.y += SECONDS * state.vy
    state.heading += SECONDS * state.spin
    state.cos, state.sin = math.cos(state.heading), math.sin(state.heading)
    front = state.heading + state.steering
    state.front_cos, state.front_sin = math.cos(front), math.sin(front)
    if _parked(state, level):
        return WIN_REWARD, WON
    if crashed:
        return CRASH_REWARD, ENDED
    return parts.unless_late(state, TIME_LIMIT, 0.0, RUNNING)


@kernel
def _drive(state: Record, pedal: int) -> None:
    push_x = push_y = torque = 0.0
    for k in range(TYRES):
        dx, dy, cos, sin = _tyre(state, k)
        vx, vy = state.vx - state.spin * dy, state.vy + state.spin * dx
        rolling = vy * cos - vx * sin
        grip = min(max(-TYRE_MASS * (vx * cos + vy * sin), -MOST_GRIP), MOST_GRIP)
        drive = DRIVE * (1 if pedal < 0 and rolling <= -REVERSE_SPEED else pedal)
        thrust = SECONDS * (drive - DRAG * rolling)
        x, y = grip * cos - thrust * sin, grip * sin + thrust * cos
        push_x, push_y, torque = push_x + x, push_y + y, torque + dx * y - dy * x
    state.vx += push_x / MASS
    state.vy += push_y / MASS
    state.spin += (torque - SPIN_DRAG * state.spin) / INERTIA


@kernel
def _crashed(state: Record, level: Record) -> bool:
    for j in range(level.obstacles.count):
        box = level.obstacles.items[j]
        if overlaps(box, state.x - REACH, state.y - REACH, 2 * REACH, 2 * REACH):
            if _strikes(box, state.x, state.y, state.cos, state.sin, HALF_WIDTH, HALF_LENGTH):
                return True
            for k in range(TYRES):
                dx, dy, cos, sin = _tyre(state, k)
                x, y = state.x + dx, state.y + dy
                if _strikes(box, x, y, cos, sin, TYRE_HALF_WIDTH, TYRE_HALF_LENGTH):
                    return True
    return False


@kernel
def _strikes(
    box: Record, x: float, y: float, cos: float, sin: float, half_width: float, half_length: float
) -> bool:
    """Say whether a turned rectangle overlaps `box`: whether none of their four axes parts them."""
    half_x, half_y = box.width / 2, box.height / 2
    dx, dy, c, s = box.x + half_x - x, box.y + half_y - y, abs(cos), abs(sin)
    return (
        abs(dx) < half_x + half_width * c + half_length * s
        and abs(dy) < half_y + half_width * s + half_length * c
        and abs(dx * cos + dy * sin) < half_width + half_x * c + half_y * s
        and abs(dy * cos - dx * sin) < half_length + half_x * s + half_y * c
    )


@kernel
def _parked(state: Record, level: Record) -> bool:
    for k in range(TYRES):
        dx, dy, cos, sin = _tyre(state, k)
        half_x = TYRE_HALF_WIDTH * abs(cos) + TYRE_HALF_LENGTH * abs(sin) + BAY_MARGIN
        half_y = TYRE_HALF_WIDTH * abs(sin) + TYRE_HALF_LENGTH * abs(cos) + BAY_MARGIN
        x, y = state.x + dx - half_x, state.y + dy - half_y
        if not overlaps(level.bay, x, y, 2 * half_x, 2 * half_y):
            return False
    return abs(state.vx) <= PARKED_SPEED


@kernel
def _ranges(state: Record, level: Record, dx: float, dy: float) -> tuple[float, float]:
    """Return the free distance from the car's centre along a direction, and against it."""
    per_x, per_y = 1 / (dx + 1e-12), 1 / (dy + 1e-12)
    ahead = behind = SIGHT
    for j in range(level.obstacles.count):
        box = level.obstacles.items[j]
        x0, y0 = (box.x - state.x) * per_x, (box.y - state.y) * per_y
        x1, y1 = x0 + box.width * per_x, y0 + box.height * per_y
        enter, leave = max(min(x0, x1), min(y0, y1)), min(max(x0, x1), max(y0, y1))
        if enter < leave:
            ahead = min(ahead, enter if leave > 0 else SIGHT)
            behind = min(behind, -leave if enter < 0 else SIGHT)
    return ahead, behind


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    x, y = (state.x - FIELD_LEFT) / FIELD_WIDTH, (state.y - FIELD_BOTTOM) / FIELD_HEIGHT
    cos, sin = state.cos, state.sin
    at = put_pair(out, 0, 2 * x - 1, 2 * y - 1, 1.0)
    at = put_pair(out, put_waves(out, put_waves(out, at, x, 5), y, 4), cos, sin, 1.0)
    at = put_pair(out, at, state.vy * cos - state.vx * sin, state.vx * cos + state.vy * sin, 40.0)
    at = put_pair(out, at, state.spin / 3, state.steering / LOCK, 1.0)
    at = put_pair(out, at, 1.0 * TURN[state.action], 1.0 * PEDAL[state.action], 1.0)
    bay = level.bay
    dx, dy = bay.x + bay.width / 2 - state.x, bay.y + bay.height / 2 - state.y
    at = put_pair(out, at, dy * cos - dx * sin, dx * cos + dy * sin, 2 * SIGHT)
    for k in range(len(RAY_TURNS)):
        c, s = RAY_TURNS[k, 0], RAY_TURNS[k, 1]
        ahead, behind = _ranges(state, level, -sin * c - cos * s, cos * c - sin * s)
        at = put_pair(out, at, ahead - SIGHT / 2, behind - SIGHT / 2, SIGHT / 2)
    put_pair(out, at, state.vx / 10, state.frames / TIME_LIMIT, 1.0)


@kernel
def cell(state: Record, level: Record) -> int:
    heading = round(state.heading * 6 / math.pi) % 12
    speed = state.vy * state.cos - state.vx * state.sin
    return cell_of((int(state.x // 5), int(state.y // 5), heading, round(speed / 10)))


@kernel
def _part(
    canvas: Canvas,
    x: float,
    y: float,
    cos: float,
    sin: float,
    length: float,
    width: float,
    colour: int,
) -> None:
    x, y = ZOOM * (x - VIEW_LEFT), ZOOM * (VIEW_TOP - y)
    bar(canvas, x, y, sin, cos, ZOOM * length, ZOOM * width, colour)


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for k in range(TYRES):
        dx, dy, cos, sin = _tyre(state, k)
        x, y = state.x + dx, state.y + dy
        _part(canvas, x, y, cos, sin, 2 * TYRE_HALF_LENGTH, 2 * TYRE_HALF_WIDTH, INK)
    x, y, cos, sin = state.x, state.y, state.cos, state.sin
    _part(canvas, x, y, cos, sin, 2 * HALF_LENGTH, 2 * HALF_WIDTH, 0x3DDC68)
    _part(canvas, x - 2.2 * sin, y + 2.2 * cos, cos, sin, 2.2, 3.0, 0xFFFFFF)  # shows the front


def _box(left: float, right: float, bottom: float, top: float) -> tuple[float, ...]:
    return left, bottom, right - left, top - bottom


def _painted(edges: tuple[float, ...], colour: int) -> art.Shapes:
    left, bottom, width, height = _box(*edges)
    x, y = ZOOM * (left - VIEW_LEFT), ZOOM * (VIEW_TOP - bottom - height)
    return art.box(x, y, ZOOM * width, ZOOM * height, colour)


def make(level: int) -> World:
    plan = LEVELS[level]
    cars = [
        (x - HALF_WIDTH, x + HALF_WIDTH, y - HALF_LENGTH, y + HALF_LENGTH) for x, y in plan["cars"]
    ]
    shapes = art.box(0, 0, WIDTH, HEIGHT, 0x474C55) + _painted(plan["bay"], 0xFFD23F)
    for kerb in FENCE + plan["kerbs"]:
        shapes += _painted(kerb, 0x7C8CA8)
    for left, right, bottom, top in cars:
        shapes += _painted((left, right, bottom, top), 0xE8695F)
        shapes += _painted((left + 0.4, right - 0.4, top - 2.8, top - 1.6), 0x24405C)
    obstacles = [_box(*edges) for edges in FENCE + plan["kerbs"] + cars]
    data = parts.filled(LEVEL, start=plan["start"], bay=_box(*plan["bay"]), obstacles=obstacles)
    return parts.arcade_world(sys.modules[__name__], data, art.picture(shapes), fps=60)
