"""Reads a store without its app, even while the agent runs: status, history and data."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from pocketrl.device.database import Location, locate
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.store import Row, Store, unpack
from pocketrl.learning import LEARNERS
from pocketrl.policy import Interface, PocketError, Policy


class Records:
    """One consistent look at a store. Make one with `read`."""

    def __init__(self, store: Store, path: Path) -> None:
        self.store, self.path = store, path
        self.agent = store.note("agent")
        if self.agent is None:
            raise PocketError(f"{path} holds no agent yet.")
        self.interface = Interface.from_dict(self.agent["interface"])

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
        fields = self.interface.inputs.fields
        columns = [
            (field.name + (f".{k}" if field.size > 1 else ""), self.agent["labels"].get(field.name))
            for field in fields
            for k in range(field.size)
        ]

        def cells(row: Row) -> list[Any]:
            parts = [part for part in (row.given, row.earned) if part is not None]
            pairs = zip(columns, unpack(row.state), strict=True)
            return [
                row.id,
                _moment(row.time),
                row.episode,
                self.interface.actions.names[row.action],
                row.source,
                sum(parts) if parts and row.deadline is None else None,
                row.outcome or "open",
                *(labels[int(x)] if labels else x for (_, labels), x in pairs),
            ]

        header = ["id", "time", "episode", "action", "source", "reward", "outcome"]
        header += [f"sensor.{name}" if name in header else name for name, _ in columns]
        rows = self.store.execute("SELECT * FROM decisions ORDER BY id")
        return header, (cells(Row(*row)) for row in rows)

    def policy(self) -> Policy:
        learner = self.store.note("learner") or {"kind": None, "layout": {}}
        if learner["kind"] not in (*LEARNERS, None):
            raise PocketError(
                f"This agent learns with its app's own {learner['kind']}. Save a policy from the "
                "app instead: agent.policy().save(FILE)"
            )
        learner_state = LearnerState(
            self.store, self.interface, learner["kind"], learner["layout"], seed=0
        )
        learner_state.ready()
        return learner_state.policy()


@contextmanager
def read(agent: Location) -> Iterator[Records]:
    """Open the records of an agent that is given by its name or its store's file."""
    path = locate(agent)
    with closing(Store(path, write=False)) as store, store.transaction():
        yield Records(store, path)


def _moment(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
