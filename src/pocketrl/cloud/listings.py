"""A database's fleets, devices and comparisons as rows, for the commands, metrics and pages."""

from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import func

from pocketrl.cloud.tables import comparisons, devices, fleets, versions
from pocketrl.cloud.tallies import COUNTED


class Device(NamedTuple):
    id: int
    name: str
    seen: float | None
    backlog: int
    transitions: int
    revoked: bool


def fleet_rows(connection: sql.Connection, *which: sql.ColumnElement[bool]) -> list[dict[str, Any]]:
    def total(amount: sql.ColumnElement[int], *only: sql.ColumnElement[bool]) -> sql.Label[int]:
        summed = sql.cast(func.coalesce(amount, 0), sql.BigInteger)
        return sql.select(summed).where(devices.c.fleet == fleets.c.id, *only).label(None)

    latest = versions.c.fleet == fleets.c.id, versions.c.number == fleets.c.latest
    experience = sql.select(versions.c.experience).where(*latest).scalar_subquery()
    query = sql.select(
        *fleets.c["id", "name", "mode", "description"],
        total(func.count(devices.c.token)).label("devices"),
        total(func.sum(COUNTED)).label("transitions"),
        total(func.sum(devices.c.backlog), devices.c.token.is_not(None)).label("backlog"),
        func.coalesce(fleets.c.promoted, fleets.c.latest, 0).label("version"),
        sql.case(
            (fleets.c.promoted.is_(None), "at once"), (fleets.c.held, "held"), else_="compared"
        ).label("releases"),
        func.coalesce(experience, 0).label("experience"),
    )
    rows = connection.execute(query.where(*which).order_by(fleets.c.name))
    return [row._asdict() for row in rows]


def device_rows(connection: sql.Connection, fleet: int) -> list[Device]:
    """Return a fleet's devices, in the order in which they were added."""
    query = sql.select(
        *devices.c["id", "name", "seen", "backlog"],
        COUNTED.label("transitions"),
        devices.c.token.is_(None).label("revoked"),
    )
    rows = connection.execute(query.where(devices.c.fleet == fleet).order_by(devices.c.id))
    return list(map(Device._make, rows.all()))


def comparison_rows(
    connection: sql.Connection, fleet: int, most: int | None = None, **which: object
) -> list[dict[str, Any]]:
    """Return a fleet's comparisons, newest first. A gain is [estimate, low, high], or None."""
    query = comparisons.select().filter_by(fleet=fleet, **which).order_by(comparisons.c.id.desc())
    designs = {None: "", True: "by turns", False: "groups"}
    return [
        {
            **{name: getattr(row, name) for name in ("candidate", "control", "started")},
            "design": designs[row.by_turns],
            "devices": row.given,
            **{name: getattr(row, name) for name in ("logs", "live", "margin")},
            "outcome": row.outcome or "undecided",
        }
        for row in connection.execute(query.limit(most))
    ]
