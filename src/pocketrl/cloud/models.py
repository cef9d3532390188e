"""A shared fleet's model: a table that is planned here, or a network that is trained here."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.cloud.builds import Builds
from pocketrl.cloud.influence import Influence
from pocketrl.learning import Replay, Transitions, transition_dtype
from pocketrl.learning.adapting import adapt
from pocketrl.learning.catalog import make_learner
from pocketrl.learning.dyna import Dyna
from pocketrl.learning.experience import blank
from pocketrl.learning.layout import Translation
from pocketrl.learning.learner import Arrays
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.protocol.recipes import MAX_STATES, MAX_TABLE, Recipe, require_at_most

log = logging.getLogger("pocketrl.cloud")

REPLAY, REPLAY_BYTES = 200_000, 64 * 2**20
SLICE = 500  # transitions or updates between two chances to pause
MOST_RUNS, HURRIED_RUNS = 1000, 10  # for the batches that are read together
MOST_REPEATS = 64  # of one merged record in a replay
MIXED, MOST_MIXED = 24, 8192  # of the latest transitions: for each device, and in all
OWN = "fleet."  # begins the names of the saved arrays that are not the learner's

Values = Callable[[np.ndarray], np.ndarray]


class Batch(NamedTuple):
    id: int
    device: int
    transitions: int
    time: float
    format: int
    build: int
    data: bytes


def pack_transitions(records: Transitions, counts: np.ndarray) -> bytes:
    return counts.astype("<i4").tobytes() + records.tobytes()


def unpack_transitions(batch: Batch, interface: Interface) -> tuple[Transitions, np.ndarray]:
    dtype = transition_dtype(interface, batch.format)
    size = len(batch.data) // (dtype.itemsize + 4)
    return np.frombuffer(batch.data, dtype, offset=4 * size), np.frombuffer(batch.data, "<i4", size)


def _spread(records: Transitions, counts: np.ndarray, most: int) -> Transitions:
    """Undo the merging of duplicates, in proportion where there are very many."""
    if not len(records):
        return records
    scale = min(MOST_REPEATS / counts.max(), most / counts.sum(), 1)
    return records.repeat(np.ceil(counts * scale).astype(int))


class Model(ABC):
    """What the server learns for a fleet.

    Attributes:
        left_out: The devices whose uploads are not learned from, since they overrule the fleet.
        waiting: The batches that have been absorbed, but that it will need again after a restart.
    """

    def __init__(self, recipe: Recipe, builds: Builds) -> None:
        self.recipe, self.builds, self.experience = recipe, builds, 0
        self.left_out: set[int] = set()
        self.waiting: list[int] = []
        self._influence = Influence()
        self._bounds = self._influence.bounds
        self._translations: dict[int, Translation] = {}

    @abstractmethod
    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        """Learn from new uploads, a moment for each item."""

    @abstractmethod
    def publish(self) -> tuple[dict[str, np.ndarray], Values | None]:
        """Return copies of the arrays that devices get, and any quick way to read their values."""

    @abstractmethod
    def policy(self) -> Policy: ...

    @abstractmethod
    def resume(self, policy: Policy) -> None:
        """Carry on from a policy, which is in this model's layout."""

    @abstractmethod
    def _save(self) -> Arrays: ...

    @abstractmethod
    def _load(self, arrays: Arrays) -> None: ...

    def plan(self) -> bool:
        """Plan a little. Return whether there was anything to do."""
        return False

    @property
    def recalls(self) -> int:
        """How many of the transitions that it has learned from it needs again after a restart."""
        return 0

    def recall(self, batches: Iterable[Batch]) -> None:  # noqa: B027
        """Take those back, oldest first."""

    def save(self) -> dict[str, np.ndarray]:
        return {**self._save(), **{OWN + k: array for k, array in self._own().items()}}

    def load(self, arrays: Arrays) -> None:
        self._load({name: array for name, array in arrays.items() if not name.startswith(OWN)})
        self._load_own({k.removeprefix(OWN): v for k, v in arrays.items() if k.startswith(OWN)})

    def carry_over(self, old: "Model") -> None:
        """Go on from a model of other sensors and actions."""
        self.resume(adapt(old.policy(), self.recipe.layout, old.recipe.layout))
        self.experience, self._influence = old.experience, old._influence

    def records(self, batch: Batch) -> tuple[Transitions, np.ndarray]:
        """Return an upload in this model's layout, and how often each record happened."""
        if batch.build not in self._translations:
            self._translations[batch.build] = self.builds.translation(
                batch.build, self.recipe.layout
            )
        translation = self._translations[batch.build]
        records, counts = unpack_transitions(batch, translation.source.interface)
        return translation.transitions(records), counts[translation.kept(records)]

    def replayed(self, batches: Iterable[Batch]) -> Transitions:
        """Return the steps of uploads that it has learned from, within the same bounds."""
        influence = Influence()
        parts = [_spread(*self._admitted(batch, influence), REPLAY) for batch in batches]
        steps = np.concatenate([blank(self.recipe.layout.interface, 0), *parts])
        steps["reward"] = steps["reward"].clip(*influence.bounds)
        return steps

    def _narrowed(self) -> bool:
        """Whether the bounds on rewards have closed in on some that were let through before."""
        before, self._bounds = self._bounds, self._influence.bounds
        return self._bounds[0] > before[0] or self._bounds[1] < before[1]

    def _admitted(self, batch: Batch, influence: Influence) -> tuple[Transitions, np.ndarray]:
        records, counts = self.records(batch)
        if batch.device in self.left_out or not len(records):
            return records[:0], counts[:0]
        return influence.admit(batch.device, batch.time, records, counts, seed=batch.id)

    def _own(self) -> Arrays:
        return self._influence.save()

    def _load_own(self, arrays: Arrays) -> None:
        self._influence.load(arrays)


class Planned(Model):
    """Dyna on a table."""

    def __init__(self, recipe: Recipe, builds: Builds, planner: str) -> None:
        super().__init__(recipe, builds)
        start, interface = recipe.learner(), recipe.layout.interface
        row = interface.actions.outputs + interface.inputs.shape[0]
        self.learner = Dyna(
            interface,
            planner=planner,
            rule=start.kind,
            max_states=min(MAX_STATES, MAX_TABLE // row),
            **start.settings,
        )
        self._file = start.share()
        require_at_most("table rows", len(self._file["cells"]), MAX_STATES)
        self.learner.take(self._file)
        self.learner.respect(self._file)

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        for batch in batches:
            records, counts = self._admitted(batch, self._influence)
            if self._narrowed():
                self.learner.clip_rewards(*self._bounds)
            for start in range(0, len(records), SLICE):
                part = slice(start, start + SLICE)
                self.learner.absorb(records[part], counts[part].tolist())
                yield
            self.experience += batch.transitions

    def plan(self) -> bool:
        if self.learner.settled:
            return False
        self.learner.plan(SLICE)
        return True

    def publish(self) -> tuple[dict[str, np.ndarray], Values]:
        table, index, grid = self.learner.table(), dict(self.learner.index), self.learner.grid
        unknown = np.zeros(self.learner.actions)

        def values(state: np.ndarray) -> np.ndarray:
            row = index.get(tuple(grid.cells(state).tolist()))
            # As in Dyna-Q, an untried action is worth 0.
            return unknown if row is None else table["values"][row] * (table["tries"][row] > 0)

        return table, values

    def policy(self) -> Policy:
        return self.learner.policy()

    def resume(self, policy: Policy) -> None:
        table = make_learner("q-learning", {"bins": self.learner.bins}, self.recipe.layout)
        table.resume(policy, blank(table.interface, 0))
        rows = table.share()
        self.learner.take({**rows, "tries": np.ones_like(rows["tries"])})

    def _save(self) -> Arrays:
        return self.learner.save()

    def _load(self, arrays: Arrays) -> None:
        self.learner.load(arrays)


class Trained(Model):
    """A network that learns from the fleet's latest transitions."""

    def __init__(self, recipe: Recipe, builds: Builds, seed: int) -> None:
        super().__init__(recipe, builds)
        self.learner, self._rng = recipe.learner(seed), np.random.default_rng(seed)
        interface = recipe.layout.interface
        fitting = REPLAY_BYTES // transition_dtype(interface).itemsize
        self.replay = Replay(interface, min(REPLAY, fitting))

    @property
    def recalls(self) -> int:
        return self.replay.capacity

    def recall(self, batches: Iterable[Batch]) -> None:
        self.replay = Replay(self.learner.interface, self.replay.capacity)
        steps = self.replayed(batches)
        if self._mixes:  # in stretches, so that a real change still shows
            size = min(self._influence.devices * MIXED, MOST_MIXED)
            steps = steps[np.argsort(np.arange(len(steps)) + size * self._rng.random(len(steps)))]
        self.replay.add(steps)

    @property
    def _mixes(self) -> bool:
        """Whether one odd device's run of steps could pass for a change of everyone's world."""
        return self.learner.heeds_order and self._influence.devices > 2

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        runs = HURRIED_RUNS if hurry else max(MOST_RUNS // len(batches), 1)
        for group in [batches] if hurry else ([batch] for batch in batches):
            before = {name: array.copy() for name, array in self.learner.save().items()}
            admitted = (self._admitted(batch, self._influence) for batch in group)
            steps = np.concatenate([_spread(*each, self.replay.capacity) for each in admitted])
            if self._narrowed():
                for kept in (steps, self.replay.transitions):
                    kept["reward"] = kept["reward"].clip(*self._bounds)
            yield from self._train(steps, -(-len(steps) // runs))
            try:
                self.learner.check(self.learner.share())
            except PocketError:
                log.warning(
                    "Training up to batch %d gave no finite values; it is left out.", group[-1].id
                )
                self.learner.load(before)
                kept = self.replay.transitions[: -len(steps)]
                self.replay = Replay(self.learner.interface, self.replay.capacity)
                self.replay.add(kept)
            self.experience += sum(batch.transitions for batch in group)

    def _train(self, waiting: Transitions, least: int) -> Iterator[None]:
        devices, upload = self._influence.devices, len(waiting)
        while len(waiting):
            size = max(self.learner.run_every, least)
            fresh, waiting = waiting[:size], waiting[size:]
            self.replay.add(fresh)
            if self._mixes:
                latest = self.replay.transitions[-min(devices * max(upload, MIXED), MOST_MIXED) :]
                latest[:] = latest[self._rng.permutation(len(latest))]
            with np.errstate(all="ignore"):
                self.learner.learn(self.replay.transitions, fresh, self._rng)
            yield

    def publish(self) -> tuple[dict[str, np.ndarray], None]:
        return self.learner.share(), None

    def policy(self) -> Policy:
        return self.learner.policy()

    def resume(self, policy: Policy) -> None:
        self.learner.resume(policy, self.replay.transitions)

    def _save(self) -> Arrays:
        return self.learner.save()

    def _load(self, arrays: Arrays) -> None:
        self.learner.load(arrays)
