"""The app's part of an agent: its actions, rewards and limits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError, unknown
from pocketrl.device.sensor import State

Reward = Callable[[State, str, State], float]

MAX_ACTIONS = 1024
MAX_REWARD = 1e12


def reward_number(name: str, value: Any) -> float:
    return number(name, value, -MAX_REWARD, MAX_REWARD)


class AppCallbacks:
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

    def index(self, action: str) -> int:
        if action not in self.names:
            raise unknown("action", action, self.names)
        return self.names.index(action)

    def legal(
        self, state: State, allowed: Iterable[str] | None = None, deciding: bool = False
    ) -> np.ndarray:
        legal = np.ones(len(self.names), bool)
        always = call("allowed", self._allowed, state) if self._allowed else None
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
                label, call(label, function, state, self.names[action], next_state)
            )
        return total

    def ends(self, state: State) -> bool:
        return bool(self._episode_end and call("episode_end", self._episode_end, state))

    def carry_out(self, action: str) -> None:
        if function := self._functions.get(action):
            function()


def call(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise PocketError(f"{label} failed with {error!r}. Nothing was stored.") from error
