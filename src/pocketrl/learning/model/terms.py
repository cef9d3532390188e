"""The terms of a regression, and their sum as a function that is quick to evaluate.

A row of inputs holds numbers and category indices. A term is the product of two factors of its
numbers, with a weight of its own for each combination of up to three of its categories.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

LINE, HINGE, RAMP, STEP = range(4)  # a step is a ramp too steep to be adjusted
ENDS = np.array([(-np.inf, np.inf), (0, np.inf), (0, 1), (0, 1)], np.float32)
MOST_KEYS = 3
BINS = 24  # into which -1..1 is cut, where a number serves as a category
DRAWS = 12  # from the posterior of the weights
ROWS_AT_ONCE = 512
FOUND = -1  # the family of a term that stays only as long as the evidence supports it


@dataclass(eq=False)
class Term:
    """`slopes` is [2, columns + 1], with the offsets last. Each factor is cut off as its kind says.

    Attributes:
        family: Terms of one family are always there, and share `variance`.
        variance: Of the prior of its weights.
        weights, variances: For each combination of `keys`, the weight and its own prior variance.
    """

    keys: tuple[int, ...]
    slopes: np.ndarray
    kinds: tuple[int, int] = (LINE, LINE)
    family: int = FOUND
    variance: float = 0.1
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    variances: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def factors(self) -> int:
        """How many of the two are not the constant 1. Those come first."""
        return int(self.slopes[:, :-1].any(axis=1).sum())

    @property
    def identity(self) -> tuple[tuple[int, ...], bytes]:
        """Alike for terms that differ only in the scale and the offset of straight factors."""
        straight = (np.array(self.kinds) == LINE)[:, None]
        rows = np.where(straight, self.slopes != 0, self.slopes)
        rows[straight[:, 0], -1] = 0
        return self.keys, b"".join(sorted(row.tobytes() for row in rows))

    def size(self, sizes: np.ndarray) -> int:
        return math.prod(int(sizes[key]) or BINS for key in self.keys)

    def times(self, slopes: np.ndarray, kind: int) -> "Term":
        both, kinds, place = self.slopes.copy(), list(self.kinds), self.factors
        both[place], kinds[place] = slopes, kind
        return Term(self.keys, both, (kinds[0], kinds[1]))

    def by(self, *keys: int) -> "Term":
        return Term(tuple(sorted(keys)), self.slopes.copy(), self.kinds)


def constant(columns: int) -> Term:
    slopes = np.zeros((2, columns + 1), np.float32)
    slopes[:, -1] = 1
    return Term((), slopes)


def line(columns: int, column: int, origin: float, scale: float) -> np.ndarray:
    """Return the slopes of `(x[column] - origin) * scale`."""
    slopes = np.zeros(columns + 1, np.float32)
    slopes[column], slopes[-1] = scale, -origin * scale
    return slopes


def binned(rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return rows of categories alone."""
    within = np.minimum(np.maximum(rows, -1), 1)
    return np.where(sizes > 0, rows, np.rint((within + 1) * np.float32((BINS - 1) / 2)))


class Basis:
    """Terms side by side. Their weights lie end to end, each term's from its place in `starts`."""

    def __init__(self, terms: Sequence[Term], sizes: np.ndarray) -> None:
        slopes = np.stack([term.slopes for term in terms], axis=1).reshape(2 * len(terms), -1)
        self._slopes, self._offsets = np.ascontiguousarray(slopes[:, :-1].T), slopes[:, -1].copy()
        self._low, self._high = ENDS[np.array([term.kinds for term in terms]).T.ravel()].T.copy()
        self._strides = np.zeros((len(sizes), len(terms)), np.float32)
        self.starts = np.zeros(len(terms) + 1, np.intp)
        for k, term in enumerate(terms):
            stride = 1
            for key in term.keys:
                self._strides[key, k], stride = stride, stride * (int(sizes[key]) or BINS)
            self.starts[k + 1] = self.starts[k] + stride
        self._sizes, self._bins = sizes, bool(self._strides[sizes == 0].any())

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's value and the place of its weight, both [rows, terms]."""
        factors = rows @ self._slopes
        factors += self._offsets
        np.minimum(np.maximum(factors, self._low, out=factors), self._high, out=factors)
        count = len(self.starts) - 1
        places = ((binned(rows, self._sizes) if self._bins else rows) @ self._strides).astype(
            np.intp
        )
        places += self.starts[:-1]
        return factors[:, :count] * factors[:, count:], places

    def sum(self, rows: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Return [rows, K] sums of the terms, under each column of a [weights, K] table."""
        if len(rows) > ROWS_AT_ONCE:
            starts = range(0, len(rows), ROWS_AT_ONCE)
            return np.concatenate([self.sum(rows[k : k + ROWS_AT_ONCE], table) for k in starts])
        values, places = self(rows)
        return (values[:, None] @ table.take(places, axis=0))[:, 0]


def pack(terms: Sequence[Term]) -> dict[str, np.ndarray]:
    facts = [
        (*term.keys, *[-1] * (MOST_KEYS - len(term.keys)), *term.kinds, term.family, term.variance)
        for term in terms
    ]
    return {
        "terms": np.array(facts, float),
        "slopes": np.array([term.slopes for term in terms]),
        "variances": np.concatenate([term.variances for term in terms], dtype=np.float32),
    }


def unpack(arrays: Mapping[str, np.ndarray], sizes: np.ndarray, weights: np.ndarray) -> list[Term]:
    terms, start = [], 0
    for facts, slopes in zip(arrays["terms"].tolist(), arrays["slopes"], strict=True):
        *keys, first, second, family = map(int, facts[:-1])
        term = Term(tuple(k for k in keys if k >= 0), slopes, (first, second), family, facts[-1])
        own = slice(start, start := start + term.size(sizes))
        term.weights, term.variances = (
            weights[own].astype(float),
            arrays["variances"][own].astype(float),
        )
        terms.append(term)
    return terms
