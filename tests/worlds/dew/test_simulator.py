"""The exact simulator and the rules of an episode, against cases worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.worlds.dew.simulator.events import OUTCOMES
from pocketrl.worlds.dew.simulator.models import MODELS, DeviceModel, build, steady_drain
from pocketrl.worlds.dew.simulator.scenario import Device, OwnerLoad
from tests.worlds.dew.helpers import PAPER, follow, listed, make, play, tables

MIB = 2**20
CHUNK_MS = 2560  # 1 MiB at -50 dBm
BOARD = Device("board", 1e6)
# Lasts ten hours idle and one hour busy, and is too large for the radio to matter.
PHONE = build("phone", DeviceModel(1e6, 1e9, 0, steady_drain(10), steady_drain(1)))


def times(envs):
    jobs = tables(envs)["jobs"]
    return np.transpose([jobs[name] for name in ("start_ms", "finish_ms", "return_ms")]).tolist()


def test_chunks_alternate_while_both_directions_wait():
    envs = make(listed([BOARD], [(0, 1e6, MIB, 2 * MIB), (0, 1e6, 3 * MIB, MIB)]))

    follow(envs, [0, 0])

    # The link carries: in 0, in 1, out 0, in 1, out 0, in 1.
    assert times(envs) == [
        [CHUNK_MS, CHUNK_MS + 1000, 5 * CHUNK_MS],
        [6 * CHUNK_MS, 6 * CHUNK_MS + 1000, 7 * CHUNK_MS + 1000],
    ]


def test_the_owner_slows_a_running_job():
    shared = replace(BOARD, owner=OwnerLoad((1000.0,), (0.75,)))
    envs = make(listed([shared], [(0, 2e6, 0, 0)]))

    follow(envs, [0])

    assert times(envs) == [[0, 5000, 5000]]


def test_a_death_loses_what_the_device_holds_and_later_jobs_go_nowhere():
    hour = 3600e6
    rows = [(0, hour / 4, 0, 0), (0, hour, 0, 0), (0, 1, 0, 0), (2 * 3_600_000, 1, 0, 0)]
    envs = make(listed([PHONE], rows))

    rewards, info = follow(envs, [0] * 4)

    trace = tables(envs)
    outcomes = ["completed", "killed_running", "killed_queued", "unassigned"]
    assert trace["jobs"]["outcome"].tolist() == outcomes
    assert trace["devices"]["died_ms"][0] == pytest.approx(3_600_000, abs=1000)
    assert trace["battery"]["charge"].tolist() == [*range(100, -1, -1)]
    assert sum(rewards) == pytest.approx(-(0.25 + 3 * 48) / 4)
    assert info["lost_share"][0] == 0.75


def test_a_job_for_a_dead_device_is_lost_and_w_rand_avoids_one_unless_original():
    late = [(11 * 3_600_000 + k, 1, 0, 0) for k in range(40)]
    envs = make(listed([PHONE, BOARD], late))

    assert follow(envs, [0] + [1] * 39)[1]["input_lost"][0] == 1
    assert play(envs, "w-rand")["completed"][0] == 40
    assert play(make(listed([PHONE, BOARD], late, original=True)), "w-rand")["input_lost"][0] > 10


@pytest.mark.parametrize(("original", "first"), [(False, 1), (True, 2)])
def test_w_rr_gives_its_first_device_an_extra_job_only_in_the_original(original, first):
    envs = make(listed([BOARD, replace(BOARD, name="b")], [(1, 1, 1, 1)] * 4, original=original))

    play(envs, "w-rr")

    assert tables(envs)["jobs"]["device"].tolist().index("b") == first


def test_jobs_are_handled_by_arrival_and_listed_in_file_order():
    envs = make(listed([BOARD], [(500, 1e6, 0, 0), (0, 1e6, 0, 0)]))

    follow(envs, [0, 0])

    assert times(envs) == [[1000, 2000, 2000], [0, 1000, 1000]]


def test_every_scheduler_meets_the_same_jobs_in_later_episodes_too():
    def third_episode(baseline):
        envs = make("dew-25", jobs=(20, 60))
        play(envs, baseline)
        for _ in range(2):
            envs.reset()
            envs.play(baseline)
        return np.asarray(envs.batch.copy_of(0)[0].tasks)[["arrival", "ops", "input"]].tolist()

    assert third_episode("w-rand") == third_episode("greedy")


def test_the_generator_follows_the_papers_rule():
    envs = make("dew-25", jobs=20_000)
    play(envs, "rr")

    jobs = np.asarray(envs.batch.copy_of(0)[0].tasks)
    n, gaps = jobs["input"] // 1024, np.diff(jobs["arrival"], prepend=5)
    shares = [np.mean(jobs["ops"] == ops) for ops in (np.trunc(np.log(n)) * n, n**2, n**3)]
    assert sum(shares) == pytest.approx(1)
    assert shares[0] == pytest.approx(0.495, abs=0.01)
    assert shares[2] == pytest.approx(0.011, abs=0.003)
    assert jobs["ops"].max() < 5_901_810_722_000
    assert (gaps.min(), gaps.max()) == (30, 70)


def test_the_built_in_cluster_gives_the_originals_mean_gips():
    # Over generated job sets on 25 devices, the original's round robin has 0.30 GIPS.
    assert play(make("dew-25", 200), "rr")["gips"].mean() == pytest.approx(0.30, abs=0.025)


devices = st.builds(
    lambda name, charge, signal: replace(build(name, MODELS[name]), charge=charge, signal=signal),
    st.sampled_from(list(MODELS)),
    st.integers(1, 100),
    st.sampled_from([-50, -80, -85, -90]),
)
sizes = st.sampled_from([0, 1, 10_240, 102_401, MIB, 40 * MIB])
jobs = st.tuples(st.sampled_from([0, 1, 10**4, 10**8]), st.floats(0, 1e12), sizes, sizes)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(devices, min_size=1, max_size=10),
    st.lists(jobs, min_size=1, max_size=30),
    st.sampled_from([*PAPER, "greedy"]),
    st.booleans(),
)
def test_any_episode_accounts_for_every_job(devices, rows, baseline, original):
    envs = make(listed(devices, rows, original=original))

    info = play(envs, baseline)

    done = {name: column for name, column in tables(envs)["jobs"].items() if name.endswith("_ms")}
    steps = np.diff(list(done.values()), axis=0)[:, done["return_ms"] >= 0]
    assert (steps >= 0).all()
    assert sum(info[outcome][0] for outcome in OUTCOMES) == len(rows)
    assert info["return"][0] == pytest.approx(-info["charged_turnaround_s"][0] / 3600, abs=1e-9)
    observation, info = envs.reset(seed=0)
    for _ in rows:
        assert np.isfinite(observation).all() and info["action_mask"].any()
        observation, *_, info = envs.step(info["action_mask"].argmax(axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_chunks_that_land_at_once_land_as_they_would_one_by_one(seed):
    """An idle owner whose load is restated before each chunk lands leaves none to skip."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 40, (20, 2)) * MIB // 2
    arrivals, ops = np.sort(rng.integers(600_000, size=20)), 1000 * rng.integers(90_000, size=20)
    rows = [tuple(row) for row in np.column_stack([arrivals, ops, sizes]).tolist()]
    moments = tuple(np.arange(1.0, 2000) * CHUNK_MS - 1)
    watched = replace(BOARD, owner=OwnerLoad(moments, (0.0,) * len(moments)))
    at_once, one_by_one = (make(listed([device], rows)) for device in (BOARD, watched))

    for envs in (at_once, one_by_one):
        follow(envs, [0] * len(rows))

    assert times(at_once) == times(one_by_one)
    assert times(at_once)[-1][-1] < moments[-1]
