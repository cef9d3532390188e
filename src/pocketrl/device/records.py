"""Reads a store without its app, even while the agent runs: status, history and data."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import malformed
from pocketrl.device.database import Location, locate
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.store import Row, Store, unpack
from pocketrl.learning import LEARNERS
from pocketrl.learning.experience import everything_allowed
from pocketrl.learning.layout import MISSING, Layout
from pocketrl.policy import PocketError, Policy


class Records:
    """One consistent look at a store. Make one with `read`."""

    def __init__(self, store: Store, path: Path) -> None:
        self.store, self.path = store, path
        self.agent = store.note("agent")
        if self.agent is None:
            raise PocketError(f"{path} holds no agent yet.")
        self.layout = store.layout(store.execute("SELECT max(id) FROM layouts").fetchone()[0])
        self.interface = self.layout.interface

    def status(self) -> dict[str, Any]:
        store, progress = self.store, self.store.progress
        kept = store.execute("SELECT count(*) FROM experience").fetchone()[0]
        waiting = "SELECT count(*) FROM decisions WHERE deadline IS NOT NULL"
        latest, days = store.decision(progress.decisions), self.days()[-7:]
        files = self.path, self.path.with_name(f"{self.path.name}-wal")
        return {
            "name": self.agent["name"],
            "store": str(self.path),
            "bytes": sum(file.stat().st_size for file in files if file.exists()),
            "sensors": [field.name for field in self.interface.inputs.fields],
            "actions": list(self.interface.actions.names),
            "learner": (store.note("learner") or {"kind": "a fixed policy"})["kind"],
            "from_policy_file": store.note("origin") is not None,
            "decisions": progress.decisions,
            "last_decision": latest and _moment(latest.time),
            "waiting_for_reward": store.execute(waiting).fetchone()[0],
            "transitions": progress.transitions,
            "not_yet_learned": min(progress.transitions - progress.trained, kept),
            "recent_reward_a_day": sum(day[2] for day in days) / len(days) if days else None,
        }

    def days(self) -> list[tuple[str, int, float]]:
        """Return each day's date, decisions and reward."""
        query = "SELECT day, sum(decisions), sum(reward) FROM days GROUP BY day ORDER BY day"
        return self.store.execute(query).fetchall()

    def episodes(self) -> list[tuple[int, int, float]]:
        """Return each finished episode's number, decisions and return."""
        query = "SELECT * FROM episodes WHERE id < ? ORDER BY id"
        return self.store.execute(query, self.store.progress.episode).fetchall()

    def decisions(self) -> tuple[list[str], Iterator[list[Any]]]:
        """Return a header, and a row for every decision that is kept."""
        ids = [id for (id,) in self.store.execute("SELECT id FROM layouts ORDER BY id DESC")]
        names = {id: _column_names(self.store.layout(id)) for id in ids}
        sensors = list(dict.fromkeys(name for id in ids for name in names[id] if name))
        before = ["id", "time", "episode", "action", "source", "reward", "outcome"]
        after = ["probability", "allowed", "version", "release", "simulated"]

        def cells(row: Row) -> list[Any]:
            layout = self.store.layout(row.layout)
            parts = [part for part in (row.given, row.earned) if part is not None]
            readings = dict(zip(names[row.layout], _readings(layout, row), strict=True))
            action, allowed = _decided(layout, row)
            return [
                row.id,
                _moment(row.time),
                row.episode,
                action,
                row.source,
                sum(parts) if parts and row.deadline is None else None,
                row.outcome or "open",
                *map(readings.get, sensors),
                row.probability or None,
                allowed,
                row.version,
                row.release,
                int(row.simulated),
            ]

        own = [f"sensor.{name}" if name in before + after else name for name in sensors]
        return before + own + after, map(cells, self.rows())

    def rows(self) -> Iterator[Row]:
        return (Row(*row) for row in self.store.execute("SELECT * FROM decisions ORDER BY id"))

    def policy(self) -> Policy:
        learner = self.store.note("learner") or {"kind": None, "layout": {}}
        if learner["kind"] not in (*LEARNERS, None):
            raise PocketError(
                f"This agent learns with its app's own {learner['kind']}. Save a policy from the "
                "app instead: agent.policy().save(FILE)"
            )
        state = LearnerState(self.store, self.layout, learner["kind"], learner["layout"], seed=0)
        own = state.stored_policy()
        if not self.store.note("release"):
            return own
        from pocketrl.device.link.following import Following  # HTTP and TLS are slow to import

        acting = Following(state).acting(deciding=False)
        return acting.policy(masked=self.store.progress.masked) if acting else own


@contextmanager
def read(agent: Location) -> Iterator[Records]:
    """Open the records of an agent that is given by its name or its store's file."""
    path = locate(agent)
    with (
        malformed(f"{path} is damaged"),  # SQLite keeps no checksum of what a row holds
        closing(Store(path, write=False)) as store,
        store.transaction(),
    ):
        yield Records(store, path)


def _column_names(layout: Layout) -> list[str]:
    """Name each raw column, but for the flags of missing readings, which are left empty."""
    return [
        "" if field.name.endswith(MISSING) else field.name + f".{k}" * (field.size > 1)
        for field in layout.interface.inputs.fields
        for k in range(field.size)
    ]


def _readings(layout: Layout, row: Row) -> list[Any]:
    pairs = list(zip(layout.interface.inputs.columns, unpack(row.state), strict=True))
    flags = (field.name for field, x in pairs if x and field.name.endswith(MISSING))
    missing = tuple(name.removesuffix(MISSING) + "." for name in flags)

    def shown(name: str, x: float) -> Any:
        if f"{name}.".startswith(missing):
            return None
        return layout.labels[name][int(x)] if name in layout.labels else x

    return [shown(field.name, x) for field, x in pairs]


def _decided(layout: Layout, row: Row) -> tuple[Any, str | None]:
    """Return the action, and as JSON the allowed set unless that held everything."""
    actions, everything = layout.interface.actions, everything_allowed(layout.interface)
    legal = np.frombuffer(row.legal or everything.tobytes(), everything.dtype)
    limited = (legal != everything.ravel()).any()
    if actions.kind == "continuous":
        amounts = dict(zip(actions.names, row.chosen.tolist(), strict=True))
        action = json.dumps(amounts) if len(amounts) > 1 else row.chosen.item()
        return action, json.dumps(legal.reshape(2, -1).T.tolist()) if limited else None
    names = np.compress(legal, actions.names).tolist() if actions.names else []
    return row.label, row.offer or (json.dumps(names) if limited else None)


def _moment(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
