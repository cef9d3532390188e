"""Many copies of an ordinary Gymnasium `Env` as one `VectorEnv`, here or in other processes.

Gymnasium's `SyncVectorEnv` spends longer merging `info` than a small environment takes to step,
and cannot leave a finished copy alone, which evaluation needs.
"""

import os
import signal
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from pocketrl.base.errors import PocketError
from pocketrl.envs.conventions import figures_of, flat_mask, one_reward, stacked_masks
from pocketrl.envs.global_random import GlobalRandom
from pocketrl.envs.usage import Usage

# One copy's observation, reward, terminated, truncated and mask, and, if its episode has just
# ended, the last observation, mask and figures.
Outcome = tuple[Any, float, bool, bool, Any, tuple[Any, Any, dict[str, float]] | None]


@dataclass(frozen=True)
class Recipe:
    """How each process makes and runs its copies."""

    make: Callable[[], gymnasium.Env]
    restart: bool
    seed: int = 0
    draws_globally: bool = False  # then each copy has `np.random` and `random` to itself


class Share(gymnasium.Env):
    """The copies that one process steps. It is an `Env` so that `AsyncVectorEnv` can host it."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, recipe: Recipe, copies: range) -> None:
        self.recipe, self.mine = recipe, slice(copies.start, copies.stop)
        self.generators = [self._generator(recipe.seed + copy) for copy in copies]
        self.envs = [self._with_own(i, recipe.make) for i in range(len(copies))]
        if len({id(env.unwrapped) for env in self.envs}) < len(copies):
            raise PocketError("The function must make a new environment each time it is called.")
        self.idle: list[Outcome | None] = [None] * len(copies)
        self.shown: list[tuple[Any, Any]] = [(None, None)] * len(copies)  # observations and masks
        # sb3-contrib's convention, for environments that do not put the mask in `info`.
        self.has_masks = [env.has_wrapper_attr("action_masks") for env in self.envs]

    def begin(self, seeds: Mapping[int, int | None]) -> list[Outcome]:
        """Reset the copies that `seeds` names."""
        for i in range(len(self.envs)):
            if self.mine.start + i not in seeds:
                continue
            seed, self.idle[i] = seeds[self.mine.start + i], None
            self.generators[i] = self.generators[i] if seed is None else self._generator(seed)
            observation, info = self._with_own(i, partial(self.envs[i].reset, seed=seed))
            self.shown[i] = observation, self._mask(i, info)
        return [(observation, 0.0, False, False, mask, None) for observation, mask in self.shown]

    def advance(self, actions: Sequence[Any]) -> list[Outcome]:
        pairs = enumerate(actions[self.mine])
        if self.recipe.draws_globally:
            return [self.idle[i] or self._with_own(i, partial(self._step, i, a)) for i, a in pairs]
        return [self.idle[i] or self._step(i, action) for i, action in pairs]

    def attempt(self, method: str, argument: Any) -> list[Outcome] | Exception:
        """Hand back a worker's error, since Gymnasium fails to log one that holds a `%`."""
        try:
            return getattr(self, method)(argument)
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            return error

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _generator(self, seed: int) -> GlobalRandom | None:
        return GlobalRandom(seed) if self.recipe.draws_globally else None

    def _with_own(self, i: int, call: Callable[[], Any]) -> Any:
        if (generator := self.generators[i]) is None:
            return call()
        with generator:
            return call()

    def _step(self, i: int, action: Any) -> Outcome:
        env = self.envs[i]
        observation, reward, terminated, truncated, info = env.step(action)
        mask, final = self._mask(i, info), None
        if terminated or truncated:
            final = deepcopy(observation), mask, figures_of(info)  # `reset` may reuse its arrays
            if self.recipe.restart:
                observation, info = env.reset()
                mask = self._mask(i, info)
            else:
                self.idle[i] = (observation, 0.0, False, False, mask, None)
        reward = reward if isinstance(reward, float) else one_reward(reward)
        self.shown[i] = observation, mask
        return observation, reward, bool(terminated), bool(truncated), mask, final

    def _mask(self, i: int, info: dict[str, Any]) -> np.ndarray | None:
        mask = info.get("action_mask", info.get("action_masks")) if info else None
        if mask is None and self.has_masks[i]:
            mask = self.envs[i].get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        return None if mask is None else flat_mask(mask)


def _worker_share(recipe: Recipe, copies: range, parent: int) -> Share:
    if os.getpid() == parent:  # `AsyncVectorEnv` makes one here, only to read its spaces
        return Share(recipe, range(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle
    GlobalRandom(recipe.seed + copies.start).__enter__()  # for draws too rare to have been noticed
    return Share(recipe, copies)


class Copies(VectorEnv):
    """`count` environments, shared out between this process and `processes - 1` others.

    `final_info` has `figures`: the numbers in each ended episode's last `info`.
    """

    def __init__(self, recipe: Recipe, count: int, usage: Usage, processes: int = 1) -> None:
        edges = [-(-count * k // processes) for k in range(processes + 1)]
        shares = [range(*edges[k : k + 2]) for k in range(processes)]
        self.workers: AsyncVectorEnv | None = None
        self.local, self._usage = Share(recipe, shares[0]), usage
        if processes > 1:
            import loky  # noqa: F401  (adds a start method that does not rerun the user's script)

            makers = [partial(_worker_share, recipe, share, os.getpid()) for share in shares[1:]]
            self.workers = AsyncVectorEnv(makers, shared_memory=False, context="loky")
        mode = AutoresetMode.SAME_STEP if recipe.restart else AutoresetMode.DISABLED
        self.num_envs = self._running = count
        self.metadata = {"autoreset_mode": mode}
        self.single_observation_space = self.local.envs[0].observation_space
        self.single_action_space = self.local.envs[0].action_space
        self._plain_actions = isinstance(self.single_action_space, gymnasium.spaces.Discrete)
        self._is_answered = True

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. Copy `i` gets `seed + i`, or `seed[i]` from a list.

        With a `reset_mask` among the options, the other copies carry on.
        """
        seed = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed
        self._running = self.num_envs  # a mask is given only where copies restart
        seeds = dict(enumerate(seed or [None] * self.num_envs))
        if options:
            seeds = {copy: seeds[copy] for copy in np.flatnonzero(options["reset_mask"]).tolist()}
        observations, *_, info = self._call("begin", seeds)
        return observations, info

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        self._usage.steps += self._running
        if self._plain_actions:
            return self._call("advance", actions.tolist())
        return self._call("advance", [actions[i, ...] for i in range(self.num_envs)])

    def close_extras(self, **kwargs: Any) -> None:
        self.closed = True  # a close that hung is not tried again
        with self._usage.in_setup(self.num_envs):
            try:
                self.local.close()
            finally:
                if self.workers:
                    with warnings.catch_warnings(action="ignore"):  # of an unanswered call
                        self.workers.close(timeout=5, terminate=not self._is_answered)

    def _call(self, method: str, argument: Any) -> Any:
        with self._usage:
            self._is_answered = False
            if self.workers:
                self.workers.call_async("attempt", method, argument)
            outcomes = getattr(self.local, method)(argument)
            for share in self.workers.call_wait() if self.workers else ():
                if isinstance(share, Exception):
                    raise share
                outcomes += share
            self._is_answered = True
        observations, rewards, terminated, truncated, masks, finals = zip(*outcomes, strict=True)
        info = self._masks(masks)
        if any(finals):
            final_info = self._masks([last[1] if last else None for last in finals])
            figures: list[dict[str, float]] = [last[2] if last else {} for last in finals]
            final_info["figures"] = figures
            if any("is_success" in each for each in figures):
                final_info["is_success"] = np.array(
                    [each.get("is_success", 0) for each in figures], bool
                )
            info.update(final_obs=[last and last[0] for last in finals], final_info=final_info)
            self._running -= 0 if self.local.recipe.restart else sum(map(bool, finals))
        flags = np.array(terminated), np.array(truncated)
        return self._stack(observations), np.array(rewards), *flags, info

    def _stack(self, observations: Sequence[Any]) -> Any:
        space = self.single_observation_space
        try:
            if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
                return _stacked(space, observations)
            return np.array(observations)
        except (LookupError, TypeError, ValueError) as error:
            raise PocketError(
                f"The observations do not fit their space, {space!s:.200}: {error!r:.200}"
            ) from error

    @staticmethod
    def _masks(masks: Sequence[np.ndarray | None]) -> dict[str, Any]:
        stacked = stacked_masks(masks)
        return {} if stacked is None else {"action_mask": stacked}


def _stacked(space: gymnasium.Space, parts: Sequence[Any]) -> Any:
    """Join the copies' observations. Unlike Gymnasium's `concatenate`, it casts no value."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _stacked(own, [part[key] for part in parts]) for key, own in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_stacked(own, [part[k] for part in parts]) for k, own in enumerate(space))
    return np.array(parts)
