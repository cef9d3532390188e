"""Agent Platformer: walk, jump and jet to the white box. Nothing is random.

The goal and the coins pay 1 in all. Spikes and a time-out end the game with -1.
"""

import math
import sys
from typing import Any

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import BOX, cell_of, overlaps, put, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import COIN, INK, SKIN, WHITE, eyes
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, box, sprite

WIDTH, HEIGHT = 900, 700
ACTIONS = {
    "wait": "", "left": "left", "right": "right", "jump": "space", "fly": "up",
    "jump left": "space+left", "jump right": "space+right", "fly left": "up+left",
    "fly right": "up+right",
}  # fmt: skip
STEER = np.array([0, -1, 1, 0, 0, -1, 1, -1, 1])
JUMP = np.array([0, 0, 0, 1, 0, 1, 1, 0, 0])
FLY = np.array([0, 0, 0, 0, 1, 0, 0, 1, 1])

BODY_LEFT, BODY_TOP, BODY_WIDTH, BODY_HEIGHT, FEET = 17.0, 11.0, 29.0, 52.0, 45.0
RIGHT_LIMIT, CEILING, JUMP_CEILING, GROUND_Y, FALL = 786.0, 10.0, 120.0, 580.0, 15.0
FULL_TANK, FUEL_PER_STEP = 100, 2
PLATFORM_LEFT, PLATFORM_RIGHT, PLATFORM_FIRST_SPEED, PLATFORM_SPEED = 380.0, 460.0, 10.0, 2.0
COIN_SIZE, COINS, COIN_REWARD, DEATH_REWARD = 20.0, 6, 0.25 / 6, -1.0
NO_PLATFORM, SIGHT = -1, 200.0

# `platform` is the block that moves. In `pit`, the floor drops to its y. A spike zone holds the
# x of the player's box and the player's own y, edges included.
_SHORT = {"speed": 10, "jump": (8, -8), "prize": 1.0, "limit": 2000, "platform": NO_PLATFORM}
LEVELS: dict[int, dict[str, Any]] = {
    1: {
        "start": (50, 20), "speed": 5, "left_limit": 30, "lift": 20, "jump": (10, 0),
        "floor": 580, "pit": (630, 650, 90, 0), "limit": 4000,
        "goal": (675, 175, 25, 25), "from_above": True, "prize": 0.75, "platform": 5,
        "blocks": [
            (300, 0, 50, 400), (225, 250, 75, 50), (350, 350, 75, 50), (400, 400, 75, 50),
            (500, 250, 75, 50), (440, 270, 40, 20), (650, 200, 100, 50), (200, 525, 50, 50),
            (300, 525, 50, 50), (475, 500, 50, 50), (575, 500, 50, 50),
        ],
        "shafts": [(675, 250, 50, 300), (525, 500, 50, 150)],
        "spikes": [(250, 475, 50, 50), (650, 600, 100, 50)],
        "coins": [
            (x - COIN_SIZE / 2, y - COIN_SIZE / 2, COIN_SIZE, COIN_SIZE)
            for x, y in ((230, 230), (260, 230), (785, 620), (785, 590), (785, 560), (785, 530))
        ],
    },
    2: {
        **_SHORT, "start": (60, 20), "left_limit": 60, "lift": 20, "floor": 630,
        "goal": (425, 275, 25, 25), "blocks": [(400, 300, 100, 50)],
        "spikes": [(75, 600, 745, 50)],
    },
    3: {
        **_SHORT, "start": (50, 20), "left_limit": 30, "lift": 30, "floor": 580,
        "goal": (750, 75, 25, 25), "blocks": [(725, 100, 100, 50)],
    },
}  # fmt: skip

LEVEL = record(
    start=(float, 2), speed=float, left_limit=float, lift=float, jump=(int, 2), floor=float,
    pit=BOX, limit=int, goal=BOX, from_above=bool, prize=float, platform=int,
    blocks=parts.pool(BOX, 16), shafts=parts.pool(BOX, 4), spikes=parts.pool(BOX, 4),
    coins=parts.pool(BOX, COINS),
)  # fmt: skip
STATE = record(
    frames=int, timed_out=bool, jumping=bool, standing=bool, action=int, x=float, y=float,
    fuel=int, counter=int, platform=BOX, platform_speed=float, taken=int,
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=10, y_waves=10, last_action=3, fuel=1, jump=2, standing=1, clock=1,
    goal=2, platform=2, coins=COINS, room=4, spikes_below=1,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = state.taken = 0
    state.timed_out = state.jumping = state.standing = False
    state.x, state.y = level.start[0], level.start[1]
    state.fuel, state.counter = FULL_TANK, level.jump[0]
    state.platform = level.blocks.items[max(level.platform, 0)]
    state.platform_speed = PLATFORM_FIRST_SPEED * (level.platform != NO_PLATFORM)


@kernel
def _block(state: Record, level: Record, k: int) -> Record:
    return state.platform if k == level.platform else level.blocks.items[k]


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    # Every overlap is tested with the box as it stood when the step began.
    x, y, feet = state.x + BODY_LEFT, float(math.trunc(state.y + BODY_TOP)), state.y + FEET
    under = beside = 0  # a bit for each block
    for k in range(level.blocks.count):
        block = _block(state, level, k)
        if overlaps(block, x, y, BODY_WIDTH, BODY_HEIGHT):
            under |= (block.y >= feet) << k
            beside |= (block.y < feet) << k

    steer = STEER[action]
    steer *= state.x < RIGHT_LIMIT - level.speed if steer > 0 else state.x >= level.left_limit
    state.x += steer * level.speed
    if not (FLY[action] and state.y >= CEILING and state.fuel > 0):
        state.fuel = min(state.fuel + 1, FULL_TANK)
    elif not beside:
        state.y -= level.lift
        state.fuel -= 0 if _in_shaft(level, x, y) else FUEL_PER_STEP
    _jump(state, level, JUMP[action])
    state.standing = under != 0
    if beside:
        _push_back(state, level, beside, steer)
    in_pit = level.pit.width and 0 <= state.x - level.pit.x <= level.pit.width
    if state.y <= (level.pit.y if in_pit else level.floor) and not (state.jumping or under):
        state.y += FALL

    reward, outcome = 0.0, RUNNING
    at_goal = overlaps(level.goal, x, y, BODY_WIDTH, BODY_HEIGHT)
    if at_goal and (level.goal.y >= feet) == level.from_above:
        reward, outcome = level.prize, WON
    if _spikes_below(level, x, state.y) <= 0:
        reward, outcome = DEATH_REWARD, ENDED
    if level.platform != NO_PLATFORM:
        if not PLATFORM_LEFT < state.platform.x < PLATFORM_RIGHT:
            state.platform_speed = math.copysign(PLATFORM_SPEED, PLATFORM_LEFT - state.platform.x)
        state.platform.x += state.platform_speed
        state.x += state.platform_speed * ((under >> level.platform) & 1)
    for k in range(level.coins.count):
        if overlaps(level.coins.items[k], x, y, BODY_WIDTH, BODY_HEIGHT):
            reward += COIN_REWARD * (1 - ((state.taken >> k) & 1))
            state.taken |= 1 << k
    return parts.unless_late(state, level.limit, reward, outcome)


@kernel
def _in_shaft(level: Record, x: float, y: float) -> bool:
    inside = False
    for k in range(level.shafts.count):
        inside |= overlaps(level.shafts.items[k], x, y, BODY_WIDTH, BODY_HEIGHT)
    return inside


@kernel
def _jump(state: Record, level: Record, asked: int) -> None:
    if not state.jumping:
        can = (state.y >= JUMP_CEILING) & (state.standing | (state.y >= GROUND_Y))
        state.jumping = can & (asked != 0)
    elif state.counter >= level.jump[1]:
        state.y -= state.counter * abs(state.counter) / 2
        state.counter -= 1
    else:
        state.jumping, state.counter = False, level.jump[0]


@kernel
def _push_back(state: Record, level: Record, beside: int, steer: int) -> None:
    if not state.standing:
        state.jumping, state.counter = False, level.jump[0]
    for k in range(level.blocks.count):
        if (beside >> k) & 1 and steer * (_block(state, level, k).x - state.x) >= 0:
            state.x -= 2 * level.speed * steer


@kernel
def _spikes_below(level: Record, body_x: float, y: float) -> float:
    """Return how far the player can fall before dying, up to `SIGHT`."""
    drop = SIGHT
    for k in range(level.spikes.count):
        zone = level.spikes.items[k]
        if -BODY_WIDTH <= body_x - zone.x <= zone.width and y <= zone.y + zone.height:
            drop = min(drop, zone.y - y)
    return drop


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    x, y, action = state.x + BODY_LEFT, state.y + BODY_TOP, state.action
    at = put_pair(out, 0, 2 * x / WIDTH - 1, 2 * y / HEIGHT - 1, 1.0)
    at = put_waves(out, put_waves(out, at, x / WIDTH, 5), y / HEIGHT, 5)
    at = put_pair(out, at, 1.0 * STEER[action], 1.0 * JUMP[action], 1.0)
    at = put_pair(out, at, 1.0 * FLY[action], 2 * state.fuel / FULL_TANK - 1, 1.0)
    at = put_pair(out, at, 1.0 * state.jumping, state.jumping * state.counter / 10, 1.0)
    at = put_pair(out, at, 1.0 * state.standing, state.frames / level.limit, 1.0)
    at = put_pair(out, at, level.goal.x - x, level.goal.y - y, 2 * SIGHT)
    to_platform = (state.platform.x - x) * (level.platform != NO_PLATFORM)
    at = put_pair(out, at, to_platform / SIGHT, state.platform_speed / PLATFORM_SPEED, 1.0)
    for k in range(COINS):
        at = put(out, at, 1.0 * ((k < level.coins.count) & (~state.taken >> k) & 1), 1.0)
    room = (state.x - level.left_limit, RIGHT_LIMIT - state.x, state.y, level.floor - state.y)
    for k in range(level.blocks.count):
        room = parts.narrow(room, _block(state, level, k), x, y, BODY_WIDTH, BODY_HEIGHT)
    at = parts.put_room(out, at, room, SIGHT)
    put(out, at, _spikes_below(level, x, state.y), SIGHT)


@kernel
def cell(state: Record, level: Record) -> int:
    return cell_of((int(state.x // 30), int(state.y // 30), (state.fuel + 1) // 26, state.taken))


PLAYER_ART = art.picture(
    art.box(-12, 10, 26, 44, 0x123C8C) + art.box(-20, 28, 9, 21, 0x8E1B25),
    art.box(-5, 18, 19, 8, SKIN) + eyes(6, 22, 7, 3) + art.box(-12, 31, 26, 2, WHITE),
    art.box(-9, 53, 8, 10, INK) + art.box(3, 53, 8, 10, INK),
)
FLAME_ART = art.picture(art.polygon([(-20, 49), (-8, 49), (-14, 72)], 0xFF6D00))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    if level.platform != NO_PLATFORM:
        platform = state.platform
        box(canvas, platform.x, platform.y, platform.width, platform.height, 0x3E6C7A)
    for k in range(level.coins.count):
        if not (state.taken >> k) & 1:
            coin = level.coins.items[k]
            sprite(canvas, COIN, coin.x + COIN_SIZE / 2, coin.y + COIN_SIZE / 2, 1.0)
    middle, facing = state.x + BODY_LEFT + BODY_WIDTH / 2, -1.0 if STEER[state.action] < 0 else 1.0
    sprite(canvas, PLAYER_ART, middle, state.y, facing)
    if FLY[state.action] and state.fuel > 0:
        sprite(canvas, FLAME_ART, middle, state.y, facing)
    if state.fuel > 0:
        box(canvas, 600.0, 670.0, 2.0 * state.fuel, 18.0, 0x6BFF8A)


def _scenery(level: dict[str, Any]) -> np.ndarray:
    stone = 0x5A4A42
    shapes = art.box(0, 0, WIDTH, HEIGHT, stone) + art.box(45, 15, 785, 640, 0xD8BC8E)
    shapes += art.box(600, 670, 2 * FULL_TANK, 18, INK)  # the empty fuel gauge
    for x, y, width, height in level.get("shafts", ()):
        shapes += art.box(x, y, width, height, 0xFFDD6B)
    for k, (x, y, width, height) in enumerate(level["blocks"]):
        shapes += art.box(x, y, width, height, stone) if k != level["platform"] else []
    for x, y, width, height in level.get("spikes", ()):
        base = min(y + height + 50, 655)
        for left in np.linspace(x, x + width, round(width / 25), endpoint=False):
            shapes += art.polygon(
                [(left + 12.5, base - 45), (left + 25, base), (left, base)], 0xB3261E
            )
    x, y, width, height = level["goal"]
    shapes += art.box(x - 3, y - 3, width + 6, height + 3, INK) + art.box(
        x, y, width, height, WHITE
    )
    return art.picture(shapes)


def make(level: int) -> World:
    data = parts.filled(LEVEL, **LEVELS[level])
    return parts.arcade_world(sys.modules[__name__], data, _scenery(LEVELS[level]))
