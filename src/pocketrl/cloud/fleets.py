"""Managing fleets and tokens. It works on the database, whether or not a server is running."""

import hashlib
import io
import os
import secrets
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sql

from pocketrl.base.errors import unknown
from pocketrl.cloud import history, models, status
from pocketrl.cloud.database import Database, batches, devices, fleets, versions, viewers
from pocketrl.learning.dyna import PLANNERS
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES
from pocketrl.protocol.messages import MODES, SHARED, TOKEN_PREFIX

MAX_NAME = 100
STARTING_POLICY = "the policy file"


def digest(token: str) -> str:
    """A token is 192 random bits, so a fast hash protects it as well as a slow one would."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Fleets:
    """What `pocketrl fleet` does."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def create(
        self,
        name: str,
        mode: str,
        *,
        policy: str | os.PathLike[str] | None = None,
        planner: str = "sweeping",
    ) -> None:
        """Make a fleet. Without a policy, the first device to join says what it reads and does."""
        mode, planner = mode.lower(), planner.lower()
        for what, given, known in (("mode", mode, MODES), ("planner", planner, PLANNERS)):
            if given not in known:
                raise unknown(what, given, known)
        row: dict[str, Any] = {"name": _name(name), "mode": mode, "planner": planner}
        row |= {"public_id": secrets.token_hex(8), "pretrained": policy is not None}
        if policy is not None:
            loaded, file = Policy.load(policy, max_bytes=MAX_AGENT_BYTES), io.BytesIO()
            loaded.save(file)
            row |= {"description": models.describe_policy(loaded), "origin": file.getvalue()}
            models.build(SimpleNamespace(**row))
        with self.database.writing() as connection:
            if connection.scalar(sql.select(fleets.c.id).where(fleets.c.name == name)):
                raise PocketError(f"There is already a fleet named {name!r}.")
            id = connection.execute(fleets.insert().values(row).returning(fleets.c.id)).scalar_one()
            if policy is not None:
                history.save(connection, id, experience=0, position=0, note=STARTING_POLICY)

    def delete(self, name: str) -> None:
        with self.database.writing() as connection:
            connection.execute(fleets.delete().where(fleets.c.id == _fleet(connection, name).id))
        self.database.scrub()

    def token(self, fleet: str, device: str) -> str:
        """Issue a device's token, in place of any earlier one. Only its hash is kept."""
        with self.database.writing() as connection:
            found = _fleet(connection, fleet)
            which = {"fleet": found.id, "name": _name(device)}
            return _issue(connection, devices, found.mode, which)

    def viewer(self, name: str) -> str:
        """Issue a token for the status page and the metrics."""
        with self.database.writing() as connection:
            return _issue(connection, viewers, "viewer", {"name": _name(name)})

    def revoke(self, fleet: str, device: str) -> None:
        with self.database.writing() as connection:
            id = _device(connection, _fleet(connection, fleet), device)
            connection.execute(devices.update().where(devices.c.id == id).values(token=None))

    def revoke_viewer(self, name: str) -> None:
        with self.database.writing() as connection:
            if not connection.execute(viewers.delete().where(viewers.c.name == name)).rowcount:
                raise unknown("viewer", name, connection.scalars(sql.select(viewers.c.name)))

    def forget(self, fleet: str, device: str) -> None:
        """Delete a device, its uploads and the saved versions that they went into.

        A shared fleet learns anew from the other devices' uploads. A federated one keeps its latest
        average, from which one device's part cannot be taken out.
        """
        with self.database.writing() as connection:
            found = _reopen(connection, fleet)
            id = _device(connection, found, device)
            gone = devices.delete().where(devices.c.id == id).returning(devices.c.transitions)
            if connection.scalar(gone):
                known = history.listing(connection, found.id)[found.mode != SHARED :]
                tainted = [each.id for each in known if each.experience]
                connection.execute(versions.delete().where(versions.c.id.in_(tainted)))
                if found.mode == SHARED:  # a rollback to the start would skip the kept uploads
                    own = versions.update().where(versions.c.fleet == found.id)
                    connection.execute(own.values(position=0))
        self.database.scrub()

    def summary(self) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            return _without(status.fleet_rows(connection), "id", "description")

    def devices(self, fleet: str) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            return _without(status.device_rows(connection, _fleet(connection, fleet).id), "id")

    def versions(self, fleet: str) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            known = history.listing(connection, _fleet(connection, fleet).id)
        return _without([each._asdict() for each in known], "id", "fleet", "opened", "position")

    def policy(self, fleet: str, version: int | None = None) -> Policy:
        with self.database.reading() as connection:
            found = _fleet(connection, fleet)
            number = _version(connection, found, version).number
            return history.restore(connection, found, number)[0].learner.policy()

    def roll_back(self, fleet: str, version: int) -> int:
        """Make a version the latest, and delete the uploads since. Return its new number."""
        with self.database.writing() as connection:
            found = _reopen(connection, fleet)
            old = _version(connection, found, version)
            data = connection.scalar(sql.select(versions.c.data).where(versions.c.id == old.id))
            later = (batches.c.fleet == found.id) & (batches.c.id > old.position)
            connection.execute(batches.delete().where(later))
            facts = {"experience": old.experience, "position": old.position, "data": data}
            return history.save(connection, found.id, note=f"rolled back to {version}", **facts)


def _without(rows: list[dict[str, Any]], *inner: str) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if key not in inner} for row in rows]


def _name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME or not name.isprintable() or name != name.strip():
        raise PocketError(
            f"{name[:MAX_NAME]!r} cannot be a name. Use 1 to {MAX_NAME} printable characters, "
            "with no space at either end."
        )
    return name


def _issue(connection: sql.Connection, table: sql.Table, kind: str, which: dict[str, Any]) -> str:
    token = f"{TOKEN_PREFIX}_{kind}_{secrets.token_hex(24)}"
    if not connection.execute(
        table.update().filter_by(**which).values(token=digest(token))
    ).rowcount:
        connection.execute(table.insert().values(token=digest(token), **which))
    return token


def _fleet(connection: sql.Connection, name: str) -> Any:
    found = connection.execute(fleets.select().where(fleets.c.name == _name(name))).first()
    if found is None:
        names = list(connection.scalars(sql.select(fleets.c.name)))
        if not names:
            raise PocketError("There is no fleet yet. Run: pocketrl fleet create NAME --mode MODE")
        raise unknown("fleet", name, names)
    return found


def _reopen(connection: sql.Connection, name: str) -> Any:
    """Tell a running server to load the fleet anew, and keep it from saving what it has."""
    rise = fleets.update().where(fleets.c.name == _name(name)).values(epoch=fleets.c.epoch + 1)
    connection.execute(rise)
    return _fleet(connection, name)


def _device(connection: sql.Connection, fleet: Any, name: str) -> int:
    query = sql.select(devices.c.name, devices.c.id).where(devices.c.fleet == fleet.id)
    ids = {row.name: row.id for row in connection.execute(query)}
    if name not in ids:
        raise unknown(f"device of {fleet.name}", name, ids)
    return ids[name]


def _version(connection: sql.Connection, fleet: Any, number: int | None) -> Any:
    known = history.listing(connection, fleet.id)
    if not known:
        raise PocketError(f"Fleet {fleet.name!r} has learned nothing yet, so it has no policy.")
    for each in known:
        if number in (None, each.number):
            return each
    numbers = ", ".join(str(each.number) for each in known)
    raise PocketError(f"Fleet {fleet.name!r} has no version {number}. It keeps: {numbers}.")
