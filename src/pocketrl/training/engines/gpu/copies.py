"""A world's copies in JAX's memory, where the world's own kernel steps them in place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from pocketrl.base.arrays import Array
from pocketrl.base.errors import PocketError
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.copies_view import compiled_batch
from pocketrl.envs.protocols import GpuBuffer, SupportsGpuArrays
from pocketrl.envs.rollout import CUT, ENDED, RUNNING, WON
from pocketrl.policy.history import first_frames, push_frames

MEMORY = ("copies", "states")
SHOWN = ("observations", "masks", "flags", "final_observations", "final_masks")


class Live(NamedTuple):
    """What a `BatchedEnv` and its copies hold between steps."""

    copies: Array
    states: Array
    observations: Array
    masks: Array  # bytes, with no columns where all actions are legal
    returns: Array


class Moved(NamedTuple):
    """One step of every copy. Arrays are [N, ...], and `last_*` count only where it stopped."""

    rewards: Array
    outcomes: Array
    last_observations: Array
    last_masks: Array
    sound: Array  # whether its readings and rewards were finite, and its mask had an action


class DeviceCopies:
    """Episodes begin, and checkpoints are made, in the CPU's `env`, so either device reads them."""

    def __init__(self, env: BatchedEnv) -> None:
        batch = compiled_batch(env)
        assert batch and isinstance(env.envs, SupportsGpuArrays)
        self.env, self.batch = env, batch
        shown = {name: getattr(batch.out, name) for name in SHOWN}
        shown["short_rewards"] = np.zeros(env.count, np.float32)
        self._shown = {name: array for name, array in shown.items() if array.size}
        given = ["actions", *["controls"] * batch.world.is_continuous]
        self._launch = env.envs.launcher([*MEMORY, *given, *self._shown])

    def send(self) -> Live:
        """Return what the host has set up, on the GPU."""
        env, memory = self.env, self.batch.memory().values()
        masks = np.zeros((env.count, 0)) if env.masks is None else env.masks
        return Live(
            *map(jnp.array, (*memory, env.observations, masks.astype(np.uint8), env.returns))
        )

    def fetch(self, live: Live) -> None:
        for name, rows in self.batch.memory().items():
            rows[:] = getattr(live, name)
        self.env.observations = np.array(live.observations)
        self.env.returns = np.array(live.returns, np.float64)

    def require_sound(self, sound: Array) -> None:
        if not sound:
            raise PocketError(
                f"By step {self.env.steps:,}, the world gave a reading or reward that is NaN or "
                "infinite, or a mask that allows no action. With --set device=cpu, the error "
                "says which."
            )

    def step(self, live: Live, actions: Array) -> tuple[Live, Moved]:
        """Step every copy with an actor's [N, width] rows, as part of a compiled JAX function.

        `returns` is not reset.
        """
        live, out = self._queue(self._launch, live, actions)
        terminated, cut, stopped, won = out["flags"]
        shape = (self.env.count, *self.batch.observation_space.shape)
        seen = frames = out["observations"].reshape(shape)
        last = out.get("final_observations", frames).reshape(shape)
        if self.env.stack > 1:
            last, seen = (push_frames(live.observations, each, jnp) for each in (last, frames))
            seen = choose_rows(stopped, first_frames(frames, self.env.stack), seen)
        returns = live.returns + out["short_rewards"]
        sound = jnp.isfinite(returns) & jnp.isfinite(frames).reshape(len(frames), -1).all(axis=1)
        masks = last_masks = live.masks
        if "masks" in out:
            masks, last_masks = out["masks"] != 0, out.get("final_masks", out["masks"]) != 0
            last_masks |= ~last_masks.any(axis=1, keepdims=True)
            sound &= masks.any(axis=1) | (stopped & ("final_masks" not in out))
        outcomes = jnp.select([won, terminated, cut], [WON, ENDED, CUT], RUNNING).astype(np.int8)
        live = live._replace(observations=seen, masks=masks.astype(np.uint8), returns=returns)
        return live, Moved(out["short_rewards"], outcomes, last, last_masks.astype(np.uint8), sound)

    def cells(self, live: Live) -> tuple[Live, Array]:
        """Return the world's cells, each as the two halves of an int64."""
        live, out = self._queue(self._launch.cells, live, jnp.zeros((self.env.count, 1)))
        return live, out["actions"]

    def _given(self, rows: Array) -> dict[str, Array]:
        """Return an actor's rows as the kernel takes them. Two int32 stand for each int64."""
        wide = jnp.zeros((len(rows), 2), np.int32)
        if not self.batch.world.is_continuous:
            return {"actions": wide.at[:, 0].set(rows[:, 0].astype(np.int32))}
        centre, reach = self.env.interface.actions.centre_and_reach
        return {"actions": wide, "controls": (centre + reach * rows).astype(np.float32)}

    def _queue(
        self, launch: Callable[..., None], live: Live, actions: Array
    ) -> tuple[Live, dict[str, Array]]:
        """Queue the world's kernel on JAX's own stream and buffers, with no wait and no copy."""
        changed = {"copies": live.copies, "states": live.states, **self._given(actions)}
        results = {**changed, **self._shown}
        names = list(results)

        def callback(context: Any, outputs: list[GpuBuffer], *aliased: GpuBuffer) -> None:
            launch(stream=stream_of(context), **dict(zip(names, outputs, strict=True)))

        aliases = {k: k for k in range(len(changed))}
        call = buffer_callback(callback, list(results.values()), input_output_aliases=aliases)
        out = dict(zip(names, call(*changed.values()), strict=True))
        return live._replace(copies=out["copies"], states=out["states"]), out


def stream_of(context: Any) -> int:
    """Return the CUDA stream on which XLA runs a callback."""
    return context.stream


def choose_rows(chosen: Array, these: Array, others: Array) -> jax.Array:
    """Return the `chosen` rows of `these`, and the rest from `others`."""
    return jnp.where(chosen.reshape(-1, *[1] * (these.ndim - 1)), these, others)
