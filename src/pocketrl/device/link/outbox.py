"""Experience on its way to the server, kept in the device's own SQLite file.

Transitions wait in `outbox`, where equal ones merge. A burst of them is *sealed* into a numbered
parcel, which is sent unchanged until it is acknowledged. The server takes each number once, so a
lost reply, a repeat or a kill on either side neither loses nor doubles anything. The latest
acknowledged parcels are kept too, for a server that is restored from a backup.
"""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pocketrl.device.link.settings import Cloud
from pocketrl.device.link.usefulness import most_useful
from pocketrl.device.store import Store
from pocketrl.learning import Transitions
from pocketrl.protocol.messages import MAX_COUNT, SHARED, Message

CONSIDERED = 10_000  # the newest records, among which a burst is chosen

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS outbox (
        id INTEGER PRIMARY KEY, transition BLOB UNIQUE, count INTEGER, opening INTEGER)""",
    """CREATE TABLE IF NOT EXISTS parcels (
        id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, mode TEXT, count INTEGER, json TEXT)""",
    # `total` is how many of this device's transitions the server held, with that parcel.
    """CREATE TABLE IF NOT EXISTS delivered (
        total INTEGER PRIMARY KEY, id INTEGER, stream TEXT, count INTEGER, packed BLOB)""",
)
ADD = (
    "INSERT INTO outbox VALUES (NULL, ?, 1, ?) ON CONFLICT (transition) DO UPDATE SET "
    "id = (SELECT max(id) + 1 FROM outbox), "
    f"count = min(count + 1, {MAX_COUNT}), opening = opening | excluded.opening"
)
ADD_MERGED = (
    "INSERT INTO outbox VALUES (NULL, ?, ?, ?) ON CONFLICT (transition) DO UPDATE SET "
    f"count = min(count + excluded.count, {MAX_COUNT})"
)


class Parcel(NamedTuple):
    id: int
    stream: str
    mode: str
    transitions: int
    json: str

    def body(self, backlog: int) -> bytes:
        envelope = json.dumps({"stream": self.stream, "number": self.id, "backlog": backlog})
        return f"{envelope[:-1]},{self.json[1:]}".encode()


class Outbox:
    """Its methods run inside a transaction of the store."""

    def __init__(self, store: Store, dtype: np.dtype, cloud: Cloud, kept: int) -> None:
        self.store, self.dtype, self.mode, self.capacity = store, dtype, cloud.mode, cloud.outbox
        self._kept, mode = kept, cloud.mode
        self._execute = store.execute
        for statement in SCHEMA:
            self._execute(statement)
        # After a change of token, what was meant for another kind of fleet stays on the device.
        self._execute("DELETE FROM parcels WHERE mode != ?", mode)
        if mode != SHARED:
            self._execute("DELETE FROM outbox")
        if mode != SHARED:  # weights of the first release hold the readings' mean
            self._execute("DELETE FROM parcels WHERE json NOT LIKE '%\"basis\"%'")
        # What one token has delivered is never sent under another, which may follow a `forget`.
        token = hashlib.sha256(cloud.token.encode()).hexdigest()[:16]
        if store.note("delivered to") != token:
            self._execute("DELETE FROM delivered")
            store.set_note("delivered to", token)
        self.delivered: int = self._execute("SELECT max(total) FROM delivered").fetchone()[0] or 0
        # Numbers rise within a stream. Each opening has its own, so a restored backup is no repeat.
        self._stream = os.urandom(8).hex()
        self.unwritten: list[tuple[bytes, bool]] = []
        self._opening, self._room = True, 0
        self.totals = store.note("outbox") or {"sent": 0, "dropped": 0, "refused": 0}
        self.waiting, self.since = 0, time.monotonic()
        self._recount()

    def add(self, record: bytes, ended: bool) -> None:
        """Hold a transition in memory until `write`. This alone needs no transaction."""
        if not self.waiting:
            self.since = time.monotonic()
        self.unwritten.append((record, self._opening))
        self._opening = ended
        self.waiting += 1

    def write(self) -> None:
        rows, self.unwritten = self.unwritten, []
        self.store.database.execute_many(ADD, rows)
        self._room -= len(rows)
        if self._room < 0:
            self._trim()

    def take(self, size: int, *, scarce: bool) -> tuple[Transitions, list[int]]:
        """Remove records, to `seal` them in the same transaction. They come oldest first.

        While uploads are `scarce` they are the most useful ones, and otherwise the newest.
        """
        query = "SELECT * FROM outbox ORDER BY id DESC LIMIT ?"
        rows = self._execute(query, max(CONSIDERED * scarce, size)).fetchall()
        records = np.frombuffer(b"".join([row[1] for row in rows]), self.dtype)
        chosen = list(range(len(rows)))
        if len(rows) > size:
            chosen = sorted(most_useful(records, np.array([row[3] for row in rows]), size))
        chosen.reverse()
        if len(rows) > size:
            ids = json.dumps([rows[k][0] for k in chosen])
            self._execute("DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))", ids)
        elif rows:
            self._execute("DELETE FROM outbox WHERE id >= ?", rows[-1][0])
        return records[chosen], [rows[k][2] for k in chosen]

    def seal(self, message: Message, transitions: int) -> None:
        text = json.dumps(message, separators=(",", ":"))
        values = self._stream, self.mode, transitions, text
        self._execute("INSERT INTO parcels VALUES (NULL, ?, ?, ?, ?)", *values)
        self._recount()

    def first(self) -> Parcel | None:
        found = self._execute("SELECT * FROM parcels ORDER BY id LIMIT 1").fetchone()
        return found and Parcel(*found)

    def acknowledge(self, parcel: Parcel, total: int) -> None:
        self._execute("DELETE FROM parcels WHERE id = ?", parcel.id)
        packed = zlib.compress(parcel.json.encode(), 1) if self.mode == SHARED else None
        values = total, parcel.id, parcel.stream, parcel.transitions, packed
        self._execute("REPLACE INTO delivered VALUES (?, ?, ?, ?, ?)", *values)
        oldest = total - (self._kept if packed else 1)
        self._execute("DELETE FROM delivered WHERE total <= ?", oldest)
        self.delivered = total
        self._tally("sent", parcel.transitions)

    def take_back(self, held: int) -> None:
        """Send again, under the same numbers, all beyond the first `held` transitions."""
        lost = self._execute("SELECT * FROM delivered WHERE total > ? AND packed NOT NULL", held)
        again = 0
        for _, id, stream, transitions, packed in lost.fetchall():
            values = id, stream, SHARED, transitions, zlib.decompress(packed).decode()
            self._execute("REPLACE INTO parcels VALUES (?, ?, ?, ?, ?)", *values)
            again += transitions
        self._execute("DELETE FROM delivered WHERE total > ?", held)
        self.delivered = 0
        self._tally("sent", -again)

    def convert(self, dtype: np.dtype, translate: Callable[[Transitions], Transitions]) -> None:
        """Rewrite the waiting records, which are of an earlier `dtype`."""
        rows = self._execute("SELECT * FROM outbox ORDER BY id").fetchall()
        self._execute("DELETE FROM outbox")
        for _, data, count, opening in rows:
            for record in translate(np.frombuffer(data, dtype)):
                self._execute(ADD_MERGED, record.tobytes(), count, opening)
        self._recount()

    def refuse(self, parcel: Parcel) -> bool:
        """Halve a refused parcel, so that only what is at fault is lost. Return if any was."""
        self._execute("DELETE FROM parcels WHERE id = ?", parcel.id)
        message = json.loads(parcel.json)
        half = len(message.get("count", ())) // 2
        for part in (slice(half), slice(half, None)) if half else ():
            columns = {k: each[part] if type(each) is list else each for k, each in message.items()}
            self.seal(columns, sum(columns["count"]))
        self._tally("refused", 0 if half else parcel.transitions)
        return not half

    def _trim(self) -> None:
        """Drop the oldest beyond the capacity, and a few more so that this is seldom needed."""
        held = self._execute("SELECT count(*) FROM outbox").fetchone()[0]
        kept = self.capacity - self.capacity // 16
        if held > kept:
            oldest = "SELECT id FROM outbox ORDER BY id LIMIT ?"
            gone = f"FROM outbox WHERE id IN ({oldest})"
            (dropped,) = self._execute(f"SELECT sum(count) {gone}", held - kept).fetchone()
            self._execute(f"DELETE {gone}", held - kept)
            self._tally("dropped", dropped)
        self._room = self.capacity - min(held, kept)

    def _tally(self, name: str, transitions: int) -> None:
        self.totals[name] += transitions
        self.store.set_note("outbox", self.totals)
        self._recount()

    def _recount(self) -> None:
        query = "SELECT (SELECT total(count) FROM outbox) + (SELECT total(count) FROM parcels)"
        self.waiting = int(self._execute(query).fetchone()[0]) + len(self.unwritten)
