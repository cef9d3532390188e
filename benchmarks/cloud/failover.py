"""Three servers and 2,000 devices on one PostgreSQL, through kills and a crash of the database.

python -m benchmarks cloud.failover

Half of the devices are in a fleet with a table, and half in one with a network. Each uploads and
syncs every ten seconds, and after a failure asks the next server. Everything runs on loopback.
"""

import asyncio
import json
import time
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import sqlalchemy as sql

from benchmarks import harness
from benchmarks.cloud import load
from pocketrl.cloud import history
from pocketrl.cloud.database import Database, Unavailable
from pocketrl.cloud.server import allow_many_connections
from pocketrl.cloud.tables import fleets
from pocketrl.protocol import messages
from tests.cloud.servers import Server, launch, postgresql

SERVERS, SYNC_EVERY, STEPS, CELLS = 3, 10.0, 10, 250
TABLE = {"sensors": [{"name": "cell", "categories": CELLS}], "actions": ["a", "b"]}
DESCRIPTIONS = {
    "table": {**TABLE, "learner": "q-learning"},
    "network": messages.describe(load.KINDS["dqn"][0], "dqn", 0.95, hidden=(64, 64)),
}


class Device:
    def __init__(self, trial, fleet, number, rng):
        self.trial, self.fleet, self.cell, self.server = trial, fleet, number % CELLS, number
        self.token = trial.server.cloud(fleet).token
        self.streams, self.sent, self.has = None, 0, []
        step = {"state": [self.cell], "action": 0, "reward": 1, "next_state": [0], "ended": True}
        self.columns = json.dumps({name: [value] * STEPS for name, value in step.items()})[1:]
        if fleet == "network":
            self.columns = load.transitions(load.KINDS["dqn"][0], STEPS, rng)

    async def request(self, path, body):
        """Repeat a request until a server answers it."""
        while True:
            start = time.perf_counter()
            with suppress(OSError, asyncio.IncompleteReadError):
                port = self.trial.ports[self.server % SERVERS]
                self.streams = self.streams or await asyncio.open_connection("127.0.0.1", port)
                status, _, reply = await load.request(self.streams, self.token, path, body)
                if status == 200:
                    self.trial.answers.append((start, time.perf_counter() - start))
                    return json.loads(reply)
                assert status == 503, reply
            self.trial.answers.append((start, np.inf))
            if self.streams:
                self.streams[1].close()
            self.streams, self.server = None, self.server + 1
            await asyncio.sleep(0.5)

    async def live(self, due):
        while await asyncio.sleep(due - time.perf_counter(), True) and not self.trial.is_over:
            self.sent += 1
            await self.request(
                "/v1/transitions", f'{{"stream":"a","number":{self.sent},{self.columns}'
            )
            self.trial.acknowledged[self.fleet] += STEPS
            versions = (await self.request("/v1/sync", json.dumps({"has": self.has})))["versions"]
            self.has = [each[name] for each in versions for name in ("version", "recipe")]
            due += SYNC_EVERY


class Trial:
    def __init__(self, url, database):
        self.url, self.database, self.server = url, database, Server("http://localhost", database)
        self.processes, addresses = map(
            list, zip(*(launch(url) for _ in range(SERVERS)), strict=True)
        )
        self.ports = [int(address.rpartition(":")[2]) for address in addresses]
        self.answers, self.acknowledged, self.is_over = [], Counter(), False

    def kill_the_learner(self):
        with self.database.reading() as connection:
            holder = connection.scalar(sql.select(fleets.c.holder).filter_by(name="network"))
        k = [process.pid for process in self.processes].index(int(holder.split()[1]))
        self.processes[k].kill()
        self.processes[k].communicate()
        self.processes[k], _ = launch(self.url, "--port", str(self.ports[k]))

    async def learned(self, steps):
        """Wait until each fleet has saved a model of at least so many steps."""
        while True:
            with suppress(Unavailable):
                rows = await asyncio.to_thread(self.server.fleets.summary)
                if all(row["experience"] >= steps[row["name"]] for row in rows):
                    return {row["name"]: row["experience"] for row in rows}
            await asyncio.sleep(0.2)

    async def run(self, count, calm, crash):
        rng = np.random.default_rng(0)
        for name in DESCRIPTIONS:
            self.server.fleets.create(name, "shared")
        devices = [Device(self, [*DESCRIPTIONS][k % 2], k // 2, rng) for k in range(count)]
        for device in devices[:2]:
            joining = {**DESCRIPTIONS[device.fleet], "protocol": 2}
            await device.request("/v1/join", json.dumps(joining))
        starts = time.perf_counter() + rng.uniform(0, SYNC_EVERY, count)
        living, calms = asyncio.gather(*map(Device.live, devices, starts)), []
        table = harness.Table("Fault".ljust(26), "Seconds until a model has steps from after it")
        faults = [("the learning server is killed", self.kill_the_learner)] * 2
        for name, fault in (*faults, ("PostgreSQL crashes", crash), ("", None)):
            calms.append((time.perf_counter(), time.perf_counter() + calm - 1))
            await asyncio.sleep(calm)
            if fault:
                start, before = (
                    time.perf_counter(),
                    self.acknowledged + Counter(table=100, network=100),
                )
                mending = asyncio.create_task(asyncio.to_thread(fault))
                await self.learned(before)
                table.row(name, f"{time.perf_counter() - start:.1f}")
                await mending
                # By then each device has called again, and found out which connections are dead.
                await asyncio.sleep(start + SYNC_EVERY + 1 - time.perf_counter())
        self.is_over = True
        await living
        self.audit(devices, await self.learned(self.acknowledged))
        times = [took for at, took in self.answers if any(a <= at <= b for a, b in calms)]
        middle, most, worst = 1000 * np.percentile(times, [50, 99, 100], method="higher")
        print(
            f"Between faults, {len(times):,} answers: median {middle:.1f} ms, 99% within "
            f"{most:.1f} ms, slowest {worst:.0f} ms"
        )

    def audit(self, devices, experience):
        assert experience == self.acknowledged, (experience, self.acknowledged)
        with self.database.reading() as connection:
            table, network = (
                history.restore(row, history.read(connection, row.id, row.latest)).learner
                for row in connection.execute(fleets.select().order_by(fleets.c.id)).all()
            )
        sent = Counter()
        for device in devices[::2]:
            sent[device.cell,] += STEPS * device.sent
        assert {cell: table.tries[row][0] for cell, row in table.index.items()} == sent
        assert network.seen == self.acknowledged["network"]
        print(f"{self.acknowledged.total():,} steps were acknowledged, and each was learned once")

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--devices", type=int, default=2000)
    parser.add_argument("--calm", type=float, default=6, help="seconds between faults")
    args = parser.parse_args()
    allow_many_connections()
    with (
        postgresql() as (url, crash),
        closing(Database(url)) as database,
        closing(Trial(url, database)) as trial,
    ):
        asyncio.run(trial.run(args.devices, args.calm, crash))


if __name__ == "__main__":
    main()
