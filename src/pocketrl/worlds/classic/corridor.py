"""Walk a corridor of ten cells, past a small cost, to a prize at the far end (Pavesi, 2021).

Observation: the cell, from 0. Actions: left, right; the ends hold. A step that ends in cell 9 pays
+10, and one that ends in cell 5 pays -1. Episodes are cut off after 250 steps.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.contract import RUNNING, Record, World
from pocketrl.worlds.raster import Canvas, box
from pocketrl.worlds.tuned import tuned

CELLS, PRIZE_CELL, COST_CELL = 10, 9, 5
PRIZE, COST = 10.0, -1.0
STEPS = 250
SIDE = 60.0

STATE = np.dtype([("cell", "i8")])


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.cell = 0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    state.cell = min(max(state.cell + 2 * action - 1, 0), CELLS - 1)
    return PRIZE * (state.cell == PRIZE_CELL) + COST * (state.cell == COST_CELL), RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    out[0] = state.cell


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    box(canvas, 0.0, 0.0, CELLS * SIDE, SIDE, 0x9AA0A6)
    for cell in range(CELLS):
        colour = 0x4C9A6A if cell == PRIZE_CELL else 0xC8452F if cell == COST_CELL else 0xF4F1EA
        box(canvas, cell * SIDE + 2, 2.0, SIDE - 4, SIDE - 4, colour)
    box(canvas, (state.cell + 0.25) * SIDE, SIDE / 4, SIDE / 2, SIDE / 2, 0x263445)


def make() -> World:
    return World(
        name="corridor",
        settings=tuned("classic", "corridor"),
        state=STATE,
        fields=(Field("cell", categories=CELLS),),
        actions=("left", "right"),
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        explanations={
            "return": "A step that ends in the last cell pays 10, and one in cell 5 costs 1.",
        },
        time_limit=STEPS,
        view=(int(CELLS * SIDE), int(SIDE)),
        fps=8,
        keys={("left",): 0, ("right",): 1},
    )
