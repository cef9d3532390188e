"""An `Agent`'s link: it feeds the outbox from experience, and takes the fleet's model."""

import io
import math
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

from pocketrl.device.journal import Journal
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.link.link import SURPRISED_EPSILON, SURPRISED_STEPS, Link, log
from pocketrl.device.link.settings import Cloud
from pocketrl.device.link.transport import Denied
from pocketrl.learning import DQN, QLearning, Transitions, transition_dtype
from pocketrl.learning.dyna import Dyna
from pocketrl.learning.experience import as_version
from pocketrl.learning.grid import BINS
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, MAX_WAIT, SHARED, Message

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
        cloud = Cloud.of(cloud)
        if not isinstance(learner_state.learner, DQN | QLearning):
            raise PocketError(
                "A cloud trains the learners dqn, q-learning and sarsa, not a fixed policy or a "
                "class of your own. Leave cloud= out, or use one of those."
            )
        if cloud.mode == FEDERATED and not isinstance(learner_state.learner, DQN):
            raise PocketError(
                "A table's rows are readings, which a federated fleet's token does not let leave "
                "the device. Use the dqn learner, or a shared fleet."
            )
        dtype = transition_dtype(learner_state.layout.interface, 1)
        super().__init__(cloud, learner_state.store, lock, dtype, SYNC_EVERY)
        self.learner_state, self.journal = learner_state, journal
        self._watcher: Dyna | None = None
        self._watched = self._surprised_until = 0

    def sync(
        self, seconds: float = math.inf, *, inline: bool = False, download: bool = True
    ) -> None:
        """Exchange with the server for at most `seconds`; `inline` if the caller holds the lock."""
        limit = min(max(seconds, 0), self.cloud.timeout)
        self._gather()
        how: Any = {"download": download, "wait": min(limit / 2, MAX_WAIT)}
        with suppress(Denied):  # it has been logged, and the agent can learn alone
            if self.journal.learning and inline:
                self.exchange(**how)
            elif self.journal.learning:
                self._exchange_within(limit, **how)

    def offer(self, seconds: float, *, inline: bool) -> None:
        """Send freshly trained weights at once, before the fleet's average moves on."""
        if self.cloud.mode == FEDERATED:
            self.sync(seconds, inline=inline, download=False)

    def trains_for_us(self) -> bool:
        """Whether the device should leave training to the server. Runs inside a transaction.

        That holds offline too for a network that knows far more than the device's own experience,
        on which it would only overfit.
        """
        own = min(self.store.progress.transitions, self.journal.capacity)
        knows_more = self.following.get("experience", 0) > OUTWEIGHED * own
        if self.assisted:
            return self.cloud.mode == SHARED
        return knows_more and isinstance(self.learner_state.learner, DQN)

    def leave(self) -> None:
        """Note that the agent no longer runs the fleet's model."""
        self.following, self.online, self.assisted = {}, False, False  # so that it joins again

    def epsilon(self, *, real: bool) -> float:
        """Return a further chance of exploring at this decision. Runs inside its transaction."""
        if real and self.journal.learning:
            self._start()
        if self.online:
            self._watcher = None
            return 0.0
        if self.cloud.offline_epsilon is not None:
            return self.cloud.offline_epsilon
        self._watch()
        return SURPRISED_EPSILON * (self._watched < self._surprised_until)

    def close(self) -> None:
        self._stop()

    def _watch(self) -> None:
        latest, view = self.store.progress.transitions, self.learner_state.view
        if self._watcher is None or len(self._watcher.index) >= WATCHED:
            self._watcher = Dyna(
                view.interface, bins=getattr(self.learner_state.learner, "bins", BINS)
            )
            self._watched = max(latest - WATCHED // 2, 0)
        steps = view.transitions(self.journal.experience(self._watched))
        numbers = range(latest - len(steps) + 1, latest + 1)
        surprises = self._watcher.absorb(steps, [1] * len(steps))
        for number, surprise, ended in zip(numbers, surprises, steps["ended"], strict=True):
            if ended or surprise:
                self._surprised_until = 0 if ended else number + SURPRISED_STEPS
        self._watched = latest

    def _gather(self) -> None:
        with self._lock, self.store.transaction() as progress:
            cursor = self.store.note(self.cloud.mode) or 0
            if self.cloud.mode == SHARED and cursor < progress.transitions:
                interface = self.learner_state.layout.interface
                for record in as_version(self.journal.experience(cursor), interface, 1):
                    self.outbox.add(record.tobytes(), bool(record["ended"]))
                self.outbox.write()
                self.store.set_note(SHARED, progress.transitions)
            elif self.cloud.mode == FEDERATED and self.fleet and self.online:
                self._seal_weights(progress.trained, cursor)

    def _seal_weights(self, trained: int, cursor: int) -> None:
        """Offer what was learned since the last time. One offer at most waits in the outbox."""
        if trained == cursor or self.outbox.first():
            return
        follows = self.following.get("fleet") == self.fleet["id"]
        steps = trained - cursor if follows else trained
        self.learner_state.ready()
        if steps > 0 and isinstance(self.learner_state.learner, DQN):
            learner = self.learner_state.learner
            weights = messages.write_arrays({k: learner.share()[k] for k in learner.federated})
            epoch = self.following["epoch"] if follows else None
            self.outbox.seal({**weights, "steps": steps, "epoch": epoch}, steps)
        self.store.set_note(FEDERATED, trained)

    def _outgoing(self, records: Transitions) -> Transitions:
        view = self.learner_state.view
        return as_version(view.transitions(records), view.interface, 1)

    def _describe(self) -> Message:
        with self.store.transaction():
            self.learner_state.ready()
        learner, interface = self.learner_state.learner, self.learner_state.view.interface
        if isinstance(learner, DQN):
            return messages.describe(interface, learner.kind, learner.gamma, hidden=learner.hidden)
        if isinstance(learner, QLearning):
            return messages.describe(interface, learner.kind, learner.gamma, bins=learner.bins)
        raise Denied("The agent has adopted a policy that cannot learn, so it has left its fleet.")

    def _join(self) -> None:
        super()._join()
        self._gather()  # weights are sealed only for a fleet that is known

    def _agree(self, fleet: Message) -> None:
        name = f"Fleet {fleet['name']!r}"
        if fleet["pretrained"]:
            if self.following.get("fleet") != fleet["id"] or not self.learner_state.origin:
                self._adopt(name)
            return
        with self._lock:
            own = self._describe()
        if (own["learner"] == "dqn") == (fleet["learner"] == "dqn"):
            own["learner"] = fleet["learner"]  # q-learning and sarsa share a table
        for key in ("sensors", "actions", "learner", "hidden", "bins"):
            if own[key] != fleet[key]:
                raise Denied(f"{name} has the {key} {fleet[key]}, but this agent has {own[key]}.")
        if self.learner_state.origin:
            advice = (
                f"{name} started from nothing, so this agent keeps its own policy. To improve that "
                "together, make the fleet with: pocketrl fleet create --policy FILE."
            )
            if self.cloud.mode == FEDERATED:
                raise Denied(advice)
            log.warning("%s", advice)

    def _adopt(self, name: str) -> None:
        """Take the layout of a fleet that was made from a policy file."""
        data = self.transport.request("/v1/policy", timed=False).body
        policy = Policy.load(io.BytesIO(data), max_bytes=MAX_AGENT_BYTES)
        with self._lock:
            try:
                with self.store.transaction() as progress:
                    trained = progress.trained
                    self.learner_state.adopt(policy)
                    if self.learner_state.fixed:
                        raise PocketError(self.learner_state.fixed)
                    progress.trained = trained
                    self.store.set_note(FEDERATED, trained)
                    self.store.set_note("adopted", True)
            except PocketError as error:
                self.learner_state.reload()
                raise Denied(f"{name} has a policy that this agent cannot run: {error}") from error

    def _experience(self) -> float:
        with self.store.transaction() as progress:
            return (
                math.inf
                if self.learner_state.origin
                else min(progress.trained, self.journal.capacity)
            )

    def _take(self, model: Message, following: Message) -> None:
        try:
            with self.store.transaction() as progress:
                self.learner_state.ready()
                cursor = self.store.note(self.cloud.mode) or 0
                if self.cloud.mode == FEDERATED and cursor != progress.trained:
                    return  # it has trained meanwhile; that goes up first
                self.store.set_arrays("learner", self._load(model, following))
                self.store.set_note("following", following)
                if self.cloud.mode == SHARED:
                    progress.trained = max(progress.trained, cursor - self.outbox.waiting)
        except BaseException:
            self.learner_state.reload()
            raise
        self.following = following

    def _load(self, model: Message, following: Message) -> dict[str, np.ndarray]:
        learner = self.learner_state.learner
        if isinstance(learner, QLearning):
            table = messages.read_table(model, learner.interface)
            if self._is_undone(following):
                learner.start(learner.interface, np.random.default_rng(self.learner_state.seed))
            learner.take(table)
            return dict(learner.save())
        if not isinstance(learner, DQN):
            raise Denied("The agent runs a policy that cannot learn.")
        names = learner.shared if self.cloud.mode == SHARED else learner.federated
        weights = messages.read_arrays(model, *names)
        learner.check(weights)
        learner.follow(weights, following["experience"])
        return learner.save()

    def _turn(self) -> float:
        if not self.journal.learning:
            return self._sync_every
        return super()._turn()
