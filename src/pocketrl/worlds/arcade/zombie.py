"""Zombie Onslaught: hold three lanes against walking zombies. Nothing is random.

Each kill pays an equal share of 1, and the last one wins. A zombie that gets past the left edge
ends the game with -1.
"""

import sys

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import add, cell_of, meets, put, put_pair, record, remove
from pocketrl.worlds.arcade.scenery import INK, SKIN, cloud, eyes, tree
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, sprite

WIDTH, HEIGHT = 500, 500
ACTIONS = {"wait": "", "up": "up", "down": "down", "fire": "space"}
UP, DOWN, FIRE = 1, 2, 3

LANES, FIRST_LANE_Y, LANE_GAP = 3, 200.0, 100.0
WEAK, STRONG = 2, 3  # hits to kill
ZOMBIE_LEFT, ZOMBIE_WIDTH = -5.0, 40.0
CRATE_X, CRATE_WIDTH, CRATE_BITES, RUSH_SPEED = 75.0, 30.0, 10, 3.0
MUZZLE_X, BULLET_SIZE, BULLET_SPEED, RELOAD_STEPS = 65.0, 12.0, 8.0, 7
WALK_SPEED, CHANGE_STEPS = 5.0, 22  # a change of lane ends with two steps of rest
LOSS_REWARD = -1.0

# For each lane from the top, where its weak and its strong zombies start.
LEVELS: dict[int, list[tuple[tuple[int, ...], tuple[int, ...]]]] = {
    1: [((569,), ()), ((499, 549, 619), ()), ((499, 569), ())],
    2: [
        ((569, 879), (699, 909)),
        ((499, 549, 619, 879), (699, 739, 769, 799, 909, 929)),
        ((499, 569, 879), (699, 909)),
    ],
}

ZOMBIE = record(x="f4", speed="f4", kind="i4", health="i4")
LANE = record(zombies=parts.pool(ZOMBIE, 12), crate=int)  # the nearest zombie comes first
LEVEL = record(lanes=(LANE, LANES), zombies=int)
STATE = record(
    frames=int, action=int, y=float, lane=int, busy=int, reload=int, alive=int,
    bullets=parts.pool(record(x="f4", was="f4", lane=int), 16), lanes=(LANE, LANES),
)  # fmt: skip
FIELDS = parts.features(
    y=1, busy=1, reload=1, last_action=2, top_lane=7, middle_lane=7, bottom_lane=7
)


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = state.busy = state.reload = state.bullets.count = 0
    state.lane, state.alive = LANES - 1, level.zombies
    state.y = FIRST_LANE_Y + LANE_GAP * state.lane
    for k in range(LANES):
        state.lanes[k] = level.lanes[k]


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    before = state.alive
    _fly_bullets(state)
    reward = (before - state.alive) / level.zombies
    if state.alive == 0:
        return reward, WON
    for lane in range(LANES):
        if _walk_zombies(state.lanes[lane]):
            return LOSS_REWARD, ENDED
    _obey(state, action)
    return reward, RUNNING


@kernel
def _fly_bullets(state: Record) -> None:
    """Test bullets against weak zombies, then strong ones.

    The bullet that takes a deleted one's place loses its turn, as in the original.
    """
    bullets = state.bullets
    for k in range(bullets.count):
        bullets.items[k].was = bullets.items[k].x
    for kind in range(WEAK, STRONG + 1):
        k = 0
        while k < bullets.count:
            bullet = bullets.items[k]
            if (bullet.was > WIDTH and kind == WEAK) or _strikes(state, bullet, kind):
                remove(bullets, k)
            elif kind == WEAK:
                bullet.x += BULLET_SPEED
            k += 1


@kernel
def _strikes(state: Record, bullet: Record, kind: int) -> bool:
    """Wound the first weak zombie under a bullet, or every strong one."""
    zombies = state.lanes[bullet.lane].zombies
    left, struck, k = bullet.was - BULLET_SIZE / 2, False, 0
    while k < zombies.count and zombies.items[k].x + ZOMBIE_LEFT < left + BULLET_SIZE:
        zombie = zombies.items[k]
        k += 1
        if zombie.kind == kind and left < zombie.x + ZOMBIE_LEFT + ZOMBIE_WIDTH:
            struck = True
            zombie.health -= 1
            if zombie.health == 0:
                k -= 1
                remove(zombies, k)
                state.alive -= 1
            if kind == WEAK:
                break
    return struck


@kernel
def _walk_zombies(lane: Record) -> bool:
    """Let a lane's zombies bite and walk, and say whether one has got through."""
    for k in range(lane.zombies.count):
        zombie = lane.zombies.items[k]
        if zombie.x <= 0:
            return True
        if meets(zombie.x + ZOMBIE_LEFT, ZOMBIE_WIDTH, CRATE_X, CRATE_WIDTH) and lane.crate:
            lane.crate -= 1
            zombie.speed = 0.0 if lane.crate else RUSH_SPEED
        zombie.x -= zombie.speed
    return False


@kernel
def _obey(state: Record, action: int) -> None:
    state.reload = max(state.reload - 1, 0)
    if state.busy:
        state.busy -= 1
        gap = FIRST_LANE_Y + LANE_GAP * state.lane - state.y
        state.y += min(max(gap, -WALK_SPEED), WALK_SPEED)
    elif action == FIRE and state.reload == 0:
        bullet = state.bullets.items[add(state.bullets)]
        bullet.x, bullet.lane, state.reload = MUZZLE_X, state.lane, RELOAD_STEPS
    else:
        lane = min(max(state.lane + (action == DOWN) - (action == UP), 0), LANES - 1)
        state.busy = CHANGE_STEPS * (lane != state.lane)
        state.lane = lane


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    at = put(out, 0, state.y - FIRST_LANE_Y - LANE_GAP, LANE_GAP)
    at = put_pair(out, at, state.busy / CHANGE_STEPS, state.reload / RELOAD_STEPS, 1.0)
    climb = (state.action == DOWN) - (state.action == UP)
    at = put_pair(out, at, 1.0 * climb, 1.0 * (state.action == FIRE), 1.0)
    for index in range(LANES):
        zombies, flying = state.lanes[index].zombies, 0
        for k in range(state.bullets.count):
            flying += state.bullets.items[k].lane == index
        # The threat is the nearest zombie that the bullets in the air will not stop.
        health, threat, wanted = 0, 2.0 * WIDTH, 0
        for k in range(zombies.count):
            health += zombies.items[k].health
            if wanted <= 0 < health - flying:
                threat, wanted = zombies.items[k].x, health - flying
        nearest = zombies.items[0].x if zombies.count else 2.0 * WIDTH
        at = put_pair(out, at, nearest - WIDTH, threat - WIDTH, float(WIDTH))
        at = put_pair(out, at, wanted / STRONG, flying / 8, 1.0)
        at = put_pair(out, at, health / 16, state.lanes[index].crate / CRATE_BITES, 1.0)
        at = put(out, at, 1.0 * (state.lane == index), 1.0)


@kernel
def cell(state: Record, level: Record) -> int:
    top, middle = state.lanes[0].zombies.count, state.lanes[1].zombies.count
    return cell_of((state.alive, top, middle, state.lane, state.frames // 32))


def _zombie(shirt: int, skin: int, size: float) -> np.ndarray:
    return art.picture(
        art.box(5, 20, 26 * size, 24 * size, shirt),
        art.box(3, 22 - 22 * size, 24 * size, 22 * size, skin),
        art.box(-6, 26, 20, 5, skin),
        art.box(8, 20 + 24 * size, 5.5, 12, INK) + art.box(23, 20 + 24 * size, 5.5, 12, INK),
        art.box(6, 7, 4, 4, 0xFFF176) + art.box(15, 7, 4, 4, 0xFFF176) + art.box(6, 16, 12, 2, INK),
    )


WEAK_ART, STRONG_ART = _zombie(0x4A5A78, 0x5C7F5A, 1.0), _zombie(0x4A0D14, 0x8E1B25, 1.3)
SOLDIER_ART = art.picture(
    art.box(29, 28, 22, 24, 0x123C8C) + art.box(31, 12, 18, 16, SKIN),
    art.box(28, 7, 24, 8, 0x123C8C) + eyes(43, 20, 6, 2.5) + art.box(38, 25, 27, 5, INK),
    art.box(31, 52, 5.5, 12, INK) + art.box(43, 52, 5.5, 12, INK),
)
CRATE_ART = art.picture(art.box(0, 40, 30, 40, 0x7A4A1E), art.box(4, 58, 22, 4, 0xB9824A))
BULLET_ART = art.picture(art.disc(0, 25, 6, INK))
HEALTH_ART = art.picture(art.box(0, -16, 8, 4, 0xE53935))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    sprite(canvas, SOLDIER_ART, 0.0, state.y, 1.0)
    for index in range(LANES):
        lane, y = state.lanes[index], FIRST_LANE_Y + LANE_GAP * index
        if lane.crate:
            sprite(canvas, CRATE_ART, CRATE_X, y, 1.0)
        for k in range(lane.zombies.count):
            zombie = lane.zombies.items[k]
            if zombie.x + ZOMBIE_LEFT >= WIDTH:
                break
            sprite(
                canvas, STRONG_ART if zombie.kind == STRONG else WEAK_ART, zombie.x + 0.0, y, 1.0
            )
            for pip in range(zombie.health):
                sprite(canvas, HEALTH_ART, zombie.x + 12.0 * pip, y, 1.0)
    for k in range(state.bullets.count):
        bullet = state.bullets.items[k]
        sprite(canvas, BULLET_ART, bullet.x + 0.0, FIRST_LANE_Y + LANE_GAP * bullet.lane, 1.0)


def make(level: int) -> World:
    lanes = []
    for weak, strong in LEVELS[level]:
        zombies = [(x, 1, WEAK, WEAK) for x in weak] + [(x, 1, STRONG, STRONG) for x in strong]
        lanes.append(parts.filled(LANE, zombies=sorted(zombies), crate=CRATE_BITES))
    count = sum(lane["zombies"]["count"] for lane in lanes)
    scenery = art.picture(
        art.box(0, 0, WIDTH, HEIGHT, 0xBFE3F5) + art.disc(420, 52, 30, 0xFFE27A),
        cloud(40, 30) + cloud(230, 55),
        art.oval(-80, 110, 340, 160, 0xA9C48E) + art.oval(190, 125, 400, 140, 0x9DBB84),
        *(tree(x, 172, 0x7BA36B) for x in (60, 105, 310, 440)),
        art.box(0, 172, WIDTH, HEIGHT, 0xB5DB84),
        *(art.box(0, FIRST_LANE_Y + LANE_GAP * k + 40, WIDTH, 42, 0xD9CF9E) for k in range(LANES)),
    )
    data = parts.filled(LEVEL, lanes=lanes, zombies=count)
    return parts.arcade_world(sys.modules[__name__], data, scenery)
