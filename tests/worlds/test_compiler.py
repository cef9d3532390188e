"""The disk cache notices every edit, and a kernel that cannot compile gets a short error."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from pocketrl import PocketError
from pocketrl.compiled.fingerprint import fingerprint
from pocketrl.worlds.single import WorldEnv

WORLD = """
import numpy as np
from pocketrl.policy import Field
from pocketrl.worlds import RUNNING, World, kernel

SPEED, TABLE, NAMES = 2.0, np.array([1.0, 2.0]), {"a": 1}

@kernel
def gain(action):
    return SPEED * TABLE[action]

@kernel
def reset(state, level, rng):
    state.x = 0.0

@kernel
def step(state, level, action, rng):
    state.x += gain(action)
    return 1.0, RUNNING

@kernel
def observe(state, level, out):
    out[0] = state.x

world = World(name="line", state=np.dtype([("x", "f8")]), fields=(Field("x"),),
              actions=("a", "b"), reset=reset, step=step, observe=observe)
"""
PLAY = """
import sys
from pocketrl.worlds.single import WorldEnv
env = WorldEnv(world)
env.reset()
print(env.step(1)[0][0], "numba.np.linalg" in sys.modules)
"""


def written(folder, old="", new="", more=""):
    assert old in WORLD
    path = folder / "line.py"
    path.write_text(WORLD.replace(old, new, 1) + more)
    return str(path)


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("SPEED * TABLE", "SPEED + TABLE", True),
        ("= 2.0, np", "= 3.0, np", True),
        ("[1.0, 2.0]", "[1.0, 2.5]", True),
        ("return 1.0", "return 1.5", True),
        ("state.x = 0.0", "state.x = 1.0", False),  # `step` never reaches it
        ("@kernel", "# a remark\n@kernel", False),
    ],
)
def test_the_fingerprint_covers_what_a_kernel_reaches(tmp_path, old, new, differs):
    before = fingerprint(runpy.run_path(written(tmp_path))["step"])
    assert (fingerprint(runpy.run_path(written(tmp_path, old, new))["step"]) != before) == differs


def run(path, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(path).parent), **variables}
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)


def test_a_second_process_skips_the_compiler_until_an_edit(tmp_path):
    assert run(written(tmp_path, more=PLAY)).stdout.split() == ["4.0", "True"]
    assert run(written(tmp_path, more=PLAY)).stdout.split() == ["4.0", "False"]
    assert run(written(tmp_path, "= 2.0, np", "= 3.0, np", PLAY)).stdout.split() == ["6.0", "True"]


def test_bounds_checks_catch_a_stray_index(tmp_path):
    path = written(tmp_path, "TABLE[action]", "TABLE[action + 1]", PLAY)
    assert "IndexError" in run(path, NUMBA_BOUNDSCHECK="1").stderr


def test_a_kernel_can_print(tmp_path):
    path = written(tmp_path, "    return SPEED", "    print(action, SPEED)\n    return SPEED", PLAY)
    assert run(path).stdout.split()[:2] == ["1", "2.0"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("state.x +=", "state.y +=", ["line.py, line 18", "state.y +=", "no field 'y'"]),
        ("state.x = 0.0", "state.y = 0.0", ["line 14", "no field 'y'"]),
        ("@kernel\ndef gain", "def gain", ["line 17", "gain needs @kernel"]),
        ("@kernel\ndef step", "def step", ["step function", "needs @kernel"]),
        ("SPEED * TABLE", "SPEDE * TABLE", ["gain(action)", "SPEDE"]),
        ("SPEED * TABLE[action]", "NAMES['a']", ["line 10", "NAMES is not a number"]),
        ("SPEED * TABLE[action]", "np.zeros(3)[action]", ["line 10", "cannot make"]),
        ("SPEED * TABLE[action]", "[1.0, 2.0][action]", ["gain(action)", "cannot make"]),
        ("TABLE[action]", "TABLE[action / 2]", ["line 10", "getitem"]),
        ("gain(action)\n", "gain(action, 1)\n", ["line 18", "too many"]),
        ("return 1.0, RUNNING", "return 1.0", ["(reward, outcome)"]),
        (
            "def observe(state, level, out)",
            "def observe(state, out)",
            ["observe(state, level, out)"],
        ),
    ],
)
def test_a_mistake_gets_a_few_lines(tmp_path, old, new, words):
    world = runpy.run_path(written(tmp_path, old, new))["world"]
    with pytest.raises(PocketError) as caught:
        WorldEnv(world).reset()
    message = str(caught.value)
    assert all(word in message for word in words) and len(message) < 300, message
