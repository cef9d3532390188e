"""Devices that send numbered transitions while they and their server are killed at random."""

import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import sqlalchemy as sql

from pocketrl.cloud import history
from pocketrl.cloud.database import Database
from pocketrl.cloud.models import Batch
from pocketrl.cloud.tables import batches, fleets
from tests.cloud.servers import Server, eventually, launch

DEVICE = """
import logging, sys, time
from pocketrl.device.link import Client, Cloud
logging.disable()
url, token, ca_file, store, device, first, count = sys.argv[1:]
cloud = Cloud(url, token, ca_file=ca_file or None, timeout=4, burst=200)
client = Client(cloud, states=(16, 2**16), actions=2, store=store)
for number in range(int(first), int(first) + int(count)):
    state = int(device), number
    client.update_model(state, 0, state, 0.0, True)
    print(number, flush=True)
    time.sleep(0.01)
sys.exit(not any(client.flush() or time.sleep(0.5) for _ in range(60)))
"""
MOST_A_LIFE = 5000


class Trial:
    """`hosts` are the command prefixes that put the server and the devices on their hosts."""

    def __init__(self, folder, *, devices=2, options=(), ca_file="", hosts=((), ())):
        self.folder, self.options, self.ca_file, self.hosts = folder, options, ca_file, hosts
        self.process, self.url = launch(folder / "cloud.db", *options, prefix=hosts[0])
        self.database = Database(folder / "cloud.db")
        self.server = Server(self.url, self.database)
        self.fleet = self.server.fleet()
        self.tokens = [self.server.cloud(self.fleet).token for _ in range(devices)]
        self.acknowledged, self.uncertain = set(), set()
        self.next, self.kills = [0] * devices, Counter()
        self.devices = [self._launch(k, MOST_A_LIFE) for k in range(devices)]

    def _launch(self, k, count):
        arguments = self.url, self.tokens[k], self.ca_file, self.folder / f"{k}.db", k
        command = [*self.hosts[1], sys.executable, "-c", DEVICE, *arguments, self.next[k], count]
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)

    def kill_device(self, k, then=MOST_A_LIFE):
        self.devices[k].kill()
        numbers = [int(line) for line in self.devices[k].communicate()[0].split(b"\n")[:-1]]
        self.acknowledged.update((k, number) for number in numbers)
        self.uncertain.add((k, self.next[k] + len(numbers)))  # the call that the kill may have cut
        self.next[k] += len(numbers) + 1
        self.kills["device"] += 1
        self.devices[k] = self._launch(k, then)

    def kill_server(self):
        self.process.kill()
        self.process.communicate()
        self.kills["server"] += 1
        port = "--port", self.url.rpartition(":")[2]
        self.process, _ = launch(
            self.folder / "cloud.db", *self.options, *port, prefix=self.hosts[0]
        )

    def shake(self, rounds, pause, also=()):
        rng = random.Random(0)
        faults = [
            self.kill_server,
            lambda: self.kill_device(rng.randrange(len(self.tokens))),
            *also,
        ]
        for k in range(rounds):
            time.sleep(rng.uniform(0, 2 * pause))
            faults[k % len(faults)]()

    def audit(self):
        """Let the devices empty their outboxes; then count in the uploads and in the model."""
        for k in range(len(self.devices)):
            self.kill_device(k, then=0)
        assert not any(device.wait(120) for device in self.devices), "an outbox did not empty"
        eventually(lambda: (f := self.server.facts(self.fleet))["experience"] == f["transitions"])
        with self.database.reading() as connection:
            fleet = connection.execute(fleets.select()).one()
            model = history.restore(fleet, history.read(connection, fleet.id, fleet.latest))
            stored = Counter()
            for row in connection.execute(sql.select(*batches.c[Batch._fields])):
                records, counts = model.records(Batch(*row))
                for state, count in zip(records["state"].tolist(), counts.tolist(), strict=True):
                    stored[tuple(state)] += count
        table = model.learner
        assert {cell: table.tries[row][0] for cell, row in table.index.items()} == stored
        assert set(stored.values()) == {1}, "something was counted twice"
        assert self.acknowledged <= stored.keys() <= self.acknowledged | self.uncertain
        return len(self.acknowledged)

    def close(self):
        with closing(self.database):
            for process in (self.process, *self.devices):
                process.kill()
                process.communicate()
