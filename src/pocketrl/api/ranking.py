"""Ranks the groups of runs that were scored in one way, among their baselines."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pocketrl.evaluation import verdict
from pocketrl.evaluation.entrants import EXPLANATIONS
from pocketrl.evaluation.intervals import Estimate
from pocketrl.evaluation.scores import RETURN_MEANING, WIN_RATE
from pocketrl.training.runs.study import Group
from pocketrl.worlds import Metric

MOST_DIFFERENCES = 3  # in a label
LONGEST_VALUE = 24


class Entry(NamedTuple):
    """A row of a ranking: a group, or else a baseline."""

    name: str
    score: Estimate  # of the return
    group: Group | None = None


@dataclass(frozen=True)
class Ranking:
    """`groups` are in order, the best first."""

    groups: list[Group]

    @classmethod
    def of(cls, groups: list[Group]) -> "Ranking":
        return cls(sorted(groups, key=lambda group: _rank(Estimate.of(group.values("return")))))

    @property
    def title(self) -> str:
        first = self.groups[0]
        return f"{first.world} with {first.scored_with}" if first.scored_with else first.world

    @cached_property
    def entries(self) -> list[Entry]:
        own = [Entry(self.name(g), Estimate.of(g.values("return")), g) for g in self.groups]
        baselines = self.groups[0].runs[0].baselines
        others = [Entry(name, Estimate(each.mean, each.margin)) for name, each in baselines.items()]
        return sorted(own + others, key=lambda entry: _rank(entry.score))

    @cached_property
    def metric(self) -> Metric:
        """The figure that the runs' own tables lead with, as a multiple of the return."""
        lead = next((r.lead for g in self.groups for r in g.runs if r.lead.name != "return"), None)
        lead = lead or self.groups[0].runs[0].lead
        scale = lead.per_return * lead.scale
        sizes = [abs(entry.score.mean * scale) for entry in self.entries]
        largest = max((size for size in sizes if size > 0), default=1.0)
        digits = min(max(3 - math.floor(math.log10(largest)), 1), verdict.MAX_DIGITS)
        meaning = lead.meaning or RETURN_MEANING
        return Metric(lead.name, lead.label, scale, digits, better=lead.better, meaning=meaning)

    def name(self, group: Group) -> str:
        """Return a short label. One that leaves something out is numbered by its rank."""
        apart = [(k, v) for k, v in group.apart.items() if k not in group.runs[0].scoring]
        words = [f"{name}={_clipped(value)}" for name, value in apart[:MOST_DIFFERENCES]]
        if words != [f"{name}={value}" for name, value in apart]:
            rank = next(k for k, each in enumerate(self.groups, start=1) if each is group)
            words.append(f"… #{rank}")
        return " ".join([group.runs[0].plan.algo, *words])

    def gap(self, entry: Entry) -> tuple[Estimate, str]:
        """Return how far an entry's return is from the best, and what its interval is over."""
        best = self.entries[0]
        mean = entry.score.mean - best.score.mean
        if best.group and entry.group:
            returns = (each.values("return") for each in (entry.group, best.group))
            return Estimate.between(*returns), "seed"
        if not (group := best.group or entry.group):
            return Estimate(mean, math.hypot(best.score.margin, entry.score.margin)), "episode"
        name = entry.name if best.group else best.name
        paired = [run.baselines[name].gap_margin for run in group.runs if name in run.baselines]
        margin = float(np.mean(paired or [math.nan]))
        if len(group.runs) == 1:
            return Estimate(mean, margin), "episode"
        over_seeds = Estimate.of(group.values("return")).margin
        return Estimate(mean, math.hypot(margin, over_seeds)), "seeds and episode"

    def verdict(self) -> str:
        """Set the best group against the next entry, or against a baseline that is above it."""
        best, *others = self.entries
        if not others:
            return verdict.alone(best.name, best.score, self.metric)
        second = others[0] if best.group else next(each for each in others if each.group)
        gap, over = self.gap(second)
        means = ((_spoken(each), each.score.mean) for each in (best, second))
        sentence = verdict.duel(next(means), next(means), gap.margin, self.metric, over)
        if (ties := sum(each.score.mean == best.score.mean for each in self.entries)) > 2:
            sentence = f"{sentence[:-1]}, with {ties - 2} more."
        return sentence if best.group else sentence[0].upper() + sentence[1:]

    def table(self) -> list[list[str]]:
        metric, has_wins = self.metric, self._has_wins
        wins = [WIN_RATE.label] * has_wins
        rows = [["run", metric.label, "vs best", *wins, "seeds", "steps", "seconds"]]
        for entry in self.entries:
            rank = 1 + sum(_rank(each.score) < _rank(entry.score) for each in self.entries)
            gap = self.gap(entry)[0].text(metric.scale, metric.digits, "+") * (len(rows) > 1)
            name = f"{rank}. {entry.name}" + " (baseline)" * (not entry.group)
            row = [name, entry.score.text(metric.scale, metric.digits), gap]
            if entry.group:
                won, *cost = costs(entry.group)
                row += [*[won] * has_wins, str(len(entry.group.runs)), *cost]
            rows.append(row + [""] * (len(rows[0]) - len(row)))
        return rows

    @property
    def _has_wins(self) -> bool:
        return any("win_rate" in group.runs[0].figures for group in self.groups)

    def notes(self) -> list[str]:
        """Say which groups did not start from nothing, and which missed their goal."""
        notes = []
        for group in self.groups:
            name, plan = self.name(group), group.runs[0].plan
            if plan.started_from:
                verb = "learned to act like" if plan.algo == "distill" else "started from"
                notes.append(f"{name} {verb} {plan.started_from}.")
            missed = sum(run.stopped_by != "until" for run in group.runs)
            if plan.until is not None and missed:
                seeds = f", in {missed} of {len(group.runs)} seeds" * (len(group.runs) > 1)
                notes.append(f"{name} did not reach the goal of a return of {plan.until:g}{seeds}.")
        return notes

    def legend(self) -> list[tuple[str, str]]:
        baselines = self.groups[0].runs[0].baselines
        meanings = ((k, each.meaning or EXPLANATIONS.get(k, "")) for k, each in baselines.items())
        return [
            ("run", "The trainer, and what sets these runs apart. The best is first."),
            verdict.explained(self.metric),
            ("vs best", "The difference from the first row."),
            ("±", "A 95% interval: over training seeds for runs, and over episodes for baselines."),
            *[verdict.explained(WIN_RATE)] * self._has_wins,
            ("seeds", "How many runs the row is the mean of. One alone gives no interval."),
            ("steps, seconds", "What learning took, for each seed. Lower is cheaper."),
            *((name, meaning) for name, meaning in meanings if meaning),
        ]


def costs(group: Group) -> tuple[str, str, str]:
    """Return a group's wins, steps and seconds, as cells."""
    wins, steps, seconds = (Estimate.of(group.values(k)) for k in ("win_rate", "steps", "seconds"))
    return wins.text(WIN_RATE.scale, 1), f"{steps.mean:,.0f}", seconds.text(digits=1)


def _rank(score: Estimate) -> float:
    return math.inf if math.isnan(score.mean) else -score.mean


def _spoken(entry: Entry) -> str:
    return entry.name if entry.group else f"the baseline {entry.name}"


def _clipped(value: str) -> str:
    """Keep the end of a long value, which is where paths differ."""
    return value if len(value) <= LONGEST_VALUE else f"…{value[1 - LONGEST_VALUE :]}"
