"""Building and running exported headers: on this machine, and on an emulated Cortex-M4."""

import ctypes
import re
import runpy
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from pocketrl.export import export
from pocketrl.export.c.files import write_program
from pocketrl.export.c.flat import Shape, flatten
from pocketrl.export.c.header import Footprint

ROOT = Path(__file__).resolve().parents[2]
HERE, EXAMPLES, RUNTIME = ROOT / "tests/export", ROOT / "examples", ROOT / "src/pocketrl/export/c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
M4 += ["-ffunction-sections", "-fdata-sections"]
BOARD = EXAMPLES / "cortex_m4"
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none", "-semihosting"]
ARM_TOOLS = "arm-none-eabi-gcc", "qemu-system-arm"


def needs(*programs):
    """Skip a test without these programs, or folders."""
    missing = [each for each in programs if not (shutil.which(each) or Path("/", each).is_dir())]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(*command, **options):
    """Return all that a command printed."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
    )
    assert done.returncode == 0, f"{' '.join(words)} gave {done.returncode}:\n{done.stdout[-4000:]}"
    return done.stdout


def figures(printed):
    """Read lines that each hold a label and a number."""
    return {label: float(x) for label, x in re.findall(r"^(.+?):? (-?[\d.]+)$", printed, re.M)}


def write_notifier(folder):
    with chdir(folder):
        runpy.run_path(EXAMPLES / "c_fleet/untrained.py")
    export(folder / "untrained.npz", folder / "notifier.h")


def build_for_m4(folder, *arguments):
    """Link sources, objects and flags with the board, and return the program."""
    program = folder / "m4.elf"
    board = BOARD / "board.c", "-T", BOARD / "board.ld", "-nostartfiles", "--specs=nano.specs"
    paths = f"-I{folder}", f"-I{BOARD}"
    run("arm-none-eabi-gcc", *M4, *paths, *board, *arguments, "-Wl,--gc-sections", "-o", program)
    return program


def run_on_m4(program, *options):
    return run(*QEMU, "-kernel", program, *options, stdin=subprocess.DEVNULL)


def measured_footprint(program, folder, *flags):
    """Return what checking and acting add to a Cortex-M4 program that does nothing."""
    write_program(program, folder / "policy.h")
    sizes = []
    for acts in (0, 1):
        built = build_for_m4(folder, *flags, f"-DACTS={acts}", HERE / "footprint.c")
        text, data, *_ = run("arm-none-eabi-size", built).splitlines()[1].split()
        sizes.append(int(text) + int(data))
    found, policy = figures(run_on_m4(built)), len(flatten(program).data)
    return Footprint(policy, int(found["state"]), sizes[1] - sizes[0] - policy, int(found["stack"]))


def build_library(folder):
    """Return the runtime as a shared library, which takes any policy's flat bytes."""
    flags = "-std=c99", "-O2", "-shared", "-fPIC", f"-I{RUNTIME}"
    run("gcc", *flags, *STRICT, HERE / "library.c", HERE / "client.c", "-o", folder / "runtime.so")
    return ctypes.CDLL(str(folder / "runtime.so"))


def address(array):
    return None if array is None else array.ctypes.data_as(ctypes.c_void_p)


class Compiled:
    """Copies of a program in the C runtime, each at the start of an episode."""

    def __init__(self, library, program, copies=1, rows=1, flat=None):
        policy, flat = program.policy, flat or flatten(program)
        self.library, self.rows, self.room = library, rows, flat.work + rows
        self.shape = Shape.of(policy.interface, policy.frameskip)
        self.width = rows if policy.interface.actions.kind == "set" else self.shape.outputs
        self.bytes = np.frombuffer(flat.data, "<u4").copy()
        self.states = np.zeros((copies, 2), "u4")
        self.work = np.full((copies, self.room), np.nan, "f4")
        shape = np.array(self.shape, "u4")
        assert library.check(address(self.bytes), len(flat.data), address(shape), self.room) == 0

    def act(self, observations, masks=None):
        """Return each copy's status, action and outputs."""
        copies = len(self.states)
        observations = np.ascontiguousarray(observations)
        masks = None if masks is None else np.ascontiguousarray(masks, np.uint8)
        statuses, outputs = np.zeros(copies, "i4"), np.zeros((copies, self.width), "f4")
        actions = np.full((copies, self.shape.actions), np.nan, "f4")
        arrays = self.bytes, self.states, self.work, observations, masks, statuses, actions, outputs
        sizes = copies, self.room, observations[0].nbytes, self.rows, self.width
        self.library.act(*map(address, arrays), *sizes)
        return statuses, actions, outputs
