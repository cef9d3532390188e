"""Several servers on one database, restores, and connections that send nothing."""

import shutil
import socket
import threading
from contextlib import closing, suppress

import psycopg
import pytest
import sqlalchemy as sql

from pocketrl import PocketError
from pocketrl.cloud import server as serving
from pocketrl.cloud.database import Database
from pocketrl.cloud.service import Service
from pocketrl.cloud.tables import fleets
from pocketrl.device.link import Client
from tests.cloud.direct import direct
from tests.cloud.lives import Life, side_by_side
from tests.cloud.servers import eventually, in_thread
from tests.cloud.test_own import FAN, SMALL, Fan


def client_of(service, cloud, **options):
    options = {"store": ":memory:", "background": False, **options}
    return service.connect(Client(cloud, states=1000, actions=2, **options))


def deliver(client, states):
    for state in states:
        client.update_model(state, 0, state, 1.0, True)
    assert client.flush(seconds=60)


def tries(service, fleet):
    """Return how often the model that this server serves has learned each state."""
    with client_of(service, service.cloud(fleet)) as reader:
        reader.sync_policy(seconds=60)
        return {cell[0]: reader.table.tries[row][0] for cell, row in reader.table.index.items()}


def test_a_second_server_on_sqlite_is_refused(tmp_path):
    with direct(tmp_path / "cloud.db"), pytest.raises(PocketError, match="Another server"):
        serving.serve(tmp_path / "cloud.db", port=0)
    with closing(Database(tmp_path / "cloud.db")) as database:
        Service(database)


def test_either_server_takes_uploads_and_serves_while_one_learns_each_step_once(new_postgres):
    with direct(url := new_postgres()) as first, direct(url) as second:
        fleet = first.fleet()
        one, other = (client_of(each, first.cloud(fleet)) for each in (first, second))
        deliver(one, range(10))
        deliver(other, range(10, 20))
        assert tries(first, fleet) == tries(second, fleet) == dict.fromkeys(range(20), 1)
        assert first.service.planner.fleets and not second.service.planner.fleets

        deliver(other, range(20, 30))
        with first.database.writing() as connection:  # the first has stalled, and its lease ran out
            connection.execute(fleets.update().values(lease=0))
        second.settle()
        deliver(one, range(30, 40))
        (stalled,) = first.service.planner.fleets.values()
        stalled.hurried = stalled.has_news = True
        with pytest.raises(Exception) as refusal:  # it wakes, learns, and may not save
            for _ in range(100):
                next(stalled.steps)
        assert refusal.typename == "Superseded"
        assert tries(second, fleet) == tries(first, fleet) == dict.fromkeys(range(40), 1)
        assert second.service.planner.fleets and not first.service.planner.fleets


STALL = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
CREATE TRIGGER stall AFTER INSERT ON pocketrl_batches
    FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION stall();
SELECT pg_advisory_lock(7)"""


def test_an_upload_that_commits_after_a_later_one_is_not_skipped(new_postgres):
    with direct(url := new_postgres()) as first, direct(url) as second:
        fleet = first.fleet()
        slow, quick = client_of(second, first.cloud(fleet)), client_of(first, first.cloud(fleet))
        deliver(slow, [0])
        first.settle()

        def is_awaited(kind):
            with second.database.reading() as connection:
                query = "SELECT 1 FROM pg_locks WHERE NOT granted AND mode = :kind"
                return connection.scalar(sql.text(query), {"kind": kind})

        uploading = threading.Thread(target=deliver, args=(slow, [1]), daemon=True)
        learning = threading.Thread(target=first.service.planner.finish, daemon=True)
        with psycopg.connect(url, autocommit=True) as gate:
            gate.execute(STALL)
            uploading.start()
            eventually(lambda: is_awaited("ShareLock"))  # it has its id, and has not committed
            deliver(quick, [2])
            learning.start()
            eventually(lambda: is_awaited("ExclusiveLock") or not learning.is_alive())
        uploading.join()
        learning.join()
        assert tries(first, fleet) == {0: 1, 1: 1, 2: 1}


def test_a_database_in_sql_ascii_is_refused_by_name(new_postgres):
    with pytest.raises(PocketError, match=r"has the encoding SQL_ASCII.*createdb --encoding UTF8"):
        Database(new_postgres("ENCODING SQL_ASCII TEMPLATE template0"))


@pytest.mark.parametrize("more", [0, 5])
def test_after_a_restore_a_device_sends_again_what_was_lost(tmp_path, more):
    file, store = tmp_path / "cloud.db", tmp_path / "client.db"
    with direct(file) as service:
        cloud = service.cloud(fleet := service.fleet())
        with client_of(service, cloud, store=store) as client:
            deliver(client, range(40))
    shutil.copy(file, tmp_path / "backup.db")
    for start in (40, 130):
        with direct(file) as service, client_of(service, cloud, store=store) as client:
            deliver(client, range(start, start + 45))
            deliver(client, range(start + 45, start + 90))
    shutil.copy(tmp_path / "backup.db", file)
    with direct(file) as service, client_of(service, cloud, store=store) as client:
        assert (client.status.sent, service.facts(fleet)["transitions"]) == (220, 40)
        deliver(client, range(220, 220 + more))
        assert client.sync_policy(seconds=60)
        assert client.status.sent == service.facts(fleet)["transitions"] == 220 + more
        assert tries(service, fleet) == dict.fromkeys(range(220 + more), 1)


@pytest.mark.parametrize("mode", ["shared", "federated"])
def test_agents_that_ran_through_a_restore_teach_their_fleet_again(tmp_path, mode):
    with direct(file := tmp_path / "cloud.db") as service:
        fleet = service.fleet(mode)
        own = [Life(service.agent(fleet, seed=k, **FAN, **SMALL), Fan(), k) for k in range(3)]
    shutil.copy(file, tmp_path / "backup.db")
    for days in (2, 1):
        with direct(file) as service:
            for life in own:
                service.connect(life.agent.link)
            side_by_side(service, own, days, syncs=1)
            experience = service.facts(fleet)["experience"]
        shutil.copy(tmp_path / "backup.db", file)
    assert experience == 3 * 3 * 24


def test_what_was_delivered_is_not_sent_again_under_a_new_token(service, tmp_path):
    fleet = service.fleet()
    with client_of(service, service.cloud(fleet, "phone"), store=tmp_path / "client.db") as client:
        deliver(client, range(5))
    service.fleets.forget(fleet, "phone")
    with client_of(service, service.cloud(fleet, "phone"), store=tmp_path / "client.db") as client:
        assert client.sync_policy(seconds=60) and service.facts(fleet)["transitions"] == 0


def test_connections_that_never_finish_a_request_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "KEEP_ALIVE_SECONDS", 0.2)
    whole = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with in_thread(tmp_path / "cloud.db") as server:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        connections = [socket.create_connection(address, 120) for _ in range(200)]
        for connection, sent in zip(connections, (whole[:20], whole + whole[:20]), strict=False):
            connection.sendall(sent)
        for connection in connections:
            with connection, suppress(ConnectionError):
                while connection.recv(4096):  # which raises if it is left open
                    pass
