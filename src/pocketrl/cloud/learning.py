"""One fleet's learning: reading its uploads, saving versions, and reviewing its releases.

An upload is only a row in the database, so nothing here can hold one up, and whatever a kill
interrupts is learned again from the last saved version.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sql

from pocketrl.cloud import comparison, history, logs, releases, tallies
from pocketrl.cloud.history import Row
from pocketrl.cloud.leases import Leases
from pocketrl.cloud.models import Batch, Model
from pocketrl.cloud.snapshots import Snapshot
from pocketrl.cloud.tables import ROW_BYTES, batches, fleets
from pocketrl.protocol.messages import FEDERATED, SHARED

GULP = 32  # batches read together
BEHIND, COUNTED = 100_000, 256  # transitions or batches waiting: a network then trains less
KEPT_BYTES = 256 * 2**20  # of a fleet's uploads, to learn anew from
SAVE_SECONDS, PUBLISH_SECONDS, REVIEW_SECONDS, PLAN_SECONDS = 1.0, 0.25, 0.1, 0.05
OVERHEAD = 0.1  # the most of the time that saving, reviewing or publishing may each take
PATIENCE = 30.0  # seconds for which a model that is learned anew may catch up unpublished

BATCH = batches.c[Batch._fields]
NEWER = (
    sql.select(*BATCH)
    .where(batches.c.fleet == sql.bindparam("fleet"), batches.c.id > sql.bindparam("position"))
    .where(batches.c.id <= sql.bindparam("last"))
    .order_by(batches.c.id)
    .limit(GULP)
)


class Superseded(Exception):
    """A command or another server has changed the fleet, so what is in memory no longer holds."""


class Learning:
    """A fleet's model in memory, for as long as the fleet has the `stamp` that this left on it.

    Attributes:
        has_news: Whether there may be uploads to read.
        last_turn: The latest turn that was reported.
        hurried: Whether to save and review without the usual pauses.
    """

    model: Model

    def __init__(self, leases: Leases, id: int, stamp: int) -> None:
        self.database, self._leases, self.id, self.stamp = leases.database, leases, id, stamp
        self.snapshot: Snapshot | None = None
        self.has_news, self.last_turn, self.hurried = True, 0, False
        self.steps = self._live()
        self._number = self._position = 0  # of the last save, and of the last batch that was read
        self._unpruned, self._unsaved = KEPT_BYTES, False
        self._turns: list[comparison.Turn] = []
        self._turns_read = -1
        self._asked: dict[int, int] = {}  # for a comparison, how many later records were asked

    def _live(self) -> Iterator[bool]:
        """Do a moment's work for each item, and yield whether there may be more."""
        self._load()
        model, unpublished, unreviewed = self.model, True, True
        publish_at, save_at, review_at = (
            time.monotonic() + PATIENCE * bool(self.fleet.epoch),
            0.0,
            0.0,
        )
        while True:
            gulp = self._read() if self.has_news else []
            if gulp:
                for _ in model.absorb(gulp, len(gulp) == GULP and self._is_behind()):
                    yield True
                self._position = gulp[-1].id
                self._unpruned += sum(len(batch.data) + ROW_BYTES for batch in gulp)
            until, planned = time.monotonic() + PLAN_SECONDS, False
            while (unfinished := model.plan()) and time.monotonic() < until:
                planned = True
                yield True
            if gulp or planned or unfinished:
                unpublished = self._unsaved = True
            busy = unfinished or len(gulp) == GULP
            if unpublished and (not busy or time.monotonic() > publish_at):
                start, unpublished = time.monotonic(), False
                self.snapshot = Snapshot(self.fleet, model, self._number, self._position)
                publish_at = _next_time(start, PUBLISH_SECONDS)
                yield True
            if self._unsaved and not unpublished and (self.hurried or time.monotonic() > save_at):
                start, unreviewed = time.monotonic(), True
                self._save()
                save_at = _next_time(start, SAVE_SECONDS)
            unreviewed |= self.last_turn != self._turns_read
            if unreviewed and not unpublished and (self.hurried or time.monotonic() > review_at):
                start = time.monotonic()
                unreviewed = self._review()
                review_at = 0.0 if unreviewed else _next_time(start, REVIEW_SECONDS)
                busy |= unreviewed
            yield busy or self.has_news

    def _load(self) -> None:
        with self.database.reading() as connection:
            query = fleets.select().filter_by(id=self.id, stamp=self.stamp)
            if (fleet := connection.execute(query).first()) is None:
                raise Superseded
            saved = history.read(connection, self.id, fleet.latest)
            self.fleet, self.model = fleet, history.restore(fleet, saved)
            self._number, self._position = (saved.number, saved.position) if saved else (0, 0)
            old, union = self.model, self.model.builds.union
            if union != old.recipe.layout:  # a new build has joined
                self.model, self._unsaved = history.build(fleet, old.recipe.moved_to(union)), True
                self.model.carry_over(old)
            self._read_turns(connection)
            self._recall(connection)

    def _recall(self, connection: sql.Connection) -> None:
        if self.model.recalls:
            self.model.recall(self._learned(connection, self.model.recalls))

    def _learned(
        self, connection: sql.Connection, transitions: int, after: int = 0
    ) -> Iterator[Batch]:
        """Yield the latest batches that have been learned, about so many transitions in all."""
        known = (batches.c.fleet == self.id) & batches.c.id.between(after + 1, self._position)
        first = _edge(connection, known, batches.c.transitions, transitions)
        kept = sql.select(*BATCH).where(known, batches.c.id >= first).order_by(batches.c.id)
        return (Batch(*row) for row in connection.execute(kept))

    def _read(self) -> list[Batch]:
        self.has_news = False  # before the query, so that no upload can slip between the two
        last = self.database.last_batch(self.id)
        if last <= self._position:
            return []
        with self.database.reading() as connection:
            which = {"fleet": self.id, "position": self._position, "last": last}
            gulp = [Batch(*row) for row in connection.execute(NEWER, which)]
        self.has_news |= len(gulp) == GULP
        return gulp

    def _is_behind(self) -> bool:
        later = (batches.c.fleet == self.id) & (batches.c.id > self._position)
        waiting = sql.select(batches.c.transitions).where(later).limit(COUNTED).subquery()
        totals = sql.select(sql.func.count(), sql.func.sum(waiting.c.transitions))
        with self.database.reading() as connection:
            count, transitions = connection.execute(totals).one()
        return count == COUNTED or (transitions or 0) > BEHIND

    @contextmanager
    def _changing(self) -> Iterator[tuple[sql.Connection, Row]]:
        """Lock the fleet, if it is still as this server left it and still this server's."""
        with self.database.writing() as connection:
            same = fleets.c.id == self.id, fleets.c.stamp == self.stamp, self._leases.mine
            if (fleet := history.locked(connection, *same)) is None:
                raise Superseded
            yield connection, fleet

    def _save(self) -> None:
        content = history.content(self.model, self._position)
        learned = (batches.c.fleet == self.id) & (batches.c.id <= self._position)
        last = self._position if self.fleet.mode == FEDERATED else 0  # once they are averaged
        if not last and self._unpruned > KEPT_BYTES / 16:
            with self.database.reading() as connection:
                last, self._unpruned = _edge(connection, learned, batches.c.size, KEPT_BYTES), 0
        with self._changing() as (connection, fleet):
            self._number, self._unsaved = history.save(connection, fleet, content), False
            self.stamp = history.change(connection, self.id, latest=self._number)
            tallies.note(connection, self.id, still_open=self._number)
            spent = batches.c.id <= last, batches.c.id.not_in(self.model.waiting)
            connection.execute(batches.delete().where(learned, *spent))

    def _read_turns(self, connection: sql.Connection) -> None:
        if self._turns_read != self.last_turn:
            self._turns_read, self._turns = self.last_turn, releases.read_turns(connection, self.id)
            self.model.left_out = comparison.dissenters(self._turns)

    def _review(self) -> bool:
        """Move the fleet's release on. Return whether that leaves more to review."""
        with self.database.reading() as connection:
            if (fleet := connection.execute(fleets.select().filter_by(id=self.id)).first()) is None:
                raise Superseded
            left_out = self.model.left_out
            self._read_turns(connection)
            if self.model.left_out != left_out and self.fleet.mode == SHARED:
                self._recall(connection)
            last = releases.latest_comparison(connection, self.id)
            active = releases.active_devices(connection, self.id)
        experience, limit = self.model.experience, comparison.reward_limit(self._turns)
        telling = comparison.telling(self._turns, limit)
        decided = releases.review(fleet, last, telling, active, experience, self._ask_logs)
        if self._unsaved and (decided.propose or decided.guard):
            self._save()
        if any(decided) or limit != fleet.reward_limit:
            with self._changing() as (connection, fleet):
                connection.execute(fleets.update().filter_by(id=self.id).values(reward_limit=limit))
                stamp = releases.apply(connection, fleet, last, decided)
                latest = connection.scalar(sql.select(fleets.c.latest).filter_by(id=self.id))
            if latest != fleet.latest:  # a file was promoted, and learning goes on from that
                raise Superseded
            self.stamp = stamp
        return bool(decided.propose or decided.outcome)

    def _ask_logs(self, running: Row, only_later: bool) -> tuple[comparison.Interval, float] | None:
        if self.fleet.mode == FEDERATED:
            return None
        with self.database.reading() as connection:
            numbers = running.candidate, running.control
            saved = [history.read(connection, self.id, number) for number in numbers]
            after = saved[0].position if saved[0] and only_later else 0
            kept = self._learned(connection, logs.LOGGED, after)
            records = self.model.replayed(sorted(kept, key=lambda batch: batch.device))
        # Each asking is another chance of a wrong verdict, so the logs must first have doubled.
        if not all(saved) or len(records) <= 2 * self._asked.get(running.id, 0) * only_later:
            return None
        self._asked = {running.id: len(records) * only_later}
        models = (history.restore(self.fleet, each) for each in saved)
        candidate, control = (model.recipe.labelled(model.policy()) for model in models)
        return logs.from_logs(
            self.model.recipe.layout, records, candidate, control, self.fleet.margin
        )


def _edge(
    connection: sql.Connection, which: sql.ColumnElement[bool], amount: sql.Column[int], limit: int
) -> int:
    """Return the newest batch at which `amount`, summed from the newest back, passes `limit`."""
    total = sql.func.sum(amount).over(order_by=batches.c.id.desc()).label("total")
    summed = sql.select(batches.c.id, total).where(which).subquery()
    return (
        connection.scalar(sql.select(sql.func.max(summed.c.id)).where(summed.c.total > limit)) or 0
    )


def _next_time(start: float, least: float) -> float:
    now = time.monotonic()
    return now + max(least, (now - start) / OVERHEAD)
