"""The search for a schedule of known jobs, against every schedule that there is."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.worlds.dew.scheduling.search import improve
from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.scenario import Device
from tests.worlds.dew.helpers import listed, make

BOARDS = (Device("a", 1e6, link_mbps=8), Device("b", 2e6, link_mbps=8), Device("c", 5e6))
PHONE = build("phone", MODELS["lg-l9"])  # computes for 4.3 hours


def idle_ledger(devices):
    envs = make(listed(devices, [(0, 1, 0, 0)]), forecast=True)
    envs.reset(seed=0)
    return envs.batch.copy_of(0)[0].ledger


def computing_only(ops):
    return np.array([(0, each, 0, 0) for each in ops], float)


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_least_turnaround_of_all_schedules(seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([np.sort(rng.integers(5000, size=7)), rng.integers(1e7, size=(7, 3))])
    schedules = np.array(list(itertools.product(range(3), repeat=7)))
    envs = make(listed(BOARDS, list(map(tuple, rows))), len(schedules), forecast=True)
    envs.reset(seed=0)
    seconds = [envs.step(actions) for actions in schedules.T][-1][4]["charged_turnaround_s"]

    found = improve(idle_ledger(BOARDS), rows / [1000, 1, 1, 1], np.zeros(7, int))

    assert seconds[(schedules == found).all(axis=1)] == pytest.approx(seconds.min())


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_least_makespan_of_all_schedules(seed):
    ops = np.random.default_rng(seed).integers(1e6, 1e8, size=8)

    def makespan(schedule):
        return (np.bincount(schedule, ops, 3) / [board.speed for board in BOARDS]).max()

    found = improve(idle_ledger(BOARDS), computing_only(ops), np.zeros(8, int), "makespan")

    least = min(map(makespan, itertools.product(range(3), repeat=8)))
    assert makespan(found) == pytest.approx(least)


@pytest.mark.parametrize("steps", [0, 400, 40_000])
def test_no_budget_spoils_a_perfect_start(steps):
    ops, start = np.tile([1e6, 2e6, 5e6], 20), np.tile([0, 1, 2], 20)

    found = improve(idle_ledger(BOARDS), computing_only(ops), start, "makespan", steps)

    assert np.bincount(found, ops).tolist() == [20e6, 40e6, 100e6]


@pytest.mark.parametrize("objective", ["turnaround", "makespan"])
def test_it_gives_a_phone_no_more_than_its_battery_lasts(objective):
    slow = replace(BOARDS[0], speed=PHONE.speed / 4)
    hour_long = computing_only([PHONE.speed * 3600] * 7)

    found = improve(idle_ledger([PHONE, slow]), hour_long, np.zeros(7, int), objective)

    assert np.bincount(found).tolist() == [3, 4]


def test_it_takes_jobs_off_an_absent_device():
    flat = replace(PHONE, charge=10, reserve=10)

    found = improve(idle_ledger([flat, BOARDS[0]]), computing_only([1, 1]), np.zeros(2, int))

    assert found.tolist() == [1, 1]


def test_wrong_arguments_are_refused():
    books, jobs = idle_ledger(BOARDS), computing_only([1, 1])

    with pytest.raises(PocketError, match="makespan"):
        improve(books, jobs, np.zeros(2, int), "gips")
    with pytest.raises(PocketError, match="3 placements"):
        improve(books, jobs, np.zeros(3, int))
