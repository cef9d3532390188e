"""Summaries rank what can be ranked, and say what they left out."""

import re
import shlex
import signal
from pathlib import Path
from urllib.parse import unquote

import pytest
from typer.testing import CliRunner

import pocketrl
from pocketrl.api import Interrupted, report_runs
from pocketrl.api.summary import Summary
from pocketrl.cli import app
from tests.report.reading import RELEASED, commands_of, fake_run, text_of, twelve_groups
from tests.toys import Echo


def test_runs_with_other_rewards_are_not_ranked_together(train, tmp_path):
    dqn = train("battery", "dqn", 300, options={"comfort": -10}, settings={"gamma": 0.9})
    ppo = train("battery", "ppo", 300)

    summary = Summary.of([dqn.folder, ppo.folder])
    summary.write(tmp_path / "out")

    assert [each.title for each in summary.rankings] == ["battery with comfort=-10", "battery"]
    opening = "No overall winner: these runs were scored differently (comfort=-10; no options)"
    assert str(summary).startswith(opening) and opening in text_of(tmp_path / "out/summary.html")
    assert "gamma=0.9" in summary.groups[0].label and "anneal" not in summary.groups[0].label
    # The command that it offers puts both on one reward.
    command = next(each for each in commands_of(tmp_path / "out/summary.html") if " eval " in each)
    printed = CliRunner().invoke(app, shlex.split(command)[1:]).stdout
    assert str(dqn.folder) in printed and str(ppo.folder) in printed and "costs 10." in printed


@pytest.mark.parametrize(
    "change, tables",
    [
        ({"options": {"time_limit": 100}}, 2),
        ({"settings": {"options": {"time_limit": 100}}}, 2),
        ({"world": "CartPole-v1"}, 2),
        ({"random": 40.0}, 2),  # the environment's code was edited
        ({"random": 25.0}, 1),  # which chance explains
        ({"options": {"frameskip": 4}, "random": 40.0}, 1),
        ({"settings": {"train_options": {"time_limit": 100}}}, 1),
    ],
)
def test_whatever_changes_the_score_parts_the_rankings(tmp_path, change, tables):
    runs = [fake_run(tmp_path / "a", 50), fake_run(tmp_path / "b", 60, seed=1, **change)]
    assert len(Summary.of(runs).rankings) == tables


def test_an_edited_scenario_is_another_world(tmp_path):
    for speed in (1e8, 1.01e8):
        (file := tmp_path / "s.toml").write_text(f"[[devices]]\nspeed = {speed}\n[jobs]\ncount = 3")
        pocketrl.train(file, steps=1, out=tmp_path / f"runs/{speed}")
    first, second = Summary.of([tmp_path / "runs"]).rankings
    assert first.title != second.title and "turnaround h (lower is better)" in first.verdict()


def test_twelve_groups_are_ranked_labelled_and_linked(tmp_path):
    summary = Summary.of([twelve_groups(tmp_path / "my runs")])
    summary.write(out := tmp_path / "out")

    # Each group's standard error is 1 / sqrt(3), and t is 2.776 at four degrees of freedom.
    assert summary.verdict() == (
        "a2c learning_rate=0.01481 hidden=8,16 beats a2c learning_rate=0.01358 hidden=8,8 on "
        "return (higher is better), 210.0 against 200.0: the gap of 10.0 ± 2.3 is beyond the 95% "
        "interval over seeds."
    )
    _, *rows = summary.rankings[0].table()
    assert [row[1] for row in rows[:12]] == [f"{210 - 10 * k}.0 ± 2.5" for k in range(12)]
    assert rows[12][:2] == ["13. random (baseline)", "22.8 ± 1.6"]
    links = re.findall('href="(.*?)"', (out / "summary.html").read_text("utf-8"))
    assert len(set(links)) == 36 and all((out / unquote(link)).is_file() for link in links)


@pytest.mark.parametrize(
    "first, second, opening",
    [
        ([60], [50], "No clear winner: a2c gamma=0.99 leads .* one seed gives no interval"),
        ([60, 70], [50, 65], "No clear winner: a2c gamma=0.99 leads .* is within the 95%"),
        ([60, 60], [60, 60], "No winner: .* tie at 60.00"),
        ([10], [5], "The baseline random beats a2c gamma=0.99 .* 12.80 ± 3.17 is beyond"),
    ],
)
def test_no_group_is_called_a_winner_without_evidence(tmp_path, first, second, opening):
    for gamma, scores in ((0.99, first), (0.5, second)):
        for seed, score in enumerate(scores):
            fake_run(tmp_path / f"{gamma}-{seed}", score, seed=seed, settings={"gamma": gamma})
    assert re.match(opening, Summary.of([tmp_path]).verdict())


def test_a_summary_tells_of_a_start_and_of_a_missed_goal(tmp_path):
    fake_run(tmp_path / "a", 50, until=475, started_from="old.npz")
    report_runs([tmp_path], tmp_path)
    for told in (text_of(tmp_path / "summary.html"), str(Summary.of([tmp_path]))):
        assert (
            "started from old.npz" in told and "did not reach the goal of a return of 475" in told
        )


@pytest.mark.filterwarnings("ignore:.*cannot be snapshotted")
def test_an_interrupted_resume_has_no_result(tmp_path):
    small = {"envs": 8, "hidden": 8, "checks": 1, "report_episodes": 4}
    pocketrl.train(Echo, steps=200, settings=small, out=(folder := tmp_path / "run"))
    with pytest.raises(Interrupted):
        stop = lambda progress: signal.raise_signal(signal.SIGINT)  # noqa: E731
        pocketrl.train(Echo, steps=3000, out=folder, resume=True, callback=stop)

    assert not (folder / "report.html").exists() and not (folder / "results.json").exists()
    with pytest.raises(pocketrl.PocketError, match="has not finished"):
        report_runs([folder], tmp_path / "out")
    fake_run(tmp_path / "other", 50)
    assert f"Left out: {folder} has not finished" in str(Summary.of([tmp_path]))

    run = pocketrl.train(Echo, out=folder, resume=True)
    assert Summary.of([folder]).groups[0].summary()["steps"].mean == run.steps >= 3000


def test_a_resume_that_the_release_left_halfway_has_no_result_either(tmp_path):
    longer = fake_run(tmp_path / "longer", 50, steps=300_000)
    further = fake_run(tmp_path / "further", 50)
    with (further / "metrics.csv").open("a") as file:
        file.write("9000" + "," * 11 + "\n")
    for folder in (longer, further):
        with pytest.raises(pocketrl.PocketError, match="has not finished"):
            report_runs([folder], tmp_path / "out")


def test_every_stored_run_gives_a_summary(tmp_path):
    table = report_runs([RELEASED.parent], tmp_path)
    assert len(table) - 1 == len(list(Path(RELEASED.parent).rglob("settings.json")))
    assert "What to do next" in text_of(tmp_path / "summary.html")
