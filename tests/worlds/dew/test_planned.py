"""`planned`, and the objective `makespan`."""

from dataclasses import replace

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.worlds.dew import published, variety
from pocketrl.worlds.dew.simulator.scenario import Device
from tests.worlds.dew.helpers import REFERENCE, follow, listed, make, needs_reference, score

BOARD = Device("board", 1e6)
ONLINE = ["greedy", "pretrained"]


def of_seconds(*seconds, boards=2, **options):
    return listed([BOARD] * boards, [(1000, each * 1e6, 0, 0) for each in seconds], **options)


def test_it_keeps_a_device_for_the_small_jobs_that_it_sees_coming():
    planned, greedy = score(of_seconds(100, 100, 1, 1, 1, 1), ["planned", "greedy"], 3)

    assert planned["charged_turnaround_s"] == pytest.approx((100 + 200 + 1 + 2 + 3 + 4) / 6)
    assert greedy["charged_turnaround_s"] == pytest.approx((2 * (100 + 101 + 102)) / 6)


def test_for_makespan_it_finds_the_even_split():
    scores = score(of_seconds(3, 3, 2, 2, 2), ["planned", "greedy"], 1, objective="makespan")

    assert [each["makespan_s"] for each in scores] == pytest.approx([6, 7])
    assert scores[0]["return"] == pytest.approx(-6 / 3600)
    assert "makespan s" in scores.table()[0]


@pytest.mark.parametrize("forecast", [False, True])
def test_makespan_charges_48_hours_for_losing_a_job(forecast):
    absent = replace(BOARD, speed=0.0)
    scenario = replace(of_seconds(5, 5), devices=(BOARD, absent))

    rewards, _ = follow(make(scenario, objective="makespan", forecast=forecast), [0, 1])

    assert sum(rewards) == pytest.approx(-48 - 5 / 3600)


@pytest.mark.parametrize("objective", ["turnaround", "makespan", "energy"])
def test_it_is_never_behind_an_online_schedule(objective):
    rng = np.random.default_rng(1)
    scenarios = [variety.draw(rng, 4, (5, 8)), *(variety.draw_wide(rng, n, 30) for n in (2, 6))]
    options = {"objective": objective, "plan_steps": 100_000}

    for scenario in scenarios:
        planned, *online = score(scenario, ["planned", *ONLINE], 2, **options)
        best = np.max([each.episodes["return"] for each in online], axis=0)
        assert (planned.episodes["return"] >= best - 1e-9).all()


def test_a_job_that_is_lost_to_a_departure_is_placed_again():
    scenario = of_seconds(10, 10, retries=1)
    scenario = replace(scenario, devices=(replace(BOARD, leaves_ms=2000), BOARD))

    (planned,) = score(scenario, "planned", 1)

    assert (planned["lost_share"], planned["makespan_s"]) == (0, 20)


def test_its_rows_are_marked():
    scores = score(of_seconds(1), ["greedy", "planned"], 1)

    assert [row[0] for row in scores.table()[1:]] == ["greedy", "planned (knows the future)"]
    assert [each.to_dict().get("knows_future") for each in scores] == [None, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"objective": "gips"}, "no search for objective=gips"), ({"plan_steps": -1}, "plan_steps")],
)
def test_what_it_cannot_do_is_refused(options, cause):
    with pytest.raises(PocketError, match=cause):
        score(of_seconds(1), "planned", 1, **options)


@needs_reference
def test_on_the_papers_file():
    (planned,) = pocketrl.evaluate(
        REFERENCE / published.JOB_FILE.format(1500), "planned", episodes=1
    )

    assert planned["charged_turnaround_s"] <= 2.42 * 3600 and planned["lost_share"] == 0
