"""A policy's reward in the long run, from a log in which actions change what follows.

This is least-squares temporal difference learning with importance ratios. It is at once a model of
the values and a weighting of the states, and is right if either is (Uehara et al., 2020).
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.model.world import World

ROWS_A_FEATURE, MOST_FEATURES = 10, 300
FEWEST_ENDINGS = 20  # for a return to be estimated for each episode
MOST_NEGATIVE = 0.5  # of the weights, beside their sum; beyond it they only extrapolate


class Terms(NamedTuple):
    """An estimate, and each record's share in its error, which is `errors + rest`."""

    value: float
    weights: np.ndarray  # of the rewards
    errors: np.ndarray  # the weighted surprises
    spreads: np.ndarray  # how large those are expected to be
    rest: np.ndarray
    slack: float  # a bias that cannot be ruled out


class LongRun:
    """Gives the return of an episode where episodes end, and otherwise the reward of a decision."""

    def __init__(self, world: World, records: Transitions, *, by_episode: bool = True) -> None:
        ended, count = records["ended"], len(records)
        has_endings = ended.sum() >= max(FEWEST_ENDINGS, 4 * records["cut"].sum())
        self._episodic = by_episode and bool(has_endings)
        self.unit = "episode" if self._episodic else "decision"
        after = np.where(
            ended[:, None], np.roll(records["state"], -1, axis=0), records["next_state"]
        )
        both = _features(world, np.concatenate([records["state"], after]))
        self._now, self._next = both[:count], both[count:]
        self._next *= ~(ended & self._episodic)[:, None]
        self._kept, self._rewards = ended | ~records["gap"], records["reward"].astype(float)
        self._starts = np.roll(ended | records["cut"], 1)
        self._longest = np.diff(np.flatnonzero(self._starts), append=count).max(
            initial=count * (not self._episodic)
        )

    def terms(self, chosen: Transitions, ratios: np.ndarray) -> Terms | str:
        ratios = ratios * self._kept
        weighted, change = self._now * ratios[:, None], self._now - self._next
        target = (
            self._now[self._starts].mean(axis=0) if self._episodic else np.eye(change.shape[1])[0]
        )
        if not self._episodic:  # the constant's weight is then the mean reward
            change[:, 0] = 1
        system = weighted.T @ change
        system += np.diag(1e-3 * np.append(0, np.ones(len(system) - 1)) * ratios.mean())
        inverse = np.linalg.pinv(system, 1e-10)
        values = inverse @ (weighted.T @ self._rewards)
        weights, errors = weighted @ (inverse.T @ target), self._rewards - change @ values
        if -weights.clip(max=0).sum() > MOST_NEGATIVE * weights.sum():
            return "this policy leads to states that it hardly holds"
        if self._episodic and weights.sum() > self._longest:
            return "this policy's episodes would last longer than any that it holds"
        # Each row has pulled the fit towards itself, which makes its error look small.
        leverage = np.einsum("nk,nk->n", change @ inverse, weighted).clip(0, 0.5)
        errors = errors / (1 - leverage)
        rest = np.zeros(len(errors))
        if self._episodic:
            firsts = self._now[self._starts] @ values
            rest[self._starts] = (firsts - firsts.mean()) / len(firsts)
        spread = np.sqrt(ratios @ errors**2 / ratios.sum())
        return Terms(float(target @ values), weights, weights * errors, weights * spread, rest, 0.0)


def _features(world: World, raw: np.ndarray) -> np.ndarray:
    """Return a constant, and then ever finer features for as long as there is room."""
    coded, room = (
        world.coded(raw).astype(float),
        min(len(raw) // 2 // ROWS_A_FEATURE, MOST_FEATURES),
    )
    numbers = [(x - x.mean()) / x.std() for x in coded[:, world.numbers].T if x.std() > 1e-6]
    flags = [x[:, None] == np.unique(x)[1:MOST_FEATURES] for x in coded[:, world.categories].T]
    blocks = [np.ones((len(raw), 1)), *(x[:, None] for x in numbers), *flags]

    def finer() -> Iterator[np.ndarray]:
        for x in numbers:
            yield np.maximum(x[:, None] - np.unique(np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9])), 0)
        for first, second in combinations(numbers, 2):
            yield (first * second)[:, None]
        for left, right in combinations(flags, 2):
            if left.shape[1] * right.shape[1] <= room:
                yield (left[:, :, None] & right[:, None]).reshape(len(raw), -1)
        for each in flags:
            yield from (each * x[:, None] for x in numbers)

    room -= sum(block.shape[1] for block in blocks)
    for block in finer():
        if block.shape[1] <= room:
            blocks.append(block)
            room -= block.shape[1]
    return np.hstack(blocks, dtype=float)
