"""The batch runner, with its copies on a card."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numba import cuda

from pocketrl.base.errors import PocketError
from pocketrl.worlds import loop
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.gpu.launcher import Launcher

MEMORY = ("copies", "states")
AT_ENDINGS = ("metrics", "final_observations", "final_masks")


@cuda.jit
def take_actions(given: Any, actions: Any, count: int, wrong: Any) -> None:
    """Widen actions of any whole-number type, and note one that is out of range."""
    i = cuda.grid(1)
    if i < len(actions):
        actions[i] = given[i]
        if not 0 <= given[i] < count:
            wrong[0] = i + 1


@cuda.jit
def take_controls(given: Any, controls: Any, wrong: Any) -> None:
    """Copy continuous actions of any type, and note one that is not finite."""
    i = cuda.grid(1)
    if i < len(controls):
        for k in range(controls.shape[1]):
            controls[i, k] = given[i, k]
            if not abs(controls[i, k]) < math.inf:
                wrong[0] = i + 1


class GpuBatch(Batch):
    """The copies stay on the card from step to step, and come back only when the host needs them.

    So seeding, snapshots and rendering are `Batch`'s own.
    """

    on_cpu = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.threads = 1
        self._on_card = False
        self._launch  # noqa: B018 (a missing card is refused at once)

    @cached_property
    def _launch(self) -> Launcher:
        return Launcher(self)

    @cached_property
    def _wrong(self) -> Any:
        """One more than the index of a copy that was given no valid action, or 0."""
        return cuda.to_device(np.zeros(1, np.int64))

    def __getstate__(self) -> dict[str, Any]:
        self.fetch()
        return {k: v for k, v in super().__getstate__().items() if k not in ("_launch", "_wrong")}

    def fetch(self) -> None:
        if self._on_card:
            self._download({name: self._launch.like[name] for name in MEMORY})
            self._on_card = False

    def _send(self) -> None:
        if not self._on_card:
            for name in MEMORY:
                self._launch.arrays[name].copy_to_device(self._launch.like[name])
            self._on_card = True

    def _download(self, into: dict[str, np.ndarray]) -> None:
        for name, array in into.items():
            if array.size:
                self._launch.arrays[name].copy_to_host(array)

    def _run(self, command: int) -> int:
        self._send()
        self._launch.arrays["actions"].copy_to_device(self.actions)
        if self.controls.size:
            self._launch.arrays["controls"].copy_to_device(self.controls)
        self._launch(command)
        if command == loop.CELLS or command >= loop.ADVISE:
            self._download({"actions": self.actions, "controls": self.controls})
            return 0
        outputs = self.out._asdict()
        self._download({k: v for k, v in outputs.items() if k not in AT_ENDINGS})
        if ended := int(np.count_nonzero(self.out.flags[2])):
            self._download({name: outputs[name] for name in AT_ENDINGS})
        return ended

    def step_on_gpu(self, actions: Any) -> loop.Outputs:
        """Step with actions that are on the card, and return results that stay there."""
        if not self.started:
            raise ResetNeeded("Call reset() before using this environment.")
        if not hasattr(actions, "__cuda_array_interface__"):
            raise PocketError(f"Expected actions on the GPU, not a {type(actions).__name__}.")
        given, launch, count = cuda.as_cuda_array(actions), self._launch, self.world.action_count
        self.require_actions(given)
        if self.world.is_continuous:
            take_controls[launch.grid](given, launch.arrays["controls"], self._wrong)
        else:
            take_actions[launch.grid](given, launch.arrays["actions"], count, self._wrong)
        if copy := int(self._wrong.copy_to_host()[0]):
            del self._wrong
            wanted = "finite" if self.world.is_continuous else f"in 0..{count - 1}"
            raise PocketError(f"The action of copy {copy - 1} is not {wanted}.")
        self._send()
        launch()
        cuda.synchronize()  # whoever reads the results does so on a stream of their own
        out = loop.Outputs(*(launch.arrays[name] for name in loop.Outputs._fields))
        return out._replace(
            observations=out.observations.reshape(*self.observations.shape),
            rewards=launch.arrays["short_rewards"],
        )
