"""Importance ratios: how much likelier each logged action is under another policy."""

import numpy as np

from pocketrl.learning.experience import Transitions, everything_allowed
from pocketrl.learning.exploration import MIRRORS
from pocketrl.learning.model.regression import Regression, Shape
from pocketrl.learning.model.world import World

RAREST = 0.01  # the least chance that is believed of an action whose chance was not logged
SEARCHES = 4


def ratios(
    world: World, records: Transitions, chosen: Transitions, rng: "np.random.Generator"
) -> np.ndarray:
    """Return a ratio for each record. `chosen` has the other policy's actions in its place.

    Chances that the log lacks are fitted to its readings.
    """
    logged = records["probability"].astype(float)
    if world.interface.actions.kind == "continuous":
        return _smoothed(world, records, chosen, rng)
    same = records["action"] == chosen["action"]
    if not logged.all() and not same.all():
        rows = world.rows(chosen)
        rows[:, world.width : -1] = rows[:, world.width : -1].clip(min=0)
        fitted = Regression(
            Shape(world.sizes, world.choices, world.givens, world.givens), may_be_binary=True
        )
        fitted.fit(rows, same.astype(np.float32), None, rng, SEARCHES)
        logged = np.where(logged > 0, logged, fitted(rows)[:, 0].clip(RAREST, 1))
    return same / np.where(logged > 0, logged, 1)


def _smoothed(
    world: World, records: Transitions, chosen: Transitions, rng: "np.random.Generator"
) -> np.ndarray:
    """No number is ever chosen twice, so near ones stand in for it (Kallus and Zhou, 2018)."""
    low, high = records["legal"].astype(float).transpose(1, 0, 2)
    free = high > low
    width = np.where(free, high - low, 1)
    taken, wanted = ((each["action"] - low) / width for each in (records, chosen))
    density = records["probability"] * width.prod(axis=1)
    if (np.abs(taken - wanted) < 1e-4).all():
        return np.ones(len(records))
    some = free.any(axis=1)
    if not density[some].all():
        span = np.ptp(everything_allowed(world.interface), axis=0)
        centres, spreads = _behaviour(world, records, rng)
        guessed = _heights(
            taken, ((centres - low) / width).clip(0, 1), spreads * span / width, free
        )
        density = np.where(density > 0, density, np.maximum(guessed, RAREST))
    ranges = free.shape[1]
    reach = min(
        0.4 * len(records) ** (-1 / (4 + ranges)), 0.35 / np.median(density[some]) ** (1 / ranges)
    )
    return np.where(some, _heights(taken, wanted, reach, free) / np.maximum(density, 1e-9), 1)


def _heights(
    places: np.ndarray, centres: np.ndarray, spreads: np.ndarray | float, free: np.ndarray
) -> np.ndarray:
    """Return the density of normal noise that is reflected at 0 and 1, in the `free` ranges."""
    images = (places * MIRRORS[0] + MIRRORS[1] - centres) / spreads
    heights = np.exp(-0.5 * images**2).sum(axis=0) / (spreads * np.sqrt(2 * np.pi))
    return np.where(free, heights, 1).prod(axis=1)


def _behaviour(
    world: World, records: Transitions, rng: "np.random.Generator"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions that the readings foretell, and their spread as a share of each range."""
    rows = world.rows(records)
    actions, rows[:, world.choices] = rows[:, world.choices], 0
    guesses = np.empty_like(actions)
    for k in range(actions.shape[1]):
        fitted = Regression(Shape(world.sizes, world.choices, (), world.givens))
        fitted.fit(rows, actions[:, k], None, rng, SEARCHES)
        guesses[:, k] = fitted(rows)[:, 0]
    centre, reach = world.interface.actions.centre_and_reach
    return centre + reach * guesses, np.maximum((actions - guesses).std(axis=0) / 2, 1e-3)
