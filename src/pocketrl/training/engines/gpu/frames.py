"""A replay's frames on a GPU. The few bytes that go with each stay on the host."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.envs.rollout import RUNNING, Rollout
from pocketrl.training.engines.gpu.copies import choose_rows
from pocketrl.training.engines.jax.setup import explaining_memory
from pocketrl.training.engines.replay import NOWHERE


class DeviceFrames:
    frames: Array

    @explaining_memory()
    def load(self, frames: np.ndarray) -> None:
        self.frames = frames[:0]  # the GPU may not have room for them twice
        self.frames = jnp.array(frames)

    @explaining_memory()
    def write(self, rollout: Rollout, moves: np.ndarray) -> None:
        slots = np.where(moves == NOWHERE, len(self.frames), moves).astype(np.int32)
        shown, last = rollout.observations, rollout.last_observations
        self.frames = _written(self.frames, slots, shown, last, rollout.outcomes != RUNNING)
        jax.block_until_ready(self.frames)  # since the host's arrays are about to change


@partial(jax.jit, donate_argnums=0)
def _written(
    frames: jax.Array, slots: Array, shown: Array, last: Array, stopped: Array
) -> jax.Array:
    """Write a step at a time, since a short ring may come round within one rollout."""
    if shown.ndim > frames.ndim + 1:
        shown, last = shown[:, :, -1], last[:, :, -1]

    def write(frames: jax.Array, step: tuple[Array, ...]) -> tuple[jax.Array, None]:
        slots, shown, last, stopped = step
        frames = frames.at[slots[:, 0]].set(choose_rows(stopped, last, shown), mode="drop")
        return frames.at[slots[:, 1]].set(shown, mode="drop"), None

    frames = frames.at[slots[0, :, 1]].set(shown[0], mode="drop")
    return jax.lax.scan(write, frames, (slots[1:], shown[1:], last, stopped))[0]
