"""`Client`: the four calls of CARL (Faisal), for an app with its own loop and discrete states."""

import hashlib
import json
import random
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pocketrl.base.checks import count, number
from pocketrl.device.actions import MAX_ACTIONS
from pocketrl.device.database import Location, home
from pocketrl.device.link.link import SURPRISED_EPSILON, SURPRISED_STEPS
from pocketrl.device.link.settings import Cloud, Criteria, Status, require_criteria, when_online
from pocketrl.device.link.table_link import TableLink
from pocketrl.device.link.transport import Denied, parse, within
from pocketrl.device.sensor import MAX_CATEGORIES
from pocketrl.device.store import Store
from pocketrl.learning import transition_dtype
from pocketrl.learning.dyna import RULES, Cell, Dyna
from pocketrl.learning.frontier import FrontierExplorer
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError, Policy
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, MAX_NUMBER, MAX_WAIT, Message

SYNC_EVERY = 2.0
SAVE_SECONDS = 30.0  # the most local learning that a kill can undo; the outbox loses nothing
UPDATES_AT_ENDING = 64  # times the updates of one step
MOST_UNWRITTEN = 4096


class Client(TableLink):
    """A table of action values that a server plans for, and that plans for itself when cut off.

    A state is a whole number, or one for each of `states`. An action is its index.

    Args:
        states: How many states there are, or how many values each part of a state has: `54`,
            `(6, 9)` or `{"row": 6, "column": 9}`.
        actions: How many there are, or their names.
        rule: `q-learning` or `sarsa`.
        epsilon: The chance of a random action in `act`.
        curious: Whether `act` seeks out the actions that nobody has tried.
        local_updates: Planning updates for each step while the server is not planning.
        max_states: Rows in the device's table and model.
        store: The SQLite file of the outbox and the table; by default one for each token.
        write_each_step: Whether a step is on disk when its call returns. If not, steps are written
            in batches, which costs far less, and a kill loses those not yet written.
        background: Whether a thread uploads and downloads. If not, `sync_policy` and `flush` do.
    """

    def __init__(
        self,
        cloud: Cloud | str,
        *,
        states: int | Sequence[int] | Mapping[str, int],
        actions: int | Sequence[str],
        gamma: float = 0.95,
        rule: str = "q-learning",
        epsilon: float = 0.1,
        curious: bool = True,
        local_updates: int = 10,
        max_states: int = 20_000,
        store: Location | None = None,
        write_each_step: bool = True,
        background: bool = True,
        seed: int | None = None,
    ) -> None:
        cloud = Cloud.of(cloud)
        if cloud.mode == FEDERATED:
            raise PocketError(
                "A Client uploads its states, which a federated fleet's token forbids. Use an "
                "Agent, or a shared fleet."
            )
        self.interface = _interface(states, actions)
        self.epsilon, self.curious = number("epsilon", epsilon, 0, 1), curious
        self.local_updates = count("local_updates", local_updates, 10**6, low=0)
        self._rule = rule
        self._rng = random.Random(seed)
        self._start_table(gamma, max_states)
        self._sizes = [field.categories for field in self.interface.inputs.fields]
        width, self._actions = len(self._sizes), self.interface.actions.outputs
        self._pack = struct.Struct(f"<{width}fif{width}f{self._actions}s?x").pack
        self._all_legal = b"\1" * self._actions
        self._surprised, self._saved_at = 0, time.monotonic()
        self._asking = threading.Lock()

        name = hashlib.sha256(cloud.token.encode()).hexdigest()[:16]
        opened = Store(home() / "clients" / f"{name}.db" if store is None else store)
        self._most_unwritten = (
            0
            if write_each_step and opened.database.path
            else min(MOST_UNWRITTEN, cloud.outbox // 16)
        )
        try:
            self._restore(opened)
            dtype = transition_dtype(self.interface, 1)
            super().__init__(cloud, opened, threading.RLock(), dtype, SYNC_EVERY)
        except BaseException:
            opened.close()
            raise
        if background:
            self._start()

    def act(self, state: Any) -> int:
        """Choose an action from the device's own table. This never waits for the network."""
        epsilon, offline = self.epsilon, self.cloud.offline_epsilon
        if offline is not None:
            epsilon = epsilon if self.online else offline
        elif self._surprised and not self.assisted:
            epsilon = max(epsilon, SURPRISED_EPSILON)
        return self._choose(self._cell(state), epsilon, self.curious)

    def best(self, state: Any) -> int:
        """Return the best action that the device knows, without exploring."""
        return self._choose(self._cell(state), 0.0, curious=False)

    def egreedy(self, state: Any, epsilon: float = 0.1, *, deadline: float = 0.25) -> int:
        """Let the server choose; if it has not within `deadline` seconds, choose locally."""
        cell, epsilon = self._cell(state), number("epsilon", epsilon, 0, 1)
        quick = self.transport.delay < number("deadline", deadline, 0, 3600)
        if quick and self.online and self._asking.acquire(blocking=False):
            action = within(deadline, lambda: self._ask(cell, epsilon))
            if action is not None:
                return action
        if not self.online and self.cloud.offline_epsilon is not None:
            epsilon = self.cloud.offline_epsilon
        return self._choose(cell, epsilon, curious=False)

    def update_model(
        self, state: Any, action: int, next_state: Any, reward: float, ended: bool = False
    ) -> Status:
        """Learn from a step, and store it for the server, which gets it as soon as it can."""
        return self.batch_observations(
            state, action, next_state, reward, ended, criteria=when_online
        )

    def batch_observations(
        self,
        state: Any,
        action: int,
        next_state: Any,
        reward: float,
        ended: bool = False,
        *,
        criteria: Criteria | None = None,
    ) -> Status:
        """Like `update_model`, but hold uploads until `criteria` (or the cloud's) are met."""
        cell, after = self._cell(state), self._cell(next_state)
        if not isinstance(action, int) or not 0 <= action < self._actions:
            action = count("action", action, self._actions - 1, low=0)
        if type(reward) is not float or not -MAX_NUMBER <= reward <= MAX_NUMBER:
            reward = number("reward", reward, -MAX_NUMBER, MAX_NUMBER)
        if criteria is not self.criteria:
            require_criteria(criteria := self.cloud.criteria if criteria is None else criteria)
            self.criteria = criteria
        record = self._pack(*cell, action, reward, *after, self._all_legal, ended)
        with self._lock:
            self.outbox.add(record, bool(ended))
            if len(self.outbox.unwritten) > self._most_unwritten:
                self._gather()
            surprise = self.table.observe(cell, action, reward, None if ended else after)
            self._surprised = 0 if ended else max(self._surprised - 1, SURPRISED_STEPS * surprise)
            if not self.assisted:
                self.table.plan(self.local_updates * (UPDATES_AT_ENDING if ended else 1))
        if not self._wake.is_set() and (self.online or self.outbox.unwritten):
            self._wake.set()
        return self.status

    def sync_policy(self, *, seconds: float | None = None) -> bool:
        """Upload what is due, let the server plan on it, and take its table if that has changed.

        Return whether that was done within `seconds` (by default the cloud's timeout). While the
        link is known to be down, this returns at once.
        """
        seconds = self._limit(seconds)
        wait = min(seconds, self.cloud.timeout, 2 * MAX_WAIT) / 2
        done = self._exchange_within(seconds, wait=wait)
        self._save_if_due()
        return done

    def flush(self, *, seconds: float | None = None) -> bool:
        """Upload everything, whatever the criteria. Return whether the outbox is now empty."""
        self._exchange_within(self._limit(seconds), force=True, download=False)
        return not self.outbox.waiting

    def policy(self) -> Policy:
        """Return the device's table, to save or evaluate."""
        with self._lock:
            return self.table.policy()

    def close(self) -> None:
        """Upload what is left if the link is up, and let go of the store, which keeps the rest."""
        if self._closed:
            return
        try:
            self._gather()
            if self.online and self.outbox.waiting:
                with suppress(Denied):  # it has been logged
                    self.flush()
            self._save()
        finally:
            self._stop()
            with self._lock:
                self.store.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _limit(self, seconds: float | None) -> float:
        return self.cloud.timeout if seconds is None else number("seconds", seconds, 0, 10**6)

    def _cell(self, state: Any) -> Cell:
        parts = state
        if type(parts) is not tuple:
            parts = parts.tolist() if hasattr(parts, "tolist") else parts
            parts = tuple(parts) if isinstance(parts, list | tuple) else (parts,)
        try:
            if parts in self.table.index:
                return parts
            cell = tuple(map(int, parts))
            if cell == parts and all(0 <= x < n for x, n in zip(cell, self._sizes, strict=True)):
                return cell
        except (OverflowError, TypeError, ValueError):
            pass
        raise PocketError(
            f"A state is whole numbers from 0 and below {self._sizes}, not {state!r}."
        )

    def _choose(self, cell: Cell, epsilon: float, curious: bool) -> int:
        with self._lock:
            row = self.table.index.get(cell)
            if row is not None and curious and (action := self._explorer.curious(row)) is not None:
                return action
            if row is None or self._rng.random() < epsilon:
                return self._rng.randrange(self._actions)
            return self._explorer.best(row)

    def _ask(self, cell: Cell, epsilon: float) -> int | None:
        try:
            if not self.fleet:
                self._join()
            body = json.dumps({"state": list(map(int, cell)), "epsilon": epsilon}).encode()
            reply = parse(self.transport.request("/v1/egreedy", body))
            return count("The server's action", reply.get("action"), self._actions - 1, low=0)
        except PocketError as error:
            self._went_offline(error)
            return None
        finally:
            self._asking.release()

    def _gather(self) -> None:
        with self._lock:
            if self.outbox.unwritten:
                with self.store.database.transaction():
                    self.outbox.write()

    def _describe(self) -> Message:
        return messages.describe(self.interface, self._rule, self.table.gamma)

    def _agree(self, fleet: Message) -> None:
        theirs = messages.interface_of(fleet)
        sizes = [f.categories * (not f.start) for f in theirs.inputs.columns]
        names, own = theirs.actions.names, self.interface.actions.names
        numbered = all(name.isdigit() for name in own) or all(name.isdigit() for name in names)
        if fleet["learner"] not in RULES:
            raise Denied(f"Fleet {fleet['name']!r} runs a network. Join it with an Agent.")
        if sizes != self._sizes or len(names) != len(own) or not (numbered or names == own):
            raise Denied(
                f"Fleet {fleet['name']!r} has states of {sizes} and the actions {names}, but this "
                f"client has {self._sizes} and {own}."
            )

    def _experience(self) -> float:
        totals = self.outbox.totals
        return totals["sent"] + self.outbox.waiting + min(totals["dropped"], self.cloud.outbox)

    def _take(self, model: Message, following: Message) -> None:
        table = messages.read_table(model, self.interface)
        if self._is_undone(following):
            self._start_table(self.table.gamma, self.table.max_states)
        self.table.take(table)
        self.following = following

    def _turn(self) -> float:
        with suppress(PocketError):  # a full disk shows at the next update_model
            self._save_if_due()
        return super()._turn()

    def _start_table(self, gamma: float, max_states: int) -> None:
        self.table = Dyna(self.interface, rule=self._rule, gamma=gamma, max_states=max_states)
        self._explorer = FrontierExplorer(self.table, self._rng)

    def _restore(self, store: Store) -> None:
        own = {"states": self._sizes, "actions": self._actions}
        with store.database.transaction():
            if store.note("agent") or store.note("client") not in (None, own):
                raise PocketError(
                    f"{store.database.name} belongs to an agent, or to a client with other states "
                    "or actions. Its data is untouched. Pass another store=."
                )
            store.set_note("client", own)
            if arrays := store.arrays("table"):
                self.table.load(arrays)

    def _save_if_due(self) -> None:
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self.store.database.path:
            with self._lock, self.store.database.transaction():
                self.store.set_arrays("table", self.table.save())
                self.store.set_note("following", self.following)


def _interface(states: Any, actions: Any) -> Interface:
    if not isinstance(states, Mapping):
        sizes = states if isinstance(states, list | tuple) else [states]
        states = {f"state.{k}": size for k, size in enumerate(sizes)}
    count("The number of parts in states", len(states), 256)
    fields = tuple(
        Field(str(name), categories=count("A size in states", size, MAX_CATEGORIES))
        for name, size in states.items()
    )
    if not isinstance(actions, list | tuple):
        actions = range(count("actions", actions, MAX_ACTIONS, low=2))
    names = tuple(map(str, actions))
    count("The number of different actions", len(set(names)), MAX_ACTIONS, low=max(len(names), 2))
    return Interface(Inputs(fields), Actions(names=names))
