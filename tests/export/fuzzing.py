"""Runs fuzz.c on a small policy with each of the runtime's operations, in float and in int8."""

import numpy as np

from pocketrl.export.c.files import program_of, write_program
from pocketrl.export.c.kernels import Kind
from tests.export.agreeing import packed_observations, random_policy
from tests.export.toolchains import HERE, RUNTIME, SANITIZERS, figures, run

KINDS = ["dueling", "stacked", "multi", "continuous", "memory", "per-device dueling", "priced"]
KINDS += ["own mask", "pooled set", "late pixels", "nearest table"]


def fuzz(folder, rounds, seed=0):
    programs = []
    for policy in map(random_policy, KINDS):
        programs.append(program_of(policy))
        if "keys" not in policy.weights[0]:
            seen = packed_observations(policy, np.random.default_rng(0), 32)
            programs.append(program_of(policy, seen))
    assert {op.kernel.kind for program in programs for op in program.ops} == set(Kind)
    files = [folder / f"{k}.bin" for k in range(len(programs))]
    for program, file in zip(programs, files, strict=True):
        write_program(program, file)
    run(
        "gcc",
        "-std=c99",
        "-O1",
        *SANITIZERS,
        f"-I{RUNTIME}",
        HERE / "fuzz.c",
        "-o",
        folder / "fuzz",
    )
    return figures(run(folder / "fuzz", rounds, seed, *files))
