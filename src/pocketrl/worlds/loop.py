"""What the runner does to each copy: resets, time limits, frame skip and sticky actions.

These functions are a template. `compiler.bind` copies them for each world, with `rules` standing
for that world's functions. Numba drops the branches that `CONTINUOUS` rules out before typing them.
"""

from typing import Any, NamedTuple

import numpy as np

from pocketrl.worlds.chance import GENERATOR, bits, random
from pocketrl.worlds.contract import CUT, RUNNING, WON, Record
from pocketrl.worlds.raster import Canvas, sprite
from pocketrl.worlds.rows import row

rules: Any = None
CONTINUOUS = False

# Commands. A command of 0 or more plays that baseline to the end of the episode.
STEP, RESET, SHOW, CELLS = -1, -2, -3, -4
ADVISE = 2**16  # added to a baseline, this only asks for its next action
NEXT_STEP, SAME_STEP, DISABLED = 0, 1, 2
# A copy's generators. The world's is seeded anew from the first for each episode, so copies with
# one seed meet the same episodes, whatever they do in them.
EPISODES, WORLD, STICKY, BASELINE = 0, 1, 2, 3

PLAN = np.dtype(
    [
        ("frameskip", "i8"),
        ("time_limit", "i8"),
        ("sticky", "f8"),
        ("autoreset", "i8"),
        ("height", "i8"),  # this and the rest describe a frame, as in `Canvas`
        ("width", "i8"),
        ("channels", "i8"),
        ("scale_x", "f8"),
        ("scale_y", "f8"),
    ]
)
COPY = np.dtype([("rngs", GENERATOR, (4,)), ("frames", "i8"), ("action", "i4"), ("over", "i4")])


def copy_dtype(width: int) -> np.dtype:
    """Return `COPY`, with room to hold a continuous action of `width` numbers."""
    return np.dtype([*COPY.descr, ("held", "f4", (width,))], align=True) if width else COPY


class Outputs(NamedTuple):
    """Where a call leaves its results, one row for each copy."""

    observations: np.ndarray
    masks: np.ndarray
    rewards: np.ndarray
    flags: np.ndarray  # (4, copies): terminated, truncated, either, won
    metrics: np.ndarray
    final_observations: np.ndarray  # with same-step resets, what the ended episode showed last
    final_masks: np.ndarray


def show_features(
    plan: Record, state: Record, level: Record, backdrop: np.ndarray, out: np.ndarray
) -> None:
    rules.observe(state, level, out)


def show_pixels(
    plan: Record, state: Record, level: Record, backdrop: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(out)):
        out[k] = backdrop[k]
    canvas = Canvas(out, plan.height, plan.width, plan.channels, plan.scale_x, plan.scale_y)
    rules.draw(state, level, canvas)


def hold(copy: Record, controls: np.ndarray, i: int, ranges: np.ndarray) -> None:
    for k in range(len(copy.held)):
        copy.held[k] = min(max(controls[i, k], ranges[k, 0]), ranges[k, 1])


def hold_middle(copy: Record, ranges: np.ndarray) -> None:
    for k in range(len(copy.held)):
        copy.held[k] = (ranges[k, 0] + ranges[k, 1]) / 2


def run(
    first: int,
    last: int,
    command: int,
    plans: np.ndarray,
    copies: np.ndarray,
    states: Any,
    levels: Any,
    actions: np.ndarray,
    controls: np.ndarray,
    control_ranges: np.ndarray,
    constant_ranges: np.ndarray,
    backdrop: np.ndarray,
    buffers: tuple[np.ndarray, ...],
) -> int:
    """Carry out a command on a range of copies, and return how many episodes ended.

    For RESET, `actions` says which copies are meant, and for SHOW, which get fresh generators.
    CELLS and ADVISE leave their answers there. Continuous actions are the rows of `controls`
    instead. Ranges are rows of a low and a high.

    This is one long function because Numba optimises a world's code anew inside every function
    that calls it, however indirectly.
    """
    plan, level, out = plans[0], row(levels, 0), Outputs(*buffers)
    ended = 0
    for i in range(first, last):
        copy, state, action = copies[i], row(states, i), actions[i]
        if command == CELLS:
            actions[i] = rules.cell(state, level)
            continue
        total, outcome, held = 0.0, RUNNING, 0
        restart = command == RESET and action != 0
        if command == STEP and copy.over:
            restart = plan.autoreset != DISABLED
        while command >= STEP and not copy.over and held < plan.frameskip:
            if command != STEP and held == 0:
                if CONTINUOUS:
                    rules.choose(state, level, command % ADVISE, copy.rngs[BASELINE], controls[i])
                else:
                    action = rules.choose(state, level, command % ADVISE, copy.rngs[BASELINE])
            if command >= ADVISE:
                break
            obeys = plan.sticky == 0.0 or random(copy.rngs[STICKY]) >= plan.sticky
            if CONTINUOUS:
                if obeys:
                    hold(copy, controls, i, control_ranges)
                parts = rules.as_tuple(copy.held)
                reward, outcome = rules.step(state, level, parts, copy.rngs[WORLD])
            else:
                if obeys:
                    copy.action = action
                reward, outcome = rules.step(state, level, np.int64(copy.action), copy.rngs[WORLD])
            total += reward
            copy.frames += 1
            if outcome == RUNNING and copy.frames >= plan.time_limit:
                outcome = CUT
            copy.over = outcome != RUNNING
            held += 1
            if command != STEP and held == plan.frameskip:
                held = 0
        if command >= ADVISE:
            actions[i] = action
            continue

        if outcome != RUNNING:
            ended += 1
            rules.measure(state, level, out.metrics[i])
            if command == STEP and plan.autoreset == SAME_STEP:
                rules.show(plan, state, level, backdrop, out.final_observations[i])
                rules.legal(state, level, out.final_masks[i])
                restart = True
        if restart or (command == SHOW and action != 0):
            for stream in range(WORLD, BASELINE + 1):
                copy.rngs[stream].key = bits(copy.rngs[EPISODES])
        if restart:
            copy.frames = copy.action = copy.over = 0
            if CONTINUOUS:
                hold_middle(copy, control_ranges)
            rules.draw_constants(state, constant_ranges, copy.rngs[WORLD])
            rules.reset(state, level, copy.rngs[WORLD])
        rules.show(plan, state, level, backdrop, out.observations[i])
        rules.legal(state, level, out.masks[i])
        out.rewards[i] = total
        out.flags[0, i] = outcome != RUNNING and outcome != CUT
        out.flags[1, i] = outcome == CUT
        out.flags[2, i] = outcome != RUNNING
        out.flags[3, i] = outcome == WON
    return ended


def paint(
    i: int, plans: np.ndarray, states: Any, levels: Any, backdrop: np.ndarray, out: np.ndarray
) -> None:
    """Draw copy `i` on a frame of any size."""
    show_pixels(plans[0], row(states, i), row(levels, 0), backdrop, out)


def paint_scenery(shapes: np.ndarray, plans: np.ndarray, out: np.ndarray) -> None:
    plan = plans[0]
    canvas = Canvas(out, plan.height, plan.width, plan.channels, plan.scale_x, plan.scale_y)
    sprite(canvas, shapes, 0.0, 0.0, 1.0)
