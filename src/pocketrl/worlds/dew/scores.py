"""What an episode comes to: its metrics, and its return under each objective."""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Metric, Record
from pocketrl.worlds.dew.scheduling.ledger import LOST, TINY
from pocketrl.worlds.dew.simulator.events import COMPLETED, NOT_RETURNED, OUTCOMES
from pocketrl.worlds.dew.simulator.scenario import FULL
from pocketrl.worlds.dew.state import HOUR, MAKESPAN, MS, THROUGHPUT, Level, State

OVER_LIMIT = 10.0  # each point of jobs lost beyond `max_lost` takes this many percent off the score


def _time(name: str, label: str, meaning: str) -> Metric:
    return Metric(name, f"{label} h", 1 / HOUR, 3, (f"{label} s", 1), "lower", meaning)


BATTERY_USED = Metric(
    "battery_used",
    "battery % a job",
    100,
    3,
    better="lower",
    meaning="The percent of one battery that is used for each job.",
)
MAKESPAN_S = _time(
    "makespan_s",
    "makespan",
    "The time from the first job's arrival to the last result, plus 48 hours if a job is lost.",
)
PENALISED_GIPS = Metric(
    "penalised_gips",
    "penalised GIPS",
    better="higher",
    meaning="GIPS, less the objective's penalty for lost jobs.",
)
METRICS = (
    _time(
        "charged_turnaround_s",
        "turnaround",
        "The mean time until a job's result is back. A lost job counts as 48 hours.",
    ),
    _time("mean_turnaround_s", "completed only", "The mean turnaround without the lost jobs."),
    Metric(
        "lost_share", "lost %", 100, better="lower", meaning="Jobs whose result never came back."
    ),
    Metric(
        "gips",
        "GIPS",
        better="higher",
        meaning="Billions of completed operations a second. Losing large jobs can raise it.",
    ),
    Metric(
        "ops_share",
        "work done %",
        100,
        better="higher",
        meaning="The share of all operations that is in completed jobs.",
    ),
    *map(Metric, ("jobs", "completion", "completed_ops", "last_finish_ms", "last_return_ms")),
    *map(Metric, (BATTERY_USED.name, "placements", MAKESPAN_S.name, PENALISED_GIPS.name)),
    *map(Metric, OUTCOMES),
)
FIRST_OUTCOME = len(METRICS) - len(OUTCOMES)


@kernel
def settle(state: State) -> None:
    """Replace the episode's forecast totals by what the simulator made of its jobs."""
    episode = state.episode
    total_ms = last_finish = episode.kept_ops = episode.given_up = episode.battery = 0.0
    episode.last_back = episode.began
    for index in range(episode.placed):
        task = state.tasks[index]
        if task.outcome == COMPLETED:
            episode.last_back = max(episode.last_back, task.back * MS)
            total_ms += min(task.back - task.arrival, LOST * 1000)
            episode.kept_ops += task.ops
        else:
            total_ms += LOST * 1000
            episode.given_up += 1
        if task.outcome == COMPLETED or task.outcome == NOT_RETURNED:
            last_finish = max(last_finish, task.finish)
    episode.total, episode.span = total_ms / 1000, last_finish * MS
    episode.losses = episode.given_up
    for index in range(len(state.devices)):
        episode.battery += state.devices[index].spent / FULL


@kernel
def gips(ops: float, seconds: float) -> float:
    return ops / seconds / 1e9 if seconds else 0.0


@kernel
def _makespan(episode: Record) -> float:
    """Return the seconds from the first arrival to the last result, plus LOST if a job is lost."""
    return max(episode.last_back - episode.began, 0.0) + LOST * min(episode.losses, 1.0)


@kernel
def _penalised_gips(episode: Record, settings: Record) -> float:
    if settings.objective == THROUGHPUT:
        return gips(episode.kept_ops, episode.span + (LOST if episode.given_up else 0.0))
    excess = max(episode.given_up / episode.count - settings.max_lost, 0.0)
    return gips(episode.kept_ops, episode.span) * math.exp(-OVER_LIMIT * excess)


@kernel
def worth(state: State, level: Level) -> float:
    """Return what the episode's totals come to so far. Higher is better."""
    episode, settings = state.episode, level.settings
    if settings.objective < THROUGHPUT:
        hours = (episode.total + settings.price * episode.battery) / episode.count / HOUR
        if settings.objective == MAKESPAN:
            hours = _makespan(episode) / HOUR
        return -math.log(hours + TINY) if settings.relative else -hours
    score = _penalised_gips(episode, settings)
    return math.log(max(score, 0.0) + TINY) if settings.relative else score


@kernel
def measure(state: State, level: Level, out: np.ndarray) -> None:
    """Fill in METRICS. The forecast has only the figures that an objective is made of."""
    episode, jobs = state.episode, state.episode.placed
    for column in range(len(out)):
        out[column] = np.nan if level.settings.forecast else 0.0
    out[0], out[5] = episode.total / jobs, jobs
    out[10], out[11] = episode.battery / jobs, episode.placements
    out[12], out[13] = _makespan(episode), _penalised_gips(episode, level.settings)
    if level.settings.forecast:
        if level.settings.objective >= THROUGHPUT:
            out[3] = gips(episode.kept_ops, episode.span)
        else:
            out[13] = np.nan
        return
    all_ops = completed_ops = turnaround_ms = last_finish = last_return = 0.0
    for index in range(jobs):
        task = state.tasks[index]
        out[FIRST_OUTCOME + task.outcome] += 1
        all_ops += task.ops
        if task.outcome == COMPLETED:
            completed_ops += task.ops
            turnaround_ms += task.back - task.arrival
            last_return = max(last_return, task.back)
        if task.outcome == COMPLETED or task.outcome == NOT_RETURNED:
            last_finish = max(last_finish, task.finish)
    completed = out[FIRST_OUTCOME + COMPLETED]
    out[1] = turnaround_ms / completed / 1000 if completed else np.nan
    out[2] = (jobs - completed) / jobs
    out[3] = gips(completed_ops, last_finish * MS)
    out[4] = completed_ops / all_ops if all_ops else completed / jobs
    out[6], out[7], out[8], out[9] = completed / jobs, completed_ops, last_finish, last_return
