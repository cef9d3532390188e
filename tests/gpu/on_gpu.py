"""A pytest plugin that runs the worlds' conformance suite on the GPU's runner.

Without a card, set NUMBA_ENABLE_CUDASIM=1. The simulator then runs `run_copies`, a thread for each
copy, and each thread calls the CPU's build of the world: in plain Python, a world's arithmetic
would follow NumPy's rules rather than Numba's. test_kernels.py checks CUDA's own build.
"""

import ctypes
import functools
import math
import threading
from types import SimpleNamespace

import gymnasium
import numba
import numpy as np

import pocketrl.worlds.gpu
from pocketrl.compiled.cache import jit
from pocketrl.worlds.gpu import compiler, launcher

cuda = numba.cuda
# These have no batch on a GPU, or are about the CPU's threads.
CPU_ONLY = ("dew", "gymnasium_checker", "thread")


def pytest_configure():
    gymnasium.make_vec = functools.partial(gymnasium.make_vec, device="gpu")
    if numba.config.ENABLE_CUDASIM:
        simulate()


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not any(word in item.name for word in CPU_ONLY)]


def simulate():
    """Add what the simulator lacks: the array interface, and Numba's arithmetic."""
    from numba.cuda.simulator.kernel import BlockThread

    BlockThread.start = _in_turn
    compiler.for_device = _on_cpu
    launcher.signature = lambda arrays: ()
    launcher.compile_kernel = lambda source, types: cuda.jit(source)
    fake = cuda.devicearray.FakeCUDAArray
    fake.__cuda_array_interface__ = property(lambda self: {"data": (self._ary.ctypes.data, False)})
    cuda.as_cuda_array = lambda array: array
    cuda.from_cuda_array_interface = lambda layout: fake(_at(**layout))
    cuda.current_context = lambda: SimpleNamespace(
        get_memory_info=lambda: SimpleNamespace(free=1e9)
    )


def _at(data, shape, typestr, version):
    memory = (ctypes.c_char * (math.prod(shape) * typestr.itemsize)).from_address(data[0])
    return np.ndarray(shape, typestr, memory)


def _in_turn(thread):
    """Run a block's threads one by one. None waits for another, and real threads are far slower."""
    vars(threading.current_thread()).update(threadIdx=thread.threadIdx, blockIdx=thread.blockIdx)
    thread.run()


def _on_cpu(function):
    run, built = jit(function), {}

    def call(first, last, command, plans, copies, states, *rest):
        plans, copies, states, *rest = _plain((plans, copies, states, *rest))
        width = rest[2].shape[1]
        copies = copies.view(pocketrl.worlds.loop.copy_dtype(width))  # as the CPU's build is cached
        arguments = (
            first,
            last,
            command,
            plans.view(pocketrl.worlds.loop.PLAN),
            copies,
            states,
            *rest,
        )
        key = states.dtype, rest[0].dtype
        if key not in built:
            built[key] = run.compile(tuple(map(numba.typeof, arguments)))
        built[key](*arguments)

    return call


def _plain(value):
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value._item._ary
