"""Collects `horizon` steps from every copy with a stochastic policy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pocketrl.policy.choice import choose, draw_noise
from pocketrl.training.trainer import Trainer


@dataclass
class Rollout:
    """Arrays are [T, N, ...]."""

    observations: np.ndarray
    outputs: np.ndarray  # of the network that acted
    masks: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    stopped: np.ndarray  # the episode ended here, or this step was no experience
    real: np.ndarray  # false for the filler steps of next-step auto-reset
    cut_at: tuple[np.ndarray, np.ndarray]  # the time and copy of each cut-off
    cut_observations: np.ndarray  # what each cut-off showed last


def collect(
    trainer: Trainer, forward: Callable[[np.ndarray], np.ndarray], horizon: int, std: np.ndarray
) -> Rollout:
    """Sample from the first outputs of `forward`. `std` scales the noise of continuous actions."""
    stream = trainer.stream
    actions, width, shape = stream.interface.actions, stream.action_count, (horizon, stream.count)
    noise = draw_noise(actions, trainer.rng, (*shape, width))
    if actions.kind == "continuous":
        noise *= std
    observations = _aligned((horizon, *stream.observations.shape), stream.observations.dtype)
    rewards, stopped, real = np.empty(shape), np.zeros(shape, bool), np.ones(shape, bool)
    masks, outputs, chosen = None, [], []
    cuts = [(np.zeros(0, int), np.zeros(0, int), stream.observations[:0])]
    for t in range(horizon):
        observations[t] = stream.observations
        if stream.masks is not None:
            masks = np.ones((*shape, width), bool) if masks is None else masks
            masks[t] = stream.masks
        outputs.append(forward(observations[t]))
        chosen.append(choose(np, actions, outputs[t][:, :width] + noise[t], stream.masks))
        rewards[t], ended, filler, _ = trainer.advance(chosen[t])
        if filler is not None:
            rewards[t, filler], stopped[t, filler], real[t, filler] = 0, True, False
        if ended:
            stopped[t, ended.rows] = True
            if not ended.terminated.all():
                cut = ~ended.terminated
                cuts.append((np.full(cut.sum(), t), ended.rows[cut], ended.observations[cut]))
    times, rows, last = (np.concatenate(part) for part in zip(*cuts, strict=True))
    dtype = np.float32 if actions.kind == "continuous" else np.int32
    return Rollout(
        observations,
        np.stack(outputs),
        masks,
        np.array(chosen, dtype),
        rewards,
        stopped,
        real,
        (times, rows),
        last,
    )


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an empty array on a 64-byte boundary, which JAX can use without copying it."""
    size = int(np.prod(shape)) * dtype.itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)
