"""Opening the server's database, in SQLite or PostgreSQL, and its transactions."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import locket
import sqlalchemy as sql
from sqlalchemy.engine.interfaces import DBAPIConnection

from pocketrl.base.errors import PocketError, refuse_newer
from pocketrl.cloud.tables import METADATA, VERSION, batches, devices, formats
from pocketrl.device.database import home

BUSY_SECONDS = 30
STALLED_SECONDS = 5  # after which PostgreSQL drops a silent server's transaction, and its locks
# PostgreSQL's advisory locks have two keys. The second is a fleet's id, or 0 for the tables.
LOCKS = 0x706B726C  # "pkrl"
SQLITE_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "foreign_keys = ON",
    "secure_delete = ON",
    f"journal_size_limit = {64 * 2**20}",
)


class Unavailable(PocketError):
    """The database cannot be used just now."""


class Database:
    """`location` is an SQLite file, or a URL such as `postgresql://user@host/name`."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        url = _url(str(location or home() / "cloud.db"))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        shown = url.render_as_string(hide_password=True).partition("?")[0]
        self.name = str(url.database) if self.is_sqlite else shown
        self._held = ExitStack()
        # SQLite has one writer at a time, and threads that wait in its busy handler wake late.
        self._writing = threading.Lock() if self.is_sqlite else nullcontext()
        waits = (
            {"timeout": BUSY_SECONDS}
            if self.is_sqlite
            else {"connect_timeout": 10, "client_encoding": "utf8", "tcp_user_timeout": 10_000}
        )
        make = partial(sql.create_engine, url, connect_args=waits, hide_parameters=True)
        self.engine = make()
        # Lone statements spare PostgreSQL a BEGIN and a ROLLBACK, on connections of their own.
        self._lone = self.engine if self.is_sqlite else make(isolation_level="AUTOCOMMIT")
        for engine in {self.engine, self._lone}:
            sql.event.listen(engine, "connect", self._set_up)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _set_up(self, connection: DBAPIConnection, record: object) -> None:
        cursor = connection.cursor()
        if self.is_sqlite:
            for setting in SQLITE_SETTINGS:
                cursor.execute(f"PRAGMA {setting}")
        else:
            cursor.execute(f"SET idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'")
            connection.commit()

    def _prepare(self) -> None:
        with self.reading() as connection:
            if self._version(connection) == VERSION:
                return
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.writing() as connection:
            if not self.is_sqlite:  # several servers may be starting, and a migration takes a while
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(LOCKS, 0)))
            version = self._version(connection)
            if version is None:
                METADATA.create_all(connection)
                connection.execute(formats.insert(), {"version": VERSION})
            elif version < VERSION:
                from pocketrl.cloud import migrations  # Alembic is slow to import

                migrations.upgrade(connection, version)
                connection.execute(formats.update().values(version=VERSION))
        self.scrub()

    def _version(self, connection: sql.Connection) -> int | None:
        """Refuse a database that cannot be used. Return its format's version, if it has tables."""
        if not self.is_sqlite:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding != "UTF8":
                raise PocketError(
                    f"{self.name} has the encoding {encoding}, and names need UTF8. Make a "
                    "database with: createdb --encoding UTF8 --template template0 NAME"
                )
        names = sql.inspect(connection).get_table_names()
        if formats.name not in names:
            if names and self.is_sqlite:
                raise PocketError(f"{self.name} is another program's database, not a cloud's.")
            return None
        version = connection.scalar(sql.select(formats.c.version))
        refuse_newer(self.name, version or VERSION, VERSION)
        return version

    def claim(self) -> None:
        """Become an SQLite file's only server, until `close` or the end of the process."""
        if self.is_sqlite:
            try:
                self._held.enter_context(locket.lock_file(f"{self.name}-lock", timeout=0))
            except locket.LockError:
                raise PocketError(
                    f"Another server is running on {self.name}, and an SQLite file takes only "
                    "one. Stop that one, or run both on PostgreSQL."
                ) from None

    def reading(self) -> AbstractContextManager[sql.Connection]:
        """A connection on which each statement stands alone."""
        return self._connection(self._lone)

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """One transaction, which is on disk when it ends."""
        with self._writing, self._connection(self.engine) as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _connection(self, engine: sql.Engine) -> Iterator[sql.Connection]:
        try:
            with engine.connect() as connection:
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"Cannot use {self.name}: {cause}.") from error

    def add_batch(self, values: Mapping[str, object]) -> int | None:
        """Store a batch together with its device's new `TALLIES`, and return the batch's id.

        Nothing changes if the device was revoked, or no longer has the transitions that it `had`.
        """
        if not self.is_sqlite:  # one statement, since each costs a server far more than its work
            with self.reading() as connection:
                return connection.scalar(TALLY_AND_ADD, values)
        with self.writing() as connection:
            if connection.execute(TALLY, values).rowcount:
                return connection.execute(ADD, values).lastrowid
        return None

    def last_batch(self, fleet: int) -> int:
        """Return the id of a fleet's latest batch, below which no other can still appear.

        PostgreSQL hands out ids in one order and commits in another, so this waits for the uploads
        that are under way.
        """
        with self._connection(self.engine) as connection:
            if not self.is_sqlite:
                connection.execute(WHOLE_LOCK, {"fleet": fleet})
            return connection.scalar(LAST_BATCH, {"fleet": fleet}) or 0

    def scrub(self) -> None:
        """Leave no copy of deleted rows in SQLite's log."""
        if self.is_sqlite:
            with self._writing, self._connection(self.engine) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()
        self._lone.dispose()
        self._held.close()


def _given(column: sql.Column[Any], prefix: str) -> sql.ColumnElement[Any]:
    return sql.bindparam(f"{prefix}_{column.name}", type_=column.type)


BATCH = {column.name: _given(column, "batch") for column in batches.c if column.name != "id"}
TALLIES = devices.c["streams", "transitions", "backlog", "first_batch", "unfinished"]
ADD = batches.insert().values(BATCH)
TALLY = (
    devices.update()
    .where(devices.c.id == BATCH["device"], devices.c.token.is_not(None))
    .where(devices.c.transitions == sql.bindparam("had"))
    .values({column.name: _given(column, "device") for column in TALLIES})
)
# The shared lock is taken before the batch gets its id, and keeps `last_batch` waiting.
_SHARE = sql.func.pg_advisory_xact_lock_shared(LOCKS, sql.cast(BATCH["fleet"], sql.Integer))
_TALLIED = TALLY.where(_SHARE.is_not(None)).returning(devices.c.id).cte()
TALLY_AND_ADD = (
    batches.insert()
    .from_select(list(BATCH), sql.select(*BATCH.values()).select_from(_TALLIED))
    .returning(batches.c.id)
)
_FLEET = sql.bindparam("fleet", type_=sql.Integer)
WHOLE_LOCK = sql.select(sql.func.pg_advisory_xact_lock(LOCKS, _FLEET))
LAST_BATCH = sql.select(sql.func.max(batches.c.id)).where(batches.c.fleet == _FLEET)


def _url(location: str) -> sql.URL:
    if "://" in location:
        try:
            url = sql.make_url(location)
        except (sql.exc.ArgumentError, ValueError):
            raise PocketError("Cannot read the database's URL. Check its host and port.") from None
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() != "sqlite" or not url.database:
            raise PocketError("The database must be a file, or a postgresql://user@host/name URL.")
        location = url.database
    path = Path(location).expanduser().resolve()
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
    return sql.URL.create("sqlite", database=str(path))
