"""An agent's whole life as tables: decisions, experience, what it has learned, and its history.

A decision is *open* until the next observation shows what it led to, and *waiting* until its reward
comes or its deadline passes. When it is neither, it becomes one row of experience.
"""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pocketrl.device.database import Database, Location
from pocketrl.learning import Transitions, transition_dtype
from pocketrl.learning.experience import RECORD_VERSION, blank, everything_allowed
from pocketrl.learning.layout import Layout, Translation

MAX_WAITING = 100_000  # decisions after which one that still waits gets the default
KEPT_DAYS, KEPT_EPISODES = 3660, 10_000


class Row(NamedTuple):
    """One row of `decisions`. States are raw readings, as little-endian doubles."""

    id: int
    time: float
    day: str
    episode: int
    state: bytes
    action: Any  # an index, or the numbers of ranges as doubles
    source: str  # best, explored or rule
    deadline: float | None = None  # on the scale of `Progress.age`; set only while it waits
    given: float | None = None  # by the app
    earned: float | None = None  # from the reward functions, and the default if none was given
    next_state: bytes | None = None
    next_legal: bytes | None = None
    outcome: str | None = None  # step, ended, cut, gap or failed; None while it is open
    layout: int = 1  # in which the states and the action are given
    label: str = ""  # the action's name
    legal: bytes | None = None
    probability: float = 0.0
    version: int = 0
    release: int = 0
    simulated: bool = False
    waited: float = 0.0
    offer: str | None = None  # JSON: the id and the readings of each allowed item

    @property
    def chosen(self) -> Any:
        return np.array(unpack(self.action)) if isinstance(self.action, bytes) else self.action

    @property
    def item(self) -> Any:
        """The chosen item's id. It was hashable, so what JSON gives as a list was a tuple."""
        return _hashable(json.loads(self.offer or "[]")[self.action][0])


class Progress:
    """The counters that every transaction carries forward."""

    def __init__(self, **saved: Any) -> None:
        self.decisions = 0  # also the id of the latest
        self.transitions = 0  # likewise
        self.trained = 0  # the last transition that the learner has been shown
        self.episode = 1
        self.open = False  # whether the latest decision is
        self.time: float | None = None  # the clock, when last seen
        self.age = 0.0  # seconds lived; unlike the clock, it never goes back
        self.leap: float | None = None  # a reading far ahead of that, until the next bears it out
        self.ahead: float | None = None  # the clock less `age`, from before the clock went back
        self.version = 0  # counts the changes of what has been learned
        self.masked = False  # whether any named action was ever forbidden
        self.intervals: list[float] = []  # between the latest decisions
        self.simulated_until: float | None = None
        self.real = False  # whether any decision was made outside a simulation
        vars(self).update(saved)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def day_of(now: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(now))


def pack(numbers: Any) -> bytes:
    return np.array(numbers, "<f8").tobytes()


def unpack(data: bytes) -> list[float]:
    return np.frombuffer(data, "<f8").tolist()


class Store:
    """Every method but `close` runs inside `transaction`, where `progress` is current."""

    def __init__(self, location: Location, *, write: bool = True) -> None:
        self.database = Database(location, write=write)
        if not write:
            self.database.read_as_latest()
        self._layouts: dict[int, Layout] = {}
        self._translations: dict[int, Translation] = {}
        self.execute, self.close = self.database.execute, self.database.close
        self.progress, self._writes = Progress(), write

    @contextmanager
    def transaction(self) -> Iterator[Progress]:
        with self.database.transaction():
            (before,) = self.execute("SELECT json FROM progress").fetchone() or ("{}",)
            self.progress = progress = Progress(**json.loads(before))
            yield progress
            if self._writes and (after := json.dumps(vars(progress))) != before:
                self.execute("REPLACE INTO progress VALUES (1, ?)", after)

    def note(self, name: str) -> Any:
        found = self.execute("SELECT json FROM notes WHERE name = ?", name).fetchone()
        return found and json.loads(found[0])

    def set_note(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO notes VALUES (?, ?)", name, json.dumps(value))

    def layout(self, id: int) -> Layout:
        if id not in self._layouts:
            (text,) = self.execute("SELECT json FROM layouts WHERE id = ?", id).fetchone()
            self._layouts[id] = Layout.from_dict(json.loads(text))
        return self._layouts[id]

    def everything_allowed(self, layout: int) -> bytes:
        return everything_allowed(self.layout(layout).interface).tobytes()

    def translation(self, layout: int, target: Layout) -> Translation:
        known = self._translations.get(layout)
        if known is None or known.target is not target:
            known = self._translations[layout] = Translation(self.layout(layout), target)
        return known

    def decision(self, id: int) -> Row | None:
        found = self.execute("SELECT * FROM decisions WHERE id = ?", id).fetchone()
        return found and Row(*found)

    def due(self) -> list[Row]:
        """Return the decisions that have waited long enough, or behind too many others."""
        progress = self.progress
        query = "SELECT * FROM decisions WHERE deadline < ? ORDER BY deadline"
        rows = [Row(*found) for found in self.execute(query, progress.age)]
        oldest = progress.decisions > MAX_WAITING and self.decision(
            progress.decisions - MAX_WAITING
        )
        return [*rows, oldest] if oldest and oldest.deadline and oldest not in rows else rows

    def is_due(self, now: float) -> bool:
        """Whether any wait is over by `now`. Asking writes nothing."""
        age = self.progress.age + max(now - (self.progress.time or now), 0)
        return bool(
            self.execute("SELECT 1 FROM decisions WHERE deadline < ? LIMIT 1", age).fetchone()
        )

    def add_decision(self, row: Row, capacity: int) -> None:
        self.put(row)
        self.execute("DELETE FROM decisions WHERE id = ? AND deadline IS NULL", row.id - capacity)
        count = "SET decisions = decisions + 1 WHERE"
        day = row.day, row.label
        if not self.execute(f"UPDATE days {count} day = ? AND action = ?", *day).rowcount:
            self.execute("INSERT INTO days VALUES (?, ?, 1, 0)", *day)
            self.execute(
                "DELETE FROM days WHERE day < "
                "(SELECT DISTINCT day FROM days ORDER BY day DESC LIMIT 1 OFFSET ?)",
                KEPT_DAYS,
            )
        if not self.execute(f"UPDATE episodes {count} id = ?", row.episode).rowcount:
            self.execute("INSERT INTO episodes VALUES (?, 1, 0)", row.episode)
            self.execute("DELETE FROM episodes WHERE id <= ?", row.episode - KEPT_EPISODES)

    def put(self, row: Row) -> None:
        self.execute(f"REPLACE INTO decisions VALUES ({', '.join('?' * len(row))})", *row)

    def credit(self, row: Row, reward: float) -> None:
        """Add a reward to the history of the day and the episode of its decision."""
        add = "SET reward = reward + ? WHERE"
        self.execute(f"UPDATE days {add} day = ? AND action = ?", reward, row.day, row.label)
        self.execute(f"UPDATE episodes {add} id = ?", reward, row.episode)

    def taken(self, day: str, action: str) -> int:
        query = "SELECT total(decisions) FROM days WHERE day = ? AND action = ?"
        return int(self.execute(query, day, action).fetchone()[0])

    def record_of(self, row: Row) -> Transitions:
        """Return a decision that is complete as one record, in the decision's own layout."""
        dtype = transition_dtype(self.layout(row.layout).interface)
        allowed = dtype["legal"]
        legal, next_legal = (
            np.frombuffer(data or self.everything_allowed(row.layout), allowed)[0]
            for data in (row.legal, row.next_legal)
        )
        fields = {
            **row._asdict(),
            "state": unpack(row.state),
            "action": row.chosen,
            "reward": (row.given or 0) + (row.earned or 0),
            "next_state": unpack(row.next_state or row.state),
            "legal": legal,
            "next_legal": next_legal,
            "taught": row.source == "rule",
            **{outcome: row.outcome == outcome for outcome in ("ended", "cut", "gap")},
            "partial": False,
        }
        return np.array([tuple(fields[name] for name in dtype.names or ())], dtype)

    def add_experience(self, row: Row, capacity: int) -> None:
        self.progress.transitions += 1
        latest, data = self.progress.transitions, self.record_of(row).tobytes()
        values = latest, data, row.layout, RECORD_VERSION
        self.execute("INSERT INTO experience VALUES (?, ?, ?, ?)", *values)
        self.execute("DELETE FROM experience WHERE id <= ?", latest - capacity)

    def experience(self, after: int, layout: Layout, until: int = 2**62) -> Transitions:
        """Return the transitions that are still kept and came after number `after`."""
        return self.numbered_experience(after, layout, until)[1]

    def numbered_experience(
        self, after: int, layout: Layout, until: int = 2**62
    ) -> tuple[np.ndarray, Transitions]:
        """Return their numbers too. Those whose action `layout` lacks are left out."""
        query = "SELECT * FROM experience WHERE id > ? AND id <= ? ORDER BY id"
        numbers, parts = [np.zeros(0, int)], [blank(layout.interface, 0)]
        for (id, version), rows in groupby(self.execute(query, after, until), itemgetter(2, 3)):
            translation, own, data = self.translation(id, layout), [], bytearray()
            for number, transition, *_ in rows:
                own.append(number)
                data += transition
            records = np.frombuffer(data, transition_dtype(translation.source.interface, version))
            numbers.append(np.array(own)[translation.kept(records)])
            parts.append(translation.transitions(records))
            if version == 1:
                parts[-1]["simulated"] = numbers[-1] <= (self.note("simulated through") or 0)
        return np.concatenate(numbers), np.concatenate(parts)

    def trim(self, capacity: int) -> None:
        """Drop the decisions that a smaller capacity no longer holds."""
        oldest = self.progress.decisions - capacity
        self.execute("DELETE FROM decisions WHERE id <= ? AND deadline IS NULL", oldest)

    def arrays(self, group: str) -> dict[str, np.ndarray]:
        rows = self.execute("SELECT * FROM arrays WHERE name GLOB ?", f"{group}/*")
        return {
            name.partition("/")[2]: np.frombuffer(data, dtype).reshape(json.loads(shape)).copy()
            for name, dtype, shape, data in rows
        }

    def set_arrays(self, group: str, arrays: Mapping[str, np.ndarray]) -> bool:
        """Replace a group of arrays, writing only those that differ. Return whether any did."""
        query = "SELECT * FROM arrays WHERE name GLOB ?"
        old = {row[0]: row for row in self.execute(query, f"{group}/*")}
        changed = False
        for name, array in arrays.items():
            row = f"{group}/{name}", array.dtype.str, json.dumps(array.shape), array.tobytes()
            if old.pop(row[0], None) != row:
                self.execute("REPLACE INTO arrays VALUES (?, ?, ?, ?)", *row)
                changed |= array.size > 1  # a lone number is a counter
        self.database.execute_many("DELETE FROM arrays WHERE name = ?", ([name] for name in old))
        return changed or bool(old)
