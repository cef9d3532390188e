"""The return and the size of each shipped control and arcade policy, in float and in int8.

Each is calibrated as `pocketrl export --int8` does it. The C runtime then plays both forms on the
same episodes. Arcade levels are also played with sticky actions. Needs gcc.
"""

import tempfile
from pathlib import Path

from benchmarks import harness
from pocketrl import Policy
from pocketrl.api.quantizing import calibration, score
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import resolve
from pocketrl.evaluation.intervals import Estimate
from pocketrl.export.c.files import program_of
from pocketrl.export.c.flat import flatten
from tests.export.agreeing import SHIPPED
from tests.export.toolchains import Compiled, build_library

STICKY = {"repeat_action_probability": 0.25}


def returns(library, program, entrant, episodes):
    def begin(env):
        compiled = Compiled(library, program, env.count)
        return lambda observations: compiled.act(observations)[2]

    return score("", entrant, begin, episodes).episodes["return"]


def measure(library, name, episodes, table):
    policy = Policy.load(SHIPPED[name])
    factory = EnvFactory(policy.training["world"], policy.training["options"])
    plain = program_of(policy)
    int8 = program_of(policy, calibration(resolve(policy, factory), plain))
    sizes = [len(flatten(each).data) for each in (plain, int8)]
    is_arcade = "frameskip" in policy.training["settings"].get("options", {})
    for label, options in [("", {}), *[(", sticky", STICKY)] * is_arcade]:
        entrant = resolve(policy, factory.with_options(options))
        before, after = (returns(library, each, entrant, episodes) for each in (plain, int8))
        change = Estimate.of(100 * (after - before) / abs(before.mean())).text(1, 2, "+")
        means = f"{before.mean():.3f}", f"{after.mean():.3f}"
        table.row(name + label, *means, change, *sizes, f"{sizes[1] / sizes[0]:.1%}")


if __name__ == "__main__":
    reader = harness.parser(__doc__)
    reader.add_argument("names", nargs="*", default=[n for n in SHIPPED if not n.startswith("dew")])
    reader.add_argument("--episodes", type=int, default=200)
    given = reader.parse_args()
    columns = "Float    ", "int8     ", "Change, %     ", "Float bytes", "int8 bytes", "Share"
    rows = harness.Table("Policy".ljust(22), *columns)
    with tempfile.TemporaryDirectory() as folder:
        runtime = build_library(Path(folder))
        for each in given.names:
            measure(runtime, each, given.episodes, rows)
