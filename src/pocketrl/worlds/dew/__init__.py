"""Dew computing: a proxy places jobs on a cluster of phones and boards."""

from pocketrl.worlds.entry import Entry

FROM_FILE = "pocketrl.worlds.dew.world:make"  # takes `scenario=PATH`
SUFFIXES = (".toml", ".cnf")
# For a file that is given in place of a scenario.
ADVICE = {".csv": 'A table of jobs needs devices. Name it in a scenario, under [jobs]: file = "{}"'}

WORLDS = {
    "dew-120": Entry(
        FROM_FILE, "Place 1500 jobs on 50 phones and 70 boards", {"scenario": "dew-120"}
    ),
    "dew-25": Entry(
        FROM_FILE, "Place 300 to 500 jobs on 9 phones and 16 boards", {"scenario": "dew-25"}
    ),
}
