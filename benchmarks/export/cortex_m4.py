"""Instructions for one decision on a Cortex-M4 beside RLtools, and the runtime's flash and RAM.

Needs arm-none-eabi-gcc with its C++ headers, g++, qemu-system-arm, and `pip install rltools`.
Both sides get the same random weights and flags. QEMU logs each instruction that it executes, and a
decision's count is what three more of them add, divided by three.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import harness
from pocketrl.export.c.files import program_of, write_program
from pocketrl.policy import Actions, Field, Inputs, Interface, Network, Policy
from pocketrl.policy.layers import Dense
from tests.export.toolchains import M4, build_for_m4, figures, measured_footprint, run, run_on_m4

HERE = Path(__file__).parent
NETWORKS = (3, 1, "relu"), (18, 4, "relu"), (3, 1, "tanh"), (18, 4, "tanh")
LEVELS = "-Os", "-O2", "-O3"
MORE = 3


def random_policy(inputs, outputs, activation):
    wide = {"low": (-1e7,) * outputs, "high": (1e7,) * outputs}  # so an action is the output
    actions = Actions("continuous", shape=(outputs,), **wide)
    interface = Interface(Inputs((Field("x", (inputs,), -1, 1),)), actions)
    layers = Dense(64, activation), Dense(64, activation), Dense(outputs)
    weights = Network(interface.inputs, layers).init(np.random.default_rng(0))
    return Policy(interface, layers, weights, log_std=np.zeros(outputs, "f4"))


def count(folder, *arguments):
    """Return the instructions of one decision, and the first number of its action."""
    lines = []
    for decisions in (1, 1 + MORE):
        built = build_for_m4(folder, f"-DDECISIONS={decisions}", HERE / "_decisions.c", *arguments)
        printed = run_on_m4(built, "-singlestep", "-d", "exec,nochain", "-D", folder / "log")
        lines.append((folder / "log").read_bytes().count(b"\n"))
    return (lines[1] - lines[0]) // MORE, figures(printed)["action"] / 1e6


def export_by_rltools(policy, include, folder):
    first, *_, last = policy.weights
    sizes = f"-DINPUTS={len(first['w'])}", f"-DOUTPUTS={len(last['b'])}"
    hidden = f"-DHIDDEN={policy.layers[0].activation.upper()}"
    exporter = folder / "exporter"
    run("g++", "-std=c++17", include, *sizes, hidden, HERE / "_rltools_export.cpp", "-o", exporter)
    numbers = [x for layer in policy.weights for x in (*layer["w"].T.ravel(), *layer["b"])]
    (folder / "peer.h").write_text(run(exporter, input=" ".join(map(str, numbers))))


def count_rltools(include, folder, level):
    flags = *M4, level, "-std=gnu++17", "-fno-exceptions", "-fno-rtti", include, f"-I{folder}"
    run("arm-none-eabi-g++", *flags, "-c", HERE / "_rltools_act.cpp", "-o", folder / "peer.o")
    return count(folder, level, "-DPEER", folder / "peer.o", "-lm")


def programs(policy):
    seen = np.random.default_rng(1).uniform(-1, 1, (1024, *policy.interface.inputs.shape))
    return program_of(policy), program_of(policy, seen.astype("f4"))


def instructions(package, folder):
    include = f"-I{package}/external/rl_tools/include"
    columns = "RLtools", "float", "fewer", "int8  ", "fewer", "portable C, float"
    table = harness.Table("Network         ", "Flags", *columns)
    for inputs, outputs, activation in NETWORKS:
        policy = random_policy(inputs, outputs, activation)
        export_by_rltools(policy, include, folder)
        plain, int8 = programs(policy)
        for level in LEVELS:
            theirs, their_action = count_rltools(include, folder, level)
            ours = []
            for program, *flags in ((plain,), (int8,), (plain, "-DPOCKETRL_PORTABLE")):
                write_program(program, folder / "policy.h")
                counted, action = count(folder, level, *flags)
                assert abs(action - their_action) < (1e-4 if program is plain else 0.05)
                ours += [f"{counted:,}", f"{theirs / counted:.2f}x"]
            table.row(f"{inputs}-64-64-{outputs} {activation}", level, f"{theirs:,}", *ours[:-1])


def sizes(folder):
    table = harness.Table(
        "Policy", "Flags".ljust(25), "Runtime's flash", "Policy's", "State", "Stack"
    )
    for name, program in zip(
        ("float", "int8"), programs(random_policy(18, 4, "relu")), strict=True
    ):
        for flags in (
            f"{level}{only}" for only in ("", " -DPOCKETRL_DENSE_ONLY") for level in LEVELS
        ):
            found = measured_footprint(program, folder, *flags.split())
            table.row(name, flags, found.code, found.policy, found.state, found.stack)


if __name__ == "__main__":
    reader = harness.parser(__doc__)
    reader.add_argument("--rltools", help="the package's folder, if it is installed elsewhere")
    given = reader.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes(Path(scratch))
        print()
        instructions(given.rltools or Path(find_spec("rltools").origin).parent, Path(scratch))
