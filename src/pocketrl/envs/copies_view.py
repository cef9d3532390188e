"""A compiled world's copies, as the kernels that act in it see them."""

from typing import NamedTuple

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.compiled.memory import address_of, copy_bytes
from pocketrl.compiled.routine import Routine
from pocketrl.envs.batched import BatchedEnv
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.contract import CUT, ENDED, RUNNING, WON
from pocketrl.worlds.vector import WorldVectorEnv

EXPONENT = np.uint32(0x7F800000)  # all of these bits are set in a NaN and in an infinity


class CopiesView(NamedTuple):
    """Observations are rows of bytes here, so that one kernel serves every world."""

    run: Routine  # a kernel gets its address
    actions: np.ndarray
    controls: np.ndarray  # continuous actions; no columns where they are choices
    centre_and_reach: np.ndarray  # of each part of one
    observations: np.ndarray
    masks: np.ndarray
    rewards: np.ndarray
    flags: np.ndarray
    final_observations: np.ndarray
    final_masks: np.ndarray
    readings: np.ndarray  # the observations' floats as words; no columns for pixels
    final_readings: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "CopiesView":
        def rows(array: np.ndarray, dtype: type) -> np.ndarray:
            return array.reshape(len(array), batch.out.observations[0].size).view(dtype)

        def words(array: np.ndarray) -> np.ndarray:
            is_pixels = array.dtype == np.uint8
            return np.zeros((len(array), 0), np.uint32) if is_pixels else rows(array, np.uint32)

        out = batch.out
        return cls(
            batch.routine,
            batch.actions,
            batch.controls,
            np.array(batch.interface.actions.centre_and_reach),
            rows(out.observations, np.uint8),
            out.masks.view(np.uint8),
            out.rewards,
            out.flags,
            rows(out.final_observations, np.uint8),
            out.final_masks.view(np.uint8),
            words(out.observations),
            words(out.final_observations),
        )


def compiled_batch(env: BatchedEnv) -> Batch | None:
    """Return the copies behind an environment, if a kernel can step them in place."""
    envs = env.envs
    if isinstance(envs, WorldVectorEnv) and envs.batch.on_cpu and not envs.copy:
        return envs.batch
    return None


@kernel
def set_action(view: CopiesView, i: int, chosen: np.ndarray) -> None:
    """Give copy `i` an actor's row, as `Actions.unpack` would. The world's loop clips it."""
    if view.controls.shape[1] == 0:
        view.actions[i] = chosen[0]
    for k in range(view.controls.shape[1]):
        view.controls[i, k] = view.centre_and_reach[0, k] + view.centre_and_reach[1, k] * chosen[k]


@kernel
def outcome_of(view: CopiesView, i: int) -> int:
    if not view.flags[2, i]:
        return RUNNING
    return CUT if view.flags[1, i] else WON if view.flags[3, i] else ENDED


@kernel
def is_finite(readings: np.ndarray, i: int) -> bool:
    greatest = np.uint32(0)
    for k in range(readings.shape[1]):
        greatest = max(greatest, np.uint32(readings[i, k] & EXPONENT))
    return greatest != EXPONENT


@kernel
def allows_any(masks: np.ndarray, i: int) -> bool:
    for action in range(masks.shape[1]):
        if masks[i, action]:
            return True
    return masks.shape[1] == 0


@kernel
def row_at(rows: np.ndarray, index: int) -> int:
    """Return the address of a row of bytes, counting along all leading axes."""
    return address_of(rows) + index * rows.shape[-1]


@kernel
def push_frame(target: int, earlier: int, size: int, frames: np.ndarray, i: int) -> None:
    """Fill the stack of `size` bytes at `target` with that at `earlier`, and then frame `i`."""
    frame = frames.shape[1]
    if size > frame:
        copy_bytes(target, earlier + frame, size - frame)
    copy_bytes(target + size - frame, row_at(frames, i), frame)
