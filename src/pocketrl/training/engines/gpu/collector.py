"""Collects a rollout on a GPU in one compiled call, in which the host only queues kernels.

Observations stay there. The few bytes that go with each step come back once, after the rollout.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.rollout import CUT, RUNNING, Rollout, StartStates
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.layers import LayerWeights
from pocketrl.training.engines.gpu.copies import DeviceCopies, Live, Moved, choose_rows
from pocketrl.training.engines.interface import TrainableNetwork
from pocketrl.training.engines.jax.network import JaxNetwork, decide, outputs_of
from pocketrl.training.engines.jax.setup import explaining_memory

Columns = dict[str, Array]


class Starts(NamedTuple):
    """`StartStates`, with the fields of `Live` in place of snapshots."""

    states: Columns
    limits: Array
    pool: Array
    starts: Array
    left: Array


class DeviceCollector:
    def __init__(self, env: BatchedEnv, actor: TrainableNetwork, horizon: int, cells: bool) -> None:
        assert isinstance(actor, JaxNetwork)
        self.copies, self._actor, self._horizon = DeviceCopies(env), actor, horizon
        # The host's arrays of observations are never touched, so they take no memory.
        self.rollout = Rollout.empty(env, horizon, masked=env.masks is not None, cells=cells)
        self._cells, self._roll = cells, jax.jit(self._rolled)

    @explaining_memory()
    def take_up(self, start_states: StartStates | None) -> None:
        self._live, self._start_states, self._starts = self.copies.send(), start_states, None
        if start_states:
            own = start_states.limits, start_states.pool, start_states.starts, start_states.left
            self._starts = jax.device_put(Starts(self._unpacked(start_states), *own))

    def _unpacked(self, start_states: StartStates) -> Columns:
        """Return each start as the rows of `Live`, found by restoring it on the host."""
        env, count = self.copies.env, len(start_states.snapshots)
        parts = []
        for first in range(0, count, env.count):
            env.restore(start_states.snapshots[np.arange(first, first + env.count) % count])
            parts.append(self.copies.send())
        self.copies.fetch(self._live)
        live = jax.tree.map(lambda *rows: jnp.concatenate(rows)[:count], *parts)
        own = {name: getattr(live, name) for name in ("copies", "states", "masks")}
        return {**own, "observations": start_states.observations}

    @explaining_memory()
    def collect(self, behaviour: Behaviour, key: int) -> bool:
        env, actor = self.copies.env, self._actor
        if self._starts and self._start_states:
            self._starts = self._starts._replace(pool=self._start_states.pool)
        weights = actor.train_state.flat, actor.scaling.weights
        words = np.array(divmod(key, 2**32), np.uint32)
        self._live, self._starts, columns = self._roll(
            self._live, self._starts, *weights, behaviour, words
        )
        env.steps += self._horizon * env.count
        self.copies.require_sound(columns.pop("sound"))
        kept = {name: columns.pop(name) for name in ("observations", "last_observations")}
        for name, column in jax.device_get(columns).items():
            getattr(self.rollout, name)[:] = (
                column.view(np.int64)[..., 0] if name == "cells" else column
            )
        self.rollout = self.rollout._replace(**kept)
        return bool(self.rollout.outcomes.any())

    def hand_back(self) -> None:
        self.copies.fetch(self._live)
        if self._starts and self._start_states:
            self._start_states.starts[:] = self._starts.starts
            self._start_states.left[:] = self._starts.left

    def _rolled(
        self,
        live: Live,
        starts: Starts | None,
        flat: Array,
        scaling: LayerWeights,
        behaviour: Behaviour,
        key: Array,
    ) -> tuple[Live, Starts | None, Columns]:
        layout, actions = self._actor.layout, self._actor.actions

        def act(
            carry: tuple[Live, Starts | None], keys: Array
        ) -> tuple[tuple[Live, Starts | None], Columns]:
            live, starts = carry
            outputs = outputs_of(jnp, layout, flat, scaling, live.observations)
            logits = outputs[:, : self.copies.env.action_count]
            draw = jax.random.normal if actions.distribution.log_stds else jax.random.gumbel
            noise = draw(keys[0], logits.shape)
            uniform = jax.random.uniform(keys[1], (len(logits),))
            chosen, log_probs = decide(
                jnp, actions, logits, live.masks, flat[layout.log_std], behaviour, noise, uniform
            )
            step = {"observations": live.observations, "masks": live.masks, "actions": chosen}
            step.update(log_probs=log_probs, values=outputs[:, -1])
            live, moved = self.copies.step(live, chosen)
            if self._cells:
                live, step["cells"] = self.copies.cells(live)
            step["returns"] = live.returns
            if starts:
                step["starts"] = starts.starts
                live, moved, starts = self._follow(live, moved, starts, keys[2])
            live = live._replace(returns=jnp.where(moved.outcomes == RUNNING, live.returns, 0))
            return (live, starts), {**step, **moved._asdict()}

        keys = jax.random.split(key, (self._horizon, 3))
        (live, starts), columns = jax.lax.scan(act, (live, starts), keys)
        for name in ("observations", "masks"):
            columns[name] = jnp.concatenate([columns[name], getattr(live, name)[None]])
        return live, starts, {**columns, "sound": columns["sound"].all()}

    def _follow(
        self, live: Live, moved: Moved, starts: Starts, key: Array
    ) -> tuple[Live, Moved, Starts]:
        """Cut off the copies that are out of time, and give a new start to all that stopped."""
        late = (starts.left == 1) & (moved.outcomes == RUNNING)
        moved = moved._replace(
            outcomes=jnp.where(late, CUT, moved.outcomes),
            last_observations=choose_rows(late, live.observations, moved.last_observations),
            last_masks=choose_rows(late, live.masks, moved.last_masks),
        )
        stopped, keys = moved.outcomes != RUNNING, jax.random.split(key)
        drawn = jax.random.choice(keys[0], starts.pool, stopped.shape)
        rows = {name: array[drawn] for name, array in starts.states.items()}
        rows["copies"] = self._reseeded(rows["copies"], keys[1])
        restored = stopped & ((drawn > 0) | late)  # the world's own beginning is kept, as on a CPU
        fields = {
            name: choose_rows(restored, row, getattr(live, name)) for name, row in rows.items()
        }
        starts = starts._replace(
            starts=jnp.where(stopped, drawn, starts.starts),
            left=jnp.where(stopped, starts.limits[drawn], starts.left - 1),
        )
        return live._replace(**fields), moved, starts

    def _reseeded(self, copies: Array, key: Array) -> Array:
        """Give rows of bytes fresh generators, for which any bits will do."""
        size = self.copies.batch.copies["rngs"][0].nbytes  # they come first in a row
        bits = jax.random.bits(key, (len(copies), size), np.uint8)
        return jnp.asarray(copies).at[:, :size].set(bits)
