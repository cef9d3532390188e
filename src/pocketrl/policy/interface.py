"""What a policy and a world must agree on: a name, a version, the inputs and the actions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.policy.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from pocketrl.policy.fields import Field, Inputs


@dataclass(frozen=True)
class Actions:
    """What a policy may do.

    `discrete` picks one of `names`; `set` picks one row of a set observation; `multi` makes one
    choice for each of `sizes`; `continuous` gives numbers between `low` and `high`.
    """

    kind: Literal["discrete", "set", "multi", "continuous"] = "discrete"
    names: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()  # of one multi or continuous action
    low: tuple[float, ...] = ()  # for choices, the number of the first one, where it is not 0
    high: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        numbers = math.prod(self.shape)
        wanted = {"multi": len(self.sizes), "continuous": len(self.high)}.get(self.kind, 1)
        bounds = (numbers,) if self.kind == "continuous" else (0, numbers)
        largest = 3.5e38 if self.kind == "continuous" else 2**62
        if (
            self.kind not in ("discrete", "set", "multi", "continuous")
            or not all(type(side) is int and side > 0 for side in (*self.shape, *self.sizes))
            or numbers != wanted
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
            chosen = (centre + reach * chosen).clip(self.low, self.high).astype(np.float32)
        elif self.low:
            chosen = chosen + np.array(self.low, np.int64)
        return chosen.reshape(len(chosen), *self.shape)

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
        """The map from a network's -1..1 to continuous actions. Unbounded ones are not scaled."""
        bounded = (np.abs(self.low) < 1e6) & (np.abs(self.high) < 1e6)
        low, high = np.where(bounded, self.low, -1.0), np.where(bounded, self.high, 1.0)
        return ((low + high) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)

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
        fields = [[field.name for field in side.inputs.fields] for side in (self, other)]
        for ours, others in (fields, (mine.names, theirs.names)):
            if ours != others and sorted(ours) == sorted(others):
                return False
        return (
            self.inputs.kind == other.inputs.kind
            and self.inputs.shape == other.inputs.shape
            and (mine.kind, mine.outputs, mine.sizes) == (theirs.kind, theirs.outputs, theirs.sizes)
            and (mine.low, mine.high) == (theirs.low, theirs.high)
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Interface":
        """Rebuild what `dataclasses.asdict` and JSON made of an interface."""
        fields = tuple(Field(**field) for field in data["inputs"]["fields"])
        actions: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in data["actions"].items()
        }
        inputs = Inputs(fields, data["inputs"]["kind"])
        return cls(inputs, Actions(**actions), data["name"], data["version"])

    def __str__(self) -> str:
        shape = str(self.inputs.shape).replace("-1", "any")
        owner = f"{self.name} v{self.version}" if self.name else "an outside environment"
        return f"{owner} ({self.inputs.kind} observations of shape {shape}, {self.actions})"
