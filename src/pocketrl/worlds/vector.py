"""The batch runner as a Gymnasium `VectorEnv`."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from pocketrl.base.errors import PocketError, unknown
from pocketrl.worlds import loop
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.contract import World

if TYPE_CHECKING:
    from pocketrl.worlds.gpu.launcher import Launcher

_MODES = {
    AutoresetMode.NEXT_STEP: loop.NEXT_STEP,
    AutoresetMode.SAME_STEP: loop.SAME_STEP,
    AutoresetMode.DISABLED: loop.DISABLED,
}
Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class WorldVectorEnv(VectorEnv):
    """`num_envs` copies of a world. `options` are those of `Batch`.

    With `copy=False` each call overwrites the arrays that the last one returned. With auto-reset
    disabled, a copy whose episode has ended stands still until it is reset. With
    `device="gpu"` the copies step on an NVIDIA card.
    """

    def __init__(
        self,
        world: World,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        copy: bool = True,
        render_mode: str | None = None,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        mode = AutoresetMode(autoreset_mode)
        self.batch = _batch_on(device)(world, num_envs, _MODES[mode], **options)
        self.world, self.interface = world, self.batch.interface
        self.num_envs, self.copy, self.render_mode = num_envs, copy, render_mode
        self.metadata = {**render_metadata(world, render_mode), "autoreset_mode": mode}
        self.single_observation_space = self.batch.observation_space
        self.single_action_space = self.batch.action_space
        self._same_step = mode == AutoresetMode.SAME_STEP
        self._everyone = np.broadcast_to(True, num_envs)

    # Built on demand: the bounds of a large batch of frames take longer than many steps.
    @cached_property
    def observation_space(self) -> spaces.Space:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> spaces.Space:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start new episodes. Copy `i` gets `seed + i`, or `seed[i]` from a list."""
        seeds: Any = seed
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seeds = np.uint64(int(seed) % 2**64) + np.arange(self.num_envs, dtype=np.uint64)
        chosen = (options or {}).get("reset_mask", self._everyone)
        for name, values in (("seeds", seeds), ("reset_mask", chosen)):
            if values is not None and np.shape(values) != (self.num_envs,):
                raise PocketError(f"Got {name} of shape {np.shape(values)} for {self.num_envs}.")
        self._renew()
        self.batch.reset(seeds, chosen)
        return self.batch.observations, self._masks(self.batch.out.masks, self._everyone)

    def step(self, actions: Any) -> Step:
        self.batch.set_actions(np.asarray(actions))
        return self._command(loop.STEP)

    def step_on_gpu(self, actions: Any) -> loop.Outputs:
        """Step with actions that are on the GPU, and leave the results there until the next call.

        Both go through the CUDA array interface, which JAX, CuPy and PyTorch share without copies.
        """
        if not hasattr(self.batch, "step_on_gpu"):
            raise PocketError('These copies are on the CPU. Make them with device="gpu".')
        return self.batch.step_on_gpu(actions)

    def launcher(self, lent: Collection[str]) -> "Launcher":
        """Return a function that steps copies like these in GPU memory which its caller owns."""
        from pocketrl.worlds.gpu.launcher import Launcher

        return Launcher(self.batch, lent)

    def play(self, baseline: str) -> Step:
        """Let one of the world's baselines finish every episode, as if in a single step."""
        return self._command(self._number_of(baseline))

    def advice(self, baseline: str) -> np.ndarray:
        """Return the action that one of the world's baselines would take next, in each copy."""
        return self.batch.advice(self._number_of(baseline))

    def snapshot(self) -> np.ndarray:
        """Return every copy's whole state, generators included, as one row of bytes each."""
        return self.batch.snapshot()

    def restore(
        self, snapshot: np.ndarray, indices: Any = None, *, seeds: Any = None
    ) -> tuple[np.ndarray, dict]:
        """Load rows of snapshots into the copies at `indices`, and return what `reset` would.

        With `seeds`, one for each row, they go on with fresh generators in place of the saved ones.
        """
        self._renew()
        self.batch.restore(snapshot, indices, seeds)
        return self.batch.observations, self._masks(self.batch.out.masks, self._everyone)

    @property
    def has_cells(self) -> bool:
        return self.world.cell is not None

    def cells(self) -> np.ndarray:
        """Return each copy's cell: an int64 that like states share. It needs `world.cell`."""
        return self.batch.cells()

    def render(self) -> Any:
        return tuple(map(self.batch.frame, range(self.num_envs))) if self.render_mode else None

    def _number_of(self, baseline: str) -> int:
        if baseline not in self.world.baselines:
            raise unknown("baseline", baseline, self.world.baselines)
        return self.world.baselines.index(baseline)

    def _renew(self) -> None:
        if self.copy:
            self.batch.renew_outputs()

    def _masks(self, masks: np.ndarray, where: np.ndarray) -> dict[str, Any]:
        return {"action_mask": masks, "_action_mask": where} if self.world.legal else {}

    def _command(self, command: int) -> Step:
        self._renew()
        ended = self.batch.run(command)
        out, observations = self.batch.out, self.batch.observations
        info = self._masks(out.masks, self._everyone)
        if ended:
            done, final = out.flags[2], info
            if self._same_step and command == loop.STEP:
                final = self._masks(out.final_masks, done)
                last = out.final_observations.reshape(observations.shape)
                info.update(final_obs=last, _final_obs=done, final_info=final, _final_info=done)
            if self.world.winnable:
                final.update(is_success=out.flags[3], _is_success=done)
            for metric, values in zip(self.world.metrics, out.metrics.T, strict=True):
                final[metric.name], final[f"_{metric.name}"] = values, done
        return observations, out.rewards, out.flags[0], out.flags[1], info


def _batch_on(device: str) -> type[Batch]:
    if device == "gpu":
        from pocketrl.worlds.gpu.batch import GpuBatch

        return GpuBatch
    if device != "cpu":
        raise unknown("device", device, ("cpu", "gpu"))
    return Batch


def render_metadata(world: World, render_mode: str | None) -> dict[str, Any]:
    """Return Gymnasium's `metadata` for a world, refusing a render mode that it lacks."""
    modes = ["rgb_array"] if world.draw else []
    if render_mode is not None and render_mode not in modes:
        raise unknown(f"render mode of {world.name}", render_mode, modes)
    return {"render_modes": modes, "render_fps": world.fps}
