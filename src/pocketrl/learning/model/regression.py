"""One number as a function of a row, with how sure that is, in a world that may change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.learning.model import search, terms
from pocketrl.learning.model.changes import find_change
from pocketrl.learning.model.posterior import Data, Posterior, chance
from pocketrl.learning.model.terms import (
    BINS,
    FOUND,
    HINGE,
    LINE,
    RAMP,
    Basis,
    Term,
    constant,
    line,
)

WIDEST_STANDING, MOST_STANDING = 100, 320  # weights of one standing term, and of all
MOST_CHANGES = 16
ANEW, LONG_SEARCH = 1.7, 8  # the growth of the rows between two searches from nothing; their rounds


class Shape(NamedTuple):
    """What the columns of a regression's rows are.

    Attributes:
        sizes: The categories of each, or 0 for a number.
        choices: Those that the agent chooses: its action, or an item's readings.
        crossed: Those on which the effect of a choice is presumed to depend.
        plain: Those that are presumed to have an effect of their own.
    """

    sizes: np.ndarray
    choices: Sequence[int]
    crossed: Sequence[int]
    plain: Sequence[int]


class Regression:
    """A sum of terms. Some always stand, so that what is not yet known about them shows as doubt.

    Others are found by a search, and kept while the evidence supports them.
    """

    def __init__(self, shape: Shape, *, may_be_binary: bool = False, finest: float = 0.0) -> None:
        self.shape, self._may_be_binary, self._finest = shape, may_be_binary, finest
        self._begun = 0  # the rows that there were when a search last began from nothing
        self.terms: list[Term] = []
        self.offset, self.scale, self.noise, self.binary = 0.0, 1.0, 0.5, False
        self.changes = np.zeros((0, 2))  # when the world changed, and what older rows still weigh

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return [rows, 1 + DRAWS]: the best guess, and then what else it may well be."""
        sums = self._basis.sum(rows, self._table)
        return (chance(sums) if self.binary else sums) * np.float32(self.scale) + np.float32(
            self.offset
        )

    @property
    def bends(self) -> list[search.Factor]:
        pairs = (pair for term in self.terms for pair in zip(term.slopes, term.kinds, strict=True))
        return [(slopes, kind) for slopes, kind in pairs if kind in (HINGE, RAMP)]

    def surprise(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each target's squared error, over what was to be expected."""
        guesses = (self(rows).astype(float) - self.offset) / self.scale
        best, doubt = guesses[:, 0], guesses.var(axis=1)
        noise = best * (1 - best) + 0.01 if self.binary else self.noise
        return ((targets - self.offset) / self.scale - best) ** 2 / (noise + doubt)

    def fit(
        self,
        rows: np.ndarray,
        targets: np.ndarray,
        moments: np.ndarray | None,
        rng: "np.random.Generator",
        searches: int,
        hints: Sequence[search.Factor] = (),
    ) -> None:
        """Fit the rows, oldest first, which `moments` number. Search while that finds anything.

        Without `moments`, the world is taken not to change.
        """
        data = self._data(rows, targets, moments)
        found = [term for term in self.terms if term.family == FOUND]
        posterior = Posterior(self._standing(rows, self.terms) + found, data, self.noise)
        posterior.solve(1 if self.terms else 4)
        if searches and np.ptp(targets) > max(self._finest, 1e-5 * abs(self.offset)):
            posterior = self._search(posterior, searches, hints, rng)
            # What fitted a few rows may keep better terms out, so now and then begin anew.
            if len(rows) >= ANEW * self._begun:
                self._begun = len(rows)
                if found:
                    rival = Posterior(self._standing(rows, ()), data, 0.5).solve(4)
                    rival = self._search(rival, LONG_SEARCH, hints, rng)
                    posterior = max(posterior, rival, key=search.merit)
        if moments is not None and find_change(
            posterior, self._choices(rows), self._since(moments), rng
        ):
            # Something that the terms do not yet hold would look the same.
            posterior = self._search(posterior, LONG_SEARCH, hints, rng)
            if change := find_change(posterior, self._choices(rows), self._since(moments), rng):
                start, share = change
                self.changes = np.vstack([self.changes, (moments[start], share)])[-MOST_CHANGES:]
                data = self._data(rows, targets, moments)
                posterior = Posterior(posterior.terms, data, posterior.noise).solve(4)
        self.terms, self.noise = posterior.terms, posterior.noise
        self._basis, self._table = posterior.basis, posterior.table(rng)

    def _search(
        self,
        posterior: Posterior,
        rounds: int,
        hints: Sequence[search.Factor],
        rng: "np.random.Generator",
    ) -> Posterior:
        data, choices = posterior.data, list(self.shape.choices)
        ordered = data.sizes == 0
        ordered[choices] |= data.sizes[choices] > 2
        binnable = [k for k in self.shape.crossed if not data.sizes[k]]
        for _ in range(rounds):
            before = search.merit(posterior)
            if new := search.propose(posterior, ordered, binnable, hints, rng):
                posterior = Posterior(posterior.terms + new, data, posterior.noise).solve(2)
            kept = posterior.supported([search.cost(term) for term in posterior.terms])
            if len(kept) < len(posterior.terms):
                posterior = Posterior(kept, data, posterior.noise).solve(1)
            posterior = search.adjust(posterior, ordered, rng)
            if search.merit(posterior) < before + 3:
                break
        return posterior

    def _data(self, rows: np.ndarray, targets: np.ndarray, moments: np.ndarray | None) -> Data:
        low, high = float(targets.min()), float(targets.max())
        binary = self._may_be_binary and low < high and bool(np.isin(targets, (low, high)).all())
        scale = (
            high - low
            if binary
            else max(float(targets.std(dtype=float)), 10 * self._finest, 1e-5 * abs(low)) or 1.0
        )
        offset = low if binary else float(targets.mean(dtype=float))
        if binary != self.binary or not 0.2 < scale / self.scale < 5:
            self.terms, self.noise = [], 0.5
        precisions = (
            self._precisions(rows, targets) if self.terms and not binary else np.ones(len(rows))
        )
        self.offset, self.scale, self.binary = offset, scale, binary
        weights = np.ones(len(rows))
        if moments is not None:
            for moment, share in self.changes.tolist():
                weights[moments < moment] *= share
        standard = (targets.astype(float) - offset) / scale
        return Data(rows, self.shape.sizes, standard, weights, precisions, binary)

    def _precisions(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Noise often differs with the choice and the level. Where it is high, terms come cheap."""
        levels = self._basis.sum(rows, self._table[:, :1])[:, 0] * self.scale + self.offset
        squares = np.minimum((targets - levels) ** 2, np.ptp(targets) ** 2) + 1e-30
        groups = np.rint(4 * ((levels - targets.min()) / (np.ptp(targets) or 1)).clip(0, 1))
        groups = groups.astype(np.intp) + 5 * self._choices(rows)
        own = (np.bincount(groups, squares) + 10 * squares.mean()) / (np.bincount(groups) + 10)
        return 1 / (own / squares.mean()).clip(0.3, 10)[groups]

    def _choices(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's named action, or 0."""
        column = self.shape.choices[0]
        return rows[:, column].astype(np.intp) * (self.shape.sizes[column] > 0)

    def _standing(self, rows: np.ndarray, earlier: Sequence[Term]) -> list[Term]:
        """Return a term for each column that varies, and one for each crossed with each choice."""
        sizes, choices, crossed, plain = self.shape
        centres, spreads = rows.mean(axis=0), rows.std(axis=0)

        def product(family: int, *columns: int, cut: int = -1) -> Term:
            term = constant(len(sizes)).by(*{k for k in columns if sizes[k] or k == cut})
            for k in (column for column in columns if column not in term.keys):
                scale = 1 / spreads[k] if spreads[k] > 1e-6 else 1.0
                term = term.times(line(len(sizes), k, centres[k], scale), LINE)
            # Numbers share their prior, so that many of them are soon told from noise.
            own = [column for column in columns if column in term.keys and column not in choices]
            term.family = family + 8 * sum(1 + column for column in own)
            return term

        varying = set(np.flatnonzero(spreads > 1e-6).tolist())
        wanted = [product(0), *(product(1, k) for k in choices)]
        wanted += [product(2, k) for k in plain if k in varying]
        wanted += [product(3, k, k) for k in choices if crossed and not sizes[k]]
        wanted += [product(4, j, k) for j in crossed if j in varying for k in choices]
        # A number that keeps to a few values, like an hour, may mean something else at each.
        stepped = [j for j in crossed if not sizes[j] and _is_stepped(rows[:, j])]
        wanted += [product(5, j, k, cut=j) for j in stepped for k in choices]
        old = {(term.identity, term.family): term for term in earlier}
        standing, room = [], MOST_STANDING
        for term in wanted:
            size = term.size(sizes)
            if size <= min(WIDEST_STANDING, room) or term.family == 1:
                if same := old.get((term.identity, term.family)):
                    term.variance, term.weights = same.variance, same.weights
                    term.variances = same.variances
                standing.append(term)
                room -= size
        return standing

    def _since(self, moments: np.ndarray) -> int:
        """Return how many rows have come since the last change."""
        return int((moments >= self.changes[:, 0].max(initial=-1)).sum())

    def save(self) -> dict[str, np.ndarray]:
        facts = np.array([self.offset, self.scale, self.noise, self.binary, self._begun])
        return {
            **terms.pack(self.terms),
            "table": self._table,
            "facts": facts,
            "changes": self.changes,
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.offset, self.scale, self.noise, binary, self._begun = arrays["facts"].tolist()
        self.binary, self.changes, self._table = bool(binary), arrays["changes"], arrays["table"]
        self.terms = terms.unpack(arrays, self.shape.sizes, self._table[:, 0])
        self._basis = Basis(self.terms, self.shape.sizes)


def _is_stepped(values: np.ndarray) -> bool:
    return 6 < len(np.unique(values[-512:])) <= min(BINS, len(values) // 2)
