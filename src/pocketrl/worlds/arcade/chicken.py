"""Go Chicken Go: cross a road, a river and another road, from left to right.

Touching a log pays 0.3, passing the river 0.2 and reaching the far side 0.5. A death or a time-out
replaces its step's reward with a penalty. Only the cars of the second road are random.
"""

import sys

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import add, cell_of, meets, put, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import INK, WHITE, tree
from pocketrl.worlds.chance import random
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, sprite

WIDTH, HEIGHT = 1000, 500
ACTIONS = {
    "wait": "", "left": "left", "right": "right", "up": "up", "down": "down",
    "left up": "left+up", "left down": "left+down", "right up": "right+up",
    "right down": "right+down",
}  # fmt: skip
ACROSS = np.array([0, -1, 1, 0, 0, -1, -1, 1, 1])
ALONG = np.array([0, 0, 0, -1, 1, -1, 1, -1, 1])

START_X, START_Y, PACE, TOP_Y, BOTTOM_Y = 15, 25, 5, 10, 490
BODY_LEFT, BODY_WIDTH, BODY_HEIGHT = 7, 44, 40
THING_WIDTH, CAR_LENGTH, LOG_LENGTH, LOG_SPEED = 50, 80, 70, 4
RIVER_LEFT, RIVER_RIGHT, FAR_BANK, GOAL_X = 390, 506, 510, 820
# How far beyond the field each of these goes.
SPAWN_MARGIN, CHICKEN_MARGIN, CAR_MARGIN, LOG_MARGIN = 20, 30, 40, 80
LOG_REWARD, BANK_REWARD, WIN_REWARD, DEATH_REWARD = 0.3, 0.2, 0.5, -0.7
SIGHT = 250.0

# For each lane: x, heading (1 is down) and the chance that a spawn takes place. Logs come first.
LANES = (
    (420, -1, 1.0), (490, 1, 1.0), (190, 1, 1.0), (250, 1, 1.0), (315, 1, 1.0),
    (570, -1, 0.8), (630, -1, 0.6), (690, -1, 0.8),
)  # fmt: skip
LANE_COUNT, LOG_LANES = len(LANES), 2
LEVELS = {
    1: {"car_speed": 4, "drift": 6, "drowning": -0.7, "limit": 5000},
    2: {"car_speed": 8, "drift": 4, "drowning": -1.0, "limit": 6000},
}
# For each lane, the step of its first spawn, and the period whose multiples bring the others.
FIRSTS = {1: (40, 40, 50, 100, 70, 110, 150, 120), 2: (80, 80, 50, 30, 40, 90, 110, 80)}
PERIODS = {1: (40, 40, 120, 150, 160, 110, 150, 120), 2: (80, 80, 100, 70, 120, 90, 110, 80)}

LANE = record(x=int, heading=int, chance=float, first=int, period=int, speed=int, start=int)
LEVEL = record(lanes=(LANE, LANE_COUNT), car_speed=int, drift=int, drowning=float, limit=int)
STATE = record(
    frames=int, timed_out=bool, wet=bool, crossed=bool, action=int, x=int, y=int, body_x=int,
    riding=int, due=("i4", LANE_COUNT), places=(parts.pool("i2", 8), LANE_COUNT),
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=10, y_waves=4, last_action=2, paid=2, riding=1, clock=1,
    lanes=2 * LANE_COUNT,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = state.riding = 0
    state.timed_out = state.wet = state.crossed = False
    state.x, state.y, state.body_x = START_X, START_Y, START_X + BODY_LEFT
    for k in range(LANE_COUNT):
        state.due[k], state.places[k].count = level.lanes[k].first, 0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    body_x, body_y = state.body_x, state.y  # overlaps are tested where the chicken stood
    across, along = ACROSS[action], ALONG[action]
    across *= (across > 0) | (state.x > 0)
    along *= ((along > 0) | (state.y >= TOP_Y)) & ((along < 0) | (state.y <= BOTTOM_Y))
    state.x += PACE * across
    state.y += PACE * along
    state.body_x = state.x + BODY_LEFT * ((across >= 0) | (along != 0))
    run_over = _move_traffic(state, level, body_x, body_y, rng)
    state.y += level.drift * state.riding

    if RIVER_LEFT <= state.x <= RIVER_RIGHT and not state.riding:
        return level.drowning, ENDED
    if run_over or not -CHICKEN_MARGIN < state.y < HEIGHT + CHICKEN_MARGIN:
        return DEATH_REWARD, ENDED
    reward = 0.0
    if state.riding and not state.wet:
        state.wet, reward = True, LOG_REWARD
    if state.x >= FAR_BANK and not state.crossed:
        state.crossed, reward = True, reward + BANK_REWARD
    if state.x >= GOAL_X:
        return reward + WIN_REWARD, WON
    return parts.unless_late(state, level.limit, reward, RUNNING)


@kernel
def _move_traffic(state: Record, level: Record, x: int, y: int, rng: Record) -> bool:
    """Spawn, test, drop and move every car and log. Set `riding`; say whether a car has struck."""
    struck, oldest, state.riding = False, -1, 0
    for k in range(LANE_COUNT):
        lane, places, is_log = level.lanes[k], state.places[k], k < LOG_LANES
        if state.frames == state.due[k]:
            state.due[k] = (state.frames // lane.period + 1) * lane.period
            if random(rng) < lane.chance:
                places.items[add(places)] = lane.start
        length, margin = (LOG_LENGTH, LOG_MARGIN) if is_log else (CAR_LENGTH, CAR_MARGIN)
        in_lane, kept = meets(x, BODY_WIDTH, lane.x, THING_WIDTH), 0
        for j in range(places.count):
            place = places.items[j]
            touches = in_lane and meets(y, BODY_HEIGHT, place, length)
            if touches and not is_log:
                struck = True
            elif touches and abs(place - lane.start) > oldest:
                oldest, state.riding = abs(place - lane.start), lane.heading
            if touches or -margin < place < HEIGHT + margin:
                places.items[np.uint64(kept)] = place + lane.heading * lane.speed
                kept += 1
        places.count = kept
    return struck


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    at = put_pair(out, 0, 2 * state.x / GOAL_X - 1, 2 * state.y / HEIGHT - 1, 1.0)
    at = put_waves(out, at, state.x / WIDTH, 5)
    at = put_waves(out, at, state.y / HEIGHT, 2)
    at = put_pair(out, at, 1.0 * ACROSS[state.action], 1.0 * ALONG[state.action], 1.0)
    at = put_pair(out, at, 1.0 * state.wet, 1.0 * state.crossed, 1.0)
    at = put_pair(out, at, 1.0 * state.riding, state.frames / level.limit, 1.0)
    for k in range(LANE_COUNT):
        # How far the next thing has to come, be it only due to spawn, and the last has gone.
        lane, places = level.lanes[k], state.places[k]
        level_with = state.y + (BODY_HEIGHT - CAR_LENGTH) // 2
        coming = lane.heading * (level_with - lane.start)
        coming += lane.speed * (state.due[k] - state.frames - 1)
        gone = HEIGHT
        for j in range(places.count):
            gap = lane.heading * (level_with - places.items[j])
            coming = min(coming, gap if gap >= 0 else coming)
            gone = min(gone, -gap if gap < 0 else gone)
        at = put(out, put(out, at, coming - SIGHT, SIGHT), gone - SIGHT / 2, SIGHT / 2)


@kernel
def cell(state: Record, level: Record) -> int:
    log_phase = state.frames % level.lanes[0].period // 20
    return cell_of((state.x // 30, state.y // 30, log_phase))


def _car(colour: int) -> np.ndarray:
    glass = art.box(6, 16, 38, 5.9, 0x24405C) + art.box(6, 58, 38, 5.9, 0x24405C)
    return art.picture(art.box(0, 0, THING_WIDTH, CAR_LENGTH, colour), glass)


CAR_ART = np.stack([_car(colour) for colour in (0xFFB020, 0xFF8FA3, 0x7FD8F5)])
LOG_ART = art.picture(
    art.box(0, 0, THING_WIDTH, LOG_LENGTH, 0xC08A4A),
    art.box(11, 8, 3, 40, 0x8A5A2B) + art.box(24, 26, 3, 36, 0x8A5A2B),
    art.box(37, 12, 3, 30, 0x8A5A2B),
)
CHICKEN_ART = art.picture(
    art.oval(-22, 8, 42, 30, WHITE) + art.disc(11, 9, 10, WHITE),
    art.box(6, -5, 10, 6, 0xE53935) + art.polygon([(19, 6), (28, 10), (19, 14)], 0xFF9800),
    art.disc(14, 7, 2, INK) + art.oval(-13, 18, 20, 5.5, 0xD5D9E0),
    art.box(-6, 37, 3, 7, 0xFF9800) + art.box(4, 37, 3, 7, 0xFF9800),
)


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for k in range(LANE_COUNT):
        shapes = LOG_ART if k < LOG_LANES else CAR_ART[k % len(CAR_ART)]
        for j in range(state.places[k].count):
            sprite(canvas, shapes, 1.0 * level.lanes[k].x, 1.0 * state.places[k].items[j], 1.0)
    facing = -1.0 if ACROSS[state.action] < 0 else 1.0
    sprite(canvas, CHICKEN_ART, state.body_x + BODY_WIDTH / 2, 1.0 * state.y, facing)


def _scenery() -> np.ndarray:
    shapes = art.box(0, 0, WIDTH, HEIGHT, 0x4E9A45) + art.box(150, 0, 660, HEIGHT, 0xB5A66E)
    for x, width, colour in ((170, 210, 0x474C55), (400, 150, 0x14508F), (570, 220, 0x474C55)):
        shapes += art.box(x, 0, width, HEIGHT, colour)
    for y in range(0, HEIGHT, 50):
        for x in (243, 306, 623, 683):
            shapes += art.box(x, y + 10, 3, 26, 0x9AA0A6)
        shapes += art.box(478, y + 20, 3, 18, 0x3C78B8)
        shapes += art.box(GOAL_X + 45, y, 10, 25, WHITE) + art.box(
            GOAL_X + 55, y + 25, 10, 25, WHITE
        )
    return art.picture(shapes, *(tree(940, y, 0x2F7436) for y in (90, 250, 420)))


def make(level: int) -> World:
    rules, lanes = LEVELS[level], []
    for k, (x, heading, chance) in enumerate(LANES):
        speed = LOG_SPEED if k < LOG_LANES else rules["car_speed"]
        start = -SPAWN_MARGIN if heading > 0 else HEIGHT + SPAWN_MARGIN
        lanes.append((x, heading, chance, FIRSTS[level][k], PERIODS[level][k], speed, start))
    data = parts.filled(LEVEL, lanes=lanes, **rules)
    return parts.arcade_world(sys.modules[__name__], data, _scenery())
