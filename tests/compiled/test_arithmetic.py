"""The kernels' own functions and matrix products, against NumPy's."""

import os
import subprocess
import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.compiled import lanes
from pocketrl.compiled.cache import jit
from pocketrl.compiled.matrix import multiply
from pocketrl.worlds import kernel


@kernel
def functions(x, out):
    for at in range(0, len(x), lanes.WIDTH):
        value = lanes.load(x, at)
        lanes.store(out, at, lanes.exp(value))
        lanes.store(out, len(x) + at, lanes.tanh(value))
        lanes.store(out, 2 * len(x) + at, lanes.log(lanes.exp(value)))


def test_exp_tanh_and_log_are_good_to_float32():
    x = np.concatenate([np.linspace(-80, 80, 1600), np.linspace(-2, 2, 1600)]).astype(np.float32)
    jit(functions)(x, out := np.zeros((3, len(x)), np.float32))
    np.testing.assert_allclose(out[0], np.exp(x.astype(float)), rtol=5e-6)
    np.testing.assert_allclose(out[1], np.tanh(x), atol=3e-7)
    np.testing.assert_allclose(out[2], x, rtol=3e-7, atol=5e-7)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.integers(1, 20), vectors=st.integers(1, 9), depth=st.integers(1, 9), add=st.booleans()
)
def test_a_product_of_any_shape(rows, vectors, depth, add):
    rng, columns = np.random.default_rng(0), vectors * lanes.WIDTH
    left, right, out = (
        rng.standard_normal(shape, np.float32)
        for shape in ((depth, rows), (depth, columns), (rows, columns))
    )
    wanted = left.T @ right + out * add
    matrices = (left.ravel(), 0, 1, rows), (right.ravel(), 0, columns), (out.ravel(), 0, columns)
    jit(multiply)(*matrices, (rows, columns, depth), add)
    np.testing.assert_allclose(out, wanted, atol=1e-5)


def test_a_cpu_with_the_narrowest_vectors_gets_the_same_answers(tmp_path):
    variables = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not narrowest"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
