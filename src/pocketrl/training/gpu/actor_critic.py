"""PPO and A2C with their worlds and rollouts on the card. Losses and advantages are the CPU's."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.learning.returns import running_returns
from pocketrl.policy.choice import choose
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.training.actor_critic import ActorCritic, Batch
from pocketrl.training.gpu.resident import Live, Log, Resident
from pocketrl.training.trainer import State, Task


@jax.tree_util.register_dataclass
@dataclass
class ValuedRollout:
    """A `Rollout` whose values were found as it was collected. Arrays are [T, N, ...]."""

    observations: Array
    outputs: Array
    masks: Array | None
    actions: Array
    rewards: Array
    discount: Array
    values: Array
    ahead: Array  # the value of what a cut-off showed last, and 0 at any other step
    real: None = None  # with same-step resets, every step is


class ResidentActorCritic(Resident, ActorCritic):
    """A rollout is one compiled call, in which the host only queues the world's kernel."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._roll = jax.jit(self._rolled)
        self._lay_out = jax.jit(self._laid_out)
        self._shuffle = jax.jit(self._shuffled, static_argnums=1)

    def _collect(self) -> Any:
        flats = {role: trained.flat for role, trained in self.trained.items()}
        self.live, self.discounted, rollout, self._last, self._squares, log = self._roll(
            self.live, self.discounted, flats, self.scaling.weights, self.new_key()
        )
        self.record(log, self.settings.horizon)
        return rollout

    def _batch(self, rollout: Any) -> Batch:
        scale = self._reward_scale(rollout.rewards.size, float(self._squares))
        return self._lay_out(rollout, self._last, np.float32(scale))

    def _order(self, steps: int) -> Array | None:
        return self._shuffle(self.new_key(), steps) if self.ppo else None

    def _rolled(
        self,
        live: Live,
        discounted: Array,
        flats: dict[str, Array],
        scaling: LayerWeights,
        key: Array,
    ) -> tuple[Live, Array, ValuedRollout, Array, Array, Log]:
        settings, width = self.settings, self.stream.action_count

        def forward(role: str, observations: Array) -> Array:
            model = self.models[role]
            return model.network(jnp, model.unpack(flats[role], scaling), observations)

        def value(observations: Array) -> Array:
            return forward("actor" if self.shared else "critic", observations)[:, -1]

        def act(live: Live, keys: Array) -> tuple[Live, Any]:
            outputs = forward("actor", live.observations)
            values = outputs[:, -1] if self.shared else value(live.observations)
            noisy = outputs[:, :width] + jax.random.gumbel(keys[0], (len(outputs), width))
            actions = choose(jnp, self.task.interface.actions, noisy, live.masks)
            after, moved, log = self.move(live, actions, keys[1])
            cut, nothing = moved.stopped & ~moved.terminated, jnp.zeros_like(values)
            ahead = jax.lax.cond(cut.any(), value, lambda _: nothing, moved.last_observations)
            step = ValuedRollout(
                live.observations,
                outputs,
                live.masks,
                actions,
                moved.rewards,
                jnp.where(moved.stopped, 0, settings.gamma),
                values,
                jnp.where(cut, ahead, 0),
            )
            return after, (step, log)

        keys = jax.random.split(key, (settings.horizon, 2))
        live, (rollout, log) = jax.lax.scan(act, live, keys)
        returns, discounted = running_returns(
            rollout.rewards, rollout.discount, discounted, jax.lax.scan
        )
        last, squares = value(live.observations), jnp.square(returns).sum()
        return live, discounted, rollout, last, squares, log.shortened()

    def _laid_out(self, rollout: Any, last: Array, scale: Array) -> Batch:
        rewards = rollout.rewards * scale + self.settings.gamma * rollout.ahead
        return self._columns(
            jnp, jax.lax.scan, rollout, rewards, rollout.values, last, rollout.discount
        )

    def _shuffled(self, key: Array, steps: int) -> Array:
        assert self.ppo
        keys = jax.random.split(key, self.ppo.epochs)
        return self._minibatches(jax.vmap(partial(jax.random.permutation, x=steps))(keys))

    def arrays(self) -> State:
        return {**super().arrays(), "discounted": np.asarray(self.discounted, np.float64)}
