"""Send notifications in the half hours when they will be read.

Observations: battery, hour, minute, locked, low power, and the slot's read ratio: the reads among
its last five sends, over five. Actions: send (+1 if read, -1 if not) or hold (0). The user reads
with chance 0.99 in hours 6-8, 12-14 and 18-20, and 0.35 otherwise. The lock is a fair coin, which
tells nothing. An episode is one day of 48 slots; read ratios carry over until a seeded reset.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.chance import random
from pocketrl.worlds.contract import ENDED, RUNNING, Record, World
from pocketrl.worlds.phone import day
from pocketrl.worlds.phone.day import FULL, SLOTS, draw_mark, draw_slot, show_day
from pocketrl.worlds.raster import Canvas
from pocketrl.worlds.tuned import tuned

SEND = 0
ACTIVE_CHANCE, IDLE_CHANCE, LOCKED_CHANCE = 0.99, 0.35, 0.5
DRAIN, LOW_POWER = 2.0, 20.0
WINDOW = 5
READ, UNREAD = 0x2F6FB3, 0xC8452F

STATE = np.dtype(
    [
        ("slot", "i8"),
        ("locked", "i8"),
        ("reads", "u1", SLOTS),  # one bit for each of a slot's last sends
        ("earned", "i1", SLOTS),  # the day so far, for drawing
    ]
)


@kernel
def is_active(slot: int) -> bool:
    hour = slot // 2
    return 6 <= hour <= 8 or 12 <= hour <= 14 or 18 <= hour <= 20


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.slot, state.locked = 0, random(rng) < LOCKED_CHANCE


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    slot, reward = state.slot, 0
    if action == SEND:
        read = int(random(rng) < (ACTIVE_CHANCE if is_active(slot) else IDLE_CHANCE))
        state.reads[slot] = (2 * state.reads[slot] + read) % 2**WINDOW
        reward = 2 * read - 1
    state.earned[slot] = reward
    state.slot, state.locked = slot + 1, random(rng) < LOCKED_CHANCE
    return float(reward), ENDED if state.slot == SLOTS else RUNNING


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    battery, reads = FULL - DRAIN * state.slot, 0
    for bit in range(WINDOW):
        reads += (state.reads[state.slot % SLOTS] >> bit) & 1
    show_day(state.slot, battery, out)
    out[3], out[4], out[5] = state.locked, battery <= LOW_POWER, reads / WINDOW


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for slot in range(SLOTS):
        past = slot < state.slot
        draw_slot(canvas, slot, is_active(slot), (FULL - DRAIN * (slot + 1)) * past)
        if past and state.earned[slot]:
            draw_mark(canvas, slot, 1.0, READ if state.earned[slot] > 0 else UNREAD)


def make() -> World:
    shares = (Field(name, low=0, high=1) for name in ("locked", "low_power", "read_ratio"))
    return World(
        name="notifications",
        settings=tuned("phone", "notifications"),
        state=STATE,
        fields=(day.BATTERY, day.HOUR, day.MINUTE, *shares),
        actions=("send", "hold"),
        reset=reset,
        step=step,
        observe=observe,
        draw=draw,
        explanations={
            "return": "A notification pays 1 if it is read, and costs 1 if it is not.",
            "picture": "A day runs from left to right, with the user's active hours shaded. Green "
            "is the charge. A blue mark is a notification that was read, and a red one was not.",
        },
        view=day.VIEW,
        fps=4,
        keys={("space",): 0, (): 1},
    )
