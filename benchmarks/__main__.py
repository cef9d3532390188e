"""List the benchmarks, or run one, from the repository's root.

python -m benchmarks
python -m benchmarks ROOM.NAME [ARGUMENT...]
"""

import ast
import os
import runpy
import sys
from pathlib import Path

from benchmarks import harness

HELP = {"-h", "--help"}


def catalog():
    """Return each benchmark's summary by its name. A file whose name starts with _ is a helper."""
    summaries = {}
    for file in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        docstring = ast.get_docstring(ast.parse(file.read_text("utf-8")))
        summaries[f"{file.parent.name}.{file.stem}"] = docstring.partition("\n")[0]
    return summaries


def main():
    summaries = catalog()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in HELP:
        print(__doc__)
        for each, summary in summaries.items():
            print(f"{each:20}{summary}")
        return
    if name not in summaries:
        sys.exit(f"There is no benchmark {name!r}. They are: {', '.join(summaries)}.")
    for variable in harness.BLAS_OVERRIDES:  # before the benchmark loads NumPy
        os.environ.pop(variable, None)
    if not HELP.intersection(arguments):
        print(harness.machine(), end="\n\n", flush=True)
    sys.argv = [f"python -m benchmarks {name}", *arguments]
    runpy.run_module(f"benchmarks.{name}", run_name="__main__")


if __name__ == "__main__":
    main()
