"""How an agent chooses: by its apprentice's rule, by exploring, or by what it knows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError
from pocketrl.device.acting import Acting
from pocketrl.device.actions import Named
from pocketrl.device.callbacks import call
from pocketrl.device.journal import Observation
from pocketrl.device.sensor import State
from pocketrl.device.store import Progress
from pocketrl.learning import exploration as explore
from pocketrl.learning.exploration import EpsilonGreedy, Exploration, Schedule, Situation
from pocketrl.learning.learner import Choice


class BehaviourPolicy:
    def __init__(
        self,
        actions: Named,
        epsilon: Schedule | None,
        exploration: Exploration | str | None,
        apprentice: Callable[..., Any] | None,
        apprentice_steps: int,
    ) -> None:
        if epsilon is not None and exploration is not None:
            raise PocketError("Pass epsilon or exploration, not both.")
        if exploration not in (None, "random") and not callable(exploration):
            raise PocketError(f"exploration must be 'random' or a function, not {exploration!r}.")
        self._actions, self._continuous = actions, actions.space.kind == "continuous"
        chosen: Any = explore.at_random if exploration == "random" else exploration
        if self._continuous and not isinstance(chosen, EpsilonGreedy | None):
            if chosen is not explore.at_random:
                raise PocketError("An exploration function picks an index, which a Range lacks.")
            chosen = EpsilonGreedy(1.0)
        self._chosen: Exploration | None = chosen if epsilon is None else EpsilonGreedy(epsilon)
        self._defaults = explore.from_nothing(), explore.from_a_start()
        self._rule, self._lessons = apprentice, count("apprentice_steps", apprentice_steps, 10**9)

    def choose(
        self,
        acting: Acting,
        progress: Progress,
        seen: Observation,
        state: State,
        *,
        seed: int,
        learning: bool,
        wander: float = 0.0,
    ) -> Choice:
        """Return an action and what chose it. `wander` is a further chance of a random one."""
        certain = float(not self._continuous)
        if self._rule and progress.trained < self._lessons and not acting.learner.fixed:
            ids = [seen.offer.ids] if seen.offer else []
            said = call("The apprentice's rule", self._rule, state, *ids)
            action = self._actions.parse(said, seen.offer)
            if self._continuous:
                action = np.clip(action, *seen.legal)
            if self._actions.permits(seen.legal, action):
                return Choice(action, certain, "rule")
            learning = False  # an apprentice does not explore
        if not learning:
            return Choice(acting.best(seen.readings, seen.legal), certain, "best")
        rng = np.random.default_rng([seed, progress.decisions, 0, 1])
        if not (self._chosen or wander) and (
            choice := acting.choose(seen.readings, seen.legal, progress.decisions, rng)
        ):
            return choice
        if self._continuous:
            return self._amounts(acting, seen, progress.decisions, wander, rng)
        values, tries = acting.judge(seen.readings)
        step = progress.decisions + (0 if self._chosen else acting.head_start)
        situation = Situation(values, seen.legal, tries, step, seed)
        exploration = self._exploration(acting)
        if wander and rng.random() < wander:
            other = explore.at_random(situation, rng)
        else:
            other = call("exploration", exploration, situation, rng)
        if other is not None and other not in np.flatnonzero(seen.legal):
            raise PocketError(f"exploration gave {other!r}, which is not a legal action's index.")
        index = explore.best_action(values, seen.legal, rng) if other is None else int(other)
        chance = explore.probability_of(index, exploration, situation, wander)
        return Choice(index, chance, "best" if other is None else "explored")

    def _amounts(
        self,
        acting: Acting,
        seen: Observation,
        step: int,
        wander: float,
        rng: "np.random.Generator",
    ) -> Choice:
        best = np.asarray(acting.best(seen.readings, seen.legal))
        epsilon = wander + (1 - wander) * self._epsilon(acting, step)
        spread = 0.0 if self._chosen else explore.LEAST_SPREAD
        amounts, density, anywhere = explore.near(best[None], [1], seen.legal, spread, epsilon, rng)
        return Choice(amounts, density, "explored" if anywhere else "best")

    def epsilon(self, acting: Acting, progress: Progress) -> float:
        """Return the chance of a random action, as far as the exploration tells it."""
        return self._epsilon(acting, progress.decisions)

    def _epsilon(self, acting: Acting, step: int) -> float:
        exploration = self._exploration(acting)
        if isinstance(exploration, EpsilonGreedy):
            return exploration.epsilon(step)
        return 1.0 if exploration is explore.at_random else explore.FLOOR

    def _exploration(self, acting: Acting) -> Exploration:
        return self._chosen or self._defaults[acting.trained or bool(self._rule)]
