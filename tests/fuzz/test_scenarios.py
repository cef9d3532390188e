"""Scenarios, traces and job lists. Whatever is read must also play."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pocketrl import evaluate
from pocketrl.worlds.dew.rules import BASELINES
from pocketrl.worlds.dew.simulator import scenario as limits
from pocketrl.worlds.dew.simulator.models import MODELS
from pocketrl.worlds.dew.simulator.scenario import Generator
from pocketrl.worlds.dew.world import load
from tests.fuzz.damage import damaged_text, fuzz, may_refuse
from tests.worlds.dew.helpers import make, play, tables

EXAMPLES = Path(__file__).parents[2] / "examples"
TOML = {path.name: path.read_text("utf-8") for path in sorted(EXAMPLES.glob("dew-*"))}
CNF = {
    "s.cnf": ";networkEnergyManagementEnable: true\n;nodeFile\nnodes\n;batteryFile\nidle; p\n"
    ";batteryFullCpuUsageFile\nbusy; p\n;cpuFile\ncpu; p\n;wifiSignalStrength\n-50; p\n-80; b\n"
    ";jobsEvent\njobs\n",
    "nodes": "b;2000;1;INF\np;1000;1;50;1000\n",
    "idle": "ADD_NODE;1\nNEW_BATTERY_STATE_NODE;0;0;9900000\nLEFT_NODE;99000000\n",
    "busy": "NEW_BATTERY_STATE_NODE;0;0;9900000\nNEW_BATTERY_STATE_NODE;1000;0;9800000\n",
    "cpu": "NEW_CPU_STATE_NODE;0;CPU_USAGE;0.25\nNEW_CPU_STATE_NODE;5000;CPU_USAGE;0.5\n",
    "jobs": "7;60000;1;1;1\n1;END_JOB_BURST\n8;1000;1;2000000;1\n9;10;500;1;30000\n",
}
MOST_JOBS, MOST_DEVICES, MOST_BYTES = 12, 20, 1e10  # so that an example takes milliseconds
BASELINE = st.sampled_from(BASELINES)


def small(scenario):
    jobs = scenario.workload
    if isinstance(jobs, Generator):
        sizes = (tuple(min(end, MOST_BYTES) for end in each) for each in (jobs.input, jobs.output))
        jobs = replace(jobs.with_count(1, MOST_JOBS), input=next(sizes), output=next(sizes))
    return replace(scenario, devices=scenario.devices[-MOST_DEVICES:], workload=jobs)


def check(path, baseline):
    with may_refuse():
        envs = make(small(load(path)))
        assert np.isfinite(envs.reset(seed=0)[0]).all()
        assert np.isfinite(play(envs, baseline)["return"]).all()
        with np.errstate(all="raise"):  # a time that no longer fits its column
            played = tables(envs)["jobs"]
        back = played["outcome"] == "completed"
        times = [played[f"{name}_ms"][back] for name in ("arrival", "start", "finish", "return")]
        assert (np.diff(times, axis=0) >= 0).all()


def write_damaged(data, files):
    name = data.draw(st.sampled_from(list(files)))
    for each, text in files.items():
        Path(each).write_bytes(data.draw(damaged_text(text)) if each == name else text.encode())
    return name


@fuzz(200)
@given(st.data(), BASELINE)
def test_a_damaged_scenario_or_job_table(data, baseline):
    check(Path(write_damaged(data, TOML)).with_suffix(".toml"), baseline)


@fuzz(300)
@given(st.data(), BASELINE)
def test_a_damaged_cnf_file_or_trace(data, baseline):
    write_damaged(data, CNF)
    check("s.cnf", baseline)


@fuzz(10)
@given(st.data(), st.sampled_from(["turnaround", "makespan"]))
def test_a_damaged_scenario_is_refused_or_planned_no_worse_than_greedy(data, objective):
    path = Path(write_damaged(data, TOML)).with_suffix(".toml")
    with may_refuse():
        options = {"scenario": small(load(path)), "objective": objective, "plan_steps": 200}
        planned, greedy = evaluate("dew", ["planned", "greedy"], episodes=1, options=options)
        assert planned["return"] >= greedy["return"] - 1e-4 * abs(greedy["return"])


def ends(*values):
    return st.sampled_from(values)


def together(**keys):
    return st.just({}) | st.fixed_dictionaries(keys)


HOURS, SHARE, RATE = ends(1, 0.001, 1e6), ends(0, 0.5, 0.99), ends(10, 0.001, limits.MAX_LINK_MBPS)
SPELL, SIZE = ends(1, 1e-4, 1e6), ends(0, 1, 2e5, [0, 1e9])
DEVICE = st.tuples(
    together(model=st.sampled_from(list(MODELS))),
    st.fixed_dictionaries({"speed": ends(1e8, 1, limits.MAX_SPEED), "count": ends(1, 3)}),
    together(
        battery_wh=ends(10, 0.001, 2e5), idle_hours=ends(50, 1e6, 0.001), busy_hours=HOURS,
        charge=ends(100, 1, 1.5), reserve=ends(0, 1, limits.MAX_RESERVE),
    ),
    together(owner_load=SHARE, signal=ends(-50, -90)),
    together(link_mbps=RATE),
    together(joins_s=ends(0, 0.0001, 1e10), leaves_s=ends(1e11, 0.0002, 5)),
    together(stay_hours=SPELL, away_hours=SPELL),
    together(unused_hours=SPELL, use_hours=SPELL, use_load=SHARE),
    together(model=st.just("lg-l9"), unplugged_hours=SPELL, plugged_hours=SPELL),
).map(lambda parts: {key: value for part in parts for key, value in part.items()})  # fmt: skip
JOBS = st.fixed_dictionaries(
    {"count": st.just(MOST_JOBS)},
    optional={
        "gap_s": ends(0, 1e7, [0, 1]), "input_bytes": SIZE, "output_bytes": SIZE,
        "ops": ends(0, 1, 1e9, [0, limits.MAX_OPS]), "distribution": st.just("log-uniform"),
        "retries": ends(1, 100), "size_error": ends(2, 100),
    },
)  # fmt: skip


@fuzz(100)
@given(together(channel_mbps=RATE), st.lists(DEVICE, min_size=1, max_size=2), JOBS, BASELINE)
def test_a_scenario_at_the_ends_of_every_range(top, devices, jobs, baseline):
    lines = []
    for heading, table in (("", top), *(("[[devices]]", d) for d in devices), ("[jobs]", jobs)):
        lines += [heading, *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    Path("s.toml").write_text("\n".join(lines))
    check("s.toml", baseline)
