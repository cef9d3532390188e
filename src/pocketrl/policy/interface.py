"""What a policy and a world must agree on: a name, a version, the inputs and the actions."""

import math
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.policy.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from pocketrl.policy.fields import Field, Inputs

UNBOUNDED = 1e38  # from here on a bound stands for infinity, as the largest float32 often does
MASK = "action_mask"

MAX_INPUTS = 2**24  # numbers in one encoded observation
TOO_LARGE = f"its observation is empty or above the limit of {MAX_INPUTS:,} numbers"


@dataclass(frozen=True)
class Actions:
    """What a policy may do.

    `discrete` picks one of `names`; `set` picks one row of a set observation; `multi` makes one
    choice for each of `sizes`; `continuous` gives numbers between `low` and `high`.

    `dtype` is that of an action, unless it is int64 or float32. Without `whole_range`, a number is
    scaled only if both of its bounds are under a million, as in policy files of version 1.
    """

    kind: Literal["discrete", "set", "multi", "continuous"] = "discrete"
    names: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()  # of one multi or continuous action
    low: tuple[float, ...] = ()  # for choices, the number of the first one, where it is not 0
    high: tuple[float, ...] = ()
    _: KW_ONLY
    dtype: str = ""
    whole_range: bool = False

    def __post_init__(self) -> None:
        numbers = math.prod(self.shape)
        wanted = {"multi": len(self.sizes), "continuous": len(self.high)}.get(self.kind, 1)
        bounds = (numbers,) if self.kind == "continuous" else (0, numbers)
        largest = math.inf if self.kind == "continuous" else 2**62
        if (
            self.kind not in ("discrete", "set", "multi", "continuous")
            or not all(type(side) is int and side > 0 for side in (*self.shape, *self.sizes))
            or (self.dtype and np.dtype(self.dtype).kind not in "biuf")
            or numbers != wanted
            or (self.sizes and self.kind != "multi")
            or len(self.low) not in bounds
            or not all(abs(bound) < largest for bound in (*self.low, *self.high))
        ):
            raise PocketError(f"These actions contradict themselves: {self!r}.")

    @property
    def outputs(self) -> int:
        """How many numbers a network gives for these actions; for a set, for each row."""
        counts = {"discrete": len(self.names), "set": 1, "multi": sum(self.sizes)}
        return counts.get(self.kind, len(self.low))

    @cached_property
    def distribution(self) -> Distribution:
        """How a network's outputs become these actions."""
        if self.kind == "continuous":
            return Gaussian(self.outputs)
        return MultiCategorical(self.sizes) if self.kind == "multi" else Categorical()

    @property
    def is_one_choice(self) -> bool:
        return type(self.distribution) is Categorical

    def unpack(self, chosen: np.ndarray) -> np.ndarray:
        """Turn a batch of the network's choices into the environment's actions."""
        if self.kind == "continuous":
            centre, reach = self.centre_and_reach
            chosen = (centre + reach * chosen).clip(self.low, self.high)
        elif self.low:
            chosen = chosen + np.array(self.low, np.int64)
        return chosen.astype(self.numpy_dtype).reshape(len(chosen), *self.shape)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(self.dtype or ("float32" if self.kind == "continuous" else "int64"))

    def pack(self, action: Any, count: int) -> np.ndarray:
        """Undo `unpack` for one action, where `count` choices exist. Says why one is invalid."""
        array = np.asarray(action)
        if array.shape != self.shape or array.dtype.kind not in "biuf":
            raise ValueError(f"is not one of {self}")
        if self.kind == "continuous":
            centre, reach = self.centre_and_reach
            return (array.ravel() - centre) / np.where(reach > 0, reach, 1)
        chosen = array.ravel() - np.array(self.low or 0, np.int64)
        if array.dtype.kind == "f" or not ((chosen >= 0) & (chosen < (self.sizes or count))).all():
            raise ValueError(f"is not one of the {count} actions")
        return chosen if self.kind == "multi" else chosen[0]

    @cached_property
    def centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from a network's -1..1 to continuous actions, in float64."""
        low, high = np.array([self.low, self.high], float)
        has_low, has_high = np.abs([low, high]) < (UNBOUNDED if self.whole_range else 1e6)
        if not self.whole_range:
            has_low = has_high = has_low & has_high
        # With one bound, the range begins there, and is at least as wide as that is far from 0.
        low, high = np.where(has_low, low, -1.0), np.where(has_high, high, 1.0)
        high = np.where(has_low & ~has_high, low + 2 * np.maximum(abs(low), 1), high)
        low = np.where(has_high & ~has_low, high - 2 * np.maximum(abs(high), 1), low)
        return (low + high) / 2, (high - low) / 2

    def __str__(self) -> str:
        return {
            "discrete": f"{len(self.names)} actions",
            "set": "one action for each row",
            "multi": f"choices among {self.sizes}",
            "continuous": f"continuous actions of shape {self.shape}",
        }[self.kind]


@dataclass(frozen=True)
class Interface:
    """The inputs and actions of a world or an agent. An outside environment has no `name`."""

    inputs: Inputs
    actions: Actions
    name: str = ""
    version: int = 0

    def fits(self, other: "Interface") -> bool:
        """Match by name and version, or by spaces alone where either side names nothing."""
        mine, theirs = self.actions, other.actions
        if self.name and other.name:
            return self == other
        # An agent has no name, but its sensors and actions do: another order is another meaning.
        names = [[field.name for field in side.inputs.fields] for side in (self, other)]
        for ours, others in (names, (mine.names, theirs.names)):
            if ours != others and sorted(ours) == sorted(others):
                return False
        return (
            self.inputs.kind == other.inputs.kind
            and self.inputs.shape == other.inputs.shape
            and (mine.kind, mine.outputs, mine.sizes) == (theirs.kind, theirs.outputs, theirs.sizes)
            and (mine.low, mine.high) == (theirs.low, theirs.high)
        )

    @cached_property
    def mask_columns(self) -> np.ndarray:
        """The raw numbers of an observation that are its mask, as in RLlib and PettingZoo."""
        inputs, actions = self.inputs, self.actions
        columns = [
            column
            for field, span in zip(inputs.fields, inputs.spans(), strict=True)
            if MASK in field.name.split(".")
            for column in range(span.start, span.stop)
        ]
        is_choice = inputs.kind == "vector" and not actions.distribution.log_stds
        return np.array(columns if is_choice and len(columns) == actions.outputs else [], int)

    def as_version_1(self) -> "Interface":
        """Return the same spaces, as version 1 of the policy file could describe them."""
        plain = tuple(
            Field(
                each.name,
                each.source or each.shape,
                each.low,
                each.high,
                each.categories,
                each.start,
            )
            for each in self.inputs.fields
        )
        actions = replace(self.actions, dtype="", whole_range=False)
        return replace(self, inputs=replace(self.inputs, fields=plain), actions=actions)

    def to_dict(self) -> dict[str, Any]:
        """Return what JSON stores. Keywords that are not used are left out."""
        inputs = {"fields": tuple(map(_stored, self.inputs.fields)), "kind": self.inputs.kind}
        return {**asdict(self), "inputs": inputs, "actions": _stored(self.actions)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Interface":
        """Rebuild what `to_dict` and JSON made of an interface, unless it would fill the memory."""
        own = tuple(Field(**field) for field in data["inputs"]["fields"])
        if sum(each.size for each in own) > MAX_INPUTS:
            raise ValueError(TOO_LARGE)
        actions: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in data["actions"].items()
        }
        inputs = Inputs(own, data["inputs"]["kind"])
        return cls(inputs, Actions(**actions), data["name"], data["version"])

    def __str__(self) -> str:
        shape = str(self.inputs.shape).replace("-1", "any")
        owner = f"{self.name} v{self.version}" if self.name else "an outside environment"
        return f"{owner} ({self.inputs.kind} observations of shape {shape}, {self.actions})"


def _stored(record: Field | Actions) -> dict[str, Any]:
    unused = {
        each.name for each in fields(record) if each.kw_only and not getattr(record, each.name)
    }
    return {name: value for name, value in asdict(record).items() if name not in unused}
