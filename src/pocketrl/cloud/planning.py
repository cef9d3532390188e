"""Learning on the server: one thread that reads stored uploads, within a budget of time.

An upload is only a row in the database, so nothing here can hold one up, and whatever a kill
interrupts is learned again from the last saved version.
"""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sql

from pocketrl.cloud import history, models
from pocketrl.cloud.database import Database, Unavailable, batches, fleets
from pocketrl.protocol.messages import FEDERATED, write_arrays

log = logging.getLogger("pocketrl.cloud")

GULP = 32  # batches read together
BEHIND = 100_000  # transitions waiting, beyond which a network trains less on each
KEPT_BYTES = 256 * 2**20  # of a fleet's uploads, to learn anew from
SAVE_SECONDS, PUBLISH_SECONDS, PLAN_SECONDS = 1.0, 0.25, 0.05
OVERHEAD = 0.1  # the most of the time that saving, or publishing unfinished plans, may take
PATIENCE = 30.0  # seconds for which a model that is learned anew may catch up unpublished
WORK_SECONDS, POLL_SECONDS, RETRY_SECONDS = 0.002, 0.5, 5.0


class Snapshot:
    """A model as requests see it. It never changes."""

    def __init__(self, model: models.Planned | models.Trained, epoch: int, position: int) -> None:
        self.epoch, self.position, self.experience = epoch, position, model.experience
        self._arrays, self.values = model.publish()
        # More tries of what is already known change no choice, so they make no new version.
        tries = self._arrays.get("tries", np.zeros(0))
        digest = hashlib.sha256(np.minimum(tries, 8).tobytes() + bytes([epoch % 256]))
        for name in sorted(self._arrays.keys() - {"tries"}):
            digest.update(self._arrays[name].astype("<f4").tobytes())
        self.version = digest.hexdigest()[:24]

    @cached_property
    def body(self) -> bytes:
        facts = {"version": self.version, "epoch": self.epoch, "experience": self.experience}
        return json.dumps(facts | write_arrays(self._arrays)).encode()


class Learning:
    """One fleet's model in memory, from one epoch."""

    def __init__(self, database: Database, id: int, epoch: int) -> None:
        self.database, self.id, self.epoch = database, id, epoch
        self.snapshot: Snapshot | None = None
        self.received = self.absorbed = 0  # transitions, since this was made
        self.has_news, self.closing = True, False
        self.steps = self._live()
        self._unpruned = KEPT_BYTES

    def _live(self) -> Iterator[bool]:
        """Do a moment's work for each item, and yield whether there may be more."""
        with self.database.reading() as connection:
            fleet = connection.execute(fleets.select().where(fleets.c.id == self.id)).one()
            model, position = history.restore(connection, fleet)
            if type(model) is models.Trained:
                self._refill(connection, model, position)
        unpublished, unsaved = True, False
        publish_at, save_at = time.monotonic() + PATIENCE * (self.epoch and not position), 0.0
        while True:
            gulp = self._read(position) if self.has_news else []
            if gulp:
                for _ in model.absorb(gulp, self.received - self.absorbed > BEHIND):
                    yield True
                position = gulp[-1].id
                self.absorbed += sum(batch.transitions for batch in gulp)
                self._unpruned += sum(len(batch.data) for batch in gulp) + len(gulp) * 1024
            until, planned = time.monotonic() + PLAN_SECONDS, False
            while (unfinished := model.plan()) and time.monotonic() < until:
                planned = True
                yield True
            changed = bool(gulp) or planned or unfinished
            unpublished, unsaved = unpublished or changed, unsaved or changed
            busy = unfinished or len(gulp) == GULP
            if unpublished and (not busy or time.monotonic() > publish_at):
                start = time.monotonic()
                self.snapshot, unpublished = Snapshot(model, self.epoch, position), False
                publish_at = _next_time(start, PUBLISH_SECONDS)
                yield True
            if unsaved and not unpublished and (self.closing or time.monotonic() > save_at):
                start, unsaved = time.monotonic(), False
                self._save(fleet, model, position)
                save_at = _next_time(start, SAVE_SECONDS)
            yield busy or self.has_news

    def _read(self, position: int) -> list[models.Batch]:
        self.has_news = False  # before the query, so that no upload can slip between the two
        with self.database.reading() as connection:
            rows = connection.execute(NEWER, {"fleet": self.id, "position": position})
            gulp = [models.Batch(*row) for row in rows]
        if len(gulp) == GULP:
            self.has_news = True
        return gulp

    def _refill(self, connection: sql.Connection, model: models.Trained, position: int) -> None:
        """Put the latest transitions that were learned before a restart back in the replay."""
        known = (batches.c.fleet == self.id) & (batches.c.id <= position)
        first = _edge(connection, known, batches.c.transitions, model.replay.capacity)
        query = sql.select(*BATCH).where(known, batches.c.id >= first).order_by(batches.c.id)
        for row in connection.execute(query):
            model.replay.add(model.spread(models.Batch(*row)))

    def _save(self, fleet: Any, model: models.Planned | models.Trained, position: int) -> None:
        data = history.serialise(model)
        learned = (batches.c.fleet == self.id) & (batches.c.id <= position)
        last = position if fleet.mode == FEDERATED else 0  # averaged weights are of no more use
        if not last and self._unpruned > KEPT_BYTES / 16:
            with self.database.reading() as connection:
                last, self._unpruned = _edge(connection, learned, batches.c.size, KEPT_BYTES), 0
        with self.database.writing() as connection:
            same = fleets.update().filter_by(id=self.id, epoch=self.epoch).values(epoch=self.epoch)
            if connection.execute(same).rowcount:  # or else it was rolled back meanwhile
                facts = {"experience": model.experience, "position": position, "data": data}
                history.save(connection, self.id, **facts)
                connection.execute(batches.delete().where(learned, batches.c.id <= last))


BATCH = batches.c.id, batches.c.device, batches.c.transitions, batches.c.data
NEWER = (
    sql.select(*BATCH)
    .where(batches.c.fleet == sql.bindparam("fleet"), batches.c.id > sql.bindparam("position"))
    .order_by(batches.c.id)
    .limit(GULP)
)


def _edge(connection: sql.Connection, which: Any, amount: Any, limit: int) -> int:
    """Return the newest batch at which `amount`, summed from the newest back, passes `limit`."""
    total = sql.func.sum(amount).over(order_by=batches.c.id.desc()).label("total")
    summed = sql.select(batches.c.id, total).where(which).subquery()
    return (
        connection.scalar(sql.select(sql.func.max(summed.c.id)).where(summed.c.total > limit)) or 0
    )


def _next_time(start: float, least: float) -> float:
    now = time.monotonic()
    return now + max(least, (now - start) / OVERHEAD)


class Planner:
    """Shares its time out among the fleets. `budget` is the share of one core that it may use."""

    def __init__(self, database: Database, budget: float = 0.5) -> None:
        self.database, self.budget = database, budget
        self.fleets: dict[int, Learning] = {}
        self.seconds = 0.0  # spent working
        self._failed: dict[int, float] = {}
        self._poll_at = 0.0
        self._wake = threading.Event()

    def snapshot(self, fleet: int, epoch: int) -> Snapshot | None:
        """Return a fleet's model, or None while it is being loaded."""
        learning = self.fleets.get(fleet)
        if learning and learning.epoch == epoch:
            return learning.snapshot
        self._poll_at = 0.0
        self._wake.set()
        return None

    def notify(self, fleet: int, transitions: int) -> None:
        if learning := self.fleets.get(fleet):
            learning.received += transitions
            learning.has_news = True
        else:
            self._poll_at = 0.0
        self._wake.set()

    def work(self) -> bool:
        """Give each fleet a moment. Return whether there is more to do."""
        if time.monotonic() >= self._poll_at:
            self._poll()
        busy = False
        for id, learning in list(self.fleets.items()):
            try:
                busy |= next(learning.steps)
            except Exception:
                log.exception("Fleet %d stopped learning; it will go on from its last save.", id)
                del self.fleets[id]
                self._failed[id] = time.monotonic() + RETRY_SECONDS
        return busy

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._wake.clear()
            start, busy = time.monotonic(), True
            try:
                while busy and time.monotonic() < start + WORK_SECONDS:
                    busy = self.work()
            except Unavailable as error:
                log.error("%s", error)
                stop.wait(RETRY_SECONDS)
                continue
            took = time.monotonic() - start
            self.seconds += took
            stop.wait(min(took * (1 / self.budget - 1), RETRY_SECONDS))
            if not busy:
                self._wake.wait(POLL_SECONDS)
        self.finish(POLL_SECONDS)

    def finish(self, seconds: float) -> None:
        """Work without pause for at most `seconds`, and save what is finished."""
        for learning in self.fleets.values():
            learning.closing = True
        end = time.monotonic() + seconds
        while self.work() and time.monotonic() < end:
            pass

    def _poll(self) -> None:
        """Notice fleets that were made, deleted, rolled back or told to forget."""
        now = time.monotonic()
        self._poll_at = now + POLL_SECONDS
        query = sql.select(fleets.c.id, fleets.c.epoch).where(fleets.c.description.is_not(None))
        with self.database.reading() as connection:
            epochs = {id: epoch for id, epoch in connection.execute(query)}  # noqa: C416
        current = {id: each for id, each in self.fleets.items() if epochs.get(id) == each.epoch}
        self.fleets = {
            id: current.get(id) or Learning(self.database, id, epoch)
            for id, epoch in epochs.items()
            if self._failed.get(id, 0) <= now
        }
