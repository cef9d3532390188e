"""A run's folder has one writer, and no way of stopping loses what was learned."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.training.runs.folder import Folder
from tests.toys import Echo


def saved_steps(folder):
    return Folder(folder).read_checkpoint()[0]["learner"]["steps"]


def test_a_second_writer_is_refused_and_changes_nothing(train, tmp_path):
    def intrude(progress):
        before = (tmp_path / "run" / "settings.json").read_bytes()
        with pytest.raises(PocketError, match="Another run is writing"):
            pocketrl.train("cartpole", out=tmp_path / "run", resume=True, steps=9000)
        assert (tmp_path / "run" / "settings.json").read_bytes() == before

    train("cartpole", steps=256, out=tmp_path / "run", callback=intrude)
    run = pocketrl.train("cartpole", out=tmp_path / "run", resume=True, steps=512, callback=intrude)
    assert [row["steps"] for row in Folder(run.folder).read_metrics()] == [128, 256, 384, 512]


def test_a_run_outlives_whatever_read_its_output(tmp_path):
    command = [sys.executable, "-m", "pocketrl", "train", "cartpole", "--steps", "20000"]
    run = subprocess.Popen(
        [*command, "--out", tmp_path], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    run.stdout.close()
    assert run.wait() == 0 and saved_steps(tmp_path) >= 20_000


@pytest.mark.parametrize("world", [Echo, "cartpole"])
def test_an_error_in_the_callback_leaves_a_checkpoint(train, tmp_path, world):
    with pytest.raises(ZeroDivisionError):
        train(world, out=tmp_path / "run", callback=lambda progress: 1 / (progress.steps < 500))
    assert saved_steps(tmp_path / "run") == 512


def test_a_plain_kill_stops_as_ctrl_c_does(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(Echo, out=tmp_path / "run", callback=lambda _: signal.raise_signal(signal.SIGTERM))
    assert saved_steps(tmp_path / "run") == 128


def test_a_notebook_is_shown_the_progress(train, monkeypatch):
    shown = []
    line = SimpleNamespace(update=lambda data, raw: shown.append(data))
    shell = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", shell)
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: line)
    )
    train(Echo, steps=1024)
    assert shown[-1]["text/plain"].startswith("Echo: 100%, 1,024 steps, best return")


@pytest.mark.parametrize("objective", ["turnaround", "gips", "throughput", "makespan"])
def test_progress_shows_the_figure_that_the_table_leads_with(tmp_path, objective):
    """The return of a check is minus the hours for some, and a logarithm for the others."""
    told, options = [], {"objective": objective, "jobs": 100}
    settings = {"check_episodes": 24, "report_episodes": 24, "envs": 4}
    run = pocketrl.train(
        "dew-25", steps=1, settings=settings, options=options, out=tmp_path, callback=told.append
    )

    (_, label, *_), (_, cell, *_), *_ = run.scores.table()
    words, figure = told[-1].status.rsplit(" ", 1)
    assert words.endswith(f"steps, best {label}")
    assert float(figure) == pytest.approx(float(cell.split()[0]), rel=0.3)
