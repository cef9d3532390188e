"""A fleet's model: a planned table, a network trained here, or the average of devices' networks."""

import io
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pocketrl.learning import DQN, QLearning, Replay, Transitions, transition_dtype
from pocketrl.learning.dense import is_trainable
from pocketrl.learning.dyna import Dyna
from pocketrl.learning.grid import OPEN_CELLS
from pocketrl.learning.learner import GAMMA
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.policy.table import Table
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, Message

log = logging.getLogger("pocketrl.cloud")

MAX_READINGS, MAX_INPUTS = 1024, 2**17  # before and after encoding
MAX_WEIGHTS = 2**20
MAX_STATES, MAX_TABLE = 200_000, 2**21  # rows, and numbers in all
REPLAY, REPLAY_BYTES = 200_000, 64 * 2**20
SLICE = 500  # transitions or updates between two chances to pause
MOST_RUNS, HURRIED_RUNS = 1000, 10  # for the batches that are read together
MOST_REPEATS = 64  # of one merged record in a replay
MIXING, MOST_MIXED = 4.0, 0.5
ACTIVE_ROUNDS = 4  # that a device may miss and still count in the average

Values = Callable[[np.ndarray], np.ndarray]


class Batch(NamedTuple):
    id: int
    device: int
    transitions: int
    data: bytes


def pack_transitions(records: Transitions, counts: np.ndarray) -> bytes:
    return counts.astype("<i4").tobytes() + records.tobytes()


def unpack_transitions(data: bytes, dtype: np.dtype) -> tuple[Transitions, np.ndarray]:
    size = len(data) // (dtype.itemsize + 4)
    return np.frombuffer(data, dtype, offset=4 * size), np.frombuffer(data, "<i4", size)


def pack_weights(weights: Mapping[str, np.ndarray], from_fleet: bool) -> bytes:
    parts = [from_fleet], weights["learning"], weights["acting"]
    return np.concatenate(parts, dtype="<f4").tobytes()


class Planned:
    """Dyna on a table."""

    def __init__(self, interface: Interface, fleet: Any, origin: Policy | None) -> None:
        description = fleet.description
        row = interface.actions.outputs + interface.inputs.shape[0]
        self.dtype, self.experience = transition_dtype(interface, 1), 0
        self.learner = Dyna(
            interface,
            planner=fleet.planner,
            rule=description["learner"],
            gamma=description["gamma"],
            bins=description["bins"],
            max_states=min(MAX_STATES, MAX_TABLE // row),
        )
        self._origin = origin

    def begin(self, saved: Mapping[str, np.ndarray] | None) -> None:
        if saved:
            self.learner.load(saved)
        if self._origin:
            table = QLearning(origin=self._origin)
            table.start(self._origin.interface, np.random.default_rng(0))
            if not saved:
                self.learner.take(table.save())
            self.learner.respect(table.save())

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        for batch in batches:
            records, counts = unpack_transitions(batch.data, self.dtype)
            for start in range(0, len(records), SLICE):
                part = slice(start, start + SLICE)
                self.learner.absorb(records[part], counts[part].tolist())
                yield
            self.experience += batch.transitions

    def plan(self) -> bool:
        """Plan a little. Return whether there was anything to do."""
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


class Trained:
    """A DQN that learns from the fleet's latest transitions."""

    def __init__(self, interface: Interface, fleet: Any, origin: Policy | None) -> None:
        description = fleet.description
        self.dtype, self.experience = transition_dtype(interface, 1), 0
        self.learner = DQN(hidden=description["hidden"], gamma=description["gamma"], origin=origin)
        self._rng = np.random.default_rng(int(fleet.public_id, 16))
        self.learner.start(interface, self._rng)
        self.replay = Replay(interface, min(REPLAY, REPLAY_BYTES // self.dtype.itemsize))

    def begin(self, saved: Mapping[str, np.ndarray] | None) -> None:
        if saved:
            self.learner.load(saved)

    def spread(self, batch: Batch) -> Transitions:
        """Undo the merging of duplicates, in proportion where there are very many."""
        records, counts = unpack_transitions(batch.data, self.dtype)
        scale = min(MOST_REPEATS / counts.max(), self.replay.capacity / counts.sum(), 1)
        return records.repeat(np.ceil(counts * scale).astype(int))

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        runs = max((HURRIED_RUNS if hurry else MOST_RUNS) // len(batches), 1)
        for batch in batches:
            before = {name: array.copy() for name, array in self.learner.save().items()}
            steps = self.spread(batch)
            yield from self._train(steps, -(-len(steps) // runs))
            try:
                self.learner.check(self.learner.share())
            except PocketError:
                log.warning("Training on batch %d gave no finite values; it is left out.", batch.id)
                self.learner.load(before)
                kept = self.replay.transitions[: -len(steps)]
                self.replay = Replay(self.learner.interface, self.replay.capacity)
                self.replay.add(kept)
            self.experience += batch.transitions

    def _train(self, waiting: Transitions, least: int) -> Iterator[None]:
        while len(waiting):
            size = max(self.learner.run_every, least)
            fresh, waiting = waiting[:size], waiting[size:]
            self.replay.add(fresh)
            with np.errstate(all="ignore"):
                self.learner.learn(self.replay.transitions, fresh, self._rng)
            yield

    def plan(self) -> bool:
        return False

    def publish(self) -> tuple[dict[str, np.ndarray], Values]:
        dqn, weights = self.learner, self.learner.share()
        acting, encode = dqn.net.views(weights["acting"]), dqn.interface.inputs.encode
        return weights, lambda state: dqn.net.forward(acting, encode(np, state))[-1]


class Averaged(Trained):
    """A running average of the devices' weights, each counted by the steps behind it.

    No device waits for another: each upload moves the average a share of the way towards it, as in
    asynchronous federated optimisation (Xie et al., 2019).
    """

    def __init__(self, interface: Interface, fleet: Any, origin: Policy | None) -> None:
        super().__init__(interface, fleet, origin)
        self._active: dict[int, tuple[int, int]] = {}  # each device's last steps, and when
        self._uploads = self._steps = 0

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        for batch in filter(lambda batch: batch.data, batches):
            numbers = np.frombuffer(batch.data, "<f4")
            weights = dict(zip(("learning", "acting"), numbers[1:].reshape(2, -1), strict=True))
            if numbers[0]:
                own, share = self.learner.share(), self._share(batch)
                self.learner.take({k: (1 - share) * own[k] + share * weights[k] for k in weights})
                self.experience += batch.transitions
            elif batch.transitions > self.experience and not self.learner.origin:
                # Networks that began apart cannot be averaged, so the better trained one stays.
                self.learner.take(weights)
                self.experience = batch.transitions
            yield

    def _share(self, batch: Batch) -> float:
        active = self._active
        self._uploads += 1
        self._steps += batch.transitions - active.pop(batch.device, (0, 0))[0]
        active[batch.device] = batch.transitions, self._uploads
        while active[oldest := next(iter(active))][1] < self._uploads - ACTIVE_ROUNDS * len(active):
            self._steps -= active.pop(oldest)[0]
        return min(MIXING * batch.transitions / self._steps, max(MOST_MIXED, 1 / len(active)))

    def publish(self) -> tuple[dict[str, np.ndarray], Values]:
        arrays, values = super().publish()
        del arrays["tries"]
        return arrays, values


def build(fleet: Any) -> Planned | Trained:
    """Return the untrained model of a row of `fleets`, or refuse one beyond the server's limits."""
    description = fleet.description
    origin = Policy.load(io.BytesIO(fleet.origin)) if fleet.origin else None
    interface = origin.interface if origin else messages.interface_of(description)
    inputs, actions = interface.inputs, interface.actions.outputs
    _limit("readings", inputs.shape[0], MAX_READINGS)
    _limit("encoded inputs", inputs.encoded_shape[0], MAX_INPUTS)
    if description["learner"] != "dqn":
        if fleet.mode == FEDERATED:
            raise PocketError("A federated fleet needs a network: a table's rows are readings.")
        return Planned(interface, fleet, origin)
    widths = inputs.encoded_shape[0], *description["hidden"], actions + 1
    _limit("weights", sum((a + 1) * b for a, b in itertools.pairwise(widths)), MAX_WEIGHTS)
    _limit("counters", (widths[0] + OPEN_CELLS * inputs.shape[0]) * actions, MAX_TABLE)
    return (Averaged if fleet.mode == FEDERATED else Trained)(interface, fleet, origin)


def describe_policy(policy: Policy) -> Message:
    """Return the description of a fleet that starts from `policy`, if one can."""
    interface, settings = policy.interface, policy.training.get("settings", {})
    is_table = isinstance(policy.layers[0], Table)
    plain = (interface.inputs.kind, interface.actions.kind, policy.stack) == (
        "vector",
        "discrete",
        1,
    )
    if not plain or policy.head != "values" or not (is_table or is_trainable(policy.layers)):
        raise PocketError(
            "A fleet goes on learning from a table or a dense network of action values, which "
            "this policy is not. Train one with: pocketrl train WORLD --algo dqn"
        )
    if is_table:
        table = QLearning(origin=policy)
        table.start(interface, np.random.default_rng(0))
        _limit("table rows", len(table.table), MAX_STATES)
        return messages.describe(interface, table.kind, table.gamma, bins=table.bins)
    hidden = [layer["b"].size for layer in policy.weights if "b" in layer][:-1]
    return messages.describe(interface, DQN.kind, settings.get("gamma", GAMMA), hidden=hidden)


def _limit(what: str, size: float, limit: int) -> None:
    if size > limit:
        raise PocketError(f"This model has {size:,} {what}, above the server's limit of {limit:,}.")
