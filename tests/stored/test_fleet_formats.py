"""A server's database of version 2, and the store of one of its agents. Never regenerate them."""

import shutil
from pathlib import Path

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
