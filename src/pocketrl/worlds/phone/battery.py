"""Make a phone's charge last the day by moving its screen's brightness.

Observations: battery, hour, minute, brightness; with the consumption reward, also the last drain.
Actions: brighten or dim, by 0.4. Each half-hour slot then drains 2 + 10 x brightness, and a dark
screen is turned up by its user with chance 0.05. The day ends after 48 slots, or when the battery
is empty.
"""

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.kernel import kernel
from pocketrl.policy import Field, PocketError
from pocketrl.worlds.chance import random
from pocketrl.worlds.contract import ENDED, RUNNING, Record, World
from pocketrl.worlds.phone import day
from pocketrl.worlds.phone.day import FULL, SLOTS, draw_mark, draw_slot, show_day
from pocketrl.worlds.raster import Canvas
from pocketrl.worlds.tuned import tuned

BRIGHTEN = 0
TENTHS, CHANGE = 10, 4  # brightness is kept in tenths, each of which drains one point
USER_CHANCE = 0.05
EVENING_START, EVENING_END, COMFORTABLE = 36, 42, 5  # 18:00 to 21:00, in slots; tenths
LIGHT = 0xE0A526

STATE = np.dtype(
    [
        ("battery", "f8"),
        ("drain", "f8"),
        ("slot", "i8"),
        ("tenths", "i8"),
        ("charges", "f4", SLOTS),  # the day so far, for drawing
        ("screens", "i1", SLOTS),
    ]
)
OPTIONS = ("survival", "comfort", "consumption", "base_drain", "flat")
LEVEL = np.dtype([(name, "f8") for name in OPTIONS])


@kernel
def users_choice(rng: Record) -> int:
    return int(random(rng) * TENTHS + 0.5)


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.battery, state.drain, state.slot = FULL, 0.0, 0
    state.tenths = users_choice(rng)
    for slot in range(SLOTS):
        state.charges[slot] = state.screens[slot] = 0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    change = CHANGE if action == BRIGHTEN else -CHANGE
    state.tenths = min(max(state.tenths + change, 0), TENTHS)
    drain = level.base_drain + state.tenths
    state.battery = max(state.battery - drain, 0.0)
    if state.battery > 0:
        reward = level.survival + level.consumption * (drain < state.drain)
        if EVENING_START <= state.slot < EVENING_END and state.tenths < COMFORTABLE:
            reward += level.comfort
    else:
        reward = level.flat * max(EVENING_END - max(state.slot, EVENING_START), 0)
    state.charges[state.slot], state.screens[state.slot] = state.battery, state.tenths
    state.drain = drain
    state.slot += 1
    if state.tenths == 0 and random(rng) < USER_CHANCE:
        state.tenths = users_choice(rng)
    return reward, ENDED if state.battery == 0 or state.slot == SLOTS else RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    show_day(state.slot, state.battery, out)
    out[3] = state.tenths / TENTHS
    if level.consumption:
        out[4] = state.drain


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for slot in range(SLOTS):
        draw_slot(canvas, slot, EVENING_START <= slot < EVENING_END, state.charges[slot])
        if slot < state.slot:
            draw_mark(canvas, slot, state.screens[slot] / TENTHS, LIGHT)


def make(
    survival: float = 1.0,
    comfort: float = 0.0,
    consumption: float = 0.0,
    base_drain: float = 2.0,
    flat: float = 0.0,
) -> World:
    """Return the phone. The rewards are summed.

    Args:
        survival: Paid for every slot that leaves charge, as are the next two.
        comfort: Paid from 18:00 to 21:00 for a brightness under 0.5, so it is negative.
        consumption: Paid when the drain is below the last slot's.
        base_drain: Points of charge that a slot costs with a dark screen.
        flat: Paid as the battery runs out, for each slot from 18:00 to 21:00 that this loses.
            Unless it is as low as `comfort`, a dead phone scores better than a dim one.
    """
    options = (
        number("survival", survival),
        number("comfort", comfort),
        number("consumption", consumption),
        number("base_drain", base_drain, 0),
        number("flat", flat),
    )
    if comfort > 0:
        raise PocketError(f"comfort is what a dark evening slot pays: pass comfort={-comfort}.")
    if flat > 0:
        raise PocketError(f"flat is what a lost evening slot pays: pass flat={-flat}.")
    drain = (Field("drain", low=0, high=base_drain + TENTHS),) if consumption else ()
    return World(
        name="battery",
        settings=tuned("phone", "battery"),
        state=STATE,
        level=np.array(options, LEVEL),
        fields=(day.BATTERY, day.HOUR, day.MINUTE, Field("brightness", low=0, high=1), *drain),
        actions=("brighten", "dim"),
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        explanations={
            "return": f"Each half hour that leaves charge pays {options[0]:g}."
            + f" A dim one from 18:00 to 21:00 costs {-options[1]:g}." * bool(options[1])
            + f" One that drains less than the last pays {options[2]:g}." * bool(options[2])
            + f" An evening one that is lost to a flat battery costs {-flat:g}." * bool(flat),
            "picture": "A day runs from left to right, with the evening shaded. Green is the "
            "charge, and yellow is the screen's brightness.",
        },
        view=day.VIEW,
        fps=4,
        keys={("up",): 0, ("down",): 1, (): 1},
    )
