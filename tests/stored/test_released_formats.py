"""Files that a release wrote, which every later one must open. Never regenerate them."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import pocketrl
from pocketrl import sweep
from pocketrl.api import dew_tables, report_runs
from pocketrl.base.archive import write_archive
from pocketrl.cli import app
from pocketrl.cloud.database import Database
from pocketrl.device import Agent, Sensor
from pocketrl.device.link import Client
from tests.training.lock import WORLD


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1")


def resume(folder, **keywords):
    return pocketrl.train("cartpole", out=folder, resume=True, **keywords)


def open_agent(v1):
    sensors, actions = [Sensor("celsius", low=10, high=40)], ["off", "on"]
    return Agent("fan", store=v1 / "agent.db", sensors=sensors, actions=actions, hidden=(8,))


def open_client(v1):
    """It is told that it is offline, so the address is never used."""
    cloud, store = f"http://pkrl_shared_{'0' * 48}@127.0.0.1", v1 / "client.db"
    client = Client(cloud, states=3, actions=2, gamma=0.5, store=store, background=False)
    client.hint(online=False)
    return client


def run_jobs(v1):
    with chdir(v1 / "jobs"):
        arguments = ["dew", "run", "jobs.csv", "--out", "out", "--", "sort", "{file}"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_sweep(v1):
    return sweep.run(v1 / "sweep" / "sweep.toml", v1 / "sweep" / "out")


def run_a_larger_sweep(v1):
    file = v1 / "larger.toml"
    file.write_text('worlds = ["corridor"]\nsteps = 64')
    try:
        return sweep.run(file, v1 / "sweep" / "out")
    finally:
        file.unlink()


def make_tables(v1):
    return dew_tables.make_tables(None, "pretrained", 1, v1 / "tables", lambda line: None)


def test_a_policy_acts_as_it_did(v1):
    policy = pocketrl.Policy.load(v1 / "run" / "policy.npz")
    assert policy.act([[0, 0, 0.1, 1], [0, 0, -0.1, -1]]).tolist() == [1, 0]
    assert pocketrl.evaluate("cartpole", policy, episodes=200)[0]["return"] == pytest.approx(
        59.1, abs=1
    )


def test_a_run_is_reported_and_resumes(v1):
    assert report_runs([v1 / "run"], v1 / "report")[1][:4] == ["cartpole", "a2c", "1", "59.100"]
    told = []
    resume(v1 / "run", steps=6400, callback=told.append)
    assert [told[0].steps, told[-1].steps] == [6016 + 64, 6400]


@pytest.mark.parametrize(
    "name, world, steps, kept",
    [
        ("dqn", "cartpole", 700, "online.count"),
        ("priced", "dew-25", 6000, "centre.count"),
        ("route", WORLD, 57_000, "actor.count"),
        ("pupil", WORLD, 400, "pupil.count"),
    ],
)
def test_each_trainers_checkpoint_resumes(v1, name, world, steps, kept):
    with np.load(v1 / name / "checkpoint.npz") as arrays:
        before = dict(arrays)
    pocketrl.train(world, out=v1 / name, resume=True)  # whose budget is spent
    if name == "pupil":  # each label has become the chance of each action
        before["replay.actions"] = np.eye(3)[before["replay.actions"]]
    with np.load(v1 / name / "checkpoint.npz") as arrays:
        for key in before.keys() - {"header", "best", "packed_frames"}:
            np.testing.assert_equal(arrays[key], before[key], err_msg=key)

    assert pocketrl.train(world, out=v1 / name, resume=True, steps=steps).steps >= steps
    with np.load(v1 / name / "checkpoint.npz") as arrays:
        assert arrays[kept] > before[kept] > 0


def test_a_dew_run_whose_state_has_changed_since_resumes_on_new_episodes(v1):
    before = pocketrl.Policy.load(v1 / "dew-ppo").interface

    run = pocketrl.train("dew-25", out=v1 / "dew-ppo", resume=True, steps=512)

    assert [run.metrics[0]["steps"], run.steps] == [128, 512]
    assert run.policy.interface == before


def test_an_agent_carries_on(v1):
    with open_agent(v1) as fan:
        assert fan.policy().act([[15], [35]]).tolist() == [0, 1]
        assert fan.decide(celsius=20).id == 201


def test_a_client_keeps_its_table_and_its_outbox(v1):
    with open_client(v1) as client:
        assert (client.best(1), client.status.waiting) == (1, 3)


def test_finished_jobs_are_not_run_again(v1):
    table = v1 / "jobs" / "out" / "results.csv"
    before = table.read_bytes()
    table.unlink()
    assert "2 of 2 jobs were done before" in run_jobs(v1).stderr
    assert table.read_bytes() == before


def test_a_sweep_trains_nothing_again_and_its_run_resumes(v1):
    (run,) = (v1 / "sweep" / "out").glob("*/seed-0")
    result = run_sweep(v1)
    assert result.runs == [run] and result.table[1][3] == "39.000"
    assert resume(run, steps=512).metrics[0]["steps"] < 256


def test_the_dew_tables_play_only_a_policy_that_is_new_to_them(v1, monkeypatch):
    def play(actor, episodes, seed):
        assert actor.name == "policy"
        return SimpleNamespace(columns=dict.fromkeys(dew_tables.MEASURES, np.ones(episodes)))

    monkeypatch.setattr(dew_tables, "play", play)
    *_, on_25_devices = make_tables(v1)
    assert on_25_devices.table[1][:3] == ["bpa", "0.38 (0.31)", "0.46 (0.34)"]


@pytest.mark.parametrize("text", ["{}", '{"version": 1, "results": {"a": [[1]]}}'])
def test_the_dew_tables_replace_no_other_results(v1, text):
    (path := v1 / "tables" / "results.json").write_text(text)
    with pytest.raises(pocketrl.PocketError, match="Name another --out"):
        make_tables(v1)
    assert path.read_text() == text


def test_a_server_keeps_its_fleet(v1):
    def fleet(*arguments):
        done = CliRunner().invoke(app, ["fleet", *arguments, "--database", str(v1 / "cloud.db")])
        assert done.exit_code == 0, done.output
        return done.stdout

    (device,) = json.loads(fleet("list", "fans", "--json"))
    assert (device["name"], device["transitions"]) == ("fan-1", 199)
    fleet("export", "fans", str(v1 / "fans.npz"))
    assert pocketrl.Policy.load(v1 / "fans.npz").act([[15], [35]]).tolist() == [0, 1]


def make_newer(path):
    if path.suffix == ".json":
        path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))
    elif path.suffix == ".npz":
        with np.load(path) as archive:
            arrays = dict(archive)
        write_archive(path, {**json.loads(arrays.pop("header").tobytes()), "version": 99}, arrays)
    else:
        with closing(sqlite3.connect(path)) as database, database:
            cloud = path.name == "cloud.db"
            database.execute(
                "UPDATE pocketrl_format SET version = 99" if cloud else "PRAGMA user_version = 99"
            )


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("run/policy.npz", lambda v1: pocketrl.Policy.load(v1 / "run" / "policy.npz")),
        ("run/policy.npz", lambda v1: resume(v1 / "run", steps=6400)),
        ("run/checkpoint.npz", lambda v1: resume(v1 / "run", steps=6400)),
        ("run/settings.json", lambda v1: resume(v1 / "run", steps=6400)),
        ("run/settings.json", lambda v1: report_runs([v1 / "run"], v1 / "run")),
        ("agent.db", open_agent),
        ("client.db", open_client),
        ("cloud.db", lambda v1: Database(v1 / "cloud.db")),
        ("jobs/out/2/result.json", run_jobs),
        ("sweep/out/*/seed-0/settings.json", run_sweep),
        ("sweep/out/*/seed-0/checkpoint.npz", run_a_larger_sweep),
        ("tables/results.json", make_tables),
    ],
)
def test_a_newer_version_is_refused_and_no_file_changes(v1, file, use):
    def contents():
        return {path: path.read_bytes() for path in v1.rglob("*") if path.is_file()}

    make_newer(*v1.glob(file))
    before = contents()
    with pytest.raises(pocketrl.PocketError, match="version 99, from a newer pocketrl"):
        use(v1)
    assert contents() == before
