"""Binds the runner's loop to a world's functions, and compiles the pair once for each machine."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import is_kernel, kernel
from pocketrl.compiled.fingerprint import fingerprint
from pocketrl.compiled.routine import Routine
from pocketrl.worlds import loop
from pocketrl.worlds.contract import World
from pocketrl.worlds.mistakes import explain
from pocketrl.worlds.unrolled import constant_drawer, tuple_maker

_RULES = {
    "reset": ("state", "level", "rng"),
    "step": ("state", "level", "action", "rng"),
    "observe": ("state", "level", "out"),
    "legal": ("state", "level", "out"),
    "draw": ("state", "level", "canvas"),
    "measure": ("state", "level", "out"),
    "choose": ("state", "level", "baseline", "rng"),
    "cell": ("state", "level"),
}
_CONTINUOUS_RULES = {**_RULES, "choose": (*_RULES["choose"], "out")}


class Rules(NamedTuple):
    """All of a world that decides its compiled code."""

    functions: tuple[Callable[..., Any], ...]
    width: int  # of a continuous action, and otherwise 0
    constants: tuple[str, ...]


@kernel
def _nothing(state: Any, level: Any, out: Any) -> None:
    """Stand in for an optional function that a world leaves out."""


@kernel
def _no_baseline(state: Any, level: Any, baseline: int, rng: Any) -> int:
    return 0


@kernel
def _no_controller(state: Any, level: Any, baseline: int, rng: Any, out: Any) -> None:
    pass


@kernel
def _no_cell(state: Any, level: Any) -> int:
    return 0


def runner(world: World, entry: str, arguments: tuple[object, ...], *, pixels: bool) -> Routine:
    """Return the function `entry` of `loop`, for this world and these arrays."""
    with explaining(_about_actions(world)):
        return Routine(bind(rules_of(world), pixels)[entry], *arguments)


def _about_actions(world: World) -> str:
    """Return how `step` gets an action, for an error on a line that may have mistaken it."""
    if not world.is_continuous:
        return f"An action of {world.name} is a whole number, since its actions are names."
    names = ", ".join(world.interface().actions.names)
    return f"An action of {world.name} is the tuple ({names:.200}), which begins with action[0]."


def rules_of(world: World) -> Rules:
    """Return a world's functions as `bind` takes them, refusing any that cannot be compiled."""
    functions: list[Any] = []
    no_choice = _no_controller if world.is_continuous else _no_baseline
    stand_ins = {"choose": no_choice, "cell": _no_cell}
    for name, parameters in (_CONTINUOUS_RULES if world.is_continuous else _RULES).items():
        function = getattr(world, name) or stand_ins.get(name, _nothing)
        if not is_kernel(function):
            raise PocketError(f"The {name} function of world {world.name!r} needs @kernel.")
        if function.__code__.co_argcount != len(parameters):
            raise PocketError(f"World {world.name!r} needs {name}({', '.join(parameters)}).")
        functions.append(function)
    constants = tuple(constant.name for constant in world.constants)
    return Rules(tuple(functions), world.action_count * world.is_continuous, constants)


def specialise(function: Dispatcher, arguments: tuple[object, ...]) -> Callable[..., Any]:
    """Return a compiled function's code for arguments of exactly these types.

    Calling it skips Numba's search by type, which costs more than a step of most worlds.
    """
    with explaining():
        return function.compile(tuple(map(numba.typeof, arguments)))


@contextmanager
def explaining(about_actions: str = "") -> Iterator[None]:
    """Turn Numba's report on a kernel that does not compile into a few lines."""
    try:
        yield
    except (NumbaError, UnsupportedBytecodeError, KeyError) as error:
        raise explain(error, about_actions) from None


@functools.cache
def bind(world: Rules, pixels: bool) -> dict[str, Any]:
    """Return a copy of `loop`'s namespace in which `rules` holds a world's functions."""
    rules = ModuleType("rules")
    namespace = {**vars(loop), "rules": rules, "CONTINUOUS": world.width > 0}
    for name, value in vars(loop).items():
        if isinstance(value, FunctionType) and value.__module__ == loop.__name__:
            namespace[name] = kernel(FunctionType(value.__code__, namespace))
    show = namespace["show_pixels" if pixels else "show_features"]
    unrolled = {
        "draw_constants": constant_drawer(world.constants),
        "as_tuple": tuple_maker(world.width),
    }
    vars(rules).update(zip(_RULES, world.functions, strict=True), show=show, **unrolled)
    # Compiled functions are linked by name, so each binding needs names of its own.
    suffix = fingerprint(*world.functions, show, *unrolled.values())
    for value in namespace.values():
        if isinstance(value, FunctionType) and value.__globals__ is namespace:
            value.__qualname__ += f"_{suffix}"
    return namespace
