"""One copy of a world as a Gymnasium `Env`, for tools such as Stable-Baselines3."""

import math
import operator
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from pocketrl.base.errors import PocketError
from pocketrl.worlds import loop
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.contract import World
from pocketrl.worlds.vector import render_metadata


class WorldEnv(gymnasium.Env):
    """One copy of a world, stepped on the calling thread. `options` are those of `Batch`."""

    def __init__(self, world: World, *, render_mode: str | None = None, **options: Any) -> None:
        self.batch = Batch(world, 1, loop.DISABLED, **options)
        self.world, self.interface, self.render_mode = world, self.batch.interface, render_mode
        self.metadata = render_metadata(world, render_mode)
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space
        self._actions, self._is_continuous = world.action_count, world.is_continuous
        self._over = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.reset([seed])
        self._over = False
        return self._seen()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        batch, out = self.batch, self.batch.out
        if self._is_continuous:
            batch.controls[0] = self._numbers(action)
        else:
            batch.actions[0] = self._index(action)
        if self._over:
            raise ResetNeeded("The episode has ended. Call reset() before the next step.")
        self._over = bool(batch.run(loop.STEP))
        observation, info = self._seen()
        if not self._over:
            return observation, out.rewards.item(), False, False, info
        terminated, truncated, _, won = out.flags[:, 0].tolist()
        if self.world.winnable:
            info["is_success"] = won
        names = (metric.name for metric in self.world.metrics)
        info.update(zip(names, out.metrics[0].tolist(), strict=True))
        return observation, out.rewards.item(), terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return the legal actions, under the name that sb3-contrib's MaskablePPO asks for."""
        return self.batch.out.masks[0] != 0 if self.world.legal else np.ones(self._actions, bool)

    def snapshot(self) -> np.ndarray:
        """Return the whole state, generators included, as bytes."""
        return self.batch.snapshot()[0]

    def restore(self, snapshot: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Go back to a snapshot, and return what `reset` would."""
        self.batch.restore(np.asarray(snapshot)[None])
        self._over = bool(self.batch.copies["over"][0])
        return self._seen()

    def render(self) -> Any:
        return self.batch.frame(0) if self.render_mode else None

    def _index(self, action: Any) -> int:
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._actions:
            raise PocketError(f"Action {action!r} is not a whole number in 0..{self._actions - 1}.")
        return index

    def _numbers(self, action: Any) -> np.ndarray:
        """An action of one part may also be a bare number."""
        with suppress(TypeError, ValueError):
            numbers = np.array(action, ndmin=1, copy=None)
            if numbers.shape == (self._actions,) and all(map(math.isfinite, numbers.tolist())):
                return numbers
        names = ", ".join(self.interface.actions.names)
        raise PocketError(f"Action {action!r} is not a finite number for each of: {names}.")

    def _seen(self) -> tuple[np.ndarray, dict[str, Any]]:
        info = {"action_mask": self.batch.out.masks[0].copy()} if self.world.legal else {}
        return self.batch.observations[0].copy(), info
