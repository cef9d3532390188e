"""An app's builds side by side: the fleet learns on all the sensors and actions that any has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from pocketrl.learning.layout import ITEM, KINDS, Layout, Translation
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError
from pocketrl.protocol.messages import Message
from pocketrl.protocol.recipes import digest_of, layout_of

MAX_BUILDS = 32


class Builds:
    """A fleet's first description and its later ones.

    Attributes:
        union: The layout that has room for them all.
    """

    def __init__(self, first: Message, later: Sequence[Message]) -> None:
        self.descriptions = [first, *later]
        self.layouts = [layout_of(each) for each in self.descriptions]
        self.names = [name_of(each) for each in self.layouts]
        self.union = reduce(widened, self.layouts)

    def number(self, name: str) -> int:
        """Return a build's place. No name is the first."""
        if name and name not in self.names:
            raise PocketError(f"This fleet has no build {name!r}. Call /v1/join for its name.")
        return self.names.index(name) if name else 0

    def translation(self, number: int, target: Layout) -> Translation:
        return Translation(self.layouts[number], target.named_like(self.layouts[number]))


def name_of(layout: Layout) -> str:
    stored = layout.interface.to_dict()
    for field in stored["inputs"]["fields"]:  # JSON from elsewhere may write 10.0 as 10
        field |= {end: float(field[end]) for end in ("low", "high") if field[end] is not None}
    return digest_of([stored, layout.labels])


def widened(fleet: Layout, build: Layout) -> Layout:
    """Return a fleet's layout with room for a build, or refuse one that is another app."""
    ours, theirs = fleet.interface, build.interface
    if ours.actions.kind != theirs.actions.kind:
        kinds = KINDS[ours.actions.kind], KINDS[theirs.actions.kind]
        raise PocketError("The fleet has {}, but this device has {}.".format(*kinds))
    named = fleet.named_like(build).interface  # what a file only numbers has no names to match
    fields, labels = {field.name: field for field in ours.inputs.fields}, dict(fleet.labels)
    if named.inputs == ours.inputs:
        _require_overlap("sensors", list(fields), [field.name for field in theirs.inputs.fields])
        for field in theirs.inputs.fields:
            if names := build.labels.get(field.name):
                labels[field.name] = list(dict.fromkeys([*labels.get(field.name, ()), *names]))
            fields[field.name] = _widest(fields.get(field.name, field), field, labels)
    inputs = tuple(sorted(fields.values(), key=lambda field: field.name.startswith(ITEM)))
    actions = ours.actions
    if named.actions == actions and actions.kind != "set":
        actions = _all_actions(actions, theirs.actions)
    labels = {k: names for k, names in labels.items() if len(names) == fields[k].categories}
    return Layout(Interface(Inputs(inputs, ours.inputs.kind), actions), labels)


def _widest(old: Field, new: Field, labels: Mapping[str, Sequence[str]]) -> Field:
    if old.size != new.size:
        raise PocketError(
            f"The fleet's sensor {old.name!r} has {old.size} values, but this device's has "
            f"{new.size}. Give the new one another name."
        )
    if old.categories and new.categories:
        start = min(old.start, new.start)
        count = int(max(old.bounds[1], new.bounds[1])) - start + 1
        return replace(old, start=start, categories=max(count, len(labels.get(old.name, ()))))
    if old.low is None or old.high is None or new.low is None or new.high is None:
        return old
    return replace(old, low=min(old.low, new.low), high=max(old.high, new.high))


def _all_actions(old: Actions, new: Actions) -> Actions:
    _require_overlap("actions", old.names, new.names)
    names = tuple(dict.fromkeys(old.names + new.names))
    if old.kind == "discrete":
        return replace(old, names=names)
    ends: dict[str, list[float]] = {name: [] for name in names}
    for each in (old, new):
        for name, low, high in zip(each.names, each.low, each.high, strict=True):
            ends[name] += low, high
    lows, highs = (tuple(map(pick, ends.values())) for pick in (min, max))
    return replace(old, names=names, shape=(len(names),), low=lows, high=highs)


def _require_overlap(what: str, ours: Sequence[str], theirs: Sequence[str]) -> None:
    if not {*ours} & {*theirs}:
        raise PocketError(
            f"The fleet has the {what} {', '.join(ours)[:150]}, and this device has none of them: "
            f"it has {', '.join(theirs)[:150]}. Another app needs another fleet."
        )
