"""The phone worlds and the corridor against their optima, found by dynamic programming."""

from functools import cache

import gymnasium
import numpy as np
import pytest

import pocketrl.worlds  # noqa: F401  (registers them)
from pocketrl import PocketError
from pocketrl.device import sensors

DRAW = [0.05, *[0.1] * 9, 0.05]
COPIES = 4000
READABLE = {"comfort": -10, "flat": -10, "base_drain": 0.5}


def solve(survival=1, comfort=0, consumption=0, base_drain=2, flat=0):
    """Return the value of each action, written apart from the world's own code."""

    @cache
    def values(slot, battery, tenths, last):
        found = []
        for after in (min(tenths + 4, 10), max(tenths - 4, 0)):
            drain = base_drain + after
            if drain >= battery:
                found.append(flat * sum(later >= slot for later in range(36, 42)))
                continue
            reward = (
                survival + consumption * (drain < last) + comfort * (36 <= slot < 42 and after < 5)
            )
            chances = (
                {after: 1} if after else {k: 0.05 * p + 0.95 * (k == 0) for k, p in enumerate(DRAW)}
            )
            ahead = (slot + 1, battery - drain)
            kept = drain * bool(consumption)
            future = slot < 47 and sum(p * max(values(*ahead, k, kept)) for k, p in chances.items())
            found.append(reward + future)
        return found

    return values


def play(name, choose, days=1, **options):
    envs = gymnasium.make_vec(f"pocketrl/{name}-v0", COPIES, autoreset_mode="Disabled", **options)
    for day in range(days):
        observations, _ = envs.reset(seed=None if day else 0)
        total, live, seen = np.zeros(COPIES), np.ones(COPIES, bool), []
        while live.any():
            seen.append(observations)
            observations, rewards, ended, cut, _ = envs.step(choose(observations))
            total += rewards * live
            live &= ~(ended | cut)
    return total.mean(), np.array(seen)


@pytest.mark.parametrize(
    "options, optimum, random",
    [
        ({}, 45.90, 14.12),
        ({"comfort": -1}, 40.04, 14.12),
        ({"comfort": -10}, 37.19, 14.12),
        ({"comfort": -10, "base_drain": 1}, 41.68, 16.65),
        (READABLE, 47.97, -41.6),
        ({"survival": 0, "consumption": 1}, 12.13, 4.87),
    ],
)
def test_battery_pays_its_exact_optimum(options, optimum, random):
    values, rng = solve(**options), np.random.default_rng(0)
    exact = sum(p * max(values(0, 100, k, 0)) for k, p in enumerate(DRAW))
    assert exact == pytest.approx(optimum, abs=0.006)

    def best(observations):
        rows, inverse = np.unique(observations, axis=0, return_inverse=True)
        chosen = [
            np.argmax(values(int(2 * h + m / 30), int(b), round(10 * x), int(sum(last))))
            for b, h, m, x, *last in rows.tolist()
        ]
        return np.array(chosen)[inverse]

    earned, seen = play("battery", best, **options)
    assert earned == pytest.approx(optimum, abs=0.1)
    if options is READABLE:  # the best score is then a phone that can be read from 18:00 to 21:00
        assert ((seen[37:43, :, 0] > 0) & (seen[37:43, :, 3] >= 0.5)).mean() > 0.99
    chance = play("battery", lambda _: rng.integers(2, size=COPIES), **options)[0]
    assert chance == pytest.approx(random, abs=0.25)


def test_notifications_pay_their_exact_optimum():
    active = [6, 7, 8, 12, 13, 14, 18, 19, 20]
    best, _ = play("notifications", lambda seen: 1 - np.isin(seen[:, 1], active))
    assert best == pytest.approx(18 * (0.99 - 0.01), abs=0.05)
    always, seen = play("notifications", lambda _: np.zeros(COPIES, int), days=4)
    assert always == pytest.approx(18 * 0.98 + 30 * (0.35 - 0.65), abs=0.3)
    # Each slot has had three sends, and the ratio is always over five.
    ratios = [0.6 * (0.99 if slot // 2 in active else 0.35) for slot in range(48)]
    np.testing.assert_allclose(seen[:, :, 5].mean(axis=1), ratios, atol=0.015)


def test_the_corridor_pays_its_exact_optimum():
    pay = np.array([0, 0, 0, 0, 0, -1, 0, 0, 0, 10])
    moves = np.clip(np.arange(10) + np.array([[-1], [1]]), 0, 9)
    best = np.zeros(10)
    for _ in range(250):
        best = (pay + best)[moves].max(axis=0)
    assert play("corridor", lambda _: np.ones(COPIES, int))[0] == best[0] == 2419


@pytest.mark.parametrize("name", ["battery", "notifications"])
def test_fields_are_those_of_the_real_sensors(name):
    for field in gymnasium.make(f"pocketrl/{name}-v0").unwrapped.world.fields:
        assert field.name == "read_ratio" or sensors.BUILT_IN[field.name].fields == (field,)


@pytest.mark.parametrize("option", ["comfort", "flat"])
def test_a_penalty_as_a_bonus_is_refused(option):
    with pytest.raises(PocketError, match=f"{option}=-10"):
        gymnasium.make("pocketrl/battery-v0", **{option: 10})
