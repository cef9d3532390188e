"""Notices that the world has changed: since some moment, a choice has paid otherwise."""

import numpy as np

from pocketrl.learning.model.posterior import Posterior
from pocketrl.learning.model.support import Support

EVIDENCE = 11.0  # in nats, for the best of all the moments at which it could have been
FEWEST, TESTED = 40, 256  # rows in all, and latest ones that are compared with the older


def find_change(
    posterior: Posterior, choices: np.ndarray, since: int, rng: "np.random.Generator"
) -> tuple[int, float] | None:
    """Return the first row after a change among the latest `since`, and what older ones weigh.

    They keep as much weight as leaves the terms in doubt by the size of the change.
    """
    data, count = posterior.data, len(choices)
    if count < FEWEST:
        return None
    residuals, precisions = posterior.errors()
    errors = np.clip(residuals * np.sqrt(precisions), -4, 4)
    lags = np.unique(np.geomspace(4, max(0.7 * since, 4), 32).astype(int))
    prior = 1.0 if data.binary else posterior.noise
    evidence, lag, size = _best_moment(errors, precisions, choices, lags, prior)
    if evidence < EVIDENCE:
        return None
    # Errors that come in runs, or where no older row lies, are the model's own.
    old, support, recent = errors[:-lag], Support(data.sizes), min(lag, TESTED)
    old = (
        old
        - (np.bincount(choices[:-lag], old) / np.bincount(choices[:-lag]).clip(1))[choices[:-lag]]
    )
    runs = np.clip(old[1:] @ old[:-1] / max(old @ old, len(old) / 2), 0, 0.9)
    support.fit(data.rows[:-lag], rng)
    errors[-recent:] *= support.strangeness(data.rows[-recent:]) < 0.1
    evidence = _best_moment(errors, precisions, choices, np.array([lag]), prior)[0]
    if evidence * (1 - runs) / (1 + runs) < 0.8 * EVIDENCE:
        return None
    worth = posterior.known.sum() * max(1 / size, 0.5)
    return count - lag, min(worth / data.weights[:-lag].sum(), 1.0)


def _best_moment(
    errors: np.ndarray, precisions: np.ndarray, choices: np.ndarray, lags: np.ndarray, prior: float
) -> tuple[float, int, float]:
    """Return the log evidence of a shift in the latest rows, their number, and its square."""
    stretch, kinds = np.searchsorted(lags, np.arange(len(errors))[::-1], "right"), choices.max() + 1
    pull, mass = (
        np.bincount(stretch * kinds + choices, each, (len(lags) + 1) * kinds)
        .reshape(-1, kinds)
        .cumsum(axis=0)
        for each in (errors * np.sqrt(precisions), precisions)
    )
    # The fit has spread any change over all rows, so the old ones are off the other way.
    pull, mass = pull[:-1], mass[:-1] * (1 - mass[:-1] / (mass[-1] + 1e-12))
    gains = (pull**2 / (mass + 1 / prior) - np.log1p(mass * prior)) / 2
    evidence = np.maximum(gains.sum(axis=1), gains.max(axis=1))
    best = int(evidence.argmax())
    size = (pull[best] ** 2 / (mass[best] + 1e-12)).sum() / lags[best]
    return float(evidence[best]), int(lags[best]), float(size)
