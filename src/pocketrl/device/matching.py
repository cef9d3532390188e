"""Matches an agent's sensors and actions, by name, to a policy file's or to its own store's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.device.sensor import Sensor
from pocketrl.learning import Transitions, transition_dtype
from pocketrl.policy import Field, Interface, PocketError


class View:
    """The agent's readings and actions as a learner's `interface` orders and bounds them."""

    def __init__(self, agent: Interface, interface: Interface, label: str = "The policy") -> None:
        if interface.inputs.kind != "vector" or interface.actions.kind != "discrete":
            raise PocketError(
                f"{label} is for {interface}. An agent needs one that reads named values and "
                "chooses one action."
            )
        self.interface, self.dtype = interface, transition_dtype(interface)
        self.columns = _columns(agent, interface, label)
        self.actions = match_actions(agent.actions.names, interface, label)
        self._own_actions = np.argsort(self.actions)
        self._low, self._high = interface.inputs.bounds.astype(np.float32)

    def state(self, numbers: Any) -> np.ndarray:
        raw = np.asarray(numbers, np.float32).take(self.columns, axis=-1)
        return np.minimum(np.maximum(raw, self._low), self._high)

    def scores(self, scores: np.ndarray) -> np.ndarray:
        """Put one number for each of the learner's actions in the agent's order."""
        return scores[self.actions]

    def transitions(self, stored: Transitions) -> Transitions:
        seen = np.empty(len(stored), self.dtype)
        for name in ("reward", "ended", "taught"):
            seen[name] = stored[name]
        for name in ("state", "next_state"):
            seen[name] = self.state(stored[name])
        seen["action"] = self.actions[stored["action"]]
        seen["next_legal"] = stored["next_legal"][:, self._own_actions]
        return seen


def match_actions(names: Sequence[str], other: Interface, label: str) -> np.ndarray:
    """Return the place of each of `names` among the other side's actions."""
    theirs = other.actions.names
    if sorted(names) == sorted(theirs):
        return np.array([theirs.index(name) for name in names])
    if len(names) == len(theirs) and all(name.lstrip("-").isdigit() for name in theirs):
        return np.arange(len(names))  # an outside environment only numbers its actions
    raise PocketError(
        f"{label} has the actions {', '.join(theirs)}, but the agent has {', '.join(names)}. Give "
        "the agent the same ones, in any order."
    )


def spans(fields: Sequence[Field]) -> dict[str, range]:
    """Return the raw columns of each field."""
    ends = np.cumsum([field.size for field in fields]).tolist()
    return {f.name: range(end - f.size, end) for f, end in zip(fields, ends, strict=True)}


def names_nothing(interface: Interface) -> bool:
    """Whether the fields come from a Gymnasium space that has no keys."""
    heads = {field.name.partition(".")[0] for field in interface.inputs.fields}
    return not interface.name and all(head == "observation" or head.isdigit() for head in heads)


def _columns(agent: Interface, other: Interface, label: str) -> np.ndarray:
    mine = spans(agent.inputs.fields)
    if names_nothing(other) and other.inputs.shape == agent.inputs.shape:
        return np.arange(agent.inputs.shape[0])
    lacking = [f for f in other.inputs.fields if len(mine.get(f.name, ())) != f.size]
    if lacking:
        wanted = ", ".join(f.name + (f" ({f.size} values)" if f.size > 1 else "") for f in lacking)
        raise PocketError(
            f"{label} reads {wanted}, which the agent's sensors ({', '.join(mine)}) do not give. "
            "Add sensors with those names."
        )
    return np.array([column for field in other.inputs.fields for column in mine[field.name]])


def describe(sensors: Sequence[Sensor], interface: Interface) -> dict[str, Any]:
    """Return what a store must remember to tell whether it is reopened by the same agent."""
    labels = {each.name: [str(label) for label in each.labels] for each in sensors if each.labels}
    return {"interface": interface.to_dict(), "labels": labels}


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Name all that differs between two results of `describe`."""
    (old_sensors, old_actions), (new_sensors, new_actions) = map(_summary, (stored, wanted))
    return _compare("sensor", old_sensors, new_sensors) + _compare(
        "action", old_actions, new_actions
    )


def _summary(described: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    interface = Interface.from_dict(described["interface"])
    sensors = {}
    for field in interface.inputs.fields:
        kind = (
            f"{field.categories} categories" if field.categories else f"{field.low} to {field.high}"
        )
        kind = str(described["labels"].get(field.name, kind))
        sensors[field.name] = kind if field.size == 1 else f"{field.size} x {kind}"
    return sensors, dict.fromkeys(interface.actions.names, "")


def _compare(what: str, old: dict[str, str], new: dict[str, str]) -> list[str]:
    found = [f"{what} {name!r} is gone" for name in old if name not in new]
    found += [f"{what} {name!r} is new" for name in new if name not in old]
    changed = (name for name in new if old.get(name, new[name]) != new[name])
    found += [f"{what} {name!r} was {old[name]} and is now {new[name]}" for name in changed]
    if not found and list(old) != list(new):
        return [f"its {what}s were in the order {', '.join(old)}"]
    return found
