"""Managing fleets and tokens. It works on the database, whether or not a server is running."""

import hashlib
import io
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from pocketrl.base.checks import number
from pocketrl.base.errors import unknown
from pocketrl.cloud import history, listings, releases, tallies
from pocketrl.cloud.builds import Builds
from pocketrl.cloud.database import Database
from pocketrl.cloud.history import Row
from pocketrl.cloud.tables import batches, devices, fleets, rollbacks, turns, versions, viewers
from pocketrl.learning.adapting import is_adaptable
from pocketrl.learning.catalog import make_learner
from pocketrl.learning.dyna import PLANNERS
from pocketrl.learning.layout import KINDS, Layout, Translation
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES
from pocketrl.protocol.messages import MODES, SHARED, TOKEN_PREFIX
from pocketrl.protocol.recipes import Recipe, describe

MAX_NAME = 100
STARTING_POLICY = "the policy file"

File = str | os.PathLike[str]


class Forgetting(NamedTuple):
    """What forgetting a device costs."""

    versions: list[int]  # that have learned from it, and are deleted
    back_to: int | None  # the version that learning goes on from, if not the very start
    promoted: int | None  # the one that devices then run, if not whatever is latest
    relearned: int  # other devices' transitions, which are learned again
    lost: int  # other devices' transitions, which the server no longer has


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
        policy: File | None = None,
        planner: str = "sweeping",
        margin: float = releases.MARGIN,
    ) -> None:
        """Make a fleet. Without a policy, the first device to join says what it reads and does."""
        mode, planner = mode.lower(), planner.lower()
        for what, given, known in (("mode", mode, MODES), ("planner", planner, PLANNERS)):
            if given not in known:
                raise unknown(what, given, known)
        row = {"name": _name(name), "mode": mode, "planner": planner, "pretrained": False}
        row |= {"public_id": secrets.token_hex(8), "margin": number("margin", margin, 0, 1)}
        recipe = None if policy is None else _recipe(mode, policy)
        with self.database.writing() as connection:
            if connection.scalar(sql.select(fleets.c.id).where(fleets.c.name == name)):
                raise PocketError(f"There is already a fleet named {name!r}.")
            connection.execute(fleets.insert().values(row))
            if recipe:
                found = _fleet(connection, name)
                first = _add_file(connection, found, recipe, STARTING_POLICY)
                releases.promote(connection, found, first)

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
            if not connection.execute(viewers.delete().filter_by(name=_name(name))).rowcount:
                raise unknown("viewer", name, connection.scalars(sql.select(viewers.c.name)))

    def forgetting(self, fleet: str, device: str) -> Forgetting:
        with self.database.reading() as connection:
            found = _fleet(connection, fleet)
            return _forgetting(connection, found, _device(connection, found, device))

    def forget(self, fleet: str, device: str) -> None:
        """Delete a device and its uploads, and take the fleet back to before it joined.

        A shared fleet learns again from the other devices' kept uploads. A federated one has only
        what its devices still hold.
        """
        with self._changing(fleet) as (connection, found):
            id = _device(connection, found, device)
            cost = _forgetting(connection, found, id)
            has_taught = connection.scalar(sql.select(devices.c.transitions).filter_by(id=id))
            connection.execute(devices.delete().where(devices.c.id == id))
            if has_taught:
                own = versions.delete().filter_by(fleet=found.id)
                connection.execute(own.where(versions.c.number.in_(cost.versions)))
                tallies.note(connection, found.id)
                note = f"back to {cost.back_to}, to forget a device"
                latest = cost.back_to and history.copy(connection, found.id, cost.back_to, note)
                _go_back(connection, found, cost.back_to, latest, cost.promoted, to_forget=True)
        self.database.scrub()

    def summary(self) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            return _without(listings.fleet_rows(connection), "id", "description")

    def devices(self, fleet: str) -> list[dict[str, Any]]:
        """Return a fleet's devices, the most recently seen first."""
        with self.database.reading() as connection:
            rows = listings.device_rows(connection, _fleet(connection, fleet).id)
        ordered = sorted(rows, key=lambda row: (-(row.seen or 0), row.name))
        return _without([row._asdict() for row in ordered], "id")

    def versions(self, fleet: str) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            found = _fleet(connection, fleet)
            known = history.listing(connection, found.id)
        running = found.promoted or found.latest
        rows = [{**each._asdict(), "promoted": each.number == running} for each in known]
        return _without(rows, "id", "opened", "position", "is_file")

    def comparisons(self, fleet: str) -> list[dict[str, Any]]:
        with self.database.reading() as connection:
            return listings.comparison_rows(connection, _fleet(connection, fleet).id)

    def policy(self, fleet: str, version: int | None = None, *, latest: bool = False) -> Policy:
        """Return a version's policy: by default, that of the one which devices run."""
        with self.database.reading() as connection:
            found = _fleet(connection, fleet)
            wanted = found.latest if latest else version
            saved = history.read(connection, found.id, _version(connection, found, wanted).number)
        model = history.restore(found, saved)
        return model.recipe.labelled(model.policy())

    def release(self, fleet: str, source: File | int, *, now: bool = False) -> tuple[int, bool]:
        """Make a policy file or a kept version the candidate, or `now` promote it untested.

        Return its number, and whether it is promoted already.
        """
        with self._changing(fleet) as (connection, found):
            if isinstance(source, int):
                candidate = _version(connection, found, source).number
            else:
                note = f"released from {Path(source).name}"
                candidate = _add_file(connection, found, _recipe(found.mode, source), note)
            control = found.promoted or found.latest
            if now or control in (None, candidate):
                releases.end(connection, found.id, releases.CANCELLED)
                releases.promote(connection, found, candidate)
                return candidate, True
            releases.promote(connection, found, control)
            releases.start(connection, _fleet(connection, fleet), candidate, automatic=False)
            return candidate, False

    def hold(self, fleet: str, version: int | None = None) -> int:
        """Keep all devices at a version, by default the one they run. Learning goes on."""
        with self._changing(fleet) as (connection, found):
            held = _version(connection, found, version).number
            releases.end(connection, found.id, releases.CANCELLED)
            releases.promote(connection, found, held, "held")
            history.change(connection, found.id, held=True)
            return held

    def resume(self, fleet: str) -> None:
        """Let the server propose candidates again."""
        with self._changing(fleet) as (connection, found):
            history.change(connection, found.id, held=False)

    def roll_back(self, fleet: str, version: int) -> int:
        """Make a version the latest, and return its new number.

        The uploads since are deleted, and so are the turns of later versions.
        """
        with self._changing(fleet) as (connection, found):
            old = _version(connection, found, version)
            if old.is_file and not old.promoted:
                raise PocketError(
                    f"Version {version} is a file that {fleet!r} has never run, so it cannot go "
                    f"back to it. Promote it with: pocketrl fleet release FLEET {version} --now"
                )
            tallies.note(connection, found.id)
            later = (batches.c.fleet == found.id) & (batches.c.id > old.position)
            connection.execute(batches.delete().where(later))
            new = history.copy(connection, found.id, version, f"rolled back to {version}")
            _go_back(connection, found, version, new, found.promoted and new, to_forget=False)
            undone = turns.delete().filter_by(fleet=found.id).where(turns.c.version > version)
            connection.execute(undone)
            return new

    @contextmanager
    def _changing(self, name: str) -> Iterator[tuple[sql.Connection, Row]]:
        with self.database.writing() as connection:
            found = history.locked(connection, fleets.c.name == _name(name))
            yield connection, found or _fleet(connection, name)


def _go_back(
    connection: sql.Connection,
    fleet: Row,
    target: int | None,
    latest: int | None,
    promoted: int | None,
    *,
    to_forget: bool,
) -> None:
    """Begin a new epoch from `latest`, a copy of `target`. Devices drop what they were given."""
    releases.end(connection, fleet.id, releases.CANCELLED)
    history.change(connection, fleet.id, epoch=fleet.epoch + 1, latest=latest, promoted=promoted)
    if promoted:
        history.mark(connection, fleet.id, promoted, promoted=True)
    before = tallies.total(connection, fleet.id)
    tallies.go_back(connection, fleet.id, target)
    row = {"fleet": fleet.id, "time": time.time(), "to_forget": to_forget}
    row |= {"source": fleet.promoted or fleet.latest, "target": target, "number": latest}
    steps = max(before - tallies.total(connection, fleet.id), 0)
    connection.execute(rollbacks.insert().values(**row, steps=steps))


def _forgetting(connection: sql.Connection, fleet: Row, device: int) -> Forgetting:
    own = connection.execute(devices.select().filter_by(id=device)).one()
    known = history.listing(connection, fleet.id)
    first = own.first_batch if own.transitions else 2**63
    tainted = [each.number for each in known if not each.is_file and each.position >= first]
    clean = [each for each in known if each.number not in tainted]
    # A file that was never promoted is not what the fleet grew from.
    grown = [each for each in clean if each.promoted or not each.is_file]
    start = next(
        (each for each in grown if each.number == fleet.latest), grown[0] if grown else None
    )
    promoted = fleet.promoted
    if promoted in tainted:
        promoted = next((each.number for each in clean if each.promoted), None)
    later = batches.c.fleet == fleet.id, batches.c.id > (start.position if start else 0)
    others = sql.select(sql.func.sum(batches.c.transitions)).where(
        *later, batches.c.device != device
    )
    relearned = int(connection.scalar(others) or 0) if fleet.mode == SHARED and tainted else 0
    experience = next((each.experience for each in known if each.number == fleet.latest), 0)
    taught = own.transitions - own.discarded
    lost = experience - (start.experience if start else 0) - taught - relearned
    return Forgetting(tainted, start.number if start else None, promoted, relearned, max(lost, 0))


def _recipe(mode: str, file: File) -> Recipe:
    """Return the recipe of a fleet that goes on from a policy file, if one can."""
    policy, data = Policy.load(file, max_bytes=MAX_AGENT_BYTES), io.BytesIO()
    interface = policy.interface
    if not is_adaptable(policy) or interface.actions.kind not in KINDS:
        raise PocketError(
            f"A fleet goes on learning from a table or a dense network with no memory, which "
            f"{file} is not. Train one with: pocketrl train WORLD --algo dqn"
        )
    maker = policy.training.get("algo")
    learner = make_learner(None, {}, Layout.of(policy), policy, preferred=str(maker))
    if learner.fixed:
        raise PocketError(f"A fleet cannot learn on from {file}: {learner.fixed}.")
    description = describe(Layout.of(policy), learner)
    description["hidden"] = [layer["b"].size for layer in policy.weights if "b" in layer][:-1]
    policy.save(data)
    return Recipe(mode, description, data.getvalue())


def _add_file(connection: sql.Connection, fleet: Row, recipe: Recipe, note: str) -> int:
    """Store a policy file as a version. It describes the fleet, unless a device already has."""
    if fleet.description is None:
        first = {"description": recipe.description, "origin": recipe.origin, "pretrained": True}
        history.change(connection, fleet.id, **first)
    else:
        union = Builds(fleet.description, fleet.builds).union
        given = Translation(union, recipe.layout.named_like(union))
        if given.lacking or given.actions.min() < 0:
            actions = zip(given.interface.actions.names, given.actions, strict=False)
            absent = [*given.lacking, *(name for name, place in actions if place < 0)]
            raise PocketError(
                f"This policy needs {', '.join(absent)}, which no device of {fleet.name!r} has."
            )
        recipe = recipe.moved_to(union)
    history.build(fleet, recipe)
    content = {"description": recipe.description, "origin": recipe.origin}
    return history.add(
        connection, fleet.id, {**content, "experience": 0, "position": 0, "note": note}
    )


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


def _fleet(connection: sql.Connection, name: str) -> Row:
    found = connection.execute(fleets.select().where(fleets.c.name == _name(name))).first()
    if found is None:
        names = list(connection.scalars(sql.select(fleets.c.name)))
        if not names:
            raise PocketError("There is no fleet yet. Run: pocketrl fleet create NAME --mode MODE")
        raise unknown("fleet", name, names)
    return found


def _device(connection: sql.Connection, fleet: Row, name: str) -> int:
    id = connection.scalar(sql.select(devices.c.id).filter_by(fleet=fleet.id, name=_name(name)))
    if id is None:
        names = connection.scalars(sql.select(devices.c.name).filter_by(fleet=fleet.id))
        raise unknown(f"device of {fleet.name}", name, names)
    return id


def _version(connection: sql.Connection, fleet: Row, wanted: int | None) -> Row:
    """Return a version: by default, the one that devices run."""
    known = history.listing(connection, fleet.id)
    if wanted is None:
        wanted = fleet.promoted or fleet.latest
    if wanted is None or not known:
        raise PocketError(f"Fleet {fleet.name!r} has learned nothing yet, so it has no policy.")
    for each in known:
        if each.number == wanted:
            return each
    numbers = ", ".join(str(each.number) for each in known)
    raise PocketError(f"Fleet {fleet.name!r} has no version {wanted}. It keeps: {numbers}.")
