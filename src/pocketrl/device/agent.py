"""`Agent`: sensors, actions and rewards, joined to a learner and a store."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import unknown
from pocketrl.device import timers, updates
from pocketrl.device.acting import Acting
from pocketrl.device.actions import Offer, Range, inputs_of, kind_of_decision
from pocketrl.device.awaiting import awaited, finished
from pocketrl.device.behaviour import BehaviourPolicy
from pocketrl.device.callbacks import AppCallbacks, Reward, reward_number
from pocketrl.device.database import MEMORY, Location, default_path
from pocketrl.device.journal import Journal, Observation
from pocketrl.device.learner_state import LearnerState, PolicyLike
from pocketrl.device.reader import Reader
from pocketrl.device.sensor import Sensor, State
from pocketrl.device.store import Store, day_of, unpack
from pocketrl.learning import Learner
from pocketrl.learning.catalog import runs_as_shipped
from pocketrl.learning.exploration import Exploration, Schedule
from pocketrl.learning.layout import ITEM, Layout
from pocketrl.policy import Interface, PocketError, Policy

if TYPE_CHECKING:
    from pocketrl.device.link import Cloud
    from pocketrl.device.link.agent_sync import AgentSync

log = logging.getLogger("pocketrl")

CAPACITY = 20_000
REWARD_WAIT = 24 * 3600.0
MODES = ("training", "inference")

_OPEN: "weakref.WeakValueDictionary[Path, Agent]" = weakref.WeakValueDictionary()


class _Decided(NamedTuple):
    id: int
    action: Any
    state: State
    source: str


class Decision(_Decided):
    """A choice that is already on disk. `source` is `best`, `explored` or `rule`.

    `probability` is the chance that the action had, or for ranges its density, or None where that
    cannot be told. It is not one of the four that a decision unpacks to.
    """

    probability: float | None = None


class Training(NamedTuple):
    """What a call of `train` did: transitions learned from, those left, and why if it did none."""

    learned: int
    backlog: int
    skipped: str = ""


class Agent:
    """Learns which action to take from what its sensors read. See docs/guides/device.md.

    Args:
        name: Picks the store, so a restart carries on. `store` names a file instead.
        actions: Names, or a mapping from names to the functions that carry them out; or a
            `Range`, or several.
        items: Instead of actions: the sensors that describe each item that `decide` is offered.
        rewards: Functions of (state, action, next state), summed. Without any, call `reward`.
        episode_end: Whether a state ends the episode.
        allowed: The actions that may be taken in a state.
        learner: `model` (the default), `dqn`, `q-learning`, `sarsa`, or a `Learner`.
            It gets `settings`.
        epsilon: A number or schedule for plain epsilon-greedy; or pass `exploration`.
        policy: A file to start from. `adopt` replaces what has been learned since.
        cloud: A `Cloud`, or `https://TOKEN@host:port`, to join a fleet (docs/guides/cloud.md).
        apprentice: The app's own rule, which acts until `apprentice_steps` have been learned.
        reward_wait: Seconds for which `reward` is awaited, before `default_reward` stands in.
        max_gap: Seconds between observations beyond which they are not one step.
        capacity: Decisions and transitions that the store keeps.
    """

    def __init__(
        self,
        name: str,
        *,
        sensors: Sequence[Sensor],
        actions: Sequence[str | Range]
        | Mapping[str, Callable[[], Any] | None]
        | Range
        | None = None,
        items: Sequence[Sensor] | None = None,
        rewards: Reward | Sequence[Reward] = (),
        episode_end: Callable[[State], bool] | None = None,
        allowed: Callable[[State], Any] | None = None,
        learner: str | Learner | type[Learner] | None = None,
        epsilon: Schedule | None = None,
        exploration: Exploration | Literal["random"] | None = None,
        policy: PolicyLike | None = None,
        cloud: "Cloud | str | None" = None,
        mode: Literal["training", "inference"] | None = None,
        apprentice: Callable[..., Any] | None = None,
        apprentice_steps: int = 336,
        reward_wait: float | None = None,
        default_reward: float = 0.0,
        max_gap: float | None = None,
        train_on_battery: bool = False,
        store: Location | None = None,
        capacity: int = CAPACITY,
        relearn: bool = False,
        seed: int | None = None,
        clock: Callable[[], float] | None = None,
        **settings: Any,
    ) -> None:
        self.name, self.train_on_battery = name, train_on_battery
        self.clock = clock or (lambda: time.time())
        self.reader = Reader(sensors)
        self.actions = kind_of_decision(actions, items)
        self.app = AppCallbacks(self.actions, rewards, episode_end, allowed)
        self.behaviour = BehaviourPolicy(
            self.actions, epsilon, exploration, apprentice, apprentice_steps
        )
        self._lessons = apprentice_steps if apprentice else 0
        self.interface = Interface(inputs_of(self.reader, self.actions), self.actions.space)
        of_items = {ITEM + k: v for k, v in Reader(items).labels.items()} if items else {}
        layout = Layout(self.interface, self.reader.labels | of_items)
        if reward_wait is None and not self.app.rewards:
            reward_wait = REWARD_WAIT
        rules: dict[str, Any] = {
            "capacity": count("capacity", capacity, 10**7, low=2),
            "reward_wait": None if reward_wait is None else number("reward_wait", reward_wait, 0),
            "default_reward": reward_number("default_reward", default_reward),
            "max_gap": None if max_gap is None else number("max_gap", max_gap, 1e-3),
        }
        self._lock, self._training = threading.RLock(), threading.Lock()
        self._stop, self._simulating = threading.Event(), False

        location = default_path(name) if store is None else store
        self.path = None if location == MEMORY else Path(location).expanduser().resolve()
        if self.path and (earlier := _OPEN.pop(self.path, None)):
            earlier.close()  # a notebook cell that is run again takes over
        self.store = Store(location)
        self._release = weakref.finalize(self, _release, self.store, self.reader)
        try:
            with self.store.transaction() as progress:
                self.journal = Journal(self.store, updates.enrol(self.store, name, layout), **rules)
                self.layout = self.store.layout(self.journal.layout)
                progress.masked |= allowed is not None
                self.learner_state = LearnerState(
                    self.store, self.layout, learner, settings, self._enrol(seed)
                )
                self.learner_state.open(policy, relearn=relearn)
                self._set_mode(mode)
                self.link = None if cloud is None else self._link(cloud)
        except BaseException:
            self._release()
            raise
        if self.path:
            _OPEN[self.path] = self

    def _link(self, cloud: "Cloud | str") -> "AgentSync":
        from pocketrl.device.link.agent_sync import AgentSync  # HTTP and TLS are slow to import

        return AgentSync(cloud, self.learner_state, self.journal, self._lock)

    def _enrol(self, seed: int | None) -> int:
        """Note the agent in its store, and return the seed of its life."""
        store, stored = self.store, self.store.note("agent")
        if seed is None:
            seed = stored["seed"] if stored else int.from_bytes(os.urandom(4))
        seed = count("seed", seed, 2**63 - 1, low=0)
        facts = {"name": self.name, "seed": seed, "capacity": self.journal.capacity}
        if stored != facts:
            store.set_note("agent", facts)
            store.trim(self.journal.capacity)
        return seed

    @property
    def mode(self) -> str:
        """`training`, or `inference`, in which the agent neither explores nor learns."""
        return "training" if self.journal.learning else "inference"

    @mode.setter
    def mode(self, mode: str) -> None:
        with self._lock:
            self._set_mode(mode)

    def _set_mode(self, mode: str | None) -> None:
        if mode not in (*MODES, None):
            raise unknown("mode", mode, MODES)
        fixed, origin = self.learner_state.fixed, self.learner_state.origin
        if fixed and mode == "training":
            raise PocketError(f"This policy can only run in inference mode: {fixed}.")
        if mode is None and (fixed or (origin and runs_as_shipped(origin))):
            mode = "inference"
            log.warning(
                "This policy runs in inference mode%s. Pass mode='inference' to say that this is "
                "meant.",
                f": {fixed}" if fixed else ", unless mode='training' asks to improve it",
            )
        self.journal.learning = mode != "inference"

    def push(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Give sensors their values. Each is used, in place of a read, until the next push."""
        with self._lock:
            self.reader.push({**(values or {}), **named}, self.clock())

    def decide(
        self,
        readings: Mapping[str, Any] | None = None,
        /,
        *,
        allowed: Any = None,
        **named: Any,
    ) -> Decision:
        """Observe, choose an action and store the choice. Carrying it out is up to the caller.

        Readings given here, `allowed` and `items` hold for this decision only.
        """
        with self._lock:
            given = {**(readings or {}), **named}
            offer = self.actions.offer(
                None if "items" in self.reader.known else given.pop("items", None)
            )
            seen, state = self._observe(given, allowed, offer)
            with self.store.transaction() as progress:
                self._close_step(seen, state)
                wander = self.link.epsilon(real=not self._simulating) if self.link else 0.0
                acting = self._acting(deciding=True)
                with self._remembering(acting):
                    choice = self.behaviour.choose(
                        acting,
                        progress,
                        seen,
                        state,
                        seed=self.learner_state.seed,
                        learning=self.journal.learning,
                        wander=wander,
                    )
                progress.masked |= not seen.legal.all()
                label = self.actions.label(choice.action, offer)
                id = self.journal.record(
                    seen, choice, label, release=acting.release, simulated=self._simulating
                )
        decision = Decision(id, self.actions.shown(choice.action, offer), state, choice.source)
        decision.probability = choice.probability or None
        return decision

    def _acting(self, *, deciding: bool = False) -> Acting:
        own = self.learner_state.acting(learning=self.journal.learning)
        return (self.link and self.link.acting(deciding=deciding)) or own

    @contextmanager
    def _remembering(self, acting: Acting) -> Iterator[None]:
        """Keep a policy's memory in the store, since each decision may be another process's."""
        if not self.learner_state.fixed:
            yield
            return
        kept = self.store.arrays("memory")
        is_new = kept.pop("episode", None) != self.store.progress.episode
        acting.learner.memory = {} if is_new else kept
        yield
        episode = np.array(self.store.progress.episode)
        self.store.set_arrays("memory", {**acting.learner.memory, "episode": episode})

    def observe_once(self, readings: Mapping[str, Any] | None = None, /, **named: Any) -> Decision:
        """Decide, and call the chosen action's function. One that is async is run to its end."""
        with self._lock:
            decision = self.decide(readings, **named)
            with self._carrying_out(decision):
                for function, arguments in self.actions.calls(decision.action):
                    finished(function(*arguments))
        return decision

    async def observe_once_async(
        self, readings: Mapping[str, Any] | None = None, /, **named: Any
    ) -> Decision:
        """Like `observe_once`, but decide on a thread, and await the action on this event loop."""
        import asyncio

        decision = await asyncio.to_thread(self.decide, readings, **named)
        with self._carrying_out(decision):
            for function, arguments in self.actions.calls(decision.action):
                await awaited(function(*arguments))
        return decision

    @contextmanager
    def _carrying_out(self, decision: Decision) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            with self._lock, self.store.transaction():
                row = self.journal.open_decision()
                if row and row.id == decision.id:
                    self.journal.close(row._replace(deadline=None), "failed", None, None)
            if not isinstance(error, Exception):
                raise
            raise PocketError(
                f"Action {decision.action!r} failed with {error!r}. Decision {decision.id} is not "
                "learned from."
            ) from error

    def reward(self, decision: int | Decision, value: float) -> bool:
        """Store a decision's reward, now or much later. Return whether it counted.

        Only the first counts, so a call may be repeated after a crash.
        """
        id = count("The decision's id", getattr(decision, "id", decision), 2**63 - 1)
        value = reward_number("The reward", value)
        with self._lock, self.store.transaction():
            self.journal.advance(self.clock())
            return self.journal.reward(id, value)

    def end_episode(
        self, readings: Mapping[str, Any] | None = None, /, *, cut_off: bool = False, **named: Any
    ) -> None:
        """Observe a last time, without deciding. After a `cut_off`, more could have been earned."""
        with self._lock:
            seen, state = self._observe({**(readings or {}), **named}, deciding=False)
            with self.store.transaction():
                self._close_step(seen, state, "cut" if cut_off else "ended")

    def _observe(
        self,
        given: Mapping[str, Any],
        allowed: Any = None,
        offer: Offer | None = None,
        *,
        deciding: bool = True,
    ) -> tuple[Observation, State]:
        now = self.clock()
        numbers = self.reader.observe(now, given)
        state = self.reader.state(numbers)
        legal = self.app.legal(state, allowed, offer, deciding)
        return Observation(now, numbers, legal, offer), state

    def _close_step(self, seen: Observation, state: State, outcome: str = "step") -> None:
        journal, app = self.journal, self.app
        journal.advance(seen.time)
        if not (row := journal.open_decision()):
            return
        updated = row.layout != journal.layout
        if not updated and journal.follows(row, self.actions.pace(row.chosen), seen.time):
            action = row.item if row.offer else self.actions.shown(row.chosen, None)
            earned = app.earned(self.reader.state(unpack(row.state)), action, state)
            journal.close(row, "ended" if app.ends(state) else outcome, seen, earned)
        elif app.rewards:
            journal.close(row, "gap" if outcome == "step" else outcome, None, None)
        else:
            journal.interrupt(row, "gap" if outcome == "step" else outcome)

    def train(self, seconds: float | None = None, *, force: bool = False) -> Training:
        """Learn from new experience until there is none left or `seconds` are up.

        The next call resumes there. A device on its battery does nothing, unless with `force`.
        With a cloud, it first syncs, and leaves to the server what the server can do.
        """
        limit = math.inf if seconds is None else number("seconds", seconds, 0)
        deadline = time.perf_counter() + limit
        with self._training:
            with self._lock, self.store.transaction():
                if self.store.is_due(self.clock()):
                    self.journal.advance(self.clock())
            if self.link:
                self.link.sync(limit / 2, inline=self._simulating)
            done = self._learn(deadline, force)
            if self.link and self.journal.learning and self._has_power(force):
                offered = self.link.contribute(deadline, inline=self._simulating)
                return Training(offered, 0) if offered and done.skipped else done
            return done

    def _learn(self, deadline: float, force: bool) -> Training:
        with self._lock, self.store.transaction() as progress:
            backlog = min(progress.transitions - progress.trained, self.journal.capacity)
            if skipped := self._why_not_train(backlog, force):
                return Training(0, backlog, skipped)
            acting = self.learner_state.acting()
            acting.learner.epsilon = self.behaviour.epsilon(acting, progress)
        runs, learned = self.learner_state.train(self.journal.capacity, deadline), 0
        while True:
            with self._lock:  # between runs, other threads may decide and reward
                if (shown := next(runs, None)) is None:
                    return Training(learned, backlog - min(learned, backlog))
            learned += shown

    def _why_not_train(self, backlog: int, force: bool) -> str:
        if not self.journal.learning:
            return "inference mode"
        is_apprentice = self.store.progress.trained < self._lessons
        if self.link and not is_apprentice and self.link.trains_for_us():
            return "the cloud trains"
        if not backlog:
            return "no new experience"
        return "" if self._has_power(force) else "on battery"

    def _has_power(self, force: bool) -> bool:
        with self._lock:
            free = force or self.train_on_battery or self._simulating
            return free or not self.reader.on_battery(self.clock())

    def run(
        self, observe_every: float = 600, train_every: float = 7200, *, seconds: float | None = None
    ) -> None:
        """Observe and train on timers, until `stop`, Ctrl-C, or `seconds` have passed.

        A sensor, action or disk that fails is logged, and tried again at the next turn.
        """
        timers.run(self, observe_every, train_every, seconds, self._stop)

    def stop(self) -> None:
        """End `run`, from another thread, an action or a signal handler."""
        self._stop.set()

    def adopt(self, policy: PolicyLike) -> None:
        """Replace what has been learned with a policy. Stored experience is learned again."""
        with self._lock:
            try:
                with self.store.transaction():
                    old = self.learner_state.origin
                    was_shipped = self.learner_state.fixed or (old and runs_as_shipped(old))
                    self.learner_state.adopt(policy)
                    self.store.set_note("adopted", True)
                    if self.link:
                        self.link.leave()
            except BaseException:
                self.learner_state.reload()
                raise
            goes_on = was_shipped and self.journal.learning and not self.learner_state.fixed
            unasked = was_shipped or self.journal.learning
            self._set_mode("training" if goes_on else None if unasked else "inference")

    def policy(self) -> Policy:
        """Return what the agent knows now, to save, evaluate or export."""
        with self._lock, self.store.transaction():
            return self._acting().policy(masked=self.store.progress.masked)

    def taken_today(self, action: str) -> int:
        """Return how often an action was chosen since midnight, for a daily cap in `allowed`."""
        with self._lock, self.store.database.transaction():
            if self.actions.space.kind != "set" and action not in self.actions.space.names:
                raise unknown("action", action, self.actions.space.names)
            return self.store.taken(day_of(self.clock()), str(action))

    @contextmanager
    def simulated(self, clock: Callable[[], float], *, learn: bool) -> Iterator[None]:
        """Live by another clock, in one transaction. Without `learn`, act greedily and undo it."""
        with self._lock:
            real_clock, learning = self.clock, self.journal.learning
            self.clock, self._simulating, self.journal.learning = clock, True, learning and learn
            try:
                with self.store.database.transaction(keep=learn):
                    yield
            except BaseException:
                self.learner_state.reload()
                if self.link:
                    self.link.reload()
                raise
            finally:
                self.clock, self._simulating, self.journal.learning = real_clock, False, learning

    def close(self) -> None:
        """Let go of the store. Nothing is lost if this is never called."""
        self.stop()
        if self.link:
            self.link.close()
        with self._lock:
            self._release()

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} in {self.mode} mode, stored in {self.path or 'memory'}>"


def _release(store: Store, reader: Reader) -> None:
    reader.close()
    store.close()
