"""Keep a home with underfloor heating warm while someone is in, at a price that changes by hour.

Observations: the room's and the slab's temperature, and the hour. Actions, each half hour: off or
on, one of nine set-points, or any set-point. Reward: minus the cost of the heat and of discomfort.
Nothing ends: an episode is cut off after some days, and the next finds the house as it was left.
"""

import math

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import unknown
from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds import art
from pocketrl.worlds.chance import normal
from pocketrl.worlds.contract import RUNNING, Metric, Record, World
from pocketrl.worlds.phone import day
from pocketrl.worlds.phone.day import HEIGHT, SLOT_WIDTH, SLOTS, STRIP, draw_mark
from pocketrl.worlds.raster import Canvas, box, disc
from pocketrl.worlds.tuned import tuned

# Degrees in one slot: at full power, and for each degree of difference.
HEATING, SLAB_LOSS, SLAB_TO_ROOM, ROOM_LOSS, DRAUGHT = 1.5, 0.10, 0.16, 0.05, 0.08
FIRST_ROOM, FIRST_SLAB = 20.0, 24.0
KILOWATT_HOURS, NIGHT_PRICE, DAY_PRICE, PEAK_PRICE = 2.0, 0.10, 0.25, 0.45
COMFORT, TOLERANCE = 21.0, 0.5
TOO_COLD, TOO_WARM = 17.0, 24.0
LOWEST, HIGHEST = 16, 24  # set-points
SETTLING_DAYS = 7  # which the metrics of a longer episode leave out
BASELINES = ("rule", "timetable")
METRICS = (
    Metric(
        "daily_cost",
        "cost a day",
        better="lower",
        meaning="The mean cost of heat and discomfort in a day.",
    ),
    Metric(
        "worst_day", "worst day", better="lower", meaning="The cost of an episode's dearest day."
    ),
)
EXPLANATIONS = {
    "return": "Each half hour costs its heat, and any discomfort while someone is home.",
    "picture": "A day runs from left to right, on a darker ground where heat is dearer. Blue is "
    "the room, which should be within the green band, orange is the floor, and red is the heating.",
    "rule": "A schedule of set-points that stores heat before each rise in price.",
    "timetable": "Holds 21 °C from 4:00 to 8:00 and from 14:00 to 22:00, and 18 °C otherwise.",
}
RULE = BASELINES.index("rule")
# For each way to control the heater: the world's name, and its actions.
CONTROLS: dict[str, tuple[str, tuple[str, ...] | tuple[Field, ...]]] = {
    "on_off": ("thermostat", ("off", "on")),
    "set_points": ("thermostat-set-points", tuple(map(str, range(LOWEST, HIGHEST + 1)))),
    "set_point": ("thermostat-set-point", (Field("set_point", low=LOWEST, high=HIGHEST),)),
}
KEYS: dict[str, dict[tuple[str, ...], int | tuple[float, ...]]] = {
    "on_off": {(): 0, ("up",): 1},
    "set_points": {("down",): 0, (): 4, ("up",): 8},
    "set_point": {("down",): (LOWEST,), (): (20,), ("up",): (HIGHEST,)},
}

COLDEST_SHOWN, WARMEST_SHOWN = 14.0, 34.0
PIXELS_PER_DEGREE = (HEIGHT - STRIP) / (WARMEST_SHOWN - COLDEST_SHOWN)
COMFY, ROOM, SLAB, HEAT = 0xB5D8BF, 0x2F6FB3, 0xD9772B, 0xC8452F
PRICE_SHADES = {NIGHT_PRICE: 0xFBFAF6, DAY_PRICE: day.PAPER, PEAK_PRICE: day.SHADE}

STATE = np.dtype(
    [
        ("room", "f8"),
        ("slab", "f8"),
        ("slots", "i8"),  # since the episode began, at midnight
        ("today", "f8"),  # costs: since midnight, of the days that count, and of the dearest one
        ("counted", "f8"),
        ("worst", "f8"),
        ("rooms", "f4", SLOTS),  # the day so far, for drawing
        ("slabs", "f4", SLOTS),
        ("powers", "f4", SLOTS),
    ]
)
LEVEL = np.dtype([("actions", "i8"), ("settling_days", "i8"), ("discomfort", "f8")])
OUTSIDE = 5 - 4 * np.cos(2 * np.pi * (np.arange(SLOTS) / 2 - 3) / 24)


@kernel
def price(slot: int) -> float:
    hour = slot / 2
    return NIGHT_PRICE if hour < 6 else PEAK_PRICE if 16 <= hour < 21 else DAY_PRICE


@kernel
def is_home(slot: int) -> bool:
    hour = slot / 2
    return 6.5 <= hour < 8.5 or 17 <= hour < 23


@kernel
def power_for(state: Record, set_point: float) -> float:
    """Return the power, from 0 to 1, that the heater's own controller gives for a set-point."""
    power = 0.8 * (set_point - state.room) + 0.33 - 0.12 * (state.slab - state.room - 5)
    return min(max(power, 0.0), 1.0)


@kernel
def made_safe(state: Record, action: float, lowest: float, highest: float) -> float:
    """Return the action that safety demands, or else `action`."""
    ahead = state.room + 0.45 * (state.slab - state.room - 4.5)
    if min(state.room, ahead) < TOO_COLD:
        return highest
    return lowest if max(state.room, ahead) > TOO_WARM else action


@kernel
def heat(state: Record, level: Record, power: float, rng: Record) -> tuple[float, int]:
    """Play one slot."""
    slot, gap = state.slots % SLOTS, state.slab - state.room
    state.slab += HEATING * power - SLAB_LOSS * gap
    loss = ROOM_LOSS * (state.room - OUTSIDE[slot])
    state.room += SLAB_TO_ROOM * gap - loss + DRAUGHT * normal(rng)
    cost = KILOWATT_HOURS * price(slot) * power
    if is_home(slot + 1):
        cost += level.discomfort * max(abs(state.room - COMFORT) - TOLERANCE, 0.0)
    state.rooms[slot], state.slabs[slot], state.powers[slot] = state.room, state.slab, power
    state.today += cost
    state.slots += 1
    if slot == SLOTS - 1:
        if state.slots > level.settling_days * SLOTS:
            state.counted += state.today
            state.worst = max(state.worst, state.today)
        state.today = 0.0
    return -cost, RUNNING


@kernel
def reset(state: Record, level: Record, rng: Record) -> None:
    state.slots = 0
    state.today = state.counted = state.worst = 0.0


@kernel
def step(state: Record, level: Record, action: int, rng: Record) -> tuple[float, int]:
    safe = made_safe(state, float(action), 0.0, level.actions - 1.0)
    return heat(state, level, safe if level.actions == 2 else power_for(state, LOWEST + safe), rng)


@kernel
def step_to(state: Record, level: Record, action: tuple[float], rng: Record) -> tuple[float, int]:
    set_point = made_safe(state, action[0], float(LOWEST), float(HIGHEST))
    return heat(state, level, power_for(state, set_point), rng)


@kernel
def observe(state: Record, level: Record, out: np.ndarray) -> None:
    out[0], out[1], out[2] = state.room, state.slab, state.slots % SLOTS // 2


@kernel
def legal(state: Record, level: Record, out: np.ndarray) -> None:
    for action in range(level.actions):
        out[action] = made_safe(state, float(action), 0.0, level.actions - 1.0) == action


@kernel
def measure(state: Record, level: Record, out: np.ndarray) -> None:
    days = state.slots // SLOTS - level.settling_days
    out[0] = state.counted / days if days > 0 else math.nan
    out[1] = state.worst if days > 0 else math.nan


@kernel
def scheduled(state: Record, baseline: int) -> int:
    """Return a baseline's set-point. The rule stores heat before each rise in price."""
    hour = state.slots % SLOTS / 2
    if baseline == RULE:
        return 22 if hour < 6 or 12 <= hour < 16 else 20 if hour < 12 else LOWEST
    return 21 if 4 <= hour < 8 or 14 <= hour < 22 else 18


@kernel
def choose(state: Record, level: Record, baseline: int, rng: Record) -> int:
    set_point = scheduled(state, baseline)
    if level.actions == 2:
        return int(power_for(state, float(set_point)) > 0.5)
    return set_point - LOWEST


@kernel
def choose_set_point(
    state: Record, level: Record, baseline: int, rng: Record, out: np.ndarray
) -> None:
    out[0] = scheduled(state, baseline)


@kernel
def height_of(degrees: float) -> float:
    return (WARMEST_SHOWN - degrees) * PIXELS_PER_DEGREE


@kernel
def draw(state: Record, level: Record, canvas: Canvas) -> None:
    for slot in range((state.slots - 1) % SLOTS + 1 if state.slots else 0):
        x = (slot + 0.5) * SLOT_WIDTH
        box(canvas, x - 4, height_of(np.float64(state.slabs[slot])) - 2, 8.0, 4.0, SLAB)
        disc(canvas, x, height_of(np.float64(state.rooms[slot])), 4.0, ROOM)
        if state.powers[slot] > 0:
            draw_mark(canvas, slot, np.float64(state.powers[slot]), HEAT)


def _chart() -> np.ndarray:
    """Return a day's prices as shades, and the band of comfort while someone is home."""
    top, band = height_of(COMFORT + TOLERANCE), 2 * TOLERANCE * PIXELS_PER_DEGREE
    shapes = []
    for slot in range(SLOTS):
        shapes += art.box(slot * SLOT_WIDTH, 0, SLOT_WIDTH, HEIGHT, PRICE_SHADES[price(slot)])
        if is_home(slot + 1):
            shapes += art.box(slot * SLOT_WIDTH, top, SLOT_WIDTH, band, COMFY)
    return art.picture(shapes)


def make(control: str = "on_off", days: int = 30, discomfort: float = 0.25) -> World:
    """Return the house.

    Args:
        control: `on_off`, `set_points` (the nine from 16 to 24) or `set_point` (any in that range).
        days: How long an episode lasts.
        discomfort: The cost of each degree outside 20.5 to 21.5, in a slot when someone is home.
    """
    if (kind := str(control).lower().replace("-", "_")) not in CONTROLS:
        raise unknown("control", control, CONTROLS)
    name, actions = CONTROLS[kind]
    days, is_continuous = count("days", days, 100_000), kind == "set_point"
    settling_days = SETTLING_DAYS if days > SETTLING_DAYS else 0
    first = np.zeros((), STATE)
    first["room"], first["slab"] = FIRST_ROOM, FIRST_SLAB
    return World(
        name=name,
        settings=tuned("phone", "thermostat", *["thermostat-set-point"] * is_continuous),
        state=first,
        level=np.array((len(actions), settling_days, number("discomfort", discomfort, 0)), LEVEL),
        fields=(Field("room", low=10, high=30), Field("slab", low=10, high=40), day.HOUR),
        actions=actions,
        reset=reset,
        step=step_to if is_continuous else step,
        observe=observe,
        legal=None if is_continuous else legal,
        draw=draw,
        explanations=EXPLANATIONS,
        measure=measure,
        metrics=METRICS,
        choose=choose_set_point if is_continuous else choose,
        baselines=BASELINES,
        time_limit=days * SLOTS,
        view=day.VIEW,
        scenery=_chart(),
        fps=8,
        keys=KEYS[kind],
    )
