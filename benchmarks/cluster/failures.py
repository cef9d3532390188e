"""`pocketrl dew run` while workers are killed, go flat and are cut off, and it is killed itself.

sudo python -m benchmarks cluster.failures

Each run of a job makes a token of its own. A result is delivered exactly once if every job ends
with one folder and one row, no token is printed twice or for a job that has another, and no
stored result ever changes.
"""

import csv
import time
from collections import Counter

import psutil

from benchmarks import harness
from benchmarks.cluster._testbed import SCHEDULER, Spec, Testbed, isolate, kill_tree

JOBS, DEADLINE = 150, 120
SPECS = [Spec(1), Spec(1), Spec(1), Spec(2), Spec(1, battery_s=10, charge=60), Spec(3)]
KILLED, CRASHED, CUT, FLAT = 0, 1, 2, 4
SCRIPT = """
token="$1 $(cat /proc/sys/kernel/random/uuid)"
echo "$1" >> "$2"
seconds=$(awk "BEGIN { print $SLOWDOWN / 2 }")
sleep $seconds
echo $seconds >> "$METER"
echo "$token" | tee token.txt
"""


def main():
    with Testbed(SPECS, scheduler=False) as bed, (bed.folder / "printed").open("w") as printed:
        home, stored = bed.folder, {}
        (home / "jobs.csv").write_text("\n".join(["n", *map(str, range(1, JOBS + 1))]))
        (home / "job.sh").write_text(SCRIPT)
        command = [
            *harness.POCKETRL,
            "dew",
            "run",
            "jobs.csv",
            "--out",
            "out",
            "--listen",
            SCHEDULER,
            "--tls",
            bed.tls,
            "--silence",
            "3",
            "--",
            "sh",
            "job.sh",
            "{n}",
            home / "started",
        ]
        deadline = time.monotonic() + DEADLINE

        table = harness.Table("Results", "Event".ljust(44))

        def after(count, event):
            while len(stored) < count:
                assert time.monotonic() < deadline, f"Stuck at {len(stored)} results."
                time.sleep(0.05)
                for file in home.glob("out/[0-9]*/files/token.txt"):
                    assert stored.setdefault(file.parts[-3], file.read_text()) == file.read_text()
            table.row(len(stored), event)

        def coordinator():
            return bed.start(command, cwd=home, stdout=printed)

        running = coordinator()
        after(15, "a device is killed")
        kill_tree(bed.workers[KILLED])
        after(25, "a worker's process is killed")
        for child in psutil.Process(bed.workers[CRASHED].pid).children():
            for grandchild in child.children():
                grandchild.kill()
        after(35, "a device is cut off")
        bed.cut(CUT)
        after(60, "its link is back")
        bed.mend(CUT)
        for count in (80, 115):
            after(count, "the coordinator is killed, and started again")
            running.kill()
            running.wait()
            running = coordinator()
        after(JOBS, "done")
        assert running.wait(DEADLINE) == 0

        with (home / "out/results.csv").open() as file:
            rows = list(csv.DictReader(file))
        lines = (home / "printed").read_text().splitlines(keepends=True)
        starts = Counter((home / "started").read_text().split())
        assert [int(row["job"]) for row in rows] == list(range(1, JOBS + 1))
        assert all(token.split()[0] == job for job, token in stored.items())
        assert len(set(lines)) == len(lines) and set(lines) <= set(stored.values())
        worked = sum(map(float, (home / f"device-{FLAT}").read_text().split()))
        charge = SPECS[FLAT].charge - 100 * worked / SPECS[FLAT].battery_s
        print(f"{len(rows)} of {JOBS} results stored once; {len(lines)} printed, none twice.")
        print(f"{sum(n > 1 for n in starts.values())} jobs were started more than once.")
        print(f"The device with the small battery stopped at {charge:.0f}%.")
        print("Jobs by device:", dict(sorted(Counter(row["worker"] for row in rows).items())))


if __name__ == "__main__":
    harness.parser(__doc__).parse_args()
    isolate(__spec__.name)
    main()
