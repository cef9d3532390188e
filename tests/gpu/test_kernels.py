"""What can be known of the GPU's kernels without a card."""

import dataclasses
import re
import runpy
import tomllib

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.worlds import kernel
from pocketrl.worlds.classic import corridor
from pocketrl.worlds.vector import WorldVectorEnv
from tests.cluster.helpers import ROOT
from tests.gpu.levels import INEXACT, VIEWS, assert_identical, make

pytest.importorskip("numba_cuda", reason="needs numba-cuda, from the GPU extra")

from tests.gpu.ptx import FUSABLE, Retargeted, compile_for, compile_ptx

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
    assert rounds_otherwise or not FUSABLE.search(ptx)

    Retargeted(ptx, modules).drive(lowered.batch)
    lowered.reset(seed=0)

    assert_identical(cpu, lowered)


def test_the_kernels_that_take_actions_compile_to_ptx():
    from numba import float32, float64, int32, int64

    from pocketrl.worlds.gpu.batch import take_actions, take_controls

    assert ".entry" in compile_ptx(take_actions.py_func, (int32[:], int64[:], int64, int64[:]))[0]
    types = float64[:, :], float32[:, :], int64[:]
    assert ".entry" in compile_ptx(take_controls.py_func, types)[0]


@pytest.mark.parametrize("version", ["0.29.0", "0.31.0", "0.300.1", "1.0.0"])
def test_a_numba_cuda_that_the_patch_was_not_made_for_is_refused(monkeypatch, version):
    monkeypatch.setattr("numba_cuda.__version__", version)
    with pytest.raises(PocketError, match=f"but {version} is installed"):
        runpy.run_path(ROOT / "src/pocketrl/worlds/gpu/__init__.py")


def test_pip_installs_only_the_numba_cuda_that_is_accepted():
    from pocketrl.worlds.gpu import NUMBA_CUDA

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    major, minor = NUMBA_CUDA.split(".")
    for extra in ("gpu", "dev"):
        (named,) = (each for each in project["optional-dependencies"][extra] if "numba" in each)
        assert f">={NUMBA_CUDA},<{major}.{int(minor) + 1};" in named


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
