"""A model of what each action leads to, for random outcomes and for a world that changes."""

from collections.abc import Mapping

import numpy as np

ENDING = -1  # in place of the next state's row
MEMORY = 256.0  # observations of one pair, beyond which the older ones fade
MAX_OUTCOMES = 32
STEADY_SHARE = 0.05  # of repeated tries that may end otherwise in a world that counts as steady
STEADY_RELAPSES = 2
IMPLAUSIBLE = 1e-5


class Pair:
    """What one action has done in one state. `outcomes` maps a next row to [weight, reward]."""

    __slots__ = ("action", "doubt", "last", "outcomes", "replaced", "reward", "row", "weight")

    def __init__(self, row: int, action: int) -> None:
        self.row, self.action, self.weight = row, action, 0.0
        self.outcomes: dict[int, list[float]] = {}
        self.last, self.reward = ENDING, 0.0
        self.doubt = 1.0  # the chance of the latest run of equal outcomes
        self.replaced: tuple[int, float] | None = None  # what the last try overturned


class TransitionModel:
    """Counts outcomes, and forgets a pair's past when the present contradicts it.

    In a steady world, where an action nearly always does the same, one other outcome is a change.
    In a random world it takes a run of outcomes that the counts make implausible.
    """

    def __init__(self, actions: int) -> None:
        self.actions = actions
        self.pairs: list[Pair] = []
        self.leaving: dict[int, Pair] = {}  # by row * actions + action
        self.entering: dict[int, list[Pair]] = {}
        self.repeats = self.contradictions = self.relapses = 0

    @property
    def steady(self) -> bool:
        return (
            self.contradictions <= STEADY_SHARE * self.repeats and self.relapses <= STEADY_RELAPSES
        )

    def observe(
        self, row: int, action: int, reward: float, after: int, count: int = 1
    ) -> tuple[Pair, bool]:
        """Count an outcome. Return its pair, and whether that was a surprise."""
        pair = self.leaving.get(row * self.actions + action)
        surprise = False
        if pair is None:
            pair = self.leaving[row * self.actions + action] = Pair(row, action)
            self.pairs.append(pair)
            self.repeats += count - 1
        else:
            self.repeats += count
            surprise = self._has_changed(pair, after, reward)
        if surprise:
            for old in list(pair.outcomes):
                self._drop(pair, old)
        elif pair.weight > MEMORY:
            for outcome in pair.outcomes.values():
                outcome[0] *= MEMORY / pair.weight
            pair.weight = MEMORY
        if (known := pair.outcomes.get(after)) is None:
            if len(pair.outcomes) == MAX_OUTCOMES:
                self._drop(pair, min(pair.outcomes, key=pair.outcomes.__getitem__))
            pair.outcomes[after] = [count, reward]
            if after != ENDING:
                self.entering.setdefault(after, []).append(pair)
        else:
            known[0] += count
            known[1] += (reward - known[1]) * count / known[0]
        pair.weight += count
        pair.last, pair.reward = after, reward
        return pair, surprise

    def _has_changed(self, pair: Pair, after: int, reward: float) -> bool:
        replaced, pair.replaced = pair.replaced, None
        if after != pair.last or reward != pair.reward:
            self.contradictions += 1
            self.relapses += replaced == (after, reward)  # so that was chance, not a change
            if self.steady:
                pair.replaced, pair.doubt = (pair.last, pair.reward), 1.0
                return True
            if after != pair.last:
                pair.doubt = 1.0
        if len(pair.outcomes) == 1 and after == pair.last:
            return False
        # Merged duplicates have lost their order, so each record is one step of a run.
        chance = pair.outcomes.get(after, (0.0,))[0] / pair.weight
        pair.doubt *= max(chance, self.contradictions / self.repeats / 2)
        if pair.doubt > IMPLAUSIBLE or chance > 0.5:
            return False
        pair.doubt = 1.0
        return True

    def _drop(self, pair: Pair, after: int) -> None:
        del pair.outcomes[after]
        pair.weight = sum(outcome[0] for outcome in pair.outcomes.values())
        if after != ENDING:
            self.entering[after].remove(pair)

    def save(self) -> dict[str, np.ndarray]:
        outcomes = [
            (pair.row, pair.action, after, *outcome, after == pair.last)
            for pair in self.pairs
            for after, outcome in pair.outcomes.items()
        ]
        return {
            "outcomes": np.array(outcomes, float).reshape(-1, 6),
            "evidence": np.array([self.repeats, self.contradictions, self.relapses]),
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave, into an empty model."""
        for row, action, after, weight, reward, is_last in arrays["outcomes"].tolist():
            row, action, after = int(row), int(action), int(after)
            if (pair := self.leaving.get(row * self.actions + action)) is None:
                pair = self.leaving[row * self.actions + action] = Pair(row, action)
                self.pairs.append(pair)
            pair.outcomes[after] = [weight, reward]
            pair.weight += weight
            if is_last:
                pair.last, pair.reward = after, reward
            if after != ENDING:
                self.entering.setdefault(after, []).append(pair)
        self.repeats, self.contradictions, self.relapses = arrays["evidence"].tolist()
