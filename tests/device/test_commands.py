import csv
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pocketrl import PocketError, Policy
from pocketrl.cli import app
from pocketrl.device import Sensor
from tests.device.helpers import teach

ROOT = Path(__file__).parents[2]


def run(*words, **options):
    return CliRunner().invoke(app, ["agent", *map(str, words)], catch_exceptions=False, **options)


def test_status_plot_and_policy_of_a_running_agent(make, tmp_path):
    agent = make(hidden=(8,))
    teach(agent, 30)
    agent.train()
    agent.decide(celsius=20)
    status = json.loads(run("status", "fan", "--json").output)
    assert [status[key] for key in ("decisions", "waiting_for_reward", "not_yet_learned")] == [
        31,
        1,
        1,
    ]
    assert run("list").output == "fan\n"
    drawn = run("plot", agent.path).output
    assert "#" in drawn and "total reward of each day" in drawn
    run("plot", "fan", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    run("export", "fan", tmp_path / "fan.npz")
    assert (
        Policy.load(tmp_path / "fan.npz").weights[1]["w"] == agent.policy().weights[1]["w"]
    ).all()


def test_exported_text_stays_text(make, tmp_path):
    agent = make(sensors=[Sensor("time", categories=["=1+1", "home"])])
    agent.reward(agent.decide(time="=1+1"), -2)
    (tmp_path / "fan.csv").touch(0o644)
    run("export", "fan", tmp_path / "fan.csv")
    assert sys.platform == "win32" or (tmp_path / "fan.csv").stat().st_mode & 0o077 == 0
    run("export", "fan", tmp_path / "fan.jsonl")
    (row,) = csv.DictReader((tmp_path / "fan.csv").read_text().splitlines())
    assert (row["sensor.time"], row["reward"]) == ("'=1+1", "-2.0")
    assert json.loads((tmp_path / "fan.jsonl").read_text())["sensor.time"] == "=1+1"


def test_erasing_asks_first(make):
    make().close()
    assert run("erase", "fan", input="n\n").exit_code == 1
    assert "Deleted" in run("erase", "fan", "--yes").output
    with pytest.raises(PocketError, match="neither a store nor an agent"):
        run("status", "fan")


def test_archives_are_erased_by_name_when_no_store_is_left(make, home):
    make().close()
    make("fan.2").close()
    run("archive", "fan")
    assert "Deleted" in run("erase", "fan", "--yes").output
    assert {file.name for file in (home / "agents").iterdir()} <= {"fan.2.db", "fan.2.db-lock"}
    assert (home / "agents" / "fan.2.db").exists()


ALONE = """
import importlib.abc, sys

class OnlyDependencies(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in {"gymnasium", "jax", "jinja2", "matplotlib", "numba", "PIL", "platformdirs"} or (
            name.startswith("pocketrl.") and name.split(".")[1] not in PACKAGED
        ):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, OnlyDependencies())
from pocketrl.cli import app
from pocketrl.device import Agent, sensors

with Agent("a", sensors=[sensors.hour], actions=["x", "y"], train_on_battery=True) as agent:
    for _ in range(20):
        agent.reward(agent.decide(), 1)
    assert agent.train().learned == 19
for words in ("status a", "plot a", "export a a.csv", "export a a.npz", "archive a"):
    app(["agent", *words.split()], standalone_mode=False)
"""


def test_the_device_package_holds_all_that_its_commands_import(tmp_path):
    project = tomllib.loads((ROOT / "packaging/device/pyproject.toml").read_text())
    parts = project["tool"]["hatch"]["build"]["hooks"]["custom"]["parts"]
    assert all((ROOT / "src/pocketrl" / part).exists() for part in parts)
    program = f"PACKAGED = {[Path(part).stem for part in parts]}\n{ALONE}"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=os.environ)
    assert b"Its data is now in" in output
