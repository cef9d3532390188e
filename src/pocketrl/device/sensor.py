"""`Sensor`: a named reading that declares its range or its categories."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.learning.layout import MISSING, stand_in
from pocketrl.policy import Field, Inputs, PocketError

TIMEOUT = 5.0  # seconds
MAX_SIZE, MAX_CATEGORIES = 4096, 2**16
LARGEST = 1e15


class SensorError(PocketError):
    """A sensor gave no usable reading."""


class MissingSensor(SensorError):
    """This machine has no such sensor, and the app has pushed no value for it."""


class State(dict[str, Any]):
    """One observation, by sensor name: `state.battery` or `state["battery"]`."""

    def __getattribute__(self, name: str) -> Any:
        """A sensor named `clear` or `update` goes before the method, which would read as true."""
        if name in self and name not in ("keys", "values", "items"):
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"No sensor is named {name!r}. This agent has: {', '.join(self)}.")


class Sensor:
    """A reading, and what a learner needs to know to encode it.

    Args:
        read: Returns the reading. Without it, the app pushes values.
        low, high: The usual range. The learner sees a reading beyond it as the nearest end.
        categories: Instead of a range: a list of labels, or a count for readings from 0 up.
        size: How many numbers one reading holds.
        parts: Instead of all these, a `Field` for each number of a reading.
        preprocess: Applied to each reading, pushed or read. The range describes its result.
        sources: Other sensors, whose readings are the arguments of `read`.
        timeout: Seconds that `read` may take, on a helper thread. With None, it runs on the
            caller's thread for as long as it takes.
        max_age: Seconds for which a pushed value is good. By default, until the next one.
        optional: Whether the agent decides without it when it gives None or NaN, fails, or is too
            old. It then reads as None.
    """

    def __init__(
        self,
        name: str,
        read: Callable[..., Any] | None = None,
        *,
        low: float | None = None,
        high: float | None = None,
        categories: int | Sequence[Any] | None = None,
        size: int = 1,
        parts: Sequence[Field] = (),
        preprocess: Callable[[Any], Any] | None = None,
        sources: Sequence["Sensor"] = (),
        timeout: float | None = TIMEOUT,
        max_age: float | None = None,
        optional: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise PocketError(f"A sensor's first argument is its name, not {name!r}.")
        if read is not None and not callable(read):
            raise PocketError(f"Sensor {name!r} needs a function to call, not the value {read!r}.")
        if (low is not None or high is not None) + (categories is not None) + bool(parts) != 1:
            raise PocketError(f"Sensor {name!r} needs either low= and high=, or categories=.")
        self.name, self.read, self.preprocess = name, read, preprocess
        self.sources = tuple(sources)
        self.timeout = None if timeout is None else number("timeout", timeout, 0, 86400)
        self.max_age = math.inf if max_age is None else number("max_age", max_age, 0)
        self.labels = list(categories) if isinstance(categories, Sequence) else None
        shape = () if count("size", size, MAX_SIZE) == 1 else (size,)
        if parts:
            self.fields = tuple(Field(**{**vars(p), "name": f"{name}.{p.name}"}) for p in parts)
        elif categories is not None:
            total = categories if self.labels is None else len(self.labels)
            total = count(f"The categories of {name!r}", total, MAX_CATEGORIES)
            self.fields = (Field(name, shape, categories=total),)
        else:
            ends = number(f"low of {name!r}", low), number(f"high of {name!r}", high)
            self.fields = (Field(name, shape, *ends),)
        self._columns = Inputs(self.fields).columns
        self.size, self.optional = len(self._columns), False
        if optional:
            self._allow_missing()

    def _allow_missing(self) -> None:
        self.fields += (Field(self.name + MISSING, categories=2),)
        self.optional = True

    def or_missing(self) -> "Sensor":
        """Return the same sensor, made `optional`."""
        twin = copy.copy(self)
        if not self.optional:
            twin._allow_missing()
        return twin

    def __repr__(self) -> str:
        return f"<Sensor {self.name}>"

    def derive(self, name: str, function: Callable[[Any], Any], **encoding: Any) -> "Sensor":
        """Return a sensor whose reading is `function` of this one's."""
        return Sensor(name, function, sources=[self], **encoding)

    def numbers(self, reading: Any) -> list[float]:
        """Return a reading as raw numbers, or refuse it. An optional one ends in its flag."""
        if not self.optional:
            return self._numbers(reading)
        if any(item is None or item != item for item in _items(reading)):
            return [*(float(stand_in(field)) for field in self._columns), 1.0]
        return [*self._numbers(reading), 0.0]

    def _numbers(self, reading: Any) -> list[float]:
        if self.size == 1 and isinstance(reading, int | float):
            return [self._number(reading, self._columns[0])]
        items = _items(reading)
        if len(items) != self.size:
            raise SensorError(f"Sensor {self.name!r} gave {len(items)} values, not {self.size}.")
        return [self._number(item, field) for item, field in zip(items, self._columns, strict=True)]

    def reading(self, numbers: Sequence[float]) -> Any:
        """Undo `numbers`."""
        if self.optional and numbers[-1]:
            return None
        items: list[Any] = [
            (self.labels[int(x)] if self.labels else int(x)) if field.categories else x
            for x, field in zip(numbers[: self.size], self._columns, strict=True)
        ]
        return items[0] if self.size == 1 else tuple(items)

    def _number(self, item: Any, field: Field) -> float:
        if self.labels:
            if item in self.labels:
                return float(self.labels.index(item))
            wanted = f"one of {self.labels}"
        else:
            is_text = self.size == 1 and isinstance(item, str | bytes)  # so `preprocess` is lacking
            value = math.nan if is_text else _as_float(item)
            if not field.categories:
                if abs(value) < LARGEST:
                    return value
                wanted = "a finite number"
            else:
                low, high = field.bounds
                if low <= value <= high and value.is_integer():
                    return value
                wanted = f"a whole number from {low} to {high}"
        raise SensorError(f"Sensor {self.name!r} gave {item!r}, which is not {wanted}.")


class ClockSensor(Sensor):
    """Reads the agent's own clock, so that a simulation can run it faster."""


def _items(reading: Any) -> list[Any]:
    several = isinstance(reading, tuple | list) or getattr(reading, "ndim", 0) > 0
    return np.array(reading, object).ravel().tolist() if several else [reading]


def _as_float(item: Any) -> float:
    try:
        return float(item)
    except (OverflowError, TypeError, ValueError):
        return math.nan
