"""What the server does for a device, apart from HTTP."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import sqlalchemy as sql

from pocketrl.base.checks import number
from pocketrl.cloud import history, models, releases, schemas
from pocketrl.cloud.averaging import basis_of
from pocketrl.cloud.builds import MAX_BUILDS, Builds, name_of
from pocketrl.cloud.database import Database, Unavailable
from pocketrl.cloud.fleets import digest
from pocketrl.cloud.history import Row
from pocketrl.cloud.leases import Leases
from pocketrl.cloud.planning import Planner
from pocketrl.cloud.snapshots import Snapshot, Snapshots
from pocketrl.cloud.tables import ROW_BYTES, devices, fleets, turns, versions, viewers
from pocketrl.learning import DQN, Transitions
from pocketrl.learning.dyna import RULES
from pocketrl.learning.experience import RECORD_VERSION
from pocketrl.learning.exploration import best_action
from pocketrl.policy import Interface, PocketError
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, MAX_TURNS, PROTOCOL, SHARED, Message
from pocketrl.protocol.recipes import Recipe, layout_of

RATE, BURST_SECONDS = 200.0, 10.0  # requests a second from one device, and how many may be saved up
KEPT_STREAMS = 32
UPKEEP_SECONDS = 1.0
UPGRADE = (
    "This fleet is federated, and the weights of pocketrl 0.1.0 hold the mean of a device's "
    "readings. Upgrade pocketrl on this device."
)


class Rejected(PocketError):
    """A request that is turned down with an HTTP status. Any other `PocketError` is a 422."""

    def __init__(self, status: int, detail: str, *, retry_after: int = 0, **more: int) -> None:
        super().__init__(detail)
        self.status, self.retry_after, self.more = status, retry_after, more


class Caller(NamedTuple):
    """A device, and its fleet as it stood when the request began."""

    id: int
    fleet: int
    transitions: int
    streams: list[tuple[str, int]]
    first_batch: int | None
    reports: bool
    comparison: int | None
    unfinished: float
    public_id: str
    mode: str
    epoch: int
    stamp: int
    latest: int | None
    promoted: int | None
    reward_limit: float | None


class Stored(NamedTuple):
    transitions: int
    reward: float | None
    data: bytes
    build: int = 0
    episodes: int = 0
    returns: float = 0.0  # the reward up to the last of their ends


_CALLER = sql.select(*devices.c[Caller._fields[:8]], *fleets.c[Caller._fields[8:]]).join(fleets)
BY_TOKEN = _CALLER.where(devices.c.token == sql.bindparam("digest"))
BY_ID = _CALLER.where(devices.c.id == sql.bindparam("device"), devices.c.token.is_not(None))
DEVICE = devices.update().where(devices.c.id == sql.bindparam("device"))
CLAIM = (
    sql.select(devices.c.id)
    .where(devices.c.id == sql.bindparam("device"), devices.c.token.is_not(None))
    .with_for_update(key_share=True)
)


class Service:
    """Its methods may block on the database, and any number of threads may call them."""

    def __init__(self, database: Database, *, planning: float = 0.5, rate: float = RATE) -> None:
        self.database, self.rate = database, number("rate", rate, 0.01)
        self.leases = Leases(database)
        self.planner = Planner(self.leases, number("planning", planning, 0.01, 1))
        self._snapshots = Snapshots(database)
        self._builds: dict[tuple[int, str], Builds] = {}
        self._allowance: dict[int, tuple[float, float]] = {}
        self._seen: dict[int, float] = {}
        self._counting, self._stop = threading.Lock(), threading.Event()
        self._threads = [
            threading.Thread(target=work, args=(self._stop,), daemon=True)
            for work in (self.planner.run, self._keep_up)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        with suppress(Unavailable):
            self.leases.give_up()

    def caller(self, token: str, delivered: int = 0) -> Caller:
        """Return the device that a token belongs to. A revocation holds from the next request.

        `delivered` is the total in its latest receipt. A database that has fewer was restored.
        """
        with self.database.reading() as connection:
            found = connection.execute(BY_TOKEN, {"digest": digest(token)}).first()
        if found is None:
            raise Rejected(401, "This is not a device's token, or it was revoked.")
        caller, now = Caller(*found), time.monotonic()
        most = max(self.rate * BURST_SECONDS, 1)
        with self._counting:
            left, then = self._allowance.get(caller.id, (most, now))
            left = min(left + (now - then) * self.rate, most)
            self._allowance[caller.id] = left - (left >= 1), now
            self._seen[caller.id] = time.time()
        if left < 1:
            detail = f"A device may make {self.rate:g} requests a second."
            raise Rejected(429, detail, retry_after=math.ceil((1 - left) / self.rate))
        if caller.transitions < delivered:
            detail = f"Only {caller.transitions:,} of {delivered:,} delivered transitions are here."
            raise Rejected(412, detail, held=caller.transitions)
        return caller

    def require_viewer(self, token: str) -> None:
        with self.database.reading() as connection:
            if not connection.scalar(sql.select(viewers.c.id).filter_by(token=digest(token))):
                raise Rejected(401, "This needs a viewer's token: pocketrl fleet viewer NAME")

    # Joining

    def join(
        self, caller: Caller, description: schemas.Description, *, reports: bool = True
    ) -> Message:
        """Return the fleet's description, which the first device to ask provides.

        A device that `reports` no turns takes no part in comparisons.
        """
        is_current = description.protocol == PROTOCOL
        if caller.mode == FEDERATED and not is_current:
            raise Rejected(409, UPGRADE)
        offered = description.model_dump(exclude={"protocol"})
        if caller.mode == FEDERATED and not (description.ranges or description.items):
            # Its steps add up when they are averaged, as the lessons of separate models do not.
            offered["learner"] = DQN.kind if offered["learner"] not in RULES else offered["learner"]
        build, fleet = name_of(layout_of(offered)), self._row(caller)
        if fleet.description is None or (is_current and build not in self._builds_in(fleet).names):
            fleet = self._admit(caller, offered, is_build=is_current)
        if is_current and reports and not caller.reports:
            with self.database.writing() as connection:
                connection.execute(
                    DEVICE, {"device": caller.id, "reports": True, "seen": time.time()}
                )
        facts = {"id": fleet.public_id, "name": fleet.name, "mode": fleet.mode}
        own = {"build": build} if is_current else {}
        return {**fleet.description, **facts, "pretrained": fleet.pretrained, **own}

    def _admit(self, caller: Caller, offered: Message, *, is_build: bool) -> Row:
        with self.database.writing() as connection:
            if (fleet := history.locked(connection, fleets.c.id == caller.fleet)) is None:
                raise Rejected(401, "This token's fleet was deleted.")
            if fleet.description is None:
                history.build(fleet, Recipe(fleet.mode, offered))
                history.change(connection, fleet.id, description=offered)
            elif is_build and name_of(layout_of(offered)) not in self._builds_in(fleet).names:
                if len(fleet.builds) >= MAX_BUILDS:
                    raise PocketError(f"This fleet already has {MAX_BUILDS} builds, the limit.")
                later = [*fleet.builds, offered]
                start = history.read(connection, fleet.id, fleet.latest) or fleet
                recipe = Recipe(fleet.mode, start.description, start.origin)
                recipe.moved_to(Builds(fleet.description, later).union).learner()
                history.change(connection, fleet.id, builds=later)
        self.planner.notify()
        return self._row(caller)

    def interface(self, caller: Caller) -> Interface:
        """Return the readings and actions of a shared fleet's first description."""
        return self._builds_of(caller).layouts[0].interface

    def _builds_of(self, caller: Caller, name: str = "") -> Builds:
        self._require(caller, SHARED)
        known = self._builds.get((caller.fleet, caller.public_id))
        # A build's number could change in a restore, so only the first is taken on trust.
        if known and name in ("", known.names[0]):
            return known
        return self._builds_in(self._row(caller))

    def _builds_in(self, fleet: Row) -> Builds:
        if fleet.description is None:
            raise Rejected(409, "This fleet has no description yet. Call /v1/join first.")
        known = self._builds.get(key := (fleet.id, fleet.public_id))
        if not known or known.descriptions != [fleet.description, *fleet.builds]:
            known = self._builds[key] = Builds(fleet.description, fleet.builds)
        return known

    def _row(self, caller: Caller) -> Row:
        with self.database.reading() as connection:
            row = connection.execute(fleets.select().filter_by(id=caller.fleet)).first()
        if row is None:
            raise Rejected(401, "This token's fleet was deleted.")
        return row

    def _require(self, caller: Caller, mode: str) -> None:
        if mode != caller.mode:
            raise Rejected(409, f"This is for {mode} fleets, and yours is {caller.mode}.")

    # Uploads

    def store_transitions(self, caller: Caller, upload: schemas.Upload) -> Message:
        builds = self._builds_of(caller, upload.build)
        build = builds.number(upload.build)
        given = {name: getattr(upload, name) for name in upload.model_fields_set}
        records, counts = messages.read_transitions(given, builds.layouts[build].interface)
        stored = _packed(records, counts, build)
        return self._store(caller, upload, lambda last: stored)

    def store_numbered(
        self,
        caller: Caller,
        parcel: schemas.Parcel,
        numbers: np.ndarray,
        records: Transitions,
        build: str,
    ) -> int:
        """Store those checked records whose rising `numbers` are new in the parcel's stream.

        The parcel's number is the last of them. Return the highest that the stream has ever had.
        """
        place = self._builds_of(caller, build).number(build)

        def new(last: int) -> Stored:
            fresh = records[numbers > last]
            return _packed(fresh, np.ones(len(fresh), int), place)

        if not self._store(caller, parcel, new)["repeat"]:
            return parcel.number
        return dict(self._again(caller).streams).get(parcel.stream, parcel.number)

    def store_weights(self, caller: Caller, upload: schemas.Weights) -> Message:
        self._require(caller, FEDERATED)
        if not upload.basis:
            raise Rejected(409, UPGRADE)
        if (base := self._latest(caller)) is None:
            raise Rejected(409, "This fleet has no description yet. Call /v1/join first.")
        data = b""  # unless it is current: it would bring back what a rollback undid
        if upload.basis == basis_of(base.recipe, caller.epoch):
            arrays = messages.read_model(vars(upload), base.recipe.checker, FEDERATED)
            data = upload.basis.encode() + b"".join(each.tobytes() for each in arrays.values())
        return self._store(caller, upload, lambda last: Stored(upload.steps, None, data))

    def _store(
        self, caller: Caller, parcel: schemas.Parcel, content: Callable[[int], Stored]
    ) -> Message:
        """Keep a parcel and its number in one transaction, unless that number was seen before."""
        while True:
            streams = dict(caller.streams)
            receipt = {"number": parcel.number, "position": 0, "repeat": True}
            if parcel.number <= (last := streams.pop(parcel.stream, 0)):
                return {**receipt, "delivered": caller.transitions}
            stored = content(last)
            batch = {**stored._asdict(), "fleet": caller.fleet, "device": caller.id}
            batch |= {"time": time.time(), "size": len(stored.data) + ROW_BYTES}
            begun = caller.unfinished if stored.episodes else 0.0
            batch["returns"] = returns = begun + stored.returns
            tallies = {
                "unfinished": caller.unfinished - returns + (stored.reward or 0),
                "streams": [*streams.items(), (parcel.stream, parcel.number)][-KEPT_STREAMS:],
                "transitions": caller.transitions + stored.transitions,
                "backlog": parcel.backlog,
                "first_batch": self._first_batch(caller),
            }
            position = self.database.add_batch(
                {f"batch_{name}": value for name, value in batch.items()}
                | {f"device_{name}": value for name, value in tallies.items()}
                | {"batch_format": RECORD_VERSION, "had": caller.transitions}
            )
            if position:
                self.planner.notify(caller.fleet)
                stored_now = {"position": position, "repeat": False}
                return {**receipt, **stored_now, "delivered": tallies["transitions"]}
            caller = self._again(caller)  # another request of the same device came first

    def _first_batch(self, caller: Caller) -> int:
        """Return an id that none of a device's batches is below, and no version has yet reached."""
        if caller.first_batch is not None:
            return caller.first_batch
        reached = sql.select(sql.func.max(versions.c.position)).filter_by(fleet=caller.fleet)
        with self.database.reading() as connection:
            return (connection.scalar(reached) or 0) + 1

    def _again(self, caller: Caller) -> Caller:
        with self.database.reading() as connection:
            if (found := connection.execute(BY_ID, {"device": caller.id}).first()) is None:
                raise Rejected(401, "This token was revoked.")
        return Caller(*found)

    # Versions

    def caught_up(self, caller: Caller, position: int) -> Caller | None:
        """Return the caller as it stands once its fleet has learned that upload, or else None."""
        if self.planner.snapshot(caller.fleet, caller.epoch) is None:
            caller = self._again(caller)
        latest = self._latest(caller)
        return caller if latest is None or latest.position >= position else None

    def promoted(self, caller: Caller) -> Snapshot | None:
        """Return the version that the fleet's devices run, unless nobody has joined it yet."""
        if caller.promoted is None:
            return self._latest(caller)
        return self._snapshots.get(caller.fleet, "promoted", caller.promoted, caller.stamp)

    def _latest(self, caller: Caller) -> Snapshot | None:
        return self.planner.snapshot(caller.fleet, caller.epoch) or self._snapshots.get(
            caller.fleet, "latest", caller.latest, caller.stamp
        )

    def model(self, caller: Caller, wanted: schemas.Wanted) -> Snapshot | None:
        """Return the promoted version for a device that takes no part in releases."""
        if caller.mode == FEDERATED:
            raise Rejected(409, UPGRADE)
        snapshot = self.promoted(caller)
        is_undone = wanted.epoch not in (None, caller.epoch)
        if snapshot is None or (snapshot.experience < wanted.least and not is_undone):
            return None
        return snapshot.as_first

    def egreedy(self, caller: Caller, question: schemas.Question) -> Message:
        interface, rng = self.interface(caller), np.random.default_rng()
        if interface.actions.kind != "discrete":
            raise Rejected(409, "The server chooses only among named actions.")
        state = messages.read_state(question.state, interface.inputs)
        snapshot = self.model(caller, schemas.Wanted())
        values = np.zeros(interface.actions.outputs)
        if snapshot and rng.random() >= question.epsilon:
            values = snapshot.values(state)
        return {"action": best_action(values, np.ones(len(values), bool), rng)}

    def origin(self, caller: Caller) -> bytes:
        if (data := self._row(caller).origin) is None:
            raise Rejected(404, "This fleet was not made from a policy file.")
        return data

    def offer(
        self, caller: Caller, reported: list[schemas.Turn]
    ) -> tuple[Snapshot, Snapshot | None, bool]:
        """Take a device's turns. Return the promoted version, any candidate, and whether it is to
        run the two by turns."""
        if reported:
            self._store_turns(caller, reported)
        promoted = self.promoted(caller)
        if promoted is None:
            raise Rejected(503, "This fleet has no model just now. Has anybody joined it?")
        running, candidate = self._candidate(caller)
        return promoted, candidate, bool(candidate and running and running.by_turns)

    def sync(self, caller: Caller, report: schemas.Report) -> Message:
        """Take a device's turns, and tell it what to run."""
        promoted, candidate, alternate = self.offer(caller, report.turns)
        offered = [promoted] if promoted.experience or promoted.recipe.origin else []
        offered += [candidate] if candidate else []
        base = self._latest(caller) if caller.mode == FEDERATED else None
        sent = [*offered, base] if base else offered
        return {
            "epoch": caller.epoch,
            "versions": [{**each.facts, "number": each.number or 1} for each in offered],
            "alternate": alternate,
            "at_once": caller.promoted is None,
            "reward_limit": caller.reward_limit or releases.FIRST_REWARD_LIMIT,
            "base": base
            and {**base.facts, "basis": basis_of(base.recipe, caller.epoch), "clip": base.clip},
            "models": {
                each.version: each.arrays for each in sent if each.version not in report.has
            },
            "recipes": {
                each.recipe.digest: each.recipe.message
                for each in sent
                if each.recipe.digest not in report.has
            },
        }

    def _candidate(self, caller: Caller) -> tuple[Row | None, Snapshot | None]:
        """Return the running comparison and its candidate, if this device has a place in it."""
        if caller.promoted is None:
            return None, None
        with self.database.reading() as connection:
            running = releases.latest_comparison(connection, caller.fleet)
        if not running or running.outcome or not running.quota:
            return None, None
        if caller.comparison != running.id:
            if running.given >= running.quota or releases.lot(running, caller.id) > running.share:
                return None, None
            with self.database.writing() as connection:
                if not releases.enrol(connection, running, caller.id):
                    return None, None
        return running, self._snapshots.get(
            caller.fleet, "candidate", running.candidate, caller.stamp
        )

    def _store_turns(self, caller: Caller, reported: list[schemas.Turn]) -> None:
        limit = caller.reward_limit or releases.FIRST_REWARD_LIMIT
        own = sql.select(turns.c.key, turns.c.id).filter_by(device=caller.id).order_by(turns.c.id)
        with self.database.writing() as connection:
            if connection.execute(CLAIM, {"device": caller.id}).first() is None:
                raise Rejected(401, "This token was revoked.")
            known = {row.key: row.id for row in connection.execute(own)}
            new = {turn.key: turn for turn in reported if turn.key not in known}
            for turn in new.values():
                row = {**turn.model_dump(), "fleet": caller.fleet, "device": caller.id}
                row["time"] = time.time()
                row["clipped"] |= abs(turn.reward) > limit
                row["reward"] = min(max(turn.reward, -limit), limit)
                connection.execute(turns.insert(), row)
            if old := list(known.values())[: max(len(known) + len(new) - MAX_TURNS, 0)]:
                connection.execute(turns.delete().where(turns.c.id.in_(old)))
        self.planner.notify()

    # Upkeep

    def upkeep(self) -> None:
        """Renew leases, and write when devices were last seen, so that no download has to."""
        self.leases.renew()
        with self._counting:
            seen, self._seen = self._seen, {}
        if seen:  # in one order, so that servers cannot deadlock
            with self.database.writing() as connection:
                connection.execute(DEVICE, [{"device": k, "seen": seen[k]} for k in sorted(seen)])

    def _keep_up(self, stop: threading.Event) -> None:
        while True:
            stopping = stop.is_set()
            with suppress(Unavailable):
                self.upkeep()
            if stopping:
                return
            stop.wait(UPKEEP_SECONDS)


def _packed(records: Transitions, counts: np.ndarray, build: int) -> Stored:
    rewards, ends = records["reward"] * counts, counts * (records["ended"] | records["cut"])
    finished = np.flatnonzero(ends).max(initial=-1) + 1
    return Stored(
        transitions=int(counts.sum()),
        reward=float(rewards.sum()),
        data=models.pack_transitions(records, counts),
        build=build,
        episodes=int(ends.sum()),
        returns=float(rewards[:finished].sum()),
    )
