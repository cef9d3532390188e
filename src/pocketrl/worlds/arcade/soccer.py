"""Spin Soccer: turn the paddles to roll and flick a ball against the post. Nothing is random.

A goal pays 1, leaving the field costs 0.7 or 1, and a time-out costs 1. Here y points up. The
physics is a model of the original's Box2D world; impulses are for a ball of unit mass.
"""

import math
import sys
from typing import Any

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import BOX, cell_of, overlaps, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import INK, WHITE
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, bar, disc

WIDTH, HEIGHT = 600, 600  # a smaller field is magnified
ACTIONS = {"hold": "", "turn left": "left", "turn right": "right"}
RATES = np.array([0.0, 1.5, -1.5])

SUBSTEPS, SECONDS, GRAVITY, FRICTION, TOP_SPEED = 3, 1 / 40, 20.0, 0.2, 80.0
RADIUS, TOUCHING, RESTING = 10.0, 10.01, 10.005
HALF_LENGTH, HALF_THICKNESS = 40.0, 2.5
MASS_RATIO, MOTOR = 0.0044, 1.167  # ball mass over paddle inertia; the motor's change in a substep
MOST_CORRECTION, CORRECTION_RATE, CORRECTION_MASS = 0.6, 0.488, 3.356
NEAR = 20.0  # nothing farther than this from the ball's centre can be touched within a step
POST, WIN_REWARD, PADDLES, SIGHT = 0, 1.0, 3, 100.0

Corners = list[tuple[float, float]]


def _slab(left: float, right: float, bottom: float, top: float) -> Corners:
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


# `solids` have four corners: first the post, then the crossbar. A paddle is (x, y, cos, sin).
_LATER = {"side": 500, "leaving": -0.7, "limit": 999, "settles": True, "highest_goal": 255}
LEVELS: dict[int, dict[str, Any]] = {
    0: {
        **_LATER, "leaving": -1.0, "limit": 800, "settles": False,
        "start": (350, 335), "paddles": [(350, 325, 1, 0)],
        "solids": [_slab(100, 115, 200, 275), _slab(115, 130, 265, 275), _slab(100, 300, 150, 200)],
    },
    1: {
        **_LATER, "start": (100, 360), "paddles": [(100, 350, 1, 0), (385, 200, 1, 0)],
        "solids": [
            _slab(50, 65, 125, 175), _slab(65, 85, 165, 175), _slab(50, 300, 100, 125),
            _slab(50, 300, 250, 275),
        ],
    },
    2: {
        **_LATER, "start": (415, 335),
        "paddles": [(415, 325, 1, 0), (125, 225, 1, 0), (150, 145, 0, 1)],
        "solids": [
            _slab(335, 350, 125, 170), _slab(320, 335, 155, 170), _slab(200, 350, 100, 125),
            _slab(175, 375, 200, 225),
        ],
    },
    3: {
        **_LATER, "side": 600, "highest_goal": math.inf,
        "start": (35, 460), "paddles": [(40, 450, 1, 0), (450, 240, 1, 0)],
        "solids": [
            _slab(555, 570, 265, 305), _slab(540, 555, 295, 305), _slab(500, 570, 250, 265),
            [(50, 400), (105, 270), (130, 290), (75, 405)],
            [(105, 270), (200, 200), (220, 220), (130, 290)],
            [(200, 200), (320, 200), (320, 220), (220, 220)],
            [(320, 200), (380, 230), (370, 245), (320, 220)],
        ],
    },
}  # fmt: skip

SIDE = record(x=float, y=float, dx=float, dy=float, per_square=float)
SOLID = record(bounds=BOX, is_box=bool, sides=(SIDE, 4))
PADDLE = record(x=float, y=float, cos=float, sin=float, rate=float)
LEVEL = record(
    side=float, leaving=float, limit=int, settles=bool, highest_goal=float, start=(float, 2),
    paddles=parts.pool(PADDLE, PADDLES), solids=parts.pool(SOLID, 8),
)  # fmt: skip
STATE = record(
    frames=int, timed_out=bool, touched=bool, action=int, x=float, y=float, vx=float, vy=float,
    spin=float, paddles=(PADDLE, PADDLES),
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=8, y_waves=8, velocity=2, spin=1, last_action=1, post=2, touched=1,
    clock=1, pivot=2, on_paddle=2, paddle_angle=2, first_paddle_angle=2, nearest_solid=2,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = 0
    state.timed_out = state.touched = False
    state.x, state.y = level.start[0], level.start[1]
    state.vx = state.vy = state.spin = 0.0
    for k in range(PADDLES):
        state.paddles[k] = level.paddles.items[k]
    if level.settles:
        _simulate(state, level, 0.0)


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    _simulate(state, level, RATES[action])
    if state.touched and state.y <= level.highest_goal:
        return WIN_REWARD, WON
    if state.y <= 0 or not 0 < state.x < level.side:
        return level.leaving, ENDED
    return parts.unless_late(state, level.limit, 0.0, RUNNING)


@kernel
def _simulate(state: Record, level: Record, target: float) -> None:
    solids, paddles, near = level.solids, level.paddles.count, 0  # `near` has a bit for each solid
    for k in range(solids.count):
        bounds = solids.items[k].bounds
        near |= overlaps(bounds, state.x - NEAR, state.y - NEAR, 2 * NEAR, 2 * NEAR) << k
    for _ in range(SUBSTEPS):
        state.vy -= GRAVITY * SECONDS
        for k in range(solids.count if near else 0):
            if (near >> k) & 1:
                dx, dy = _from_solid(state, solids.items[k])
                if dx * dx + dy * dy <= TOUCHING**2:
                    state.touched |= k == POST
                    nx, ny, _ = _unit(dx, dy)
                    _bounce(state, nx, ny, 0.0, 0.0, max(0.0, -state.vx * nx - state.vy * ny))
        for k in range(paddles):
            _strike(state, state.paddles[k], target)
        if state.vx**2 + state.vy**2 > TOP_SPEED**2:
            nx, ny, _ = _unit(state.vx, state.vy)
            state.vx, state.vy = TOP_SPEED * nx, TOP_SPEED * ny
        state.x += SECONDS * state.vx
        state.y += SECONDS * state.vy
        for k in range(solids.count if near else 0):
            if (near >> k) & 1:
                dx, dy = _from_solid(state, solids.items[k])
                if dx * dx + dy * dy < RESTING**2:
                    state.touched |= k == POST
                    nx, ny, distance = _unit(dx, dy)
                    state.x += (RESTING - distance) * nx
                    state.y += (RESTING - distance) * ny
        for k in range(paddles):
            _turn(state.paddles[k], SECONDS * state.paddles[k].rate)
            _separate(state, state.paddles[k])


@kernel
def _unit(x: float, y: float) -> tuple[float, float, float]:
    length = math.sqrt(x * x + y * y) + 1e-12
    return x / length, y / length, length


@kernel
def _from_solid(state: Record, solid: Record) -> tuple[float, float]:
    """Return the way from a solid's nearest point to the ball's centre."""
    if solid.is_box:
        return _from_box(state, solid.bounds)
    best_x = best_y = math.inf
    for k in range(len(solid.sides)):
        side = solid.sides[k]
        x, y = state.x - side.x, state.y - side.y
        share = min(max((x * side.dx + y * side.dy) * side.per_square, 0.0), 1.0)
        x, y = x - share * side.dx, y - share * side.dy
        if x * x + y * y < best_x * best_x + best_y * best_y:
            best_x, best_y = x, y
    return best_x, best_y


@kernel
def _from_box(state: Record, box: Record) -> tuple[float, float]:
    x, y = state.x - box.x, state.y - box.y
    return x - min(max(x, 0.0), box.width), y - min(max(y, 0.0), box.height)


@kernel
def _on_paddle(state: Record, paddle: Record) -> tuple[float, float]:
    """Return the ball's centre along a paddle and across it."""
    x, y = state.x - paddle.x, state.y - paddle.y
    return x * paddle.cos + y * paddle.sin, y * paddle.cos - x * paddle.sin


@kernel
def _from_paddle(state: Record, paddle: Record) -> tuple[float, float]:
    along, across = _on_paddle(state, paddle)
    along -= min(max(along, -HALF_LENGTH), HALF_LENGTH)
    across -= min(max(across, -HALF_THICKNESS), HALF_THICKNESS)
    return along * paddle.cos - across * paddle.sin, along * paddle.sin + across * paddle.cos


@kernel
def _bounce(state: Record, nx: float, ny: float, ux: float, uy: float, push: float) -> None:
    """Push the ball off a surface that moves at (ux, uy), with friction."""
    slip = (state.vy - uy) * nx - (state.vx - ux) * ny - RADIUS * state.spin
    rub = min(max(-slip / 3, -FRICTION * push), FRICTION * push)
    state.vx += push * nx - rub * ny
    state.vy += push * ny + rub * nx
    state.spin -= 2 * rub / RADIUS


@kernel
def _strike(state: Record, paddle: Record, target: float) -> None:
    """Run a paddle's motor and let it meet the ball. A hard hit overpowers the motor."""
    before = paddle.rate
    paddle.rate += min(max(target - before, -MOTOR), MOTOR)
    dx, dy = _from_paddle(state, paddle)
    if dx * dx + dy * dy > TOUCHING**2:
        return
    nx, ny, _ = _unit(dx, dy)
    x, y = state.x - dx - paddle.x, state.y - dy - paddle.y
    arm, parting = x * ny - y * nx, state.vx * nx + state.vy * ny
    push = max(0.0, paddle.rate * arm - parting)
    need = target - before + MASS_RATIO * arm * push
    if push > 0 and abs(need) > MOTOR:
        paddle.rate = before + math.copysign(MOTOR, need)
        push = max(0.0, paddle.rate * arm - parting) / (1 + MASS_RATIO * arm * arm)
        paddle.rate -= MASS_RATIO * arm * push
    _bounce(state, nx, ny, -paddle.rate * y, paddle.rate * x, push)


@kernel
def _separate(state: Record, paddle: Record) -> None:
    dx, dy = _from_paddle(state, paddle)
    if dx * dx + dy * dy < RESTING**2:
        nx, ny, distance = _unit(dx, dy)
        arm = (state.x - paddle.x) * ny - (state.y - paddle.y) * nx
        shift = min(MOST_CORRECTION, CORRECTION_RATE * (RESTING - distance))
        shift /= CORRECTION_MASS + MASS_RATIO * arm * arm
        state.x += shift * nx
        state.y += shift * ny
        _turn(paddle, -MASS_RATIO * arm * shift)


@kernel
def _turn(paddle: Record, angle: float) -> None:
    """Turn by a small angle. These series are off by under 1e-10, and far quicker than `math`'s."""
    square = angle * angle
    cos = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720)))
    sin = angle * (1 - square * (1 / 6 - square * (1 / 120)))
    paddle.cos, paddle.sin = (
        paddle.cos * cos - paddle.sin * sin,
        paddle.sin * cos + paddle.cos * sin,
    )


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    x, y = state.x / level.side, state.y / level.side
    at = put_waves(out, put_waves(out, put_pair(out, 0, 2 * x - 1, 2 * y - 1, 1.0), x, 4), y, 4)
    at = put_pair(out, at, state.vx, state.vy, TOP_SPEED)
    at = put_pair(out, at, RADIUS * state.spin / TOP_SPEED, RATES[state.action] / RATES[1], 1.0)
    dx, dy = _from_box(state, level.solids.items[POST].bounds)
    at = put_pair(out, at, -dx, -dy, 3 * SIGHT)
    at = put_pair(out, at, 1.0 * state.touched, state.frames / level.limit, 1.0)
    nearest, least = 0, math.inf
    for k in range(level.paddles.count):
        distance = abs(state.paddles[k].x - state.x) + abs(state.paddles[k].y - state.y)
        if distance < least:
            nearest, least = k, distance
    paddle = state.paddles[nearest]
    at = put_pair(out, at, paddle.x - state.x, paddle.y - state.y, SIGHT)
    along, across = _on_paddle(state, paddle)
    at = put_pair(out, at, along if across > 0 else -along, abs(across), 1.5 * HALF_LENGTH)
    for k in (nearest, 0):  # twice the angle, since half a turn changes nothing
        cos, sin = state.paddles[k].cos, state.paddles[k].sin
        at = put_pair(out, at, cos * cos - sin * sin, 2 * sin * cos, 1.0)
    nearest, least = 0, math.inf
    for k in range(level.solids.count):
        dx, dy = _from_box(state, level.solids.items[k].bounds)
        if abs(dx) + abs(dy) < least:
            nearest, least = k, abs(dx) + abs(dy)
    dx, dy = _from_solid(state, level.solids.items[nearest])
    put_pair(out, at, -dx, -dy, SIGHT)


@kernel
def cell(state: Record, level: Record) -> int:
    paddle = state.paddles[0]
    tilt = round(math.atan2(paddle.sin, paddle.cos) * 6 / math.pi) % 6
    return cell_of((int(state.x // 20), int(state.y // 20), round(state.vx / 20), tilt))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    zoom = WIDTH / level.side
    for k in range(level.paddles.count):
        paddle = state.paddles[k]
        x, y, length = zoom * paddle.x, HEIGHT - zoom * paddle.y, 2 * zoom * HALF_LENGTH
        bar(canvas, x, y, paddle.cos, -paddle.sin, length, 2 * zoom * HALF_THICKNESS, 0x123C8C)
    disc(canvas, zoom * state.x, HEIGHT - zoom * state.y, zoom * RADIUS, 0xD81B1B)


def _solid(corners: Corners) -> tuple[Any, ...]:
    points = np.array(corners, float)
    low, size, steps = points.min(0), np.ptp(points, 0), np.roll(points, -1, 0) - points
    sides = np.column_stack([points, steps, 1 / (steps**2).sum(1)])
    return (*low, *size), not steps.prod(1).any(), list(map(tuple, sides))


def make(level: int) -> World:
    plan = LEVELS[level]
    zoom = WIDTH / plan["side"]
    shapes = art.box(0, 0, WIDTH, HEIGHT, 0xD7ECC8)
    for x in range(0, WIDTH, 120):
        shapes += art.box(x, 0, 60, HEIGHT, 0xCFE7BE)
    for k, corners in enumerate(plan["solids"]):
        seen = [(zoom * x, HEIGHT - zoom * y) for x, y in corners]
        shapes += art.polygon(seen, {POST: 0xF08C00, POST + 1: INK}.get(k, 0x6E9474))
    for x, y, _, _ in plan["paddles"]:
        shapes += art.disc(zoom * x, HEIGHT - zoom * y, 7, WHITE)
    built = {
        "solids": [_solid(corners) for corners in plan["solids"]],
        "paddles": [(*paddle, 0) for paddle in plan["paddles"]],
    }
    data = parts.filled(LEVEL, **plan | built)
    return parts.arcade_world(sys.modules[__name__], data, art.picture(shapes), fps=40)
