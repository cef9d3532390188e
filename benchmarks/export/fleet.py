"""Ten C clients learn `notifications` in a real fleet, through lost and repeated uploads.

Each is examples/c_fleet/phone.c, which uploads once a day over loopback. Half of the uploads are
lost or repeated, or lose all or half of their reply. A phone is started anew every two days, and
three times in ten it then goes back to a copy of its buffer from before its last upload. Scores are
greedy, by the policy in each phone's own buffer. Needs gcc.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from tests.cloud.servers import eventually, in_thread
from tests.export.phones import Phones, build_phone
from tests.export.toolchains import build_library


def live(server, phones, days):
    def has_learned():
        facts = server.facts(phones.fleet)
        return facts["experience"] == facts["transitions"]

    while phones.day < days:
        phones.live(2)
        eventually(has_learned, 600)  # as it would have, in a real night
    phones.flush()
    eventually(has_learned, 600)
    phones.flush()


if __name__ == "__main__":
    reader = harness.parser(__doc__)
    reader.add_argument("--seeds", type=int, default=5)
    reader.add_argument("--days", type=int, nargs="+", default=[10, 30])
    reader.add_argument("--policy", help="start the fleet from this file, and not from nothing")
    given = reader.parse_args()
    table = harness.Table("Seed", "Days", "Worst phone", "Best", "Decisions, each once", "Faults")
    with tempfile.TemporaryDirectory() as scratch, in_thread(Path(scratch, "cloud.db")) as running:
        folder = Path(scratch)
        library = build_library(folder)
        build_phone(folder)
        for seed in range(given.seeds):
            fleet = Phones(running, folder, 10, seed, policy=given.policy)
            for until in given.days:
                live(running, fleet, until)
                scores = np.round(fleet.scores(library, 2000), 2)
                faults = ", ".join(f"{n} {kind}" for kind, n in sorted(fleet.faults.items()))
                table.row(seed, until, scores.min(), scores.max(), fleet.audit(), faults)
