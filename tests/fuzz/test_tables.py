"""Tables of jobs, and sweep files."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketrl import sweep
from pocketrl.cluster.table import read_commands
from pocketrl.sweep.search import Study
from pocketrl.sweep.spec import read_spec
from pocketrl.worlds.dew.formats.read_csv import read_jobs
from tests.fuzz.damage import damaged_text, fuzz, may_refuse

TABLE = Path("jobs.csv")
SWEEP = """\
version = 1
worlds = ["cartpole"]
algos = ["ppo", "dqn"]
seeds = [0, 1]
steps = 1000
minutes = 2
[settings]
envs = 8
[options]
frameskip = 1
[grid]
hidden = [[16], [64, 64]]
[search]
trials = 3
gamma = { low = 0.9, high = 0.99, log = true }
horizon = { low = 1, high = 8 }
"""
COUNT = st.integers(0, 10**12) | st.sampled_from([1000, 1500, 2_000_000])
ARRIVAL = COUNT.map(lambda ms: ms % 10**10)  # a later one would be a timestamp
JOB = st.tuples(st.text('a é,;"|\n', max_size=4).map("j{}j".format), ARRIVAL, COUNT, COUNT, COUNT)


@fuzz(200)
@given(
    jobs=st.lists(JOB, min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([".", ",", ".,", ",.", ",\xa0", ".'"]),  # decimal, and thousands
    scientific=st.booleans(),
    above=st.sampled_from(["", "\ufeff", "sep={}\n", "Jobs{0}{0}\n{0}\n"]),
    padding=st.integers(0, 2),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_from_any_locale_is_read_rightly_or_said_to_be_ambiguous(
    jobs, separator, marks, scientific, above, padding, ending
):
    def shown(value, decimals):
        text = f"{value:.3E}" if scientific else f"{value:,.{decimals}f}"
        return text.translate({ord("."): marks[0], ord(","): marks[1:]})

    def meant(value):
        return float(f"{value:.3E}") if scientific else value

    jobs = [(name, arrival, *(round(meant(n)) for n in counts)) for name, arrival, *counts in jobs]
    rows = [["id", "arrival_s", "ops", "input_bytes", "output_bytes"]]
    rows += [[name, shown(ms / 1000, 3), *(shown(n, 0) for n in ns)] for name, ms, *ns in jobs]
    writer = csv.writer(file := io.StringIO(), delimiter=separator, lineterminator=ending)
    writer.writerows(row + [""] * padding for row in rows)
    TABLE.write_bytes((above.format(separator) + file.getvalue()).encode())

    try:
        read = read_jobs(TABLE)
        assert read.ids == [job[0] for job in jobs]
        assert read.jobs.tolist() == [(round(meant(ms / 1000) * 1000), *ns) for _, ms, *ns in jobs]
        commands = read_commands(TABLE, ["echo", "{id}"], [], "arrival_s")
        found = [(command.words[1], command.cost) for command in commands]
        assert found == [(name, meant(ms / 1000)) for name, ms, *_ in jobs]
    except ValueError as error:
        assert "could have a decimal mark or a thousands separator" in str(error)


@fuzz(200)
@given(damaged_text('photo,size,"a note"\nbeach.jpg,1.5,"x, y"\n"b.jpg",20,\n'), st.booleans())
def test_a_damaged_table_of_commands(data, send):
    TABLE.write_bytes(data)
    Path("beach.jpg").touch()
    with may_refuse():
        for command in read_commands(TABLE, ["blur", "{photo}"], ["{photo}"] * send, "size"):
            assert len(command.words) == 2 and "\0" not in command.words[1] and command.cost >= 0


@fuzz(150)
@given(damaged_text(SWEEP))
def test_a_damaged_sweep_is_refused_or_ready_to_start(monkeypatch, data):
    class Ready(Exception):
        pass

    def start(*arguments, **keywords):
        raise Ready

    monkeypatch.setattr("pocketrl.sweep.running.DewExecutor", start)
    (path := Path("sweep.toml")).write_bytes(data)
    with may_refuse():
        with pytest.raises(Ready):
            sweep.run(path, "out")
        spec = read_spec(path)
        assert not spec.search or list(Study(spec.points[0], spec.search).ask())
