"""Bayesian linear regression on terms, with priors that are set by the evidence (MacKay, 1992)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.learning.model.terms import DRAWS, FOUND, ROWS_AT_ONCE, Basis, Term

TAILS = 3.0  # degrees of freedom of the prior, under which a few weights of a term may be large
LEAST_NOISE = 1e-4  # as a share of the targets' variance
LEAST_VARIANCE, MOST_VARIANCE = 1e-7, 100.0
EXPECTED = 0.2  # the variance that a family is presumed to explain, until the data say otherwise
WEIGHT_COST = 0.3  # in nats. Without it, exact data would gather terms for ever smaller gains
ROOMY = 200  # found weights, at which each term must be worth twice its cost
MOST_WEIGHTS = 512  # that are fitted; beyond those, the rarest keep their prior


class Data(NamedTuple):
    """Rows, the targets in standard units, and how much each counts."""

    rows: np.ndarray
    sizes: np.ndarray  # the categories of each column, or 0
    targets: np.ndarray
    weights: np.ndarray
    precisions: np.ndarray  # of each row's noise, beside that of all
    binary: bool  # whether the targets are 0 or 1, and the terms sum to their log-odds


def chance(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


class Posterior:
    """The weights of some terms, given the data. It starts from their own, and updates them."""

    def __init__(self, terms: Sequence[Term], data: Data, noise: float) -> None:
        self.terms, self.data, self.noise = list(terms), data, 1.0 if data.binary else noise
        for term in terms:
            if not len(term.weights):
                term.weights = np.zeros(term.size(data.sizes))
                term.variances = np.full(len(term.weights), term.variance)
        self.basis = Basis(terms, data.sizes)
        self._values = np.empty((len(data.rows), len(terms)), np.float32)
        places = np.empty(self._values.shape, np.int32)
        for start in range(0, len(places), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            self._values[part], places[part] = self.basis(data.rows[part])
        total = self.basis.starts[-1]
        counts = np.zeros(total, int)
        for own, values in zip(places.T, self._values.T, strict=True):
            counts += np.bincount(own[values != 0], minlength=total)
        self.fitted = np.sort(
            np.argsort(-counts, kind="stable")[: min((counts > 0).sum(), MOST_WEIGHTS)]
        )
        slots = np.full(total, len(self.fitted), np.int16)
        slots[self.fitted] = np.arange(len(self.fitted))
        self._slots = slots[places]
        self.owners = np.searchsorted(self.basis.starts, self.fitted, side="right") - 1
        self.mean = np.concatenate([term.weights for term in terms])[self.fitted]
        self.prior = np.concatenate([term.variances for term in terms])[self.fitted]
        self._families = np.array(
            [-1 - k if t.family == FOUND else t.family for k, t in enumerate(terms)]
        )

    def sums(self) -> np.ndarray:
        return np.einsum(
            "nt,nt->n", self._values, np.append(self.mean, 0).astype("f4")[self._slots]
        )

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residual, in the units of the sums, and its precision."""
        data, sums = self.data, self.sums()
        if not data.binary:
            return data.targets - sums, data.weights * data.precisions / self.noise
        odds, rate = chance(sums.astype(float)), data.targets.mean()
        misses = data.targets - odds
        # The floor keeps Newton's steps short where the odds are extreme.
        curvature = np.maximum(odds * (1 - odds), 0.05 * rate * (1 - rate) + np.abs(misses) / 12)
        return misses / curvature, data.weights * curvature

    def loss(self) -> float:
        """Return minus the log of the likelihood and of the prior, but for constants."""
        data, sums = self.data, self.sums().astype(float)
        each = (data.targets - sums) ** 2 * data.precisions / (2 * self.noise)
        if data.binary:
            each = np.logaddexp(0, sums) - data.targets * sums
        return float(data.weights @ each + (self.mean**2 / self.prior).sum() / 2)

    def evidence(self) -> float:
        """Return the log of the marginal likelihood, but for constants."""
        narrowing = np.linalg.slogdet(self.covariance)[1] - np.log(self.prior).sum()
        return float(narrowing - self.data.weights.sum() * np.log(self.noise)) / 2 - self.loss()

    def products(self, further: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted Gram matrix of the columns, any `further` ones, and the targets."""
        residuals, precisions = self.errors()
        last = (residuals + self.sums())[:, None]
        last = last if further is None else np.hstack([further, last])
        roots, fitted = np.sqrt(precisions)[:, None], len(self.fitted)
        width = fitted + last.shape[1]
        gram = np.zeros((width, width))
        for start in range(0, len(roots), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            design = np.zeros((len(roots[part]), width))
            firsts = np.arange(0, design.size, width)[:, None]
            design.ravel()[self._slots[part] + firsts] = self._values[part] * roots[part]
            design[:, fitted:] = last[part] * roots[part]
            gram += design.T @ design
        return gram

    def solve(self, rounds: int) -> "Posterior":
        """Find the weights, and `rounds` times set the priors and the noise to suit them."""
        gram = self.products()
        for turn in range(rounds + 1):
            if self.data.binary and turn:
                gram = self.products()
            self.covariance = np.linalg.inv(gram[:-1, :-1] + np.diag(1 / self.prior))
            self.mean = self.covariance @ gram[:-1, -1]
            self.known = np.clip(1 - self.covariance.diagonal() / self.prior, 1e-9, 1)
            if turn < rounds:
                gram *= self._adapt_noise(gram)
                self._adapt_priors()
        self._write_back()
        return self

    def _adapt_noise(self, gram: np.ndarray) -> float:
        """Return by how much that has multiplied the precisions."""
        if self.data.binary:
            return 1.0
        both, before = np.append(self.mean, -1), self.noise
        squares, count = max(both @ gram @ both, 0) * before, self.data.weights.sum()
        doubt = 1 / (1 + count / 20)  # a few rows that fit exactly prove little
        self.noise = max((squares + doubt) / (max(count - self.known.sum(), 0) + 1), LEAST_NOISE)
        return before / self.noise

    def _adapt_priors(self) -> None:
        families, family = np.unique(self._families, return_inverse=True)
        old = np.array([term.variance for term in self.terms])
        of_weight, size = family[self.owners], len(families)
        squares = np.bincount(of_weight, self.mean**2 * old[self.owners] / self.prior, size)
        known = np.bincount(of_weight, self.known, size)
        standing = (families >= 0) * 1.0 + 1e-3
        presumed = EXPECTED * (5 if self.data.binary else 1) / np.bincount(family)
        new = (squares + standing * presumed * (families >= 0)) / (known + standing)
        new = np.clip(new, LEAST_VARIANCE, MOST_VARIANCE)[family]
        for term, variance in zip(self.terms, new.tolist(), strict=True):
            term.variance = variance
        own = self.mean**2 + self.covariance.diagonal() * (new / old)[self.owners].clip(max=1)
        self.prior = np.minimum((TAILS * new[self.owners] + own) / (TAILS + 1), MOST_VARIANCE)

    def _write_back(self) -> None:
        starts = self.basis.starts
        weights = np.zeros(starts[-1])
        variances = np.repeat([term.variance for term in self.terms], np.diff(starts))
        weights[self.fitted], variances[self.fitted] = self.mean, self.prior
        for k, term in enumerate(self.terms):
            own = slice(starts[k], starts[k + 1])
            term.weights, term.variances = weights[own], variances[own]

    def supported(self, costs: Sequence[float]) -> list[Term]:
        """Drop, worst first, each found term that adds less than its cost to the log evidence."""
        mean, covariance = self.mean, self.covariance
        slots = {
            k: np.flatnonzero(self.owners == k)
            for k, term in enumerate(self.terms)
            if term.family == FOUND
        }
        dropped = {k for k in slots if not len(slots[k])}
        crowding = 1 + (sum(map(len, slots.values())) / ROOMY) ** 2

        def worth(k: int) -> float:
            own = slots[k]
            block = covariance[own[:, None], own]
            narrowing = np.linalg.slogdet(block)[1] - np.log(self.prior[own]).sum()
            evidence = float(mean[own] @ np.linalg.solve(block, mean[own]) + narrowing) / 2
            # Each weight's own variance was fitted too, and is not free.
            ratios = self.terms[k].variance / self.prior[own]
            tails = TAILS / 2 * float((ratios - 1 - np.log(ratios)).sum())
            return evidence - tails - crowding * (costs[k] + WEIGHT_COST * len(own))

        doubtful = sorted((value, k) for k in slots.keys() - dropped if (value := worth(k)) < 0)
        # Of terms that stand in for one another, the costlier goes first, and the other then gains.
        for _, k in doubtful:
            if worth(k) < 0:
                own = slots[k]
                gain = np.linalg.solve(covariance[own[:, None], own], covariance[own]).T
                mean, covariance = mean - gain @ mean[own], covariance - gain @ covariance[own]
                dropped.add(k)
        self.mean = mean
        self._write_back()
        return [term for k, term in enumerate(self.terms) if k not in dropped]

    def table(self, rng: "np.random.Generator") -> np.ndarray:
        """Return [weights, 1 + DRAWS]: their means, and then draws from the posterior."""
        variances = np.concatenate([term.variances for term in self.terms])
        noise = rng.standard_normal((len(variances), DRAWS))
        noise /= np.sqrt((noise**2).mean(axis=1, keepdims=True))
        table = np.hstack([np.zeros((len(noise), 1)), noise * np.sqrt(variances)[:, None]])
        covariance = (self.covariance + self.covariance.T) / 2
        root = np.linalg.cholesky(covariance + np.diag(1e-5 * covariance.diagonal() + 1e-12))
        table[self.fitted, 1:] = root @ noise[self.fitted]
        table[self.fitted] += self.mean[:, None]
        return table.astype(np.float32)
