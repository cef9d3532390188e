"""An agent's SQLite file: where it lives, who may hold it, and its transactions."""

import os
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from pocketrl.base.errors import PocketError, refuse_newer
from pocketrl.device.schema import STEPS

Location = str | os.PathLike[str]

MEMORY = ":memory:"
APPLICATION_ID = 0x706B726C  # "pkrl"
LOCK_SECONDS = 2.0  # so that a short background slot waits for another instead of failing
PAGE_BYTES = 1024  # a decision touches half a dozen pages, so small ones mean less to write
WAL_PAGES = 512
NAME = re.compile(r"\w[\w .-]{0,99}")


def home() -> Path:
    """Return the folder of the agents, clients and server that name no file of their own."""
    default = "~/Library/pocketrl" if sys.platform == "ios" else "~/.pocketrl"
    return Path(os.environ.get("POCKETRL_HOME") or default).expanduser()


def agents_folder() -> Path:
    return home() / "agents"


def agent_names() -> list[str]:
    return sorted(path.stem for path in agents_folder().glob("*.db"))


def default_path(name: str) -> Path:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise PocketError(
            f"{name!r} cannot name an agent. Use up to 100 letters, digits, spaces, dots or dashes."
        )
    return agents_folder() / f"{name}.db"


def locate(agent: Location, *, or_archives: bool = False) -> Path:
    """Return the store of an agent that is given by its name or its file.

    It exists, unless `or_archives` and only its archives are left.
    """
    named = default_path(str(agent)) if NAME.fullmatch(str(agent)) else None
    for path in (named, Path(agent).expanduser()):
        if path and (path.is_file() or (or_archives and _files_of(path))):
            return path
    names = ", ".join(agent_names()) or "none"
    raise PocketError(
        f"{agent} is neither a store nor an agent in {agents_folder()} (which has: {names})."
    )


class Database:
    """One connection. A writer holds the agent's lock until it closes or its process dies."""

    def __init__(self, location: Location, *, write: bool = False) -> None:
        """Open a file, and bring it up to date if it is to be written."""
        self.path = None if location == MEMORY else Path(location).expanduser().resolve()
        self.name = str(self.path or "The store")
        self._lock: sqlite3.Connection | None = None
        self._connection: sqlite3.Connection | None = None
        self._begin, self._depth = "BEGIN IMMEDIATE" if write else "BEGIN", 0
        try:
            with self._explained():
                self._open(write)
        except BaseException:
            self.close()
            raise

    def _open(self, write: bool) -> None:
        if self.path and write:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create_private(self.path)
        self._connection = _connect(self.path or MEMORY)
        self._check()  # before anything is changed, or even made beside it
        if not write:
            return
        if self.path:
            self._lock = _take_lock(self.path)
            self.path.chmod(0o600)
        for setting in (
            f"page_size = {PAGE_BYTES}",
            "journal_mode = WAL",
            "synchronous = FULL",
            "fullfsync = ON",  # without it, macOS and iOS leave data in the drive's cache
            "secure_delete = FAST",
            f"wal_autocheckpoint = {WAL_PAGES}",
            f"journal_size_limit = {4 * PAGE_BYTES * WAL_PAGES}",
        ):
            self.execute(f"PRAGMA {setting}")
        self._migrate()

    def _check(self) -> int:
        """Refuse what is not ours or is too new; return its version, which is 0 while empty."""
        application, version, tables = self.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise PocketError(f"{self.name} is another program's database, not an agent's store.")
        refuse_newer(self.name, version or len(STEPS), len(STEPS))  # a new file has none yet
        return max(version, 1) if tables else 0

    def _migrate(self) -> None:
        if steps := STEPS[self._check() :]:
            with self.transaction():
                for statement in chain(*steps):
                    self.execute(statement)
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {len(STEPS)}")

    def read_as_latest(self) -> None:
        """Read an older file through a copy in memory, since its app may still be running."""
        with self._explained():
            if self._connection and self._check() < len(STEPS):
                with closing(self._connection) as file:
                    self._connection = _connect(MEMORY)
                    file.backup(self._connection)
                self._migrate()

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        if self._connection is None:
            raise PocketError(f"This agent was closed, or opened again elsewhere ({self.name}).")
        return self._connection.execute(statement, values)

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.execute("").executemany(statement, rows)

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """Make all changes or none. They are on disk when the outermost one ends."""
        nested = self._depth > 0
        with self._explained():
            self.execute("SAVEPOINT inner" if nested else self._begin)
            self._depth += 1
            done = False
            try:
                yield
                if keep:
                    self.execute("RELEASE inner" if nested else "COMMIT")
                    done = True
            finally:
                self._depth -= 1
                if not done and self._connection and self._connection.in_transaction:
                    for undo in ("ROLLBACK TO inner", "RELEASE inner") if nested else ("ROLLBACK",):
                        self.execute(undo)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                advice = "It is damaged or not an agent's store. Move it away to start anew."
            elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                advice = (
                    "The disk may be full: free some space. All that was stored before is safe."
                )
            else:
                advice = "Check that it is a file that you may write, in a folder that you may too."
            raise PocketError(f"Cannot use {self.name}: {error}. {advice}") from error
        except OSError as error:
            if self._connection:
                raise
            raise PocketError(f"Cannot make {self.name}: {error.strerror}.") from error

    def close(self) -> None:
        for connection in (self._connection, self._lock):
            if connection:
                connection.close()
        self._connection = self._lock = None


def archive(agent: Location) -> Path:
    """Move an agent's store aside, so that it starts anew; return where its data now is."""
    path = locate(agent).resolve()
    with _held(path) as database:
        with database.transaction():
            database.execute("SELECT 1 FROM sqlite_master")
        database.execute("PRAGMA journal_mode = DELETE")  # folds the log into the one file
        database.close()
        stamp = time.strftime("%Y%m%d-%H%M%S")
        names = (path.with_name(f"{path.name}.{stamp}-{k}.old") for k in range(1, 10**6))
        return path.rename(next(name for name in names if not name.exists()))


def erase(agent: Location) -> list[Path]:
    """Delete an agent's store and its archives; return the stores that were deleted."""
    path = locate(agent, or_archives=True).resolve()
    with _held(path) if path.is_file() else nullcontext() as database:
        if database:
            database.close()
        files = _files_of(path)
        for file in reversed(files):
            file.unlink()
    return [file for file in files if not file.name.endswith(("-wal", "-shm"))]


def _files_of(path: Path) -> list[Path]:
    """Return a store's file, its archives, and their logs."""
    own = re.compile(re.escape(path.name) + r"(\.\d{8}-\d{6}-\d+\.old)?(-wal|-shm)?")
    found = (each for each in path.parent.glob("*") if own.fullmatch(each.name))
    return sorted(filter(Path.is_file, found))


@contextmanager
def _held(path: Path) -> Iterator[Database]:
    with closing(Database(path)) as database, closing(_take_lock(path)), database._explained():
        yield database
    _lock_path(path).unlink(missing_ok=True)


def _connect(path: Location) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
    )


def _create_private(path: Path) -> None:
    # Opening and closing a file that exists would drop this process's SQLite locks on it.
    if not path.exists():
        path.touch(0o600)


def _lock_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-lock")


def _take_lock(path: Path) -> sqlite3.Connection:
    """Hold an empty database exclusively: a lock that works on every system and dies with us."""
    _create_private(_lock_path(path))
    lock = _connect(_lock_path(path))
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise PocketError(
            f"{path} is in use by an agent that is still running. Stop or close that one first, "
            "or give this one another name."
        ) from None
    return lock
