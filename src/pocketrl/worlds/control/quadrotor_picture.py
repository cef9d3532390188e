"""The quadrotor from the side and from above, with its trail and the goal."""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds import art
from pocketrl.worlds.contract import Record
from pocketrl.worlds.control.airframe import FORWARD, LEFT, OFFSET, ROTORS, Vector, to_world
from pocketrl.worlds.raster import Canvas, bar, disc

PANEL, PIXELS_PER_METRE, GRID = 400.0, 160.0, 0.5
VIEW = (int(2 * PANEL), int(PANEL))
ARM, BLADE, JET = 4 * OFFSET, 0.07, 0.25  # m as drawn: the craft is four times its size
BLADE_SPOKES = 6
PAPER, FAINT, GREEN, GREY = 0xF4F1EA, 0xE4DCC8, 0xB5D8BF, 0xA3ADB8
INK, ORANGE, BLUE, AIR = 0x263445, 0xD9772B, 0x2F6FB3, 0x9CC3E6

MARKS, STEPS_PER_MARK = 40, 5
TRAIL = [("trail", "f4", 3 * MARKS)]


@kernel
def leave_trail(state: Record) -> None:
    if state.steps % STEPS_PER_MARK == 0:
        for k in range(3):
            state.trail[3 * (state.steps // STEPS_PER_MARK % MARKS) + k] = state.position[k]


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for panel in range(2):
        for mark in range(min(state.steps // STEPS_PER_MARK + 1, MARKS)):
            t, at = state.trail, 3 * mark
            x, y = _shown(panel, (np.float64(t[at]), np.float64(t[at + 1]), np.float64(t[at + 2])))
            disc(canvas, x, y, 2.0, GREY)
        for k in range(ROTORS):
            x, y = ARM * FORWARD[k], ARM * LEFT[k]
            _line(canvas, state, panel, (x, y, 0.0), (x, y, -JET * state.rotors[k] ** 2), AIR)
            _line(canvas, state, panel, (0.0, 0.0, 0.0), (x, y, 0.0), INK)
            for spoke in range(BLADE_SPOKES):
                angle = math.pi * spoke / BLADE_SPOKES
                along, across = BLADE * math.cos(angle), BLADE * math.sin(angle)
                tip, tail = (x - along, y - across, 0.03), (x + along, y + across, 0.03)
                _line(canvas, state, panel, tip, tail, ORANGE if FORWARD[k] > 0 else BLUE)
        x, y = _placed(state, panel, (0.0, 0.0, 0.0))
        disc(canvas, x, y, 6.0, INK)


@kernel
def _shown(panel: int, point: Vector) -> tuple[float, float]:
    """Return where a point of the world is drawn. One outside its panel stays at the edge."""
    across = min(max(PIXELS_PER_METRE * point[0], -PANEL / 2), PANEL / 2)
    up = min(max(PIXELS_PER_METRE * point[2 - panel], -PANEL / 2), PANEL / 2)
    return (panel + 0.5) * PANEL + across, PANEL / 2 - up


@kernel
def _placed(state: Record, panel: int, point: Vector) -> tuple[float, float]:
    """Return where a point of the body is drawn."""
    x, y = _shown(panel, (state.position[0], state.position[1], state.position[2]))
    turned = to_world(state, point)
    return x + PIXELS_PER_METRE * turned[0], y - PIXELS_PER_METRE * turned[2 - panel]


@kernel
def _line(
    canvas: Canvas, state: Record, panel: int, start: Vector, end: Vector, colour: int
) -> None:
    (x0, y0), (x1, y1) = _placed(state, panel, start), _placed(state, panel, end)
    size = math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
    if size > 1e-6:
        cos, sin = (x1 - x0) / size, (y1 - y0) / size
        bar(canvas, (x0 + x1) / 2, (y0 + y1) / 2, cos, sin, size, 4.0, colour)


def scenery(goal_radius: float) -> np.ndarray:
    """Return both panels, with a line every half metre."""
    shapes = art.box(0, 0, *VIEW, PAPER)
    lines = PANEL / 2 + GRID * PIXELS_PER_METRE * np.arange(-2, 3)
    for left in (0, PANEL):
        for at in lines:
            shapes += art.box(left + at, 0, 1, PANEL, FAINT) + art.box(left, at, PANEL, 1, FAINT)
        shapes += art.disc(left + PANEL / 2, PANEL / 2, goal_radius * PIXELS_PER_METRE, GREEN)
    return art.picture(shapes, art.box(PANEL - 1, 0, 2, PANEL, GREY))
