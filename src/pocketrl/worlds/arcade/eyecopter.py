"""Eyecopter Gemland: fly to the right island and bring its diamond home. Nothing is random.

The coins pay 0.3 in all, the diamond 0.1 and its delivery 0.6. Leaving the field or running out of
time makes the step's reward -1.
"""

import math
import sys

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import BOX, cell_of, overlaps, put, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import COIN, INK, WHITE, cloud
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, sprite

WIDTH, HEIGHT = 900, 700
ACTIONS = {
    "wait": "", "thrust": "up", "left": "left", "right": "right", "thrust left": "up+left",
    "thrust right": "up+right",
}  # fmt: skip
STEER = np.array([0, 0, -1, 1, -1, 1])
THRUST = np.array([0, 1, 0, 0, 1, 1])

BODY_LEFT, BODY_TOP, BODY_WIDTH, BODY_HEIGHT, FEET = 5.0, 11.0, 54.0, 52.0, 34.0
FALL, AIR_SPEED, GROUND_SPEED = 30.0, 15.0, 3.75
FIRST_LIFT, LIFT_GAIN, MOST_LIFT, BUMPED_LIFT = 20.0, 5.0, 65.0, 15.0
SIDE_MARGIN, SKY_MARGIN = 60.0, 120.0
TILE, COIN_SIZE, COINS = 30.0, 20.0, 12
COIN_REWARD, DIAMOND_REWARD, WIN_REWARD, LOSS_REWARD = 0.025, 0.1, 0.6, -1.0
TIME_LIMIT = 2000
SIGHT = 200.0

LEVELS = {
    1: {
        "start": (20, 280),
        "diamond": (840, 320, 45, 25),
        "pad": (25, 330, 55, 25),
        "slabs": [
            (0, 350, 180, 60), (0, 410, 150, 30), (0, 440, 120, 30),
            (720, 350, 180, 60), (750, 410, 150, 30), (780, 440, 120, 30),
        ],
        # With its box's corner in one of these, edges included, the helicopter stands, even on air.
        "bands": [(-20, 290, 200, 70), (670, 290, 260, 70)],
        "coins": [
            (x - COIN_SIZE / 2, y - COIN_SIZE / 2, COIN_SIZE, COIN_SIZE)
            for x, y in zip(
                range(200, 641, 40), (250, 210, 170, 130, 90, 60, 60, 90, 130, 170, 210, 250),
                strict=True,
            )
        ],
    }
}  # fmt: skip

LEVEL = record(
    start=(float, 2), diamond=BOX, pad=BOX, slabs=parts.pool(BOX, 8), bands=parts.pool(BOX, 4),
    coins=parts.pool(BOX, COINS),
)  # fmt: skip
STATE = record(
    frames=int, timed_out=bool, rotor=bool, laden=bool, action=int, x=float, y=float, lift=float,
    taken=int,
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=8, y_waves=8, last_action=2, lift=1, rotor=1, diamond=1, clock=1,
    coins=COINS, nearest_coin=2, target=2, room=4,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = state.taken = 0
    state.timed_out = state.rotor = state.laden = False
    state.x, state.y, state.lift = level.start[0], level.start[1], 0.0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    x, y = float(math.trunc(state.x + BODY_LEFT)), state.y + BODY_TOP  # the box lags by a step
    grounded = _lands(state, level, x, y)
    state.y += 0.0 if grounded else FALL
    state.x += STEER[action] * (GROUND_SPEED if grounded else AIR_SPEED)
    state.rotor |= THRUST[action] != 0
    lift = min(state.lift + LIFT_GAIN, MOST_LIFT) if state.lift else FIRST_LIFT
    state.lift = lift * THRUST[action]
    state.y -= state.lift
    if not grounded:
        _bump(state, level, x, y)

    reward = 0.0
    for k in range(level.coins.count):
        if overlaps(level.coins.items[k], x, y, BODY_WIDTH, BODY_HEIGHT):
            reward += COIN_REWARD * (1 - ((state.taken >> k) & 1))
            state.taken |= 1 << k
    if not state.laden and overlaps(level.diamond, x, y, BODY_WIDTH, BODY_HEIGHT):
        state.laden, reward = True, reward + DIAMOND_REWARD
    if not (
        -SIDE_MARGIN < state.x < WIDTH + SIDE_MARGIN and -SKY_MARGIN < state.y < HEIGHT + SKY_MARGIN
    ):
        return LOSS_REWARD, ENDED
    # Here a time-out outranks a win.
    reward, outcome = parts.unless_late(state, TIME_LIMIT, reward, RUNNING)
    if outcome == RUNNING and state.laden and overlaps(level.pad, x, y, BODY_WIDTH, BODY_HEIGHT):
        return reward + WIN_REWARD, WON
    return reward, outcome


@kernel
def _tiles(start: float, length: float, body_start: float, body_length: float) -> tuple[int, int]:
    """Return the range of a slab's tiles, along one axis, that the body overlaps."""
    first = max(math.floor((body_start - start) / TILE), 0)
    return first, math.ceil(min(body_start + body_length - start, length) / TILE)


@kernel
def _lands(state: Record, level: Record, x: float, y: float) -> bool:
    for k in range(level.slabs.count):
        slab = level.slabs.items[k]
        if overlaps(slab, x, y, BODY_WIDTH, BODY_HEIGHT):
            lowest = _tiles(slab.y, slab.height, y, BODY_HEIGHT)[1] - 1
            if slab.y + TILE * lowest >= y + FEET:
                state.rotor = False
                return True
    for k in range(level.bands.count):
        band = level.bands.items[k]
        if 0 <= state.x + BODY_LEFT - band.x <= band.width and 0 <= y - band.y <= band.height:
            return True
    return False


@kernel
def _bump(state: Record, level: Record, x: float, y: float) -> None:
    """Push back once for each tile that is touched, column by column."""
    for k in range(level.slabs.count):
        slab = level.slabs.items[k]
        if overlaps(slab, x, y, BODY_WIDTH, BODY_HEIGHT):
            first_column, last_column = _tiles(slab.x, slab.width, x, BODY_WIDTH)
            first_row, last_row = _tiles(slab.y, slab.height, y, BODY_HEIGHT)
            for _ in range(first_column, last_column):
                for row in range(first_row, last_row):
                    state.x -= AIR_SPEED * STEER[state.action]
                    if state.rotor and state.y <= slab.y + TILE * (row + 1):
                        state.y += state.lift
                        state.lift = BUMPED_LIFT


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    x, y = state.x + BODY_LEFT, state.y + BODY_TOP
    at = put_pair(out, 0, 2 * x / WIDTH - 1, 1.5 * y / HEIGHT - 0.5, 1.0)
    at = put_waves(out, put_waves(out, at, x / WIDTH, 4), y / HEIGHT, 4)
    at = put_pair(out, at, 1.0 * STEER[state.action], 1.0 * THRUST[state.action], 1.0)
    at = put_pair(out, at, state.lift / MOST_LIFT, 1.0 * state.rotor, 1.0)
    at = put_pair(out, at, 1.0 * state.laden, state.frames / TIME_LIMIT, 1.0)
    to_x = to_y = 0.0
    nearest = math.inf
    for k in range(COINS):
        left = k < level.coins.count and not (state.taken >> k) & 1
        at = put(out, at, 1.0 * left, 1.0)
        coin = level.coins.items[k]
        dx, dy = (
            coin.x - x + (COIN_SIZE - BODY_WIDTH) / 2,
            coin.y - y + (COIN_SIZE - BODY_HEIGHT) / 2,
        )
        if left and abs(dx) + abs(dy) < nearest:
            nearest, to_x, to_y = abs(dx) + abs(dy), dx, dy
    at = put_pair(out, at, to_x, to_y, SIGHT)
    target = level.pad if state.laden else level.diamond
    at = put_pair(out, at, target.x - x, target.y - y, 2 * SIGHT)
    room = (SIGHT, SIGHT, SIGHT, SIGHT)
    for k in range(level.slabs.count):
        room = parts.narrow(room, level.slabs.items[k], x, y, BODY_WIDTH, BODY_HEIGHT)
    parts.put_room(out, at, room, SIGHT)


@kernel
def cell(state: Record, level: Record) -> int:
    coins = 0
    for k in range(COINS):
        coins += (state.taken >> k) & 1
    place = int(state.x // 30), int(state.y // 30)
    return cell_of((*place, int(state.lift // 10), np.int64(state.laden), coins))


COPTER_ART = art.picture(
    art.oval(-27, 13, 54, 44, 0xC62828) + art.box(-44, 27, 22, 8, 0xC62828),
    art.disc(7, 33, 13, WHITE) + art.disc(11, 33, 6, INK) + art.box(-2, 6, 5, 8, INK),
    art.box(-24, 60, 50, 3, INK) + art.box(-14, 53, 3, 8, INK) + art.box(12, 53, 3, 8, INK),
)
ROTOR_ART = np.stack([art.picture(art.box(-r, 3, 2 * r, 4, INK)) for r in (34, 16)])
DIAMOND_ART = art.picture(
    art.polygon([(0, 9), (45, 9), (22.5, 25)], 0x5B1FB5),
    art.polygon([(9, 0), (36, 0), (45, 9), (0, 9)], 0x8E52E8),
)
BEAM_ART = art.picture(art.polygon([(-8, -50), (63, -50), (55, 20), (0, 20)], 0xFFFBD0))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for k in range(level.coins.count):
        if not (state.taken >> k) & 1:
            coin = level.coins.items[k]
            sprite(canvas, COIN, coin.x + COIN_SIZE / 2, coin.y + COIN_SIZE / 2, 1.0)
    if state.laden:
        sprite(canvas, BEAM_ART, level.pad.x, level.pad.y, 1.0)
        sprite(canvas, DIAMOND_ART, state.x + 10, state.y + 65, 1.0)
    else:
        sprite(canvas, DIAMOND_ART, level.diamond.x, level.diamond.y, 1.0)
    middle = state.x + BODY_LEFT + BODY_WIDTH / 2
    sprite(canvas, COPTER_ART, middle, state.y, -1.0 if STEER[state.action] < 0 else 1.0)
    sprite(canvas, ROTOR_ART[state.frames & 1 if state.lift else 0], middle, state.y, 1.0)


def make(level: int) -> World:
    data = parts.filled(LEVEL, **LEVELS[level])
    shapes = art.box(0, 0, WIDTH, HEIGHT, 0xBFE3F5)
    for x, y in ((30, 70), (700, 110), (380, 280)):
        shapes += cloud(x, y, 0xE4F3FB)
    shapes += art.oval(-150, 540, 700, 400, 0x9CCBC4) + art.oval(380, 580, 700, 340, 0x86BBB8)
    slabs = data["slabs"]["items"][: data["slabs"]["count"]].tolist()
    for x, y, width, height in slabs:
        shapes += art.box(x, y, width, height, 0x7A4A1E)
        if not any(top + depth == y for _, top, _, depth in slabs):
            shapes += art.box(x, y, width, 10, 0x5DAA4B)
    x, y, width, height = data["pad"].tolist()
    shapes += art.box(x, y + height - 9, width, 10, 0x5B1FB5)
    return parts.arcade_world(sys.modules[__name__], data, art.picture(shapes), fps=15)
