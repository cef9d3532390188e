"""The chances of a few outcomes, as counts in the contexts that turn out to matter."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

SMOOTHINGS = np.array([0.003, 0.1, 1.5, 30.0], np.float32)[
    :, None
]  # counts that the coarser context has
CATEGORY_COST, THRESHOLD_COST = 3.0, 6.0  # in nats
MOST_SPLITS, MOST_CELLS = 6, 2**18
KNOTS, JUDGED, COLUMNS = 8, 2048, 12
FADING, FADING_IF_STEADY = 0.995, 0.5  # for each later visit to the same context


class Split(NamedTuple):
    """By the categories of a column, or by whether it is above `threshold`."""

    column: int
    size: int
    threshold: float
    smoothing: float = 0.1

    def digits(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        values = rows[:, self.column]
        return (values if sizes[self.column] else values > self.threshold).astype(np.intp)


class Contexts:
    """Each split refines all contexts. One that was seldom met leans on the coarser one.

    Splits are chosen one by one, by how well each row's outcome is foretold from the other rows.
    """

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self.splits: list[Split] = []

    def uses(self, columns: Sequence[int]) -> bool:
        return any(split.column in columns for split in self.splits)

    @property
    def is_certain(self) -> bool:
        """Whether the outcome has nearly always followed from the context."""
        return not self.splits or self.splits[-1].smoothing < 0.2

    def choose(self, rows: np.ndarray, outcomes: np.ndarray, rng: "np.random.Generator") -> float:
        """Choose the splits, and return the loss that is left, in nats."""
        rows, (kinds, outcomes) = rows[-JUDGED:], np.unique(outcomes[-JUDGED:], return_inverse=True)
        self.splits, count = [], len(kinds)
        context, cells = np.zeros(len(rows), np.intp), 1
        chances = ((np.bincount(outcomes)[outcomes] - 1 + 1 / count) / len(rows)).astype("f4")
        loss = -float(np.log(chances).sum())
        varying = np.flatnonzero(np.ptp(rows, axis=0) > 0)
        options = [Split(k, int(self.sizes[k]), 0) for k in varying.tolist() if self.sizes[k]]
        for k in (
            rng.permutation(varying[self.sizes[varying] == 0])[:COLUMNS].tolist()
            if count > 1
            else ()
        ):
            options += [Split(k, 2, knot) for knot in _knots(rows[:, k], outcomes)]
        digits = {split: split.digits(rows, self.sizes) for split in options}
        while len(self.splits) < MOST_SPLITS and loss > CATEGORY_COST:
            best, least = None, loss
            for split in (each for each in digits if cells * each.size * count <= MOST_CELLS):
                finer = context * split.size + digits[split]
                pairs = finer * count + outcomes
                alike, met = (np.bincount(each).astype("f4")[each] - 1 for each in (pairs, finer))
                refined = (alike + SMOOTHINGS * chances) / (met + SMOOTHINGS)
                losses = -np.log(refined).sum(axis=1)
                k, cost = (
                    losses.argmin(),
                    CATEGORY_COST if self.sizes[split.column] else THRESHOLD_COST,
                )
                if losses[k] + cost < least:
                    best, least = (split, k, finer, refined[k], float(losses[k])), losses[k] + cost
            if best is None:
                break
            split, k, context, chances, loss = best
            cells *= split.size
            del digits[split]
            self.splits.append(split._replace(smoothing=float(SMOOTHINGS[k, 0])))
        return loss + CATEGORY_COST * len(self.splits)

    def count(self, rows: np.ndarray, outcomes: np.ndarray) -> None:
        """Fill the table from the rows, oldest first."""
        self.kinds, outcomes = np.unique(outcomes, return_inverse=True)
        count = len(self.kinds)
        while count * np.prod([split.size for split in self.splits]) > MOST_CELLS:
            self.splits.pop()
        table = np.bincount(outcomes)[None] / len(outcomes)
        context, self.visits = np.zeros(len(rows), np.intp), np.array([len(rows)])
        for split in self.splits:
            context = context * split.size + split.digits(rows, self.sizes)
            table = table.repeat(split.size, axis=0)
            weights = _recency(context, outcomes) if split is self.splits[-1] else None
            counts = np.bincount(context * count + outcomes, weights, table.size).reshape(
                table.shape
            )
            self.visits = np.bincount(context, minlength=len(table))
            table = (counts + split.smoothing * table) / (
                counts.sum(1, keepdims=True) + split.smoothing
            )
        self.table = table.astype(np.float32)

    def place(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's place in `visits` and in `table`, whose columns are `kinds`."""
        context = np.zeros(len(rows), np.intp)
        for split in self.splits:
            context = context * split.size + split.digits(rows, self.sizes)
        return context

    def draw(self, places: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        below = self.table[places].cumsum(axis=1)[:, :-1] < uniforms[:, None]
        return self.kinds[below.sum(axis=1)]

    def save(self) -> dict[str, np.ndarray]:
        splits = np.array(self.splits, float).reshape(-1, 4)
        return {"splits": splits, "kinds": self.kinds, "table": self.table, "visits": self.visits}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.splits = [Split(int(k), int(n), *rest) for k, n, *rest in arrays["splits"].tolist()]
        self.kinds, self.table, self.visits = arrays["kinds"], arrays["table"], arrays["visits"]


def _knots(values: np.ndarray, outcomes: np.ndarray) -> list[float]:
    """Return thresholds at the ends of the longest runs of one outcome, and at the quartiles."""
    met, place = np.unique(values, return_inverse=True)
    counts = np.bincount(place)
    means = np.bincount(place, outcomes) / counts
    edges = np.flatnonzero(np.diff(means))
    if len(edges) > KNOTS:
        runs = np.diff(np.concatenate([[0], counts.cumsum()[edges], [len(values)]]))
        longest = np.argsort(-(runs[1:] * runs[:-1]), kind="stable")[: KNOTS - 3]
        edges = np.union1d(edges[longest], edges[np.arange(1, 4) * len(edges) // 4])
    return ((met[edges] + met[edges + 1]) / 2).tolist()


def _recency(context: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return each row's weight. Where a new outcome tends to stay, the old ones soon fade."""
    order = np.argsort(context, kind="stable")
    same = np.diff(context[order]) == 0
    flips = same & (np.diff(outcomes[order]) != 0)
    followed, relapses = (flips[:-1] & same[1:]).sum(), (flips[:-1] & flips[1:]).sum()
    steady = flips.sum() < 0.05 * same.sum() and relapses < 0.3 * followed
    later = np.empty(len(order))
    later[order] = (
        np.searchsorted(context[order], context[order], "right") - 1 - np.arange(len(order))
    )
    return (FADING_IF_STEADY if steady else FADING) ** later
