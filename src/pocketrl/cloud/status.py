"""What there is to know about fleets and devices, and the page that shows it."""

import functools
import time
from collections import defaultdict
from typing import Any, NamedTuple

import jinja2
import sqlalchemy as sql
from sqlalchemy import func

from pocketrl.cloud.database import Database
from pocketrl.cloud.tables import batches, comparisons, devices, fleets, versions

LISTED = 200  # devices of one fleet on the page
COMPARED = 5  # of its latest comparisons
POINTS = 40
UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


class Curve(NamedTuple):
    """Reward for each step against steps so far. `points` lie in a square from 0 to 100."""

    points: str
    low: float
    high: float
    latest: float
    steps: int


def fleet_rows(connection: sql.Connection) -> list[dict[str, Any]]:
    def total(amount: Any) -> Any:
        summed = sql.cast(func.coalesce(amount, 0), sql.BigInteger)
        return sql.select(summed).where(devices.c.fleet == fleets.c.id).scalar_subquery()

    def latest(column: Any) -> Any:
        query = sql.select(column).where(versions.c.fleet == fleets.c.id)
        return func.coalesce(query.where(versions.c.number == fleets.c.latest).scalar_subquery(), 0)

    query = sql.select(
        *fleets.c["id", "name", "mode", "description"],
        total(func.count(devices.c.token)).label("devices"),
        total(func.sum(devices.c.transitions)).label("transitions"),
        total(func.sum(devices.c.backlog)).label("backlog"),
        func.coalesce(fleets.c.promoted, fleets.c.latest, 0).label("version"),
        sql.case(
            (fleets.c.held, "held"), (fleets.c.promoted.is_(None), "at once"), else_="compared"
        ).label("releases"),
        latest(versions.c.experience).label("experience"),
    )
    return [row._asdict() for row in connection.execute(query.order_by(fleets.c.name))]


def device_rows(connection: sql.Connection, fleet: int) -> list[dict[str, Any]]:
    """Return a fleet's devices, the most recently seen first."""
    columns = devices.c["id", "name", "seen", "backlog", "transitions"]
    query = sql.select(*columns, devices.c.token.is_(None).label("revoked")).filter_by(fleet=fleet)
    order = devices.c.seen.desc().nulls_last(), devices.c.name
    return [row._asdict() for row in connection.execute(query.order_by(*order))]


def comparison_rows(connection: sql.Connection, fleet: int) -> list[dict[str, Any]]:
    """Return a fleet's comparisons, newest first. A gain is [estimate, low, high], or None."""
    query = comparisons.select().filter_by(fleet=fleet).order_by(comparisons.c.id.desc())
    designs = {None: "", True: "by turns", False: "groups"}
    return [
        {
            **{name: getattr(row, name) for name in ("candidate", "control", "started")},
            "design": designs[row.by_turns],
            "devices": row.given,
            **{name: getattr(row, name) for name in ("logs", "live", "margin")},
            "outcome": row.outcome or "undecided",
        }
        for row in connection.execute(query)
    ]


def gain_text(gain: list[float] | None) -> str:
    return "{:+.3g} ({:+.3g} to {:+.3g})".format(*gain) if gain else "cannot tell"


def ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    for unit, seconds in UNITS:
        if (count := int((time.time() - moment) // seconds)) >= 1:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"


def page(database: Database) -> str:
    with database.reading() as connection:
        shown = fleet_rows(connection)
        for fleet in shown:
            rows = device_rows(connection, fleet["id"])
            fleet["rows"], fleet["unlisted"] = rows[:LISTED], len(rows[LISTED:])
            fleet["comparisons"] = comparison_rows(connection, fleet["id"])[:COMPARED]
            fleet["curves"] = _curves(connection, fleet["id"], {row["id"] for row in rows[:LISTED]})
    return _template().render(fleets=shown, ago=ago, gain_text=gain_text)


def _curves(connection: sql.Connection, fleet: int, listed: set[int]) -> dict[int | None, Curve]:
    """Return the learning curves of the listed devices and, under None, of the whole fleet."""
    own = (batches.c.fleet == fleet) & batches.c.reward.is_not(None)
    span = sql.select(func.min(batches.c.id), func.max(batches.c.id)).where(own)
    first, last = connection.execute(span).one()
    if first is None:
        return {}
    part = ((batches.c.id - first) * POINTS // (last - first + 1)).label("part")
    sums = func.sum(batches.c.transitions), func.sum(batches.c.reward)
    query = sql.select(batches.c.device, part, *sums).where(own).group_by("device", "part")
    totals: dict[int | None, dict[int, list[float]]] = defaultdict(dict)
    for device, index, steps, reward in connection.execute(query.order_by("part")):
        for owner in (None, device) if device in listed else (None,):
            total = totals[owner].setdefault(index, [0, 0.0])
            total[0], total[1] = total[0] + int(steps), total[1] + reward
    return {owner: _curve(list(parts.values())) for owner, parts in totals.items()}


def _curve(parts: list[list[float]]) -> Curve:
    means = [reward / steps for steps, reward in parts]
    low, high, total = min(means), max(means), sum(steps for steps, _ in parts)
    heights = [100 * (high - mean) / (high - low) if high > low else 50 for mean in means]
    points, done = [f"0,{heights[0]:.1f}"], 0.0
    for (steps, _), height in zip(parts, heights, strict=True):
        done += steps
        points.append(f"{100 * done / total:.1f},{height:.1f}")
    return Curve(" ".join(points), low, high, means[-1], int(total))


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("pocketrl.cloud")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template("status.html")
