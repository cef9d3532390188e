"""The rules by which decisions, observations and rewards become experience, each exactly once."""

import json
import logging
from typing import NamedTuple

import numpy as np

from pocketrl.device import clock
from pocketrl.device.actions import Offer
from pocketrl.device.store import Row, Store, day_of, pack, unpack
from pocketrl.learning import Transitions, transition_dtype
from pocketrl.learning.learner import Choice
from pocketrl.policy import PocketError

log = logging.getLogger("pocketrl")


class Observation(NamedTuple):
    time: float
    numbers: list[float]
    legal: np.ndarray
    offer: Offer | None = None

    @property
    def readings(self) -> np.ndarray:
        """What a learner is shown: the numbers, or with items a row for each."""
        return np.array(
            [self.numbers + row for row in self.offer.rows] if self.offer else self.numbers
        )


class Journal:
    """Its methods run inside a transaction of the store. `layout` is the id of the agent's."""

    def __init__(
        self,
        store: Store,
        layout: int,
        *,
        capacity: int,
        reward_wait: float | None,
        default_reward: float,
        max_gap: float | None,
    ) -> None:
        self.store, self.layout, self.capacity = store, layout, capacity
        self.reward_wait, self.default_reward, self.max_gap = reward_wait, default_reward, max_gap
        self.dtype = transition_dtype(store.layout(layout).interface)
        self.learning = True

    def experience(self, after: int = 0) -> Transitions:
        """Return the kept transitions after number `after`, in the agent's present layout."""
        return self.store.experience(after, self.store.layout(self.layout))

    def advance(self, now: float) -> None:
        """Let time pass, and give the default to every decision whose wait is over."""
        clock.advance(self.store.progress, now)
        for row in self.store.due():
            row, waited = self._earn(row, self.default_reward), self.reward_wait or 0.0
            self._update(row._replace(deadline=None, waited=waited))

    def open_decision(self) -> Row | None:
        progress = self.store.progress
        return self.store.decision(progress.decisions) if progress.open else None

    def follows(self, row: Row, pace: str, now: float) -> bool:
        """Whether an observation at `now` is the step after `row`, and not a gap or a jump."""
        return clock.is_one_step(self.store, row.id, pace, now - row.time, self.max_gap)

    def close(self, row: Row, outcome: str, seen: Observation | None, earned: float | None) -> None:
        """Record what the open decision led to. With nothing `seen`, it is never learned from."""
        self.store.progress.open = False
        self.store.progress.episode += outcome in ("ended", "cut")
        row = row._replace(outcome=outcome)
        if seen:
            item = unpack(row.state)[len(seen.numbers) :]
            row = row._replace(next_state=pack(seen.numbers + item), next_legal=_packed(seen))
        self._update(row if earned is None else self._earn(row, earned))

    def interrupt(self, row: Row, outcome: str = "gap") -> None:
        """Close a decision whose next state was not seen. Its own stands in."""
        self.close(row._replace(next_state=row.state, next_legal=row.legal), outcome, None, None)

    def record(
        self, seen: Observation, choice: Choice, label: str, *, release: int, simulated: bool
    ) -> int:
        progress, offer = self.store.progress, seen.offer
        progress.decisions, progress.open = progress.decisions + 1, True
        progress.real |= not simulated
        action, numbers, offered = choice.action, seen.numbers, None
        if offer:
            places = np.flatnonzero(seen.legal).tolist()
            offered = json.dumps([[offer.ids[k], offer.rows[k]] for k in places], default=_plain)
            numbers, action = numbers + offer.rows[int(action)], places.index(int(action))
        row = Row(
            id=progress.decisions,
            time=seen.time,
            day=day_of(seen.time),
            episode=progress.episode,
            state=pack(numbers),
            action=action if isinstance(action, int) else pack(action),
            source=choice.source,
            deadline=None if self.reward_wait is None else progress.age + self.reward_wait,
            layout=self.layout,
            label=label,
            legal=_packed(seen),
            probability=choice.probability,
            version=progress.version,
            release=release,
            simulated=simulated,
            offer=offered,
        )
        self.store.add_decision(row, self.capacity)
        return row.id

    def reward(self, id: int, value: float) -> bool:
        """Give a decision its reward, unless it has one or can no longer take one."""
        if not 1 <= id <= self.store.progress.decisions:
            raise PocketError(
                f"There is no decision {id}: this agent has made {self.store.progress.decisions}."
            )
        row = self.store.decision(id)
        if row and row.given is None:
            rides_along = row.outcome is None and self.reward_wait is None
            if row.deadline is not None or rides_along:
                self.store.credit(row, value)
                self._update(row._replace(given=value, deadline=None))
                return True
        if row is None or row.given is None:
            log.warning("The reward for decision %d came too late to count: see reward_wait.", id)
        elif row.given != value:
            log.warning("Decision %d keeps its first reward, %g, not %g.", id, row.given, value)
        return False

    def _earn(self, row: Row, reward: float) -> Row:
        self.store.credit(row, reward)
        return row._replace(earned=(row.earned or 0) + reward)

    def _update(self, row: Row) -> None:
        store = self.store
        store.put(row)
        if row.deadline is not None:
            return
        if row.next_state and self.learning:
            store.add_experience(row, self.capacity)
        if row.id <= store.progress.decisions - self.capacity:
            store.execute("DELETE FROM decisions WHERE id = ?", row.id)


def _plain(id: object) -> object:
    """Return an item's id as JSON can hold it."""
    return id.item() if isinstance(id, np.integer | np.floating) else str(id)


def _packed(seen: Observation) -> bytes:
    """Return the allowed set as a record holds it."""
    if seen.offer:
        return b"\1"
    return (seen.legal if seen.legal.dtype == bool else seen.legal.astype("<f4")).tobytes()
