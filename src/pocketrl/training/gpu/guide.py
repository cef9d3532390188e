"""The bonus and the starts along a route, on the card. Their rules are the CPU's, traced by JAX."""

from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pocketrl.policy.fields import Array
from pocketrl.training.explore.backward import TRIALS
from pocketrl.training.explore.bonus import slots_of
from pocketrl.training.explore.curriculum import Curriculum

if TYPE_CHECKING:
    from pocketrl.training.gpu.resident import Live


class Counts(NamedTuple):
    """A `CountBonus`'s arrays."""

    visits: Array  # float32, which stops growing where an int32 would wrap round
    ranges: Array  # empty where the world names its own cells


class Starts(NamedTuple):
    """A `BackwardStarts`'s arrays. The window stands still during a rollout."""

    route: dict[str, Array]  # for each step of the route, a row of these fields of `Live`
    to_earn: Array
    front: Array
    starts: Array
    left: Array
    judged: Array  # the trials and successes of this rollout


class TracedGuide:
    """Carries a `Curriculum`'s state to the card and back, and does its work in between."""

    def __init__(self, guide: Curriculum) -> None:
        self.curriculum = guide

    def counts(self) -> Counts | None:
        if not (bonus := self.curriculum.bonus):
            return None
        ranges: Array = bonus.cells.ranges
        if not (bonus.cells.own or ranges.size):  # compiled code needs their shape from the start
            readings = self.curriculum.stream.observations[0].size // self.curriculum.stream.stack
            ranges = np.array([[np.inf], [-np.inf]], np.float32).repeat(readings, axis=1)
        return Counts(bonus.visits.astype(np.float32), ranges)

    def starts(self) -> Starts | None:
        if not (starts := self.curriculum.starts):
            return None
        route = starts.route
        envs: Any = self.curriculum.source.open(starts.length, restart=False)
        with closing(envs):
            envs.restore(route.snapshots)
            rows = {**envs.batch.memory(), "observations": route.observations}
        rows.update({} if starts.stream.masks is None else {"masks": route.masks})
        window = np.int32(starts.front), starts.starts, starts.left, np.zeros(2, np.int32)
        return Starts(rows, route.to_earn, *window)

    def fetch(self, counts: Counts | None, starts: Starts | None) -> None:
        """Bring the curriculum up to date, for a checkpoint."""
        if counts and (bonus := self.curriculum.bonus):
            bonus.visits = np.array(counts.visits, np.int64)
            bonus.cells.ranges = np.array(counts.ranges)
        if starts and (backward := self.curriculum.starts):
            backward.starts[:], backward.left[:] = starts.starts, starts.left

    def tally(self, starts: Starts, horizon: int) -> Starts:
        """Judge the window after a rollout. Of a great many trials, only the share counts."""
        backward = self.curriculum.starts
        assert backward
        trials, successes = np.asarray(starts.judged).tolist()
        backward.waited += horizon * backward.stream.count
        backward.tally(min(trials, TRIALS), successes * TRIALS // max(trials, TRIALS))
        return starts._replace(front=np.int32(backward.front), judged=np.zeros(2, np.int32))

    def bonus(self, counts: Counts, seen: Array, own: Array | None) -> tuple[Array, Counts]:
        """Count a step that led to `seen`, or to the world's `own` cells, and return its bonus."""
        bonus, ranges = self.curriculum.bonus, counts.ranges
        assert bonus
        with jax.enable_x64():  # so that a cell has the same slot on either device
            if own is None:
                cells, ranges = bonus.cells.grid(jnp, seen, ranges)
            else:
                cells = jax.lax.bitcast_convert_type(own, np.int64)
            slots = slots_of(cells).astype(np.int32)
        visits = counts.visits.at[slots].add(1)
        return bonus.pay(jnp, visits[slots]), Counts(visits, ranges)

    def follow(
        self, live: "Live", stopped: Array, returns: Array, won: Array, key: Any
    ) -> tuple["Live", Array]:
        """Start anew the copies that `stopped` or are out of time, and return which those are."""
        backward, old = self.curriculum.starts, live.starts
        assert backward and old
        ended = stopped | (old.left == 1)
        judged = jnp.stack(backward.judge(old.front, old.starts, old.to_earn, returns, won))
        keys = jax.random.split(key)
        starts, left = backward.draw(jnp, old.front, *jax.random.uniform(keys[0], (2, len(ended))))
        starts = jnp.minimum(starts, backward.length - 1)  # float32 may round up
        rows = {name: array[starts] for name, array in old.route.items()}
        rows["copies"] = self._reseeded(rows["copies"], keys[1])
        moved = ended & ((starts > 0) | ~stopped)  # the world's own beginning is kept, as on a CPU
        new = old._replace(
            starts=jnp.where(ended, starts, old.starts),
            left=jnp.where(ended, left, old.left - 1),
            judged=old.judged + (judged & ended).sum(axis=1),
        )
        fields: Any = {k: by_row(moved, row, getattr(live, k)) for k, row in rows.items()}
        return live._replace(starts=new, **fields), ended

    def _reseeded(self, copies: Array, key: Array) -> Array:
        """Give rows of bytes fresh generators, for which any bits will do."""
        envs: Any = self.curriculum.stream.envs
        generators, first = envs.batch.copies.dtype.fields["rngs"]
        bits = jax.random.bits(key, (len(copies), generators.itemsize), np.uint8)
        return copies.at[:, first : first + generators.itemsize].set(bits)


def by_row(chosen: Array, these: Array, others: Array) -> Array:
    """Return the `chosen` rows of `these`, and the rest from `others`."""
    return jnp.where(chosen.reshape(-1, *[1] * (these.ndim - 1)), these, others)
