"""Proposes terms that may explain what a regression leaves over, and adjusts their bends.

As in MARS (Friedman, 1991), a new term is an old one times one more factor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pocketrl.learning.model.posterior import WEIGHT_COST, Data, Posterior
from pocketrl.learning.model.terms import (
    BINS,
    ENDS,
    FOUND,
    HINGE,
    LINE,
    MOST_KEYS,
    RAMP,
    STEP,
    Basis,
    Term,
    binned,
    constant,
    line,
)

Factor = tuple[np.ndarray, int]  # its slopes and its kind

SCREENED = 1536  # the latest rows, by which proposals are ranked
KNOTS, COLUMNS, PARENTS = 56, 24, 16  # that one search draws
PROPOSED, MOST_ADDED = 8, 200  # terms, and weights
WIDEST_PARENT, WIDEST_TERM = 50, 4096
SHRINKAGES = np.array([0.3, 3, 30], np.float32)[:, None, None]  # prior over sampling variance
BENDS_AT_ONCE, MOST_MOVES, SURE = 4, 5, 3.0  # the last in standard errors


def cost(term: Term) -> float:
    """Return the log evidence that a term must add, since it was the best of many."""
    bends = sum(kind != LINE for kind in term.kinds)
    return 2.0 + 0.7 * len(term.keys) + 0.5 * np.count_nonzero(term.slopes[:, :-1]) * 3 + 2 * bends


def merit(posterior: Posterior) -> float:
    costs = sum(cost(term) for term in posterior.terms if term.family == FOUND)
    return posterior.evidence() - costs - WEIGHT_COST * len(posterior.fitted)


def propose(
    posterior: Posterior,
    ordered: np.ndarray,
    binnable: Sequence[int],
    hints: Sequence[Factor],
    rng: "np.random.Generator",
) -> list[Term]:
    """Return new terms, with the parents that they lack."""
    data, terms = posterior.data, posterior.terms
    rows, sizes = data.rows[-SCREENED:], data.sizes
    residuals, precisions = (each[-SCREENED:].astype("f4") for each in posterior.errors())
    keys = np.flatnonzero((sizes > 0) & (np.ptp(rows, axis=0) > 0)).tolist()
    digits, widths = binned(rows, sizes).astype(np.intp), np.where(sizes > 0, sizes, BINS)
    bins = [k for k in rng.permutation(binnable)[:4].tolist() if np.ptp(digits[:, k]) > 3]
    factors = [*_new_factors(rows, sizes, rng), *hints, *_factors_of(terms)]
    factors += _slanted_factors(rows[:, ordered], data.targets[-SCREENED:], ordered, rng)
    library = _evaluated(factors, rows)
    squares = library * library
    parents = _parents(terms, keys, sizes, rng)
    values, places = (basis := Basis(parents, sizes))(rows)
    known = {term.identity for term in terms}
    ranked: list[tuple[float, Term, Term]] = []
    for k, parent in enumerate(parents):
        index, size = places[:, k] - basis.starts[k], parent.size(sizes)
        pull, mass = values[:, k] * precisions * residuals, values[:, k] ** 2 * precisions
        options = [(parent, index, size)]
        for key in keys + bins * (not parent.factors) if len(parent.keys) < MOST_KEYS else ():
            if key not in parent.keys and size * widths[key] <= WIDEST_TERM:
                finer = index + size * digits[:, key]
                options.append((parent.by(*parent.keys, key), finer, size * widths[key]))
        for term, own, width in options:
            sums = [np.bincount(own, each, width)[:, None] for each in (pull, mass)]
            (gain,), (term.variance,) = _gains(*sums)
            ranked.append((gain - cost(term) - WEIGHT_COST * np.count_nonzero(sums[1]), term, term))
        if parent.factors < 2 and size <= WIDEST_PARENT and factors:
            if k:
                gains, variances = _centred_gains(index, size, pull, mass, library, squares)
            else:
                gains, variances = _bent_gains(rows[:, sizes == 0], pull, mass, library, squares)
            gains -= [2.0 * (kind != LINE) for _, kind in factors]
            term = parent.times(*factors[best := int(gains.argmax())])
            term.variance = variances[best]
            ranked.append((gains[best] - cost(parent) - 1.5 - WEIGHT_COST * size, term, parent))
    ranked += [(np.inf, term, term) for term in _hunches(terms, hints, keys, sizes, rng)]
    chosen: list[Term] = []
    room = MOST_ADDED
    for gain, *pair in sorted(ranked, key=lambda each: -each[0]):
        if gain < -6 or room <= 0 or len(chosen) >= PROPOSED:
            break
        for term in pair if pair[0].identity not in known else ():
            if term.identity not in known:
                known.add(term.identity)
                chosen.append(term)
                room -= term.size(sizes)
    return chosen


def _hunches(
    terms: Sequence[Term],
    hints: Sequence[Factor],
    keys: list[int],
    sizes: np.ndarray,
    rng: "np.random.Generator",
) -> Iterator[Term]:
    """Yield terms to try unranked, since a term hides the worth of one that would replace it."""
    # What an action does to the readings is likely to be what it costs, at a price that may vary.
    narrow = [key for key in keys if 2 < sizes[key] <= WIDEST_PARENT]
    price = constant(len(sizes)).by(*narrow[: int(rng.random() < 0.7)])
    yield from (price.times(*hints[k]) for k in rng.permutation(len(hints))[:2])
    found = [term for term in terms if term.family == FOUND]
    if found and keys:
        term, key = found[rng.integers(len(found))], keys[rng.integers(len(keys))]
        twin = term.by(*{*term.keys} ^ {key})
        if len(twin.keys) <= MOST_KEYS and twin.size(sizes) <= WIDEST_PARENT:
            yield twin
    hinges = [term for term in found if term.factors == 1 and term.kinds[0] == HINGE]
    if hinges:  # one that levels off further on
        slopes = hinges[rng.integers(len(hinges))].slopes[0] * rng.uniform(0.7, 2)
        yield constant(len(sizes)).times(slopes, RAMP)


def _gains(pull: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log evidence of each column of [keys, terms] sums, and its best prior variance."""
    typical = mass.sum(axis=0) / np.maximum((mass > 0).sum(axis=0), 1) + 1e-6
    variances = SHRINKAGES / typical
    gains = (pull**2 / (mass + 1 / variances) - np.log1p(mass * variances)).sum(axis=1) / 2
    moments = (pull**2).sum(axis=0) / ((mass**2).sum(axis=0) + 1e-12)
    return gains.max(axis=0), np.clip(moments, 0.3 / typical, 10).clip(max=10).astype(float)


def _centred_gains(
    index: np.ndarray,
    size: int,
    pull: np.ndarray,
    mass: np.ndarray,
    library: np.ndarray,
    squares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `_gains` for each factor times a parent, beyond what that parent can do alone."""
    spread = np.zeros((2, size, len(index)), np.float32)
    spread[:, index, np.arange(len(index))] = pull, mass
    pulls, masses = spread @ library
    own_pull, own_mass = spread.sum(axis=2, keepdims=True)
    means = masses / (own_mass + 1e-9)
    whole = spread[1] @ squares
    return _gains(pulls - means * own_pull, np.maximum(whole - means * masses, 1e-4 * whole))


def _bent_gains(
    numbers: np.ndarray,
    pull: np.ndarray,
    mass: np.ndarray,
    library: np.ndarray,
    squares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `_gains` for each factor alone, beyond what straight lines can do."""
    lines = _standardised(numbers)[0]
    weighted = lines.T * mass
    shared = weighted @ library
    solved = np.linalg.solve(weighted @ lines + 1e-4 * mass.sum() * np.eye(len(weighted)), shared)
    whole = mass @ squares
    left = np.maximum(whole - (shared * solved).sum(axis=0), 2e-3 * whole)
    return _gains((pull @ library - (pull @ lines) @ solved)[None], left[None])


def _standardised(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns in standard units with a column of ones, their centres and spreads."""
    centre, spread = numbers.mean(axis=0), numbers.std(axis=0)
    spread[spread < 1e-6] = np.inf
    return (
        np.hstack([(numbers - centre) / spread, np.ones((len(numbers), 1), "f4")]),
        centre,
        spread,
    )


def _slanted_factors(
    numbers: np.ndarray, targets: np.ndarray, ordered: np.ndarray, rng: "np.random.Generator"
) -> list[Factor]:
    """Return bends across the direction in which the targets rise, as where something saturates."""
    lines, centre, spread = _standardised(numbers)
    ridge = 0.01 * len(lines) * np.eye(lines.shape[1])
    rises = np.linalg.solve(lines.T @ lines + ridge, lines.T @ targets)[:-1]
    rises[np.abs(rises) < 0.15 * np.abs(rises).max(initial=0)] = 0
    if not 2 <= np.count_nonzero(rises) <= 6:
        return []
    along, slopes = lines[:, :-1] @ rises, np.zeros(len(ordered) + 1)
    slopes[:-1][ordered], slopes[-1] = rises / spread, -rises @ (centre / spread)
    factors, offset = [], np.eye(len(slopes))[-1]
    for knot in rng.choice(along, 8):
        across = (slopes - knot * offset) / along.std()
        factors += [(across, HINGE), (-across, HINGE)]
        factors += [(across * steep + offset / 2, RAMP) for steep in (0.6, 1.5)]
    return factors


def _parents(
    terms: Sequence[Term], keys: list[int], sizes: np.ndarray, rng: "np.random.Generator"
) -> list[Term]:
    one = constant(len(sizes))
    likely = [one.by(key) for key in keys if sizes[key] <= WIDEST_TERM]
    others: list[Term] = []
    for term in terms:
        singles = [one.times(term.slopes[k], term.kinds[k]) for k in range(term.factors)]
        kin = [term.by(*term.keys), term.by(), one.by(*term.keys)]
        (likely if term.family == FOUND else others).extend(
            kin + [s.by(*term.keys) for s in singles]
        )
    distinct = {one.identity: one}
    for group, most in ((likely, PARENTS * 3 // 4), (others + likely, PARENTS)):
        for k in rng.permutation(len(group)).tolist():
            if len(distinct) < most:
                distinct.setdefault(group[k].identity, group[k])
    return list(distinct.values())


def _new_factors(
    rows: np.ndarray, sizes: np.ndarray, rng: "np.random.Generator"
) -> Iterator[Factor]:
    """Yield lines, and bends at some of the values met. Categories may turn out to be in order."""
    spreads, width = rows.std(axis=0), len(sizes)
    columns = rng.permutation(np.flatnonzero((spreads > 1e-6) & (sizes != 2)))[:COLUMNS].tolist()
    for column in columns:
        scale, met = 1 / spreads[column], np.unique(rows[:, column])
        yield line(width, column, rows[:, column].mean(), scale), LINE
        if len(met) < 3:
            continue
        count = min(KNOTS // len(columns), len(met) - 1)
        for k in ((np.arange(count) + rng.random()) * (len(met) - 1) / count).astype(int).tolist():
            low, high = met[k : k + 2]
            steep = min(3 / (high - low), 300 * scale)
            yield line(width, column, (low + high) / 2 - 0.5 / steep, steep), STEP
            if rng.random() < 0.3:
                yield line(width, column, low - 0.5 / scale, scale), RAMP
            if k:
                yield line(width, column, low, scale), HINGE
                yield line(width, column, low, -scale), HINGE


def _factors_of(terms: Sequence[Term]) -> list[Factor]:
    return [
        (term.slopes[k], kind)
        for term in terms
        for k, kind in enumerate(term.kinds)
        if kind != LINE
    ]


def _evaluated(factors: Sequence[Factor], rows: np.ndarray) -> np.ndarray:
    slopes = np.array([each for each, _ in factors], np.float32).reshape(-1, rows.shape[1] + 1)
    low, high = ENDS[[kind for _, kind in factors]].T
    values = rows @ slopes[:, :-1].T
    values += slopes[:, -1]
    return np.minimum(np.maximum(values, low, out=values), high, out=values)


def adjust(posterior: Posterior, ordered: np.ndarray, rng: "np.random.Generator") -> Posterior:
    """Move the bends for as long as that helps much."""
    for _ in range(MOST_MOVES):
        before, posterior = merit(posterior), _move_bends(posterior, ordered, rng)
        if merit(posterior) < before + 10:
            break
        posterior.solve(1)
    return posterior


def _move_bends(posterior: Posterior, ordered: np.ndarray, rng: "np.random.Generator") -> Posterior:
    """Move some bends by a Gauss-Newton step, and turn them towards other `ordered` columns.

    Return the new posterior if it is better, and otherwise the old one.
    """
    data, terms = posterior.data, posterior.terms
    bends = [
        (t, k) for t, term in enumerate(terms) for k in (0, 1) if term.kinds[k] in (HINGE, RAMP)
    ]
    if not bends:
        return posterior
    bends = [bends[k] for k in rng.permutation(len(bends))[:BENDS_AT_ONCE]]
    columns = np.sort(
        rng.permutation(np.flatnonzero(ordered & (np.ptp(data.rows, axis=0) > 1e-6)))[:12]
    )
    inputs, centre, spread = _standardised(data.rows[:, columns])
    further = np.hstack([_leverage(terms[t], k, data)[:, None] * inputs for t, k in bends])
    in_use = np.concatenate([np.append(terms[t].slopes[k, columns] != 0, True) for t, k in bends])
    steps = _steps(posterior, further, in_use).reshape(len(bends), -1)
    before = merit(posterior)
    for share in (1.0, 0.3):
        moved = [replace(term, slopes=term.slopes.copy()) for term in terms]
        for (t, k), step in zip(bends, share * steps, strict=True):
            moved[t].slopes[k, columns] += step[:-1] / spread
            moved[t].slopes[k, -1] += step[-1] - step[:-1] @ (centre / spread)
            if moved[t].kinds[k] == HINGE:  # its steepness is the weights' business
                steepness = (data.rows @ moved[t].slopes[k, :-1]).std() + 1e-9
                moved[t].slopes[k] /= steepness
                moved[t].weights = moved[t].weights * steepness
        trial = Posterior(moved, data, posterior.noise).solve(0)
        if merit(trial) > before:
            return trial
    return posterior


def _leverage(term: Term, factor: int, data: Data) -> np.ndarray:
    """Return how fast a term changes with the argument of one of its factors, in each row."""
    both = _evaluated(list(zip(term.slopes, term.kinds, strict=True)), data.rows)
    low, high = ENDS[term.kinds[factor]]
    within = (both[:, factor] > low) & (both[:, factor] < high)
    return (
        term.weights[Basis([term], data.sizes)(data.rows)[1][:, 0]] * both[:, 1 - factor] * within
    )


def _steps(posterior: Posterior, further: np.ndarray, in_use: np.ndarray) -> np.ndarray:
    """Return the weights of the `further` columns that are `in_use`, or are surely not 0."""
    gram, count = posterior.products(further), len(posterior.prior)
    own, cross = gram[count:-1, count:-1], gram[:count, count:-1]
    solved = posterior.covariance @ cross
    precision = own - cross.T @ solved
    precision = precision + np.diag(1 + 1e-4 * own.diagonal())
    pull = gram[count:-1, -1] - solved.T @ gram[:count, -1]
    covariance = np.linalg.inv(precision)
    kept = in_use | ((covariance @ pull) ** 2 > SURE**2 * covariance.diagonal())
    steps = np.zeros(len(kept))
    steps[kept] = np.linalg.solve(precision[np.ix_(kept, kept)], pull[kept])
    return steps
