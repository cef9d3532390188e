"""Turns the `actions` that a world declares into those of a policy, refusing any mistake."""

from collections import Counter
from collections.abc import Sequence

from pocketrl.policy import Actions, Field, PocketError
from pocketrl.policy.interface import UNBOUNDED

EXAMPLE = 'actions=("left", "right"), or actions=(Field("torque", low=-2, high=2),)'
PLAIN_BOUND = 1e6  # up to which `Actions` scales a range without `whole_range`


def describe_actions(world: str, declared: object, rows: int) -> Actions:
    """Return a choice among names or rows, or continuous actions whose parts are `Field`s."""
    listed = tuple(declared) if isinstance(declared, tuple | list) else (None,)
    if all(isinstance(each, str) for each in listed) and (listed or rows):
        return Actions("set") if rows else Actions(names=tuple(map(str, listed)))
    parts = [each for each in listed if isinstance(each, Field)]
    if not parts or len(parts) < len(listed):
        raise PocketError(
            f"The actions of world {world!r} must be a tuple of names or a tuple of Fields, not "
            f"{declared!r:.80}. For example: {EXAMPLE}."
        )
    return _continuous(world, parts)


def _continuous(world: str, parts: Sequence[Field]) -> Actions:
    for part in parts:
        if part.categories or not max(map(abs, part.bounds)) < UNBOUNDED:
            raise PocketError(
                f"The action {part.name!r} of world {world!r} needs a finite low and high, and no "
                f"categories. For example: {EXAMPLE}."
            )
    names = tuple(
        f"{part.name}[{k}]" if part.shape else part.name for part in parts for k in range(part.size)
    )
    for name, times in Counter(names).items():
        if times > 1:
            raise PocketError(f"World {world!r} has {times} actions named {name!r}.")
    bounds = [tuple(map(float, part.bounds)) for part in parts for _ in range(part.size)]
    low, high = zip(*bounds, strict=True)
    is_wide = max(map(abs, low + high)) >= PLAIN_BOUND
    return Actions(
        "continuous", names, shape=(len(names),), low=low, high=high, whole_range=is_wide
    )
