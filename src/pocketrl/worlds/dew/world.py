"""Dew computing (Sanabria et al., 2022): a proxy names a device for each job as it arrives.

Action: a device. Observation: one row of `columns` for each device. Rewards add
up to minus the charged turnaround in hours: the mean time until a job's result is back, with 48
hours for a lost job. The episode ends when every job is placed and the cluster has done its work.
"""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.base.text import Place
from pocketrl.policy import Field, PocketError
from pocketrl.worlds.contract import Metric, World
from pocketrl.worlds.dew import paper, practice, rules, scores, span_rules, views
from pocketrl.worlds.dew.formats.read_cnf import read_cnf
from pocketrl.worlds.dew.formats.read_toml import read_toml
from pocketrl.worlds.dew.formats.reading import check_traffic
from pocketrl.worlds.dew.planned import Planned
from pocketrl.worlds.dew.scheduling import bound, columns
from pocketrl.worlds.dew.scheduling.network import priced
from pocketrl.worlds.dew.scores import BATTERY_USED, MAKESPAN_S, PENALISED_GIPS
from pocketrl.worlds.dew.sections import sections
from pocketrl.worlds.dew.simulator.models import CLUSTERS, paper_scenario
from pocketrl.worlds.dew.simulator.packing import pack
from pocketrl.worlds.dew.simulator.scenario import (
    MAX_DEVICES,
    MAX_JOBS,
    MAX_RESERVE,
    Generator,
    Scenario,
)
from pocketrl.worlds.dew.state import HOUR, OBJECTIVES, SETTINGS, THROUGHPUT
from pocketrl.worlds.tuned import tuned

READERS = {".toml": read_toml, ".cnf": read_cnf}
MAX_STRAY, MAX_PLAN_STEPS = 1e6, 1e12
PRICE, MAX_PRICE = 0.5, 1000.0  # hours of one job's turnaround for one percent of one battery
EXPLANATIONS = {
    "rr": "Round robin: each live device in turn.",
    "w-rr": "Weighted round robin: each device in turn, for more jobs the faster it is.",
    "w-rand": "A random device, in proportion to its speed.",
    "bpa": "The device with the lowest unfinished work / speed x charge.",
    "e-seas": "The device with the highest speed x charge / (jobs + 1).",
    "greedy": "The device that is best for the job in hand, by a forecast. It is not learned.",
    "planned": "A search that knows every job in advance, as no live scheduler can.",
}


def load(scenario: str | os.PathLike[str]) -> Scenario:
    """Return one of the paper's clusters by name, or read a scenario file."""
    if scenario in CLUSTERS:
        return paper_scenario(str(scenario))
    path = Path(scenario)
    if path.suffix.lower() not in READERS:
        raise PocketError(
            f"{path} is not a scenario, which is a .toml or a .cnf file. To use a CSV of jobs, "
            'name it in a .toml file, as file = "jobs.csv" under [jobs].'
        )
    return READERS[path.suffix.lower()](path)


def make(
    scenario: str | os.PathLike[str] | Scenario | list[Scenario] = "dew-120",
    *,
    jobs: int | Sequence[int] | None = None,
    objective: str | None = None,
    price: float | None = None,
    max_lost: float | None = None,
    reserve: int | None = None,
    preset: str | None = None,
    forecast: bool | str = False,
    sample: int = 0,
    varied: float = 0.0,
    fields: Sequence[str] | None = None,
    stray: float | None = None,
    plan_steps: int | None = None,
) -> World:
    """Build the world of a scenario.

    Args:
        scenario: Or a list of them with generated jobs, of which each episode draws one.
        jobs: How many jobs each episode has, or the least and the most. Where the scenario lists
            its jobs, that many are drawn from the list.
        objective: `turnaround` (the default), `energy`, `makespan`, `throughput` or `gips`.
        price: For `energy`, the hours of one job's turnaround that 1% of a battery is worth.
        max_lost: For `gips`, the share of jobs that may be lost before the return is cut.
        reserve: The percent of every battery that jobs may not use.
        preset: `paper` gives the paper's observation and reward.
        forecast: Let the ledger's forecast stand in for the exact simulator. With `auto` it does
            unless the scenario has habits, retries or size errors, which it leaves out.
        sample: Play each episode on a sample of at most this many devices, with its share of a
            fresh job set.
        varied: The share of episodes that have a random cluster and workload.
        fields: The names of the columns to show, in place of the objective's usual ones.
        stray: The share by which the mask lets the forecast total pass greedy's.
        plan_steps: The budget of `planned` for each episode. See `search.improve`.

    Among varied or listed scenarios, the return goes by the logarithm of the score, so that short
    jobs count as much as long ones.
    """
    options = Place("The dew world's options")
    if not isinstance(forecast, bool) and forecast != "auto":
        raise options.error(f"forecast must be true, false or auto, not {forecast!r}.")
    share = options.number("varied", varied, 0, 1)
    size = int(options.number("sample", sample, 0, MAX_DEVICES, whole=True))
    if preset is not None and str(preset).lower() != "paper":
        raise unknown("preset", preset, ["paper"])
    goal = str(objective or ("gips" if preset else "turnaround")).lower()
    if goal not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if preset and (goal != "gips" or forecast or size or share):
        raise options.error("preset=paper plays the whole cluster exactly, for objective=gips.")
    for name, value, owner in (("price", price, "energy"), ("max_lost", max_lost, "gips")):
        if value is not None and goal != owner:
            raise options.error(f"{name} goes with objective={owner}, not with {goal}.")
    hours = options.number("price", PRICE if price is None else price, 0, MAX_PRICE)
    allowed = options.number("max_lost", 1 if max_lost is None else max_lost, 0, 1)

    by_gips = OBJECTIVES.index(goal) >= THROUGHPUT
    if preset and fields is not None:
        raise options.error("preset=paper has an observation of its own, and takes no fields.")
    if by_gips and stray is not None:
        raise options.error(f"stray bounds turnaround, and does not go with objective={goal}.")
    usual = columns.FOR_THROUGHPUT if by_gips else columns.FOR_TURNAROUND
    names = usual if fields is None else fields
    shown = columns.numbers(names)
    if stray is None:
        leeway = math.inf if by_gips else bound.usual(names, sampled=size > 0)
    else:
        leeway = options.number("stray", stray, 0, MAX_STRAY)

    if plan_steps is not None:
        plan_steps = int(options.number("plan_steps", plan_steps, 0, MAX_PLAN_STEPS, whole=True))

    bases = [_adjusted(each, jobs, reserve) for each in _given(scenario)]
    scenarios = [s for each in bases for s in practice.likenesses(each, size)] if size else bases
    if share:
        scenarios = practice.mixed(scenarios, share)
    if forecast == "auto":
        forecast = all(each.foreseeable for each in scenarios)
    relative = share > 0 or len(bases) > 1 or (by_gips and size > 0)
    seconds = hours * HOUR * 100 if goal == "energy" else 0.0
    unsampled = 0 if relative else len(bases[0].devices) - len(scenarios[0].devices)
    flags = (forecast, bases[0].original, relative, not set(names) <= set(usual))
    settings = (*flags, OBJECTIVES.index(goal), seconds, allowed, unsampled, leeway, shown)
    state, level = pack(scenarios, np.array(settings, SETTINGS))
    playing = span_rules if by_gips or not set(names) <= set(columns.FOR_ANY_CLUSTER) else rules
    name = "dew-paper" if preset else f"dew-{goal}" if by_gips else "dew"
    is_penalised = goal == "throughput" or allowed < 1
    world = World(
        name=name,
        settings=tuned("dew", "dew", name if by_gips else "dew-turnaround"),
        network=priced,
        sections=sections,
        state=state,
        level=level,
        fields=tuple(map(Field, names)),
        selects_fields=True,
        rows=level.specs.shape[1],
        reset=rules.reset,
        step=playing.step,
        observe=playing.observe,
        legal=playing.legal,
        measure=scores.measure,
        choose=playing.choose,
        metrics=_metrics(goal, is_penalised=is_penalised),
        progress=PENALISED_GIPS.name if is_penalised else "gips" if by_gips else "",
        explanations=EXPLANATIONS,
        # The paper's heuristics read the simulator's devices, so the forecast has only greedy.
        baselines=rules.BASELINES[rules.GREEDY :] if forecast else rules.BASELINES,
        planners={"planned": Planned(goal, plan_steps, all(each.fixed for each in scenarios))},
        trace=functools.partial(views.trace, scenarios),
        arguments=functools.partial(views.arguments, scenarios),
    )
    if not preset:
        return world
    return replace(
        world,
        fields=paper.fields(world.rows),
        selects_fields=False,
        rows=0,
        step=paper.step,
        actions=tuple(map(str, range(world.rows))),
        observe=paper.observe,
        legal=None,
        arguments=None,
        planners={},
    )


def _metrics(objective: str, *, is_penalised: bool) -> tuple[Metric, ...]:
    """Return the metrics, with a column in tables for one that only this objective cares for."""
    own = {"energy": BATTERY_USED, "makespan": MAKESPAN_S}.get(objective)
    own = PENALISED_GIPS if is_penalised else own
    return tuple(own if own and own.name == each.name else each for each in scores.METRICS)


def _given(scenario: object) -> list[Scenario]:
    if isinstance(scenario, str | os.PathLike):
        return [load(scenario)]
    if isinstance(scenario, Scenario):
        return [scenario]
    several = scenario if isinstance(scenario, list) else []
    if not several or not all(isinstance(getattr(s, "workload", 0), Generator) for s in several):
        raise PocketError(
            "scenario must be a name, a file, a Scenario, or a list of Scenarios with generated "
            f"jobs, not {scenario!r:.60}."
        )
    return several


def _adjusted(base: Scenario, jobs: int | Sequence[int] | None, reserve: int | None) -> Scenario:
    options = Place("The dew world's options")
    if jobs is not None:
        ends = jobs if isinstance(jobs, list | tuple) and len(jobs) == 2 else (jobs, jobs)
        counts = (int(options.number("jobs", end, 1, MAX_JOBS, whole=True)) for end in ends)
        base = replace(base, workload=base.workload.with_count(*sorted(counts)))
        check_traffic(options, base.workload.traffic)
    if reserve is not None:
        percent = int(options.number("reserve", reserve, 0, MAX_RESERVE, whole=True))
        devices = (replace(d, reserve=percent) if d.battery else d for d in base.devices)
        base = replace(base, devices=tuple(devices))
    return base
