"""Runs every GPU check and benchmark, from any folder: `python -m benchmarks training.gpu`."""

import subprocess
import sys

from harness import environment  # beside this script, which is not run as part of the package

if __name__ == "__main__":
    command = [sys.executable, "-m", "benchmarks", "training.gpu", *sys.argv[1:]]
    sys.exit(subprocess.run(command, env=environment()).returncode)
