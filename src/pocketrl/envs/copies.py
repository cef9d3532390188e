"""Many copies of an ordinary Gymnasium `Env` as one `VectorEnv`, here or in other processes.

Gymnasium's `SyncVectorEnv` spends longer merging `info` than a small environment takes to step,
and cannot leave a finished copy alone, which evaluation needs.
"""

import os
import signal
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from pocketrl.base.errors import PocketError

Factory = Callable[[], gymnasium.Env]
# One copy's observation, reward, terminated, truncated and mask, and, if its episode has just
# ended, the last observation, mask and info.
Outcome = tuple[Any, Any, bool, bool, Any, tuple[Any, Any, dict[str, Any]] | None]


class Share(gymnasium.Env):
    """The copies that one process steps. It is an `Env` so that `AsyncVectorEnv` can host it."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, make: Factory, copies: range, restart: bool) -> None:
        self.envs = [make() for _ in copies]
        if len({id(env.unwrapped) for env in self.envs}) < len(copies):
            raise PocketError("The function must make a new environment each time it is called.")
        self.mine, self.restart = slice(copies.start, copies.stop), restart
        self.idle: list[Outcome | None] = []
        # sb3-contrib's convention, for environments that do not put the mask in `info`.
        self.maskers = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in self.envs
        ]

    def begin(self, seeds: Sequence[int | None]) -> list[Outcome]:
        self.idle = [None] * len(self.envs)
        starts = [env.reset(seed=s) for env, s in zip(self.envs, seeds[self.mine], strict=True)]
        return [
            (observation, 0.0, False, False, self._mask(i, info), None)
            for i, (observation, info) in enumerate(starts)
        ]

    def advance(self, actions: Sequence[Any]) -> list[Outcome]:
        outcomes = []
        for i, action in enumerate(actions[self.mine]):
            outcome = self.idle[i]
            if outcome is None:
                env = self.envs[i]
                observation, reward, terminated, truncated, info = env.step(action)
                mask, final = self._mask(i, info), None
                if terminated or truncated:
                    final = self._kept(observation, mask, info)
                    if self.restart:
                        observation, info = env.reset()
                        mask = self._mask(i, info)
                    else:
                        self.idle[i] = (observation, 0.0, False, False, mask, None)
                outcome = (observation, reward, terminated, truncated, mask, final)
            outcomes.append(outcome)
        return outcomes

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _mask(self, i: int, info: dict[str, Any]) -> Any:
        mask = info.get("action_mask")
        if mask is None and (masker := self.maskers[i]):
            mask = masker()
        return np.concatenate(mask) if isinstance(mask, tuple) else mask

    @staticmethod
    def _kept(observation: Any, mask: Any, info: dict[str, Any]) -> tuple[Any, Any, dict]:
        """Copy an episode's last results, since `reset` may reuse their arrays."""
        success = {"is_success": info["is_success"]} if "is_success" in info else {}
        return deepcopy(observation), deepcopy(mask), success


def _worker_share(make: Factory, copies: range, restart: bool, parent: int) -> Share:
    if os.getpid() == parent:  # `AsyncVectorEnv` makes one here, only to read its spaces
        return Share(make, range(0), restart)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle
    return Share(make, copies, restart)


class Copies(VectorEnv):
    """`count` environments, shared out between this process and `processes - 1` others."""

    def __init__(self, make: Factory, count: int, mode: AutoresetMode, processes: int = 1) -> None:
        restart = mode == AutoresetMode.SAME_STEP
        edges = [-(-count * k // processes) for k in range(processes + 1)]
        shares = [range(*edges[k : k + 2]) for k in range(processes)]
        self.workers: AsyncVectorEnv | None = None
        self.local = Share(make, shares[0], restart)
        if processes > 1:
            import loky  # noqa: F401  (adds a start method that does not rerun the user's script)

            makers = [partial(_worker_share, make, s, restart, os.getpid()) for s in shares[1:]]
            self.workers = AsyncVectorEnv(makers, shared_memory=False, context="loky")
        self.num_envs, self.metadata = count, {"autoreset_mode": mode}
        self.single_observation_space = self.local.envs[0].observation_space
        self.single_action_space = self.local.envs[0].action_space
        self._plain_actions = isinstance(self.single_action_space, gymnasium.spaces.Discrete)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. Copy `i` gets `seed + i`, or `seed[i]` from a list."""
        seed = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed
        observations, *_, info = self._call("begin", seed or [None] * self.num_envs)
        return observations, info

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        return self._call("advance", actions.tolist() if self._plain_actions else actions)

    def close_extras(self, **kwargs: Any) -> None:
        self.local.close()
        if self.workers:
            self.workers.close(timeout=5)

    def _call(self, method: str, argument: Any) -> Any:
        if self.workers:
            self.workers.call_async(method, argument)
        try:
            outcomes = getattr(self.local, method)(argument)
        finally:
            others = self.workers.call_wait() if self.workers else ()
        for share in others:
            outcomes += share
        observations, rewards, terminated, truncated, masks, finals = zip(*outcomes, strict=True)
        info = self._masks(masks)
        if any(finals):
            final_info = self._masks([last[1] if last else None for last in finals])
            if any(last and last[2] for last in finals):
                wins = [bool(last and last[2].get("is_success")) for last in finals]
                final_info["is_success"] = np.array(wins)
            info.update(final_obs=[last and last[0] for last in finals], final_info=final_info)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return self._stack(observations), np.array(rewards, float).reshape(-1), *flags, info

    def _stack(self, observations: Sequence[Any]) -> Any:
        space = self.single_observation_space
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            empty: Any = create_empty_array(space, self.num_envs)
            return concatenate(space, observations, empty)
        return np.array(observations)

    @staticmethod
    def _masks(masks: Sequence[Any]) -> dict[str, Any]:
        some = next((mask for mask in masks if mask is not None), None)
        if some is None:
            return {}
        everything = np.ones(np.shape(some), bool)
        return {"action_mask": np.array([everything if m is None else m for m in masks], bool)}
