"""The CPU's engine for dense and per-device networks: compiled kernels on all cores, and no JAX."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.compiled.actor import CompiledActor
from pocketrl.compiled.team import Team
from pocketrl.learning.losses import Loss
from pocketrl.policy import Actions
from pocketrl.policy.acting import Decisions
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.engines.compiled.network import CompiledNetwork
from pocketrl.training.engines.compiled.optimizer import CompiledOptimizer
from pocketrl.training.engines.interface import TrainableNetwork
from pocketrl.training.engines.scaling import Scaling


@dataclass(frozen=True)
class CompiledEngine:
    actions: Actions
    scaling: Scaling
    max_norm: float
    team: Team

    def network(self, layout: FlatLayout, flat: Array) -> CompiledNetwork:
        return CompiledNetwork(
            layout, np.asarray(flat), self.actions, self.scaling.table, self.team
        )

    def optimizer(self, losses: Sequence[tuple[TrainableNetwork, Loss]]) -> CompiledOptimizer:
        own = [(each, loss) for each, loss in losses if isinstance(each, CompiledNetwork)]
        return CompiledOptimizer(own, self.max_norm, self.team)

    def population(
        self, layout: FlatLayout, members: np.ndarray, decisions: Decisions
    ) -> CompiledActor:
        table, threads = self.scaling.table, self.team.threads
        return CompiledActor(layout, table, members, self.actions, decisions, threads)

    def close(self) -> None:
        pass
