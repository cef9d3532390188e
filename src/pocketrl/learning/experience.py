"""The experience record, which a store, the wire, a server and offline training all hold."""

from functools import lru_cache

import numpy as np

from pocketrl.base.errors import refuse_newer
from pocketrl.policy import Interface

Transitions = np.ndarray  # a structured array of `transition_dtype`

RECORD_VERSION = 2


@lru_cache(maxsize=64)
def transition_dtype(interface: Interface, version: int = RECORD_VERSION) -> np.dtype:
    """Return the record of one step. Its bytes are the same on every machine.

    Version 1 has only the first seven of these fields.

    state, next_state  Raw readings. With items, those of the chosen item follow the user's.
    action             An index; for ranges, their numbers; with items, the chosen one's place.
    reward             The sum of all that the step paid.
    next_legal, legal  The allowed set after and before the step: see `everything_allowed`.
    ended              A true ending, after which nothing can be earned. A cut-off is not one.
    taught             The app's own rule chose the action.
    probability        With which the action was chosen; for ranges, a density. 0 if unknown.
    time               Of the decision, in seconds since 1970. 0 if unknown.
    waited             Seconds after which the default stood in for a reward that never came, or 0.
    version, release   How often the device's policy had changed, and which of its fleet's it ran.
    simulated          A world stood in for the sensors.
    cut                The episode was cut off here.
    gap                What followed was not seen, so `state` stands in for `next_state`.
    partial            It was recorded without some sensor, whose place holds a stand-in.
    """
    refuse_newer("This experience", version, RECORD_VERSION)
    state, legal = ("<f4", interface.inputs.shape[-1:]), everything_allowed(interface)
    allowed = legal.dtype.str, legal.shape
    continuous = interface.actions.kind == "continuous"
    first = [
        ("state", *state),
        ("action", "<f4", legal.shape[1:]) if continuous else ("action", "<i4"),
        ("reward", "<f4"),
        ("next_state", *state),
        ("next_legal", *allowed),
        ("ended", "?"),
        ("taught", "?"),
    ]
    second = [
        ("legal", *allowed),
        ("probability", "<f4"),
        ("time", "<f8"),
        ("waited", "<f4"),
        ("version", "<u4"),
        ("release", "<u4"),
        *((flag, "?") for flag in ("simulated", "cut", "gap", "partial")),
    ]
    return np.dtype(first if version == 1 else first + second)


def everything_allowed(interface: Interface) -> np.ndarray:
    """Return the widest allowed set: a flag for each action, or the ranges' lows and highs [2, K].

    Items have one flag, since those that were on offer are kept beside the record.
    """
    actions = interface.actions
    if actions.kind == "continuous":
        return np.array([actions.low, actions.high], "<f4")
    return np.ones(actions.outputs, bool)


def blank(interface: Interface, size: int) -> Transitions:
    """Return records in which everything is allowed, and all else is 0."""
    records = np.zeros(size, transition_dtype(interface))
    records["legal"] = records["next_legal"] = everything_allowed(interface)
    return records


def as_version(
    records: Transitions, interface: Interface, version: int = RECORD_VERSION
) -> Transitions:
    """Return records of any version as those of another."""
    dtype = transition_dtype(interface, version)
    if records.dtype == dtype:
        return records
    latest = blank(interface, len(records))
    latest[list(records.dtype.names or ())] = records
    return latest[list(dtype.names or ())].astype(dtype)


class Replay:
    """The latest `capacity` transitions, oldest first. Memory grows only as it fills."""

    def __init__(self, interface: Interface, capacity: int) -> None:
        self.interface, self.capacity = interface, capacity
        self._rows = blank(interface, 0)
        self._end = 0

    @property
    def transitions(self) -> Transitions:
        """A view, good until the next `add`."""
        return self._rows[max(self._end - self.capacity, 0) : self._end]

    def add(self, new: Transitions) -> None:
        if self._end + len(new) > len(self._rows):
            kept = self.transitions
            self._rows = np.zeros(len(kept) * 3 // 2 + len(new), kept.dtype)
            self._rows[: len(kept)], self._end = kept, len(kept)
        self._rows[self._end : self._end + len(new)] = as_version(new, self.interface)
        self._end += len(new)
