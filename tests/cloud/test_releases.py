"""Candidates, comparisons and promotions, with real agents and every step in a known order."""

import json

import gymnasium
import numpy as np
import pytest
from typer.testing import CliRunner

from pocketrl import PocketError
from pocketrl.cli import app
from pocketrl.cloud import status
from pocketrl.cloud.wording import gain_text
from pocketrl.device import Sensor
from pocketrl.device.link import Client
from pocketrl.policy import Field
from tests.cloud import lives
from tests.cloud.lives import CLICKS, LAKE, Clicks, Life, side_by_side
from tests.cloud.servers import tap

GOOD, POOR, HARMFUL = (0.7, 0.4, 0.1), (0.4, 0.7, 0.1), (0.1, 0.4, 0.7)


@pytest.fixture
def file(tmp_path):
    def saved(policy):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npz"
        (lives.clicks_policy(policy) if isinstance(policy, tuple) else policy).save(path)
        return path

    return saved


def users(service, fleet, count, **options):
    service.eager = False
    agents = [service.agent(fleet, seed=k, **CLICKS, **options) for k in range(count)]
    for agent in agents:
        agent.train()
    return [Life(agent, Clicks(), k) for k, agent in enumerate(agents)]


def until_decided(service, fleet, own, days):
    service.settle()
    for _ in range(days):
        side_by_side(service, own, days=1, syncs=1)
        if (latest := service.fleets.comparisons(fleet)[0])["outcome"] != "undecided":
            break
    return latest


def test_an_optimal_table_is_not_given_up_for_what_ten_devices_saw(service, file):
    shipped = file(lives.lake_policy())
    fleet, learned = service.fleet(policy=shipped), []
    with Client(service.cloud(fleet), states=16, actions=4, background=False) as lucky:
        for _ in range(64):  # so that what the server learns is sure to go in circles
            lucky.update_model(0, 3, 15, 1.0, True)
        assert service.connect(lucky).flush(seconds=60)
    for k in range(10):
        with service.agent(fleet, seed=k, policy=shipped, **LAKE) as agent:
            agent.train()
            side_by_side(service, [Life(agent, gymnasium.make("FrozenLake-v1"), k)], 2, syncs=2)
        learned.append(lives.lake_score(service.fleets.policy(fleet, latest=True)))
        assert lives.lake_score(service.fleets.policy(fleet)) > 0.73
    assert min(learned) < 0.7 and service.fleets.comparisons(fleet)


def test_a_harmful_file_is_withdrawn_after_a_few_devices_have_had_it(service, file):
    fleet = service.fleet(policy=file(GOOD))
    service.fleets.hold(fleet)
    own = users(service, fleet, 14, learner="q-learning")
    number, is_promoted = service.fleets.release(fleet, file(HARMFUL))
    found = until_decided(service, fleet, own, days=5)
    assert (is_promoted, found["design"], found["outcome"]) == (False, "groups", "withdrawn")
    assert found["live"][1] < -0.55 < found["live"][2] < 0
    assert sum(number in life.releases for life in own) == found["devices"] == 5
    for life in own:
        life.agent.train()
        life.releases.clear()
    side_by_side(service, own, days=1, syncs=1)
    assert not any(number in life.releases for life in own)
    page = status.page(service.database)
    assert gain_text(found["live"]) in page
    assert f"Candidate {number} was withdrawn as worse than version 1, after 5 devices" in page


def test_a_comparison_is_decided_though_a_device_took_a_place_and_fell_silent(service, file):
    fleet = service.fleet(policy=file(sure_policy(0, 1)))
    service.fleets.hold(fleet)
    service.eager, options = False, {**SURE, "learner": "q-learning", "epsilon": 0}
    own = [Life(service.agent(fleet, seed=k, **options), Sure(), k) for k in range(14)]
    for life in own:
        life.slots = 2
        life.agent.train()
    service.settle()
    service.fleets.release(fleet, file(sure_policy(0, 2)))
    service.settle()
    for life in own:
        life.agent.train()
        if service.fleets.comparisons(fleet)[0]["devices"]:
            own.remove(life)
            break
    found = until_decided(service, fleet, own, days=10)
    assert (found["outcome"], found["devices"]) == ("promoted", 6)


def test_a_small_fleet_promotes_a_better_file_by_turns_and_learns_on_from_it(service, file):
    fleet = service.fleet(policy=file(HARMFUL))
    service.fleets.hold(fleet)
    own = users(service, fleet, 4, learner="q-learning")
    number, _ = service.fleets.release(fleet, file(GOOD))
    found = until_decided(service, fleet, own, days=8)
    assert (found["design"], found["outcome"]) == ("by turns", "promoted")
    assert service.facts(fleet)["version"] == number
    assert "It beats its control, version 1." in status.page(service.database)
    side_by_side(service, own, days=1, syncs=1)
    assert service.facts(fleet)["experience"] == 4 * 12
    with service.agent(fleet, **CLICKS) as newcomer:
        newcomer.train()
        assert newcomer.policy().act([0, 0.1]) == 0
    service.fleets.roll_back(fleet, service.fleets.roll_back(fleet, number))
    page = " ".join(status.page(service.database).split())
    assert f"It is a copy of version {number}. It beats its control, version 1." in page


class Sure(gymnasium.Env):
    """Action 1 pays 1 and the other nothing, in episodes of one step."""

    slots = 12

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


SURE = {"sensors": [Sensor("cell", categories=2)], "actions": ["off", "on"]}


def sure_policy(*values):
    return lives.table((Field("cell", categories=2),), SURE["actions"], [[0]], [values], gamma=0)


def test_a_new_fleet_learns_at_once_until_it_has_something_to_lose(service):
    fleet, service.eager = service.fleet(), False
    options = {**SURE, "learner": "q-learning", "epsilon": {0: 1, 12: 0}}
    own = [Life(service.agent(fleet, seed=k, **options), Sure(), k) for k in range(5)]
    side_by_side(service, own, days=2, syncs=1)
    assert (service.facts(fleet)["releases"], service.fleets.policy(fleet).act([0])) == (
        "at once",
        1,
    )
    side_by_side(service, own, days=7, syncs=1)
    assert service.facts(fleet)["releases"] == "compared"


def test_what_the_server_learns_is_promoted_unless_the_fleet_is_held(service, file):
    fleet, service.eager = service.fleet(policy=file(sure_policy(0.1, 0))), False
    own = [Life(service.agent(fleet, seed=k, **SURE, epsilon=0.2), Sure(), k) for k in range(6)]
    service.fleets.hold(fleet)
    side_by_side(service, own, days=3, syncs=1)
    assert service.fleets.policy(fleet, latest=True).act([0]) == 1
    assert service.fleets.policy(fleet).act([0]) == 0 and not service.fleets.comparisons(fleet)
    service.fleets.resume(fleet)
    side_by_side(service, own, days=6, syncs=1)
    assert service.fleets.policy(fleet).act([0]) == 1


def test_a_turn_is_reported_once_and_only_when_all_its_rewards_are_known(service, file):
    fleet, now = service.fleet(policy=file(sure_policy(0, 1))), [0.0]
    with service.agent(fleet, **SURE, reward_wait=86_400, clock=lambda: now[0]) as agent:
        agent.train()
        requests = tap(agent.link)
        for hour in range(52):
            now[0] = 3600.0 * hour
            decision = agent.decide(cell=0)
            if hour % 4 == 0:  # a click is known at once, and silence only a day later
                agent.reward(decision, 8000)
            agent.train()
    reports = [json.loads(body)["turns"] for path, body in requests if path == "/v1/sync"]
    assert [len(turns) for turns in reports] == [0] * 48 + [1] + [0] * 3
    assert reports[48][0].items() >= {"reward": 1000, "clipped": True, "episodic": False}.items()


def test_a_client_plans_for_itself_while_its_fleet_holds(service, file):
    fleet = service.fleet(policy=file(sure_policy(0.1, 0)))
    with Client(service.cloud(fleet), states=2, actions=2, background=False) as client:
        service.connect(client).sync_policy()
        assert client.best(0) == 0 and not client.assisted
        for _ in range(3):
            client.update_model(0, 1, 0, 1.0, True)
            client.sync_policy()
        assert client.best(0) == 1


def test_the_commands(service, file):
    def run(*words):
        words = ["fleet", *map(str, words), "--database", service.database.name]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    run("create", "apps", "--mode", "shared", "--margin", 0.05)
    assert "Version 1 is promoted" in run("release", "apps", file(POOR))
    assert "Version 2 is the candidate" in run("release", "apps", file(GOOD))
    service.settle()
    assert "cannot tell" in run("comparisons", "apps")
    assert "at version 1" in run("hold", "apps")
    assert json.loads(run("comparisons", "apps", "--json"))[0]["outcome"] == "cancelled"
    assert " held" in run("list") and "again" in run("hold", "apps", "--off")
    run("release", "apps", 2, "--now")
    assert [row["promoted"] for row in json.loads(run("versions", "apps", "--json"))] == [
        True,
        False,
    ]
    assert np.all(service.fleets.policy("apps").act([0, 0.1]) == 0)
    with pytest.raises(PocketError, match="needs cell, off, on, which no device of 'apps' has"):
        run("release", "apps", file(sure_policy(0, 1)))
    run("release", "apps", file(HARMFUL))
    with pytest.raises(PocketError, match="a file that 'apps' has never run"):
        run("rollback", "apps", 3, "--yes")
    with pytest.raises(PocketError, match="not both"):
        run("export", "apps", "policy.npz", "--version", 1, "--latest")
    with pytest.raises(PocketError, match="no version 9"):
        run("hold", "apps", 9)


def test_the_logs_withdraw_a_file_before_any_device_has_had_it(service, file):
    fleet = service.fleet(policy=file(GOOD))
    service.fleets.hold(fleet)
    side_by_side(service, users(service, fleet, 5, learner="q-learning", epsilon=0.6), 6, syncs=1)
    service.fleets.release(fleet, file(HARMFUL))
    service.settle()
    (found,) = service.fleets.comparisons(fleet)
    assert (found["outcome"], found["devices"]) == ("withdrawn", 0)
    assert found["logs"][1] < -0.6 < found["logs"][2] < 0
