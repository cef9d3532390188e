"""Compiles kernels with Numba, and keeps their machine code on disk."""

import functools
import itertools
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.extending import register_jitable

from pocketrl.base.kernel import kernel, unregistered
from pocketrl.compiled.fingerprint import UNTRACKED, fingerprint

# Without Numba's runtime, arrays carry no reference counts and allocating is a compile error.
# NumPy's error model drops the zero check before each division.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _number_functions_apart() -> None:
    """Give the functions that this process compiles names that no other process has used.

    Numba names one by a serial number and by the serial numbers of its records, and both start
    again in each process. Code from the cache is linked by name, so a world could call a helper
    that was compiled for another world's records.
    """
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


_number_functions_apart()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_number_functions_apart)


@functools.cache
def jit(function: Callable[..., Any]) -> Dispatcher:
    """Return a kernel as a function that Python can call. It releases the GIL."""
    # The name picks the cache file. One file for each edit means that none is missed, and that
    # processes which compile different kernels at once cannot mix them up.
    own = instantiate(function)
    own.__qualname__ += "_checked" if numba.config.BOUNDSCHECK else ""
    while unregistered:
        register_jitable(**OPTIONS)(unregistered.pop())
    dispatcher = numba.njit(nogil=True, **OPTIONS)(own)
    if UNTRACKED not in own.__qualname__:
        with suppress(RuntimeError):  # there is no folder that can be written to
            dispatcher._cache = _Cache(own)
    return dispatcher


def instantiate(template: Callable[..., Any], **values: object) -> FunctionType:
    """Return a copy of a kernel in which the globals that `values` name have those values."""
    assert isinstance(template, FunctionType)
    namespace = {**template.__globals__, **values}
    own = FunctionType(
        template.__code__, namespace, None, template.__defaults__, template.__closure__
    )
    # Compiled functions are linked by name, so each copy needs a name of its own.
    # This module decides how it is compiled, so it counts too.
    own.__qualname__ = f"{own.__name__}_{fingerprint(kernel(own), sys.modules[__name__])}"
    return own


class _MachineCode(CompileResultCacheImpl):
    """Loads a kernel without its bitcode, which takes longer to read than all the rest.

    Numba needs that only to inline one compiled function into another. Kernels call the plain
    functions, or each other by address.
    """

    def rebuild(self, context: object, payload: tuple[Any, ...]) -> object:
        (name, kind, (machine_code, _)), function, *rest = payload
        entries = function.llvm_func_name, function.llvm_cpython_wrapper_name
        names = "".join(f'define void @"{entry}"() {{ ret void }}\n' for entry in entries)
        library = name, kind, (machine_code, binding.parse_assembly(names).as_bitcode())
        return super().rebuild(context, (library, function, *rest))


class _Cache(FunctionCache):
    """Numba's disk cache, whose faults cost a compilation and nothing more.

    It also goes without Numba's import of every library function that it can compile, which is
    half of a warm start. Finished code needs that only for Numba's runtime, which kernels do not
    use, and the compiler repeats it on a miss.
    """

    _impl_class = _MachineCode

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return self._load_overload(signature, context)
        except Exception:  # a damaged file can raise nearly anything while it is read
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):  # the disk is full, or the folder has become read-only
            self._save_overload(signature, result)
