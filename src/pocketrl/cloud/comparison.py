"""Whether a candidate is as good as the promoted version, from the turns that devices report.

These are pure functions. A turn is about a day of whole episodes under one version.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

ERROR = 0.05  # the chance that an interval ever misses, however often it is looked at
EFFECT_VARIANCE = 4.0  # of the effects, in standard deviations, that are found soonest
FEWEST = 5  # differences, before there is an interval
PRIOR_WEIGHT = 2  # differences' worth of the control's own noise, in the variance
SPREAD_MARGIN = 0.2  # the most that a margin may be, in standard deviations of the control's turns
MOST_CLIPPED = 0.25  # of the control's turns, beyond which the reports hide any difference
# A fleet's rewards have settled once they are shown to rise by at most this share. Where noise
# hides that, they have once they are not seen to rise, after many turns of each device or in all.
SETTLED_RISE, SOME_TURNS, SOME_EACH, MANY_TURNS, MANY_EACH = 0.05, 30, 3, 2000, 28
LIMIT_FACTOR = 4.0

PROMOTED, WITHDRAWN = "promoted", "withdrawn"


class Turn(NamedTuple):
    id: int
    device: int
    version: int
    overruled: bool
    episodic: bool
    reward: float
    clipped: bool


class Interval(NamedTuple):
    gain: float
    low: float
    high: float


def interval(
    treated: Sequence[float], controls: Sequence[float] = (), noise: float = 0.0
) -> Interval | None:
    """Return the mean of `treated`, less that of any `controls`, or None from too few values.

    The interval is the confidence sequence of the t-test, which may be looked at after every new
    value. `noise` is the variance to expect of one value: without it, a few equal outcomes of a
    game that is won or lost would pass for certainty.
    """
    if len(treated) < FEWEST or len(controls) == 1:
        return None
    groups = [np.array(group) for group in (treated, controls) if len(group)]
    sizes = np.array([len(group) for group in groups])
    squares = np.array([group.var() for group in groups]) * sizes
    variances = (squares + PRIOR_WEIGHT * noise) / (sizes - 1 + PRIOR_WEIGHT * bool(noise)) / sizes
    gain = float(groups[0].mean() - sum(group.mean() for group in groups[1:]))
    if not variances.any():
        return Interval(gain, gain, gain)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()  # Welch's
    # The Bayes factor of a normal prior on the effect is a martingale. Solve for t at 1 / ERROR.
    growth = 1 + EFFECT_VARIANCE / (1 / sizes).sum()
    ratio = (math.sqrt(growth) / ERROR) ** (2 / (freedom + 1))
    if ratio >= growth:
        return None
    reach = math.sqrt(freedom * (ratio - 1) / (1 - ratio / growth) * variances.sum())
    return Interval(gain, gain - reach, gain + reach)


def verdict(found: Interval | None, margin: float) -> str | None:
    """Withdraw what is shown worse, and promote what is shown to lose at most `margin`."""
    if found and found.high < 0:
        return WITHDRAWN
    return PROMOTED if found and found.low >= -margin else None


def margin_of(control: Sequence[float] | np.ndarray, share: float) -> float:
    """Return `share` of the control's reward. A constant in the rewards cannot make that large."""
    if not len(control):
        return 0.0
    return float(min(share * abs(np.mean(control)), SPREAD_MARGIN * np.std(control)))


def is_episodic(with_episodes: int, turns: int) -> bool:
    """Whether a fleet is measured by its turns with episodes, which it is unless they are rare.

    A device does not know that it has episodes until its first has ended.
    """
    return 4 * with_episodes >= turns


def alike(turns: Sequence[Turn]) -> list[Turn]:
    """Return the turns by which their fleet is measured."""
    episodic = is_episodic(sum(turn.episodic for turn in turns), len(turns))
    return [turn for turn in turns if turn.episodic == episodic]


def compare(
    turns: Sequence[Turn], candidate: int, control: int, last_turn: int, by_turns: bool
) -> Interval | None:
    """Return the candidate's gain. `last_turn` is the latest from before it was given out.

    `by_turns`, each of its turns is set against one of the control's on the same device. Otherwise
    each device counts once, by how far its reward has moved since before, and the devices that
    have had the candidate are set against the rest.
    """
    usual = [turn for turn in turns if turn.version == control]
    if not usual or np.mean([turn.clipped for turn in usual]) > MOST_CLIPPED:
        return None
    tried = _by_device(turn for turn in turns if turn.version == candidate and turn.id > last_turn)
    kept = _by_device(usual)
    variance = float(np.var([turn.reward for turn in usual]))
    if by_turns:
        return _by_turns([(new, kept[k]) for k, new in tried.items() if k in kept], variance)

    before = _by_device(turn for turn in usual if turn.id <= last_turn)
    during = _by_device(turn for turn in usual if turn.id > last_turn)
    typical = float(np.mean([np.mean(rewards) for rewards in (before or kept).values()]))

    def moved(device: int, rewards: list[float]) -> float:
        return float(np.mean(rewards) - np.mean(before.get(device, [typical])))

    controls = [moved(k, rewards) for k, rewards in during.items() if k not in tried]
    treated = [moved(k, rewards) for k, rewards in tried.items()]
    if len(controls) < FEWEST:  # the others have overruled the control
        return interval(treated, noise=variance)
    return interval(treated, controls, float(np.var(controls)))


def _by_turns(devices: Sequence[tuple[list[float], list[float]]], noise: float) -> Interval | None:
    """Each device has its rewards under the candidate, and those under the control."""
    pairs = [a - b for new, old in devices for a, b in zip(new[::-1], old[::-1], strict=False)]
    tried = [reward for new, _ in devices for reward in new]
    if 2 * len(pairs) > len(tried):
        return interval(pairs, noise=2 * noise)
    # The devices have overruled the control, and left few of its turns to pair with.
    return interval(tried, [reward for _, old in devices for reward in old], noise)


def has_settled(turns: Sequence[Turn]) -> bool:
    """Whether a fleet that began with nothing earns something, and has stopped improving."""
    rewards = np.array([turn.reward for turn in turns])
    devices = len({turn.device for turn in turns})
    if len(rewards) < max(SOME_TURNS, SOME_EACH * devices):
        return False
    _, earlier, latest = np.array_split(rewards, 3)
    error = math.sqrt(earlier.var() / len(earlier) + latest.var() / len(latest))
    rise, is_long = (
        latest.mean() - earlier.mean(),
        len(rewards) >= min(MANY_TURNS, MANY_EACH * devices),
    )
    is_flat = rise + 2 * error <= SETTLED_RISE * min(abs(latest.mean()), np.ptp(rewards))
    return bool(latest.any() and (is_flat or (is_long and rise <= error)))


def reward_limit(turns: Sequence[Turn]) -> float | None:
    """Return the size to which turns should be clipped: a few times the median device's largest."""
    if len(turns) < FEWEST:
        return None
    largest = [np.abs(rewards).max() for rewards in _by_device(turns).values() if any(rewards)]
    return LIMIT_FACTOR * float(np.sort(largest)[(len(largest) - 1) // 2]) if largest else None


def telling(turns: Sequence[Turn], limit: float | None) -> list[Turn]:
    """Leave out the turns that were clipped to a limit which has since proved too low."""
    return [turn for turn in turns if not turn.clipped or 2 * abs(turn.reward) >= (limit or 0)]


def dissenters(turns: Sequence[Turn]) -> set[int]:
    """Return the devices that last overruled the fleet, unless most did: then it is at fault."""
    latest = {turn.device: turn.overruled for turn in turns}
    found = {device for device, overruled in latest.items() if overruled}
    return found if 2 * len(found) < len(latest) else set()


def _by_device(turns: Iterable[Turn]) -> dict[int, list[float]]:
    rewards = defaultdict(list)
    for turn in turns:
        rewards[turn.device].append(turn.reward)
    return rewards
