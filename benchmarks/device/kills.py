"""Kill an agent at random moments, auditing its store after each.

python -m benchmarks device.kills [KILLS]
"""

import tempfile
from pathlib import Path

from benchmarks import harness
from tests.device.kills import kill_and_audit

KILLS_A_STORE = 100  # each audit reads the whole store

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("kills", nargs="?", type=int, default=1000)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        counts = [
            kill_and_audit(Path(folder, f"{first}.db"), min(KILLS_A_STORE, kills - first))
            for first in range(0, kills, KILLS_A_STORE)
        ]
    decisions, rewards = map(sum, zip(*counts, strict=True))
    print(f"{kills:,} kills: all {decisions:,} decisions and {rewards:,} rewards were kept once.")
