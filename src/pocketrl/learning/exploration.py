"""When to leave the best known action, and for which other."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import PocketError

FLOOR, OPENING = 0.04, 20  # the default epsilon is OPENING / step, down to FLOOR
HOLD = 16
MIRRORS = np.array([[1, -1, -1], [0, 0, 2]])[..., None, None]  # a place, and its two reflections
LEAST_SPREAD = 0.03  # of the noise on a range, as a share of it


class Situation(NamedTuple):
    """What exploration may go by. The arrays have one entry for each action."""

    values: np.ndarray
    legal: np.ndarray
    tries: np.ndarray | None  # how often the learner has seen each action near this state
    step: int  # decisions made before this one
    seed: int  # the same for the agent's whole life


# Returns the index of a legal action, or None to take the best one.
Exploration = Callable[[Situation, "np.random.Generator"], int | None]
Schedule = float | Mapping[int, float] | Callable[[int], float]


def top(scores: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """Return which of the legal actions have the highest score."""
    scores = np.where(legal, scores, -np.inf)
    return scores == scores[scores.argmax()]


def best_action(scores: np.ndarray, legal: np.ndarray, rng: "np.random.Generator | None") -> int:
    """Return the legal action with the highest score. With `rng`, ties break at random."""
    (best,) = top(scores, legal).nonzero()
    return int(best[0] if rng is None or len(best) == 1 else rng.choice(best))


def at_random(situation: Situation, rng: "np.random.Generator") -> int:
    """Always explore, uniformly among the legal actions."""
    return int(rng.choice(np.flatnonzero(situation.legal)))


class EpsilonGreedy:
    """Take a random legal action with chance epsilon.

    Args:
        epsilon: A number; a mapping from the step at which each value begins, such as
            `{0: 0.7, 2500: 0.5}`; or a function of the step.
        hold: The most steps for which one random action is kept, since some things are only found
            by persisting (Dabney et al., 2021). The share of random steps is still epsilon.
        curious: Also take the least tried action, with chance 1 / (1 + its tries squared).
    """

    def __init__(self, epsilon: Schedule, *, hold: int = 1, curious: bool = False) -> None:
        self.hold, self.curious = count("hold", hold, 1024), curious
        self.epsilon = epsilon if callable(epsilon) else _stairs(epsilon)

    def chances(self, situation: Situation) -> tuple[np.ndarray, float]:
        """Return the chance of exploring with each action, and that of leaving it to the best."""
        legal, rest = situation.legal, 1.0
        chances = np.zeros(len(legal))
        if self.curious and situation.tries is not None:
            least = top(-situation.tries, legal)
            curiosity = 1 / (1 + float(situation.tries[least][0]) ** 2)
            chances, rest = curiosity * least / least.sum(), 1 - curiosity
        epsilon = min(max(self.epsilon(situation.step), 0.0), 1.0)
        return chances + rest * epsilon * legal / legal.sum(), rest * (1 - epsilon)

    def __call__(self, situation: Situation, rng: "np.random.Generator") -> int | None:
        if self.curious and situation.tries is not None:
            least = best_action(-situation.tries, situation.legal, rng)
            if rng.random() * (1 + float(situation.tries[least]) ** 2) < 1:
                return least
        if self.hold > 1:
            # Steps of one stretch share their draws, so a restart has nothing to remember.
            block, offset = divmod(situation.step, self.hold)
            chance, which = _shared_draws(situation.seed, block, self.hold)[offset]
        else:
            chance, which = rng.random(2)
        if chance >= self.epsilon(situation.step):
            return None
        legal = np.flatnonzero(situation.legal)
        return int(legal[int(which * len(legal))])


def probability_of(
    action: int, exploration: Exploration, situation: Situation, wander: float
) -> float:
    """Return the chance that an action had, or 0 under an app's own function, which cannot tell.

    `wander` is the chance that a random action was taken before `exploration` was asked.
    """
    uniform = 1 / int(situation.legal.sum())
    if exploration is at_random:
        return uniform
    if type(exploration) is not EpsilonGreedy:
        return 0.0
    chances, rest = exploration.chances(situation)
    best = top(situation.values, situation.legal)
    own = float(chances[action] + rest * best[action] / best.sum())
    return wander * uniform + (1 - wander) * own


def near(
    centres: np.ndarray,
    shares: Sequence[float],
    legal: np.ndarray,
    spread: float,
    epsilon: float,
    rng: "np.random.Generator",
) -> tuple[np.ndarray, float, bool]:
    """Return numbers near one of [C, K] `centres`, or with chance `epsilon` anywhere in `legal`.

    Also return their density, and whether they are from anywhere. The noise is normal, `spread` is
    a share of each range, and the ends reflect it. A choice that has no density gives 0.
    """
    free = legal[1] > legal[0]
    if not free.any():
        return legal[0], 0.0, False
    width = np.where(free, legal[1] - legal[0], 1)
    centres, anywhere = (centres - legal[0]) / width, bool(rng.random() < epsilon)
    centre = centres[0 if rng.random() < shares[0] else -1]
    place = rng.random(len(free)) if anywhere else centre + spread * rng.standard_normal(len(free))
    place = (1 - np.abs(1 - place % 2)) * free
    density = epsilon * anywhere
    if spread:
        images = (place * MIRRORS[0] + MIRRORS[1] - centres) / spread
        heights = np.exp(-0.5 * images**2).sum(axis=0) / (spread * math.tau**0.5)
        density = epsilon + (1 - epsilon) * heights[:, free].prod(axis=1) @ shares
    return legal[0] + place * width, float(min(density / width.prod(), 1e30)), anywhere


def from_nothing() -> EpsilonGreedy:
    """Return the default: explore where the learner has seen little, and seldom elsewhere."""
    return EpsilonGreedy(
        lambda step: max(FLOOR, OPENING / (step + OPENING)), hold=HOLD, curious=True
    )


def from_a_start() -> EpsilonGreedy:
    """Return the default for an agent that was trained or taught before it took over."""
    return EpsilonGreedy(FLOOR)


@lru_cache(maxsize=16)
def _shared_draws(seed: int, block: int, hold: int) -> list[list[float]]:
    """Return two draws for each step of a block, alike over stretches of 1, 2, 4... steps."""
    rng = np.random.default_rng([seed, block, hold])
    stretches = np.arange(hold) >> int(rng.random() * hold.bit_length())
    return rng.random((hold, 2))[stretches].tolist()


def _stairs(epsilon: float | Mapping[int, float]) -> Callable[[int], float]:
    stairs = epsilon if isinstance(epsilon, Mapping) else {0: epsilon}
    if 0 not in stairs:
        raise PocketError(f"The epsilon schedule {epsilon} has no value for step 0.")
    steps = sorted(number("A step of the epsilon schedule", step, 0) for step in stairs)
    values = [number("epsilon", stairs[step], 0, 1) for step in sorted(stairs)]
    return lambda step: values[bisect.bisect_right(steps, step) - 1]
