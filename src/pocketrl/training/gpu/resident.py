"""A trainer's copies, living in JAX's memory, where the world's kernel steps them in place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from pocketrl.base.errors import PocketError
from pocketrl.policy.fields import Array
from pocketrl.policy.history import first_frames, push_frames
from pocketrl.training.explore.search import Route
from pocketrl.training.gpu.guide import Counts, Starts, TracedGuide, by_row
from pocketrl.training.trainer import RECENT_EPISODES, State, Task, Trainer

MEMORY = ("copies", "states")
SHOWN = ("observations", "masks", "flags", "final_observations", "final_masks")


class Live(NamedTuple):
    """What a `BatchedEnv` and its copies hold between steps."""

    copies: Array
    states: Array
    observations: Array
    masks: Array | None
    returns: Array
    counts: Counts | None
    starts: Starts | None


class Moved(NamedTuple):
    """One step of every copy. Arrays are [N, ...], and `last_*` count only where it `stopped`."""

    rewards: Array  # as the trainer should see them
    stopped: Array
    terminated: Array
    last_observations: Array
    last_masks: Array | None


class Log(NamedTuple):
    """What the host is told of a step, or of a rollout."""

    returns: Array  # of the episodes that ended, and NaN for no episode
    sound: Array  # whether a copy's readings and rewards were finite, and its mask had an action

    def shortened(self) -> "Log":
        """Keep only the latest episodes, so that little crosses to the host."""
        returns = self.returns.ravel()[::-1]
        (found,) = jnp.nonzero(~jnp.isnan(returns), size=RECENT_EPISODES, fill_value=len(returns))
        return Log(returns.at[found].get(mode="fill")[::-1], self.sound.all())


class Resident(Trainer):
    """Episodes begin, and checkpoints are made, in the CPU's `stream`: so either device reads them.

    In between, `live` takes its place.
    """

    live: Live

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        envs: Any = self.stream.envs
        self._copies, self._guide = envs.batch, TracedGuide(self.curriculum)
        shown = {name: getattr(envs.batch.out, name) for name in SHOWN}
        shown["short_rewards"] = np.zeros(self.stream.count, np.float32)
        self._shown = {name: array for name, array in shown.items() if array.size}
        self._launch = envs.launcher([*MEMORY, "actions", *self._shown])

    def begin(self) -> None:
        super().begin()
        self.send()

    def take_up(self, route: Route) -> None:
        super().take_up(route)
        self.send()

    def load(self, header: dict[str, Any], arrays: State) -> bool:
        whole = super().load(header, arrays)
        self.send()
        return whole

    def save(self) -> tuple[dict[str, Any], State]:
        for name, rows in self._copies.memory().items():
            rows[:] = getattr(self.live, name)
        self.stream.observations = np.asarray(self.live.observations)
        self.stream.returns = np.array(self.live.returns, np.float64)
        self._guide.fetch(self.live.counts, self.live.starts)
        return super().save()

    def send(self) -> None:
        """Move what the host has set up onto the card."""
        stream, (copies, states) = self.stream, self._copies.memory().values()
        guided = self._guide.counts(), self._guide.starts()
        live = Live(copies, states, stream.observations, stream.masks, stream.returns, *guided)
        self.live = jax.tree.map(jnp.array, live)

    def new_key(self) -> Array:
        """Return a key for JAX's generator. A checkpoint then needs only the host's."""
        return self.rng.integers(2**32, size=2, dtype=np.uint32)

    def record(self, log: Log, horizon: int) -> None:
        """Count a rollout's steps and episodes."""
        returns, sound = jax.device_get(log)
        self.stream.steps += horizon * self.stream.count
        self.require_sound(sound)
        self.recent.extend(returns[~np.isnan(returns)].tolist())
        if starts := self.live.starts:
            self.live = self.live._replace(starts=self._guide.tally(starts, horizon))

    def require_sound(self, sound: Array) -> None:
        if not sound:
            raise PocketError(
                f"By step {self.steps:,}, the world gave a reading or reward that is NaN or "
                "infinite, or a mask that allows no action. With --set device=cpu, the error "
                "says which."
            )

    def move(self, live: Live, actions: Array, key: Array | None = None) -> tuple[Live, Moved, Log]:
        """Step every copy, as part of a compiled JAX function. `key` draws starts on a route."""
        wide = jnp.stack([actions, 0 * actions], axis=1, dtype=np.int32)  # each row is one int64
        live, out = self._queue(self._launch, live, wide)
        terminated, _, stopped, won = out["flags"]
        count, stack = self.stream.count, self.stream.stack
        shape = (count, *self._copies.observation_space.shape)
        seen = frames = out["observations"].reshape(shape)
        last = out.get("final_observations", frames).reshape(shape)
        if stack > 1:
            last, seen = (push_frames(live.observations, each, jnp) for each in (last, frames))
            seen = by_row(stopped, first_frames(frames, stack), seen)
        returns = live.returns + out["short_rewards"]
        sound = jnp.isfinite(returns) & jnp.isfinite(frames).reshape(count, -1).all(axis=1)
        masks = last_masks = None
        if "masks" in out:
            masks = out["masks"] != 0
            last_masks = out.get("final_masks", masks) != 0
            last_masks |= ~last_masks.any(axis=1, keepdims=True)
            sound &= masks.any(axis=1) | (stopped & (not self.restart))
        won &= self._copies.world.winnable
        rewards = self.curriculum.pay(jnp, out["short_rewards"], terminated & ~won)
        log = Log(jnp.where(stopped, returns, jnp.nan), sound)
        live = live._replace(observations=seen, masks=masks)
        if live.counts:
            live, bonus = self._bonus(live, live.counts)
            rewards += jnp.where(stopped, 0, bonus)  # a reset brought those here, and no action did
        if live.starts:
            last = by_row(stopped, last, seen)  # for those that are cut off as too slow
            last_masks = None if masks is None else by_row(stopped, last_masks, masks)
            live, stopped = self._guide.follow(live, stopped, returns, won, key)
        live = live._replace(returns=jnp.where(stopped, 0, returns))
        return live, Moved(rewards, stopped, terminated, last, last_masks), log

    def _bonus(self, live: Live, counts: Counts) -> tuple[Live, Array]:
        own = None
        if not counts.ranges.size:
            answers = jnp.zeros((self.stream.count, 2), np.int32)
            live, out = self._queue(self._launch.cells, live, answers)
            own = out["actions"]
        bonus, counts = self._guide.bonus(counts, live.observations, own)
        return live._replace(counts=counts), bonus

    def _queue(
        self, launch: Callable[..., None], live: Live, actions: Array
    ) -> tuple[Live, dict[str, Array]]:
        """Queue the world's kernel on JAX's own stream and buffers, with no wait and no copy."""
        changed = {"copies": live.copies, "states": live.states, "actions": actions}
        results = {**changed, **self._shown}
        names = list(results)

        def callback(context: Any, outputs: list[Any], *aliased: Any) -> None:
            launch(stream=stream_of(context), **dict(zip(names, outputs, strict=True)))

        aliases = {k: k for k in range(len(changed))}
        call = buffer_callback(callback, list(results.values()), input_output_aliases=aliases)
        out = dict(zip(names, call(*changed.values()), strict=True))
        return live._replace(copies=out["copies"], states=out["states"]), out


def stream_of(context: Any) -> int:
    """Return the CUDA stream on which XLA runs a callback."""
    return context.stream
