"""How an agent chooses: by its apprentice's rule, by exploring, or by what it knows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError
from pocketrl.device.callbacks import AppCallbacks, call
from pocketrl.device.journal import Observation
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.sensor import State
from pocketrl.device.store import Progress
from pocketrl.learning import exploration as explore
from pocketrl.learning.exploration import EpsilonGreedy, Exploration, Schedule, Situation


class BehaviourPolicy:
    def __init__(
        self,
        app: AppCallbacks,
        epsilon: Schedule | None,
        exploration: Exploration | str | None,
        apprentice: Callable[[State], str] | None,
        apprentice_steps: int,
    ) -> None:
        if epsilon is not None and exploration is not None:
            raise PocketError("Pass epsilon or exploration, not both.")
        if exploration not in (None, "random") and not callable(exploration):
            raise PocketError(f"exploration must be 'random' or a function, not {exploration!r}.")
        self._app = app
        chosen: Any = explore.at_random if exploration == "random" else exploration
        self._chosen: Exploration | None = chosen if epsilon is None else EpsilonGreedy(epsilon)
        self._defaults = explore.from_nothing(), explore.from_a_start()
        self._rule, self._lessons = apprentice, count("apprentice_steps", apprentice_steps, 10**9)

    def choose(
        self,
        learner_state: LearnerState,
        progress: Progress,
        seen: Observation,
        state: State,
        *,
        learning: bool,
        wander: float = 0.0,
    ) -> tuple[int, str]:
        """Return an action and what chose it. `wander` is a further chance of a random one."""
        if self._rule and progress.trained < self._lessons and not learner_state.fixed:
            action = self._app.index(call("The apprentice's rule", self._rule, state))
            if seen.legal[action]:
                return action, "rule"
            learning = False  # an apprentice does not explore
        values, tries = learner_state.judge(seen.numbers)
        if not learning:
            return explore.best_action(values, seen.legal, None), "best"
        rng = np.random.default_rng([learner_state.seed, progress.decisions, 0, 1])
        situation = Situation(values, seen.legal, tries, progress.decisions, learner_state.seed)
        if wander and rng.random() < wander:
            return explore.at_random(situation, rng), "explored"
        other = call("exploration", self._exploration(learner_state), situation, rng)
        if other is None:
            return explore.best_action(values, seen.legal, rng), "best"
        if other not in np.flatnonzero(seen.legal):
            raise PocketError(f"exploration gave {other!r}, which is not a legal action's index.")
        return int(other), "explored"

    def epsilon(self, learner_state: LearnerState, progress: Progress) -> float:
        """Return the chance of a random action, as far as the exploration tells it."""
        exploration = self._exploration(learner_state)
        if isinstance(exploration, EpsilonGreedy):
            return exploration.epsilon(progress.decisions)
        return 1.0 if exploration is explore.at_random else explore.FLOOR

    def _exploration(self, learner_state: LearnerState) -> Exploration:
        return self._chosen or self._defaults[bool(learner_state.origin or self._rule)]
