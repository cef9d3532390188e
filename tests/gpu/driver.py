"""A pytest plugin that puts a mock of NVIDIA's driver under the real numba-cuda.

The simulator replaces numba-cuda's host code. Here that code runs whole: it compiles and links for
an H100, finds a context, types and packs arguments, and launches. The mock's memory is the host's,
and a launch runs the kernel's LLVM code on the CPU. It needs Linux and a C compiler.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from types import SimpleNamespace
from unittest.mock import patch

import gymnasium
import numpy as np

# The driver hands out all its functions through this one.
SHIM = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *status) {
    *out = find(name);
    if (status) *status = 0;
    return 0;
}
"""
FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 6)
CONTEXT, NO_CONTEXT, NOT_SUPPORTED = 0xC0, 201, 801
FREE, MEMORY = 10**9, 80 * 10**9  # other programs hold most of the card
ATTRIBUTES = {75: 9, 76: 0}  # compute capability 9.0
IDLE = re.compile(r"cu(Init|\w+Synchronize|\w+Unload|\w+Destroy|DevicePrimaryCtxRelease)")


def put(address, value, kind=ctypes.c_int64):
    kind.from_address(address).value = value


class Driver(threading.local):
    """Each method is a function of the driver. Only the stack of contexts is a thread's own."""

    blocks, code, names, streams = {}, {}, [], []

    def __init__(self):
        self.contexts = []

    def cuDriverGetVersion(self, out, *_):
        put(out, 13_000, ctypes.c_int)

    def cuDeviceGetCount(self, out, *_):
        put(out, 1, ctypes.c_int)

    def cuDeviceGet(self, out, *_):
        put(out, 0, ctypes.c_int)

    cuCtxGetDevice = cuKernelGetAttribute = cuDeviceGet

    def cuDeviceGetName(self, out, *_):
        ctypes.memmove(out, b"Mock\0", 5)

    cuDeviceGetUuid = cuDeviceGetName

    def cuDeviceGetAttribute(self, out, which, *_):
        put(out, ATTRIBUTES.get(which & 0xFFFF, 0), ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, out, *_):
        put(out, CONTEXT)

    def cuCtxGetCurrent(self, out, *_):
        put(out, self.contexts[-1] if self.contexts else 0)

    def cuCtxPushCurrent(self, context, *_):
        self.contexts.append(context)

    def cuCtxSetCurrent(self, context, *_):
        self.contexts[-1:] = [context]

    def cuCtxPopCurrent(self, out, *_):
        put(out, self.contexts.pop())

    def cuMemGetInfo(self, free, total, *_):
        put(free, FREE)
        put(total, MEMORY)

    def cuMemAlloc(self, out, size, *_):
        block = np.full(size, 0xA5, np.uint8)
        self.blocks[block.ctypes.data] = block
        put(out, block.ctypes.data)

    def cuMemFree(self, address, *_):
        self.blocks.pop(address).fill(0xA5)

    def cuMemcpyHtoD(self, target, source, size, *_):
        ctypes.memmove(target, source, size)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuLibraryLoadData(self, out, image, *_):
        assert ctypes.string_at(image, 4) == b"\x7fELF"  # NVIDIA's assembler made it
        put(out, len(self.names) + 1)

    def cuLibraryGetKernel(self, out, library, name, *_):
        self.names.append(ctypes.string_at(name).decode())
        put(out, len(self.names))

    def cuLaunchKernelEx(self, config, kernel, parameters, *_):
        if not self.contexts:
            return NO_CONTEXT
        ptx, code = self.code[self.names[kernel - 1]]
        count = len(re.findall(r"\.param", re.search(r"\.entry [^)]*", ptx)[0]))
        pointers = (ctypes.c_int64 * count).from_address(parameters)
        shape = (ctypes.c_uint * 6).from_address(config)  # of the grid, and of a block
        self.streams.append(ctypes.c_int64.from_address(config + 32).value)
        code.run([ctypes.c_int64.from_address(p).value for p in pointers], 0, shape[0] * shape[3])
        return 0


DRIVER = Driver()


@functools.cache
def _function(name):
    def call(*arguments):
        try:
            return 0 if IDLE.fullmatch(name) else getattr(DRIVER, name)(*arguments) or 0
        except Exception as error:
            print(f"The mock driver failed in {name}: {error!r}")
            return NOT_SUPPORTED

    return FUNCTION(call)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _find(name):
    return ctypes.cast(_function(name.decode()), ctypes.c_void_p).value


def pytest_configure(config):
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", f"{folder}/mock"]
        subprocess.run([*command, "-xc", "-"], input=SHIM, text=True, check=True)
        shim = ctypes.CDLL(f"{folder}/mock")
    ctypes.c_void_p.in_dll(shim, "find").value = ctypes.cast(_find, ctypes.c_void_p).value
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    _keep_compiled_code(cache.name)
    _lend_cpu_buffers()
    gymnasium.make_vec = functools.partial(gymnasium.make_vec, device="gpu")


def _keep_compiled_code(cache):
    """Note each kernel's LLVM code. One that an earlier process had cached would bring none."""
    from pocketrl.worlds.gpu import launcher
    from tests.gpu.ptx import Retargeted

    from numba.cuda.core import caching  # isort: skip
    from numba.cuda.cudadrv import nvvm  # isort: skip

    launcher.compile_kernel = patch.object(caching.config, "CACHE_DIR", cache)(
        launcher.compile_kernel
    )
    compile_ir = nvvm.compile_ir

    def keeping(modules, **options):
        made = compile_ir(modules, **options)
        for_linker = options.pop("gen-lto", False) is None  # and so not yet PTX
        text = (compile_ir(modules, **options) if for_linker else made).decode()
        DRIVER.code[re.search(r"\.entry (\w+)", text)[1]] = text, Retargeted(text, modules)
        return made

    nvvm.compile_ir = keeping


def _lend_cpu_buffers():
    """Give the buffers of JAX's CPU the interface that they have on a card."""
    from pocketrl.worlds.gpu import launcher

    borrow = launcher._borrow

    def as_on_a_card(buffer, like):
        if type(buffer).__name__ == "Buffer":
            data = np.asarray(buffer).ctypes.data, False
            buffer = SimpleNamespace(__cuda_array_interface__={"data": data})
        return borrow(buffer, like)

    launcher._borrow = as_on_a_card
