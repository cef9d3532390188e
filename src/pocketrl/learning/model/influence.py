"""Whether an action changes the numbers that are read after it."""

from collections.abc import Sequence

import numpy as np

LATEST, WIDEST = 2048, 64  # rows, and columns for one category or for all interactions
RANKS_COUNT = 3  # times, since they give up much of their power


def influence(
    rows: np.ndarray, sizes: np.ndarray, choices: Sequence[int], after: np.ndarray
) -> float:
    """Return the log evidence that the choices help a linear model to foretell any of `after`.

    It is infinite where the other columns fix the choices, so that the data cannot tell.
    """
    rows, after = rows[-LATEST:], after[-LATEST:].astype(float)
    givens = [k for k in range(len(sizes)) if k not in choices]
    named = [k for k in givens if sizes[k] and 3 * sizes[k] < len(rows)]
    numbers = rows[:, [k for k in givens if k not in named]]
    base = np.hstack([np.ones((len(rows), 1)), numbers, *(_one_hot(rows[:, k]) for k in named)])
    actions = np.hstack([_one_hot(rows[:, k]) if sizes[k] else rows[:, [k]] for k in choices])
    left, rank = _left_over(base, after)
    # In ranks, a rare jump cannot pass for an effect.
    ranks = [
        sum(np.sort(x).searchsorted(x, side) for side in ("left", "right")) for x in left.round(5).T
    ]
    both = np.hstack([left, _left_over(base, np.array(ranks, float).T)[0]])
    crossed = (actions[:, :, None] * numbers[:, None]).reshape(len(rows), -1)
    evidence = 0.0
    for further in [actions] + [np.hstack([actions, crossed])] * (crossed.shape[1] <= WIDEST):
        still_left, wider = _left_over(np.hstack([base, further]), both)
        added, spare = wider - rank, len(rows) - wider
        if not added and spare > 100 and further is actions:
            return np.inf
        if added and spare > 4:
            before, now = ((each**2).sum(axis=0) + 1e-8 * len(rows) for each in (both, still_left))
            ratios = np.maximum((spare + added / 2) * np.log(before / now) / added, 1)
            # The exponent of Chernoff's bound on the tail of chi-squared.
            plain, ranked = (added * (ratios - 1 - np.log(ratios)) / 2).reshape(2, -1)
            evidence = max(
                evidence, np.minimum(plain, RANKS_COUNT * ranked).max() - np.log(len(plain))
            )
    return float(evidence)


def _one_hot(categories: np.ndarray) -> np.ndarray:
    return (categories[:, None] == np.unique(categories)[1:WIDEST]).astype(float)


def _left_over(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the residuals of a regression, and its rank."""
    weights, _, rank, _ = np.linalg.lstsq(design.T @ design, design.T @ targets, 1e-11)
    return targets - design @ weights, int(rank)
