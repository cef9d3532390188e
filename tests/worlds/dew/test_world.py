"""The options for training, users' own schedulers, the pictures, and the shipped policy."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.report.page import write_page
from pocketrl.worlds.dew.scheduling.columns import FOR_TURNAROUND
from pocketrl.worlds.dew.sections import sections
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, Scenario
from tests.worlds.dew.helpers import PAPER, listed, make, play, seen, tables, write

EXAMPLES = Path(__file__).parents[3] / "examples"
PHONES = '[[devices]]\nmodel = "lg-l9"\ncount = 6\n[[devices]]\nmodel = "acer-a100"\ncount = 4\n'
BOARDS = '[[devices]]\nmodel = "slow-board"\ncount = 5\n'
TINY = "input_bytes = [10, 2000]\noutput_bytes = [1, 500]\nops = [1e7, 3e9]\n"
HARD_CASES = {
    "slow stream": f"{PHONES}{BOARDS}[jobs]\ncount = 150\ngap_s = [100, 400]",
    "tiny messages": f"{PHONES}{BOARDS}[jobs]\ncount = 200\n{TINY}",
    "weak signal": f"{PHONES}signal = -90\n{BOARDS}signal = -85\n[jobs]\ncount = 100",
    "phones only": f"{PHONES}[jobs]\ncount = 80",
}


def charged_hours(world, entrants, episodes):
    scores = pocketrl.evaluate(world, entrants, episodes=episodes)
    return [score["charged_turnaround_s"] / 3600 for score in scores]


def test_a_sample_keeps_the_mix_of_devices_and_the_jobs_for_each():
    envs = make("dew-120", sample=24)

    assert play(envs, "rr")["jobs"][0] == 300
    assert tables(envs)["devices"]["on_battery"].sum() == 10
    assert tables(envs)["jobs"]["arrival_ms"][-1] == pytest.approx(1500 * 50, rel=0.05)


def test_a_sample_shows_the_size_of_the_whole_cluster():
    whole, sample = (make("dew-25", **options).reset(seed=0)[0] for options in ({}, {"sample": 8}))

    column = FOR_TURNAROUND.index("few_devices")
    assert sample[0, 0, column] == whole[0, 0, column]


def test_training_on_a_job_file_draws_fresh_sets_from_it():
    photos = EXAMPLES / "dew-photos.toml"
    fixed, fresh = (play(make(photos, 8, **options), "rr") for options in ({}, {"sample": 24}))

    assert len(set(fixed["return"])) == 1
    assert len(set(fresh["return"]) - set(fixed["return"])) == 8


def test_varied_scenarios_span_seconds_to_hours_and_pay_the_logarithm():
    info = play(make("dew-25", 100, varied=1, forecast=True), "greedy")

    seconds = info["charged_turnaround_s"]
    assert seconds.min() < 30 and seconds.max() > 10_000
    assert info["return"] == pytest.approx(-np.log(seconds / 3600), abs=1e-4)


@pytest.mark.parametrize("option", [{"jobs": 0}, {"jobs": 10**7}, {"sample": -1}, {"forecast": 1}])
def test_a_wrong_option_is_refused(option):
    with pytest.raises(PocketError, match=f"{next(iter(option))} must be"):
        make("dew-25", **option)


@pytest.mark.parametrize(
    "example, forecast", [("dew-drawer.toml", True), ("dew-office.toml", False)]
)
def test_auto_forecasts_only_what_the_forecast_covers(example, forecast):
    info = play(make(EXAMPLES / example, forecast="auto"), "greedy")

    assert np.isnan(info["lost_share"][0]) == forecast


def test_each_episode_draws_one_of_a_list_of_scenarios():
    few, many = (Scenario((Device("a", 1e9),) * size, Generator((size, size))) for size in (2, 9))

    assert set(play(make([few, many], 20), "greedy")["jobs"]) == {2, 9}
    with pytest.raises(PocketError, match="generated jobs"):
        make([few, listed(few.devices, [(0, 1, 1, 1)])])


def test_more_jobs_cannot_pass_the_limit_on_traffic():
    with pytest.raises(PocketError, match="above the limit"):
        make(listed([Device("a", 1e6)], [(0, 1, 1e12, 1e12)]), jobs=10**6)


def test_a_scheduler_is_shown_what_the_proxy_knows():
    envs = make(EXAMPLES / "dew-photos.toml")
    envs.reset(seed=0)
    envs.step(np.array([2]))

    job, (_, phone, board) = seen(envs)

    assert job == (7.5e9, 3.6e6, 280_000, 0.5)
    assert (phone.name, phone.charge, phone.on_battery, phone.jobs) == ("lg-l9", 15, True, 0)
    assert (board.number, board.speed, board.jobs, board.ops) == (2, 58_380_000, 1, 9e9)


def test_a_function_that_follows_the_forecast_scores_as_greedy_does():
    def least_added(job, devices):
        return min(devices, key=lambda device: (not device.safe, device.added_s)).number

    mine, greedy = charged_hours(EXAMPLES / "dew-photos.toml", [least_added, "greedy"], 1)

    assert mine == pytest.approx(greedy)


def test_the_example_scheduler_beats_round_robin():
    scheduler = runpy.run_path(str(EXAMPLES / "dew_scheduler.py"))["shortest_queue"]

    mine, round_robin = charged_hours(EXAMPLES / "dew-drawer.toml", [scheduler, "rr"], 4)

    assert mine < round_robin


def test_a_report_shows_work_by_model_names_every_device_and_stays_small(tmp_path):
    large = make("dew-120", jobs=15_000)
    play(large, "rr")

    by_model, *_, by_device = shown = sections(tables(large))
    write_page(tmp_path / "page.html", "", "", [], shown)

    header, *rows = by_model.table
    # Round robin deals 125 jobs to each device, long before any battery is empty.
    assert {row[0]: row[header.index("jobs")] for row in rows} == {
        "galaxy-tab-2": "1,875",
        "acer-a100": "1,250",
        "fast-board": "4,375",
        "lg-l9": "3,125",
        "slow-board": "4,375",
    }
    assert sum(float(row[header.index("work %")]) for row in rows) == pytest.approx(100, abs=0.3)
    page = (tmp_path / "page.html").read_text("utf-8")
    names = set(tables(large)["devices"]["device"])
    assert {row[0] for row in by_device.table[1:]} == names
    assert all(f"<span>{name}</span>" in page for name in names) and len(page) < 600_000


def test_many_unlike_devices_are_joined_into_bands_of_speed():
    devices = [Device(f"board {k}", 1e6 * (k + 1)) for k in range(30)]
    play(envs := make(listed(devices, [(0, 1e6, 0, 0)])), "rr")
    assert [row[1] for row in sections(tables(envs))[0].table[1:]] == ["10", "10", "10"]


def test_the_shipped_policy_beats_greedy_and_loses_nothing():
    shipped, greedy = pocketrl.evaluate("dew-25", ["pretrained", "greedy"], episodes=40)

    assert shipped["charged_turnaround_s"] < 0.9 * greedy["charged_turnaround_s"]
    assert shipped["lost_share"] == 0


@pytest.mark.parametrize("case", HARD_CASES)
def test_greedy_and_the_shipped_policy_beat_the_papers_heuristics(tmp_path, case):
    path = write(tmp_path, HARD_CASES[case])

    shipped, greedy, *others = charged_hours(path, ["pretrained", "greedy", *PAPER], 16)

    assert max(shipped, greedy) <= min(others)


@pytest.mark.parametrize("algo", ["es", "ppo"])
def test_a_short_training_beats_greedy(tmp_path, algo):
    settings = {"checks": 1, "check_episodes": 2, "report_episodes": 8}

    run = pocketrl.train("dew-120", algo, steps=2_500_000, out=tmp_path / "run", settings=settings)

    assert run.scores[0]["return"] > 0.97 * run.scores[-1]["return"]
    assert "Batteries" in (run.folder / "report.html").read_text("utf-8")
