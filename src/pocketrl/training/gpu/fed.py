"""Trainers on the card that are fed by worlds on the CPU. What is learned from crosses once."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.policy.fields import Array
from pocketrl.training.actor_critic import ActorCritic
from pocketrl.training.distill import Distillation
from pocketrl.training.dqn import DQN
from pocketrl.training.replay import Replay
from pocketrl.training.rollout import Rollout


class CardFrames:
    """A replay's frames on the card. Writes wait on the host, and cross together at a read."""

    MOST_WAITING = 2**26  # bytes

    def __init__(self, frames: Array) -> None:
        self._frames, self.shape, self.dtype = jnp.asarray(frames), frames.shape, frames.dtype
        self.nbytes = frames.nbytes
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._bytes = 0

    def __setitem__(self, where: np.ndarray, frames: np.ndarray) -> None:
        self._waiting.append((where.copy(), frames.copy()))
        self._bytes += frames.nbytes
        if self._bytes > self.MOST_WAITING:
            self._flush()

    def take(self, where: np.ndarray, axis: int) -> Array:
        self._flush()
        return self._frames.take(where, axis)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self._flush()
        return np.array(self._frames, dtype)

    def _flush(self) -> None:
        if not self._waiting:
            return
        where, frames = (np.concatenate(part)[::-1] for part in zip(*self._waiting, strict=True))
        latest = np.unique(where, return_index=True)[1]  # a card writes in no particular order
        latest = np.resize(latest, 1 << (len(latest) - 1).bit_length())  # few sizes to compile for
        self._frames = _written(self._frames, where[latest], frames[latest])
        self._waiting, self._bytes = [], 0


@partial(jax.jit, donate_argnums=0)
def _written(frames: Array, where: Array, new: Array) -> Array:
    return frames.at[where].set(new)


class FedReplay(Replay):
    """The frames are on the card, and batches are made of them there.

    The few bytes that go with each frame stay beside the worlds, whose every step changes them.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._send(jnp.zeros(self.slots.frames.shape, self.slots.frames.dtype))

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        super().load_arrays(arrays)
        self._send(self.slots.frames)

    def _send(self, frames: Array) -> None:
        self.slots = self.slots._replace(frames=CardFrames(frames))  # type: ignore[arg-type]


class FedDQN(DQN):
    replay_kind = FedReplay


class FedDistillation(Distillation):
    replay_kind = FedReplay


class FedActorCritic(ActorCritic):
    """One copy of a rollout on the card serves its valuing, the actor and the critic."""

    def _collect(self) -> Rollout:
        rollout = super()._collect()
        sent: Any = jnp.asarray(rollout.observations)
        return replace(rollout, observations=sent)
