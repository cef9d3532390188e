"""Saved versions of a fleet's model: for releases, restarts, export and rollback."""

import io
import secrets
import time
from typing import Any

import sqlalchemy as sql

from pocketrl.base.archive import read_archive, write_archive
from pocketrl.cloud.averaging import Averaged
from pocketrl.cloud.builds import Builds
from pocketrl.cloud.models import Model, Planned, Trained
from pocketrl.cloud.tables import comparisons, fleets, versions
from pocketrl.protocol.messages import FEDERATED
from pocketrl.protocol.recipes import Recipe

KIND, FORMAT_VERSION = "fleet model", 1
MAX_BYTES = 2**30
OPEN_SECONDS = 600  # for which saves overwrite the latest version
KEPT_LATEST, KEPT_DAYS = 24, 30
DAY = 86_400

Row = sql.Row[Any]

CONTENT = "experience", "position", "data", "description", "origin"
FACTS = [
    *versions.c["id", "number", "opened", "saved", "experience", "position", "note", "promoted"],
    versions.c.data.is_(None).label("is_file"),
]


def locked(connection: sql.Connection, *which: sql.ColumnElement[bool]) -> Row | None:
    """Return a fleet's row. Nobody else changes its versions until the transaction ends."""
    return connection.execute(fleets.select().where(*which).with_for_update(key_share=True)).first()


def change(connection: sql.Connection, fleet: int, **values: object) -> int:
    """Change a fleet under a new stamp, at which a server that knows an older one loads it anew."""
    stamp = secrets.randbits(62)
    connection.execute(fleets.update().filter_by(id=fleet).values(stamp=stamp, **values))
    return stamp


def listing(connection: sql.Connection, fleet: int) -> list[Row]:
    """Return a fleet's versions without their data, newest first."""
    query = sql.select(*FACTS).where(versions.c.fleet == fleet).order_by(versions.c.number.desc())
    return list(connection.execute(query))


def read(connection: sql.Connection, fleet: int, number: int | None) -> Row | None:
    return connection.execute(versions.select().filter_by(fleet=fleet, number=number)).first()


def build(fleet: Row, recipe: Recipe) -> Model:
    """Return an untrained model, or refuse one beyond the server's limits."""
    builds = Builds(fleet.description or recipe.description, fleet.builds)
    if fleet.mode == FEDERATED:
        return Averaged(recipe, builds, int(fleet.public_id, 16), fleet.epoch)
    if recipe.is_table:
        return Planned(recipe, builds, fleet.planner)
    return Trained(recipe, builds, int(fleet.public_id, 16))


def restore(fleet: Row, saved: Row | None) -> Model:
    """Return a fleet's model as of a version, or as it began."""
    source = saved or fleet
    model = build(fleet, Recipe(fleet.mode, source.description, source.origin))
    if saved and saved.data:
        model.load(read_archive(io.BytesIO(saved.data), KIND, FORMAT_VERSION, MAX_BYTES)[1])
    model.experience = saved.experience if saved else 0
    return model


def content(model: Model, position: int) -> dict[str, object]:
    """Return what a version of this model holds."""
    file, recipe = io.BytesIO(), model.recipe
    write_archive(file, {"format": f"pocketrl {KIND}", "version": FORMAT_VERSION}, model.save())
    values = model.experience, position, file.getvalue(), recipe.description, recipe.origin
    return dict(zip(CONTENT, values, strict=True))


def save(connection: sql.Connection, fleet: Row, values: dict[str, object]) -> int:
    """Store what a `locked` fleet has learned, and return the number of its version.

    A new version begins every ten minutes, and whenever the experience has doubled.
    """
    now, known = time.time(), listing(connection, fleet.id)
    if known and known[0].number == fleet.latest and not known[0].note:
        latest, before = known[0], known[1].experience if len(known) > 1 else 0
        if now < latest.opened + OPEN_SECONDS and latest.experience < max(2 * before, 1):
            overwrite = versions.update().where(versions.c.id == latest.id)
            connection.execute(overwrite.values(saved=now, **values))
            return latest.number
    last_of_day = {each.saved // DAY: each.id for each in reversed(known)}
    kept = {each.id for each in known[:KEPT_LATEST]} | {*list(last_of_day.values())[-KEPT_DAYS:]}
    kept |= {each.id for each in [each for each in known if each.promoted][:KEPT_LATEST]}
    running = sql.select(comparisons.c.candidate).filter_by(fleet=fleet.id, outcome=None)
    in_use = fleet.promoted, connection.scalar(running)
    unused = (each for each in known if not each.is_file and each.number not in in_use)
    old = [each.id for each in unused if each.id not in kept]
    connection.execute(versions.delete().where(versions.c.id.in_(old)))
    return add(connection, fleet.id, values)


def add(connection: sql.Connection, fleet: int, values: dict[str, object]) -> int:
    """Store a version of a `locked` fleet, under a number that it has never used."""
    counter = fleets.c.last_version
    connection.execute(fleets.update().filter_by(id=fleet).values(last_version=counter + 1))
    number = connection.execute(sql.select(counter).filter_by(id=fleet)).scalar_one()
    row = {"fleet": fleet, "number": number, "opened": time.time(), "saved": time.time()}
    connection.execute(versions.insert().values(row | values))
    return number


def copy(connection: sql.Connection, fleet: int, number: int, note: str) -> int:
    """Store a version again as the newest."""
    old = read(connection, fleet, number)
    return add(connection, fleet, {name: getattr(old, name) for name in CONTENT} | {"note": note})


def mark(connection: sql.Connection, fleet: int, number: int, **values: object) -> None:
    connection.execute(versions.update().filter_by(fleet=fleet, number=number).values(values))
