"""Boss Level Pumpkin: shoot the ghost overhead and dodge what it drops.

Each hit pays a share of about 1, and the last one wins. Each of the four lives costs 0.25. Only the
ghost's first place and speed are random. The game has no clock, so the runner cuts long ones off.
"""

import math
import sys

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import add, cell_of, meets, put_pair, put_waves, record, remove
from pocketrl.worlds.arcade.scenery import INK, SKIN, WHITE, eyes, tree
from pocketrl.worlds.chance import randint
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, box, sprite

WIDTH, HEIGHT = 700, 700
ACTIONS = {
    " ".join(filter(None, (jump, fire, walk))) or "wait": "+".join(
        filter(None, (jump and "up", fire and "space", walk))
    )
    for jump in ("", "jump")
    for fire in ("", "fire")
    for walk in ("", "left", "right")
}
STEER = np.array([0, -1, 1] * 4)
FIRE = np.array([0, 0, 0, 1, 1, 1] * 2)
JUMP = np.array([0] * 6 + [1] * 6)

START_X, GROUND_Y, PACE, LEFT_LIMIT, RIGHT_LIMIT, JUMP_COUNTER = 50.0, 560.0, 15.0, 10, 571, 10
BODY_LEFT, BODY_TOP, BODY_WIDTH, BODY_HEIGHT = 17.0, 11.0, 29, 52
LIVES, LIFE_REWARD = 4, -0.25
MUZZLE_X, MUZZLE_Y, BULLET_SIZE, BULLET_SPEED, BULLET_CEILING, RELOAD_STEPS = 69, 32, 30, 20, 5, 10
GHOST_LEFT, GHOST_TOP, GHOST_WIDTH, GHOST_HEIGHT = 25.0, 75, 110, 105
GHOST_STARTS, GHOST_MIN_X, GHOST_MAX_X, GHOST_SPEED = 400, -60.0, 560.0, 4.0
DROP_Y, LANDING_Y, DROP_LEFT, DROP_TOP, DROP_HEIGHT = 50, 520, 2.0, 5, 85
ROLL_SPEED, ROLL_MIN_X, ROLL_MAX_X = 4.0, 10.0, 640.0
TICKS_PER_STEP, TIME_LIMIT, SIGHT = 2, 2000, 300.0

# Cats last `lifetime` ticks. Drops with no lifetime are pumpkins, which roll off the field.
_CATS = {"period": 16, "drop_width": 92}
_WEAK = {"hits": 20, "hit_reward": 0.05, "speeds": [4, 4.5]}
LEVELS = {
    1: {**_WEAK, **_CATS, "fall": 15, "lifetime": 75},
    2: {
        "hits": 38, "hit_reward": 20 / 750, "speeds": [4.5, 4.75, 5, 5.2], **_CATS, "fall": 17,
        "lifetime": 100,
    },
    3: {**_WEAK, "period": 15, "drop_width": 85, "fall": 17, "lifetime": 0},
}  # fmt: skip

LEVEL = record(
    hits=int, hit_reward=float, speeds=parts.pool(float, 4), period=int, drop_width=int, fall=int,
    lifetime=int,
)  # fmt: skip
STATE = record(
    frames=int, action=int, x=float, y=float, jumping=bool, counter=int, reload=int, lives=int,
    ghost_x=float, ghost_speed=float, health=int, next_drop=int,
    bullets=parts.pool(record(x="i4", y="i4"), 8),
    drops=parts.pool(record(x=float, y="i4", age="i2", heading="i2"), 12),
)  # fmt: skip
FIELDS = parts.features(
    x=1, x_waves=4, height=1, jump=2, last_action=3, reload=1, lives=1, ghost=6, falling=4,
    landed_left=4, landed_right=4,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames = state.action = state.reload = state.next_drop = 0
    state.bullets.count = state.drops.count = 0
    state.x, state.y, state.jumping, state.counter = START_X, GROUND_Y, False, JUMP_COUNTER
    state.lives, state.health = LIVES, level.hits
    state.ghost_x = randint(rng, 0, GHOST_STARTS - 1)
    choice = randint(rng, 0, 2 * level.speeds.count - 1)
    state.ghost_speed = level.speeds.items[choice // 2] * (1 - 2 * (choice % 2))
    _tick(state, level)


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    health, lives = state.health, state.lives
    _fly_bullets(state)
    if state.next_drop == 0:
        drop = state.drops.items[add(state.drops)]
        drop.x, drop.y, drop.age, drop.heading = state.ghost_x, DROP_Y, 0, 0
        state.next_drop = level.period
    state.next_drop -= 1
    _meet_drops(state, level)
    _obey(state, action)
    _tick(state, level)
    reward = (health - state.health) * level.hit_reward + (lives - state.lives) * LIFE_REWARD
    return reward, WON if state.health <= 0 else ENDED if state.lives <= 0 else RUNNING


@kernel
def _fly_bullets(state: Record) -> None:
    """Here and among drops, the one that takes a deleted one's place loses its turn."""
    bullets, ghost_left, k = state.bullets, math.trunc(state.ghost_x + GHOST_LEFT), 0
    while k < bullets.count:
        bullet = bullets.items[k]
        left, top = bullet.x - BULLET_SIZE // 2, bullet.y - BULLET_SIZE // 2
        hits = meets(top, BULLET_SIZE, GHOST_TOP, GHOST_HEIGHT)
        hits &= meets(left, BULLET_SIZE, ghost_left, GHOST_WIDTH)
        if hits or bullet.y <= BULLET_CEILING:
            state.health -= hits
            remove(bullets, k)
        else:
            bullet.y -= BULLET_SPEED
        k += 1


@kernel
def _meet_drops(state: Record, level: Record) -> None:
    x, y, k = math.trunc(state.x + BODY_LEFT), math.trunc(state.y + BODY_TOP), 0
    while k < state.drops.count:
        drop = state.drops.items[k]
        expired = (
            drop.age > level.lifetime if level.lifetime else not ROLL_MIN_X < drop.x < ROLL_MAX_X
        )
        hits = meets(x, BODY_WIDTH, math.trunc(drop.x + DROP_LEFT), level.drop_width)
        hits &= meets(y, BODY_HEIGHT, drop.y + DROP_TOP, DROP_HEIGHT)
        if expired or hits:
            state.lives -= not expired
            remove(state.drops, k)
        k += 1


@kernel
def _obey(state: Record, action: int) -> None:
    state.reload = max(state.reload - 1, 0)
    if state.reload == 0 and FIRE[action]:
        bullet = state.bullets.items[add(state.bullets)]
        bullet.x, bullet.y = round(state.x + MUZZLE_X), round(state.y + MUZZLE_Y)
        state.reload = RELOAD_STEPS
    steer = STEER[action]
    state.x += PACE * steer * (state.x <= RIGHT_LIMIT if steer > 0 else state.x >= LEFT_LIMIT)
    if not state.jumping:
        state.jumping = JUMP[action] != 0
    elif state.counter >= -JUMP_COUNTER:
        state.y -= state.counter * abs(state.counter) / 2
        state.counter -= 1
    else:
        state.jumping, state.counter = False, JUMP_COUNTER


@kernel
def _tick(state: Record, level: Record) -> None:
    for _ in range(TICKS_PER_STEP):
        for k in range(state.drops.count):
            drop = state.drops.items[k]
            drop.age += 1
            if drop.y > LANDING_Y:
                drop.x += ROLL_SPEED * drop.heading
            else:
                drop.y += level.fall
                drop.heading = 0 if level.lifetime else 1 if drop.x <= state.x else -1
        if state.ghost_x >= GHOST_MAX_X:
            state.ghost_speed = -GHOST_SPEED
        elif state.ghost_x <= GHOST_MIN_X:
            state.ghost_speed = GHOST_SPEED
        state.ghost_x += state.ghost_speed


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    action = state.action
    at = put_waves(out, parts.put(out, 0, state.x - SIGHT, SIGHT), state.x / WIDTH, 2)
    at = put_pair(out, at, (GROUND_Y - state.y) / 200, 1.0 * state.jumping, 1.0)
    at = put_pair(out, at, state.jumping * state.counter / JUMP_COUNTER, 1.0 * STEER[action], 1.0)
    at = put_pair(out, at, 1.0 * FIRE[action], 1.0 * JUMP[action], 1.0)
    at = put_pair(out, at, state.reload / RELOAD_STEPS, state.lives / LIVES, 1.0)

    # The ghost's offset from the muzzle: now, and when a bullet that is fired now would arrive.
    aim = state.x + MUZZLE_X - GHOST_LEFT - GHOST_WIDTH / 2
    flight = (state.y + MUZZLE_Y - GHOST_TOP - GHOST_HEIGHT) / BULLET_SPEED
    later = state.ghost_x + state.ghost_speed * TICKS_PER_STEP * flight
    later = max(min(later, 2 * GHOST_MAX_X - later), 2 * GHOST_MIN_X - later)
    at = put_pair(out, at, state.ghost_x - aim, later - aim, SIGHT)
    at = put_pair(out, at, (state.ghost_x - 250) / 320, state.ghost_speed / 5.2, 1.0)
    at = put_pair(out, at, state.health / level.hits, state.next_drop / level.period, 1.0)

    # The two newest drops in the air, and the nearest on the ground to either side.
    centre = state.x + BODY_LEFT + BODY_WIDTH / 2 - DROP_LEFT - level.drop_width / 2
    new_x = old_x = new_y = old_y = 0.0
    left = right = next_left = next_right = SIGHT
    left_k = right_k = -1
    for k in range(state.drops.count):
        drop = state.drops.items[k]
        gap = drop.x - centre
        if drop.y <= LANDING_Y:
            old_x, old_y, new_x, new_y = new_x, new_y, gap, drop.y / LANDING_Y
        elif gap < 0:
            left_k = k if -gap < left else left_k
            left, next_left = min(left, -gap), min(next_left, max(left, -gap))
        else:
            right_k = k if gap < right else right_k
            right, next_right = min(right, gap), min(next_right, max(right, gap))
    at = put_pair(out, put_pair(out, at, new_x, old_x, SIGHT), new_y, old_y, 1.0)
    for k, gap, next_gap in ((left_k, left, next_left), (right_k, right, next_right)):
        drop = state.drops.items[max(k, 0)]
        at = put_pair(out, at, 2 * gap - SIGHT, 2 * next_gap - SIGHT, SIGHT)
        remaining = max(level.lifetime - drop.age, 0) / 64
        at = put_pair(out, at, 1.0 * drop.heading * (k >= 0), remaining * (k >= 0), 1.0)


@kernel
def cell(state: Record, level: Record) -> int:
    return cell_of((state.health, state.lives, int(state.x // 120), int(state.ghost_x // 160)))


PLAYER_ART = art.picture(
    art.box(17, 29, 29, 24, 0xFFF3D6) + art.box(21, 14, 21, 15, SKIN),
    art.box(18, 8, 27, 8, 0xE53935) + eyes(33, 21, 8, 3),
    art.box(44, 36, 28, 7, SKIN) + art.box(65, 20, 8, 20, 0xB0BEC5),
    art.box(19, 53, 9, 10, 0xE53935) + art.box(35, 53, 9, 10, 0xE53935),
)
GHOST_ART = art.picture(
    art.oval(25, 75, 110, 84, 0xDFF6FF) + art.box(25, 117, 110, 48, 0xDFF6FF),
    *(art.polygon([(x, 165), (x + 36.6, 165), (x + 18, 182)], 0xDFF6FF) for x in (25, 61.7, 98.4)),
    art.oval(52, 102, 16, 22, INK)
    + art.oval(92, 102, 16, 22, INK)
    + art.oval(68, 134, 24, 16, INK),
)
CAT_ART = art.picture(
    art.oval(2, 20, 92, 70, 0x9C8CF0),
    art.polygon([(8, 5), (38, 26), (8, 44)], 0x9C8CF0),
    art.polygon([(88, 5), (88, 44), (58, 26)], 0x9C8CF0),
    art.box(26, 44, 12, 12, INK) + art.box(58, 44, 12, 12, INK) + art.box(42, 66, 12, 6, WHITE),
)
PUMPKIN_ART = art.picture(
    art.oval(2, 14, 85, 76, 0xFF9226) + art.box(39, 5, 11, 12, 0x5DAA4B),
    art.box(22, 38, 12, 12, INK) + art.box(55, 38, 12, 12, INK) + art.box(26, 65, 37, 6.5, INK),
)
BULLET_ART = art.picture(art.disc(0, 0, 14, 0xFFF176))


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    sprite(canvas, GHOST_ART, state.ghost_x, 0.0, 1.0)
    for k in range(state.drops.count):
        drop = state.drops.items[k]
        sprite(canvas, CAT_ART if level.lifetime else PUMPKIN_ART, drop.x, 1.0 * drop.y, 1.0)
    for k in range(state.bullets.count):
        bullet = state.bullets.items[k]
        sprite(canvas, BULLET_ART, 1.0 * bullet.x, 1.0 * bullet.y, 1.0)
    sprite(canvas, PLAYER_ART, state.x, state.y, 1.0)
    if state.health > 0:
        box(canvas, 20.0, 20.0, 300 * state.health / level.hits, 18.0, 0xDFF6FF)
    for life in range(state.lives):
        box(canvas, 20.0 + 42 * life, 658.0, 28.0, 22.0, 0xFF8A80)


def make(level: int) -> World:
    scenery = art.picture(
        art.box(0, 0, WIDTH, HEIGHT, 0x241E45) + art.disc(590, 270, 46, 0x3B3563),
        art.oval(-120, 500, 520, 260, 0x2C2852) + art.oval(300, 530, 520, 220, 0x312C5A),
        *(tree(x, y, 0x1B1838) for x, y in ((90, 520), (200, 512), (560, 540))),
        art.box(0, 623, WIDTH, 77, 0x43302B) + art.box(20, 20, 300, 18, 0x3B3563),
    )
    data = parts.filled(LEVEL, **LEVELS[level])  # type: ignore[arg-type]
    return parts.arcade_world(sys.modules[__name__], data, scenery, time_limit=TIME_LIMIT)
