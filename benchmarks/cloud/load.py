"""Load on one `pocketrl serve` process, on loopback. Every run ends by itself.

python -m benchmarks cloud.load store     transitions stored each second, in batches
python -m benchmarks cloud.load devices   2,000 devices that sync every 10 s
python -m benchmarks cloud.load soak      the server's memory under steady uploads and downloads
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness
from pocketrl.cloud.server import allow_many_connections
from pocketrl.learning import transition_dtype
from pocketrl.protocol import messages
from pocketrl.worlds.classic import maze
from pocketrl.worlds.phone import notifications
from tests.cloud.servers import in_process

SYNC_EVERY = 10.0
SENDERS, SOAK_PACE, SOAK_RATE = 4, 0.2, 1500  # devices, seconds between uploads, transitions/s
KINDS = {
    "table": (maze.make(100).interface(), "q-learning", ()),
    "dqn": (notifications.make().interface(), "dqn", (64, 64)),
}


def transitions(interface, size, rng):
    """Return the columns of an upload as JSON. Steps stay in place or go to a neighbour."""
    low, high = np.array([field.bounds for field in interface.inputs.fields]).T
    records = np.zeros(size, transition_dtype(interface, 1))
    states = rng.uniform(low, high, (size, len(low)))
    records["state"] = np.where(
        [f.categories for f in interface.inputs.fields], np.rint(states), states
    )
    records["action"] = rng.integers(interface.actions.outputs, size=size)
    records["next_state"] = np.clip(records["state"] + rng.integers(2, size=(size, 1)), low, high)
    records["reward"], records["next_legal"] = rng.random(size) < 0.1, True
    return json.dumps(messages.write_transitions(records, [1] * size))[1:]


async def request(streams, token, path, body="", version=""):
    """Speak HTTP on a bare socket, so that the load leaves the CPU to the server."""
    reader, writer = streams
    writer.write(
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {token}\r\nIf-None-Match: {version}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    reply = await reader.readexactly(int(headers.get("content-length", 0)))
    return int(status.split()[1]), headers, reply


class Device:
    def __init__(self, server, fleet):
        self.port, self.token = int(server.url.rpartition(":")[2]), server.cloud(fleet).token
        self.streams, self.number, self.version = None, 0, ""

    async def request(self, path, body=""):
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.port)
        status, headers, reply = await request(self.streams, self.token, path, body, self.version)
        assert status in (200, 204, 304), reply
        self.version = headers.get("etag", self.version)

    async def upload(self, columns):
        self.number += 1
        await self.request("/v1/transitions", f'{{"stream":"load","number":{self.number},{columns}')


async def enrol(server, kind, count):
    interface, learner, hidden = KINDS[kind]
    fleet = server.fleet()
    devices = [Device(server, fleet) for _ in range(count)]
    description = messages.describe(interface, learner, 0.95, hidden=hidden)
    await devices[0].request("/v1/join", json.dumps(description))
    return fleet, devices


async def store(server, kind, seconds, size=2000, pace=0.0):
    fleet, devices = await enrol(server, kind, SENDERS)
    rng = np.random.default_rng(0)
    bodies = [transitions(KINDS[kind][0], size, rng) for _ in range(20)]
    start = time.perf_counter()

    async def send(device):
        while (now := time.perf_counter() - start) < seconds:
            await asyncio.sleep(device.number * pace - now)
            await device.upload(bodies[device.number % len(bodies)])
            if pace:
                await device.request("/v1/model")

    await asyncio.gather(*map(send, devices))
    took, facts = time.perf_counter() - start, server.facts(fleet)
    assert facts["transitions"] == size * sum(device.number for device in devices)
    header = "Model", "Batch", "Transitions/s", "Stored", "In the last saved model"
    counts = size, facts["transitions"] / took, facts["transitions"], facts["experience"]
    print(harness.markdown([header, (kind, *(f"{count:,.0f}" for count in counts))]))


async def sync(server, kind, seconds, count=2000):
    _, devices = await enrol(server, kind, count)
    rng = np.random.default_rng(0)
    bodies = [transitions(KINDS[kind][0], 10, rng) for _ in range(count)]
    start, times = time.perf_counter(), []

    async def live(device, body, phase):
        for due in np.arange(start + phase, start + seconds, SYNC_EVERY):
            await asyncio.sleep(due - time.perf_counter())
            await device.upload(body)
            await device.request("/v1/model")
            times.append(time.perf_counter() - due)  # from when it was due, so queueing counts

    await asyncio.gather(*map(live, devices, bodies, rng.uniform(0, SYNC_EVERY, count)))
    header = "Model", "Devices", "Syncs, up and down", "Median, ms", "99% within", "Slowest"
    spans = (f"{ms:.1f}" for ms in 1000 * np.percentile(times, [50, 99, 100]))
    print(harness.markdown([header, (kind, f"{count:,}", f"{len(times):,}", *spans)]))


async def soak(server, kind, seconds, rate=SOAK_RATE):
    async def watch():
        process = psutil.Process(server.process.pid)
        table = harness.Table("Seconds", "Memory, MB", "Threads")
        for share in np.arange(1, 21) / 20:
            await asyncio.sleep(seconds / 20)
            memory, threads = process.memory_info().rss / 2**20, process.num_threads()
            table.row(f"{share * seconds:.0f}", f"{memory:.1f}", threads)

    size = max(round(rate * SOAK_PACE / SENDERS), 1)
    await asyncio.gather(store(server, kind, seconds, size, SOAK_PACE), watch())


def main():
    runs = {"store": (store, 5), "devices": (sync, 30), "soak": (soak, 1200)}
    parser = harness.parser(__doc__)
    parser.add_argument("what", choices=runs)
    parser.add_argument("--kind", choices=KINDS, default="dqn")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--rate", type=float, default=SOAK_RATE, help="a soak's transitions/s")
    parser.add_argument("--database", help="by default a temporary SQLite file")
    args = parser.parse_args()
    run, seconds = runs[args.what]
    options = {"rate": args.rate} if run is soak else {}
    allow_many_connections()
    with (
        tempfile.TemporaryDirectory() as folder,
        in_process(args.database or Path(folder, "cloud.db")) as server,
    ):
        asyncio.run(run(server, args.kind, args.seconds or seconds, **options))


if __name__ == "__main__":
    main()
