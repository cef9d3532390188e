"""The thermostat against its equations, its baselines' costs and its optimum."""

import gymnasium
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d, map_coordinates

import pocketrl
import pocketrl.worlds
from pocketrl import PocketError
from pocketrl.device import sensors

CONTROLS = ("on_off", "set_points", "set_point")
STEP = 0.125  # degrees between the points of the grid for dynamic programming
ROOMS, SLABS = np.arange(14, 26, STEP), np.arange(16, 38, STEP)


def price(slot):
    return 0.10 if slot < 12 else 0.45 if 32 <= slot < 42 else 0.25


def discomfort(slot, room):
    is_home = 13 <= slot + 1 < 17 or 34 <= slot + 1 < 46
    return is_home * 0.25 * np.maximum(abs(room - 21) - 0.5, 0)


def expected(slot, room, slab, power):
    outside = 5 - 4 * np.cos(2 * np.pi * (slot / 2 - 3) / 24)
    warmed = room + 0.16 * (slab - room) - 0.05 * (room - outside)
    return warmed, slab + 1.5 * power - 0.10 * (slab - room)


def unsafe(room, slab):
    ahead = room + 0.45 * (slab - room - 4.5)
    cold = np.minimum(room, ahead) < 17
    return cold, ~cold & (np.maximum(room, ahead) > 24)


def make(copies, **options):
    envs = gymnasium.make_vec("pocketrl/thermostat-v0", copies, **options)
    return envs, *envs.reset(seed=0)


@pytest.mark.parametrize("control", CONTROLS)
def test_each_step_follows_the_equations_and_the_safety_rule(control):
    envs, seen, info = make(200, control=control)
    states, rng, draughts, overrides = envs.batch.states, np.random.default_rng(0), [], 0
    lean = np.linspace(0, 1, 200)  # so that some houses get too cold, and some too warm
    np.testing.assert_equal(seen, [[20, 24, 0]] * 200)
    for slot in np.arange(144) % 48:
        room, slab = states["room"].copy(), states["slab"].copy()
        (cold, warm), high = unsafe(room, slab), rng.random(200) < lean
        if control == "on_off":
            action, power = high.astype(int), cold | (high & ~warm)
        else:
            asked = 16 + 8 * high if control == "set_points" else np.float32(15 + 10 * lean)
            action = asked - 16 if control == "set_points" else asked[:, None]
            set_point = np.select([cold, warm], [24, 16], asked.clip(16, 24))
            power = (0.8 * (set_point - room) + 0.33 - 0.12 * (slab - room - 5)).clip(0, 1)
        if control != "set_point":
            np.testing.assert_equal(info["action_mask"][:, [0, -1]].T, [~cold, ~warm])
            np.testing.assert_equal(info["action_mask"].sum(axis=1) == 1, cold | warm)
        seen, rewards, _, _, info = envs.step(action)
        next_room, next_slab = expected(slot, room, slab, power)
        np.testing.assert_allclose(states["slab"], next_slab)
        cost = 2 * price(slot) * power + discomfort(slot, states["room"])
        np.testing.assert_allclose(-rewards, cost, atol=1e-12)
        assert (seen[:, 2] == (slot + 1) % 48 // 2).all()
        draughts.append(states["room"] - next_room)
        overrides += np.array([cold.sum(), warm.sum()])
    assert (np.mean(draughts), np.std(draughts)) == pytest.approx((0, 0.08), abs=0.002)
    assert overrides.all()


@pytest.mark.parametrize("control", CONTROLS)
def test_the_baselines_cost_what_is_documented_and_the_shipped_policy_less(control):
    names, options = ["rule", "timetable", "pretrained"], {"control": control}
    rule, timetable, shipped = pocketrl.evaluate("thermostat", names, episodes=20, options=options)
    assert rule["daily_cost"] == pytest.approx(6.6, abs=0.1) and rule["worst_day"] < 7.5
    assert timetable["daily_cost"] == pytest.approx(8.3, abs=0.1)
    assert control == "on_off" or timetable["worst_day"] == pytest.approx(8.8, abs=0.15)
    assert 5.1 < shipped["daily_cost"] < 5.5


def least_daily_cost(powers):
    """Return the cost of a day in the long run, by value iteration."""
    room, slab = np.meshgrid(ROOMS, SLABS, indexing="ij")
    (cold, warm), values, days = unsafe(room, slab), np.zeros(room.shape), []
    for _ in range(3):
        for slot in range(47, -1, -1):
            ahead = gaussian_filter1d(
                values + discomfort(slot, room), 0.08 / STEP, 0, mode="nearest"
            )
            costs = []
            for power in powers:
                next_room, next_slab = expected(slot, room, slab, power)
                places = (next_room - ROOMS[0]) / STEP, (next_slab - SLABS[0]) / STEP
                later = map_coordinates(ahead, places, order=1, mode="nearest")
                costs.append(2 * price(slot) * power + later)
            values = np.select([cold, warm], [costs[-1], costs[0]], np.min(costs, axis=0))
        days.append(values[(room == 20) & (slab == 24)].item())
    return days[-1] - days[-2]


def test_the_optimum_of_those_equations_is_the_documented_one():
    assert least_daily_cost(np.linspace(0, 1, 5)) == pytest.approx(5.1, abs=0.05)
    assert least_daily_cost([0, 1]) == pytest.approx(5.2, abs=0.05)


def test_the_house_carries_over_from_day_to_day_until_a_seeded_reset():
    envs, first, _ = make(3, days=1, autoreset_mode="SameStep")
    for _ in range(48):
        seen, _, terminated, truncated, info = envs.step(np.ones(3, int))
    assert truncated.all() and not terminated.any() and (seen[:, 0] > 22).all()
    np.testing.assert_equal(seen, info["final_obs"])
    np.testing.assert_equal(envs.reset(seed=1)[0], first)


def test_the_hour_is_the_real_sensors():
    assert make(1)[0].world.fields[2:] == sensors.hour.fields


def test_an_unknown_control_is_refused():
    with pytest.raises(PocketError, match="Did you mean 'set_point'"):
        make(1, control="setpoint")


def test_the_cost_of_discomfort_can_be_raised():
    usual, fussy = (make(1, discomfort=cost)[0] for cost in (0.25, 1))
    for slot in range(48):
        seen, reward = usual.step(np.zeros(1, int))[:2]
        extra = reward - fussy.step(np.zeros(1, int))[1]
        assert extra == pytest.approx(3 * discomfort(slot, seen[:, 0]), abs=1e-5)
