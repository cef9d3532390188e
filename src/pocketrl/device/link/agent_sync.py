"""An `Agent`'s link: it delivers the agent's experience, and fetches the fleet's versions."""

import json
import math
import time
from contextlib import AbstractContextManager, suppress
from typing import Any

from pocketrl.device.acting import Acting
from pocketrl.device.journal import Journal
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.link.federating import Worker
from pocketrl.device.link.following import Following
from pocketrl.device.link.link import SURPRISED_EPSILON, SURPRISED_STEPS, Link, log
from pocketrl.device.link.settings import Cloud
from pocketrl.device.link.transport import Denied, parse
from pocketrl.learning import LEARNERS, Transitions, transition_dtype
from pocketrl.learning.dyna import RULES, Dyna
from pocketrl.learning.experience import RECORD_VERSION
from pocketrl.learning.grid import BINS
from pocketrl.policy import PocketError
from pocketrl.protocol import recipes
from pocketrl.protocol.messages import FEDERATED, MAX_WAIT, PROTOCOL, SHARED, Message

SYNC_EVERY = 60.0
WATCHED = 2000  # recent transitions in the model that notices surprises
OUTWEIGHED = 3  # times the device's own experience


class AgentSync(Link):
    """The agent's experience is numbered and durable, so a cursor is all that feeding needs."""

    def __init__(
        self,
        cloud: Cloud | str,
        learner_state: LearnerState,
        journal: Journal,
        lock: AbstractContextManager[Any],
    ) -> None:
        cloud, learner = Cloud.of(cloud), learner_state.learner
        if learner.kind not in LEARNERS:
            raise PocketError(
                f"A cloud trains the learners {', '.join(LEARNERS)}, not a fixed policy or a class "
                "of your own. Leave cloud= out, or use one of those."
            )
        if cloud.mode == FEDERATED and not learner.federated:
            raise PocketError(
                "A table's rows are readings, which a federated fleet's token does not let leave "
                "the device. Leave learner= out, or use a shared fleet."
            )
        self.learner_state, self.journal = learner_state, journal
        store = learner_state.store
        super().__init__(cloud, store, lock, journal.dtype, SYNC_EVERY, kept=journal.capacity)
        self._watcher: Dyna | None = None
        self._watched = self._surprised_until = 0
        self._convert_outbox()
        # Steps that were simulated while there was no link are no rehearsal, and stay here.
        cursor, latest = store.note("linked until") or 0, store.progress.transitions
        unlinked = "SELECT 1 FROM decisions WHERE simulated AND id > ? LIMIT 1"
        if store.execute(unlinked, cursor).fetchone():
            store.set_note("real from", latest)
        store.set_note("linked until", store.progress.decisions)
        self._real_from = store.note("real from") or 0

    def reload(self) -> None:
        super().reload()
        with self._lock, self.store.database.transaction():
            self.fleet_side = Following(self.learner_state)
            self._open_worker()

    def _open_worker(self) -> None:
        state = self.learner_state
        self.worker = Worker(self.store, state.layout, self.journal.capacity, state.seed)

    @property
    def following(self) -> Message:
        """The number, digest and experience of the fleet's promoted version, if it has one."""
        versions = self.fleet_side.release.versions
        return versions[0]._asdict() if versions else {}

    def sync(
        self, seconds: float = math.inf, *, inline: bool = False, download: bool = True
    ) -> None:
        """Exchange with the server for at most `seconds`; `inline` if the caller holds the lock."""
        limit = min(max(seconds, 0), self.cloud.timeout)
        self._gather()
        how: Any = {"download": download, "wait": min(limit / 2, MAX_WAIT)}
        with suppress(Denied):  # it has been logged, and the agent can learn alone
            if self.journal.learning and inline:
                # An exchange that outlasted an earlier call waits for the caller's lock.
                if not self._busy.locked():
                    self.exchange(**how)
            elif self.journal.learning:
                self._exchange_within(limit, **how)
        if self.journal.learning and download:
            with self._lock, self.store.transaction():
                self.learner_state.ready()
                self.fleet_side.judge()

    def contribute(self, deadline: float, *, inline: bool) -> int:
        """Train a federated fleet's network, and send it at once. Return on how many steps."""
        if self.cloud.mode != FEDERATED or not (self.fleet and self.online):
            return 0
        worker = self.worker
        with self._lock, self.store.transaction():
            try:
                if self.outbox.first() or not worker.prepare(
                    self.fleet_side.release, self._real_from
                ):
                    return 0
            except PocketError as error:
                self._complain(f"{error} The device carries on by itself.")
                return 0
        learned = worker.train(deadline)
        with self._lock, self.store.transaction():
            if worker is self.worker and (update := worker.update(learned)):
                self.outbox.seal(update, learned)
        self.sync(deadline - time.perf_counter(), inline=inline, download=False)
        return learned

    # These run inside a transaction.

    def acting(self, *, deciding: bool) -> Acting | None:
        """Return the fleet's version, unless the agent's own learner is to act."""
        acting = self.fleet_side.acting(deciding=deciding and self.journal.learning)
        if acting and self.cloud.mode == FEDERATED:
            acting.tries_of = self.worker.tries
        return acting

    def trains_for_us(self) -> bool:
        """Whether the agent's own learner can be left as it is.

        Offline it is trained, to take over once it has seen more, unless the fleet is far ahead.
        """
        self.learner_state.ready()
        own = min(self.store.progress.transitions, self.journal.capacity)
        knows_more = self.following.get("experience", 0) > OUTWEIGHED * own
        return (self.assisted or knows_more) and not self.fleet_side.needs_own()

    def leave(self) -> None:
        """Note that the agent's own policy is a new one, of which its turns say nothing."""
        self.fleet_side.turns.clear()

    def epsilon(self, *, real: bool) -> float:
        """Return a further chance of exploring at this decision."""
        if real and self.journal.learning:
            self._start()
        elif not real:
            self.store.set_note("linked until", self.store.progress.decisions + 1)
        if self.online:
            self._watcher = None
            return 0.0
        if self.cloud.offline_epsilon is not None:
            return self.cloud.offline_epsilon
        if self.learner_state.layout.interface.actions.kind == "discrete":
            self._watch()
        return SURPRISED_EPSILON * (self._watched < self._surprised_until)

    def close(self) -> None:
        self._stop()

    def _watch(self) -> None:
        latest, state = self.store.progress.transitions, self.learner_state
        if self._watcher is None or len(self._watcher.index) >= WATCHED:
            bins = state.learner.settings.get("bins", BINS)
            self._watcher = Dyna(state.layout.interface, bins=bins)
            self._watched = max(latest - WATCHED // 2, 0)
        numbers, steps = self.store.numbered_experience(self._watched, state.layout)
        surprises = self._watcher.absorb(steps, [1] * len(steps))
        for number, surprise, ended in zip(
            numbers.tolist(), surprises, steps["ended"], strict=True
        ):
            if ended or surprise:
                self._surprised_until = 0 if ended else number + SURPRISED_STEPS
        self._watched = latest

    def _convert_outbox(self) -> None:
        """Bring the records that wait from an earlier build or release into today's form."""
        store, today = self.store, [self.journal.layout, RECORD_VERSION]
        layout, version = noted = store.note("outbox records") or [1, 1]
        if noted != today:
            translation = store.translation(layout, self.learner_state.layout)
            dtype = transition_dtype(translation.source.interface, version)
            self.outbox.convert(dtype, translation.transitions)
            store.set_note("outbox records", today)

    # What `Link` asks for

    def _gather(self) -> None:
        if self.cloud.mode != SHARED:
            return
        with self._lock, self.store.transaction() as progress:
            cursor = self.store.note(SHARED) or 0
            if cursor < progress.transitions:
                ids, records = self.store.numbered_experience(cursor, self.learner_state.layout)
                records = records[~records["simulated"] | (ids > self._real_from)]
                if self.fleet.get("learner", self.learner_state.learner.kind) in RULES:
                    for name in ("time", "version", "release"):  # so that equal steps merge
                        records[name] = 0
                for record in records:
                    self.outbox.add(record.tobytes(), bool(record["ended"]))
                self.outbox.write()
                self.store.set_note(SHARED, progress.transitions)

    def _outgoing(self, records: Transitions, counts: list[int]) -> Message:
        return {**super()._outgoing(records, counts), "build": self.fleet["build"]}

    def _describe(self) -> Message:
        with self.store.transaction():
            self.learner_state.ready()
        state = self.learner_state
        if state.fixed:
            raise Denied(
                "The agent has adopted a policy that cannot learn, so it has left its fleet."
            )
        return {**recipes.describe(state.layout, state.learner), "protocol": PROTOCOL}

    def _agree(self, fleet: Message) -> None:
        if not isinstance(fleet.get("build"), str):
            raise Denied(f"Fleet {fleet['name']!r} did not name this app's build.")
        if self.learner_state.origin and not fleet["pretrained"]:
            log.warning(
                "Fleet %r started from nothing, so this agent keeps its own policy. To improve "
                "that together, run: pocketrl fleet release FLEET FILE",
                fleet["name"],
            )

    def _restored(self, held: int) -> None:
        super()._restored(held)
        self._open_worker()  # a new one, since another thread may be training the last
        self.worker.forget()

    def _download(self, wait: float) -> None:
        with self._lock, self.store.transaction():
            side = self.fleet_side
            side.turns.end_if_due()
            side.turns.settle()
            limit = side.release.facts.get("reward_limit")
            is_known = side.release.facts.get("fleet") == self.fleet["id"]
            turns = side.turns.unsent(limit) if limit and is_known else []
            report = {"turns": turns, "has": side.release.held}
        report |= {"position": self._receipt, "wait": round(wait, 3)}
        reply = parse(self._request("/v1/sync", json.dumps(report).encode(), timed=not wait))
        with self._lock:
            try:
                with self.store.transaction():
                    self.learner_state.ready()
                    self.fleet_side.turns.acknowledge(turns)
                    self.fleet_side.take(reply, self.fleet["id"], self.cloud.mode)
            except BaseException:
                self.learner_state.reload()
                with self.store.database.transaction():
                    self.fleet_side = Following(self.learner_state)
                raise
        self.assisted = self._allowed

    def _turn(self) -> float:
        if not self.journal.learning:
            return self._sync_every
        return super()._turn()
