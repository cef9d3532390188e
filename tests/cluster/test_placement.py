"""The planner, the cost model and the ledger's adapter, on a clock of our own."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.cluster import makespan
from pocketrl.cluster.costs import Costs
from pocketrl.cluster.devices import Core, Device, Job
from pocketrl.cluster.placement import Placer
from pocketrl.cluster.planner import Planner
from pocketrl.cluster.tasks import Report

RELEASED = Path(__file__).parents[1] / "stored" / "v1" / "policies" / "dew.npz"
SPEEDS = [3e7, 9e7, 1e7, 1.2e8]


def core(name, speed=3e7, **report):
    return Core(name, Device(Report(name, name, speed, **report), rate=5e6, latency=0, cores=1))


@pytest.mark.parametrize(
    "policy", ["pretrained", RELEASED, "greedy", "rr", "w-rr", "bpa", "e-seas"]
)
def test_a_burst_is_placed_as_the_simulator_places_it(tmp_path, policy):
    jobs = np.random.default_rng(0).integers([1e7, 2e5, 2e5], [1e9, 1e7, 1e7], (60, 3))
    lines = [f"0,{ops},{size_in},{size_out}" for ops, size_in, size_out in jobs]
    (tmp_path / "j.csv").write_text("\n".join(["arrival_s,ops,input_bytes,output_bytes", *lines]))
    devices = (f'[[devices]]\nname="{k}"\nspeed={s}\nlink_mbps=40\n' for k, s in enumerate(SPEEDS))
    (tmp_path / "s.toml").write_text("".join(devices) + '[jobs]\nfile="j.csv"')
    (simulated,) = pocketrl.evaluate(tmp_path / "s.toml", policy, episodes=1)

    placer = Placer(policy)
    placer.open(5.0, [core(str(k)) for k in range(len(SPEEDS))], SPEEDS)
    placed = [str(placer.place(5.0, 5.0, *job)) for job in jobs.astype(float).tolist()]

    assert placed == simulated.trace["jobs"]["device"].tolist()


def test_a_battery_that_would_fall_below_its_reserve_is_passed_over():
    placer = Placer("pretrained")
    placer.open(0.0, [core("phone", charge=30, reserve=20), core("board")], [9e7, 1e7])
    # A tenth of four busy hours is 24 minutes.
    assert [placer.place(0.0, 0.0, 9e7 * 60 * minutes, 0.0, 0.0) for minutes in (30, 1)] == [1, 0]


def test_unknown_and_foreign_policies_are_refused():
    with pytest.raises(PocketError, match="Did you mean 'greedy'"):
        Placer("gredy")


def test_speeds_and_costs_are_learned_although_every_device_claims_the_same():
    costs, rng, truth = Costs(), np.random.default_rng(0), {"a": 1.0, "b": 3.0, "c": 9.0}
    kind = costs.kind_of("blur", 500.0)
    for device in [*truth] * 15:
        costs.add_device(device, 3e7)
        size = rng.uniform(10, 1000)
        costs.note(device, kind, size, (2 + size / 100) / truth[device] * rng.lognormal(0, 0.03), 0)
        costs.refit()
    for device, speed in truth.items():
        for size in (20, 900):
            seconds = costs.kinds[kind].ops(size) / costs.speeds[device]
            assert seconds == pytest.approx((2 + size / 100) / speed, rel=0.06)


def test_wildly_varying_jobs_do_not_make_equal_devices_look_unequal():
    costs, rng = Costs(), np.random.default_rng(0)
    kind = costs.kind_of("search", None)
    for device in "abcdef" * 3:
        costs.add_device(device, 3e7)
        costs.note(device, kind, 100, rng.lognormal(0, 2), 0)
    costs.refit()
    assert max(costs.speeds.values()) < 2.5 * min(costs.speeds.values())


def test_a_batterys_life_is_learned_from_its_fall():
    device = core("phone").device
    for worked, charge in ((0, 80), (360, 75), (720, 70)):
        device.worked = worked
        device.hear(device.report._replace(charge=charge))
    assert device.busy_hours == pytest.approx(2)


def play(policy, cores, jobs):
    """Run (arrival, seconds, declared cost) on equal cores, and return when each is back."""
    planner = Planner(None, True) if policy == "makespan" else Planner(policy and Placer(policy))
    back = {}
    if planner.placer:
        planner.placer.warm_up()  # or compiling would count as planning, and put off the next plan
    for each in cores:
        planner.costs.add_device(each.address, 3e7)
    planner.set_cores(cores)
    seconds = {Job(bytes, "", cost, 0.0, arrival): length for arrival, length, cost in jobs}
    coming = list(seconds)
    for now in np.arange(0, 100, 0.125).tolist():
        while coming and coming[0].arrival <= now:
            planner.add(coming.pop(0))
        for each in cores:
            if each.ahead and now >= (job := each.ahead[0]).started + seconds[job]:
                planner.note_computed(each, job, now)
                planner.note_back(each, job, now)
                planner.costs.note(each.address, job.kind, job.size, seconds[job], 0)
                assert back.setdefault(job, now) == now
        list(planner.due(now))
    return [back[job] for job in seconds]


@pytest.mark.parametrize("policy", ["pretrained", "greedy", "makespan", None])
def test_no_job_stays_behind_one_that_turns_out_long(policy):
    back = play(policy, [core("a"), core("b")], [(0, 50, None)] + [(0, 1, None)] * 10)
    assert back[0] == 50 and max(back[1:]) <= 12


def test_a_burst_runs_smallest_first_but_never_overtakes_an_earlier_one():
    jobs = [(0, 3, 3.0), (0, 1, 1.0), (0, 2, 2.0), (0.5, 0.5, 0.5)]
    assert play("pretrained", [core("a")], jobs) == [6, 1, 3, 6.5]


def test_for_makespan_the_largest_job_starts_first_wherever_it_stands():
    jobs = [(0, 1, 1.0)] * 6 + [(0, 6, 6.0)]
    assert max(play("makespan", [core("a"), core("b")], jobs)) == 6
    assert max(play("pretrained", [core("a"), core("b")], jobs)) == 9


def last_end(ops, speeds, hosts):
    return (np.bincount(hosts, ops, len(speeds)) / speeds).max()


def planned(ops, speeds, batteries=None):
    jobs, cores = np.zeros(len(ops), makespan.JOB), np.zeros(len(speeds), makespan.CORE)
    jobs["ops"], cores["speed"], cores["rate"] = ops, speeds, 1
    cores["battery"] = batteries or np.inf
    hosts = dict(makespan.plan(jobs, cores, improve=True))
    return [hosts[job] for job in range(len(ops))]


def test_exchanges_mend_the_worst_case_of_longest_first():
    ops = [3, 3, 2, 2, 2]  # longest first alone ends at 7
    assert last_end(ops, [1, 1], planned(ops, [1, 1])) == 6


def test_a_plan_is_close_to_the_best_of_all():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(20):
        ops, speeds = rng.lognormal(0, 1, 7), rng.uniform(1, 5, 3)
        best = min(last_end(ops, speeds, each) for each in itertools.product(range(3), repeat=7))
        ratios.append(last_end(ops, speeds, planned(ops, speeds)) / best)
    assert np.mean(ratios) < 1.02 and max(ratios) < 1.1


def test_a_plan_gives_a_phone_no_more_than_its_battery_holds():
    assert planned([100, 10], [10, 1], batteries=[5, np.inf]) == [1, 0]
