"""Opens a log: an agent's store, or a file of readings, actions and rewards."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np

from pocketrl.device import records
from pocketrl.device.database import Location, agent_names
from pocketrl.device.log_files import read_log_file
from pocketrl.device.store import Row
from pocketrl.learning.experience import blank
from pocketrl.learning.log import Log
from pocketrl.policy import Policy

FILES = (".csv", ".tsv", ".jsonl", ".ndjson")


def is_log(name: str) -> bool:
    """Whether a name is an agent's, a store's or a log file's. A table of dew's jobs is not."""
    path = Path(name).expanduser()
    if path.suffix.lower() == ".csv" and path.is_file():
        with path.open("rb") as file:
            start = file.read(8192).lower()
        return b"reward" in start or not (b"arrival" in start or b"ops" in start)
    return path.suffix.lower() in (*FILES, ".db", ".old", ".sqlite") or name in agent_names()


def open_log(source: Location, like: Policy | None = None) -> Log:
    """Return a log in its own layout. A file's columns are understood as `like` names them."""
    path = Path(source).expanduser()
    if path.suffix.lower() in FILES:
        return read_log_file(path, like)
    with records.read(source) as found:
        rows, store = _settled(list(found.rows())), found.store
        parts, offers = [blank(found.interface, 0)], []
        for layout, group in groupby(rows, lambda row: row.layout):
            view, own = store.translation(layout, found.layout), list(group)
            parts.append(view.transitions(np.concatenate([store.record_of(row) for row in own])))
            offers += [view.state(_offered(row)) for row in own if row.offer]
        return Log(found.layout, np.concatenate(parts), offers)


def _settled(rows: list[Row]) -> list[Row]:
    """Leave out what is unfinished, and made-up decisions where there are real ones.

    Where silence stands for a reward, the latest decisions that are finished are only those that
    were answered, so the log ends before the first that still waits.
    """
    rows = [row for row in rows if not row.simulated] or rows
    if any(row.waited for row in rows):
        first_waiting = min((row.id for row in rows if row.deadline is not None), default=2**63)
        rows = [row for row in rows if row.id < first_waiting]
    return [row for row in rows if row.next_state and row.deadline is None]


def _offered(row: Row) -> np.ndarray:
    items = np.array([readings for _, readings in json.loads(row.offer or "[]")])
    user = np.frombuffer(row.state, "<f8")[: -items.shape[1]]
    return np.hstack([np.tile(user, (len(items), 1)), items])
