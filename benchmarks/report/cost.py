"""What its report adds to a training command, with the clip and without.

python -m benchmarks report.cost [SOURCE]

SOURCE is the src/ folder of another commit, whose `train cartpole` is timed in turn with ours.
"""

import statistics
import sys
import tempfile

from benchmarks import harness

REPEATS = 7
WORLDS = {"cartpole": (), "pendulum": ("--steps", 20_000), "dew-120": ("--steps", 1)}
# The command, which also prints the seconds of its report and of the clip in it.
TIMED = """
import atexit, time
from benchmarks.harness import reply
from pocketrl.api import score_pages, training
from pocketrl.cli import app

seconds = {}

def timed(module, name):
    def call(*arguments, function=getattr(module, name)):
        start = time.perf_counter()
        result = function(*arguments)
        seconds[name] = time.perf_counter() - start
        return result
    setattr(module, name, call)

timed(training, "report_run"), timed(score_pages, "_clips")
atexit.register(lambda: reply(seconds))
app()
"""


def train(program, world, **variables):
    with tempfile.TemporaryDirectory() as out:
        return harness.launch([*program, "train", world, *WORLDS[world], "--out", out], variables)


def main(source=None):
    table = harness.Table("World", "Report, ms", "Of which the clip, ms")
    for world in WORLDS:
        _, *runs = (train([sys.executable, "-c", TIMED], world).figures() for _ in range(4))
        medians = (statistics.median(run[k] for run in runs) for k in ("report_run", "_clips"))
        table.row(world, *(f"{1000 * each:.0f}" for each in medians))
    sources = {"this commit": {}, **({source: {"PYTHONPATH": source}} if source else {})}
    _, *rounds = (
        [train(harness.POCKETRL, "cartpole", **each).seconds for each in sources.values()]
        for _ in range(REPEATS + 1)
    )
    print()
    for name, seconds in zip(sources, zip(*rounds, strict=True), strict=True):
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"train cartpole, {name}: {statistics.median(seconds):.2f} s ({spread})")


if __name__ == "__main__":
    main(*sys.argv[1:])
