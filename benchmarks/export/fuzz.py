"""Damaged policies, replies and buffers, under the address and undefined-behaviour sanitizers.

It stops at the first that is taken with a stale checksum, or that trips a sanitizer. Needs gcc.
"""

import tempfile
from pathlib import Path

from benchmarks import harness
from tests.export.fuzzing import fuzz

if __name__ == "__main__":
    reader = harness.parser(__doc__)
    reader.add_argument("--rounds", type=int, default=50_000, help="for each of 21 policies")
    reader.add_argument("--seed", type=int, default=1)
    given = reader.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = fuzz(Path(folder), given.rounds, given.seed)
    table = harness.Table("Damaged, and all refused", "Sealed anew", "Of those, taken and run")
    table.row(*(f"{counts[name]:,.0f}" for name in ("refused", "resealed", "passed")))
