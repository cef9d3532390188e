"""Named observation fields, and how raw readings become a network's inputs."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from pocketrl.base.arrays import FLOAT32_MAX, Array, Namespace
from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError
from pocketrl.policy.preprocessing import count_words, shrink


@dataclass(frozen=True)
class Field:
    """One named reading of a world or a sensor.

    With `low` and `high` it is scaled to -1..1. With `categories` it holds a whole number from
    `start` on and is encoded one-hot. With neither it reaches the network as it is, and so it
    does with a range that float32 cannot scale, such as 0 to infinity.

    The rest describe what outside environments need. `ranges` gives each number a first category
    and a count of its own. `origin` is taken off each number before it is rounded to float32. An
    `image` holds bytes, and gets an encoder of its own. A picture of shape `source` is made gray
    and shrunk to `shape`. With `words`, the reading is a text whose words are counted.
    """

    name: str
    shape: tuple[int, ...] = ()
    low: float | None = None
    high: float | None = None
    categories: int = 0
    start: int = 0
    _: KW_ONLY
    ranges: tuple[tuple[int, int], ...] = ()
    origin: tuple[float, ...] = ()
    image: bool = False
    source: tuple[int, ...] = ()
    words: bool = False

    def __post_init__(self) -> None:
        for name in ("origin", "source"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        sides = (self._whole("each side of the shape", side, 0) for side in self.shape)
        object.__setattr__(self, "shape", tuple(sides))
        object.__setattr__(self, "categories", self._whole("categories", self.categories, 0))
        object.__setattr__(self, "start", self._whole("start", self.start, -(2**63)))
        object.__setattr__(self, "ranges", tuple(map(tuple, self.ranges)))
        if not all(isinstance(each, Real | None) for each in (self.low, self.high)):
            raise PocketError(f"Field {self.name!r} needs numbers for its range.")
        if any(len(each) not in (0, self.size) for each in (self.ranges, self.origin)):
            raise PocketError(f"Field {self.name!r} needs a range and an origin for each number.")
        if (self.low is None) != (self.high is None):
            raise PocketError(f"Field {self.name!r} needs both low and high, or neither.")
        if self.low is not None and self.high is not None:
            if not self.low < self.high:
                raise PocketError(f"Field {self.name!r} has low={self.low}, not below {self.high}.")
            if not _can_scale(float(self.low), float(self.high)):
                object.__setattr__(self, "low", None)
                object.__setattr__(self, "high", None)

    def _whole(self, what: str, value: float, least: float) -> int:
        number(f"In field {self.name!r:.60}, {what}", value, least, 2**64, whole=True)
        return int(value)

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

    @property
    def width(self) -> int:
        """How many inputs of a network the field takes."""
        return sum(count for _, count in self.ranges) or self.size * max(self.categories, 1)

    def coding(self) -> np.ndarray:
        """Return each raw number's offset, its scale, and its count of categories or 0."""
        low, high = (-1, 1) if self.low is None else self.bounds
        rows = np.tile(((low + high) / 2, 2 / (high - low or 1), 0), (self.size, 1))
        if self.image:
            rows[:] = 0, 1 / 255, 0
        if self.categories:
            rows[:, 1], rows[:, ::2] = 1, self.ranges or (self.start, self.categories)
            rows[:, 0] -= self.origin or 0
        return rows


def _can_scale(low: float, high: float) -> bool:
    return abs(low + high) / 2 <= FLOAT32_MAX and high - low >= 2 / FLOAT32_MAX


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
        return np.array([field.bounds for field in self.columns], float).T

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """The shape of one observation after `encode`."""
        if self.kind == "image":
            return self.shape
        return (*self.shape[:-1], sum(field.width for field in self.fields))

    @cached_property
    def encoding(self) -> Encoding | None:
        """The encoding as arrays, or None where it changes nothing."""
        if self.kind == "image" or all(
            not (f.categories or f.image) and (f.low, f.high) in ((None, None), (-1, 1))
            for f in self.fields
        ):
            return None
        offset, scale, categories = np.concatenate([field.coding() for field in self.fields]).T
        widths = np.maximum(categories, 1).astype(int)
        source = np.arange(len(widths)).repeat(widths)
        category = np.arange(len(source)) - (widths.cumsum() - widths)[source]
        return Encoding(
            source,
            (offset[source] + category).astype("f4"),
            scale.astype("f4")[source],
            (categories > 0)[source],
        )

    @property
    def has_images(self) -> bool:
        return self.kind == "image" or any(field.image for field in self.fields)

    def spans(self, *, encoded: bool = False) -> list[slice]:
        """Return where each field lies among the raw numbers, or among the encoded ones."""
        widths = (field.width if encoded else field.size for field in self.fields)
        return [slice(*edges) for edges in pairwise(accumulate(widths, initial=0))]

    @cached_property
    def _categories(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The raw columns that hold categories, with the first and the count of each."""
        first, _, count = np.concatenate([field.coding() for field in self.fields]).T
        columns = np.flatnonzero(count)
        return columns, first[columns].astype("f4"), count[columns].astype("f4")

    def unknown_category(self, raw: np.ndarray) -> tuple[int, str] | None:
        """Return the first row of a batch with a category that its field lacks, and what it is."""
        if self.kind == "image" or not len(self._categories[0]):
            return None
        columns, first, count = self._categories
        places = raw[..., columns] - first
        wrong = (places < 0) | (places >= count) | (places > np.floor(places))
        if not wrong.any():
            return None
        *where, k = np.argwhere(wrong)[0]
        field = self.columns[columns[k]]
        number = columns[k] - self.spans()[self.fields.index(field)].start
        least = field.ranges[number][0] if field.ranges else field.start
        name = field.name + f"[{number}]" * (field.size > 1)
        value, most = least + float(places[*where, k]), least + int(count[k]) - 1
        return where[0], f"{value:.15g} for {name!r}, whose categories run from {least} to {most}"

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
            frames, (field,) = np.asarray(observation), self.fields
            is_raw = field.source and frames.shape[-len(field.source) :] == field.source
            return shrink(frames, field.source, field.shape) if is_raw else frames
        nested = isinstance(observation, tuple) and self.fields[0].name.split(".")[0] == "0"
        if nested or isinstance(observation, Mapping):
            parts = [_flat(field, _lookup(observation, field.name)) for field in self.fields]
            return np.concatenate(parts, axis=-1)
        # Only a bare Gymnasium space gives its one field as it is; anywhere else, [x] is a vector.
        is_vector = self.fields[0].name != "observation" and np.shape(observation) == self.shape
        if len(self.fields) == 1 and self.kind == "vector" and not is_vector:
            return _flat(self.fields[0], observation)
        return _less(observation, self.origin)

    @cached_property
    def origin(self) -> tuple[float, ...]:
        """That of each raw number, or nothing where no field has one."""
        origin = tuple(x for field in self.fields for x in field.origin or (0,) * field.size)
        return origin if any(origin) else ()


def _less(numbers: Any, origin: tuple[float, ...]) -> np.ndarray:
    """Return float32 readings, less any `origin`. A wrong width is left for the caller to name."""
    if origin and np.shape(numbers)[-1:] == (len(origin),):
        numbers = np.subtract(numbers, origin, dtype=np.float64)
    return np.asarray(numbers, np.float32)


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
    array = count_words(value, field.size) if field.words else np.asarray(value)
    batch = array.ndim - len(field.shape)
    is_column = not field.shape and array.ndim == 2 and array.shape[1] == 1
    # Any other is already flat, or wrong: the caller checks the width.
    if batch >= 0 and array.shape[batch:] == field.shape and not is_column:
        array = array.reshape(*array.shape[:batch], field.size)
    return _less(array, field.origin)


def reading_of(observation: Any, name: str) -> Any:
    """Return a field's part of an observation. That of a bare space is the whole."""
    is_nested = name != "observation" or isinstance(observation, Mapping)
    return _lookup(observation, name) if is_nested else observation
