"""The example's C program as the phones of a fleet, behind a relay that loses and repeats."""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

import numpy as np
import sqlalchemy as sql

from pocketrl.api.quantizing import score
from pocketrl.cloud import history
from pocketrl.cloud.models import Batch
from pocketrl.cloud.tables import batches, fleets
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import resolve
from pocketrl.export.c.flat import POLICY_MAGIC, SEAL, Flat
from pocketrl.export.c.lowering import lower
from pocketrl.policy import Policy
from tests.export.toolchains import EXAMPLES, STRICT, Compiled, run, write_notifier

SLOTS, FIRST_MIDNIGHT = 48, 1767225600
FATES = {"delivered": 4, "lost": 1, "reply lost": 1, "repeated": 1, "reply cut short": 1}


def build_phone(folder):
    write_notifier(folder)
    source = EXAMPLES / "c_fleet/phone.c"
    run("gcc", "-std=c99", "-O1", *STRICT, f"-I{folder}", source, "-o", folder / "phone")


def stored_steps(server, fleet):
    """Return the records of each upload that a fleet has kept, by device."""
    with server.database.reading() as connection:
        row = connection.execute(fleets.select().filter_by(name=fleet)).one()
        model, by_device = history.restore(row, None), {}
        kept = sql.select(*batches.c[Batch._fields]).filter_by(fleet=row.id).order_by(batches.c.id)
        for batch in map(Batch._make, connection.execute(kept)):
            by_device.setdefault(batch.device, []).append(model.records(batch)[0])
    return [np.concatenate(parts) for parts in by_device.values()]


@contextmanager
def relay(url, choose):
    """Yield a port on loopback that passes uploads on to `url`, each as `choose()` says."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, fate = self.rfile.read(int(self.headers["Content-Length"])), choose()
            request = Request(
                url + self.path, body, {"Authorization": self.headers["Authorization"]}
            )
            for _ in range({"lost": 0, "repeated": 2}.get(fate, 1)):
                with urlopen(request) as answer:
                    reply = answer.read()
            if not fate.endswith("lost"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self.wfile.write(reply[: len(reply) // 2] if fate == "reply cut short" else reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


class Phones:
    """Each is started anew for every few days, from its file, or from an older copy of that."""

    def __init__(self, server, folder, count, seed=0, **options):
        self.server, self.folder, self.rng = server, folder, random.Random(seed)
        self.fleet, self.day, self.faults = server.fleet(**options), 0, Counter()
        self.tokens = [server.cloud(self.fleet).token for _ in range(count)]
        self.files = [folder / f"{self.fleet}-{k}.buffer" for k in range(count)]

    def live(self, days):
        def choose():
            (fate,) = self.rng.choices(list(FATES), FATES.values())
            self.faults[fate] += 1
            return fate

        with relay(self.server.url, choose) as port:
            for token, file in zip(self.tokens, self.files, strict=True):
                self._run(port, token, file, days)
                if self.rng.random() < 0.3:  # it syncs, and is killed before it can save
                    before = file.read_bytes()
                    self._run(port, token, file, 0)
                    file.write_bytes(before)
                    self.faults["older buffer"] += 1
        self.day += days

    def flush(self):
        for token, file in zip(self.tokens, self.files, strict=True):
            self._run(self.server.url.rpartition(":")[2], token, file, 0)

    def _run(self, port, token, file, days):
        self.faults["starts"] += 1
        run(self.folder / "phone", port, token, file, self.day, days, self.rng.randrange(2**31))

    def audit(self):
        """Check that each phone's every decision is stored once. Return how many there are."""
        expected = FIRST_MIDNIGHT + 1800 * np.arange(SLOTS * self.day)
        found = stored_steps(self.server, self.fleet)
        assert len(found) == len(self.tokens)
        for steps in found:
            np.testing.assert_array_equal(steps["time"], expected)
            assert steps["ended"].sum() == self.day and not steps["waited"].any()
        assert self.server.facts(self.fleet)["transitions"] == len(found) * len(expected)
        return len(found) * len(expected)

    def scores(self, library, episodes):
        """Return the greedy return of the flat policy in each phone's file, as C computes it."""
        untrained = Policy.load(self.folder / "untrained.npz")
        entrant = resolve("random", EnvFactory("notifications"))

        def of(file):
            data = file.read_bytes()
            data = data[data.index(POLICY_MAGIC) :]
            flat = Flat(data[: SEAL.unpack_from(data)[2]], 1024)

            def begin(env):
                compiled = Compiled(library, lower(untrained), env.count, flat=flat)
                return lambda observations: compiled.act(observations)[2]

            return score("", entrant, begin, episodes)["return"]

        return [of(file) for file in self.files]
