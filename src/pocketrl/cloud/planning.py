"""The thread that learns, for the fleets whose leases this server holds."""

import logging
import math
import threading
import time
from contextlib import suppress

import sqlalchemy as sql

from pocketrl.cloud.database import Unavailable
from pocketrl.cloud.learning import Learning, Superseded
from pocketrl.cloud.leases import Leases
from pocketrl.cloud.snapshots import Snapshot
from pocketrl.cloud.tables import fleets, turns

log = logging.getLogger("pocketrl.cloud")

WORK_SECONDS, POLL_SECONDS, CLOSING_SECONDS = 0.002, 0.25, 0.5
OUTAGE_SECONDS, RETRY_SECONDS = 1.0, 5.0  # after the database has failed; after a fleet has

LAST_TURN = sql.select(sql.func.max(turns.c.id)).where(turns.c.fleet == fleets.c.id)
DESCRIBED = sql.select(fleets.c.id, fleets.c.stamp, LAST_TURN.scalar_subquery()).where(
    fleets.c.description.is_not(None)
)


class Planner:
    """Shares its time out among the fleets. `budget` is the share of one core that it may use."""

    def __init__(self, leases: Leases, budget: float = 0.5) -> None:
        self.database, self.leases, self.budget = leases.database, leases, budget
        self.fleets: dict[int, Learning] = {}
        self.seconds = 0.0  # spent working
        self._failed: dict[int, float] = {}
        self._poll_at, self._hurried = 0.0, False
        self._wake = threading.Event()

    def snapshot(self, fleet: int, epoch: int) -> Snapshot | None:
        """Return the latest model of a fleet, if this server learns for it and has it loaded."""
        learning = self.fleets.get(fleet)
        snapshot = learning.snapshot if learning else None
        return snapshot if snapshot and snapshot.epoch == epoch else None

    def notify(self, fleet: int | None = None) -> None:
        """Say that a fleet has a new upload, or with none that something else has changed."""
        if learning := self.fleets.get(fleet or 0):
            learning.has_news = True
        elif fleet is None:
            self._poll_at = 0.0
        else:
            return
        self._wake.set()

    def work(self) -> bool:
        """Give each fleet a moment. Return whether there is more to do."""
        if time.monotonic() >= self._poll_at:
            self._poll()
        busy = False
        for id, learning in list(self.fleets.items()):
            learning.hurried = self._hurried
            try:
                busy |= next(learning.steps)
                continue
            except Superseded:
                self._poll_at, busy = 0.0, True
            except Unavailable as error:
                log.error("%s", error)
            except Exception:
                log.exception("Fleet %d stopped learning; it will go on from its last save.", id)
                self._failed[id] = time.monotonic() + RETRY_SECONDS
            del self.fleets[id]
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
                stop.wait(OUTAGE_SECONDS)
                continue
            took = time.monotonic() - start
            self.seconds += took
            stop.wait(min(took * (1 / self.budget - 1), RETRY_SECONDS))
            if not busy:
                self._wake.wait(POLL_SECONDS)
        with suppress(Unavailable):
            self.finish(CLOSING_SECONDS)

    def finish(self, seconds: float = math.inf) -> None:
        """Work without pause for at most `seconds`, and save and review what is finished."""
        end, self._poll_at, self._hurried = time.monotonic() + seconds, 0.0, True
        while self.work() and time.monotonic() < end:
            pass
        self._hurried = False

    def _poll(self) -> None:
        """Notice fleets that are new or gone, or that a command or another server has changed."""
        now = time.monotonic()
        self._poll_at = now + POLL_SECONDS
        with self.database.reading() as connection:
            rows = connection.execute(DESCRIBED.where(self.leases.mine)).all()
        current = {}
        for id, stamp, last_turn in rows:
            if self._failed.get(id, 0) <= now:
                learning = self.fleets.get(id)
                if learning is None or learning.stamp != stamp:
                    learning = Learning(self.leases, id, stamp)
                learning.has_news, learning.last_turn, current[id] = True, last_turn or 0, learning
        self.fleets = current
