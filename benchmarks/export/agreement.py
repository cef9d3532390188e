"""The C runtime beside `Policy.act`, on 10,000 made-up observations for each policy.

They come as episodes of five steps, and every other step has a random mask. Needs gcc.
"""

import tempfile
from pathlib import Path

from benchmarks import harness
from pocketrl import Policy
from tests.export.agreeing import RANDOM, SHIPPED, agreement, random_policy
from tests.export.toolchains import build_library

if __name__ == "__main__":
    harness.parser(__doc__).parse_args()
    policies = {name: Policy.load(file) for name, file in SHIPPED.items()}
    policies |= {f"random: {kind}": random_policy(kind) for kind in RANDOM}
    table = harness.Table("Policy".ljust(32), "Same action", "Worst error", "Greatest output")
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(Path(folder))
        for name, policy in policies.items():
            same, error, greatest = agreement(library, policy, 10_000)
            table.row(name, f"{same:.2%}", f"{error:.1e}", f"{greatest:.3g}")
