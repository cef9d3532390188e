import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pocketrl import PocketError
from pocketrl.device import Range, Sensor, archive, database, erase, records, store
from tests.device.helpers import experience, teach
from tests.device.kills import kill_and_audit


def test_kills_lose_and_double_nothing(tmp_path):
    decisions, rewards = kill_and_audit(tmp_path / "victim.db", kills=10)
    assert decisions and rewards


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_only_the_owner_can_read_it(make, home):
    teach(make(), 3)
    assert {file.stat().st_mode & 0o777 for file in (home / "agents").iterdir()} == {0o600}


def test_it_stops_growing_even_if_no_reward_ever_comes(make, monkeypatch):
    monkeypatch.setattr(store, "MAX_WAITING", 80)
    agent, pages = make(store=":memory:", capacity=50), []
    for _ in range(3):
        for _ in range(400):
            agent.decide(celsius=20)
        pages.append(agent.store.execute("PRAGMA page_count").fetchone()[0])
    assert pages[2] <= pages[0] + 1
    assert len(experience(agent)) == 50
    assert agent.reward(1200 - 70, 1)  # older than the capacity, but it was still waiting


def test_a_full_disk_is_named_and_loses_nothing(make):
    agent = make()
    (pages,) = agent.store.execute("PRAGMA page_count").fetchone()
    agent.store.execute(f"PRAGMA max_page_count = {pages + 1}")
    acknowledged = []
    with pytest.raises(PocketError, match="disk may be full"):
        for _ in range(5000):
            acknowledged.append(agent.decide(celsius=20).id)
            agent.reward(acknowledged[-1], 1)
    with pytest.raises(PocketError, match="disk may be full"):
        agent.train()
    agent.store.execute("PRAGMA max_page_count = 100000")
    assert agent.decide(celsius=20).id == acknowledged[-1] + 1
    assert agent.train().learned == agent.learner_state.learner.seen == len(experience(agent))


def test_a_second_process_is_refused_but_may_look(make):
    agent = make()
    teach(agent, 3)
    program = """
from pocketrl.device import *
from pocketrl.device import database, records
database.LOCK_SECONDS = 0.05
with records.read("fan") as found:
    print(found.status()["decisions"])
Agent("fan", sensors=[Sensor("celsius", low=10, high=40)], actions=["off", "on"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "3" and "in use by an agent that is still running" in done.stderr
    assert agent.decide(celsius=20).id == 4


def test_agents_live_side_by_side_and_the_latest_of_a_name_takes_over(make):
    first, other, again = make(), make("other"), make()
    assert other.decide(celsius=20).id == again.decide(celsius=20).id == 1
    with pytest.raises(PocketError, match="opened again"):
        first.decide(celsius=20)


@pytest.mark.parametrize(
    "changes, said",
    [
        ({"actions": ["stop", "go"]}, "none of the actions off, on"),
        ({"actions": Range("speed", 0, 1)}, "it had named actions, not ranges"),
        ({"sensors": [Sensor("damp", lambda: 0, low=0, high=1)]}, "none of the sensors celsius"),
    ],
)
def test_another_agent_is_refused_until_the_store_is_archived(make, changes, said):
    teach(make(), 5)
    with pytest.raises(PocketError, match=f"{said}.*pocketrl agent archive"):
        make(**changes)
    old = archive("fan")
    assert make(actions=["stop", "go"]).decide(celsius=20).id == 1
    with records.read(old) as found:
        assert found.status()["decisions"] == 5


def test_another_learner_needs_relearn(make):
    agent = make()
    teach(agent, 30)
    agent.train()
    with pytest.raises(PocketError, match=r"model with hidden=\[64, 64\], not sarsa.*relearn"):
        make(learner="sarsa")
    assert make(learner="sarsa", relearn=True).train().learned == 29


def test_erasing_takes_the_archives_and_nothing_else(make, home, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.05)
    make("fan.db").close()
    make().close()
    archive("fan")
    with make(), pytest.raises(PocketError, match="still running"):
        erase("fan")
    assert len(erase("fan")) == 2
    assert sorted(file.name for file in (home / "agents").iterdir()) == [
        "fan.db.db",
        "fan.db.db-lock",
    ]


@pytest.mark.parametrize(
    "kind, said", [("newer", "Upgrade"), ("other", "another"), ("text", "damaged")]
)
def test_what_is_not_ours_to_open_is_left_untouched(make, tmp_path, kind, said):
    path = tmp_path / "file.db"
    if kind == "text":
        path.write_text("a shopping list\n" * 100)
    else:
        if kind == "newer":
            make(store=path).close()
        with closing(sqlite3.connect(path)) as other:
            other.execute("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE t (x)")
    before = path.read_bytes()
    for use in (lambda: make(store=path), lambda: erase(path)):
        with pytest.raises(PocketError, match=said):
            use()
    assert path.read_bytes() == before
