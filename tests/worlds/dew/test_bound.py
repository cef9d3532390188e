"""How far a policy may stray from greedy, and the scenarios on which one used to stray far."""

from dataclasses import replace

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.worlds.dew import variety
from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, Scenario
from tests.worlds.dew.helpers import PAPER, charged, charged_seconds, listed, make, play, tables

BOARD = Device("board", 1e6)
FAST, SLOW, PHONE = (build(name, MODELS[name]) for name in ("fast-board", "slow-board", "lg-l9"))
SMALL, LARGE = (0, 1e7, 0, 0), (0, 1e11, 0, 0)


def play_the_worst(envs):
    """Always take the dearest device that the mask allows, and return the last info."""
    rows, info = envs.reset(seed=0)
    while "jobs" not in info:
        regret = np.where(info["action_mask"], rows[..., 0], -np.inf)
        rows, _, _, _, info = envs.step(regret.argmax(axis=1))
    return info


def test_the_mask_closes_when_the_total_would_pass_its_share_of_greedys():
    envs = make(listed([BOARD] * 4, [(0, 1e6, 0, 0)] * 5), stray=0.6)
    envs.reset(seed=0)

    masks = [envs.step(np.array([device]))[4]["action_mask"][0].tolist() for device in (0, 0, 1)]

    # Greedy's totals are 2, 3 and 4 s. Device 0 would make ours 3, 6 and 7 s.
    assert masks == [[1, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 1]]


def test_the_shadow_is_greedys_own_forecast_whatever_the_policy_does():
    envs = make("dew-25", forecast=True)
    greedys = charged(envs, "greedy")

    jobs = play_the_worst(envs)["jobs"][0]

    assert envs.batch.states.ledger.book["greedy_total"][0] / jobs == pytest.approx(
        greedys, rel=1e-4
    )


@pytest.mark.parametrize("stray", [0.1, 0.5])
@pytest.mark.parametrize("order", [1, 0, -1])
def test_the_worst_choices_stay_near_the_bound_in_the_simulator(stray, order):
    jobs = Generator((120, 120), (0, 0), (0, 10**6), (0, 10**6), (10**7, 10**11), True, order=order)
    scenario = Scenario((FAST,) * 5 + (SLOW,) * 3, jobs)

    def over_greedy(stray):
        envs = make(scenario, 8, stray=stray)
        return play_the_worst(envs)["charged_turnaround_s"].mean() / charged(envs, "greedy")

    assert over_greedy(stray) < 1.05 + stray
    assert over_greedy(1e6) > 5


@pytest.mark.parametrize(
    "rows", [[SMALL] * 100 + [LARGE] * 8, [LARGE] * 8, [SMALL, LARGE] * 8, [LARGE] * 8 + [SMALL]]
)
def test_the_shipped_policy_does_not_pile_up_a_clump_of_large_jobs(rows):
    shipped, greedy = charged_seconds(listed([FAST] * 8, rows), ["pretrained", "greedy"], 1)

    assert shipped <= 1.15 * greedy


def test_nearly_flat_phones_take_the_jobs_that_they_can_finish():
    jobs = Generator((100, 100), input=(0, 0), output=(0, 0), ops=(10**7, 10**9))
    scenario = Scenario((replace(PHONE, charge=1),) * 20 + (SLOW,), jobs)

    shipped, greedy, *others = charged_seconds(scenario, ["pretrained", "greedy", *PAPER], 8)

    assert max(shipped, greedy) <= min(others)


@pytest.mark.parametrize("model", ["acer-a100", "lg-l9", "galaxy-tab-2"])
@pytest.mark.parametrize("most_bytes", [10**4, 10**8])
def test_greedy_runs_low_phones_down_and_loses_nothing(model, most_bytes):
    """Their curves bend near the end, and a large result holds up the reports behind it."""
    phones = [replace(build(model, MODELS[model]), charge=c) for c in np.linspace(1, 6, 12)]
    sizes = (0, most_bytes)
    jobs = Generator((150, 150), (0, 60_000), sizes, sizes, (10**8, 3 * 10**10), log_uniform=True)
    envs = make(Scenario((*phones, SLOW), jobs), 20)

    assert not play(envs, "greedy")["lost_share"].any()
    assert (tables(envs)["jobs"]["device"] == model).mean() > 0.5


@pytest.mark.parametrize(("ops", "allowed"), [(0, 1), (1e8, 2)])
def test_a_tight_bound_leaves_no_choice_where_a_shared_channel_matters_most(ops, allowed):
    boards = [replace(BOARD, link_mbps=mbps) for mbps in (8, 7.9)]
    envs = make(listed(boards, [(1, ops, 1e6, 0)], channel_mbps=16), stray=0.5)

    assert envs.reset(seed=0)[1]["action_mask"].sum() == allowed


def test_the_bound_does_not_go_with_gips():
    with pytest.raises(PocketError, match="stray bounds turnaround"):
        make("dew-25", objective="gips", stray=0.1)


def drawn(**shape):
    """Return the arrivals and the ops of 4,000 jobs of 1e6 to 1e10 ops."""
    jobs = Generator((4000, 4000), (10, 10), (0, 0), (0, 0), (10**6, 10**10), True, **shape)
    envs = make(Scenario((replace(BOARD, speed=1e12),), jobs))
    play(envs, "rr")
    tasks = envs.batch.states.tasks[0]
    return tasks["arrival"], tasks["ops"]


def test_a_tail_is_a_bounded_pareto_distribution():
    _, ops = drawn(tail=0.5 * np.log(1e4))

    # With an index of 0.5, the share above x is (sqrt(least / x) - 0.01) / 0.99.
    assert [(ops > x).mean() for x in (4e6, 1e8)] == pytest.approx([0.495, 0.091], abs=0.02)


def test_clumps_streaks_and_waves_have_their_stated_sizes():
    arrivals, ops = drawn(clumps=3, wave=20)
    _, in_streaks = drawn(streak=10)

    assert np.unique(ops) == pytest.approx([1e6, 1e8, 1e10], rel=1e-5)
    assert len(np.unique(arrivals)) == pytest.approx(4000 / 20, rel=0.2)
    assert arrivals[-1] == pytest.approx(4000 * 10, rel=0.2)
    assert len(np.unique(in_streaks)) == pytest.approx(4000 / 10, rel=0.15)


def test_the_wide_test_scenarios_stay_as_they_were_fixed():
    scenarios = variety.unseen_wide()

    assert [len(scenarios), len(scenarios[0].devices), len(scenarios[-1].devices)] == [500, 2, 200]
    assert sum(scenario.workload.count[0] for scenario in scenarios) == 228_884


def test_the_shipped_policy_gains_on_wide_draws_and_is_never_far_behind():
    rng = np.random.default_rng(0)
    scenarios = [variety.draw_wide(rng, size, 200) for size in range(2, 26)]

    seconds = np.array([charged_seconds(s, ["pretrained", "greedy"], 10) for s in scenarios])

    ratios = seconds[:, 0] / seconds[:, 1]
    assert ratios.mean() < 1 and ratios.max() < 1.15
