"""The three kinds of decision: named actions, ranges of numbers, and items that come and go."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError, unknown
from pocketrl.device.reader import Reader
from pocketrl.device.sensor import LARGEST, Sensor, State
from pocketrl.learning.layout import ITEM
from pocketrl.learning.learner import Action
from pocketrl.policy import Actions, Field, Inputs

MAX_ACTIONS, MAX_RANGES = 1024, 64
STRETCHES = 8  # of a range, each of which may be followed by a pause of its own length


class Range:
    """An action that is a number from `low` to `high`. `act` is given the number to carry out."""

    def __init__(
        self, name: str, low: float, high: float, act: Callable[[float], Any] | None = None
    ) -> None:
        if not isinstance(name, str) or not name:
            raise PocketError(f"A range's first argument is its name, not {name!r}.")
        self.name, self.act = name, act
        self.low = number(f"low of {name!r}", low, -LARGEST, LARGEST)
        self.high = number(f"high of {name!r}", high, -LARGEST, LARGEST)
        if not np.float32(low) < np.float32(high):
            raise PocketError(f"Range {name!r} has low={low}, not below {high}.")

    def __repr__(self) -> str:
        return f"Range({self.name!r}, {self.low:g}, {self.high:g})"


class Offer(NamedTuple):
    """The items of one decision: the app's ids, and a row of raw readings for each."""

    ids: list[Any]
    rows: list[list[float]]


class Named:
    """Named actions, whose allowed set is a flag for each. The other kinds have its methods."""

    fields: tuple[Field, ...] = ()

    def __init__(self, actions: Any) -> None:
        names = tuple(actions) if isinstance(actions, list | tuple | Mapping) else ()
        named = all(isinstance(name, str) for name in names)
        if not named or not 2 <= len(set(names)) == len(names) <= MAX_ACTIONS:
            raise PocketError(
                f"actions must be 2 to {MAX_ACTIONS} different names, a mapping from such names to "
                f"functions, or a Range, not {actions!r}."
            )
        self.space = Actions(names=names)
        self.functions = dict(actions) if isinstance(actions, Mapping) else {}

    def offer(self, items: Any) -> Offer | None:
        if items is not None:
            raise PocketError("This agent has actions, not items. Make it with items=[...].")
        return None

    def names(self, offer: Offer | None) -> Sequence[Any]:
        return self.space.names

    def legal(self, limits: Iterable[Any], offer: Offer | None) -> np.ndarray | None:
        """Return what all of the app's `limits` allow, or None if that is nothing."""
        legal = np.ones(len(self.names(offer)), bool)
        for names in limits:
            several = isinstance(names, Iterable) and not isinstance(names, str)
            only = np.zeros_like(legal)
            only[self._places(names if several else [names], offer)] = True
            legal &= only
        return legal if legal.any() else None

    def _places(self, names: Iterable[Any], offer: Offer | None) -> list[Any]:
        return [self.parse(name, offer) for name in names]

    def parse(self, action: Any, offer: Offer | None) -> Action:
        """Undo `shown`."""
        if action not in (names := self.names(offer)):
            raise unknown("action", action, map(str, names))
        return names.index(action)

    def permits(self, legal: np.ndarray, action: Action) -> bool:
        return bool(legal[action])

    def shown(self, action: Action, offer: Offer | None) -> Any:
        """Return an action as the app sees it."""
        return self.names(offer)[int(action)]

    def label(self, action: Action, offer: Offer | None) -> str:
        """Return the name under which an action is counted."""
        return str(self.shown(action, offer))

    def pace(self, action: Action) -> str:
        """Return a name for the actions after which the same pause is usual."""
        return self.label(action, None)

    def calls(self, action: Any) -> list[tuple[Callable[..., Any], tuple[float, ...]]]:
        """Return the functions that carry out a shown action, with their arguments."""
        return [(function, ())] if (function := self.functions.get(action)) else []


class Ranges(Named):
    """One number or several, whose allowed set is a row of lows and a row of highs."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        names, low, high = zip(*((each.name, each.low, each.high) for each in ranges), strict=True)
        if not len(set(names)) == len(names) <= MAX_RANGES:
            raise PocketError(f"actions may be up to {MAX_RANGES} ranges with different names.")
        self.space = Actions(
            "continuous", names, shape=(len(names),), low=low, high=high, whole_range=True
        )
        self.functions = {each.name: each.act for each in ranges}
        self._widest = np.array([low, high])

    def legal(self, limits: Iterable[Any], offer: Offer | None) -> np.ndarray | None:
        low, high = legal = self._widest.copy()
        for limit in limits:
            for k, ends in self._by_place(limit).items():
                ends = list(np.ravel(ends))
                if len(ends) not in (1, 2):
                    raise PocketError(f"A range is limited by (low, high) or a number, not {ends}.")
                least, most = (number("An allowed value", ends[end]) for end in (0, -1))
                low[k], high[k] = max(low[k], least), min(high[k], most)
        return legal if (low <= high).all() else None

    def _by_place(self, given: Any) -> dict[int, Any]:
        names = self.space.names
        if isinstance(given, Mapping):
            return {int(Named.parse(self, name, None)): value for name, value in given.items()}
        if len(names) > 1:
            raise PocketError(f"Give a mapping by name for {', '.join(names)}, not {given!r}.")
        return {0: given}

    def parse(self, action: Any, offer: Offer | None) -> Action:
        given = self._by_place(action)
        return np.array([number(name, given.get(k)) for k, name in enumerate(self.space.names)])

    def permits(self, legal: np.ndarray, action: Action) -> bool:
        return bool(((legal[0] <= action) & (action <= legal[1])).all())

    def shown(self, action: Action, offer: Offer | None) -> Any:
        amounts = State(zip(self.space.names, np.asarray(action).tolist(), strict=True))
        return amounts if len(amounts) > 1 else amounts[self.space.names[0]]

    def label(self, action: Action, offer: Offer | None) -> str:
        return self.space.names[0]

    def pace(self, action: Action) -> str:
        low, high = self._widest
        return f"{min(int(STRETCHES * np.mean((action - low) / (high - low))), STRETCHES - 1)}"

    def calls(self, action: Any) -> list[tuple[Callable[..., Any], tuple[float, ...]]]:
        amounts = action.values() if isinstance(action, Mapping) else [action]
        pairs = zip(self.functions.values(), amounts, strict=True)
        return [(function, (amount,)) for function, amount in pairs if function]


class Items(Named):
    """Whatever the app offers at each decision, each described by the same sensors."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self.reader, self.space, self.functions = Reader(sensors), Actions("set"), {}
        own = self.reader.inputs.fields
        self.fields = tuple(Field(**{**vars(each), "name": ITEM + each.name}) for each in own)

    def offer(self, items: Any) -> Offer | None:
        if not isinstance(items, Mapping) or not 1 <= len(items) <= MAX_ACTIONS:
            raise PocketError(
                f"items must map the ids of 1 to {MAX_ACTIONS} items to their readings, not "
                f"{items!r:.200}."
            )
        return Offer(list(items), [self._row(id, readings) for id, readings in items.items()])

    def _row(self, id: Any, readings: Any) -> list[float]:
        if not isinstance(readings, Mapping):
            raise PocketError(f"Item {id!r} needs its readings by name, not {readings!r:.200}.")
        for each in self.reader.sensors:
            if not (each.name in readings or each.optional or each.read):
                raise PocketError(f"Item {id!r} has no reading for {each.name!r}.")
        try:
            return self.reader.observe(0.0, readings)
        except PocketError as error:
            raise PocketError(f"Item {id!r}: {error}") from error

    def names(self, offer: Offer | None) -> Sequence[Any]:
        return offer.ids if offer else [None]

    def legal(self, limits: Iterable[Any], offer: Offer | None) -> np.ndarray | None:
        return super().legal(limits if offer else (), offer)

    def _places(self, names: Iterable[Any], offer: Offer | None) -> list[Any]:
        """An app may allow items that are not on offer just now."""
        wanted = set(names)
        return [k for k, id in enumerate(self.names(offer)) if id in wanted]

    def pace(self, action: Action) -> str:
        return ""


def kind_of_decision(actions: Any, items: Sequence[Sensor] | None) -> Named:
    if (actions is None) == (items is None):
        raise PocketError("Give an agent either actions= or items=.")
    if items is not None:
        return Items(items)
    listed = actions if isinstance(actions, list | tuple) else [actions]
    is_ranges = listed and all(isinstance(each, Range) for each in listed)
    return Ranges(listed) if is_ranges else Named(actions)


def inputs_of(reader: Reader, actions: Named) -> Inputs:
    """Return what a policy sees: the sensors, and with items a row for each, its own last."""
    for field in reader.inputs.fields if actions.fields else ():
        if field.name.startswith(ITEM):
            raise PocketError(f"With items, no sensor's name may begin with {ITEM!r}.")
    return Inputs(reader.inputs.fields + actions.fields, "set" if actions.fields else "vector")
