"""A server's databases of versions 2 and 3, and an agent's store. Never regenerate them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from pocketrl.cloud import status
from tests.cloud.direct import direct
from tests.cloud.test_releases import SURE

STORED = Path(__file__).with_name("v2") / "fleet"


def test_a_fleet_keeps_its_release_and_an_agent_its_version(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "fleet")
    with direct(folder / "cloud.db") as service:
        *_, first = service.fleets.comparisons("lamps")
        assert (first["control"], first["outcome"]) == (1, "promoted")
        assert service.fleets.policy("lamps").act([0]) == 1
        with service.agent("lamps", "lamp-0", store=folder / "agent.db", **SURE) as agent:
            assert agent.link.following["number"] == first["candidate"]
            assert agent.policy().act([0]) == 1
            before = service.facts("lamps")["experience"]
            agent.reward(agent.decide(cell=0), 1)
            agent.end_episode(cell=0)
            agent.train()
        assert service.facts("lamps")["experience"] == before + 1


def test_a_database_of_version_2_shows_its_turns_and_an_earlier_rollback(tmp_path):
    file = shutil.copy(STORED / "cloud.db", tmp_path)
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE pocketrl_versions SET note = 'rolled back to 1' WHERE number = 2")
    with direct(file) as service:
        page = status.page(service.database)
        assert "went back to version 1, and saved that as version 2" in page
        assert "Reward per episode" in page
        service.fleets.roll_back("lamps", 2)
        assert service.facts("lamps")["transitions"] == service.facts("lamps")["experience"] > 0


def test_a_database_of_version_3_keeps_its_rollback_and_each_versions_counts(tmp_path):
    with direct(shutil.copy(STORED.parents[1] / "v3" / "fleet" / "cloud.db", tmp_path)) as service:
        assert "4 steps stopped counting" in status.page(service.database)
        assert service.facts("walkers")["transitions"] == 5
        service.fleets.roll_back("walkers", 2)
        assert service.facts("walkers")["transitions"] == 7
