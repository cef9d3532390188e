"""The exchange with a server: join, upload, download, and a thread that does so unasked."""

import json
import logging
import random
import threading
import time
import weakref
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import PocketError
from pocketrl.device.link.outbox import Outbox, Parcel
from pocketrl.device.link.settings import Cloud, Status
from pocketrl.device.link.transport import (
    Denied,
    Refused,
    Reply,
    Restored,
    Transport,
    Unreachable,
    parse,
    within,
)
from pocketrl.device.store import Store
from pocketrl.learning import Transitions
from pocketrl.protocol.messages import MAX_BODY, SHARED, Message, checked, write_transitions

log = logging.getLogger("pocketrl")


RETRY_SECONDS = (0.25, 60.0)
PAUSE = 0.1  # between the thread's turns, so that uploads come in batches
AMPLE = 2000  # records in a burst, from which a link that has not failed needs no ranking
JSON_GROWTH = 8  # the most bytes of text for one byte of a record
SURPRISED_EPSILON, SURPRISED_STEPS = 0.5, 50


class Link(ABC):
    """What `Client` and an `Agent`'s link share. `lock` is never held while the network is awaited.

    Attributes:
        assisted: Whether the server is doing the planning, so that the device need not.
    """

    def __init__(
        self,
        cloud: Cloud,
        store: Store,
        lock: AbstractContextManager[Any],
        dtype: np.dtype,
        sync_every: float,
        kept: int | None = None,
    ) -> None:
        """`kept` delivered transitions can be sent again; by default as many as may wait."""
        self.cloud, self.store, self._lock = cloud, store, lock
        self.transport, self.criteria = Transport(cloud), cloud.criteria
        self._dtype, self._kept = dtype, kept or cloud.outbox
        self.reload()
        self.fleet: Message = {}
        self.online, self.assisted = True, False
        self._sync_every = cloud.sync_every or sync_every
        self._allowed, self._closed, self._complaint = True, False, ""
        self._retry_at = self._backoff = self._download_at = 0.0
        self._receipt, self._denial = 0, ""
        self._behind = bool(self.outbox.waiting)  # from an outage or an earlier run
        self._busy, self._wake = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def reload(self) -> None:
        """Go by the store. After a rollback its numbers would repeat, so a new stream begins."""
        with self._lock, self.store.database.transaction():
            self.outbox = Outbox(self.store, self._dtype, self.cloud, self._kept)

    @abstractmethod
    def _describe(self) -> Message:
        """Return the device's readings, actions and learner."""

    @abstractmethod
    def _agree(self, fleet: Message) -> None:
        """Get ready for this fleet, or raise `Denied`."""

    @abstractmethod
    def _download(self, wait: float) -> None:
        """Fetch what the fleet has learned, waiting at most so long for it to learn the upload."""

    def _gather(self) -> None:  # noqa: B027
        """Put what is new in the outbox."""

    def _outgoing(self, records: Transitions, counts: list[int]) -> Message:
        return write_transitions(records, counts)

    def _restored(self, held: int) -> None:
        """Get ready to send again what the server has lost. Runs inside a transaction."""
        self.outbox.take_back(held)

    @property
    def status(self) -> Status:
        outbox, network, totals = self.outbox, self.transport, self.outbox.totals.values()
        waited = time.monotonic() - outbox.since if outbox.waiting else 0.0
        return Status(self.online, outbox.waiting, waited, network.loss, network.delay, *totals)

    def hint(
        self, *, online: bool | None = None, loss: float | None = None, delay: float | None = None
    ) -> None:
        """Tell the link what the system knows. After `online=False` it sends nothing until told."""
        if loss is not None:
            self.transport.loss = number("loss", loss, 0, 1)
        if delay is not None:
            self.transport.delay = number("delay", delay, 0)
        if online is not None:
            self._allowed = bool(online)
            self._retry_at = self._backoff = self._download_at = 0.0
            if not online:
                self.online = self.assisted = False
            self._wake.set()

    def exchange(self, *, force: bool = False, download: bool = True, wait: float = 0.0) -> bool:
        """Upload what is due (with `force`, all) and download. Return whether the server answered.

        The download may `wait` some seconds for the server to plan on the upload.
        """
        with self._busy:
            self._gather()
            if not self._allowed or (time.monotonic() < self._retry_at and not force):
                return False
            try:
                try:
                    self._converse(force, download, wait)
                except Restored as error:
                    log.warning("%s The device sends again what it still holds.", error)
                    with self._lock, self.store.database.transaction():
                        self._restored(error.held)
                    self.fleet, self._receipt = {}, 0
                    self._converse(force, download, wait)
            except PocketError as error:
                self._went_offline(error)
                if isinstance(error, Denied):
                    raise
                return False
            self._backoff, self._complaint, self._denial = 0.0, "", ""
            return True

    def _converse(self, force: bool, download: bool, wait: float) -> None:
        if not (self.fleet and self.online):
            self._join()  # also the probe, so that nothing is sealed for a dead link
        if force or self._is_due():
            self._upload()
        if download:
            self._download_at = time.monotonic() + self._sync_every
            self._download(wait)
            if wait:  # for an upload only once, since it may have been rolled back
                self._receipt = 0

    def _request(
        self, path: str, body: bytes | None = None, *, version: str = "", timed: bool = True
    ) -> Reply:
        delivered = self.outbox.delivered
        return self.transport.request(path, body, version=version, delivered=delivered, timed=timed)

    def _exchange_within(self, seconds: float, **how: Any) -> bool:
        """Exchange, or give up in time. While the link is down, only the thread tries it."""
        if self._backoff and self._thread and not how.get("force"):
            if self._denial:
                raise Denied(self._denial)
            return False
        return bool(within(seconds, lambda: self.exchange(**how)))

    def _is_due(self) -> bool:
        try:
            return bool(self.outbox.waiting and self.criteria(self.status))
        except Exception as error:
            raise Denied(f"The upload criteria failed with {error!r}.") from error

    def _join(self) -> None:
        with self._lock:
            body = json.dumps(self._describe()).encode()
        try:
            fleet = parse(self.transport.request("/v1/join", body))
        except Refused as error:
            raise Denied(str(error)) from error
        if not isinstance(fleet.get("id"), str) or not isinstance(fleet.get("pretrained"), bool):
            raise Unreachable(f"{self.cloud.url} answered, but named no fleet.")
        if fleet != self.fleet:
            checked(self._agree)(fleet)
            self.fleet = fleet
        self._behind |= not self.online
        self.online = True

    def _upload(self) -> None:
        self._gather()  # all that the criteria counted
        left = self.outbox.waiting  # what comes in meanwhile goes next time
        while left > 0 and self._allowed and (parcel := self._next_parcel()):
            try:
                body = parcel.body(max(self.outbox.waiting - parcel.transitions, 0))
                receipt = parse(self._request(self._upload_path, body))
            except Refused as error:
                with self._lock, self.store.database.transaction():
                    if self.outbox.refuse(parcel):
                        self._complain(f"{error} That message is left out.")
                        left -= parcel.transitions
                continue
            if receipt.get("number") != parcel.id:
                raise Unreachable(f"{self.cloud.url} answered, but gave no receipt.")
            self._receipt = count("The receipt's position", receipt.get("position"), 2**62, low=0)
            delivered = count("The receipt's total", receipt.get("delivered", 0), 2**62, low=0)
            with self._lock, self.store.database.transaction():
                self.outbox.acknowledge(parcel, delivered)
            left -= parcel.transitions

    @property
    def _upload_path(self) -> str:
        return "/v1/transitions" if self.cloud.mode == SHARED else "/v1/weights"

    def _next_parcel(self) -> Parcel | None:
        outbox = self.outbox
        with self._lock, self.store.database.transaction():
            if outbox.first() is None and self.cloud.mode == SHARED:
                fitting = max(MAX_BODY // (JSON_GROWTH * outbox.dtype.itemsize), 1)
                size = min(self.transport.burst, fitting)
                records, counts = outbox.take(size, scarce=self._behind or size < AMPLE)
                self._behind &= len(counts) == size
                if counts:
                    outbox.seal(self._outgoing(records, counts), sum(counts))
            return outbox.first()

    def _went_offline(self, error: PocketError) -> None:
        self.online = self.assisted = False
        self._denial = str(error) if isinstance(error, Denied) else ""
        shortest, longest = RETRY_SECONDS
        self._backoff = min(max(2 * self._backoff, shortest), longest)
        # At random, so that a fleet does not come back all at once.
        earliest = max(time.monotonic(), self.transport.quiet_until)
        self._retry_at = earliest + self._backoff * random.uniform(0.5, 1)
        self._complain(f"{error} The device carries on by itself.")

    def _complain(self, text: str) -> None:
        if text != self._complaint and not self._closed:
            log.warning("%s", text)
        self._complaint = text

    def _start(self) -> None:
        if self._thread is None:
            arguments = weakref.ref(self), self._wake
            self._thread = threading.Thread(target=_keep_up, args=arguments, daemon=True)
            self._thread.start()

    def _turn(self) -> float:
        """Do what is due, and return the seconds until something may be."""
        try:
            self._gather()
            stale = time.monotonic() >= self._download_at
            if stale or self._is_due():
                self.exchange(download=stale)
        except PocketError as error:
            self._complain(f"{error} The device carries on by itself.")
            return self._sync_every
        if not self._allowed:
            return self._sync_every
        now = time.monotonic()
        return max(self._retry_at - now, 0 if self.outbox.waiting else self._download_at - now)

    def _stop(self) -> None:
        self._closed, self._allowed = True, False
        self._wake.set()
        self.transport.carry.close()


def _keep_up(reference: "weakref.ref[Link]", wake: threading.Event) -> None:
    """The link's thread. It holds the link only during a turn, so a forgotten one is freed."""
    while True:
        time.sleep(PAUSE)
        wake.clear()
        if (link := reference()) is None or link._closed:
            return
        idle = link._turn()
        del link
        wake.wait(max(idle, 0))
