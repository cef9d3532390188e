"""Super Onion Boy's level as data, indexed by column so that a step looks only at what is near."""

from itertools import product

import numpy as np

from pocketrl.worlds.arcade import parts
from pocketrl.worlds.arcade.parts import BOX, record

HARD, SOFT, PILLAR, CRATE = 0, 1, 2, 3
WALKERS, FLYERS, COINS = 16, 3, 69
FIRST_X, COLUMN_WIDTH, COLUMNS = -384, 64, 104
REACH = 72  # a column lists the solids that a body this wide can touch with its left edge there

HARD_GROUND = [
    (-350, 360, 6350, 300), (-350, 320, 1730, 80), (500, 190, 400, 170), (900, 220, 200, 140),
    (1100, 250, 150, 110), (1600, 320, 600, 80), (2200, 330, 20, 70), (2220, 340, 20, 70),
    (2240, 350, 20, 70), (2400, 320, 200, 80), (2600, 300, 200, 280), (2800, 280, 300, 280),
    (3100, 300, 50, 280), (3150, 320, 1000, 280), (4450, 300, 1000, 140), (5450, 100, 1000, 500),
]  # fmt: skip
SOFT_GROUND = [(200, 200, 200, 160), (1800, 195, 300, 140)]
PILLARS = [
    (1660, 220, 75, 100), (3750, 225, 75, 95), (4000, 250, 75, 70), (4700, 230, 75, 70),
    (4900, 205, 75, 95),
]  # fmt: skip
# Crates and coins are (x, y, side) around their centres.
CRATES = [
    *product((550, 580, 610), [100], [30]),
    *product(range(2850, 2971, 40), [190], [40]),
    *product(range(4510, 4631, 40), [200], [40]),
]
COIN_PLACES = [
    (400, 180, 20), (430, 150, 20), (460, 150, 20), (490, 180, 20),
    *product((660, 690, 720), (35, 60), [20]),
    *product(range(1420, 1571, 30), range(40, 191, 30), [20]),
    *product(range(2170, 2261, 30), (120, 150), [20]),
    *product(range(3010, 3101, 30), (160, 190), [20]),
    *product((5200, 5230, 5270, 5300), [170], [20]),
    (450, 120, 40), (950, 100, 40), (5100, 90, 40),
]  # fmt: skip
SPRING, GOAL, START = (1509, 325, 35, 31), (5390, 210, 20, 20), (50, 200)
# Each enemy is (place along its patrol, the other coordinate, speed, least and greatest place).
WALKER_STARTS = [
    (180, 118, 3.5, 180, 330), (700, 128, -1.5, 500, 1600), (800, 128, -1.5, 500, 1600),
    (850, 128, -1.5, 800, 1000), (950, 158, -1.5, 900, 1600), (1800, 88, 3.5, 1800, 2000),
    (2600, 158, 0, 1000, 2600), (2800, 158, 0, 900, 3000),
    *((x, 238, 3.5, 3100, 3550) for x in (3100, 3200, 3300)), (3800, 188, 3.5, 3800, 3950),
    *((x, 288, 3.5, 4150, 4450) for x in (4150, 4233, 4317)), (4900, 188, 3.5, 4900, 5600),
]  # fmt: skip
FLYER_STARTS = [(150, 1660, 3, 150, 230), (150, 4700, 3, 150, 250), (160, 5060, 3, 80, 160)]
BALL_START = (3150, 275, 3.5, 3150, 3700)

ENEMY = record(place="f4", other="f4", speed="f4", least="f4", greatest="f4", alive=bool)
# A body stands on a solid if `rest >= y + depth`. Otherwise it is pushed away from `anchor`.
SOLID = record(x=float, y=float, width=float, height=float, kind=int, rest=float, depth=float,
               anchor=float)  # fmt: skip
# `grounds` of the solids are ground, and come first. Coins are sorted by x.
COLUMN = record(solids=parts.pool("u1", 12), grounds=int, first_coin=int)
LEVEL = record(
    start=(float, 2), spring=BOX, goal=BOX, solids=parts.pool(SOLID, 40), coins=(BOX, COINS),
    walkers=(ENEMY, WALKERS), flyers=(ENEMY, FLYERS), ball=ENEMY, columns=(COLUMN, COLUMNS),
)  # fmt: skip


def _square(x: float, y: float, side: float) -> tuple[float, float, float, float]:
    return x - side / 2, y - side / 2, side, side


def build() -> np.ndarray:
    """Return the level's record."""
    groups = ((HARD, 52, HARD_GROUND), (SOFT, 52, SOFT_GROUND), (PILLAR, 45, PILLARS))
    solids = [(*box, kind, box[1], depth, box[0]) for kind, depth, boxes in groups for box in boxes]
    solids += [(*_square(x, y, side), CRATE, y, 52, x) for x, y, side in CRATES]  # type: ignore[misc]
    coins = sorted(_square(*coin) for coin in COIN_PLACES)
    columns = []
    for left in range(FIRST_X, FIRST_X + COLUMNS * COLUMN_WIDTH, COLUMN_WIDTH):
        near = [
            k
            for k, (x, _, width, *_) in enumerate(solids)
            if left - 2 < x + width and x < left + COLUMN_WIDTH + REACH
        ]
        grounds = sum(solids[k][4] <= SOFT for k in near)
        passed = [x + width < left - 2 for x, _, width, _ in coins]
        first_coin = [*passed, False].index(False)
        columns.append(parts.filled(COLUMN, solids=near, grounds=grounds, first_coin=first_coin))
    return parts.filled(
        LEVEL,
        start=START,
        spring=SPRING,
        goal=GOAL,
        solids=solids,
        coins=coins,
        columns=columns,
        walkers=[(*walker, True) for walker in WALKER_STARTS],
        flyers=[(*flyer, True) for flyer in FLYER_STARTS],
        ball=(*BALL_START, True),
    )
