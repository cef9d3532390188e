"""What can be known of the GPU's kernels without a card."""

import dataclasses
import re

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.worlds import kernel
from pocketrl.worlds.classic import corridor
from pocketrl.worlds.vector import WorldVectorEnv
from tests.gpu.levels import INEXACT, VIEWS, assert_identical, make

pytest.importorskip("numba_cuda", reason="needs numba-cuda, from the GPU extra")

from tests.gpu.ptx import Retargeted, compile_for, compile_ptx

CONSTANT_BYTES = 2**16  # what a card has for the tables and pictures that a kernel reads


@pytest.mark.parametrize("name, obs_type", VIEWS)
def test_the_kernel_compiles_to_ptx_and_its_code_plays_as_the_cpu_does(name, obs_type):
    cpu, lowered = make(name, obs_type), make(name, obs_type)
    ptx, modules = compile_for(lowered.batch)
    assert ".target sm_90" in ptx and ".extern .func" not in ptx
    constants = re.findall(r"(?m)^\.const .*?\.[bu]8 .*?\[(\d+)\]", ptx)
    assert sum(map(int, constants)) <= CONSTANT_BYTES
    rounds_otherwise = re.search(r"__nv_(sin|cos|atan|log|exp|pow)", "".join(modules))
    assert bool(rounds_otherwise) == name.startswith(INEXACT)
    if not rounds_otherwise:  # with `.rn`, the card's assembler may not fuse them either
        assert not re.search(r"\b(fma\.rn|mul|add|sub)\.f(32|64)", ptx)

    Retargeted(ptx, modules).drive(lowered.batch)
    lowered.reset(seed=0)

    assert_identical(cpu, lowered)


def test_the_kernels_that_take_actions_compile_to_ptx():
    from numba import float32, float64, int32, int64

    from pocketrl.worlds.gpu.batch import take_actions, take_controls

    assert ".entry" in compile_ptx(take_actions.py_func, (int32[:], int64[:], int64, int64[:]))[0]
    types = float64[:, :], float32[:, :], int64[:]
    assert ".entry" in compile_ptx(take_controls.py_func, types)[0]


@kernel
def observe_no_field(state, level, out):
    out[0] = state.nowhere


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"observe": observe_no_field}, "does not compile for a GPU"),
        ({"level": np.dtype([("flag", "i1"), ("x", "f8")])}, "align=True"),
        ({"level": (np.zeros(3),)}, "only on the CPU"),
    ],
)
def test_a_world_that_a_gpu_cannot_step_is_refused(changes, words):
    with pytest.raises(PocketError, match=words):
        compile_for(WorldVectorEnv(dataclasses.replace(corridor.make(), **changes)).batch)
