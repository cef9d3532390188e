"""The objectives, the paper's preset, and its tables."""

import json

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.api.dew_tables import make_tables
from pocketrl.worlds.dew import published
from pocketrl.worlds.dew.simulator.models import MODELS, build
from pocketrl.worlds.dew.simulator.scenario import Device
from tests.worlds.dew.helpers import REFERENCE, follow, listed, make, needs_reference, play

BOARD = Device("board", 1e7)
PHONE = build("phone", MODELS["lg-l9"])  # lasts 4.3 hours busy, and 46.4 idle
PHONE_HOUR = PHONE.speed * 3600  # ops
WITH_A_GIANT = listed([PHONE, BOARD], [(0, 1e9, 0, 0), (0, 100 * PHONE_HOUR, 0, 0)])


def test_only_gips_lets_a_job_be_given_up():
    def mask(objective):
        envs = make(WITH_A_GIANT, objective=objective)
        return follow(envs, [1])[1]["action_mask"][0].tolist()

    assert [mask(name) for name in ("turnaround", "throughput", "gips")] == [[0, 1], [0, 1], [1, 1]]


def test_gips_pays_in_full_for_a_schedule_that_loses_work_and_throughput_does_not():
    def returned(**options):
        return sum(follow(make(WITH_A_GIANT, **options), [1, 0])[0])

    assert returned(objective="gips") == pytest.approx(0.01)
    assert returned(objective="gips", max_lost=0.4) == pytest.approx(0.01 / np.e)
    assert returned(objective="throughput") == pytest.approx(1 / (100 + 48 * 3600))


def test_energy_adds_the_price_of_the_battery_that_jobs_use():
    envs = make(listed([PHONE], [(0, PHONE_HOUR, 0, 0)]), objective="energy", price=2)

    info = play(envs, "greedy")

    percent = (100 / 4.3 - 100 / 46.4) / 0.993  # the owner has 0.7% of the CPU
    assert info["battery_used"] * 100 == pytest.approx(percent, rel=0.01)
    assert info["return"] == pytest.approx(-1 / 0.993 - 2 * percent, rel=0.01)


def test_a_higher_price_uses_less_battery():
    runs = [play(make("dew-25", 4, objective="energy", price=p), "greedy") for p in (0, 1, 100)]

    free, priced, dear = (run["battery_used"].mean() for run in runs)

    assert free > priced > dear == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": "thruput"}, "throughput"),
        ({"price": 1}, "price goes with objective=energy"),
        ({"preset": "paper", "objective": "energy"}, "objective=gips"),
        ({"reserve": 99}, "reserve must be"),
    ],
)
def test_wrong_options_are_refused(options, cause):
    with pytest.raises(PocketError, match=cause):
        make("dew-25", **options)


def test_the_preset_has_the_papers_observation_and_reward():
    envs = make(listed([PHONE, BOARD], [(5, 1e7, 0, 0), (2005, 2e7, 0, 0)]), preset="paper")

    first = envs.reset(seed=0)[0][0]
    second, reward, *_ = envs.step(np.array([1]))
    last, final_reward, *_ = envs.step(np.array([1]))

    assert first == pytest.approx([1e7, 0.007, 1, 0, 1e7, 0, 0, 0, 1e7, 0, 0, 1, 0, 0, 5, 0])
    assert second[0, 8:] == pytest.approx([2e7, 0, 0, 2, 1, 1e7, 2005, 1e4])
    assert last[0, 8:] == pytest.approx([0, 0, 0, 2, 2, 3e7, 4005, 2e4])
    assert (reward[0], final_reward[0]) == pytest.approx((0, 10 * 3e7 / 4005e6))


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_preset_trains_the_papers_network(tmp_path, algo):
    small = {"envs": 2, "horizon": 48, "checks": 1, "check_episodes": 1, "report_episodes": 1}
    small.update({"minibatches": 1, "epochs": 1} if algo == "ppo" else {})
    options = {"preset": "paper", "jobs": 10}

    run = pocketrl.train("dew-25", algo, steps=96, out=tmp_path, settings=small, options=options)

    shapes = [layer["w"].shape for layer in run.policy.weights if "w" in layer]
    assert shapes == [(108, 512), *[(512, 512)] * 5, (512, 25)]


@needs_reference
@pytest.mark.parametrize(
    ("objective", "jobs", "gips", "completion"),
    [
        ("gips", 1500, 2 * 1.73, 0.88),
        ("gips", 2500, 2 * 1.60, 0.78),
        ("throughput", 1500, 1.25, 1),
        ("throughput", 2500, 2.5, 1),
    ],
)
def test_the_shipped_policies_on_the_papers_files(objective, jobs, gips, completion):
    path, options = REFERENCE / published.JOB_FILE.format(jobs), {"objective": objective}

    (score,) = pocketrl.evaluate(path, "pretrained", episodes=1, options=options)

    assert score["gips"] >= gips and score["completion"] >= completion


def test_tables_carry_on_from_what_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "GIPS_120", ())
    monkeypatch.setattr(published, "GIPS_25", published.GIPS_25[:1])
    log = [].append

    make_tables(None, "pretrained", 2, tmp_path / "resumed", log)
    (resumed,) = make_tables(None, "pretrained", 4, tmp_path / "resumed", log)
    (whole,) = make_tables(None, "pretrained", 4, tmp_path / "whole", log)

    rows = dict(whole.table)
    assert resumed == whole
    assert rows["its PPO"] == "(0.55)" and float(rows["ours"].split()[0]) > 0.55


def test_tables_refuse_a_wrong_folder_and_leave_newer_results_alone(tmp_path):
    newer = json.dumps({"version": 99})
    (tmp_path / "results.json").write_text(newer)

    with pytest.raises(PocketError, match="Get EdgeDewSim/sim_input from https"):
        make_tables(tmp_path, "pretrained", 1, tmp_path, print)
    with pytest.raises(PocketError, match="from a newer pocketrl"):
        make_tables(None, "pretrained", 1, tmp_path, print)
    assert (tmp_path / "results.json").read_text() == newer
