"""DQN with its worlds and replay on the card. Targets, losses and the replay are the CPU's."""

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.policy.choice import choose
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.training.dqn import DQN
from pocketrl.training.explore.search import Route
from pocketrl.training.gpu.replay import ResidentReplay, Ring, TracedReplay
from pocketrl.training.gpu.resident import Live, Log, Resident
from pocketrl.training.trainer import Task


class ResidentDQN(Resident, DQN):
    """The steps between two rounds of updates are one compiled call, which fills the replay."""

    replay: ResidentReplay
    replay_kind = ResidentReplay

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._roll = jax.jit(self._rolled, donate_argnums=1)

    def take_up(self, route: Route) -> None:
        del self.replay.slots  # which are still empty; the card may not have room for them twice
        self._open_replay()
        super().take_up(route)

    def send(self) -> None:
        super().send()
        self.replay.send()

    def _gather(self, epsilon: float) -> Array:
        self.live, self.replay.ring, log = self._roll(
            self.live,
            self.replay.ring,
            self.trained.flat,
            self.scaling.weights,
            np.float32(epsilon),
            self.new_key(),
        )
        self.record(log, self.settings.horizon)
        return self.live.observations

    def _rolled(
        self, live: Live, ring: Ring, flat: Array, scaling: LayerWeights, epsilon: Array, key: Array
    ) -> tuple[Live, Ring, Log]:
        weights = self.model.unpack(flat, scaling)

        def act(carry: tuple[Live, Ring], keys: Array) -> tuple[tuple[Live, Ring], Log]:
            live, ring = carry
            values = self.network(jnp, weights, live.observations)
            stray = jax.random.bernoulli(keys[0], epsilon, (len(values), 1))
            scores = jnp.where(stray, jax.random.uniform(keys[1], values.shape), values)
            actions = choose(jnp, self.task.interface.actions, scores, live.masks)
            live, moved, log = self.move(live, actions, keys[2])
            return (live, TracedReplay(self.replay, ring).record(actions, moved, live)), log

        keys = jax.random.split(key, (self.settings.horizon, 3))
        (live, ring), log = jax.lax.scan(act, (live, ring), keys)
        return live, ring, log.shortened()
