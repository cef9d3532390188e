"""Names from users' files stay text wherever a command shows them."""

import csv
import html
import json
import shutil
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import pocketrl
from pocketrl.api import report_runs
from pocketrl.cli import app
from pocketrl.cloud import status
from pocketrl.cloud.database import Database
from pocketrl.cloud.fleets import Fleets
from pocketrl.device import Agent, Sensor
from pocketrl.report.sheets import write_csv

# A formula, a tag, Matplotlib's mathematics and its mark of a hidden label, Rich's markup, and
# letters that Matplotlib's font lacks.
NAME = "=<b>$\\no$[/red]名"
HIDDEN = "_phone"
V1 = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POCKETRL_HOME", str(tmp_path))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        yield


def run(*arguments, **keywords):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False, **keywords)
    assert done.exit_code == 0, done.output
    return done.output


def cells(path, separator=","):
    """Return a CSV's cells, none of which a spreadsheet would run."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        found = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not any(cell.lstrip(' "').startswith(("=", "+", "@")) for cell in found)
    return found


def shown(page):
    """Return how often a page has the name as the whole or the end of an element's text."""
    assert "<b>" not in page
    return html.unescape(page.replace("<", "\0")).count(f"{NAME}\0")


def test_devices_jobs_and_the_scenario_itself():
    devices = (
        f"[[devices]]\nname = '{name}'\nmodel = '{model}'\n"
        for name, model in ((NAME, "lg-l9"), (HIDDEN, "acer-a100"))
    )
    Path("[red]x.toml").write_text("".join(devices) + "[jobs]\nfile = 'jobs.csv'", "utf-8")
    Path("jobs.csv").write_text(
        "id,arrival_s,ops,input_bytes,output_bytes\n@job,0,1e9,1,1\n+job,1,1e9,1,1", "utf-8"
    )

    printed = run("train", "[red]x.toml", "--steps", "1", "--out", "run", env={"FORCE_COLOR": "1"})
    run("eval", "[red]x.toml", "rr", "--episodes", "1", "--jobs", "played.csv")

    assert "[red]x.toml \x1b" in printed  # beside the bar
    page = Path("run/report.html").read_text("utf-8")
    assert shown(page) == page.count(f">{HIDDEN}<") == 2  # on the timeline, and in the table
    assert {f"'{NAME}", "'@job", "'+job"} < set(cells("played.csv"))


def test_a_sweeps_worlds_and_values():
    for number, value in enumerate((NAME, "bell\a")):
        folder = shutil.copytree(V1 / "run", Path("runs", str(number)))
        plan = json.loads((folder / "settings.json").read_text())
        plan.update(world=NAME, options={"level": value})
        (folder / "settings.json").write_text(json.dumps(plan))

    report_runs(["runs"], "out")

    texts = [each.text for each in ElementTree.parse("out/curves.svg").iter()]
    assert {f"{NAME} with level={NAME}", f"a2c level={NAME}"} < set(texts)
    assert shown(Path("out/summary.html").read_text("utf-8")) == 2  # the title and a table's
    assert f"'{NAME}" in cells("out/summary.csv") and f"'{NAME}" in cells("out/curves.csv")


def test_an_agents_sensors_and_actions():
    with Agent("fan", sensors=[Sensor(NAME, low=0, high=1)], actions=["+on", "@off"]) as agent:
        action = agent.decide(**{NAME: 0.5}).action
    run("agent", "export", "fan", "fan.csv")
    assert {f"'{NAME}", f"'{action}"} < set(cells("fan.csv"))
    assert NAME in run("agent", "status", "fan", env={"FORCE_COLOR": "1"})


def test_fleets_and_their_devices():
    fleets = Fleets(database := Database())
    fleets.create(NAME, "shared")
    fleets.token(NAME, NAME)
    page = status.page(database)
    with pytest.raises(pocketrl.PocketError, match="printable"):
        fleets.token(NAME, "\x1b[2J")
    database.close()

    assert shown(page) == 2
    assert NAME in run("fleet", "list") and NAME in run("fleet", "list", NAME)


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_expects(separator):
    """`dew run` writes its table's columns and cells like this."""
    write_csv(
        "table.csv",
        [NAME, "b"],
        [[-1, text] for text in ("a;=1", "a\t@b", "a\n+1", " =1", 'a;"=1')],
    )
    assert "=1" in "".join(cells("table.csv", separator))
