"""The rewards of a fleet and of its devices over time, as the status page draws them.

They are measured as releases are judged: for each whole episode where there are episodes. A better
policy may earn less on each step, as when it makes a battery last the day.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql
from sqlalchemy import func

from pocketrl.cloud.comparison import is_episodic
from pocketrl.cloud.tables import batches, devices, turns

SAMPLE = 500  # devices behind a fleet's curve
POINTS, FEWEST_POINTS, DEVICE_POINTS = 40, 4, 12
FEWEST_EPISODES = 4  # before uploads are measured by them
OUTLYING = 2  # per cent of the devices' points at either end, which may lie off their scale
REPORT = np.dtype(
    [(name, float) for name in ("id", "device", "time", "version", "reward", "weight")]
)


class Measure(NamedTuple):
    """Where rewards are read. Its mean is the sum of `reward` over the sum of `weight`."""

    unit: str
    source: str
    recent: int  # the weight of a device's latest reports, which make its recent reward
    counts: str  # what the weight is a number of
    reports: sql.Subquery  # with the columns of `REPORT`


def _measure(
    table: sql.Table, which: sql.ColumnElement[bool], *columns: sql.ColumnElement[Any]
) -> sql.Subquery:
    every = table.c.id, table.c.device, func.coalesce(table.c.time, 0), *columns
    named = map(sql.label, REPORT.names or (), every)
    return sql.select(*named).where(which).subquery()


def _by_turns(unit: str, which: sql.ColumnElement[bool]) -> Measure:
    reports = _measure(turns, which, turns.c.version, turns.c.reward, sql.literal(1))
    return Measure(unit, "turns", 7, "turn", reports)


def _by_uploads(
    unit: str, recent: int, reward: sql.Column[Any], weight: sql.Column[Any]
) -> Measure:
    reports = _measure(batches, (weight > 0) & reward.is_not(None), sql.literal(0), reward, weight)
    return Measure(unit, "uploads", recent, unit, reports)


TURN_EPISODES = _by_turns("episode", turns.c.episodic == sql.true())
TURN_STEPS = _by_turns("step", turns.c.episodic == sql.false())
UPLOAD_EPISODES = _by_uploads("episode", 20, batches.c.returns, batches.c.episodes)
UPLOAD_STEPS = _by_uploads("step", 1000, batches.c.reward, batches.c.transitions)


class Scale(NamedTuple):
    """A vertical axis with round ends. Heights run from 0 at the top to 100."""

    low: float
    high: float
    labels: list[str]  # evenly spaced, from the top down

    @classmethod
    def around(cls, values: Sequence[float] | np.ndarray) -> "Scale":
        low, high = float(min(values)), float(max(values))
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
            low, high = low - (reach := abs(low) / 2 + (abs(low) < 1e-12)), high + reach
        power = math.floor(math.log10((high - low) / 4))
        step = next(k * 10.0**power for k in (1, 2, 5, 10) if 4 * k * 10.0**power >= high - low)
        ticks = step * np.arange(math.ceil(high / step), math.floor(low / step) - 1, -1)
        decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
        return cls(ticks[-1], ticks[0], [f"{tick:,.{decimals}f}" for tick in ticks])

    def points(self, places: np.ndarray, values: np.ndarray) -> str:
        """Return those of an SVG polyline. The first stands twice, so that a lone one shows."""
        heights = (100 * (self.high - values) / (self.high - self.low)).clip(0, 100)
        pairs = [f"{x:.1f},{y:.1f}" for x, y in zip(places, heights, strict=True)]
        return " ".join([pairs[0], *pairs])


class Curve:
    """A fleet's mean reward. Each point has as many reports, in the order in which they came.

    Attributes:
        first, last: The means of the oldest and the newest quarter of the reports.
        marks: The time, and the commonest version, of the first, middle and last points.
    """

    def __init__(self, measure: Measure, reports: np.ndarray, is_sample: bool) -> None:
        self.measure, self.reports, self.is_sample = measure, len(reports), is_sample
        self.devices = len(np.unique(reports["device"]))
        # A point with fewer reports than there are devices would show whose they were.
        count = max(len(reports) // max(self.devices, FEWEST_POINTS), FEWEST_POINTS)
        parts = np.array_split(reports, min(count, POINTS, len(reports)))
        self.values = np.array([_mean(part) for part in parts])
        self.places = np.linspace(0, 100, len(parts)) if len(parts) > 1 else np.array([50.0])
        self.scale = Scale.around(self.values)
        self._starts = np.array([part["id"][0] for part in parts])
        quarter = math.ceil(len(reports) / 4)
        self.first, self.last = _mean(reports[:quarter]), _mean(reports[-quarter:])
        marked = zip((0, len(parts) // 2, -1), (0, 0, -1), strict=True)
        self.marks = [(parts[k]["time"][end], int(mode(parts[k]["version"]))) for k, end in marked]

    def of_devices(
        self, connection: sql.Connection, ids: Sequence[int]
    ) -> tuple[Scale, dict[int, str]]:
        """Return one scale, and on it each device's points at the places of this curve's own."""
        reports, lines = _read(connection, self.measure, ids), {}
        for id in np.unique(reports["device"]):
            own = reports[reports["device"] == id]
            points = (np.searchsorted(self._starts, own["id"], "right") - 1).clip(0)
            groups = points * DEVICE_POINTS // len(self.places)
            members = [groups == group for group in np.unique(groups)]
            places = np.array([self.places[points[each]].mean() for each in members])
            lines[int(id)] = places, np.array([_mean(own[each]) for each in members])
        every = np.concatenate([self.values, *(values for _, values in lines.values())])
        ends = np.percentile(every, [OUTLYING, 100 - OUTLYING], method="nearest")
        scale = Scale.around([*self.values, *ends])
        return scale, {id: scale.points(*line) for id, line in lines.items()}


def fleet_curve(connection: sql.Connection, ids: Sequence[int]) -> Curve | None:
    """Return the curve of these devices, or of an even sample of them, if they have reported."""
    sample = ids[:: math.ceil(len(ids) / SAMPLE) or 1]
    measure, reports = _measured(connection, sample)
    return Curve(measure, reports, len(sample) < len(ids)) if len(reports) else None


def _measured(connection: sql.Connection, sample: Sequence[int]) -> tuple[Measure, np.ndarray]:
    """Use turns where most devices report them, and until they have, the uploads."""
    taught = sql.select(devices.c.reports).where(
        devices.c.id.in_(sample), devices.c.transitions > 0
    )
    reporting = connection.scalars(taught).all()
    if 2 * sum(reporting) >= len(reporting):
        episodes, steps = (_read(connection, each, sample) for each in (TURN_EPISODES, TURN_STEPS))
        if len(episodes) and is_episodic(len(episodes), len(episodes) + len(steps)):
            return TURN_EPISODES, episodes
        if len(steps):
            return TURN_STEPS, steps
    episodes = _read(connection, UPLOAD_EPISODES, sample)
    # Where all episodes earn the same, as in a maze, only their length can improve.
    if episodes["weight"].sum() >= FEWEST_EPISODES and np.ptp(
        episodes["reward"] / episodes["weight"]
    ):
        return UPLOAD_EPISODES, episodes
    return UPLOAD_STEPS, _read(connection, UPLOAD_STEPS, sample)


def recent_reward(measure: Measure) -> sql.ScalarSelect[float]:
    """Return a column for `devices`: the mean of each one's latest reports."""
    latest = _latest(measure, measure.recent).subquery()
    if measure.source == "uploads":  # which differ in size, so that fewer may be enough
        newer = func.sum(latest.c.weight).over(order_by=latest.c.id.desc()) - latest.c.weight
        summed = sql.select(latest, newer.label("newer")).subquery()
        latest = sql.select(summed).where(summed.c.newer < measure.recent).subquery()
    weight = sql.cast(func.sum(latest.c.weight), sql.Double)
    return sql.select(func.sum(latest.c.reward) / weight).scalar_subquery()


def last_version() -> sql.ScalarSelect[int]:
    """Return a column for `devices`: the version that acted in each one's latest turn."""
    own = sql.select(turns.c.version).where(turns.c.device == devices.c.id)
    return own.order_by(turns.c.id.desc()).limit(1).scalar_subquery()


def _latest(measure: Measure, most: int) -> sql.Select[Any]:
    reports = measure.reports
    own = sql.select(*reports.c["id", "reward", "weight"]).where(reports.c.device == devices.c.id)
    return own.correlate(devices).order_by(reports.c.id.desc()).limit(most)


def _read(connection: sql.Connection, measure: Measure, ids: Iterable[int]) -> np.ndarray:
    rows = connection.execute(sql.select(measure.reports).where(measure.reports.c.device.in_(ids)))
    reports = np.array(list(map(tuple, rows.all())), REPORT)
    return reports[np.argsort(reports["id"])]


def _mean(reports: np.ndarray) -> float:
    return float(reports["reward"].sum() / reports["weight"].sum())
