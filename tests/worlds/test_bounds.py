import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.first
def test_no_world_reaches_outside_an_array():
    """Run the conformance suite and every arcade win again, with Numba's bounds checks on."""
    # Unoptimised code compiles in half the time.
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    suites = [HERE / "test_conformance.py", HERE / "arcade" / "test_wins.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *suites]
    result = subprocess.run(command, env=checked, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
