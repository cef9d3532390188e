"""`pocketrl serve` and `pocketrl fleet` as processes."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pocketrl
from pocketrl import PocketError
from pocketrl.cli import app
from pocketrl.cloud.database import Database
from tests.cloud.faults import Trial
from tests.cloud.mazes import Maze, client_for
from tests.cloud.servers import certificate, eventually, in_process, in_thread

EXAMPLE = Path(__file__).parents[2] / "examples" / "carl_maze.py"


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_from_an_empty_database_through_algorithm_1_to_a_policy_file(tmp_path):
    assert "--mode" in run("fleet", "create", "walkers").output
    run("fleet", "create", "walkers", "--mode", "Shared", "--planner", "dyna")
    token = run("fleet", "token", "walkers", "robot").stdout
    with pytest.raises(PocketError, match="learned nothing yet"):
        run("fleet", "export", "walkers", tmp_path / "policy.npz")
    with in_thread(None) as server:
        lines = subprocess.check_output([sys.executable, EXAMPLE, server.url, token], text=True)
    steps = [int(line.split()[2]) for line in lines.splitlines()]
    assert min(steps) < 25
    (device,) = json.loads(run("fleet", "list", "walkers", "--json").stdout)
    assert (device["name"], device["transitions"]) == ("robot", sum(steps))
    run("fleet", "export", "walkers", tmp_path / "policy.npz")
    assert pocketrl.evaluate("maze", [tmp_path / "policy.npz"], episodes=1)[0]["steps"] < 25
    assert run("fleet", "forget", "walkers", "robot").exit_code == 1  # nobody said yes
    with pytest.raises(PocketError, match="Did you mean 'walkers'"):
        run("fleet", "token", "walker", "robot")

    run("fleet", "create", "heirs", "--mode", "shared", "--policy", tmp_path / "policy.npz")
    with in_thread(None) as server, client_for(Maze(), server.cloud("heirs")) as client:
        client.sync_policy()
        assert Maze().path(client.best) < 25


def test_another_address_needs_tls():
    with pytest.raises(PocketError, match="--behind-tls-proxy"):
        run("serve", "--host", "0.0.0.0")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_the_client_verifies_certificates(tmp_path):
    cert, key = certificate(tmp_path)
    with in_process(tmp_path / "cloud.db", "--cert", cert, "--key", key) as server:
        with (
            client_for(Maze(), server.cloud()) as client,
            pytest.raises(PocketError, match="trust"),
        ):
            client.sync_policy()
        with client_for(Maze(), server.cloud(ca_file=cert)) as client:
            assert client.sync_policy()


def test_kills_of_either_side_lose_and_double_nothing(tmp_path):
    with closing(Trial(tmp_path)) as trial:
        eventually(lambda: trial.server.facts(trial.fleet)["transitions"])
        trial.shake(4, pause=0.3)
        assert trial.audit() > 0


def test_a_newer_or_foreign_database_is_refused_untouched(tmp_path):
    Database(tmp_path / "new.db").close()
    for name, statement, words in (
        ("new.db", "UPDATE pocketrl_format SET version = 99", "Upgrade"),
        ("other.db", "CREATE TABLE songs (title)", "another program"),
    ):
        with closing(sqlite3.connect(tmp_path / name, isolation_level=None)) as connection:
            connection.execute(statement)
        before = (tmp_path / name).read_bytes()
        with pytest.raises(PocketError, match=words):
            Database(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_database_that_is_away_is_named_without_its_password(tmp_path):
    with pytest.raises(PocketError, match="Cannot use postgresql") as error:
        Database(f"postgres://me:hunter2@/fleets?host={tmp_path}")
    assert "hunter2" not in str(error.value)


def test_a_missing_extra_gives_the_install_command():
    script = "import sys; sys.modules['sqlalchemy'] = None; from pocketrl.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "fleet", "list"], capture_output=True)
    assert b'pip install ".[cloud]"' in done.stderr
