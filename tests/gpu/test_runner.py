"""The GPU's runner on a card, or else in Numba's CUDA simulator and on a mock driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.conftest import has_card
from tests.gpu.levels import FULL_SWEEP

pytest.importorskip("numba_cuda", reason="needs numba-cuda, from the GPU extra")


def run_under(plugin, *arguments, simulated=False):
    """The simulator and the driver are each chosen once, hence a new process."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", f"tests.gpu.{plugin}", *arguments]
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": str(int(simulated))}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


def test_the_gpu_runner_conforms():
    files = "tests/worlds/test_conformance.py", "tests/gpu/runner_checks.py"
    chosen = (
        []
        if FULL_SWEEP
        else ["-k", "corridor or runner_checks or (pendulum and (single or misuse or advice))"]
    )
    run_under("on_gpu", *files, *chosen, simulated=not has_card())


@pytest.mark.usefixtures("no_card")
@pytest.mark.skipif(sys.platform != "linux", reason="the mock GPU driver needs Linux")
@pytest.mark.skipif(not shutil.which("cc"), reason="the mock driver needs a C compiler")
def test_numba_cuda_launches_on_a_mock_driver():
    run_under("driver", "tests/gpu/driver_checks.py", *["tests/gpu/runner_checks.py"] * FULL_SWEEP)
