"""Scores of several policies on the same episodes, as numbers and as a table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError
from pocketrl.base.layout import align, glossary
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.global_random import GlobalRandom
from pocketrl.envs.seeds import REPORT_SEEDS
from pocketrl.evaluation import verdict
from pocketrl.evaluation.entrants import PolicyLike, resolve
from pocketrl.evaluation.episodes import play
from pocketrl.evaluation.intervals import Estimate
from pocketrl.worlds import Metric, World
from pocketrl.worlds.contract import Table

MAX_EPISODES = 1_000_000
WIN_RATE = Metric("win_rate", "wins %", 100, 1, None, "higher", "The share of episodes won.")
RETURN_MEANING = "The sum of an episode's rewards."
UNNAMED = "policy"  # the name of a `Policy` that is not in a file


@dataclass(frozen=True, repr=False)
class Score:
    """One policy's results. `score["return"]` is a mean; `episodes` has each episode's figures."""

    policy: str
    episodes: Table
    trace: dict[str, Table] | None = None
    knows_future: bool = False
    meaning: str = ""  # what a baseline does

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        name = "the policy" if self.policy == UNNAMED else self.policy
        return name + ", which knows the future," * self.knows_future

    def __getitem__(self, name: str) -> float:
        return self.estimate(name).mean

    def estimate(self, name: str = "return") -> Estimate:
        """Return a figure's mean and the half-width of its 95% interval."""
        return Estimate.of(self.episodes[name].astype(float))

    def to_dict(self) -> dict[str, Any]:
        """Return the means, for JSON. A figure that no episode has is None."""
        means = {name: self[name] for name in self.episodes}
        means["return_margin"] = self.estimate().margin
        return {
            "policy": self.policy,
            **({"knows_future": True} if self.knows_future else {}),
            **{k: None if math.isnan(v) else v for k, v in means.items()},
        }

    def __repr__(self) -> str:
        return f"<Score of {self.policy}: return {self.estimate().text()}>"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The scores of policies that met the same episodes. Index it by position or by name."""

    world: str
    scores: tuple[Score, ...]
    metrics: tuple[Metric, ...] = ()
    rewards: str = ""  # what the world pays for
    seed: int = 0  # of the first episode

    def __iter__(self) -> Iterator[Score]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, key: int | str) -> Score:
        if isinstance(key, str):
            return {score.policy: score for score in reversed(self.scores)}[key]
        return self.scores[key]

    def difference(self, key: int | str, name: str = "return") -> Estimate:
        """Return how far a policy is above the first, paired episode by episode."""
        return Estimate.of(self[key].episodes[name] - self[0].episodes[name])

    def shown(self) -> list[Metric]:
        """Return the figures worth a column, the one to rank by first."""
        shown = [metric for metric in self.metrics if metric.label]
        if lead := next(filter(self._restates_return, shown), None):
            shown.remove(lead)
            shown.insert(0, lead._replace(better=lead.better or "lower"))
        else:
            shown.insert(0, self.return_metric())
        if all("win_rate" in score.episodes for score in self):
            shown.append(WIN_RATE)
        return [self._legible(metric) for metric in shown]

    def return_metric(self) -> Metric:
        meaning = f"{RETURN_MEANING} {self.rewards}".strip()
        return Metric("return", "return", 1, self._digits(), better="higher", meaning=meaning)

    def verdict(self) -> str:
        """Say who won, by how much, and whether that is beyond the interval."""
        lead = self.shown()[0]
        best, *others = ranked = sorted(self, key=lambda score: -score["return"])
        if others:
            second = others[0]
            gap = Estimate.of(best.episodes[lead.name] - second.episodes[lead.name])
            means = (best.name, best[lead.name]), (second.name, second[lead.name])
            sentence = verdict.duel(*means, gap.margin, lead, "episode")
        else:
            sentence = verdict.alone(best.name, best.estimate(lead.name), lead)
        place = next(k for k, score in enumerate(ranked, start=1) if score is self[0])
        if self[0].policy == UNNAMED and place > 2:
            sentence += f" The policy is number {place} of {len(self)}."
        return "T" + sentence[1:] if sentence.startswith("the policy") else sentence

    def legend(self, shown: Sequence[Metric] = ()) -> list[tuple[str, str]]:
        """Return what each column and baseline means."""
        lead, *others = shown or self.shown()
        good = "Above" if lead.better == "higher" else "Below"
        gap = f"Its {lead.label} minus the first row's, episode by episode. {good} 0 is better."
        terms = [verdict.explained(lead), *[("vs first", gap)] * (len(self) > 1)]
        terms += map(verdict.explained, others)
        terms += [(score.policy, score.meaning) for score in self]
        return [(term, meaning) for term, meaning in terms if meaning]

    def details(self) -> str:
        """Return the table as text, with its notes and its legend."""
        return "\n".join([align(self.table()), "", *self.notes(), glossary(self.legend())])

    def table(self, shown: Sequence[Metric] = ()) -> list[list[str]]:
        """Return a header and one row for each policy, by default with the figures `shown()`."""
        shown = shown or self.shown()
        rows = [["policy", *(metric.label for metric in shown)]]
        for score in self:
            cells = [score.estimate(each.name).text(each.scale, each.digits) for each in shown]
            mark = " (knows the future)" if score.knows_future else ""
            rows.append([score.policy + mark, *cells])
        if len(self) > 1:
            name, _, scale, digits, *_ = shown[0]
            gaps = [self.difference(k, name).text(scale, digits, "+") for k in range(1, len(self))]
            for row, cell in zip(rows, ["vs first", "", *gaps], strict=True):
                row.insert(2, cell)
        return rows

    def notes(self) -> list[str]:
        """Return what a reader of the table needs to know."""
        played = len(self[0].episodes["return"])
        paired = "; differences are paired" if len(self) > 1 else ""
        notes = [f"{self.world}: means of {played} episodes ± 95% intervals{paired}."]
        if played == 1:
            notes = [f"{self.world}: one episode."]
        for score in self:
            if capped := int(score.episodes["capped"].sum()):
                steps = int(score.episodes["length"].max())
                notes.append(f"{score.policy}: {capped} episodes were capped at {steps:,} steps.")
        return notes

    def _restates_return(self, metric: Metric) -> bool:
        """Whether a metric is the return by another name, or a cost whose negative is."""
        scale = metric.scale if metric.better == "higher" else -metric.scale
        return any(score["return"] for score in self) and all(
            math.isclose(score[metric.name] * scale, score["return"], rel_tol=1e-4)
            for score in self
        )

    def _legible(self, metric: Metric) -> Metric:
        """Give a column whose figures are all small more digits, or its finer unit."""
        sizes = [abs(score[metric.name] * metric.scale) for score in self]
        largest = max((size for size in sizes if 0 < size < math.inf), default=1.0)
        if largest < 0.1 and metric.finer:
            label, scale = metric.finer
            return self._legible(metric._replace(label=label, scale=scale, digits=2, finer=None))
        needed = min(2 - math.floor(math.log10(largest)), verdict.MAX_DIGITS)
        return metric._replace(digits=needed) if largest < 0.1 else metric

    def _digits(self) -> int:
        return 3 if max(abs(score["return"]) for score in self) < 10 else 1

    def __repr__(self) -> str:
        return f"{self.verdict()}\n\n{self.details()}"


def lead_figure(means: Mapping[str, float], rules: World | None) -> str:
    """Return the label and the value of the figure that a table of these means would lead with."""
    score = Score(UNNAMED, {name: np.array([mean]) for name, mean in means.items()})
    known = tuple(metric for metric in rules.metrics if metric.name in means) if rules else ()
    named = (metric for metric in known if rules and metric.name == rules.progress)
    lead = next(named, None) or Comparison("", (score,), known).shown()[0]
    return f"{lead.label} {means[lead.name] * lead.scale:.4g}"


def compare(
    factory: EnvFactory,
    entrants: Sequence[PolicyLike],
    episodes: int,
    seed: int = 0,
    max_steps: int | None = None,
    allowance: float = math.inf,
) -> Comparison:
    """Score each entrant on the episodes with seeds `seed` to `seed + episodes - 1`."""
    if not entrants:
        raise PocketError("Name at least one policy to evaluate.")
    episodes = count("episodes", episodes, MAX_EPISODES)
    seed = count("The seed", seed, low=0)
    if seed + episodes not in REPORT_SEEDS:
        raise PocketError(
            f"The seed must be from 0 to {REPORT_SEEDS.stop - episodes - 1:,}, not {seed}. Higher "
            "ones are kept for training."
        )
    max_steps = None if max_steps is None else count("max_steps", max_steps)
    resolved = [resolve(each, factory) for each in entrants]  # refuse any before playing one
    scores = []
    for entrant in resolved:
        with GlobalRandom(seed):
            played = play(entrant, episodes, seed, cap=max_steps, trace=True, allowance=allowance)
        scores.append(
            Score(entrant.name, played.columns, played.trace, entrant.knows_future, entrant.meaning)
        )
    rules = factory.rules
    metrics, rewards = (rules.metrics, rules.explanations.get("return", "")) if rules else ((), "")
    return Comparison(factory.name, tuple(scores), metrics, rewards, seed)
