"""Dyna-Q (Sutton, 1990) and prioritised sweeping (Moore and Atkeson, 1993) on a table.

Planning touches one value at a time, where plain lists are several times faster than arrays.
"""

import heapq
import random
from collections.abc import Mapping, Sequence

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import unknown
from pocketrl.learning.experience import Transitions
from pocketrl.learning.grid import BINS, Grid
from pocketrl.learning.learner import GAMMA
from pocketrl.learning.tabular import QLearning, corrected, rank_untried_last
from pocketrl.learning.transition_model import ENDING, Pair, TransitionModel
from pocketrl.policy import Interface, Policy

Cell = tuple[int, ...]

PLANNERS, RULES = ("sweeping", "dyna"), ("q-learning", "sarsa")
# A change is passed on unless it is this small a share of the value. An absolute threshold would
# leave stale values standing far from a reward, where all values are small.
TOLERANCE, NEGLIGIBLE = 1e-6, 1e-30
DYNA_UPDATES, MOST_OWED = 50, 1_000_000  # random updates that each transition earns
MAX_TRIES = 2**30


class Dyna:
    """Action values, a `TransitionModel`, and a planner that brings the one in line with the other.

    Args:
        planner: `sweeping` works back from the largest changes; `dyna` draws pairs at random.
        rule: `q-learning` values the best behaviour; `sarsa` one that explores with `epsilon`.
        max_states: Rows in the table. Transitions that need more are not learned.
    """

    def __init__(
        self,
        interface: Interface,
        *,
        planner: str = "sweeping",
        rule: str = "q-learning",
        gamma: float = GAMMA,
        epsilon: float = 0.1,
        bins: int | Mapping[str, int] = BINS,
        max_states: int = 100_000,
        seed: int = 0,
    ) -> None:
        for what, name, known in (("planner", planner, PLANNERS), ("rule", rule, RULES)):
            if name not in known:
                raise unknown(what, name, known)
        self.interface, self.bins, self.grid = interface, bins, Grid(interface.inputs, bins)
        self.actions, self.sweeps = interface.actions.outputs, planner == "sweeping"
        self.gamma, self.max_states = (
            number("gamma", gamma, 0, 1),
            count("states", max_states, 2**24),
        )
        self._wandering = number("epsilon", epsilon, 0, 1) if rule == "sarsa" else 0.0
        self._random = random.Random(seed)
        self.model = TransitionModel(self.actions)
        self.index: dict[Cell, int] = {}
        self.values: list[list[float]] = []
        self.tries: list[list[int]] = []
        self._worth: list[float] = []  # of each state
        self._filed: dict[int, list[float]] = {}  # a policy file's values, by row
        self._heap: list[tuple[float, int]] = []
        self._unspread: dict[
            int, float
        ] = {}  # each state's change that planning has yet to pass on
        self._owed = 0

    def row(self, cell: Cell) -> int | None:
        """Return a state's row, adding one if it is new and there is room."""
        row = self.index.get(cell)
        if row is None and len(self.index) < self.max_states:
            row = self.index[cell] = len(self.index)
            self.values.append([0.0] * self.actions)
            self.tries.append([0] * self.actions)
            self._worth.append(0.0)
        return row

    def observe(
        self, cell: Cell, action: int, reward: float, next_cell: Cell | None, times: int = 1
    ) -> bool:
        """Learn from a step, which with no `next_cell` is an ending. Return if it surprised."""
        row, after = self.row(cell), ENDING if next_cell is None else self.row(next_cell)
        if row is None or after is None:
            return False
        pair, surprise = self.model.observe(row, action, reward, after, times)
        self.tries[row][action] += times
        self._owed += DYNA_UPDATES
        self._update(pair)
        return surprise

    def absorb(self, transitions: Transitions, counts: Sequence[int]) -> list[bool]:
        """Observe a batch, in which each transition happened `counts` times. Return surprises."""
        cells, next_cells = (
            map(tuple, self.grid.cells(transitions[name]).tolist())
            for name in ("state", "next_state")
        )
        columns = (transitions[name].tolist() for name in ("action", "reward", "ended"))
        steps = zip(cells, next_cells, counts, *columns, strict=True)
        return [
            self.observe(cell, action, reward, None if ended else after, times)
            for cell, after, times, action, reward, ended in steps
        ]

    def clip_rewards(self, low: float, high: float) -> None:
        """Hold the mean reward of each outcome so far within bounds."""
        for pair in self.model.pairs:
            for outcome in pair.outcomes.values():
                if not low <= outcome[1] <= high:
                    outcome[1] = min(max(outcome[1], low), high)
                    self._update(pair)

    @property
    def settled(self) -> bool:
        return not (self._unspread if self.sweeps else self._owed)

    def plan(self, updates: int) -> int:
        """Make about `updates` updates, or fewer if no more are needed. Return how many."""
        if not self.sweeps:
            done = min(updates, self._owed)
            self._owed = min(self._owed - done, MOST_OWED)
            for pair in self._random.choices(self.model.pairs, k=done):
                self._update(pair)
            return done
        done = 0
        while self._unspread and done < updates:
            _, row = heapq.heappop(self._heap)
            if self._unspread.pop(row, None) is not None:
                for pair in self.model.entering.get(row, ()):
                    self._update(pair)
                    done += 1
        return done

    def _update(self, pair: Pair) -> None:
        """Set a value to its expectation under the model."""
        row, worth = pair.row, self._worth
        if row in self._filed:
            self._correct(row)
        else:
            self.values[row][pair.action] = self._expected(pair)
        new = self._state_value(row)
        change = abs(new - worth[row])
        if change > TOLERANCE * abs(new) + NEGLIGIBLE:
            worth[row] = new
            if self.sweeps and change > self._unspread.get(row, 0.0):
                self._queue(row, change)

    def _expected(self, pair: Pair) -> float:
        worth, total = self._worth, 0.0
        for after, (weight, reward) in pair.outcomes.items():
            total += weight * (reward if after == ENDING else reward + self.gamma * worth[after])
        return total / pair.weight

    def _correct(self, row: int) -> None:
        """Set the values of a row that a policy file has, which counts as one try of each."""
        pairs = (self.model.leaving.get(row * self.actions + k) for k in range(self.actions))
        means = np.array([self._expected(pair) if pair else 0.0 for pair in pairs])
        real = np.maximum(np.array(self.tries[row]) - 1, 0)
        self.values[row] = corrected(np.array(self._filed[row]), means, real).tolist()

    def _queue(self, row: int, change: float) -> None:
        self._unspread[row] = change
        heapq.heappush(self._heap, (-change, row))
        if len(self._heap) > 4 * len(self._unspread) + 64:  # mostly superseded entries
            self._heap = sorted((-change, row) for row, change in self._unspread.items())

    def _state_value(self, row: int) -> float:
        """Only tried actions count, which also leaves out those that are never allowed."""
        values, tries = self.values[row], self.tries[row]
        if 0 in tries:
            values = [value for value, n in zip(values, tries, strict=True) if n] or [0.0]
        if self._wandering:
            return (1 - self._wandering) * max(values) + self._wandering * sum(values) / len(values)
        return max(values)

    def table(self) -> dict[str, np.ndarray]:
        """Return `cells`, `values` and `tries`, with untried actions ranked last."""
        tries = np.array(self.tries, np.int64).reshape(-1, self.actions).clip(max=MAX_TRIES)
        values = np.array(self.values).reshape(tries.shape)
        rank_untried_last(values, tries > 0)
        cells = np.array(list(self.index), np.int32).reshape(-1, *self.interface.inputs.shape)
        return {"cells": cells, "values": values, "tries": tries.astype(np.int32)}

    def take(self, table: Mapping[str, np.ndarray]) -> None:
        """Take another table's value wherever it has tried the action."""
        columns = (table[name].tolist() for name in ("cells", "values", "tries"))
        for cell, values, tries in zip(*columns, strict=True):
            if (row := self.row(tuple(cell))) is None:
                continue
            if 0 in tries:
                own = zip(values, tries, self.values[row], self.tries[row], strict=True)
                values, tries = map(
                    list, zip(*((v, n) if n else (w, m) for v, n, w, m in own), strict=True)
                )
            self.values[row], self.tries[row] = values, tries
            self._worth[row] = self._state_value(row)

    def respect(self, table: Mapping[str, np.ndarray]) -> None:
        """Let real tries replace the values of a policy file, which was taken, only by degrees."""
        rows = (self.index.get(tuple(cell)) for cell in table["cells"].tolist())
        filed = zip(rows, table["values"].tolist(), strict=True)
        self._filed = {row: values for row, values in filed if row is not None}

    def policy(self) -> Policy:
        learner, table = QLearning(gamma=self.gamma, bins=self.bins), self.table()
        learner.start(self.interface, np.random.default_rng(0))
        learner.table.load({**table, "novelty": np.zeros_like(table["values"])})
        return learner.policy()

    def save(self) -> dict[str, np.ndarray]:
        unspread = np.array(list(self._unspread.items())).reshape(-1, 2)
        return {**self.table(), **self.model.save(), "unspread": unspread}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave, into a new learner."""
        self.take(arrays)
        self.model.load(arrays)
        for row, change in arrays["unspread"].tolist():
            self._queue(int(row), change)
