"""Models as requests see them, on the server that learns for a fleet and on any other."""

import hashlib
import json
import threading
from collections import OrderedDict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sqlalchemy as sql

from pocketrl.cloud import history
from pocketrl.cloud.database import Database
from pocketrl.cloud.history import Row
from pocketrl.cloud.models import Model
from pocketrl.cloud.tables import fleets, versions
from pocketrl.learning.adapting import adapt, decode
from pocketrl.learning.layout import Layout, Translation
from pocketrl.learning.learner import FullLearner
from pocketrl.policy import Policy
from pocketrl.protocol.messages import Message, write_arrays
from pocketrl.protocol.recipes import MAX_STATES, Recipe

KEPT = 256  # versions in one server's memory


class Snapshot:
    """It never changes. `version` is a digest of all in it that can change a choice."""

    def __init__(self, fleet: Row, model: Model, number: int, position: int) -> None:
        self._fleet, self.epoch, self.number, self.position = fleet, fleet.epoch, number, position
        self.recipe, self.experience = model.recipe, model.experience
        self._arrays, self._values = model.publish()
        self.clip = self._arrays.pop("clip", np.zeros(0)).tolist()
        digest = hashlib.sha256(f"{self.recipe.digest} {self.epoch}".encode())
        # More tries of what is already known change no choice, so they make no new version.
        digest.update(np.minimum(self._arrays.get("tries", np.zeros(0)), 8).tobytes())
        for name in sorted(self._arrays.keys() - {"tries"}):
            digest.update(self._arrays[name].astype("<f4").tobytes())
        self.version = digest.hexdigest()[:24]

    @property
    def facts(self) -> Message:
        named = {name: getattr(self, name) for name in ("number", "experience", "version")}
        return {**named, "recipe": self.recipe.digest}

    @cached_property
    def arrays(self) -> Message:
        return write_arrays(self._arrays)

    def reply(self, *, planning: bool) -> tuple[str, bytes]:
        """Return the version and the body for `/v1/model`. Both tell whether it is `planning`."""
        version = self.version if planning else f"{self.version}0"
        facts = {"version": version, "epoch": self.epoch, "experience": self.experience}
        return version, json.dumps({**facts, "planning": planning}).encode()[:-1] + self._encoded

    @cached_property
    def _encoded(self) -> bytes:
        return b"," + json.dumps(self.arrays).encode()[1:]

    @cached_property
    def learner(self) -> FullLearner:
        learner = self.recipe.learner(max_states=MAX_STATES)
        learner.take(self._arrays)
        return learner

    def values(self, state: np.ndarray) -> np.ndarray:
        return (self._values or self.learner.values)(state)

    @cached_property
    def policy(self) -> Policy:
        """Its policy, for the sensors and actions of the fleet's first description."""
        return self.policy_for(self._first.layout)

    def policy_for(self, build: Layout) -> Policy:
        own = self.recipe.layout.named_like(build)
        policy = adapt(self.learner.policy(), build, self.recipe.layout)
        if self.recipe.is_table and own != build:
            # Rows that differ only in a reading which the build lacks must all act as its own do.
            states = decode(build.interface.inputs, policy.weights[0]["keys"])
            rows = [self.learner.values(each) for each in Translation(build, own).state(states)]
            policy.weights[0]["values"][:] = np.array(rows)[:, Translation(own, build).actions]
        return policy

    @cached_property
    def as_first(self) -> "Snapshot | None":
        """It as the fleet's first learner would hold it, if that can: all that some devices run."""
        if self._first.digest == self.recipe.digest:
            return self
        model = history.build(self._fleet, self._first)
        if model.policy().layers != self.policy.layers:
            return None
        model.resume(self.policy)
        model.experience = self.experience
        return Snapshot(self._fleet, model, self.number, self.position)

    @cached_property
    def _first(self) -> Recipe:
        return Recipe(self._fleet.mode, self._fleet.description, self._fleet.origin)


class Entry(NamedTuple):
    stamp: int  # the fleet's, when this was last checked
    identity: tuple[object, ...]
    snapshot: Snapshot


class Snapshots:
    """Loads saved versions as requests ask for them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._entries: OrderedDict[tuple[int, str], Entry] = OrderedDict()
        self._loading = threading.Lock()

    def get(self, fleet: int, role: str, number: int | None, stamp: int) -> Snapshot | None:
        """Return a version, unless it has just been deleted. Each `role` keeps one in memory."""
        key = fleet, role
        if snapshot := self._current(key, number, stamp):
            return snapshot
        with self._loading:
            return self._current(key, number, stamp) or self._load(key, number, stamp)

    def _current(self, key: tuple[int, str], number: int | None, stamp: int) -> Snapshot | None:
        entry = self._entries.get(key)
        is_current = entry and entry.stamp == stamp and entry.snapshot.number == (number or 0)
        return entry.snapshot if entry and is_current else None

    def _load(self, key: tuple[int, str], number: int | None, stamp: int) -> Snapshot | None:
        id, entry = key[0], self._entries.pop(key, None)
        with self.database.reading() as connection:
            fleet = connection.execute(fleets.select().filter_by(id=id)).first()
            query = sql.select(versions.c.saved).filter_by(fleet=id, number=number)
            if fleet is None or fleet.description is None:
                return None
            identity = fleet.public_id, fleet.epoch, number, connection.scalar(query)
            if entry and entry.identity == identity:
                snapshot = entry.snapshot
            elif (saved := history.read(connection, id, number)) or number is None:
                position = saved.position if saved else 0
                snapshot = Snapshot(fleet, history.restore(fleet, saved), number or 0, position)
            else:
                return None
        self._entries[key] = Entry(stamp, identity, snapshot)
        if len(self._entries) > KEPT:
            self._entries.popitem(last=False)
        return snapshot
