"""Compiles a world's GPU kernel with no card, and runs what numba-cuda made of it on the CPU.

numba-cuda lowers a kernel to LLVM code, which NVIDIA's compiler turns into PTX. Running that same
LLVM code here shows whether CUDA's rules for types and rounding change a world.
"""

import ctypes
import ctypes.util
import functools
import re
from types import SimpleNamespace
from unittest.mock import patch

import llvmlite.binding as llvm

from pocketrl.worlds.gpu import compiler, launcher

HOPPER = (9, 0)
# Fused, or without the `.rn` that forbids the card's assembler to fuse it.
FUSABLE = re.compile(r"\b(fma\.rn|mul|add|sub)\.f(32|64)")
LIBM = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")
REGISTERS = {"tid": 0, "ntid": 1}  # one thread to a block, so a block's number is its copy's
FROM_LIBDEVICE = """
define i32 @__nv_isfinited(double %x) {
  %gap = fsub double %x, %x
  %finite = fcmp oeq double %gap, 0.0
  %result = zext i1 %finite to i32
  ret i32 %result
}
"""


def compile_for(batch):
    """Return the PTX of a batch's kernel, and the LLVM modules that it was made from."""
    source = compiler.kernel_source(batch.world, pixels=batch.interface.inputs.kind == "image")
    types = compiler.signature(launcher.host_arrays(batch))
    return compile_ptx(source, types)


@functools.cache
def compile_ptx(source, types):
    from numba import cuda
    from numba.cuda.cudadrv import nvvm

    card = SimpleNamespace(compute_capability=HOPPER)
    with (
        patch("numba.cuda.dispatcher.get_current_device", lambda: card),
        patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as spy,
        compiler.compiling(),
    ):
        ptx, _ = cuda.compile_ptx(source, types, device=False, abi="numba", cc=HOPPER)
    return ptx, spy.call_args.args[0]


class Retargeted:
    """A kernel's LLVM modules as machine code for this CPU. It can stand in for `Batch._run`."""

    def __init__(self, ptx, modules):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        linked = llvm.parse_assembly(FROM_LIBDEVICE + _registers())
        for text in modules:
            text = re.sub(r"(?m)^target .*$| addrspace\(\d\)(?= constant)", "", text)
            text = text.replace('@"llvm.nvvm.read.ptx.sreg.', '@"register.')
            linked.link_in(
                llvm.parse_assembly(
                    text.replace(" addrspace(4)*", "*").replace("addrspacecast", "bitcast")
                )
            )
        for function in linked.functions:
            if function.is_declaration and function.name.startswith("__nv_"):
                address = ctypes.cast(getattr(LIBM, function.name[5:]), ctypes.c_void_p)
                llvm.add_symbol(function.name, address.value)
        self.engine = llvm.create_mcjit_compiler(linked, machine)
        self.engine.finalize_object()
        self.entry = self.engine.get_function_address(re.search(r"\.entry (\w+)", ptx)[1])
        self.block = ctypes.c_int32.from_address(self.engine.get_global_value_address("block"))

    def run(self, words, first, last):
        """Run a range of threads, one after another."""
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(self.entry)
        for self.block.value in range(first, last):
            call(*words)

    def drive(self, batch):
        """Make `batch` run this code in place of the CPU's own."""

        def run(command):
            arrays, words = launcher.host_arrays(batch), [command]
            for array in arrays.values():  # as Numba passes an array
                words += [0, 0, array.size, array.itemsize, array.ctypes.data]
                words += [*array.shape, *array.strides]
            self.run(words, 0, batch.count)
            return int(batch.out.flags[2].sum())

        batch.threads, batch._run = 1, run


def _registers():
    fixed = (f"define i32 @register.{k}.x() {{ ret i32 {v} }}" for k, v in REGISTERS.items())
    block = "define i32 @register.ctaid.x() {\n %i = load i32, ptr @block\n ret i32 %i\n}"
    return "\n".join(["@block = global i32 0", *fixed, block])
