"""The forecast, the mask and the features."""

from dataclasses import replace

import numpy as np
import pytest

from pocketrl.worlds.dew.scheduling.columns import FOR_TURNAROUND, TERMS
from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, OwnerLoad, Scenario
from tests.worlds.dew.helpers import charged, follow, listed, make, play, seen

MIB = 2**20
BOARD = Device("board", 1e6)
PHONE = build("phone", MODELS["lg-l9"])  # computes for 4.3 hours
PHONE_HOUR = PHONE.speed * 3600  # ops


def mask_of(scenario, **options):
    """Return the safe devices, with the bound on straying out of the way."""
    return make(scenario, stray=1e6, **options).reset(seed=0)[1]["action_mask"][0].tolist()


def test_an_input_is_charged_for_the_result_that_it_holds_up():
    envs = make(listed([BOARD], [(0, 0, MIB, 10 * MIB), (0, 0, 4 * MIB, MIB)]), forecast=True)

    rewards, _ = follow(envs, [0, 0])

    # In chunks of 2.56 s: the first job takes 11 alone. The second is back at 16, and adds 4 to it.
    assert np.array(rewards) * -2 * 3600 == pytest.approx([11 * 2.56, (16 + 4) * 2.56])


@pytest.mark.parametrize("seed", range(3))
def test_the_forecast_of_any_schedule_on_boards_is_close_to_the_simulator(seed):
    boards = Scenario((Device("a", 4e7), Device("b", 6e7, signal=-80)), Generator((25, 25)))
    actions = np.random.default_rng(seed).integers(2, size=25)

    exact, fluid = (follow(make(boards, forecast=f), actions, seed)[0] for f in (False, True))

    assert sum(fluid) == pytest.approx(sum(exact), rel=0.01)


def test_a_phone_that_would_die_is_illegal_only_while_another_device_would_not():
    short, long = ([(0, hours * PHONE_HOUR, 1, 1)] for hours in (3, 5))

    assert mask_of(listed([PHONE, BOARD], short)) == [1, 1]
    assert mask_of(listed([PHONE, BOARD], long)) == [0, 1]
    assert mask_of(listed([PHONE], long)) == [1]


def test_a_job_with_retries_to_spare_may_be_risked_on_a_phone_if_a_board_could_take_it_later():
    low, job = replace(PHONE, charge=10), [(0, PHONE_HOUR, 1, 1)]
    spare = listed([low, BOARD], job, retries=2)

    assert mask_of(spare) == [1, 1]
    assert mask_of(spare, objective="energy") == [0, 1]
    assert mask_of(replace(spare, retries=1)) == [0, 1]
    assert mask_of(replace(spare, devices=(low, PHONE))) == [0, 1]
    assert mask_of(listed([low, BOARD], [(0, 3 * PHONE_HOUR, 1, 1)], retries=2)) == [0, 1]


def test_a_job_is_not_risked_on_a_phone_that_is_far_short_unless_the_wait_is_very_long():
    def mask(charge, board_hours):
        board = replace(BOARD, speed=PHONE.speed / board_hours)
        devices = [replace(PHONE, charge=charge), board]
        return mask_of(listed(devices, [(0, PHONE_HOUR, 1, 1)], retries=2))

    assert [mask(20, 2), mask(5, 2), mask(5, 20)] == [[1, 1], [0, 1], [1, 1]]


def test_the_radio_counts_against_the_battery():
    upload = [(0, 1, 1, 3000 * MIB)]

    assert mask_of(listed([PHONE, replace(PHONE, signal=-90)], upload)) == [1, 0]


def test_an_early_result_frees_the_device_in_the_forecast():
    # The owner leaves after a second, but the mean so far still halves the speed that is known.
    device = replace(BOARD, owner=OwnerLoad((0.0, 1000.0), (0.99, 0.0)))
    envs = make(listed([device], [(2000, 100e6, 0, 0), (110_000, 1e6, 0, 0)]))

    follow(envs, [0])

    _, (known,) = seen(envs)
    assert (known.jobs, known.turnaround_s) == (0, pytest.approx(2, rel=0.02))


def test_a_scheduler_sees_nothing_of_the_future():
    def observations(later_load, later_jobs):
        device = replace(PHONE, owner=OwnerLoad((0.0, 5000.0), (0.1, later_load)))
        envs = make(listed([device, BOARD], [(k * 1000, 1e9, MIB, MIB) for k in range(later_jobs)]))
        envs.reset(seed=0)
        return [envs.step(np.array([k % 2]))[0] for k in range(4)]

    np.testing.assert_equal(observations(0.0, 6), observations(0.9, 60))


def test_features_do_not_depend_on_the_unit_of_time():
    def observation(scale):
        rows = [(k * scale, (1 + k % 3) * 1e6 * scale, MIB * scale, MIB * scale) for k in range(9)]
        envs = make(listed([BOARD, replace(BOARD, speed=3e6)], rows), forecast=True)
        envs.reset(seed=0)
        last = [envs.step(np.array([k % 2]))[0] for k in range(8)][-1]
        return np.delete(last, FOR_TURNAROUND.index("deadline"), axis=-1)  # which is 48 hours

    assert observation(1).shape == (1, 2, len(FOR_TURNAROUND) - 1)
    np.testing.assert_allclose(observation(1), observation(1000), rtol=1e-3, atol=1e-3)


def test_the_lowest_regret_is_greedys_choice():
    envs = make("dew-25", jobs=200)
    rows, info = envs.reset(seed=0)
    for _ in range(200):
        regret = np.where(info["action_mask"], rows[..., 0], np.inf)
        rows, _, _, _, info = envs.step(regret.argmin(axis=1))

    assert info["charged_turnaround_s"] == pytest.approx(charged(envs, "greedy"))


def test_terms_are_roots_of_times_in_one_unit():
    job = [(0, 8e6, MIB, 4 * MIB)]  # 8 s to compute, 2.56 s to send and 10.24 s to return

    (rows,), _ = make(listed([BOARD, replace(BOARD, speed=4e6)], job)).reset(seed=0)

    squares = dict(zip(("regret", *TERMS), rows.T**2, strict=False))
    second = squares["compute"][0] / 8
    times = [squares[name][0] / second for name in ("regret", "input", "output")]
    assert times == pytest.approx([8 - 2, 2.56, 10.24], rel=1e-4)


@pytest.mark.parametrize("order", [1, 0, -1])
def test_the_trend_tells_whether_jobs_come_sorted(order):
    envs = make(Scenario((BOARD,), Generator((60, 60), ops=(1, 10**9), order=order)))
    envs.reset(seed=0)

    rows = [envs.step(np.array([0]))[0] for _ in range(50)][-1]

    assert rows[0, 0, FOR_TURNAROUND.index("trend")] == pytest.approx(2 * order, abs=0.4)


def test_greedy_loses_nothing_and_is_far_ahead_of_round_robin():
    envs = make("dew-25", 20)

    greedy = play(envs, "greedy")

    assert not greedy["lost_share"].any()
    assert greedy["charged_turnaround_s"].mean() < 0.6 * charged(envs, "rr")
