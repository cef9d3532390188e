"""Describes an outside environment's Gymnasium spaces in a policy's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from pocketrl.base.arrays import FLOAT32_MAX
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError
from pocketrl.policy.fields import reading_of

SMALLEST_IMAGE = 16  # pixels a side; a smaller grid of bytes is treated as a vector
MOST_CHOICES = 1024
FAR, CLOSE = 1e4, 1e-4  # a constant this large gets an origin, as does a reading this steady
ATARI_SCREENS, ATARI_FRAME = ((160,), (160, 3)), (84, 84)  # the first without their height
MINIGRID_CELL = (11, 6, 4)  # kinds of object, colours, and states or directions
MINIGRID_PIXELS = 40  # a side, from which an observation is a picture of the grid
WORD_BUCKETS = 256


def describe(observation: spaces.Space, action: spaces.Space, package: str = "") -> Interface:
    """`package` is the environment's. Atari and MiniGrid get their usual preprocessing by it."""
    return Interface(_inputs(observation, package), _actions(action))


def as_set(interface: Interface) -> Interface:
    """Read a table of observations as a set, with one action for each of its rows."""
    if interface.inputs.kind == "set":
        return interface
    field, *others = interface.inputs.fields
    if others or len(field.shape) != 2 or field.shape[0] != len(interface.actions.names):
        raise PocketError(
            "A per-device network needs observations of shape (devices, features) and one "
            f"action for each device, but this is {interface}."
        )
    return Interface(Inputs((replace(field, shape=field.shape[1:]),), "set"), Actions("set"))


def as_read_by(own: Interface, described: Interface) -> Interface:
    """Return an environment's spaces as a policy with the interface `own` reads and acts in them.

    Its origins and its encoding are those of the day on which it was trained.
    """
    plain, theirs = described.as_version_1(), own.as_version_1()

    def layout(interface: Interface) -> list[tuple[str, tuple[int, ...]]]:
        return [(field.name, field.shape) for field in interface.inputs.fields]

    inputs = own.inputs if layout(plain) == layout(theirs) and not own.name else plain.inputs
    return Interface(inputs, replace(described.actions, whole_range=own.actions.whole_range))


def needs_flattening(space: spaces.Space) -> bool:
    """Whether `space` holds text or alternatives, which only Gymnasium can turn into numbers."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(needs_flattening(part) for _, part in _parts(space))
    return isinstance(space, spaces.Text | spaces.OneOf)


def _is_image(space: spaces.Space) -> bool:
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    return is_bytes and sum(side >= SMALLEST_IMAGE for side in space.shape or ()) == 2


def _inputs(space: spaces.Space, package: str) -> Inputs:
    shape = space.shape or ()
    if _is_image(space) and package == "ale_py" and shape[1:] in ATARI_SCREENS:
        return Inputs((Field("pixels", ATARI_FRAME, 0, 255, source=shape),), "image")
    if _is_image(space):
        return Inputs((Field("pixels", shape, 0, 255),), "image")
    if not (fields := tuple(_fields(space, "", package))):
        raise PocketError(f"Observations of {space} hold nothing to read.")
    return Inputs(fields)


def with_origins(interface: Interface, observations: Sequence[Any]) -> Interface:
    """Give an origin to each reading that is so far from 0 that float32 would lose its changes."""
    fields = []
    for field in interface.inputs.fields if interface.inputs.kind == "vector" else ():
        if not (field.categories or field.words or field.low is not None):
            seen = np.array([np.ravel(reading_of(each, field.name)) for each in observations])
            if seen.dtype.itemsize > 4 or (seen.dtype.kind in "iu" and seen.dtype.itemsize == 4):
                size, spread = np.abs(seen[0].astype(float)), np.ptp(seen, axis=0)
                is_far = (spread < size * CLOSE) & ((spread > 0) | (size > FAR))
                is_far |= size > 2**24  # beyond which not even whole numbers survive
                if is_far.any() and seen.shape[1] == field.size:
                    field = replace(field, origin=tuple(np.where(is_far, seen[0], 0.0).tolist()))
        fields.append(field)
    return replace(interface, inputs=Inputs(tuple(fields))) if fields else interface


def _parts(space: spaces.Dict | spaces.Tuple) -> Iterator[tuple[object, spaces.Space]]:
    return iter(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)


def _categorical(name: str, shape: tuple[int, ...], starts: Any, counts: Any) -> Field:
    starts, counts = (np.broadcast_to(each, shape).ravel().tolist() for each in (starts, counts))
    ranges = tuple(zip(starts, counts, strict=True))
    start, stop = min(starts), max(map(sum, ranges))
    origin = tuple(map(float, starts)) if max(-start, stop) > 2**24 else ()
    own = ranges if len(set(ranges)) > 1 else ()
    return Field(name, shape, categories=stop - start, start=start, ranges=own, origin=origin)


def _fields(space: spaces.Space, path: str, package: str) -> Iterator[Field]:
    name, shape = path or "observation", space.shape or ()
    is_grid = package == "minigrid" and name in ("image", "observation") and shape[2:] == (3,)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space):
            yield from _fields(part, f"{path}.{key}" if path else str(key), package)
    elif type(space).__name__.endswith("MissionSpace"):  # MiniGrid's, and BabyAI's
        if vars(space).get("ordered_placeholders") or type(space).__name__ != "MissionSpace":
            yield Field(name, (WORD_BUCKETS,), words=True)
    elif _is_image(space) and not (is_grid and max(shape) < MINIGRID_PIXELS):
        yield Field(name, shape, image=True)
    elif is_grid and space.dtype == np.uint8:
        yield _categorical(name, shape, 0, MINIGRID_CELL)
    elif isinstance(space, spaces.Discrete):
        yield _categorical(name, (), space.start, space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        yield _categorical(name, shape, space.start, space.nvec)
    elif isinstance(space, spaces.MultiBinary):
        yield Field(name, space.shape, 0, 1)
    elif isinstance(space, spaces.Box):
        yield Field(name, space.shape)  # declared bounds are often far wider than what occurs
    else:
        raise PocketError(
            f"Observations of {space} have no fixed size, so no network here can read them. "
            "Wrap the environment so that it observes a Box."
        )


def _actions(space: spaces.Space) -> Actions:
    dtype = "" if str(space.dtype) in ("int64", "float32") else str(space.dtype)
    shape = space.shape or ()
    if isinstance(space, spaces.Discrete):
        first, count = int(space.start), int(space.n)
        names = tuple(str(first + k) for k in range(count))
        return Actions(names=names, low=(first,) if first else (), dtype=dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return _choices(shape, space.start, space.nvec, dtype)
    if isinstance(space, spaces.MultiBinary):
        return _choices(shape, np.zeros(shape, int), np.full(shape, 2), dtype)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        largest = min(float(np.finfo(space.dtype).max), FLOAT32_MAX)
        bounds = np.array([space.low.ravel(), space.high.ravel()], float)
        low, high = bounds.clip(-largest, largest).tolist()  # JSON has no infinity
        actions = Actions("continuous", (), (), shape, tuple(low), tuple(high), dtype=dtype)
        whole = replace(actions, whole_range=True)
        return (
            actions if np.array_equal(actions.centre_and_reach, whole.centre_and_reach) else whole
        )
    if isinstance(space, spaces.Box):
        counts = space.high.astype(float) - space.low + 1
        if counts.max() <= MOST_CHOICES:
            return _choices(shape, space.low.astype(int), counts.astype(int), dtype)
    raise PocketError(
        f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary, a Box of "
        f"floats, or a Box of up to {MOST_CHOICES:,} whole numbers each."
    )


def _choices(shape: tuple[int, ...], starts: np.ndarray, counts: np.ndarray, dtype: str) -> Actions:
    low = tuple(starts.ravel().tolist()) if starts.any() else ()
    return Actions("multi", (), tuple(counts.ravel().tolist()), shape, low, dtype=dtype)
