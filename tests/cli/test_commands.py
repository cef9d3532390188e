"""The general commands, as a user types them."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from pocketrl.base import layout
from pocketrl.cli import app
from pocketrl.cli.shared import parse_pairs

ENVIRONMENT = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

gymnasium.register("Mine-v0", CartPoleEnv, max_episode_steps=20)

def make():
    return gymnasium.make("Mine-v0")

def lean(observation):
    return int(observation[2] + observation[3] > 0)
"""


def pocketrl(*arguments, cwd=None):
    command = [sys.executable, "-m", "pocketrl", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", check=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("é <b>")
    (folder / "my_module.py").write_text(ENVIRONMENT)
    done = pocketrl(
        "train", "my_module:Mine-v0", "--steps", "4e3", "--set", "hidden=8,8", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    assert "vs first" in done.stdout and "100%" in done.stderr
    return folder


def test_train_writes_a_whole_folder(folder):
    assert sorted(path.name for path in (folder / "runs" / "Mine-v0").iterdir()) == [
        ".lock",
        "checkpoint.npz",
        "metrics.csv",
        "policy.npz",
        "report.html",
        "results.json",
        "settings.json",
    ]


def test_json_is_all_that_eval_prints_and_keeps_the_order(folder):
    policy = "runs/Mine-v0/policy.npz"
    done = pocketrl("eval", "my_module:Mine-v0", "constant", policy, "--json", cwd=folder)
    constant, trained = json.loads(done.stdout)
    assert (constant["policy"], trained["policy"]) == ("constant", policy)
    recorded = json.loads((folder / "runs" / "Mine-v0" / "results.json").read_text())
    assert constant["return"] < trained["return"] == recorded["scores"][0]["return"]


def test_report_summarises_a_folder_of_runs(folder):
    done = pocketrl("report", "runs", cwd=folder)
    assert "my_module:Mine-v0" in done.stdout
    assert (folder / "runs" / "summary.csv").read_text().startswith("world,run,seeds,figure,mean")


def test_help_loads_nothing_heavy():
    program = "import sys, pocketrl.cli; print(*{'numpy', 'gymnasium', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_worlds_lists_the_names():
    assert {"dew-120", "cartpole", "zombie-1"} <= set(pocketrl("worlds").stdout.split())


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["train", "dew120"], "Did you mean 'dew-120'"),
        (["train", "cartpole", "--algo", "pop"], "Unknown algorithm"),
        (["train", "cartpole", "--set", "gamma"], "KEY=VALUE"),
        (["train", "cartpole", "--steps", "0"], "steps must be"),
        (["train", "cartpole", "--resume"], "no run of cartpole"),
        (["train", "cartpole", "--option", "num_envs=8"], "--set envs=N"),
        (["report", "."], "holds no run"),
        (["export", "absent.npz", "out.onnx"], "Cannot read absent.npz"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing_behind(tmp_path, arguments, message):
    done = pocketrl(*arguments, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr and "Traceback" not in done.stderr
    assert not any(tmp_path.iterdir())


def test_eval_replaces_its_own_table_of_jobs_and_no_other(tmp_path):
    mine = tmp_path / "jobs.csv"
    mine.write_text("name,below\nsmall,20000\n")
    command = ["eval", "dew-25", "rr", "--episodes", "1", "--option", "jobs=3", "--jobs"]
    refused = CliRunner().invoke(app, [*command, str(mine)])
    assert "would replace" in str(refused.exception) and "small" in mine.read_text()
    for _ in range(2):
        assert CliRunner().invoke(app, [*command, str(tmp_path / "new.csv")]).exit_code == 0
    assert len((tmp_path / "new.csv").read_text().splitlines()) == 1 + 3


def test_values_are_read_as_people_type_them():
    pairs = ["a=3", "b=.5", "c=1e-3", "d=True", "e=64,64", "f=relu", "g={x=1}", "h-i=C:\\d, e.csv"]
    assert parse_pairs(pairs) == {
        "a": 3,
        "b": 0.5,
        "c": 0.001,
        "d": True,
        "e": [64, 64],
        "f": "relu",
        "g": {"x": 1},
        "h_i": "C:\\d, e.csv",
    }


@settings(max_examples=200, derandomize=True)
@given(st.integers() | st.floats(allow_nan=False))
def test_any_number_survives_the_command_line(number):
    assert parse_pairs([f"key={number}"]) == {"key": number}


@pytest.mark.parametrize(
    "world", ["my_module.py:Mine-v0", "../{}/my_module.py:Mine-v0", "my_module:make"]
)
def test_an_environment_and_a_baseline_are_found_as_people_name_them(folder, world):
    world = world.format(folder.name)
    done = pocketrl("eval", world, "my_module:lean", "--episodes", "3", "--json", cwd=folder)
    (score,) = json.loads(done.stdout)
    assert (score["policy"], score["return"]) == ("my_module:lean", 20)


def test_a_pipe_that_lacks_a_letter_gets_its_escape(folder, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1251")  # as on a Russian Windows
    done = pocketrl("export", "runs/Mine-v0", "é.onnx", cwd=folder)
    assert (done.stdout.splitlines()[0], done.stderr) == ("Wrote \\xe9.onnx", "")


def test_the_command_to_resume_suits_the_shell(monkeypatch):
    monkeypatch.setattr(layout, "sys", SimpleNamespace(platform="win32"))
    assert layout.typed("--out", r"C:\my runs", r"runs\a") == r'--out "C:\my runs" runs\a'
