"""The replay on the card. `Replay`'s own methods do the work, traced by JAX."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.envs.batched import Ended, Step
from pocketrl.policy.fields import Array
from pocketrl.training.gpu.resident import Live, Moved
from pocketrl.training.replay import Replay, Slots

NOWHERE = np.iinfo(np.int32).min


class Ring(NamedTuple):
    """A `Replay`'s arrays, under the names that they have there."""

    slots: Slots
    heads: Array
    following: Array
    previous: Array
    top_priority: Array
    written: Array


class Mutable:
    """A JAX array that takes NumPy's assignments.

    Compiled code needs fixed shapes, so a list of rows is padded with `NOWHERE`. Reading a whole
    number there gives `NOWHERE` again, and writing there does nothing.
    """

    def __init__(self, array: Array) -> None:
        self.array, self.size = array, array.size

    def __getitem__(self, index: Any) -> Array:
        return self.array.at[index].get(mode="fill")

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array = self.array.at[index].set(jnp.asarray(value, self.array.dtype), mode="drop")

    def take(self, index: Array, axis: int) -> Array:
        return self.array.take(index, axis)


class TracedReplay(Replay):
    """A `Ring` as a `Replay`, inside a compiled function. `ring()` returns it with any changes."""

    xp = jnp

    def __init__(self, like: Replay, ring: Ring) -> None:
        wrapped = jax.tree.map(Mutable, ring._replace(top_priority=None, written=None))
        vars(self).update(wrapped._asdict(), _everyone=slice(None))
        self.stream, self.n_step, self.gamma = like.stream, like.n_step, like.gamma
        self.top_priority, self.written = ring.top_priority, ring.written

    def ring(self) -> Ring:
        parts = Ring(*(getattr(self, name) for name in Ring._fields))
        return jax.tree.map(lambda part: part.array if isinstance(part, Mutable) else part, parts)

    def record(self, actions: Array, moved: Moved, live: Live) -> Ring:
        """Add a step that led to `live`."""
        count, stack = self.stream.count, self.stream.stack
        stream: Any = SimpleNamespace(count=count, stack=stack, **live._asdict())
        self.stream = stream
        rows: Array = jnp.where(moved.stopped, jnp.arange(count), NOWHERE)
        last = moved.last_observations, moved.last_masks
        ended = Ended(rows, moved.terminated, *last, live.returns, {})
        self.add(actions, Step(moved.rewards, ended, None, rows))
        return self.ring()


class ResidentReplay(Replay):
    """Opens, begins and loads on the host. After `send`, its arrays are on the card."""

    @property
    def ring(self) -> Ring:
        return Ring(*(getattr(self, name) for name in Ring._fields))

    @ring.setter
    def ring(self, ring: Ring) -> None:
        vars(self).update(ring._asdict())

    def send(self) -> None:
        self.ring = jax.tree.map(jnp.array, self.ring)
        self._draw = jax.jit(self._drawn, static_argnums=(2, 3))
        self._transitions = jax.jit(lambda ring, drawn: TracedReplay(self, ring).transitions(drawn))
        self._reprioritise = jax.jit(self._reprioritised, static_argnums=3, donate_argnums=0)

    def draw(self, rng: np.random.Generator, count: int, prioritised: bool) -> tuple[Array, Array]:
        return self._draw(self.ring, rng.integers(2**31), count, prioritised)

    def transitions(self, drawn: Array) -> dict[str, Array]:
        return self._transitions(self.ring, drawn)

    def reprioritise(self, drawn: Array, errors: Array, exponent: float) -> None:
        self.ring = self._reprioritise(self.ring, drawn, errors, exponent)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = jax.device_get(super().arrays())
        return {**arrays, **{name: arrays[name].astype(np.int64) for name in ("heads", "written")}}

    def _drawn(self, ring: Ring, seed: Array, count: int, prioritised: bool) -> tuple[Array, Array]:
        keys = iter(jax.random.split(jax.random.key(seed)))
        priorities = ring.slots.priorities
        chances = priorities if prioritised else (priorities > 0).astype(np.float32)
        drawn: Array = TracedReplay(self, ring).weighted(
            lambda shape: jax.random.uniform(next(keys), shape), chances, count
        )
        # Sums in float32 can, rarely, land beside a slot that has a chance.
        drawn = jnp.where(Mutable(chances)[drawn] > 0, drawn, chances.argmax())
        return drawn, chances[drawn]

    def _reprioritised(self, ring: Ring, drawn: Array, errors: Array, exponent: float) -> Ring:
        replay = TracedReplay(self, ring)
        replay.reprioritise(drawn, errors, exponent)
        return replay.ring()
