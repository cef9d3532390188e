"""The engine for convolutions and for GPUs, in which JAX differentiates the algorithms' losses."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.learning.losses import Loss
from pocketrl.policy import Actions
from pocketrl.policy.acting import Decisions
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.engines.interface import TrainableNetwork
from pocketrl.training.engines.jax.network import JaxNetwork, PopulationActor
from pocketrl.training.engines.jax.optimizer import JaxOptimizer
from pocketrl.training.engines.jax.setup import enable_cache, mending_cache, working_on
from pocketrl.training.engines.scaling import Scaling


class JaxEngine:
    def __init__(
        self, actions: Actions, scaling: Scaling, max_norm: float, *, on_gpu: bool
    ) -> None:
        self._actions, self._scaling, self._max_norm = actions, scaling, max_norm
        self._on_gpu, gpu = on_gpu, None
        if on_gpu:
            from pocketrl.training.engines.gpu import detect

            gpu = detect.find_gpu()
        enable_cache()
        self._settings = ExitStack()
        self._settings.enter_context(working_on(gpu))
        self._settings.enter_context(mending_cache())

    def network(self, layout: FlatLayout, flat: Array) -> JaxNetwork:
        if self._on_gpu:
            from pocketrl.training.engines.gpu.convolution import with_native_convolutions

            log_stds = layout.size - layout.log_std.start
            layout = FlatLayout(with_native_convolutions(layout.network), log_stds)
        return JaxNetwork(layout, flat, self._actions, self._scaling)

    def optimizer(self, losses: Sequence[tuple[TrainableNetwork, Loss]]) -> JaxOptimizer:
        own = [(each, loss) for each, loss in losses if isinstance(each, JaxNetwork)]
        return JaxOptimizer(own, self._max_norm)

    def population(
        self, layout: FlatLayout, members: np.ndarray, decisions: Decisions
    ) -> PopulationActor:
        return PopulationActor(layout, members, self._actions, self._scaling, decisions)

    def close(self) -> None:
        self._settings.close()
