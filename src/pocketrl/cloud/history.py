"""Saved versions of a fleet's model: for restarts, export and rollback."""

import io
import time
from typing import Any

import sqlalchemy as sql

from pocketrl.base.archive import read_archive, write_archive
from pocketrl.cloud import models
from pocketrl.cloud.database import versions

KIND, FORMAT_VERSION = "fleet model", 1
MAX_BYTES = 2**30
OPEN_SECONDS = 600  # for which saves overwrite the latest version
KEPT_LATEST, KEPT_DAYS = 24, 30
DAY = 86_400

FACTS = [column for column in versions.c if column.name != "data"]


def listing(connection: sql.Connection, fleet: int) -> list[Any]:
    """Return a fleet's versions without their data, newest first."""
    query = sql.select(*FACTS).where(versions.c.fleet == fleet).order_by(versions.c.number.desc())
    return list(connection.execute(query))


def restore(
    connection: sql.Connection, fleet: Any, number: int | None = None
) -> tuple[models.Planned | models.Trained, int]:
    """Return a fleet's model as of a version (by default the latest), and its last batch."""
    query = versions.select().where(versions.c.fleet == fleet.id)
    if number is not None:
        query = query.where(versions.c.number == number)
    saved = connection.execute(query.order_by(versions.c.number.desc()).limit(1)).first()
    model = models.build(fleet)
    if saved and saved.data:
        model.begin(read_archive(io.BytesIO(saved.data), KIND, FORMAT_VERSION, MAX_BYTES)[1])
    else:
        model.begin(None)
    model.experience = saved.experience if saved else 0
    return model, saved.position if saved else 0


def serialise(model: models.Planned | models.Trained) -> bytes:
    file = io.BytesIO()
    header = {"format": f"pocketrl {KIND}", "version": FORMAT_VERSION}
    write_archive(file, header, model.learner.save())
    return file.getvalue()


def save(connection: sql.Connection, fleet: int, **values: Any) -> int:
    """Store a model, and return its version.

    A new version begins every ten minutes, and whenever the experience has doubled.
    """
    now, known = time.time(), listing(connection, fleet)
    if known and not (values.get("note") or known[0].note):
        latest, before = known[0], known[1].experience if len(known) > 1 else 0
        if now < latest.opened + OPEN_SECONDS and latest.experience < 2 * before:
            overwrite = versions.update().where(versions.c.id == latest.id)
            connection.execute(overwrite.values(saved=now, **values))
            return latest.number
    number = known[0].number + 1 if known else 1
    row = {"fleet": fleet, "number": number, "opened": now, "saved": now, **values}
    connection.execute(versions.insert().values(row))
    last_of_day = {each.saved // DAY: each.id for each in reversed(known)}
    kept = {each.id for each in known[:KEPT_LATEST]} | {*list(last_of_day.values())[-KEPT_DAYS:]}
    old = [each.id for each in known if each.id not in kept and each.experience]
    connection.execute(versions.delete().where(versions.c.id.in_(old)))
    return number
