"""A `VectorEnv` that a user's function made whole, held to what `BatchedEnv` expects."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from pocketrl.base.errors import PocketError
from pocketrl.envs.conventions import MASK_KEYS, figures_of, flat_mask, one_reward, stacked_masks
from pocketrl.envs.usage import Usage

NEVER_RESETS = (
    "The vector environment does not reset its copies by itself. Make it with "
    "autoreset_mode=AutoresetMode.SAME_STEP, or pass a function that makes one Env."
)
CANNOT_RESET_SOME = (
    "The search needs a vector environment whose reset takes a list of seeds and a reset_mask. "
    "Pass a function that makes one Env instead."
)


class GivenBatch(VectorWrapper):
    """`remake` makes it anew from a seed, for one like EnvPool that ignores a seed in `reset`."""

    def __init__(
        self, env: VectorEnv, usage: Usage, remake: Callable[[int], VectorEnv] | None = None
    ) -> None:
        super().__init__(env)
        self._usage, self._remake = usage, remake
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode == AutoresetMode.DISABLED:
            raise PocketError(NEVER_RESETS)
        self._were_done = np.zeros(env.num_envs, bool)
        ask = getattr(env.unwrapped, "call", None)
        self._copies_have_masks = bool(ask and all(ask("has_wrapper_attr", "action_masks")))

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            return self._reset_some(seed, options["reset_mask"])
        if isinstance(seed, list):
            raise PocketError(
                "A vector environment takes one seed, so its copies cannot meet the same episodes. "
                "Leave out `group`, or pass a function that makes one Env."
            )
        self._were_done[:] = False
        with self._usage:
            if self._remake and seed is not None:
                self.env.close()
                self.env, seed = self._remake(seed), None
            result = self.env.reset() if seed is None else self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise PocketError("The vector environment's reset must return (observations, info).")
        return result[0], self._with_masks(result[1], ask=True)

    def _reset_some(self, seeds: list[int | None], mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
        self._were_done &= ~mask
        try:
            with self._usage:
                observations, info = self.env.reset(seed=seeds, options={"reset_mask": mask})  # type: ignore[arg-type]
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise PocketError(f"{CANNOT_RESET_SOME} ({error})") from error
        return observations, self._with_masks(info, ask=True)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._usage.steps += self.num_envs
        with self._usage:
            result = self.env.step(actions)
        if len(result) != 5:
            raise PocketError(
                "The vector environment's step must return (observations, rewards, terminated, "
                "truncated, info). Old Gym's `done` is now the third and the fourth."
            )
        observations, rewards, *flags, info = result
        terminated, truncated = (np.asarray(each, bool).reshape(-1) for each in flags)
        if not (isinstance(rewards, np.ndarray) and rewards.ndim == 1 and rewards.dtype != object):
            rewards = np.array([one_reward(reward) for reward in rewards])
        done, info = terminated | truncated, self._with_masks(info, ask=True)
        if self._mode == AutoresetMode.NEXT_STEP and (done & self._were_done).any():
            raise PocketError(
                f"{NEVER_RESETS} If it resets them within the step that ends an episode, say so in "
                'its metadata["autoreset_mode"].'
            )
        self._were_done = done
        if done.any():
            if self._mode == AutoresetMode.SAME_STEP and "final_obs" not in info:
                raise PocketError('With same-step resets, info must hold "final_obs".')
            final = self._with_masks(info.get("final_info", info), ask=False)
            figures = [figures_of(_row(final, i)) for i in np.flatnonzero(done).tolist()]
            info["final_info"] = {**final, "figures": figures}
        return observations, rewards, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        with self._usage.in_setup(self.num_envs):
            self.env.close(**kwargs)

    def _with_masks(self, info: dict[str, Any], *, ask: bool) -> dict[str, Any]:
        key = next((key for key in MASK_KEYS if key in info), "")
        masks, given = info.get(key), info.get(f"_{key}", True)
        if masks is None and ask and self._copies_have_masks:
            masks = self.env.unwrapped.call("action_masks")  # type: ignore[attr-defined]
        elif masks is None and ask and (own := getattr(self.env.unwrapped, "action_masks", None)):
            masks = own()
        if masks is None:
            return dict(info)
        if not isinstance(masks, np.ndarray) or masks.dtype == object:
            masks = stacked_masks([None if mask is None else flat_mask(mask) for mask in masks])
        rest = {name: value for name, value in info.items() if name not in MASK_KEYS}
        if masks is None:
            return rest
        return {**rest, "action_mask": masks.reshape(len(masks), -1), "_action_mask": given}


def _row(info: dict[Any, Any], i: int) -> dict[Any, Any]:
    """Return what one copy put into a vector environment's `info`."""
    row = {}
    for key, values in info.items():
        given = np.ravel(info.get(f"_{key}", True))
        if str(key).startswith("_") or not given[min(i, len(given) - 1)]:
            continue
        if isinstance(values, dict):
            row[key] = _row(values, i)
        elif isinstance(values, np.ndarray) and values.ndim == 1 and i < len(values):
            row[key] = values[i]
    return row
