"""Super Onion Boy: run right to the goal, taking coins and landing on enemies. Nothing is random.

Coins, walkers, flyers and the ball pay 0.1 for each kind, and the goal 0.6. A death or a time-out
costs 1. Overlaps are tested as the step began, in whole units from the left edge of the view.
"""

import math
import sys

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.arcade import onion_level as plan
from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.onion_level import COINS, CRATE, ENEMY, FLYERS, PILLAR, SOFT, WALKERS
from pocketrl.worlds.arcade.parts import cell_of, meets, put, put_pair, put_waves, record
from pocketrl.worlds.arcade.scenery import COIN, INK, WHITE, cloud, eyes
from pocketrl.worlds.contract import ENDED, RUNNING, WON, Record, World
from pocketrl.worlds.raster import Canvas, box, disc, sprite

WIDTH, HEIGHT, VIEW_BEHIND = 600, 500, 200.0
ACTIONS = {
    "wait": "", "left": "left", "right": "right", "jump": "space", "jump left": "space+left",
    "jump right": "space+right",
}  # fmt: skip
STEER = np.array([0, -1, 1, 0, -1, 1])
FIRST_JUMP = 3

BODY_LEFT, BODY_TOP, BODY_WIDTH, BODY_HEIGHT = 7.0, 11.0, 48.0, 52.0
PACE, LEFT_LIMIT, FALL, GROUND_Y, JUMP_CEILING = 7.5, -30.0, 10.0, 300.0, 20.0
JUMP_COUNTER, JUMP_RISE, SPRING_COUNTER, SPRING_RISE = 8, 0.65, 11, 20.0
ENEMY_HEIGHT, STOMP_DEPTH, PATROLS_PER_STEP = 60.0, 26.0, 2
WALKER_LEFT, WALKER_WIDTH, WALKER_FEET, WAKING_X, WAKING_SPEED = 4.0, 45.0, 48.0, 2000.0, -1.5
FLYER_LEFT, FLYER_WIDTH = 24.0, 35.0
BALL_LEFT, BALL_LEFT_GOING_LEFT, BALL_WIDTH, BALL_STOMP_Y = 4.0, 34.0, 64.0, 238.0
BALL_BOOST, BALL_KICK, BALL_BOUNCE = 4.0, 5.0, 100.0
KIND_REWARD, WIN_REWARD, DEATH_REWARD, TIME_LIMIT = 0.1, 0.6, -1.0, 5001
SIGHT, LENGTH = 250.0, 5600.0

STATE = record(
    frames=int, timed_out=bool, jumping=bool, standing=bool, ball_fast=bool, action=int, x=float,
    y=float, counter=int, walkers=(ENEMY, WALKERS), flyers=(ENEMY, FLYERS), ball=ENEMY,
    coins=("u1", COINS),
)  # fmt: skip
FIELDS = parts.features(
    position=2, x_waves=14, y_waves=4, last_action=2, jump=2, standing=1, clock=1, room=4,
    walker_ahead=3, next_walker=3, walker_behind=3, flyer=3, ball=3, coin=2, coins_near=1,
)  # fmt: skip


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.frames, state.action, state.counter = 0, 0, JUMP_COUNTER
    state.timed_out = state.jumping = state.standing = state.ball_fast = False
    state.x, state.y, state.ball = level.start[0], level.start[1], level.ball
    for k in range(WALKERS):
        state.walkers[k] = level.walkers[k]
    for k in range(FLYERS):
        state.flyers[k] = level.flyers[k]
    for k in range(COINS):
        state.coins[k] = True
    _patrol_all(state)


@kernel
def _patrol(enemy: Record) -> None:
    place, speed = enemy.place, enemy.speed
    for _ in range(PATROLS_PER_STEP):
        if place >= enemy.greatest + speed if speed > 0 else place <= enemy.least - speed:
            speed = -speed
        place += speed
    enemy.place, enemy.speed = place, speed


@kernel
def _patrol_all(state: Record) -> None:
    for k in range(WALKERS):
        _patrol(state.walkers[k])
    for k in range(FLYERS):
        _patrol(state.flyers[k])
    _patrol(state.ball)


@kernel
def _column(level: Record, x: float) -> Record:
    index = int((x - plan.FIRST_X) * (1 / plan.COLUMN_WIDTH))
    return level.columns[min(max(index, 0), plan.COLUMNS - 1)]


@kernel
def _seen(x: float, view: float) -> float:
    return float(math.trunc(x - view))


@kernel
def _touches(view: float, top: float, x: float, y: float, width: float, height: float) -> bool:
    """Say whether the player's box, whose top is at `top`, overlaps another."""
    beside = meets(VIEW_BEHIND + BODY_LEFT, BODY_WIDTH, _seen(x, view), width)
    return beside and meets(top, BODY_HEIGHT, y, height)


@kernel
def _ball_left(ball: Record) -> float:
    return ball.place + (BALL_LEFT_GOING_LEFT if ball.speed < 0 else BALL_LEFT)


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.frames += 1
    state.action = action
    view, y, top = state.x - VIEW_BEHIND, state.y, float(math.trunc(state.y + BODY_TOP))
    column = _column(level, state.x + BODY_LEFT)
    steer = STEER[action] * ((STEER[action] > 0) | (state.x > LEFT_LIMIT))
    state.x += PACE * steer
    _jump(state, action >= FIRST_JUMP)
    beside, state.standing = 0, False  # a bit for each of the column's solids
    for k in range(column.solids.count):
        solid = level.solids.items[column.solids.items[k]]
        if _touches(view, top, solid.x, solid.y, solid.width, solid.height):
            state.standing |= solid.rest >= y + solid.depth
            beside |= (solid.rest < y + solid.depth and solid.kind != SOFT) << k
    if not (state.standing or state.jumping) and state.y < GROUND_Y:
        state.y += FALL
    reward, dead = _stomp(state, view, top)
    for k in range(column.solids.count if beside else 0):
        solid = level.solids.items[column.solids.items[k]]
        if (beside >> k) & 1:
            state.x -= 2 * PACE * steer * (steer * (solid.anchor - state.x) >= 0)
            if solid.kind == CRATE and not state.standing:
                state.jumping, state.counter = False, JUMP_COUNTER
    crushed = _settle_walkers(state, level, view)

    for k in range(column.first_coin, COINS):
        coin = level.coins[k]
        if coin.x > view + VIEW_BEHIND + plan.REACH:
            break
        if state.coins[k] and _touches(view, top, coin.x, coin.y, coin.width, coin.height):
            state.coins[k], reward = False, reward + KIND_REWARD / COINS
    goal, spring, ball = level.goal, level.spring, state.ball
    won = _touches(view, top, goal.x, goal.y, goal.width, goal.height)
    if ball.alive and _touches(view, top, _ball_left(ball), ball.other, BALL_WIDTH, ENEMY_HEIGHT):
        if y > BALL_STOMP_Y:
            reward, dead = DEATH_REWARD, True
        elif state.ball_fast:
            ball.alive, reward = False, reward + KIND_REWARD
        else:
            state.ball_fast, state.y = True, state.y - BALL_BOUNCE
            ball.speed *= BALL_BOOST
            ball.place += BALL_KICK * ball.speed
    if _touches(view, top, spring.x, spring.y, spring.width, spring.height):
        state.y, state.counter, state.jumping = state.y - SPRING_RISE, SPRING_COUNTER, True
    _patrol_all(state)
    reward += WIN_REWARD * won + KIND_REWARD / WALKERS * crushed
    return parts.unless_late(state, TIME_LIMIT, reward, ENDED if dead else WON if won else RUNNING)


@kernel
def _jump(state: Record, asked: bool) -> None:
    if not state.jumping:
        state.jumping = asked & (state.y >= JUMP_CEILING) & (state.standing | (state.y >= GROUND_Y))
    elif state.counter >= 0:
        state.y -= JUMP_RISE * (state.counter * state.counter)
        state.counter -= 1
    else:
        state.jumping, state.counter = False, JUMP_COUNTER


@kernel
def _stomp(state: Record, view: float, top: float) -> tuple[float, bool]:
    """Meet walkers and flyers. Return the reward, and whether the player has died."""
    reward, dead = 0.0, False
    for k in range(WALKERS + FLYERS):
        flies = k >= WALKERS
        enemy = state.flyers[k - WALKERS] if flies else state.walkers[k]
        x = enemy.other + FLYER_LEFT if flies else enemy.place + WALKER_LEFT
        y, width = (enemy.place, FLYER_WIDTH) if flies else (enemy.other, WALKER_WIDTH)
        near = enemy.alive and abs(x - view - VIEW_BEHIND) < plan.REACH
        if near and _touches(view, top, x, 1.0 * y, width, ENEMY_HEIGHT):
            if state.y <= y - STOMP_DEPTH and not (state.jumping or (flies and state.standing)):
                enemy.alive, reward = False, reward + KIND_REWARD / (FLYERS if flies else WALKERS)
            else:
                reward, dead = DEATH_REWARD, True
    return reward, dead


@kernel
def _settle_walkers(state: Record, level: Record, view: float) -> int:
    """Let walkers fall, turn at walls and wake. Return how many the fast ball has crushed."""
    ball, crushed = state.ball, 0
    rolling, ball_x = ball.alive and state.ball_fast, _seen(_ball_left(ball), view)
    for k in range(WALKERS):
        walker = state.walkers[k]
        if not walker.alive:
            continue
        x, y, held = _seen(walker.place + WALKER_LEFT, view), 1.0 * walker.other, False
        column = _column(level, walker.place + WALKER_LEFT)
        for j in range(column.grounds):
            ground = level.solids.items[column.solids.items[j]]
            level_with = meets(y, ENEMY_HEIGHT, ground.y, ground.height)
            if level_with and meets(x, WALKER_WIDTH, _seen(ground.x, view), ground.width):
                if ground.y >= y + WALKER_FEET:
                    held = True
                else:
                    walker.speed = -walker.speed
        if not held:
            walker.other += FALL
        if walker.speed == 0 and state.x >= WAKING_X:
            walker.speed = WAKING_SPEED
        if rolling and abs(y - ball.other) < ENEMY_HEIGHT:
            walker.alive = not meets(x, WALKER_WIDTH, ball_x, BALL_WIDTH)
            crushed += not walker.alive
    return crushed


@kernel
def _put_enemy(out: np.ndarray, at: int, dx: float, dy: float, speed: float) -> int:
    """Write an enemy's offset and speed, or only its side if it is out of sight."""
    seen = abs(dx) < SIGHT
    return put(out, put_pair(out, at, dx, dy * seen, SIGHT), speed * seen, 4.0)


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    x, y = state.x + BODY_LEFT, state.y + BODY_TOP
    at = put_pair(out, 0, 2 * x / LENGTH - 1, y / 200 - 0.7, 1.0)
    at = put_waves(out, put_waves(out, at, x / LENGTH, 7), y / HEIGHT * 2, 2)
    at = put_pair(out, at, 1.0 * STEER[state.action], 1.0 * (state.action >= FIRST_JUMP), 1.0)
    at = put_pair(out, at, 1.0 * state.jumping, state.jumping * state.counter / SPRING_COUNTER, 1.0)
    at = put_pair(out, at, 1.0 * state.standing, state.frames / TIME_LIMIT, 1.0)
    column, room = _column(level, x), (60.0, 60.0, SIGHT, SIGHT)
    for k in range(column.solids.count):
        solid = level.solids.items[column.solids.items[k]]
        room = parts.narrow(room, solid, x, y, BODY_WIDTH, BODY_HEIGHT - BODY_TOP)
    at = parts.put_room(out, at, room, SIGHT / 2)

    ahead = second = behind = 0
    ahead_gap = second_gap = behind_gap = SIGHT
    for k in range(WALKERS):
        gap = state.walkers[k].place - state.x
        if state.walkers[k].alive and abs(gap) < SIGHT:
            if 0 <= gap < ahead_gap:
                second, second_gap, ahead, ahead_gap = ahead, ahead_gap, k, gap
            elif 0 <= gap < second_gap:
                second, second_gap = k, gap
            elif 0 < -gap < behind_gap:
                behind, behind_gap = k, -gap
    for k, gap in ((ahead, ahead_gap), (second, second_gap), (behind, -behind_gap)):
        at = _put_enemy(
            out, at, gap, state.walkers[k].other - state.y, 1.0 * state.walkers[k].speed
        )
    flyer, gap = state.flyers[0], SIGHT
    for k in range(FLYERS):
        if state.flyers[k].alive and abs(state.flyers[k].other + FLYER_LEFT - x) < abs(gap):
            flyer, gap = state.flyers[k], state.flyers[k].other + FLYER_LEFT - x
    at = _put_enemy(out, at, gap, flyer.place - state.y, 1.0 * flyer.speed)
    gap = _ball_left(state.ball) - x if state.ball.alive else -SIGHT
    at = _put_enemy(out, at, gap, state.ball.other - state.y, state.ball.speed / BALL_BOOST)

    to_x, to_y, count = SIGHT, 0.0, 0
    for k in range(_column(level, x - SIGHT / 2).first_coin, COINS):
        dx, dy = level.coins[k].x - x, level.coins[k].y - y
        if dx > SIGHT:
            break
        count += state.coins[k]
        if state.coins[k] and (count == 1 or abs(dx) + abs(dy) < abs(to_x) + abs(to_y)):
            to_x, to_y = dx, dy
    put(out, put_pair(out, at, to_x, to_y, SIGHT), 1.0 * count, 18.0)


@kernel
def cell(state: Record, level: Record) -> int:
    ball = np.int64(state.ball_fast) + 2 * state.ball.alive
    flyers = 0
    for k in range(FLYERS):
        flyers += state.flyers[k].alive
    return cell_of((int(state.x // 30), int(state.y // 30), ball, flyers, np.int64(state.jumping)))


PLAYER_ART = art.picture(
    art.oval(-22, 16, 44, 38, 0x7B2D8E) + art.polygon([(0, 2), (9, 19), (-9, 19)], 0x2F7436),
    eyes(6, 32, 15, 6) + art.box(-14, 52, 10, 11, INK) + art.box(4, 52, 10, 11, INK),
)
WALKER_ART = art.picture(
    art.oval(-22, 6, 45, 46, 0xD8341B) + art.box(-8, 0, 16, 4.5, 0x2F7436) + eyes(4, 24, 15, 5),
    art.box(-15, 50, 11, 10, INK) + art.box(4, 50, 11, 10, INK),
)
FLYER_ART = art.picture(
    art.oval(-17, 4, 35, 56, 0x16245C) + art.oval(-32, 14, 64, 10, 0x16245C) + eyes(0, 34, 14, 5)
)
BALL_ART = art.picture(art.oval(-32, 0, 64, 60, 0xF07800) + eyes(8, 22, 22, 7))
SOLID_COLOURS = np.array([0xB98548, 0xD9B77E, 0x6B4A2B, 0x8A5A2B])


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    view = state.x - VIEW_BEHIND
    for k in range(level.solids.count - 1, 0, -1):  # the first, the floor, is in the scenery
        solid = level.solids.items[k]
        if meets(solid.x, solid.width, view, 1.0 * WIDTH):
            x, height = solid.x - view, min(solid.height, level.solids.items[0].y + 12 - solid.y)
            box(
                canvas,
                x,
                solid.y,
                solid.width - (solid.kind == CRATE),
                height,
                SOLID_COLOURS[solid.kind],
            )
            if solid.kind < PILLAR:
                box(canvas, x, solid.y, solid.width, 8.0, 0x4E9A45)
    for k in range(_column(level, view).first_coin, COINS):
        coin = level.coins[k]
        if coin.x > view + WIDTH:
            break
        x, y = coin.x + coin.width / 2 - view, coin.y + coin.height / 2
        if state.coins[k]:
            if coin.width > 20:
                disc(canvas, x, y, coin.width / 2, 0xE0A000)
            sprite(canvas, COIN, x, y, 1.0)
    spring, goal, ball = level.spring, level.goal, state.ball
    if abs(spring.x - view) < WIDTH:
        box(canvas, spring.x - view, spring.y + 8, spring.width, spring.height, 0x00695C)
    if goal.x - view < WIDTH:
        disc(canvas, goal.x + goal.width / 2 - view, goal.y + goal.height / 2, 18.0, 0x123C8C)
        disc(canvas, goal.x + goal.width / 2 - view, goal.y + goal.height / 2, 10.0, WHITE)
    for k in range(WALKERS):
        walker = state.walkers[k]
        x = walker.place + WALKER_LEFT + WALKER_WIDTH / 2
        _show(canvas, WALKER_ART, walker, x - view, 1.0 * walker.other)
    for k in range(FLYERS):
        flyer = state.flyers[k]
        x = flyer.other + FLYER_LEFT + FLYER_WIDTH / 2
        _show(canvas, FLYER_ART, flyer, x - view, 1.0 * flyer.place)
    _show(canvas, BALL_ART, ball, _ball_left(ball) + BALL_WIDTH / 2 - view, 1.0 * ball.other)
    middle = VIEW_BEHIND + BODY_LEFT + BODY_WIDTH / 2
    sprite(canvas, PLAYER_ART, middle, state.y, -1.0 if STEER[state.action] < 0 else 1.0)
    box(canvas, 20.0, 470.0, 200.0 * (1 - state.frames / TIME_LIMIT), 12.0, WHITE)


@kernel
def _show(canvas: Canvas, shapes: np.ndarray, enemy: Record, x: float, y: float) -> None:
    if enemy.alive and -BALL_WIDTH < x < WIDTH + BALL_WIDTH:
        sprite(canvas, shapes, x, y, 1.0 if enemy.speed > 0 else -1.0)


def make(level: int) -> World:
    floor = plan.HARD_GROUND[0][1]
    scenery = art.picture(
        art.box(0, 0, WIDTH, HEIGHT, 0xBFE3F5) + cloud(40, 40, 0xE4F3FB) + cloud(420, 80, 0xE4F3FB),
        art.oval(-120, 230, 420, 300, 0xB4DCD6) + art.oval(240, 255, 480, 260, 0xA9D6CF),
        art.box(0, floor, WIDTH, HEIGHT, SOLID_COLOURS[0]) + art.box(0, floor, WIDTH, 8, 0x4E9A45),
    )
    return parts.arcade_world(sys.modules[__name__], plan.build(), scenery)
