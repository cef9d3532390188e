"""What the games share: records, boxes, pools of moving things, features and cells."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.contract import ENDED, RUNNING, Metric, Record, World
from pocketrl.worlds.tuned import tuned

TIMEOUT_REWARD = -1.0

_TURN = 2048  # entries in the table of sines
_SINES = np.sin(np.arange(_TURN) * 2 * math.pi / _TURN).astype(np.float32)


def record(**fields: Any) -> np.dtype:
    """Return a structured dtype. Each field is a type, or (type, length) for an array."""
    return np.dtype(list(fields.items()), align=True)


def pool(item: Any, capacity: int) -> np.dtype:
    """Return the dtype of a list of limited length, whose first `count` items are in use."""
    return record(count=int, items=(item, capacity))


BOX = record(x=float, y=float, width=float, height=float)


def filled(dtype: np.dtype, **values: Any) -> np.ndarray:
    """Return one record. A pool is given as a list, and fields that are left out are zero."""
    result = np.zeros((), dtype)
    for name, value in values.items():
        if dtype[name].names == ("count", "items"):
            result[name]["count"] = len(value)
            for k, item in enumerate(value):
                result[name]["items"][k] = item
        else:
            result[name] = value
    return result


def features(**sizes: int) -> tuple[Field, ...]:
    """Name a game's features, in the order in which `observe` puts them. All lie in -1..1."""
    return tuple(Field(name, (size,) * (size > 1), -1, 1) for name, size in sizes.items())


def key_map(held: Sequence[str]) -> dict[tuple[str, ...], int]:
    """Map keys to actions, given the keys of each action with `+` between them."""
    return {tuple(filter(None, keys.split("+"))): action for action, keys in enumerate(held)}


def arcade_world(game: ModuleType, level: np.ndarray, scenery: np.ndarray, **rest: Any) -> World:
    """Return one level of a game, from the names that every game's module defines."""
    name = game.__name__.rpartition(".")[2]
    timed = "timed_out" in game.STATE.names
    settings: dict[str, Any] = {
        "name": name,
        "settings": tuned("arcade", "arcade", name),
        "state": game.STATE,
        "fields": game.FIELDS,
        "actions": tuple(game.ACTIONS),
        "keys": key_map(list(game.ACTIONS.values())),
        "view": (game.WIDTH, game.HEIGHT),
        "metrics": (Metric("timed_out"),) * timed,
        "measure": _measure if timed else None,
        **{rule: getattr(game, rule) for rule in ("reset", "step", "observe", "draw", "cell")},
    }
    return World(level=level, scenery=scenery, winnable=True, **settings | rest)


@kernel
def _measure(state: Record, level: Record, out: np.ndarray) -> None:
    out[0] = state.timed_out


@kernel
def unless_late(state: Record, limit: int, reward: float, outcome: int) -> tuple[float, int]:
    """Return a step's result, or the time-out that the game punishes if nothing else ended it."""
    state.timed_out = outcome == RUNNING and state.frames >= limit
    if state.timed_out:
        return TIMEOUT_REWARD, ENDED
    return reward, outcome


@kernel
def add(things: Record) -> int:
    """Return the index of a new, youngest item of a pool. A full pool reuses its last."""
    things.count = min(things.count + 1, len(things.items))
    return things.count - 1


@kernel
def remove(things: Record, index: int) -> None:
    """Take an item out of a pool, keeping the order of the rest."""
    things.count -= 1
    for k in range(things.count):
        if k >= index:
            things.items[k] = things.items[k + 1]


@kernel
def meets(start: float, length: float, other_start: float, other_length: float) -> bool:
    """Say whether two stretches of one axis overlap. Touching is not enough."""
    return (start < other_start + other_length) & (other_start < start + length)


@kernel
def overlaps(box: Record, x: float, y: float, width: float, height: float) -> bool:
    return meets(box.x, box.width, x, width) and meets(box.y, box.height, y, height)


@kernel
def narrow(
    room: tuple[float, float, float, float],
    box: Record,
    x: float,
    y: float,
    width: float,
    height: float,
) -> tuple[float, float, float, float]:
    """Return the `room` left, right, above and below a body, as far as `box` leaves it free."""
    left, right, above, below = room
    if meets(box.y, box.height, y, height):
        if box.x < x:
            left = min(left, x - box.x - box.width)
        else:
            right = min(right, box.x - x - width)
    if meets(box.x, box.width, x, width):
        if box.y < y:
            above = min(above, y - box.y - box.height)
        else:
            below = min(below, box.y - y - height)
    return left, right, above, below


@kernel
def put(out: np.ndarray, at: int, value: float, scale: float) -> int:
    """Write one feature, in units of `scale` and clipped to -1..1. Return the next place."""
    out[np.uint64(at)] = min(max(value * (1.0 / scale), -1.0), 1.0)
    return at + 1


@kernel
def put_pair(out: np.ndarray, at: int, first: float, second: float, scale: float) -> int:
    return put(out, put(out, at, first, scale), second, scale)


@kernel
def put_room(out: np.ndarray, at: int, room: tuple[float, ...], scale: float) -> int:
    return put_pair(out, put_pair(out, at, room[0], room[1], scale), room[2], room[3], scale)


@kernel
def put_waves(out: np.ndarray, at: int, turns: float, octaves: int) -> int:
    """Write a sine and a cosine at each of some doubling frequencies.

    They let a small network tell close positions apart.
    """
    phase = int(turns * (_TURN * 64))  # six more bits than the table, for the higher octaves
    for octave in range(octaves):
        index = (phase << octave) >> 6
        out[np.uint64(at + 2 * octave)] = _SINES[index & (_TURN - 1)]
        out[np.uint64(at + 2 * octave + 1)] = _SINES[(index + _TURN // 4) & (_TURN - 1)]
    return at + 2 * octaves


@kernel
def cell_of(parts: tuple[Any, ...]) -> int:
    """Mix some whole numbers into one."""
    mixed = 0
    for part in parts:
        mixed = (mixed * 4099 + part) & (2**50 - 1)
    return mixed
