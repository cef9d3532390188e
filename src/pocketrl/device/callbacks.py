"""The app's part of an agent: its actions, rewards and limits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError
from pocketrl.device.actions import Named, Offer
from pocketrl.device.awaiting import finished
from pocketrl.device.sensor import State

Reward = Callable[[State, Any, State], float]

MAX_REWARD = 1e12


def reward_number(name: str, value: Any) -> float:
    return number(name, value, -MAX_REWARD, MAX_REWARD)


class AppCallbacks:
    """Calls the app's functions, and names the one at fault when they go wrong."""

    def __init__(
        self,
        actions: Named,
        rewards: Reward | Sequence[Reward],
        episode_end: Callable[[State], bool] | None,
        allowed: Callable[[State], Any] | None,
    ) -> None:
        self.actions = actions
        self.rewards = list(rewards) if isinstance(rewards, Sequence) else [rewards]
        self._episode_end, self._allowed = episode_end, allowed
        for function in (*actions.functions.values(), *self.rewards, episode_end, allowed):
            if function is not None and not callable(function):
                raise PocketError(
                    f"Actions, rewards, episode_end and allowed are functions, but {function!r} is "
                    "not one. Pass the function itself, without calling it."
                )

    def legal(
        self, state: State, allowed: Any = None, offer: Offer | None = None, deciding: bool = False
    ) -> np.ndarray:
        always = call("allowed", self._allowed, state, lazy=True) if self._allowed else None
        legal = self.actions.legal([each for each in (always, allowed) if each is not None], offer)
        if legal is None and not deciding:
            legal = self.actions.legal((), offer)
        if legal is None:
            raise PocketError(f"No action is allowed in {state}. Allow at least one.")
        return legal

    def earned(self, state: State, action: Any, next_state: State) -> float | None:
        if not self.rewards:
            return None
        total = 0.0
        for function in self.rewards:
            label = f"Reward {getattr(function, '__name__', function)!r}"
            total += reward_number(label, call(label, function, state, action, next_state))
        return total

    def ends(self, state: State) -> bool:
        return bool(self._episode_end and call("episode_end", self._episode_end, state))


def call(label: str, function: Callable[..., Any], *arguments: Any, lazy: bool = False) -> Any:
    try:
        return finished(function(*arguments), lazy=lazy)
    except Exception as error:
        raise PocketError(f"{label} failed with {error!r}. Nothing was stored.") from error
