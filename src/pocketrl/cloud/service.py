"""What the server does for a device, apart from HTTP."""

import threading
import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql

from pocketrl.base.checks import number
from pocketrl.cloud import models, schemas
from pocketrl.cloud.database import Database, Unavailable, batches, devices, fleets, viewers
from pocketrl.cloud.fleets import digest
from pocketrl.cloud.planning import Planner
from pocketrl.learning import DQN
from pocketrl.learning.exploration import best_action
from pocketrl.policy import Interface, PocketError
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, SHARED, Message

RATE, BURST_SECONDS = 200.0, 10.0  # requests a second from one device, and how many may be saved up
KEPT_STREAMS = 32
ROW_BYTES = 1024  # that each batch is charged on top of its data
SEEN_SECONDS = 1.0

CALLER = (
    sql.select(devices.c.id, devices.c.fleet, fleets.c.mode, fleets.c.epoch)
    .join(fleets)
    .where(devices.c.token == sql.bindparam("digest"))
)
DEVICE = devices.update().where(devices.c.id == sql.bindparam("device"))
CLAIM = DEVICE.where(devices.c.token.is_not(None)).returning(devices.c.streams)
COUNT = DEVICE.values(transitions=devices.c.transitions + sql.bindparam("more"))
STORE = batches.insert().returning(batches.c.id)


class Rejected(PocketError):
    """A request that is turned down with an HTTP status. Any other `PocketError` is a 422."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Caller(NamedTuple):
    id: int
    fleet: int
    mode: str
    epoch: int


class Layout(NamedTuple):
    """What never changes about a fleet once it is described."""

    reply: Message
    interface: Interface
    network: DQN | None  # to check a federated fleet's uploads against


class Service:
    """Its methods may block on the database, and any number of threads may call them."""

    def __init__(self, database: Database, *, planning: float = 0.5, rate: float = RATE) -> None:
        self.database, self.rate = database, number("rate", rate, 0.01)
        self.planner = Planner(database, number("planning", planning, 0.01, 1))
        self._layouts: dict[int, Layout] = {}
        self._allowance: dict[int, tuple[float, float]] = {}
        self._seen: dict[int, float] = {}
        self._counting, self._stop = threading.Lock(), threading.Event()
        self._threads = [
            threading.Thread(target=work, args=(self._stop,), daemon=True)
            for work in (self.planner.run, self._note_seen)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def caller(self, token: str) -> Caller:
        """Return the device that a token belongs to. A revocation holds from the next request."""
        with self.database.reading() as connection:
            found = connection.execute(CALLER, {"digest": digest(token)}).first()
        if found is None:
            raise Rejected(401, "This is not a device's token, or it was revoked.")
        caller, now = Caller(*found), time.monotonic()
        most = max(self.rate * BURST_SECONDS, 1)
        with self._counting:
            left, then = self._allowance.get(caller.id, (most, now))
            left = min(left + (now - then) * self.rate, most)
            self._allowance[caller.id], self._seen[caller.id] = (
                (left - (left >= 1), now),
                time.time(),
            )
        if left < 1:
            raise Rejected(429, f"A device may make {self.rate:g} requests a second.")
        return caller

    def require_viewer(self, token: str) -> None:
        with self.database.reading() as connection:
            if not connection.scalar(sql.select(viewers.c.id).filter_by(token=digest(token))):
                raise Rejected(401, "This needs a viewer's token: pocketrl fleet viewer NAME")

    def join(self, caller: Caller, description: schemas.Description) -> Message:
        """Return the fleet's description, which the first device to ask provides."""
        if caller.fleet not in self._layouts and (row := self._row(caller)).description is None:
            offered = description.model_dump()
            models.build(SimpleNamespace(**{**row._asdict(), "description": offered}))
            blank = (fleets.c.id == caller.fleet) & fleets.c.description.is_(None)
            with self.database.writing() as connection:
                connection.execute(fleets.update().where(blank).values(description=offered))
        return self._layout(caller).reply

    def store_transitions(self, caller: Caller, upload: schemas.Upload) -> Message:
        interface = self._layout(caller, SHARED).interface
        given = {name: getattr(upload, name) for name in upload.model_fields_set}
        records, counts = messages.read_transitions(given, interface)
        data, reward = models.pack_transitions(records, counts), records["reward"] * counts
        return self._store(caller, upload, int(counts.sum()), float(reward.sum()), data)

    def store_weights(self, caller: Caller, upload: schemas.Weights) -> Message:
        network = self._layout(caller, FEDERATED).network
        assert network is not None
        weights = messages.read_arrays(vars(upload), "learning", "acting")
        network.check(weights)
        undone = upload.epoch not in (None, caller.epoch)  # it would bring back what was undone
        data = b"" if undone else models.pack_weights(weights, upload.epoch is not None)
        return self._store(caller, upload, upload.steps, None, data)

    def egreedy(self, caller: Caller, question: schemas.Question) -> Message:
        interface, rng = self._layout(caller, SHARED).interface, np.random.default_rng()
        state = messages.read_state(question.state, interface.inputs)
        snapshot = self.planner.snapshot(caller.fleet, caller.epoch)
        values = np.zeros(interface.actions.outputs)
        if snapshot and rng.random() >= question.epsilon:
            values = snapshot.values(state)
        return {"action": best_action(values, np.ones(len(values), bool), rng)}

    def origin(self, caller: Caller) -> bytes:
        if (data := self._row(caller).origin) is None:
            raise Rejected(404, "This fleet was not made from a policy file.")
        return data

    def _store(
        self,
        caller: Caller,
        parcel: schemas.Parcel,
        transitions: int,
        reward: float | None,
        data: bytes,
    ) -> Message:
        """Keep a parcel and its number in one transaction, unless that number was seen before."""
        device, position = {"device": caller.id}, 0
        with self.database.writing() as connection:
            claimed = connection.scalar(CLAIM, {**device, "backlog": parcel.backlog})
            if claimed is None:
                raise Rejected(401, "This token was revoked.")
            streams = dict(claimed)
            if parcel.number > streams.pop(parcel.stream, 0):
                kept = [*streams.items(), (parcel.stream, parcel.number)][-KEPT_STREAMS:]
                connection.execute(COUNT, {**device, "streams": kept, "more": transitions})
                row: Message = {"fleet": caller.fleet, "transitions": transitions, "reward": reward}
                row |= {**device, "size": len(data) + ROW_BYTES, "data": data}
                position = connection.execute(STORE, row).scalar_one()
        if position:
            self.planner.notify(caller.fleet, transitions)
        return {"number": parcel.number, "position": position, "repeat": not position}

    def _row(self, caller: Caller) -> Any:
        with self.database.reading() as connection:
            row = connection.execute(fleets.select().filter_by(id=caller.fleet)).first()
        if row is None:
            raise Rejected(401, "This token's fleet was deleted.")
        return row

    def _layout(self, caller: Caller, mode: str | None = None) -> Layout:
        if mode not in (None, caller.mode):
            raise Rejected(409, f"This is for {mode} fleets, and yours is {caller.mode}.")
        if caller.fleet not in self._layouts:
            if (row := self._row(caller)).description is None:
                raise Rejected(409, "This fleet has no description yet. Call /v1/join first.")
            learner = models.build(row).learner
            facts = {"id": row.public_id, "name": row.name, "mode": row.mode}
            reply = {**row.description, **facts, "pretrained": row.pretrained}
            network = learner if isinstance(learner, DQN) and row.mode == FEDERATED else None
            self._layouts[caller.fleet] = Layout(reply, learner.interface, network)
        return self._layouts[caller.fleet]

    def _note_seen(self, stop: threading.Event) -> None:
        """Write when devices were last seen all together, so that a download writes nothing."""
        stopping = False
        while not stopping:
            stopping = stop.wait(SEEN_SECONDS)
            with self._counting:
                seen, self._seen = self._seen, {}
            if seen:
                with suppress(Unavailable), self.database.writing() as connection:
                    connection.execute(DEVICE, [{"device": k, "seen": v} for k, v in seen.items()])
