"""What a federated fleet gives away, and what `forget` takes back in either mode."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from typer.testing import CliRunner

from pocketrl.cli import app
from pocketrl.cloud import tables
from pocketrl.cloud.database import Database
from pocketrl.device import Sensor
from pocketrl.device.link import Client
from pocketrl.protocol import messages
from pocketrl.protocol.clipping import Clipper
from tests.cloud.direct import direct
from tests.cloud.lives import Life, side_by_side
from tests.cloud.servers import tap
from tests.cloud.test_own import FAN, SMALL, Fan, choices

STORED = Path(__file__).parents[1] / "stored"
PLACED = {**FAN, "sensors": [Sensor("latitude", low=-90, high=90), *FAN["sensors"]]}
LATITUDE = 48.8584
NETWORK = {
    "sensors": [{"name": "cell", "categories": 3}],
    "actions": ["stay", "go"],
    "learner": "dqn",
    "hidden": [4],
}


class Bare:
    """A device that speaks the protocol itself."""

    def __init__(self, service, fleet, protocol=2):
        self.service, self.token, self.number = service, service.cloud(fleet).token, 0
        self.joined = self.call("/v1/join", {**NETWORK, "protocol": protocol})

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.service(path, body is not None and json.dumps(body), headers)

    def average(self):
        """Return the fleet's weights, but for the inputs' centre and scale."""
        release = json.loads(self.call("/v1/sync", {}).body)
        self.base = release["base"]
        model = release["models"][self.base["version"]]
        self.weights = messages.read_arrays(model, "acting")["acting"]
        assert self.weights[:6].tolist() == [0, 0, 0, 1, 1, 1]
        return self.weights[6:]

    def send(self, change):
        self.number += 1
        weights = messages.write_arrays(
            dict.fromkeys(("learning", "acting"), self.weights + change)
        )
        parcel = {"stream": "a", "number": self.number, "steps": 10, "basis": self.base["basis"]}
        return self.call("/v1/weights", parcel | weights).status


def bare_devices(service, fleet, count=3):
    devices = [Bare(service, fleet) for _ in range(count)]
    averages = [device.average() for device in devices]
    return devices, averages[0]


def test_an_average_is_of_three_devices_whose_updates_are_clipped(tmp_path):
    with direct(tmp_path / "cloud.db") as service:
        (first, second, third), start = bare_devices(service, service.fleet("federated"))
        assert [first.send(9), first.send(1), second.send(2)] == [200] * 3
        assert [first.send(np.nan), first.send(1e30)] == [422] * 2
        assert (second.average() == start).all()
    with direct(tmp_path / "cloud.db") as third.service:  # the two outlast a restart
        third.send(1000)  # which counts as twice the median
        np.testing.assert_allclose(third.average() - start, (1 + 2 + 4) / 3, rtol=1e-5)
        assert third.base["experience"] == 40
        with third.service.database.reading() as connection:
            assert not connection.execute(tables.batches.select()).all()


def test_an_update_from_before_a_rollback_is_left_out(service):
    devices, _ = bare_devices(service, fleet := service.fleet("federated"))
    for device in devices:
        device.send(1)
    average = devices[0].average()
    service.fleets.roll_back(fleet, service.facts(fleet)["version"])
    assert [device.send(5) for device in devices] == [200] * 3
    assert (devices[0].average() == average).all()


def test_a_device_clips_its_update_before_it_leaves(service):
    fleet, service.eager = service.fleet("federated"), False
    own = [Life(service.agent(fleet, seed=k, **FAN, **SMALL), Fan(), k) for k in range(3)]
    side_by_side(service, own, days=1, syncs=2)
    link, own[0].pay = own[0].agent.link, lambda reward: 1e6 * reward
    requests = tap(link)
    own[0].live(12)
    release, clipper = link.fleet_side.release, Clipper(link.worker.learner)
    sent = messages.read_arrays(json.loads(requests[-1][1]), "learning", "acting")
    change = clipper.joined(sent) - clipper.joined(release.model(release.base).arrays)
    assert 0.99 < max(clipper.norms(change) / release.facts["base"]["clip"]) < 1.01


def holds_no_statistics(policy):
    return not policy.weights[0]["mean"].any() and (policy.weights[0]["scale"] == 1).all()


def test_no_devices_position_reaches_another(service):
    fleet = service.fleet("federated")
    agents = [service.agent(fleet, seed=k, **PLACED, **SMALL) for k in range(4)]
    for k, agent in enumerate(agents[:3]):
        for celsius in (15, 35) * 10:
            agent.reward(agent.decide(latitude=LATITUDE, celsius=celsius), celsius)
        agent.train()
        agents[3].train()
        assert bool(agents[3].link.following) == (k == 2)
    assert holds_no_statistics(agents[3].policy())


def test_a_device_of_the_first_release_is_told_to_upgrade(service):
    fleet = service.fleet("federated")
    Bare(service, fleet)
    old = Bare(service, fleet, protocol=1)
    weights = {"stream": "a", "number": 1, "learning": "", "acting": "", "steps": 1, "epoch": 0}
    for reply in (old.joined, old.call("/v1/weights", weights), old.call("/v1/model")):
        assert reply.status == 409 and "Upgrade pocketrl on this device" in reply.body
    assert old.call("/v1/transitions", {"stream": "a", "number": 1, **EMPTY}).status == 409


EMPTY = {name: [] for name in messages.REQUIRED}


def copy_to_postgres(file, url):
    """Make the tables as the first release made them, with the same rows."""
    source, metadata = sql.create_engine(f"sqlite:///{file}"), sql.MetaData()
    target = sql.create_engine(sql.make_url(url).set(drivername="postgresql+psycopg"))
    metadata.reflect(source)
    for column in (column for table in metadata.sorted_tables for column in table.c):
        is_key = column.primary_key or column.foreign_keys
        column.type = sql.BigInteger() if is_key else column.type.as_generic()
        if isinstance(column.type, sql.JSON):
            column.type = sql.JSON(none_as_null=True)
    with source.connect() as reading, target.begin() as writing:
        metadata.create_all(writing)
        for table in metadata.sorted_tables:
            for row in reading.execute(table.select()):
                writing.execute(table.insert(), row._asdict())
            writing.exec_driver_sql(f"SELECT setval('{table.name}_id_seq', 1000)")
    source.dispose()
    target.dispose()
    return url


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_an_old_fleet_is_moved_to_declared_ranges_and_chooses_as_before(kind, tmp_path, request):
    folder = shutil.copytree(STORED / "v1" / "federated", tmp_path / "old")
    location = folder / "cloud.db"
    if kind == "postgresql":
        location = copy_to_postgres(location, request.getfixturevalue("new_postgres")())
    with direct(location) as service:
        with service.database.reading() as connection:
            changes = compare_metadata(MigrationContext.configure(connection), tables.METADATA)
        assert [change[1].name for change in changes] == ["pocketrl_alembic"]
        for fleet in ("one", "three"):
            numbers = [row["number"] for row in service.fleets.versions(fleet)]
            assert numbers
            assert all(holds_no_statistics(service.fleets.policy(fleet, k)) for k in numbers)
        options = {**PLACED, **SMALL, "hidden": (16,)}
        with service.agent("one", **options) as newcomer:
            newcomer.train()
            assert newcomer.link.online and not newcomer.link.following
        with service.agent("three", "phone-0", store=folder / "agent.db", **options) as agent:
            agent.train()
            assert agent.link.following["experience"] == 360
            assert agent.policy().act([[LATITUDE, 15], [LATITUDE, 35]]).tolist() == [0, 1]
            assert holds_no_statistics(agent.policy())
            assert holds_no_statistics(agent.learner_state.learner.policy())
        assert service.facts("three")["transitions"] > 360


def test_a_migration_that_fails_changes_nothing(tmp_path):
    file = shutil.copy(STORED / "v1" / "federated" / "cloud.db", tmp_path)

    def dump(*statements):
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            list(map(connection.execute, statements))
            return list(connection.iterdump())

    before = dump("UPDATE pocketrl_versions SET data = x'00'")
    with pytest.raises(ValueError, match="damaged"):
        Database(file)
    assert dump() == before


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_forgetting_goes_back_to_before_a_device_joined_and_says_so_first(service, mode):
    fleet, service.eager = service.fleet(mode), False
    own = [
        Life(service.agent(fleet, f"fan-{k}", seed=k, **FAN, **SMALL), Fan(), k) for k in range(4)
    ]
    side_by_side(service, own[:3], days=1, syncs=2)
    kept = service.fleets.hold(fleet)
    before = service.fleets.policy(fleet).weights[-2]["w"]
    side_by_side(service, own, days=1, syncs=2)
    tainted = service.fleets.hold(fleet, service.fleets.versions(fleet)[0]["number"])
    own[0].agent.train()
    assert own[0].agent.link.following["number"] == tainted

    words = ["fleet", "forget", fleet, "fan-3", "--database", service.database.name]
    asked = CliRunner().invoke(app, words, input="n").stdout
    assert f"goes back to version {kept}." in asked
    assert ("72 steps of other devices are learned again" in asked) == (mode == "shared")
    assert ("steps of other devices is lost" in asked) == (mode == "federated")
    CliRunner().invoke(app, words, input="y")
    assert (service.fleets.policy(fleet, latest=True).weights[-2]["w"] == before).all()
    side_by_side(service, own[:3], days=0.5, syncs=2)
    assert (own[0].agent.policy().weights[-2]["w"] == before).all()
    numbers = [row["number"] for row in service.fleets.versions(fleet)]
    assert numbers[0] > tainted and not any(kept < number <= tainted for number in numbers)
    assert service.facts(fleet)["experience"] >= 3 * 60


def test_devices_drop_the_model_of_a_fleet_that_only_the_forgotten_one_taught(service):
    fleet, tables = service.fleet(), service.fleet()
    teacher = service.agent(fleet, "teacher", seed=0, **FAN, **SMALL)
    side_by_side(service, [Life(teacher, Fan(), 0)], days=3, syncs=2)
    pupil = service.agent(fleet, **FAN, **SMALL)
    first, second = (
        service.connect(Client(service.cloud(tables, name), states=2, actions=2, background=False))
        for name in ("teacher", "pupil")
    )
    first.update_model(0, 1, 1, 1.0, True)
    first.flush()
    for is_known in (True, False):
        pupil.train()
        second.sync_policy()
        assert (choices(pupil.policy()) == [0, 1]) == bool(second.table.index) == is_known
        for name in (fleet, tables) * is_known:
            service.fleets.forget(name, "teacher")


def test_a_fleet_that_is_too_small_to_average_saves_no_version_after_another(service):
    device = Bare(service, fleet := service.fleet("federated"))
    for _ in range(4):
        device.average()
        device.send(0.01)
    service.settle()
    assert [each["experience"] for each in service.fleets.versions(fleet)] == [0]
