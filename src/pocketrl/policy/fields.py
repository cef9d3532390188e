"""Named observation fields, and how raw readings become a network's inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.errors import PocketError


@dataclass(frozen=True)
class Field:
    """One named reading of a world or a sensor.

    With `low` and `high` it is scaled to -1..1. With `categories` it holds a whole number from
    `start` on and is encoded one-hot. With neither it reaches the network as it is.
    """

    name: str
    shape: tuple[int, ...] = ()
    low: float | None = None
    high: float | None = None
    categories: int = 0
    start: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if (self.low is None) != (self.high is None):
            raise PocketError(f"Field {self.name!r} needs both low and high, or neither.")
        if self.low is not None and self.high is not None and not self.low < self.high:
            raise PocketError(f"Field {self.name!r} has low={self.low}, not below {self.high}.")

    @property
    def size(self) -> int:
        """How many raw numbers the field holds."""
        return math.prod(self.shape)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest raw value."""
        if self.categories:
            return self.start, self.start + self.categories - 1
        if self.low is None or self.high is None:
            return -math.inf, math.inf
        return self.low, self.high


class Encoding(NamedTuple):
    """For each encoded column: the raw column that it reads, and what is done to it."""

    source: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    one_hot: np.ndarray  # where true, the column is `raw == offset`


@dataclass(frozen=True)
class Inputs:
    """What a policy observes.

    A `vector` is its fields end to end. A `set` has one such row for each of any number of
    items (dew's devices). An `image` is one field of bytes.
    """

    fields: tuple[Field, ...]
    kind: Literal["vector", "set", "image"] = "vector"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one raw observation, with -1 for the rows of a set."""
        if self.kind == "image":
            return self.fields[0].shape
        width = sum(field.size for field in self.fields)
        return (-1, width) if self.kind == "set" else (width,)

    @cached_property
    def columns(self) -> list[Field]:
        """The field that each raw number of a vector, or of a set's row, belongs to."""
        return [field for field in self.fields for _ in range(field.size)]

    @cached_property
    def bounds(self) -> np.ndarray:
        """The least and the greatest value of each of `columns`, as two rows."""
        return np.array([field.bounds for field in self.columns]).T

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """The shape of one observation after `encode`."""
        if self.kind == "image":
            return self.shape
        return (*self.shape[:-1], sum(f.size * max(f.categories, 1) for f in self.fields))

    @cached_property
    def encoding(self) -> Encoding | None:
        """The encoding as arrays, or None where it changes nothing."""
        if self.kind == "image" or all(
            not f.categories and (f.low, f.high) in ((None, None), (-1, 1)) for f in self.fields
        ):
            return None
        scales = [(-1, 1) if f.low is None else f.bounds for f in self.fields]
        kinds = [
            (f.start, 1, f.categories) if f.categories else ((low + high) / 2, 2 / (high - low), 0)
            for f, (low, high) in zip(self.fields, scales, strict=True)
        ]
        offset, scale, categories = np.repeat(kinds, [f.size for f in self.fields], axis=0).T
        widths = np.maximum(categories, 1).astype(int)
        source = np.arange(len(widths)).repeat(widths)
        category = np.arange(len(source)) - (widths.cumsum() - widths)[source]
        return Encoding(
            source,
            (offset[source] + category).astype("f4"),
            scale.astype("f4")[source],
            (categories > 0)[source],
        )

    def encode(self, xp: Namespace, raw: Array) -> Array:
        """Scale ranges and spread categories, along the last axis of `raw`."""
        plan = self.encoding
        if plan is None:
            return raw
        if not plan.one_hot.any():
            return (raw - plan.offset) * plan.scale
        shifted = xp.take(raw, plan.source, axis=-1) - plan.offset
        return xp.where(plan.one_hot, shifted == 0, shifted * plan.scale)

    def pack(self, observation: Any) -> np.ndarray:
        """Return one observation or a batch as a raw array.

        Takes an array, a mapping from field names to readings, or the nested dicts and tuples of
        a Gymnasium space, whose fields are named by their path (`goal.0`).
        """
        if self.kind == "image":
            return np.asarray(observation)
        nested = isinstance(observation, tuple) and self.fields[0].name.split(".")[0] == "0"
        if nested or isinstance(observation, Mapping):
            parts = [_flat(field, _lookup(observation, field.name)) for field in self.fields]
            return np.concatenate(parts, axis=-1)
        # Only a bare Gymnasium space gives its one field as it is; anywhere else, [x] is a vector.
        is_vector = self.fields[0].name != "observation" and np.shape(observation) == self.shape
        if len(self.fields) == 1 and self.kind == "vector" and not is_vector:
            return _flat(self.fields[0], observation)
        return np.asarray(observation, np.float32)


def _lookup(observation: Any, name: str) -> Any:
    if isinstance(observation, Mapping) and name in observation:
        return observation[name]
    if isinstance(observation, Mapping | tuple):
        items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
        for key, value in items:
            if name == str(key):
                return value
            if name.startswith(f"{key}."):
                return _lookup(value, name.removeprefix(f"{key}."))
    raise PocketError(f"The observation has no field {name!r}.")


def _flat(field: Field, value: Any) -> np.ndarray:
    """Flatten a reading's own axes, keeping any batch axis before them."""
    array = np.asarray(value, np.float32)
    batch = array.ndim - len(field.shape)
    if batch < 0 or array.shape[batch:] != field.shape:
        return array  # already flat, or wrong: the caller checks the width
    if not field.shape and array.ndim == 2 and array.shape[1] == 1:
        return array
    return array.reshape(*array.shape[:batch], field.size)
