"""Compiles the runner's loop and a world's functions, from the CPU's source, into a CUDA kernel."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CellType, FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
from numba import cuda
from numba.core.errors import NumbaError

from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import is_kernel
from pocketrl.compiled.fingerprint import fingerprint
from pocketrl.worlds.compiler import Rules, bind, rules_of
from pocketrl.worlds.contract import World
from pocketrl.worlds.mistakes import explain
from pocketrl.worlds.rows import row

run: Any = None  # in each world's copy of `run_copies`, its own `loop.run`


def run_copies(  # type: ignore[no-untyped-def]
    command,
    plans,
    copies,
    states,
    levels,
    actions,
    controls,
    control_ranges,
    constant_ranges,
    backdrop,
    observations,
    masks,
    rewards,
    flags,
    metrics,
    final_observations,
    final_masks,
    short_rewards,
):
    """Give each copy a thread. `short_rewards` is float32, because JAX reads no float64."""
    i = cuda.grid(1)
    if i < len(copies):
        buffers = (observations, masks, rewards, flags, metrics, final_observations, final_masks)
        given = (actions, controls, control_ranges, constant_ranges)
        run(i, i + 1, command, plans, copies, states, levels, *given, backdrop, buffers)
        short_rewards[i] = rewards[i]


ARRAYS = tuple(inspect.signature(run_copies).parameters)[1:]


@functools.cache
def _bound(rules: Rules, pixels: bool) -> FunctionType:
    template = bind(rules, pixels)["run"]
    function = FunctionType(run_copies.__code__, {**globals(), "run": for_device(template)})
    function.__qualname__ += f"_{fingerprint(template, run_copies)}"  # which names its cache file
    return function


def kernel_source(world: World, *, pixels: bool) -> FunctionType:
    """Return `run_copies` for this world, ready for `cuda.jit` or `cuda.compile_ptx`."""
    return _bound(rules_of(world), pixels)


def signature(arrays: Mapping[str, np.ndarray]) -> tuple[Any, ...]:
    """Return the types of `run_copies`, given host arrays like its own."""
    from numba.cuda import types
    from numba.cuda.np.numpy_support import from_dtype

    kinds = (types.Array(from_dtype(each.dtype), each.ndim, "C") for each in arrays.values())
    return (types.int64, *kinds)


@functools.cache
def compile_kernel(source: FunctionType, types: tuple[Any, ...]) -> Any:
    """Compile for the card, or load what an earlier process compiled."""
    with compiling():
        return cuda.jit(types, cache=True, lto=False)(source)


@contextmanager
def compiling() -> Iterator[None]:
    """Keep products and sums apart: fused, they round otherwise than the CPU's, and games drift.

    numba-cuda has no option for that, so it is added to its call of NVIDIA's compiler.
    """
    from numba.cuda.cudadrv import nvvm

    try:
        with patch.object(nvvm, "compile_ir", functools.partial(nvvm.compile_ir, fma=False)):
            yield
    except (NumbaError, KeyError) as error:
        raise PocketError(f"This world does not compile for a GPU. {explain(error)}") from None


@functools.cache
def for_device(function: FunctionType) -> Any:
    """Return a kernel as a device function, whose calls go to device functions too."""
    names = function.__code__.co_names
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    namespace = {**function.__globals__, **{k: _translate(v, names) for k, v in used.items()}}
    cells = tuple(CellType(_translate(c.cell_contents, names)) for c in function.__closure__ or ())
    twin = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    twin.__qualname__ = function.__qualname__
    return cuda.jit(device=True)(twin)


def _translate(value: Any, names: tuple[str, ...]) -> Any:
    """Return what stands for `value` on the card. Of a module, only `names` are needed."""
    if isinstance(value, ModuleType) and value is not np:
        twin = ModuleType(f"{value.__name__}_on_gpu")
        for name in vars(value).keys() & names:
            member = vars(value)[name]
            vars(twin)[name] = member if isinstance(member, ModuleType) else _translate(member, ())
        return twin
    if value is row:
        return _row
    if any(value is rounding for rounding in (math.floor, math.ceil, math.trunc)):
        return _whole(value)
    return for_device(value) if is_kernel(value) else value


@cuda.jit(device=True)
def _row(rows: Any, i: int) -> Any:
    return rows[i]


@functools.cache
def _whole(rounding: Callable[[float], int]) -> Any:
    """CUDA's `floor`, `ceil` and `trunc` give floats, where Python's give whole numbers."""
    return cuda.jit(device=True)(lambda x: np.int64(rounding(np.float64(x))))


def aligned(dtype: np.dtype) -> np.dtype:
    """Return a dtype as a C compiler would lay it out. Only then does a card read whole words."""
    if dtype.subdtype:
        return np.dtype((aligned(dtype.base), dtype.shape))
    fields = [(name, aligned(dtype[name])) for name in dtype.names or ()]
    return np.dtype(fields, align=True) if fields else dtype
