"""Names the numbers of a record, and carries records from one app's names to another's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pocketrl.learning.experience import Transitions, as_version, blank, everything_allowed
from pocketrl.policy import Field, Inputs, Interface, PocketError, Policy

ITEM = "item."  # begins the name of each field that an item gives
MISSING = ".missing"  # ends the name of the field that is 1 while an optional sensor has no reading
KINDS = {"discrete": "named actions", "continuous": "ranges of actions", "set": "items"}


@dataclass(frozen=True)
class Layout:
    """An interface, and the names of the categories of those fields that name them."""

    interface: Interface
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, policy: Policy) -> "Layout":
        labels = policy.training.get("labels")
        return cls(policy.interface, labels if isinstance(labels, dict) else {})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Layout":
        return cls(Interface.from_dict(data["interface"]), data["labels"])

    def to_dict(self) -> dict[str, Any]:
        return {"interface": self.interface.to_dict(), "labels": dict(self.labels)}

    def named_like(self, other: "Layout") -> "Layout":
        """Take another's names, in order, for what an outside environment only numbers."""
        inputs, actions = self.interface.inputs, self.interface.actions
        theirs = other.interface
        if names_nothing(self.interface) and inputs.shape == theirs.inputs.shape:
            inputs = _renamed(inputs, theirs.inputs)
        numbered = all(name.lstrip("-").isdigit() or name == "action" for name in actions.names)
        alike = (actions.kind, actions.outputs) == (theirs.actions.kind, theirs.actions.outputs)
        if numbered and alike and sorted(actions.names) != sorted(theirs.actions.names):
            actions = replace(actions, names=theirs.actions.names)
        return replace(self, interface=replace(self.interface, inputs=inputs, actions=actions))


class Translation:
    """Gives readings, actions and records of the `source` layout as the `target` has them.

    Attributes:
        columns: For each raw column of the target, the source's column, or -1.
        actions: For each action of the target, the source's action, or -1.
    """

    def __init__(self, source: Layout, target: Layout) -> None:
        self.source, self.target, self.interface = source, target, target.interface
        kinds = source.interface.actions.kind, target.interface.actions.kind
        if kinds[0] != kinds[1]:
            old, new = (KINDS.get(kind, "several choices at once") for kind in kinds)
            raise PocketError(f"What was made for {old} cannot be used with {new}.")
        theirs, own = _places(source.interface.inputs), _places(target.interface.inputs)
        self.columns = np.array([theirs.get(key, -1) for key in own])
        names = source.interface.actions.names
        found = [names.index(n) if n in names else -1 for n in self.interface.actions.names]
        self.actions = np.array(found or range(self.interface.actions.outputs))
        self._low, self._high = self.interface.inputs.bounds.astype(np.float32)
        self._stand_in, self._excused = self._stand_ins({name for name, _ in theirs})
        self._recoded = self._recodings()
        self._same = source == target
        self._plain = not self._recoded and self.columns.min() >= 0

    @property
    def lacking(self) -> list[str]:
        """The target's fields that the source does not give, and that it cannot do without."""
        columns = self.interface.inputs.columns
        absent = np.flatnonzero((self.columns < 0) & ~self._excused)
        return list(dict.fromkeys(columns[k].name for k in absent))

    def category(self, column: int, value: int) -> int | None:
        """Return the target's number for a category of the source, if it has that one."""
        own = self.interface.inputs.columns[column]
        theirs = self.source.interface.inputs.columns[self.columns[column]]
        old, new = self.source.labels.get(theirs.name), self.target.labels.get(own.name)
        if old and new:
            return list(new).index(old[value]) if old[value] in new else None
        return value if own.bounds[0] <= value <= own.bounds[1] else None

    def state(self, numbers: Any) -> np.ndarray:
        """Return raw readings, or rows of them, held to the target's ranges."""
        return self._readings(numbers)[0]

    def legal(self, legal: np.ndarray, new: bool = False) -> np.ndarray:
        """Return allowed sets. `new` says whether they allow actions that the source lacks."""
        kind = self.interface.actions.kind
        if kind == "set":
            return legal
        if kind == "discrete":
            return np.where(self.actions < 0, new, legal[..., self.actions])
        widest = everything_allowed(self.interface)
        return np.where(self.actions < 0, widest, legal[..., self.actions].clip(*widest))

    def kept(self, records: Transitions) -> np.ndarray:
        """Return which records have an action that the target has too."""
        kind, chosen = self.interface.actions.kind, records["action"]
        if kind == "continuous":
            low, high = everything_allowed(self.interface)
            amounts = chosen[:, self.actions]
            return ((self.actions < 0) | ((amounts >= low) & (amounts <= high))).all(axis=1)
        return (chosen[:, None] == self.actions).any(axis=1) | (kind == "set")

    def transitions(self, records: Transitions) -> Transitions:
        """Return the `kept` records, which may be of any version."""
        new = records = as_version(records[self.kept(records)], self.source.interface)
        kind = self.interface.actions.kind
        if not self._same:
            new = blank(self.interface, len(records))
            for name in set(new.dtype.names or ()) - {"state", "next_state", "action"}:
                is_set = name.endswith("legal")
                new[name] = self.legal(records[name], name != "legal") if is_set else records[name]
        if kind == "discrete":
            new["action"] = (records["action"][:, None] == self.actions).argmax(axis=1)
            new["next_legal"] |= ~new["next_legal"].any(axis=1, keepdims=True)
        elif kind == "continuous":
            middle = everything_allowed(self.interface).mean(axis=0)
            new["action"] = np.where(self.actions < 0, middle, records["action"][:, self.actions])
            new["partial"] |= self.actions.min() < 0
        else:
            new["action"] = records["action"]
        for name in ("state", "next_state"):
            new[name], stood_in = self._readings(records[name])
            new["partial"] |= stood_in
        return new

    def _readings(self, numbers: Any) -> tuple[np.ndarray, np.ndarray | bool]:
        """Also return whether a stand-in took the place of any."""
        raw, stood_in = np.asarray(numbers, np.float32).take(self.columns, axis=-1), False
        if not self._plain:
            absent = np.broadcast_to(self.columns < 0, raw.shape).copy()
            for column, (first, table) in self._recoded.items():
                place = np.rint(raw[..., column] - first).clip(-1, len(table) - 1).astype(int)
                raw[..., column] = table[place]
                absent[..., column] = np.isnan(table[place])
            raw = np.where(absent, self._stand_in, raw)
            stood_in = (absent & ~self._excused).any(axis=-1)
        return np.minimum(np.maximum(raw, self._low), self._high), stood_in

    def _stand_ins(self, given: set[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return what takes each absent column's place, and whether a flag makes up for it."""
        columns = self.interface.inputs.columns
        values = np.array([stand_in(each) for each in columns], np.float32)
        flags = flags_of(self.interface.inputs)
        for k in set(flags.tolist()) - {-1}:
            sensor = columns[k].name.removesuffix(MISSING)
            values[k] = not any(f"{name}.".startswith(f"{sensor}.") for name in given)
        return values, flags >= 0

    def _recodings(self) -> dict[int, tuple[float, np.ndarray]]:
        """Return a table for each column of categories that changed. It ends in NaN, for others."""
        tables, source = {}, self.source.interface.inputs.columns
        for k, own in enumerate(self.interface.inputs.columns):
            if not own.categories or self.columns[k] < 0:
                continue
            theirs = source[self.columns[k]]
            known = theirs if theirs.categories else own
            values = range(known.start, known.start + known.categories)
            table = [self.category(k, value) for value in values]
            if table != list(values) or not theirs.categories:
                tables[k] = known.start, np.array([*table, None], float)
        return tables


def stand_in(field: Field) -> float:
    """Return the value that takes a missing reading's place: the middle, or the first category."""
    if field.categories:
        return field.start
    return 0.0 if field.low is None or field.high is None else (field.low + field.high) / 2


def flags_of(inputs: Inputs) -> np.ndarray:
    """Return for each raw column the one that says whether its sensor is missing, or -1."""
    flags = np.full(len(inputs.columns), -1)
    for k, flag in enumerate(inputs.columns):
        if flag.name.endswith(MISSING):
            sensor = flag.name.removesuffix(MISSING)
            flags[[f"{each.name}.".startswith(f"{sensor}.") for each in inputs.columns]] = k
    return flags


def spans(fields: Sequence[Field]) -> dict[str, range]:
    """Return the raw columns of each field."""
    ends = np.cumsum([field.size for field in fields]).tolist()
    return {f.name: range(end - f.size, end) for f, end in zip(fields, ends, strict=True)}


def names_nothing(interface: Interface) -> bool:
    """Whether the fields come from a Gymnasium space that has no keys."""
    heads = {field.name.partition(".")[0] for field in interface.inputs.fields}
    return not interface.name and all(head == "observation" or head.isdigit() for head in heads)


def _places(inputs: Inputs) -> dict[tuple[str, int], int]:
    """Return the raw column of each number of each field. A field's name may come in pieces."""
    counts: dict[str, int] = {}
    places = {}
    for column, each in enumerate(inputs.columns):
        counts[each.name] = counts.get(each.name, -1) + 1
        places[each.name, counts[each.name]] = column
    return places


def _renamed(inputs: Inputs, names: Inputs) -> Inputs:
    """Return the same encoding, as one field for each number, named as `names` has that place."""
    fields: list[Field] = []
    for each in inputs.fields:
        for k in range(each.size):
            start, categories = each.ranges[k] if each.ranges else (each.start, each.categories)
            name = names.columns[len(fields)].name
            origin = each.origin[k : k + 1]
            fields.append(Field(name, (), each.low, each.high, categories, start, origin=origin))
    return replace(inputs, fields=tuple(fields))
