"""How many of each device's steps count, once a fleet has gone back to an earlier version.

A device's `transitions` never falls, since its receipts rest on that. Old uploads are deleted
once they are learned, so each version notes the devices' counts as of its own last upload.
"""

import numpy as np
import sqlalchemy as sql

from pocketrl.cloud.tables import batches, devices, versions

COUNTED = devices.c.transitions - devices.c.discarded
PAIR = np.dtype([("device", "<i8"), ("steps", "<i8")])


def note(connection: sql.Connection, fleet: int, still_open: int = 0) -> None:
    """Give their counts to the versions that have none. Do so before any upload is deleted."""
    has_position = versions.c.data.is_not(None) | versions.c.promoted
    lacking = versions.c.tallies.is_(None), versions.c.number != still_open, has_position
    query = sql.select(versions.c.id, versions.c.position).filter_by(fleet=fleet).where(*lacking)
    for id, position in connection.execute(query).all():
        counts = _up_to(connection, fleet, position, COUNTED)
        pairs = np.array([each for each in counts.items() if each[1]], PAIR)
        connection.execute(versions.update().filter_by(id=id).values(tallies=pairs.tobytes()))


def go_back(connection: sql.Connection, fleet: int, number: int | None) -> None:
    """Count only the steps up to a noted version, if any, and the later ones that are kept."""
    query = sql.select(versions.c.position, versions.c.tallies).filter_by(
        fleet=fleet, number=number
    )
    position, data = connection.execute(query).first() or (0, b"")
    kept = dict(np.frombuffer(data or b"", PAIR).tolist())
    delivered = _up_to(connection, fleet, position, devices.c.transitions)
    if rows := [
        {"key": id, "discarded": steps - kept.get(id, 0)} for id, steps in delivered.items()
    ]:
        connection.execute(devices.update().where(devices.c.id == sql.bindparam("key")), rows)


def total(connection: sql.Connection, fleet: int) -> int:
    summed = sql.select(sql.func.sum(COUNTED)).where(devices.c.fleet == fleet)
    return int(connection.scalar(summed) or 0)


def _up_to(
    connection: sql.Connection, fleet: int, position: int, count: sql.ColumnElement[int]
) -> dict[int, int]:
    """Return each device's `count`, less its uploads after `position`, in the order of their ids.

    It is one statement, so that an upload which arrives meanwhile is in both terms or in neither.
    """
    later = sql.select(sql.func.coalesce(sql.func.sum(batches.c.transitions), 0)).where(
        batches.c.device == devices.c.id, batches.c.id > position
    )
    query = sql.select(devices.c.id, count - later.scalar_subquery())
    own = query.where(devices.c.fleet == fleet, devices.c.transitions > 0).order_by(devices.c.id)
    return {id: int(steps) for id, steps in connection.execute(own)}
