"""The app's part of an agent: its actions, rewards and limits, and how a choice is made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.device.brain import Brain
from pocketrl.device.journal import Observation
from pocketrl.device.sensor import State
from pocketrl.device.store import Progress
from pocketrl.learning import exploration as explore
from pocketrl.learning.exploration import EpsilonGreedy, Exploration, Schedule, Situation
from pocketrl.policy import PocketError
from pocketrl.policy.checks import count, number
from pocketrl.policy.errors import unknown

Reward = Callable[[State, str, State], float]

MAX_ACTIONS = 1024
MAX_REWARD = 1e12


def reward_number(name: str, value: Any) -> float:
    return number(name, value, -MAX_REWARD, MAX_REWARD)


class Conduct:
    """Calls the app's functions, and names the one at fault when they go wrong."""

    def __init__(
        self,
        actions: Sequence[str] | Mapping[str, Callable[[], Any] | None],
        rewards: Reward | Sequence[Reward],
        episode_end: Callable[[State], bool] | None,
        allowed: Callable[[State], Iterable[str]] | None,
    ) -> None:
        names = tuple(actions) if isinstance(actions, list | tuple | Mapping) else ()
        named = all(isinstance(name, str) for name in names)
        if not named or not 2 <= len(set(names)) == len(names) <= MAX_ACTIONS:
            raise PocketError(
                f"actions must be 2 to {MAX_ACTIONS} different names, or a mapping from such names "
                f"to functions, not {actions!r}."
            )
        self.names = names
        self._functions = dict(actions) if isinstance(actions, Mapping) else {}
        self.rewards = list(rewards) if isinstance(rewards, Sequence) else [rewards]
        self._episode_end, self._allowed = episode_end, allowed
        for function in (*self._functions.values(), *self.rewards, episode_end, allowed):
            if function is not None and not callable(function):
                raise PocketError(
                    f"Actions, rewards, episode_end and allowed are functions, but {function!r} is "
                    "not one. Pass the function itself, without calling it."
                )

    def choose_by(
        self,
        epsilon: Schedule | None,
        exploration: Exploration | str | None,
        apprentice: Callable[[State], str] | None,
        apprentice_steps: int,
    ) -> None:
        if epsilon is not None and exploration is not None:
            raise PocketError("Pass epsilon or exploration, not both.")
        if exploration not in (None, "random") and not callable(exploration):
            raise PocketError(f"exploration must be 'random' or a function, not {exploration!r}.")
        chosen: Any = explore.at_random if exploration == "random" else exploration
        self._chosen: Exploration | None = chosen if epsilon is None else EpsilonGreedy(epsilon)
        self._defaults = explore.from_nothing(), explore.from_a_start()
        self._rule, self._lessons = apprentice, count("apprentice_steps", apprentice_steps, 10**9)

    def index(self, action: str) -> int:
        if action not in self.names:
            raise unknown("action", action, self.names)
        return self.names.index(action)

    def legal(
        self, state: State, allowed: Iterable[str] | None = None, deciding: bool = False
    ) -> np.ndarray:
        legal = np.ones(len(self.names), bool)
        always = _call("allowed", self._allowed, state) if self._allowed else None
        for names in (always, allowed):
            if names is not None:
                only = np.zeros_like(legal)
                only[[self.index(n) for n in ([names] if isinstance(names, str) else names)]] = True
                legal &= only
        if legal.any():
            return legal
        if deciding:
            raise PocketError(f"No action is allowed in {state}. Allow at least one.")
        return ~legal

    def earned(self, state: State, action: int, next_state: State) -> float | None:
        if not self.rewards:
            return None
        total = 0.0
        for function in self.rewards:
            label = f"Reward {getattr(function, '__name__', function)!r}"
            total += reward_number(
                label, _call(label, function, state, self.names[action], next_state)
            )
        return total

    def ends(self, state: State) -> bool:
        return bool(self._episode_end and _call("episode_end", self._episode_end, state))

    def carry_out(self, action: str) -> None:
        if function := self._functions.get(action):
            function()

    def choose(
        self,
        brain: Brain,
        progress: Progress,
        seen: Observation,
        state: State,
        *,
        learning: bool,
        wander: float = 0.0,
    ) -> tuple[int, str]:
        """Return an action and what chose it. `wander` is a further chance of a random one."""
        if self._rule and progress.trained < self._lessons and not brain.fixed:
            action = self.index(_call("The apprentice's rule", self._rule, state))
            if seen.legal[action]:
                return action, "rule"
            learning = False  # an apprentice does not explore
        values, tries = brain.judge(seen.numbers)
        if not learning:
            return explore.best_action(values, seen.legal, None), "best"
        rng = np.random.default_rng([brain.seed, progress.decisions, 0, 1])
        situation = Situation(values, seen.legal, tries, progress.decisions, brain.seed)
        if wander and rng.random() < wander:
            return explore.at_random(situation, rng), "explored"
        other = _call("exploration", self._exploration(brain), situation, rng)
        if other is None:
            return explore.best_action(values, seen.legal, rng), "best"
        if other not in np.flatnonzero(seen.legal):
            raise PocketError(f"exploration gave {other!r}, which is not a legal action's index.")
        return int(other), "explored"

    def epsilon(self, brain: Brain, progress: Progress) -> float:
        """Return the chance of a random action, as far as the exploration tells it."""
        exploration = self._exploration(brain)
        if isinstance(exploration, EpsilonGreedy):
            return exploration.epsilon(progress.decisions)
        return 1.0 if exploration is explore.at_random else explore.FLOOR

    def _exploration(self, brain: Brain) -> Exploration:
        return self._chosen or self._defaults[bool(brain.origin or self._rule)]


def _call(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise PocketError(f"{label} failed with {error!r}. Nothing was stored.") from error
