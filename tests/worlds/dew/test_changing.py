"""Devices that come and go, owners, reserves, retries, a shared channel and rough sizes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.worlds.dew import variety
from pocketrl.worlds.dew.simulator.events import OUTCOMES
from pocketrl.worlds.dew.simulator.models import MODELS, build, paper_scenario
from pocketrl.worlds.dew.simulator.scenario import MS_PER_HOUR, Device, Generator, Habit
from pocketrl.worlds.dew.world import load
from tests.worlds.dew.helpers import follow, listed, make, play, seen, tables, write

OFFICE = Path(__file__).parents[3] / "examples" / "dew-office.toml"
MIB = 2**20
BOARD = Device("board", 1e6)
PHONE = build("phone", MODELS["lg-l9"])  # computes for 4.3 hours
PHONE_HOUR = PHONE.speed * 3600  # ops
ALWAYS = Habit(between=0.001)  # begins after 1 ms, and never ends


def jobs_of(scenario, actions):
    envs = make(scenario)
    _, info = follow(envs, actions)
    assert "jobs" in info, "the episode is not over"
    return tables(envs)["jobs"]


def test_a_device_that_leaves_loses_its_job():
    jobs = jobs_of(listed([replace(BOARD, leaves_ms=4000), BOARD], [(0, 10e6, 0, 0)]), [0])

    assert (jobs["outcome"][0], jobs["finish_ms"][0]) == ("killed_running", 4000)


def test_a_lost_job_is_placed_again_at_the_moment_of_its_loss():
    rows = [(0, 10e6, 0, 0), (5000, 1e6, 0, 0)]

    jobs = jobs_of(listed([replace(BOARD, leaves_ms=4000), BOARD], rows, retries=1), [0, 1, 1])

    assert jobs["return_ms"].tolist() == [14_000, 15_000]


@pytest.mark.parametrize("retries, mask", [(1, [0, 0, 1]), (4, [0, 1, 1])])
def test_a_job_on_its_last_tries_avoids_devices_that_come_and_go(retries, mask):
    devices = [replace(BOARD, leaves_ms=2000), replace(BOARD, joins_ms=1000), BOARD]
    envs = make(listed(devices, [(0, 100 * BOARD.speed, 0, 0)], retries=retries))

    assert follow(envs, [0])[1]["action_mask"][0].tolist() == mask


def test_retries_run_out():
    devices = [replace(BOARD, leaves_ms=1000 * k) for k in (1, 2, 30)]

    jobs = jobs_of(listed(devices, [(0, 10e6, 0, 0)], retries=1), [0, 1])

    assert jobs["outcome"][0] == "killed_running"


@pytest.mark.parametrize(("retries", "back"), [(0, -1), (1, 8000)])
def test_only_with_retries_does_a_job_wait_for_the_first_device(retries, back):
    envs = make(listed([replace(BOARD, joins_ms=7000)], [(0, 1e6, 0, 0)], retries=retries))

    play(envs, "greedy")

    assert tables(envs)["jobs"]["return_ms"][0] == back


def test_a_device_is_illegal_until_it_joins():
    envs = make(listed([replace(BOARD, joins_ms=500), BOARD], [(0, 1, 0, 0), (501, 1, 0, 0)]))

    before = envs.reset(seed=0)[1]["action_mask"][0].tolist()
    after = envs.step(np.array([1]))[4]["action_mask"][0].tolist()

    assert (before, after) == ([0, 1], [1, 1])


def test_devices_are_away_for_their_share_of_the_time():
    restless = replace(BOARD, away=Habit(3000, 1000))
    envs = make(listed([restless] * 400, [(60_000, 1, 0, 0)]))
    envs.reset(seed=0)

    assert np.mean([device.alive for device in seen(envs)[1]]) == pytest.approx(0.75, abs=0.07)


def test_an_owner_takes_the_cpu_and_drains_the_battery():
    used = replace(PHONE, in_use=ALWAYS, use_load=0.75)

    slowed = jobs_of(listed([used], [(10, PHONE.speed, 0, 0)]), [0])
    envs = make(listed([used, PHONE], [(5 * MS_PER_HOUR, 1, 0, 0)]))
    envs.reset(seed=0)

    assert slowed["return_ms"][0] == pytest.approx(4010, abs=1)
    assert [device.alive for device in seen(envs)[1]] == [False, True]


def test_a_phone_that_is_plugged_in_fills_up_and_outlasts_its_battery():
    phone = replace(PHONE, charge=20, plugged=ALWAYS)
    envs = make(listed([phone], [(MS_PER_HOUR + 1000, 10 * PHONE_HOUR, 0, 0)]))
    envs.reset(seed=0)

    assert seen(envs)[1][0].charge == pytest.approx(70, abs=0.01)
    assert play(envs, "rr")["completion"][0] == 1


def test_the_mask_keeps_a_reserve_and_the_phone_withdraws_at_it():
    scenario = listed([replace(PHONE, reserve=50), BOARD], [(0, 3 * PHONE_HOUR, 1, 1)])
    envs = make(scenario)

    assert envs.reset(seed=0)[1]["action_mask"][0].tolist() == [0, 1]
    assert play(envs, "rr")["killed_running"][0] == 1
    assert tables(envs)["battery"]["charge"].min() == 50


def test_greedy_stays_above_the_reserve_without_losing_a_job():
    envs = make("dew-25", 4, reserve=40)

    assert not play(envs, "greedy")["lost_share"].any()
    assert min(tables(envs, copy)["battery"]["charge"].min() for copy in range(4)) >= 40


def test_a_shared_channel_carries_no_more_than_its_rate():
    fast, rows = replace(BOARD, link_mbps=1000), [(0, 0, 10 * MIB, 0)] * 4

    jobs = jobs_of(listed([fast] * 4, rows, channel_mbps=8), range(4))

    assert jobs["return_ms"].max() == pytest.approx(40 * MIB / 1000, abs=5)
    assert jobs["return_ms"].min() > 36 * MIB / 1000  # they take turns


def test_the_forecast_gives_a_fast_link_the_part_of_the_channel_that_slow_ones_leave():
    devices = [replace(BOARD, link_mbps=mbps) for mbps in (8, 8, 80)]
    envs = make(listed(devices, [(0, 0, MIB, 0)], channel_mbps=48))
    envs.reset(seed=0)

    rates = [device.bytes_per_s * 8 / 1e6 for device in seen(envs)[1]]

    assert rates == pytest.approx([8, 8, 32])


def test_taking_events_in_order_changes_no_result():
    alone = replace(paper_scenario("dew-25"), workload=Generator((60, 60), gap_ms=(0, 200_000)))
    results = [play(make(s), "bpa") for s in (alone, replace(alone, channel_mbps=1e9))]

    for name in ("charged_turnaround_s", "last_finish_ms", "lost_share"):
        assert results[0][name] == pytest.approx(results[1][name], rel=1e-12)


def test_a_scheduler_sees_rough_sizes_and_the_device_runs_the_true_ones():
    envs = make(listed([BOARD], [(0, 1e6, 0, 0)] * 200, size_error=2))
    envs.reset(seed=0)
    stated = []
    for _ in range(200):
        stated.append(seen(envs)[0].ops)
        envs.step(np.array([0]))

    assert 0.5e6 <= min(stated) < 0.6e6 and 1.7e6 < max(stated) <= 2e6
    assert tables(envs)["jobs"]["return_ms"].max() == 200_000


def test_a_steady_stream_has_exponential_gaps(tmp_path):
    text = "[[devices]]\nspeed = 1e12\n[jobs]\ncount = 4000\nper_hour = 360\ninput_bytes = 0\n"
    envs = make(write(tmp_path, text + "output_bytes = 0"))
    play(envs, "rr")

    gaps = np.diff(tables(envs)["jobs"]["arrival_ms"])

    assert (gaps.mean(), gaps.std()) == pytest.approx((10_000, 10_000), rel=0.07)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("baseline", ["w-rr", "greedy"])
def test_every_job_of_a_random_scenario_has_one_sound_ending(seed, baseline):
    envs = make(variety.draw(np.random.default_rng(seed), 2 + seed))

    info, jobs = play(envs, baseline), tables(envs)["jobs"]

    back = jobs["outcome"] == "completed"
    times = np.stack(
        [jobs[f"{name}_ms"][back] for name in ("arrival", "start", "finish", "return")]
    )
    assert sum(info[outcome] for outcome in OUTCOMES) == info["jobs"] <= info["placements"]
    assert (np.diff(times, axis=0) >= 0).all()
    assert info["return"] == pytest.approx(-info["charged_turnaround_s"] / 3600)


def test_the_office_example_is_read_whole():
    scenario = load(OFFICE)

    phone, visitor = scenario.devices[0], scenario.devices[8]
    assert (scenario.retries, scenario.channel_mbps, scenario.size_error) == (5, 40, 2)
    assert (phone.reserve, phone.away) == (30, (3 * MS_PER_HOUR, MS_PER_HOUR))
    assert (phone.in_use.between, phone.plugged.lasts) == (MS_PER_HOUR / 2, MS_PER_HOUR)
    assert (visitor.joins_ms, visitor.leaves_ms) == (1_800_000, 7_200_000)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("away_hours = 1", "line 3: away_hours needs stay_hours"),
        ("unused_hours = 1", "unused_hours needs use_hours"),
        ("joins_s = 5\nleaves_s = 5", "line 4: leaves_s must be after joins_s"),
        ("reserve = 20", "mains power"),
        ("[jobs]\nper_hour = 5\ngap_s = 1", "per_hour or gap_s"),
        ("[jobs]\nsize_error = 0.5", "size_error must be a number from 1"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(tmp_path, keys, cause):
    jobs = "" if "[jobs]" in keys else "\n[jobs]"

    with pytest.raises(PocketError, match=cause):
        load(write(tmp_path, f"[[devices]]\nspeed = 1e6\n{keys}{jobs}"))


def test_the_test_scenarios_stay_as_they_were_fixed():
    scenarios = variety.unseen()

    assert [len(scenarios), len(scenarios[0].devices), len(scenarios[-1].devices)] == [50, 5, 1000]
    assert sum(scenario.workload.count[0] for scenario in scenarios) == 79_697
