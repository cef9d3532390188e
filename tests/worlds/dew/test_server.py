"""The original's wire protocol, against a recording of it and against clients that go wrong."""

import re
import socket
import struct
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from pocketrl import PocketError
from pocketrl.worlds.dew.formats import wire
from pocketrl.worlds.dew.server import Server
from tests.worlds.dew.helpers import REFERENCE, make, needs_reference, play, write

CLUSTER = ";nodeFile\nnodes.cnf\n;wifiSignalStrength\n-50; a\n-50; b\n"
RUN_ID, FIRST_DECISION, NEXT_DECISION, END = 16, 8 + 2 * 41 + 44, 8 + 2 * 24 + 44, 32


@pytest.fixture
def serve():
    """Return a function that starts a server on a free port. Its `lines` are its log."""
    with ExitStack() as stack:

        def start(folder):
            lines = []
            server = stack.enter_context(Server(folder, 0, 0, lines.append))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            server.lines = lines
            return server

        yield start


@pytest.fixture
def folder(tmp_path):
    inside = tmp_path / "served"
    inside.mkdir()
    write(inside, "a;1000000;1;Inf\nb;2000000;1;Inf", "nodes.cnf")
    write(inside, "0;1000000;10;1;1\n1;4000000;5000;1;1", "jobs.cnf")
    write(inside, CLUSTER + ";jobsEvent\njobs.cnf", "fixed.cnf")
    write(inside, CLUSTER + ";dynamicJobsEvent", "generated.cnf")
    return inside


class Client:
    def __init__(self, server, path=None, order=">"):
        self.socket = socket.create_connection(server.server_address, timeout=60)
        self.file = self.socket.makefile("rb")
        if path is not None:
            self.socket.sendall(struct.pack(f"{order}i", len(path)) + path.encode())

    def ask(self, data, size):
        with suppress(ConnectionError):
            self.socket.sendall(data)
            return self.file.read(size)
        return b""

    def place(self, device, size):
        return self.ask(struct.pack(">iq", 2, device), size)

    def close(self):
        self.file.close()
        self.socket.close()


@needs_reference
def test_the_recorded_exchange_is_reproduced_byte_for_byte(serve):
    server, checked = serve(REFERENCE), 0
    for part in (REFERENCE / "golden" / "protocol.txt").read_text().split("# Second connection"):
        ids = set()
        with closing(Client(server)) as client:
            for side, digits, note in re.findall(r"^([CS])> (.*?)  +(.*)$", part, re.MULTILINE):
                data = bytes.fromhex(digits)
                if side == "C":
                    client.ask(data, 0)
                elif "run id" in note:
                    ids.add(client.ask(b"", len(data)))
                else:
                    assert client.ask(b"", len(data)) == data, note
                    checked += len(data)
            assert len(ids) == 1
            assert "quit" not in part or client.ask(b"", 1) == b""
    assert checked == 2 * FIRST_DECISION + NEXT_DECISION + 2 * END + 8


@needs_reference
def test_a_whole_episode_with_deaths_ends_with_the_simulators_totals(serve):
    name = "sim_input/small/hybrid25-400.cnf"
    expected = play(make(REFERENCE / name), "rr")
    with closing(Client(serve(REFERENCE), name)) as client:
        client.ask(b"", RUN_ID + 8 + 25 * 41 + 44)
        for job in range(399):
            client.place(101 + job % 25, 8 + 25 * 24 + 44)
        totals = wire.STATISTICS.unpack(client.place(101 + 399 % 25, END)[4:])

    names = ("jobs", "completed", "completed_ops", "last_finish_ms")
    assert totals[:4] == tuple(expected[name][0] for name in names)


@pytest.mark.parametrize("order", "<>")
def test_an_unknown_id_drops_the_job(serve, folder, order):
    with closing(Client(serve(folder), "fixed.cnf", order)) as client:
        client.ask(b"", RUN_ID + FIRST_DECISION)
        client.place(7, NEXT_DECISION)
        end = client.place(102, END)

    assert struct.unpack(">iiiqqf", end) == (1, 2, 1, 4_000_000, 7000, 2000)


@pytest.mark.parametrize(
    ("mode", "ops"), [(100, 77), (101, 5), (102, 0), (103, 83_629_400), (104, 5)]
)
def test_the_client_sets_the_generator_and_each_episodes_pace(serve, folder, mode, ops):
    rule = wire.RULE.pack(3, 3, 77, 25 if mode == 101 else 77, 5120, 5120, 9, 9, mode)
    with closing(Client(serve(folder), "generated.cnf")) as client:
        first = client.ask(rule + wire.PACE.pack(5, 30, 30), RUN_ID + FIRST_DECISION)
        client.ask(bytes(4), END)
        second = client.ask(bytes(4) + wire.PACE.pack(900, 1, 1), RUN_ID + FIRST_DECISION)

    assert wire.JOB.unpack(first[-44:-28]) == (ops, 5120, 9)
    assert [wire.STATISTICS.unpack(each[-28:])[3] for each in (first, second)] == [35, 901]


def test_it_reads_only_its_folder_and_outlives_bad_clients(serve, folder):
    outside = write(folder.parent, (folder / "fixed.cnf").read_text(), "outside.cnf")
    write(folder.parent, (folder / "jobs.cnf").read_text(), "outside-jobs.cnf")
    write(folder, CLUSTER + ";jobsEvent\n../outside-jobs.cnf", "reaching.cnf")
    write(folder, ";nonsense", "broken.cnf")
    paths = ["../outside.cnf", str(outside), "reaching.cnf", "broken.cnf", "", "a\0b", "x" * 5000]
    server = serve(folder)

    for path in paths:
        with closing(Client(server, path)) as client:
            assert client.ask(b"", 1) == b""
    with closing(Client(server, "generated.cnf")) as client:
        assert client.ask(wire.RULE.pack(9, 1, *[1] * 7) + bytes(16), 1) == b""
    Client(server, "fixed.cnf").close()
    with closing(Client(server)), closing(Client(server, "fixed.cnf")) as client:
        assert len(client.ask(b"", RUN_ID + FIRST_DECISION)) == RUN_ID + FIRST_DECISION

    assert server.server_address[0] == "127.0.0.1"
    assert all("is not a file under" in line for line in server.lines[:3])
    assert "greatest number of jobs" in server.lines[len(paths)]


def test_a_port_in_use_is_named(serve, folder):
    with pytest.raises(PocketError, match="Choose another with --port"):
        Server(folder, serve(folder).port, None, print)
