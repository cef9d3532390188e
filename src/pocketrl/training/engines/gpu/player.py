"""Plays a population's episodes on a GPU. They begin on the host, and go a few steps at a call."""

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.players import WATCH_EVERY, Played, Watcher
from pocketrl.envs.rollout import RUNNING, WON
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import LayerWeights
from pocketrl.training.engines.gpu.copies import DeviceCopies, Live
from pocketrl.training.engines.jax.network import outputs_of
from pocketrl.training.engines.jax.setup import explaining_memory
from pocketrl.training.engines.scaling import Scaling


class DevicePlayer:
    def __init__(
        self, env: BatchedEnv, layout: FlatLayout, members: np.ndarray, scaling: Scaling
    ) -> None:
        self._copies, self._layout = DeviceCopies(env), layout
        self._members, self._scaling = members, scaling
        self._play = jax.jit(self._played)

    @explaining_memory()
    def play(self, cap: float, watch: Watcher | None = None) -> Played:
        live, members = self._copies.send(), jnp.array(self._members)
        played, length = Played.start(len(members)), 0
        while played.running.any() and length < cap:
            if watch:
                watch(np.asarray(live.observations)[played.running])
            live, *told = self._play(live, played.running, members, self._scaling.weights)
            running, lengths, won, sound = jax.device_get(told)
            self._copies.require_sound(sound)
            played = Played(played.returns, played.lengths + lengths, running, played.won | won)
            length += WATCH_EVERY
        return played._replace(returns=np.array(live.returns, np.float64))

    def _played(
        self, live: Live, running: Array, members: Array, scaling: LayerWeights
    ) -> tuple[Live, Array, Array, Array, Array]:
        """Return the copies, which still run, each one's steps, which won, and their soundness."""
        distribution = self._copies.env.interface.actions.distribution

        def act(carry: tuple[Live, Array], _: None) -> tuple[tuple[Live, Array], tuple[Array, ...]]:
            live, running = carry
            outputs = outputs_of(jnp, self._layout, members, scaling, live.observations)
            legal = live.masks != 0 if live.masks.size else None
            chosen = distribution.mode(jnp, outputs, legal)
            live, moved = self._copies.step(live, chosen.reshape(len(chosen), -1))
            told = running, moved.outcomes == WON, moved.sound | ~running
            return (live, running & (moved.outcomes == RUNNING)), told

        carry, (stepped, won, sound) = jax.lax.scan(act, (live, running), length=WATCH_EVERY)
        return *carry, stepped.sum(axis=0), won.any(axis=0), sound.all()
