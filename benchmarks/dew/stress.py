"""How far a dew policy falls behind greedy and the paper's heuristics, at the worst.

python -m benchmarks dew.stress wide [POLICY] [SEED] [COUNT]    the 500 wide test scenarios
python -m benchmarks dew.stress search [POLICY] [SEED] [TRIES]  climb towards bad scenarios
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import pocketrl
from benchmarks import harness
from pocketrl.worlds.dew import variety
from pocketrl.worlds.dew.published import HEURISTICS

WORLD, CHARGED = "pocketrl/dew-v0", "charged_turnaround_s"
JOB_SETS, LIMIT = 20, 1.15
SEARCH_DEVICES, SEARCH_JOBS, SEARCH_SETS, CLIMBERS = 24, 300, 6, 12


class Ratios(NamedTuple):
    """The policy's charged turnaround over a rival's."""

    greedy: float
    best: float  # of greedy and the heuristics
    single: float  # over greedy, on the worst job set


def ratios(policy, scenario, episodes=JOB_SETS, seed=0, heuristics=HEURISTICS):
    entrants, options = [policy, "greedy", *heuristics], {"scenario": scenario}
    scores = pocketrl.evaluate(WORLD, entrants, episodes=episodes, seed=seed, options=options)
    ours, greedy, *others = (score.episodes[CHARGED] for score in scores)
    best = min(seconds.mean() for seconds in (greedy, *others))
    return Ratios(ours.mean() / greedy.mean(), ours.mean() / best, (ours / greedy).max())


def describe(scenario):
    jobs, phones = scenario.workload, sum(bool(device.battery) for device in scenario.devices)
    traits = {
        f"{len(scenario.devices)} devices ({phones} phones), {jobs.count[0]} jobs": True,
        "smallest first": jobs.order > 0,
        "largest first": jobs.order < 0,
        "heavy tail": jobs.tail,
        "clumps": jobs.clumps,
        "streaks": jobs.streak > 1,
        "waves": jobs.wave > 1,
        "shared channel": np.isfinite(scenario.channel_mbps),
        "changing": scenario.retries,
    }
    return ", ".join(trait for trait, holds in traits.items() if holds)


def list_worst(found, scenarios, column, count=6):
    table = harness.Table("Over greedy", "Over the best", "Worst job set", "Scenario")
    for k in np.argsort([-getattr(each, column) for each in found])[:count]:
        table.row(*(f"{ratio:.3f}" for ratio in found[k]), describe(scenarios[k]))
    print()


def wide(policy="pretrained", seed=variety.WIDE_SEED, count=variety.WIDE_COUNT):
    scenarios = variety.unseen_wide(int(seed), int(count))
    summarise([ratios(policy, scenario) for scenario in scenarios], scenarios)


def summarise(found, scenarios):
    list_worst(found, scenarios, "best")
    list_worst(found, scenarios, "single")
    steady = np.array([not scenario.retries for scenario in scenarios])
    for name, chosen in (("All", steady | ~steady), ("Steady", steady), ("Changing", ~steady)):
        greedy, best, single = np.array(found)[chosen].T
        print(
            f"{name}, {len(best)}: over greedy {greedy.mean():.3f} on average, and "
            f"{single.max():.2f} on the worst job set; over the best {best.max():.2f} at worst, "
            f"and at most {LIMIT} on {(best <= LIMIT).mean():.1%}"
        )


def draw(rng):
    return variety.draw_wide(rng, int(rng.integers(2, SEARCH_DEVICES + 1)), SEARCH_JOBS)


def mutate(rng, scenario):
    """Return the scenario with one trait taken from a fresh draw, or scaled."""
    jobs, devices, other = scenario.workload, scenario.devices, draw(rng).workload
    factor, some = float(np.exp(rng.normal(0, 0.6))), rng.random(len(devices)) < 0.3
    count = int(np.clip(jobs.count[0] * factor, variety.WIDE_JOBS[0], SEARCH_JOBS))
    trait = rng.choice(["order", "tail", "clumps", "streak", "wave"])
    workloads = [
        jobs.with_count(count, count),
        replace(jobs, gap_ms=tuple(gap * factor for gap in jobs.gap_ms)),
        replace(jobs, **{trait: getattr(other, trait)}),
    ]
    kept = tuple(device for device, dropped in zip(devices, some, strict=True) if not dropped)
    clusters = [
        kept if len(kept) > 1 else devices,
        tuple(
            replace(d, speed=d.speed * factor) if s else d
            for d, s in zip(devices, some, strict=True)
        ),
        tuple(replace(d, charge=np.clip(d.charge * factor, d.reserve + 1, 100)) for d in devices),
    ]
    changed = [replace(scenario, workload=each) for each in workloads]
    changed += [replace(scenario, devices=each) for each in clusters]
    return changed[rng.integers(len(changed))]


def climb(policy, rng, tries):
    """Return bad scenarios: the worst of half the tries, each then made worse by small changes."""

    def badness(scenario):
        # One lucky loss would outweigh all else, so the worse of two halves does not count.
        halves = (ratios(policy, scenario, SEARCH_SETS // 2, seed) for seed in (100, 200))
        return min(half.best for half in halves)

    drawn = [(badness(scenario), scenario) for scenario in (draw(rng) for _ in range(tries // 2))]
    worst = sorted(drawn, key=lambda pair: -pair[0])[:CLIMBERS]
    for turn in range(tries // 2):
        score, scenario = worst[turn % len(worst)]
        changed = mutate(rng, scenario)
        if (new_score := badness(changed)) > score:
            worst[turn % len(worst)] = new_score, changed
    return [scenario for _, scenario in worst]


def search(policy="pretrained", seed=0, tries=1200):
    """The scenarios that were found are scored afresh, on job sets that did not choose them."""
    scenarios = climb(policy, np.random.default_rng(int(seed)), int(tries))
    list_worst([ratios(policy, scenario) for scenario in scenarios], scenarios, "best", CLIMBERS)


if __name__ == "__main__":
    harness.run_part(__doc__, wide, search)
