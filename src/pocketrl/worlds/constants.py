"""Physical constants that are drawn anew for each episode (domain randomisation)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError


class Constant(NamedTuple):
    """A float field of the state, which the runner draws evenly from `low` to `high`.

    Its name is also an option of the world, which takes one number or a low and a high, none of
    them under `least`.
    """

    name: str
    low: float
    high: float
    unit: str = ""
    least: float = -math.inf

    @classmethod
    def around(cls, name: str, usual: float, share: float, unit: str = "") -> "Constant":
        """Return a positive constant that varies by a `share` of its `usual` value either way."""
        return cls(name, usual * (1 - share), usual * (1 + share), unit, least=usual / 100)


def check_constants(world: str, constants: Sequence[Constant], state: object) -> None:
    """Refuse constants that the runner could not draw into a world's `state`."""
    if not (isinstance(constants, Sequence) and all(isinstance(c, Constant) for c in constants)):
        raise PocketError(
            f"The constants of world {world!r} must be a tuple of Constants, such as "
            'constants=(Constant("mass", 0.8, 1.2),).'
        )
    if len({constant.name for constant in constants}) < len(constants):
        raise PocketError(f"World {world!r} has two constants of the same name.")
    dtype = state if isinstance(state, np.dtype) else getattr(state, "dtype", np.dtype([]))
    for name, low, high, _, least in constants:
        if name not in (dtype.names or ()) or dtype[name].kind != "f":
            raise PocketError(
                f"The constant {name!r} of world {world!r} is drawn into its state, which must be "
                f'one record with the field ("{name}", "f8").'
            )
        if number(name, low, least) > number(name, high, least):
            raise PocketError(f"The range of {name} must give its low end first: {high},{low}.")


def with_ranges(constants: Sequence[Constant], given: Mapping[str, object]) -> tuple[Constant, ...]:
    """Return the constants, with those that are `given` fixed at a number or set to a range."""

    def changed(constant: Constant, value: Any) -> Constant:
        ends = list(value) if isinstance(value, tuple | list) or np.ndim(value) else [value]
        if len(ends) not in (1, 2) or isinstance(value, str):
            raise PocketError(f"{constant.name} takes a number or LOW,HIGH, not {value!r:.60}.")
        return constant._replace(low=ends[0], high=ends[-1])

    return tuple(changed(c, given[c.name]) if c.name in given else c for c in constants)
