"""I Love Traffic: flip the lights so that cars cross with no crash and no jam. Nothing is random.

Each car that crosses pays an equal share of 1. A crash or a jam ends the game with -1.
"""

import sys
from typing import NamedTuple

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import add, cell_of, put, put_pair, put_waves, record, remove
from pocketrl.worlds.arcade.scenery import INK, WHITE, tree
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, sprite

WIDTH, HEIGHT = 500, 500
ACTIONS = {"wait": "", "flip 1": "1", "flip 2": "2", "flip 3": "3", "flip 4": "4"}

DOWN, UP, LEFT, RIGHT, HEADINGS = 0, 1, 2, 3, 4  # a level has at most one lane for each
CAR_LENGTH, CAR_WIDTH, SPEED, FOLLOWING_GAP = 40, 25, 5, 45
SPAWN_PERIOD, CROSSING = 90, 270
LOSS_REWARD = -1.0
NEVER = -1
CARS_SEEN, SIGHT = 3, 150.0


class Lane(NamedTuple):
    """`hold`, `score` and `end` are places on the screen along the lane's own axis."""

    heading: int
    start: tuple[int, int]
    end: int
    light: int = 0
    lamp: tuple[int, int] = (0, 0)
    hold: tuple[int, int] = (NEVER, NEVER)
    score: int = NEVER


WEST, EAST = Lane(LEFT, (465, 255), 0), Lane(RIGHT, (5, 310), 500)
SOUTH = Lane(DOWN, (285, 10), 500, 1, (210, 195), (210, 215), 270)
# For each level: the cars to win, the queue that is a jam, and the lanes.
LEVELS = {
    0: (5, 4, [Lane(DOWN, (230, 10), 500, 1, (170, 265), (230, 250), 300)]),
    1: (10, 3, [SOUTH, WEST]),
    2: (10, 4, [SOUTH, WEST, EAST]),
    3: (10, 2, [SOUTH._replace(lamp=(210, 105), hold=(105, 105)), WEST, EAST]),
    4: (
        20,
        8,
        [
            Lane(DOWN, (230, 10), 500, 1, (170, 195), (210, 215), 270),
            Lane(UP, (280, 500), 0, 4, (340, 360), (335, 345), 270),
            Lane(LEFT, (465, 255), 0, 2, (340, 195), (330, 345), 300),
            Lane(RIGHT, (5, 310), 500, 3, (170, 360), (175, 190), 210),
        ],
    ),
}

# Here places are distances driven from the start. A lane that a level lacks has an `end` of 0.
LANE = record(
    x=int, y=int, dx=int, dy=int, light=int, lamp_x=float, lamp_y=float, hold_from=int,
    hold_to=int, score=int, end=int, middle=int,
)  # fmt: skip
LEVEL = record(lanes=(LANE, HEADINGS), goal=int, jam=int)
STATE = record(
    phase=int, action=int, green=int, scored=int, queue=int, cars=(parts.pool("i2", 24), HEADINGS)
)  # `green` has a bit for each light
FIELDS = parts.features(
    phase=6, scored=1, queue=1, down=2 + CARS_SEEN, up=2 + CARS_SEEN, left=2 + CARS_SEEN,
    right=2 + CARS_SEEN,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.phase = state.action = state.green = state.scored = state.queue = 0
    for heading in range(HEADINGS):
        state.cars[heading].count = 0
    _spawn(state, level)


@kernel
def _spawn(state: Record, level: Record) -> None:
    for heading in range(HEADINGS):
        if level.lanes[heading].end:
            state.cars[heading].items[add(state.cars[heading])] = 0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.action = action
    if action:
        state.green ^= 1 << action
    state.phase += 1
    if state.phase == SPAWN_PERIOD:
        state.phase = 0
        _spawn(state, level)
    crashed, before = _crashed(state, level), state.scored
    state.queue = 0
    for heading in range(HEADINGS):
        _drive(state, level.lanes[heading], state.cars[heading])
    if crashed or state.queue >= level.jam:
        return LOSS_REWARD, ENDED
    state.scored = min(state.scored, level.goal)
    return (state.scored - before) / level.goal, WON if state.scored == level.goal else RUNNING


@kernel
def _crashed(state: Record, level: Record) -> bool:
    for upright in range(DOWN, UP + 1):
        lane, cars = level.lanes[upright], state.cars[upright]
        for k in range(cars.count):
            y = lane.y + lane.dy * cars.items[k]
            for level_with in range(LEFT, RIGHT + 1):
                other, others = level.lanes[level_with], state.cars[level_with]
                if -CAR_LENGTH < y - other.y < CAR_WIDTH:
                    for j in range(others.count):
                        x = other.x + other.dx * others.items[j]
                        if -CAR_LENGTH < x - lane.x < CAR_WIDTH:
                            return True
    return False


@kernel
def _drive(state: Record, lane: Record, cars: Record) -> None:
    """Move a lane's cars. One that takes a deleted car's place loses its turn, as in the original.

    The original never deletes right-bound cars, so there no turn is lost.
    """
    red, k = not (state.green >> lane.light) & 1, 0
    while k < cars.count:
        place, ahead = cars.items[k], 0
        for other in range(cars.count):
            ahead += cars.items[other] == place + FOLLOWING_GAP
        if not (red & (lane.hold_from <= place) & (place <= lane.hold_to)):
            state.queue += ahead
            if not ahead:
                cars.items[k] = place + SPEED
                state.scored += place + SPEED == lane.score
                if place + SPEED >= lane.end:
                    remove(cars, k)
                    k -= lane.dx > 0
        k += 1


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    at = put_waves(out, 0, state.phase / SPAWN_PERIOD, 3)
    at = put_pair(out, at, state.scored / level.goal, state.queue / level.jam, 1.0)
    for heading in range(HEADINGS):
        lane, cars = level.lanes[heading], state.cars[heading]
        flipped = lane.light and state.action == lane.light
        green = (2.0 * ((state.green >> lane.light) & 1) - 1.0) * (lane.light > 0)
        at = put_pair(out, at, green, 1.0 if flipped else 0.0, 1.0)
        k = 0  # the first car that has not left the crossing
        while k < cars.count and cars.items[k] > lane.middle + 2 * CAR_LENGTH:
            k += 1
        for seen in range(k, k + CARS_SEEN):
            to_go = lane.middle - cars.items[seen] if seen < cars.count else 2 * SIGHT
            at = put(out, at, to_go - SIGHT / 2, 1.5 * SIGHT)


@kernel
def cell(state: Record, level: Record) -> int:
    return cell_of((state.scored, state.queue, state.green, state.phase // 10))


def _car(heading: int, colour: int) -> np.ndarray:
    def part(along: float, across: float, length: float, colour: int) -> art.Shapes:
        start = along if heading in (DOWN, RIGHT) else CAR_LENGTH - along - length
        if heading in (DOWN, UP):
            return art.box(across, start, CAR_WIDTH - 2 * across, length, colour)
        return art.box(start, across, length, CAR_WIDTH - 2 * across, colour)

    glass = part(25, 3, 5.5, 0x24405C) + part(6, 3, 4, 0x24405C)
    return art.picture(part(0, 0, CAR_LENGTH, colour), glass, part(38, 2, 2, WHITE))


CAR_ART = np.stack([_car(*pair) for pair in enumerate((0xFFD23F, 0xFFB4A2, 0x9BE7FF, 0xD9C8FF))])
RED_ART, GREEN_ART = (art.picture(art.disc(20, 20, 14, c)) for c in (0xE01E1E, 0x6BFF8A))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for heading in range(HEADINGS):
        lane, cars = level.lanes[heading], state.cars[heading]
        if lane.light:
            lamp = GREEN_ART if (state.green >> lane.light) & 1 else RED_ART
            sprite(canvas, lamp, lane.lamp_x, lane.lamp_y, 1.0)
        for k in range(cars.count):
            x, y = lane.x + lane.dx * cars.items[k], lane.y + lane.dy * cars.items[k]
            sprite(canvas, CAR_ART[heading], float(x), float(y), 1.0)


def _measured(lane: Lane) -> tuple[float, ...]:
    """Return a lane as a `LANE` record."""
    dx, dy = ((0, 1), (0, -1), (-1, 0), (1, 0))[lane.heading]

    def driven(place: int) -> int:
        return NEVER if place == NEVER else (place - lane.start[dx == 0]) * (dx + dy)

    marks = *sorted(map(driven, lane.hold)), driven(lane.score), driven(lane.end), driven(CROSSING)
    return (*lane.start, dx, dy, lane.light, *lane.lamp, *marks)


def _strip(lane: Lane, along: float, length: float, margin: float, colour: int) -> art.Shapes:
    """Return a stretch of a lane, wider than its cars by `margin` on each side."""
    x, y = lane.start
    if lane.heading in (DOWN, UP):
        return art.box(x - margin, along, CAR_WIDTH + 2 * margin, length, colour)
    return art.box(along, y - margin, length, CAR_WIDTH + 2 * margin, colour)


def _scenery(lanes: list[Lane]) -> np.ndarray:
    kerbs, roads, marks = [], [], []
    for lane in lanes:
        kerbs += _strip(lane, 0, WIDTH, 21, 0xB9BDB4)
        roads += _strip(lane, 0, WIDTH, 15, 0x474C55)
        for along in range(10, WIDTH, 50):
            marks += _strip(lane, along, 22, -11, 0x6C727D)
        if lane.light:
            first, last = lane.hold
            stop_line = first + CAR_LENGTH + 1 if lane.heading in (DOWN, RIGHT) else last - 5
            marks += _strip(lane, stop_line, 4, 6, WHITE) + art.box(*lane.lamp, 40, 40, INK)
            for pip in range(lane.light):  # the light's number
                marks += art.box(lane.lamp[0] + 3 + 10 * pip, lane.lamp[1] - 8, 5, 5, WHITE)
    trees = [(60, 110), (130, 70), (90, 190), (420, 90), (450, 180), (70, 450), (430, 470)]
    ground = art.box(0, 0, WIDTH, HEIGHT, 0x6FA35C)
    return art.picture(ground, *(tree(x, y, 0x4C8447) for x, y in trees), kerbs, roads, marks)


def make(level: int) -> World:
    goal, jam, lanes = LEVELS[level]
    data = parts.filled(LEVEL, goal=goal, jam=jam)
    for lane in lanes:
        data["lanes"][lane.heading] = _measured(lane)
    lights = max(lane.light for lane in lanes)
    keys = list(ACTIONS.values())[: 1 + lights] if lights > 1 else ["", "space"]
    return parts.arcade_world(
        sys.modules[__name__],
        data,
        _scenery(lanes),
        actions=tuple(ACTIONS)[: 1 + lights],
        keys=parts.key_map(keys),
        taps=True,
    )
