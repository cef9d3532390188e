"""The status page: how each fleet stands, and its devices, to search, sort and page through."""

import functools
import math
import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlencode

import jinja2
import sqlalchemy as sql
from pydantic import BaseModel, Field

from pocketrl.base.errors import unknown
from pocketrl.cloud import curves, listings, wording
from pocketrl.cloud.comparison import PROMOTED, WITHDRAWN
from pocketrl.cloud.database import Database
from pocketrl.cloud.history import DAY
from pocketrl.cloud.listings import Device
from pocketrl.cloud.tables import devices, fleets, rollbacks, versions

PAGE_SIZE = 50
LISTED = 5  # of a fleet's latest comparisons, and of its rollbacks
STATES = ("stale", "live", "unseen", "revoked")  # those that most need a look come first
SILENCES = (300, 3600, DAY, 7 * DAY)  # to choose from
DIGITS = re.compile(r"\d+")


class View(BaseModel):
    """What a viewer asks for, in the page's query."""

    fleet: str = ""
    find: Annotated[str, Field(max_length=200, description="A part of a device's name.")] = ""
    state: Literal["", "stale", "live", "unseen", "revoked"] = ""
    sort: Literal["state", "name", "seen", "version", "steps", "backlog", "reward"] = "state"
    down: Annotated[bool, Field(description="Sort from the highest down.")] = False
    page: Annotated[int, Field(ge=1, le=10**9)] = 1
    silence: Annotated[int, Field(ge=1, le=10**9, description="Seconds until stale.")] = DAY
    refresh: Annotated[bool, Field(description="Reload the page every 30 seconds.")] = False

    def link(self, **changes: object) -> str:
        """Return the address of another view, from its first page unless another is named."""
        changed = self.model_copy(update={"page": 1, **changes})
        return "?" + urlencode(changed.model_dump(exclude_defaults=True))


class Listing(NamedTuple):
    """One page of the devices that match a view."""

    rows: list[dict[str, Any]]
    matching: int
    first: int  # the place of its first row among them, from 1
    page: int
    pages: int
    scale: curves.Scale | None


def page(database: Database, view: View | None = None) -> str:
    """Return one fleet in full, or an overview if there are several and none is named."""
    view, now = view or View(), time.time()
    with database.reading() as connection:
        ids = {row.name: row.id for row in connection.execute(sql.select(*fleets.c["name", "id"]))}
        if view.fleet and view.fleet not in ids:
            raise unknown("fleet", view.fleet, ids)
        which = [fleets.c.id == ids[view.fleet]] if view.fleet else []
        shown = listings.fleet_rows(connection, *which)
        for fleet in shown:
            rows = listings.device_rows(connection, fleet["id"])
            states = fleet["states"] = _by_state(rows, now - view.silence)
            fleet |= _releases(connection, fleet["id"], fleet["version"])
            if len(shown) == 1:
                trusted = [row.id for row in rows if not row.revoked]
                curve = fleet["curve"] = curves.fleet_curve(connection, trusted)
                fleet["listing"] = _listing(connection, fleet["id"], states, curve, view)
    clock = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
    return _render("status.html", fleets=shown, known=len(ids), view=view, clock=clock)


def refusal(status: int, detail: str) -> str:
    """Return the page that stands in for this one, when it cannot be given."""
    return _render("refusal.html", status=status, detail=detail)


def _by_state(rows: Sequence[Device], live_from: float) -> dict[str, list[Device]]:
    states: dict[str, list[Device]] = {state: [] for state in STATES}
    for row in rows:
        heard = "unseen" if row.seen is None else "live" if row.seen >= live_from else "stale"
        states["revoked" if row.revoked else heard].append(row)
    return states


def _releases(connection: sql.Connection, fleet: int, version: int) -> dict[str, object]:
    compared = functools.partial(listings.comparison_rows, connection, fleet)
    note = sql.select(versions.c.note).filter_by(fleet=fleet, number=version)
    undone = rollbacks.select().filter_by(fleet=fleet).order_by(rollbacks.c.id.desc())
    gone_back, original = connection.execute(undone).all(), version
    for each in gone_back:
        original = each.target if each.number == original else original
    return {
        "original": original,
        "note": connection.scalar(note),
        "comparisons": compared(LISTED),
        "promotion": next(iter(compared(1, candidate=original, outcome=PROMOTED)), None),
        "withdrawal": next(iter(compared(1, outcome=WITHDRAWN)), None),
        "rollbacks": gone_back[:LISTED],
    }


def _listing(
    connection: sql.Connection,
    fleet: int,
    states: dict[str, list[Device]],
    curve: curves.Curve | None,
    view: View,
) -> Listing:
    # Names are matched and ordered here, since databases differ on letter case and on collation.
    wanted = _folded(view.find.strip())
    found = [
        (name, state, row)
        for state in ([view.state] if view.state else STATES)
        for row in states[state]
        if wanted in (name := _folded(row.name))
    ]
    reported: dict[str, sql.ColumnElement[Any]] = {"version": curves.last_version()}
    reported["reward"] = curves.recent_reward(curve.measure) if curve else sql.null()

    def read(column: str, which: sql.ColumnElement[bool]) -> dict[int, Any]:
        query = sql.select(devices.c.id, reported[column]).where(which)
        return dict(connection.execute(query).all())

    if view.sort in reported:
        values = read(view.sort, devices.c.fleet == fleet)
    keys: dict[str, Callable[[str, Device], Any]] = {
        "state": lambda state, row: STATES.index(state),
        "seen": lambda state, row: row.seen,
        "steps": lambda state, row: row.transitions,
        "backlog": lambda state, row: row.backlog,
        **dict.fromkeys(reported, lambda state, row: values.get(row.id)),
    }
    by_name = view.sort == "name"
    found.sort(key=lambda each: _natural(each[0]), reverse=by_name and view.down)
    if not by_name:
        key, sign = keys[view.sort], -1 if view.down else 1
        found.sort(key=lambda each: math.inf if (v := key(*each[1:])) is None else sign * v)
    if wanted:
        found.sort(key=lambda each: each[0] != wanted)

    pages = max(math.ceil(len(found) / PAGE_SIZE), 1)
    page = min(view.page, pages)
    start = (page - 1) * PAGE_SIZE
    rows = [{**row._asdict(), "state": state} for _, state, row in found[start : start + PAGE_SIZE]]
    ids = [row["id"] for row in rows]
    scale, lines = curve.of_devices(connection, ids) if curve else (None, {})
    columns = {column: read(column, devices.c.id.in_(ids)) for column in reported}
    for row in rows:
        row |= {name: each.get(row["id"]) for name, each in {**columns, "line": lines}.items()}
    return Listing(rows, len(found), start + 1, page, pages, scale)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _natural(name: str) -> str:
    """Return a key by which phone-9 comes before phone-10."""
    return DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("pocketrl.cloud")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["grouped"] = "{:,}".format
    for name in ("ago", "counted", "duration", "figure", "gain_text"):
        environment.filters[name] = getattr(wording, name)
    environment.globals["SILENCES"] = SILENCES
    return environment
