"""Find the way through Sutton and Barto's Dyna maze, or a larger, slippery or changing one.

Observation: row and column, from 0. Actions: up, down, left, right; walls and edges hold. Entering
the goal pays 1 and ends the episode. The shortest path of the 6 x 9 maze takes 14 steps.
"""

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.chance import randint, random
from pocketrl.worlds.contract import RUNNING, WON, Metric, Record, World
from pocketrl.worlds.raster import Canvas, box, disc
from pocketrl.worlds.tuned import tuned

# S is the start, G the goal and # a wall; + closes when the maze changes.
PLAN = (
    ".......#G",
    "..#....#.",
    "S.#....#.",
    "..#....+.",
    ".....#.+.",
    ".........",
)
OPEN, WALL, CLOSING = 0, 1, 2
MAX_SIDE = 128
STEPS, STEPS_A_CELL = 20_000, 100
WIDTH = 540

STATE = np.dtype([("row", "i8"), ("column", "i8"), ("episode", "i8"), ("steps", "i8")])
LEVEL = np.dtype(
    [
        ("rows", "i8"),
        ("columns", "i8"),
        ("start_row", "i8"),
        ("slip", "f8"),
        ("change_at", "i8"),
        ("cells", "u1", (MAX_SIDE, MAX_SIDE)),
    ]
)


@kernel
def is_wall(state: Record, level: Record, row: int, column: int) -> bool:
    kind = level.cells[row, column]
    return kind == WALL or (kind == CLOSING and 0 < level.change_at <= state.episode)


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.row, state.column, state.steps = level.start_row, 0, 0
    state.episode += 1


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    move = randint(rng, 0, 3) if random(rng) < level.slip else action
    row = min(max(state.row + (move == 1) - (move == 0), 0), level.rows - 1)
    column = min(max(state.column + (move == 3) - (move == 2), 0), level.columns - 1)
    if not is_wall(state, level, row, column):
        state.row, state.column = row, column
    state.steps += 1
    if state.row == 0 and state.column == level.columns - 1:
        return 1.0, WON
    return 0.0, RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    out[0], out[1] = state.row, state.column


@kernel
def measure(state: Record, level: Record, out: np.ndarray) -> None:
    out[0] = state.steps


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    side = WIDTH / level.columns
    box(canvas, 0.0, 0.0, side * level.columns, side * level.rows + 1, 0xF4F1EA)
    for row in range(level.rows):
        for column in range(level.columns):
            if is_wall(state, level, row, column):
                box(canvas, column * side, row * side, side, side, 0x6B7480)
    box(canvas, WIDTH - side, 0.0, side, side, 0x4C9A6A)
    disc(canvas, (state.column + 0.5) * side, (state.row + 0.5) * side, 0.35 * side, 0x263445)


def make(size: int | None = None, slip: float = 0.0, change_at: int = 0) -> World:
    """Return the maze.

    Args:
        size: Stretch the plan to this many rows and columns.
        slip: The chance that a random move replaces the chosen one.
        change_at: The episode, counted from 1 at a seeded reset, from which a gap is closed.
    """
    slip, change_at = number("slip", slip, 0, 1), count("change_at", change_at, 2**62, low=0)
    plan = np.array([list(row) for row in PLAN])
    if size is not None:
        size = count("size", size, MAX_SIDE, low=len(PLAN[0]))
        plan = plan[np.ix_(*(np.arange(size) * side // size for side in plan.shape))]
    rows, columns = plan.shape
    level = np.zeros((), LEVEL)
    level["rows"], level["columns"], level["slip"] = rows, columns, slip
    level["start_row"], level["change_at"] = np.argmax(plan[:, 0] == "S"), change_at
    level["cells"][:rows, :columns] = WALL * (plan == "#") + CLOSING * (plan == "+")
    return World(
        name="maze",
        settings=tuned("classic", "maze"),
        state=STATE,
        level=level[()],
        fields=(Field("row", categories=rows), Field("column", categories=columns)),
        actions=("up", "down", "left", "right"),
        reset=reset,
        step=step,
        observe=observe,
        measure=measure,
        draw=draw,
        explanations={
            "return": "Reaching the goal pays 1.",
            "picture": "The disc is the agent, and the green cell is the goal.",
        },
        metrics=(Metric("steps", "steps", 1, 1, better="lower", meaning="The episode's length."),),
        time_limit=max(STEPS, STEPS_A_CELL * plan.size),
        winnable=True,
        view=(WIDTH, WIDTH * rows // columns),
        fps=8,
        keys={("up",): 0, ("down",): 1, ("left",): 2, ("right",): 3},
        taps=True,
    )
