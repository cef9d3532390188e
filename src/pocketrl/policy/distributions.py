"""From a network's outputs to actions and their probabilities, against an array namespace.

Outputs and masks are [..., A]. A mask is true for the legal actions, and None allows all.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from pocketrl.base.arrays import Array, Namespace

# Finite, because -inf turns into NaN when it meets a zero probability or a zero discount.
ILLEGAL = np.float32(-1e30)
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def masked(xp: Namespace, scores: Array, mask: Array | None) -> Array:
    """Put illegal actions below all others."""
    return scores if mask is None else xp.where(mask, scores, ILLEGAL)


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -60))
    odds *= odds > 1e-20
    return odds / odds.sum(axis=-1, keepdims=True)


def pick(xp: Namespace, values: Array, index: Array) -> Array:
    """Return `values[b, index[b]]`, as a sum, whose gradient needs no slow scatter."""
    return xp.where(index[..., None] == xp.arange(values.shape[-1]), values, 0).sum(axis=-1)


@dataclass(frozen=True)
class Categorical:
    """One choice, whose logits are the outputs."""

    log_stds = 0  # how many numbers it has beside the outputs
    width = 1  # of one action, as a row of numbers

    def groups(self, scores: Array) -> list[Array]:
        """Split scores, or a mask, into one array for each choice."""
        return [scores]

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Return Gumbel noise: with it added, the greatest logit is a sample."""
        uniform = np.maximum(rng.random(shape, np.float32), np.float32(1e-20))
        return -np.log(-np.log(uniform))

    def mode(self, xp: Namespace, outputs: Array, mask: Array | None) -> Array:
        """Return the best legal action."""
        return masked(xp, outputs, mask).argmax(axis=-1)

    def sample(
        self, xp: Namespace, outputs: Array, mask: Array | None, log_std: Array, noise: Array
    ) -> Array:
        return self.mode(xp, outputs + noise, mask)

    def uniform(
        self, rng: np.random.Generator, shape: tuple[int, int], mask: np.ndarray | None
    ) -> np.ndarray:
        """Return a legal action for each row, all equally likely."""
        if mask is None and type(self) is Categorical:
            return rng.integers(shape[1], size=shape[0])
        return np.asarray(self.mode(np, self.noise(rng, shape), mask))

    def from_rows(self, rows: Array) -> Array:
        """Return actions that were stored as [..., width] floats."""
        return rows[..., 0].astype(int)

    def log_prob_and_entropy(
        self, xp: Namespace, outputs: Array, mask: Array | None, log_std: Array, chosen: Array
    ) -> tuple[Array, Array]:
        """Return the log-probability of `chosen` and the entropy, both [B]."""
        scores = masked(xp, outputs, mask)
        shifted = scores - scores.max(axis=-1, keepdims=True)
        odds = xp.exp(shifted)
        total = odds.sum(axis=-1)
        log_total = xp.log(total)
        # Clipping keeps the gradient through an illegal action at 0 x 100 rather than 0 x 1e30.
        entropy = log_total - (odds * xp.maximum(shifted, -100.0)).sum(axis=-1) / total
        return pick(xp, shifted, chosen) - log_total, entropy


@dataclass(frozen=True)
class MultiCategorical(Categorical):
    """One independent choice among each of `sizes`, whose logits lie end to end."""

    sizes: tuple[int, ...]

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.sizes)

    def groups(self, scores: Array) -> list[Array]:
        edges = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [scores[..., first:last] for first, last in edges]

    def mode(self, xp: Namespace, outputs: Array, mask: Array | None) -> Array:
        groups = self.groups(masked(xp, outputs, mask))
        return xp.stack([group.argmax(axis=-1) for group in groups], axis=-1)

    def from_rows(self, rows: Array) -> Array:
        return rows.astype(int)

    def log_prob_and_entropy(
        self, xp: Namespace, outputs: Array, mask: Array | None, log_std: Array, chosen: Array
    ) -> tuple[Array, Array]:
        parts = [
            Categorical().log_prob_and_entropy(xp, group, None, log_std, chosen[..., k])
            for k, group in enumerate(self.groups(masked(xp, outputs, mask)))
        ]
        log_probs, entropies = zip(*parts, strict=True)
        return xp.stack(log_probs).sum(axis=0), xp.stack(entropies).sum(axis=0)


@dataclass(frozen=True)
class Gaussian:
    """`width` independent numbers, whose means are the outputs. It has `Categorical`'s methods."""

    width: int

    @property
    def log_stds(self) -> int:
        return self.width

    def groups(self, scores: Array) -> list[Array]:
        return []

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def mode(self, xp: Namespace, outputs: Array, mask: Array | None) -> Array:
        return outputs

    def sample(
        self, xp: Namespace, outputs: Array, mask: Array | None, log_std: Array, noise: Array
    ) -> Array:
        return outputs + xp.exp(log_std) * noise

    def uniform(
        self, rng: np.random.Generator, shape: tuple[int, int], mask: np.ndarray | None
    ) -> np.ndarray:
        return rng.uniform(-1, 1, shape)

    def from_rows(self, rows: Array) -> Array:
        return rows

    def log_prob_and_entropy(
        self, xp: Namespace, outputs: Array, mask: Array | None, log_std: Array, chosen: Array
    ) -> tuple[Array, Array]:
        z = (chosen - outputs) * xp.exp(-log_std)
        log_height = -(log_std + HALF_LOG_TAU).sum()
        log_prob = log_height - 0.5 * (z * z).sum(axis=-1)
        return log_prob, xp.broadcast_to(0.5 * self.width - log_height, log_prob.shape)


Distribution = Categorical | Gaussian
