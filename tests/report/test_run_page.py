"""A run's page, and an evaluation's: what they say, show and offer."""

import base64
import io
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import pocketrl
from pocketrl.api import report_runs, reporting
from pocketrl.api.next_steps import Target
from pocketrl.api.playing import BRIEF_PICTURES
from pocketrl.cli import app
from pocketrl.cli.shared import parse_pairs
from pocketrl.envs.factory import EnvFactory
from tests.report.reading import commands_of, text_of
from tests.toys import Echo

SMALL = {"checks": 2, "check_episodes": 4, "report_episodes": 8}


def clip_of(path):
    (data,) = re.findall('src="data:image/gif;base64,(.*?)"', path.read_text("utf-8"))
    return Image.open(io.BytesIO(base64.b64decode(data)))


def test_a_page_opens_with_the_winner_shows_a_clip_and_ends_with_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"time_limit": 300}
    run = pocketrl.train("cartpole", steps=20_000, settings=SMALL, options=options, out="my run")
    page = run.folder / "report.html"

    assert text_of(page).startswith(f"PPO on cartpole {run.scores.verdict()}")
    assert run.scores.verdict().startswith("The policy beats random")
    assert 20 < clip_of(page).n_frames <= BRIEF_PICTURES + 2
    watch, export, compare, _ = (shlex.split(each)[1:] for each in commands_of(page))
    for words in ([*watch, "--record", "clip.gif"], export, [*compare, "--episodes", "8"]):
        done = CliRunner().invoke(app, words)
        assert done.exit_code == 0, done.output
    assert run.scores.table()[1][1] in done.stdout  # so the command has the run's options


def test_a_run_and_its_page_need_no_matplotlib(tmp_path):
    """Loading it would take longer than all the rest of the report."""
    program = "import sys, pocketrl; pocketrl.train('cartpole', steps=1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "PIL" in loaded.split() and "matplotlib" not in loaded.split()


def test_a_long_run_in_a_gymnasium_environment_gets_a_clip(tmp_path, monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.setattr(reporting, "CLIP_SHARE", 1e4)
    run = pocketrl.train("CartPole-v1", steps=600, settings=SMALL, out=tmp_path)
    assert clip_of(run.folder / "report.html").n_frames > 2


def test_a_page_tells_where_a_run_started_and_that_it_missed_its_goal(tmp_path):
    first = pocketrl.train(Echo, steps=3000, until=0.4, settings=SMALL, out=tmp_path / "a")
    second = pocketrl.train(
        Echo, steps=200, until=2, start_from=first.folder, settings=SMALL, out=tmp_path / "b"
    )

    assert "It reached the goal of a return of 0.4" in text_of(first.folder / "report.html")
    told = text_of(second.folder / "report.html")
    assert f"It started from {first.folder}." in told and "did not reach the goal" in told


@pytest.mark.parametrize("objective", ["gips", "throughput"])
def test_the_curve_is_in_the_unit_of_the_table(tmp_path, monkeypatch, objective):
    """Checks of these objectives return a logarithm, which is negative below one GIPS."""
    written = []
    monkeypatch.setattr(reporting, "write_page", lambda *page: written.extend(page[-1]))
    settings = {**SMALL, "check_episodes": 24, "report_episodes": 24, "envs": 4}
    options = {"objective": objective, "jobs": 100}
    run = pocketrl.train("dew-25", steps=1, settings=settings, options=options, out=tmp_path)
    report_runs([tmp_path], tmp_path)

    (chart,) = next(section for section in written if section.title == "How it learned").charts
    assert chart.y_label == f"{run.scores.table()[0][1]} (higher is better)"
    in_summary = np.loadtxt(tmp_path / "curves.csv", delimiter=",", skiprows=1, usecols=4)
    for curve in (chart.lines[0].y, in_summary):
        assert np.max(curve) == pytest.approx(run.scores[0]["return"], rel=0.3)


def test_returns_from_other_options_never_share_an_axis(tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(reporting, "write_page", lambda *page: written.extend(page[-1]))
    settings = {**SMALL, "train_options": {"time_limit": 5}, "check_options": {"time_limit": 9}}
    pocketrl.train("cartpole", steps=4000, settings=settings, out=tmp_path)

    charts = {section.title: section.charts for section in written}
    ((checked,), (trained,)) = charts["How it learned"], charts["Returns while training"]
    assert "the checks' options" in checked.y_label and not checked.levels
    assert [line.y.max() for chart in (checked, trained) for line in chart.lines] == [9, 5]


def test_an_option_in_a_command_reads_back_as_it_was():
    options = {"a": "true", "b": "7", "c": [1, "x y"], "d": {"k": 0.5}, "e": None, "f": "on_off"}
    words = Target("world", options).words("eval")
    assert parse_pairs(words[3::2]) == options


@pytest.mark.parametrize("world", ["dew-25", "thermostat", "quadrotor", "maze"])
def test_every_column_and_baseline_is_explained_with_the_good_direction(world):
    rules = EnvFactory(world).rules
    assert all(each.better and each.meaning for each in rules.metrics if each.label)
    assert {*rules.baselines, *rules.planners} <= rules.explanations.keys()
