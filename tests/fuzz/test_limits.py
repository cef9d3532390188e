"""Input past a limit is refused within a cap on memory and on CPU time."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.oversized import CASES


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_each_limit_holds_under_the_caps():
    command = [sys.executable, "-m", "tests.fuzz.oversized"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    for line, (name, (cause, _)) in zip(done.stdout.splitlines(), CASES.items(), strict=True):
        assert cause in line.split("\t")[2], name
