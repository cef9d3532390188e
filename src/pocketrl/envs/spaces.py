"""Describes an outside environment's Gymnasium spaces in a policy's terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError

SMALLEST_IMAGE = 16  # pixels a side; a smaller grid of bytes is treated as a vector


def describe(observation: spaces.Space, action: spaces.Space) -> Interface:
    return Interface(_inputs(observation), _actions(action))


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


def needs_flattening(space: spaces.Space) -> bool:
    """Whether `space` holds text or alternatives, which only Gymnasium can turn into numbers."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(needs_flattening(part) for _, part in _parts(space))
    return isinstance(space, spaces.Text | spaces.OneOf)


def _inputs(space: spaces.Space) -> Inputs:
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    shape = space.shape or ()
    if is_bytes and sum(side >= SMALLEST_IMAGE for side in shape) == 2:
        return Inputs((Field("pixels", shape, 0, 255),), "image")
    return Inputs(tuple(_fields(space, "")))


def _parts(space: spaces.Dict | spaces.Tuple) -> Iterator[tuple[object, spaces.Space]]:
    return iter(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)


def _fields(space: spaces.Space, path: str) -> Iterator[Field]:
    name = path or "observation"
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space):
            yield from _fields(part, f"{path}.{key}" if path else str(key))
    elif isinstance(space, spaces.Discrete):
        yield Field(name, categories=int(space.n), start=int(space.start))
    elif isinstance(space, spaces.MultiDiscrete):
        start, stop = int(space.start.min()), int((space.start + space.nvec).max())
        yield Field(name, space.shape, categories=stop - start, start=start)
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
    if isinstance(space, spaces.Discrete):
        names = tuple(str(space.start + k) for k in range(space.n))
        return Actions(names=names, low=(int(space.start),) if space.start else ())
    if isinstance(space, spaces.MultiDiscrete):
        low = tuple(space.start.ravel().tolist()) if space.start.any() else ()
        return Actions("multi", (), tuple(space.nvec.ravel().tolist()), space.shape, low)
    if isinstance(space, spaces.MultiBinary):
        return Actions("multi", sizes=(2,) * int(np.prod(space.shape)), shape=space.shape)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        largest = float(np.finfo(np.float32).max)  # JSON has no infinity
        low, high = np.clip([space.low.ravel(), space.high.ravel()], -largest, largest).tolist()
        return Actions("continuous", shape=space.shape, low=tuple(low), high=tuple(high))
    raise PocketError(
        f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or a "
        "Box of floats."
    )
