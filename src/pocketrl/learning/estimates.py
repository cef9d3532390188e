"""What a policy would have earned, from a log of another's decisions.

Where actions leave the readings alone, this is the doubly robust estimate of Dudík et al. (2011).
Where they move them, `long_run` also weighs the states to which the policy would have led.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.log import Log, counterfactual
from pocketrl.learning.long_run import LongRun, Terms
from pocketrl.learning.model.world import World, linger
from pocketrl.learning.ratios import SEARCHES, ratios
from pocketrl.policy import Policy

FEWEST = 30  # decisions, and the number that the weighted ones must be worth
UNSUPPORTED = 0.05  # the most of a policy's choices that the log may never have tried
RARE_RATIO, MOST_RARE = 10, 0.1  # the second is the share of choices that may rest on a few such
FOLDS, FITTED = 3, 8192  # the second in rows, for one model of the rewards


class Estimate(NamedTuple):
    """A mean reward for each `unit`, and the gain over the control, each with its 95% interval.

    `effective` is how many decisions the weighted ones are worth. Where the log cannot tell,
    `doubt` says why, and the figures are NaN.
    """

    value: float
    low: float
    high: float
    gain: float
    gain_low: float
    gain_high: float
    unit: str  # decision or episode
    effective: float
    doubt: str = ""


def estimate(
    log: Log,
    policies: Sequence[Policy | None],
    *,
    control: Policy | None = None,
    labels: Sequence[str] = (),
    seed: int = 0,
) -> list[Estimate]:
    """Estimate each policy, taking its best actions. None stands for what was logged."""
    records, rng = log.records, np.random.default_rng(seed)
    names = [*(labels or ["The policy"] * len(policies)), "The control"]
    if log.layout.interface.actions.kind == "set" and not log.offers:
        return [_cannot_tell("it does not hold the items that were on offer")] * len(policies)
    if len(records) < FEWEST:
        return [_cannot_tell(f"it has only {len(records)} decisions with rewards")] * len(policies)
    pairs = zip([*policies, control], names, strict=True)
    choices = [counterfactual(log, policy, name) if policy else None for policy, name in pairs]
    world = World(log.layout.interface)
    if world.is_moved(records, rng):
        return _estimates(LongRun(world, records), world, records, choices, rng)
    at_once = _estimates(OneStep(world, records, rng), world, records, choices, rng)
    if not _may_last(world, records):
        return at_once
    # A log that explores little can hide what actions do to the readings. If they do nothing, the
    # two methods estimate the same thing, and so must agree.
    lasting = _estimates(LongRun(world, records, by_episode=False), world, records, choices, rng)
    both = zip(at_once, lasting, strict=True)
    return [other if _contradicts(other, one) else one for one, other in both]


def _contradicts(other: Estimate, one: Estimate) -> bool:
    if one.doubt or other.doubt:
        return False
    return not (one.low <= other.value <= one.high and one.gain_low <= other.gain <= one.gain_high)


def _may_last(world: World, records: Transitions) -> bool:
    steps = records[~records["gap"]]
    return world.interface.actions.kind != "set" and len(steps) >= FEWEST and linger(steps, 5)


def _estimates(
    method: "OneStep | LongRun",
    world: World,
    records: Transitions,
    choices: Sequence[Transitions | None],
    rng: "np.random.Generator",
) -> list[Estimate]:
    """The last of the `choices` is the control's."""
    *own, base = (_judged(method, world, records, chosen, rng) for chosen in choices)
    results = []
    for terms in own:
        if isinstance(terms, str) or isinstance(base, str):
            why = terms if isinstance(terms, str) else f"of the control, {base}"
            results.append(_cannot_tell(why, method.unit))
        else:
            gain = Terms._make(map(operator.sub, terms, base))._replace(
                slack=terms.slack + base.slack
            )
            worth = _effective(terms.weights)
            results.append(Estimate(*_interval(terms), *_interval(gain), method.unit, worth))
    return results


class OneStep:
    """Each reward is foretold by a model that has not seen it, and the error is weighted in."""

    unit = "decision"

    def __init__(self, world: World, records: Transitions, rng: "np.random.Generator") -> None:
        self._world, self._records = world, records
        self._folds, self._models = rng.permutation(len(records)) % FOLDS, []
        for fold in range(FOLDS):
            others = rng.permutation(np.flatnonzero(self._folds != fold))[:FITTED]
            self._models.append(World(world.interface).reward)
            self._models[-1].fit(
                world.rows(records[others]), records["reward"][others], None, rng, SEARCHES
            )
        self._errors = records["reward"] - self._foretold(records)

    def _foretold(self, records: Transitions) -> np.ndarray:
        rows, rewards = self._world.rows(records), np.empty(len(records))
        for fold, model in enumerate(self._models):
            rewards[self._folds == fold] = model(rows[self._folds == fold])[:, 0]
        return rewards

    def terms(self, chosen: Transitions, ratios: np.ndarray) -> Terms | str:
        foretold, weights = self._foretold(chosen), ratios / ratios.sum()
        value = foretold.mean() + weights @ self._errors
        errors = self._errors - weights @ self._errors
        rest = (foretold - foretold.mean()) / len(foretold)
        # The spread of the errors among like rewards: heavy weights may have been lucky so far.
        likes = np.argsort(np.argsort(self._records["reward"] - self._errors)) * 8 // len(errors)
        spreads = np.sqrt(np.bincount(likes, errors**2) / np.bincount(likes))[likes]
        return Terms(value, weights, weights * errors, weights * spreads, rest, 0.0)


def _judged(
    method: OneStep | LongRun,
    world: World,
    records: Transitions,
    chosen: Transitions | None,
    rng: "np.random.Generator",
) -> Terms | str:
    """Return the terms of an estimate, or why there is none."""
    if chosen is None:
        return method.terms(records, np.ones(len(records)))
    weights = ratios(world, records, chosen, rng)
    # Where every choice of the policy had a chance, the ratios average 1.
    lacking, error = 1 - weights.mean(), weights.std() / math.sqrt(len(weights))
    if lacking > UNSUPPORTED + 2.5 * error:
        return f"it never tries about {lacking:.0%} of this policy's choices"
    if (worth := _effective(weights)) < FEWEST:
        return f"its decisions that agree with this policy are worth only {worth:.0f}"
    if world.interface.actions.kind == "discrete":
        chosen = chosen.copy()
        chosen["action"] = chosen["action"].clip(min=0)
        may_last = isinstance(method, LongRun) or _may_last(world, records)
        if may_last and (why := _too_few_tries(weights)):
            return why
    terms = method.terms(chosen, weights)
    if isinstance(terms, str):
        return terms
    if (worth := _effective(terms.weights)) < FEWEST:
        return f"its steps in the states to which this policy leads are worth only {worth:.0f}"
    unknown = max(lacking - 2 * error, 0) * np.ptp(records["reward"]) / 2
    return terms._replace(slack=terms.slack + unknown * abs(terms.weights.sum()))


def _too_few_tries(ratios: np.ndarray) -> str:
    """A few tries of what the log seldom does can neither show nor rule out a lasting effect."""
    is_rare = ratios > RARE_RATIO
    common = ratios * ~is_rare
    share, error = 1 - common.mean(), common.std() / math.sqrt(len(common))
    if share > MOST_RARE + 2 * error and is_rare.sum() < FEWEST:
        return f"about {share:.0%} of this policy's choices rest on only {is_rare.sum()} tries"
    return ""


def _effective(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / ((weights**2).sum() + 1e-300))


def _interval(terms: Terms) -> tuple[float, float, float]:
    seen, expected = ((terms.errors + terms.rest) ** 2).sum(), (terms.spreads**2).sum()
    variance = max(seen, (seen + expected + (terms.rest**2).sum()) / 2)
    freedom = max(_effective(terms.weights**2), 3)
    reach = (1.96 + 2.5 / freedom) * math.sqrt(variance) + abs(terms.slack)  # near Student's t
    return float(terms.value), float(terms.value - reach), float(terms.value + reach)


def _cannot_tell(why: str, unit: str = "decision") -> Estimate:
    return Estimate(math.nan, math.nan, math.nan, math.nan, math.nan, math.nan, unit, 0.0, why)
