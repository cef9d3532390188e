"""The server's tables, in SQLite or PostgreSQL."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

from pocketrl.base.errors import PocketError, refuse_newer
from pocketrl.device.database import home

VERSION = 1
BUSY_SECONDS = 30

METADATA = sql.MetaData()


class Unavailable(PocketError):
    """The database cannot be used just now."""


def _table(name: str, *columns: Any) -> Table:
    """Return a table whose ids only ever rise, even after rows are deleted."""
    key = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(f"pocketrl_{name}", METADATA, key, *columns, sqlite_autoincrement=True)


def _owner(name: str, table: Table) -> Column[int]:
    return Column(name, sql.ForeignKey(table.c.id, ondelete="CASCADE"), nullable=False)


formats = _table("format", Column("version", Integer))
viewers = _table("viewers", Column("name", Text, unique=True), Column("token", Text, unique=True))
fleets = _table(
    "fleets",
    Column("name", Text, unique=True),
    Column("public_id", Text),
    Column("mode", Text),
    Column("planner", Text),
    Column("pretrained", Boolean),
    Column("epoch", Integer, default=0),  # rises when the model must be loaded anew
    Column("description", sql.JSON(none_as_null=True)),  # from the policy or the first device
    Column("origin", LargeBinary),  # the policy file
)
devices = _table(
    "devices",
    _owner("fleet", fleets),
    Column("name", Text),
    Column("token", Text, unique=True),  # its hash; null once revoked
    Column("seen", Double),
    Column("backlog", BigInteger, default=0),
    Column("transitions", BigInteger, default=0),
    Column("streams", sql.JSON, default=[]),  # [stream, highest number taken], oldest first
    sql.UniqueConstraint("fleet", "name"),
)
batches = _table(
    "batches",
    _owner("fleet", fleets),
    _owner("device", devices),
    Column("transitions", BigInteger),
    Column("reward", Double),
    Column("size", BigInteger),
    Column("data", LargeBinary),
    sql.Index("pocketrl_batches_of_fleet", "fleet", "id"),
    sql.Index("pocketrl_batches_of_device", "device"),
)
versions = _table(
    "versions",
    _owner("fleet", fleets),
    Column("number", Integer),
    Column("opened", Double),
    Column("saved", Double),
    Column("experience", BigInteger),
    Column("position", BigInteger),  # the last batch that it has learned from
    Column("note", Text, default=""),  # a version with a note is never overwritten
    Column("data", LargeBinary),
    sql.UniqueConstraint("fleet", "number"),
)


class Database:
    """`location` is an SQLite file, or a URL such as `postgresql://user@host/name`."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        url = _url(str(location or home() / "cloud.db"))
        is_sqlite = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if is_sqlite else url.render_as_string(hide_password=True)
        self.name = self.name if is_sqlite else self.name.partition("?")[0]
        self.is_sqlite = is_sqlite
        waits = {"timeout": BUSY_SECONDS} if is_sqlite else {"connect_timeout": 10}
        self.engine = sql.create_engine(url, connect_args=waits, hide_parameters=True)
        # One writer at a time: batches then become visible in the order of their ids.
        self._writing = threading.Lock()
        if is_sqlite:
            sql.event.listen(self.engine, "connect", _set_up_sqlite)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self.writing() as connection:
            tables = sql.inspect(connection).get_table_names()
            if formats.name in tables:
                version = connection.scalar(sql.select(formats.c.version))
            elif tables and self.is_sqlite:
                raise PocketError(f"{self.name} is another program's database, not a cloud's.")
            else:
                version = None
            if version is None:
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                formats.create(connection, checkfirst=True)
                METADATA.create_all(connection)
                connection.execute(formats.insert(), {"version": VERSION})
            else:
                refuse_newer(self.name, version, VERSION)

    def reading(self) -> AbstractContextManager[sql.Connection]:
        return self._connection()

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """One transaction, which is on disk when it ends."""
        with self._writing, self._connection() as connection, connection.begin():
            yield connection

    @contextmanager
    def _connection(self) -> Iterator[sql.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"Cannot use {self.name}: {cause}.") from error

    def scrub(self) -> None:
        """Leave no copy of deleted rows in SQLite's log."""
        if self.is_sqlite:
            with self._writing, self._connection() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()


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


def _set_up_sqlite(connection: Any, record: Any) -> None:
    for setting in (
        "synchronous = FULL",
        "fullfsync = ON",
        "foreign_keys = ON",
        "secure_delete = ON",
        f"journal_size_limit = {64 * 2**20}",
    ):
        connection.execute(f"PRAGMA {setting}")
