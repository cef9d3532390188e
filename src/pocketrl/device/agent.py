"""`Agent`: sensors, actions and rewards, joined to a learner and a store."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pocketrl.base.checks import count, number
from pocketrl.base.errors import unknown
from pocketrl.device import timers
from pocketrl.device.behaviour import BehaviourPolicy
from pocketrl.device.callbacks import AppCallbacks, Reward, reward_number
from pocketrl.device.database import MEMORY, Location, default_path
from pocketrl.device.journal import Journal, Observation
from pocketrl.device.learner_state import LearnerState, PolicyLike
from pocketrl.device.matching import describe, differences
from pocketrl.device.reader import Reader
from pocketrl.device.sensor import Sensor, State
from pocketrl.device.store import Store, day_of, unpack
from pocketrl.learning import Learner, Sarsa
from pocketrl.learning.exploration import Exploration, Schedule
from pocketrl.policy import Actions, Interface, PocketError, Policy

if TYPE_CHECKING:
    from pocketrl.device.link import Cloud
    from pocketrl.device.link.agent_sync import AgentSync

log = logging.getLogger("pocketrl")

CAPACITY = 20_000
REWARD_WAIT = 24 * 3600.0
MODES = ("training", "inference")

_OPEN: "weakref.WeakValueDictionary[Path, Agent]" = weakref.WeakValueDictionary()


class Decision(NamedTuple):
    """A choice that is already on disk. `source` is `best`, `explored` or `rule`."""

    id: int
    action: str
    state: State
    source: str


class Training(NamedTuple):
    """What a call of `train` did: transitions learned from, those left, and why if it did none."""

    learned: int
    backlog: int
    skipped: str = ""


class Agent:
    """Learns which action to take from what its sensors read. docs/device.md has every option.

    Args:
        name: Picks the store, so a restart carries on. `store` names a file instead.
        actions: Names, or a mapping from names to the functions that carry them out.
        rewards: Functions of (state, action, next state), summed. Without any, call `reward`.
        episode_end: Whether a state ends the episode.
        allowed: The actions that may be taken in a state.
        learner: `dqn` (the default), `q-learning`, `sarsa`, or a `Learner`. It gets `settings`.
        epsilon: A number or schedule for plain epsilon-greedy; or pass `exploration`.
        policy: A file to start from. `adopt` replaces what has been learned since.
        cloud: A `Cloud`, or `https://TOKEN@host:port`, to learn with a fleet (docs/cloud.md).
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
        actions: Sequence[str] | Mapping[str, Callable[[], Any] | None],
        rewards: Reward | Sequence[Reward] = (),
        episode_end: Callable[[State], bool] | None = None,
        allowed: Callable[[State], Iterable[str]] | None = None,
        learner: str | Learner | type[Learner] | None = None,
        epsilon: Schedule | None = None,
        exploration: Exploration | Literal["random"] | None = None,
        policy: PolicyLike | None = None,
        cloud: "Cloud | str | None" = None,
        mode: Literal["training", "inference"] | None = None,
        apprentice: Callable[[State], str] | None = None,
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
        self.app = AppCallbacks(actions, rewards, episode_end, allowed)
        self.behaviour = BehaviourPolicy(
            self.app, epsilon, exploration, apprentice, apprentice_steps
        )
        self.interface = Interface(self.reader.inputs, Actions(names=self.app.names))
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
            self.journal = Journal(self.store, self.interface, **rules)
            with self.store.transaction():
                seed = self._enrol(seed)
                self.learner_state = LearnerState(
                    self.store, self.interface, learner, settings, seed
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
        """Make sure that the store is this agent's, and return the seed of its life."""
        store, wanted = self.store, describe(self.reader.sensors, self.interface)
        stored = store.note("agent")
        found = differences(stored, wanted) if stored else []
        if found and store.progress.decisions:
            raise PocketError(
                f"Agent {self.name!r} has changed since {self.path} was made: {'; '.join(found)}. "
                "Its data is untouched. Undo the change, or archive that store and start anew: "
                f'pocketrl agent archive "{self.path}"'
            )
        if found:
            store.set_note("origin", None)
        if seed is None:
            seed = stored["seed"] if stored else int.from_bytes(os.urandom(4))
        seed = count("seed", seed, 2**63 - 1, low=0)
        facts = {"name": self.name, "seed": seed, "capacity": self.journal.capacity}
        if not stored or found or any(stored[key] != facts[key] for key in facts):
            store.set_note("agent", {**wanted, **facts})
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
        if self.learner_state.fixed and mode != "inference":
            message = f"This policy can only run in inference mode: {self.learner_state.fixed}."
            if mode:
                raise PocketError(message)
            log.warning("%s Pass mode='inference' to say that this is meant.", message)
        self.journal.learning = mode != "inference" and not self.learner_state.fixed

    def push(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Give sensors their values. Each is used, in place of a read, until the next push."""
        with self._lock:
            self.reader.push({**(values or {}), **named}, self.clock())

    def decide(
        self,
        readings: Mapping[str, Any] | None = None,
        /,
        *,
        allowed: Iterable[str] | None = None,
        **named: Any,
    ) -> Decision:
        """Observe, choose an action and store the choice. Carrying it out is up to the caller.

        Readings given here, and `allowed`, hold for this decision only.
        """
        with self._lock:
            seen, state = self._observe({**(readings or {}), **named}, allowed)
            with self.store.transaction() as progress:
                self._close_step(seen, state)
                self.learner_state.ready()
                wander = self.link.epsilon(real=not self._simulating) if self.link else 0.0
                action, source = self.behaviour.choose(
                    self.learner_state,
                    progress,
                    seen,
                    state,
                    learning=self.journal.learning,
                    wander=wander,
                )
                progress.real |= not self._simulating
                id = self.journal.record(seen, action, source)
        return Decision(id, self.app.names[action], state, source)

    def observe_once(self, readings: Mapping[str, Any] | None = None, /, **named: Any) -> Decision:
        """Decide, and call the chosen action's function."""
        with self._lock:
            decision = self.decide(readings, **named)
            try:
                self.app.carry_out(decision.action)
            except Exception as error:
                with self.store.transaction():
                    row = self.journal.open_decision()
                    if row and row.id == decision.id:
                        self.journal.close(row._replace(deadline=None), "failed", None, None)
                raise PocketError(
                    f"Action {decision.action!r} failed with {error!r}. Decision {decision.id} is "
                    "not learned from."
                ) from error
        return decision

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
            seen, state = self._observe({**(readings or {}), **named}, None, deciding=False)
            with self.store.transaction():
                self._close_step(seen, state, "cut" if cut_off else "ended")

    def _observe(
        self, given: Mapping[str, Any], allowed: Iterable[str] | None, *, deciding: bool = True
    ) -> tuple[Observation, State]:
        now = self.clock()
        numbers = self.reader.observe(now, given)
        state = self.reader.state(numbers)
        return Observation(now, numbers, self.app.legal(state, allowed, deciding)), state

    def _close_step(self, seen: Observation, state: State, outcome: str = "step") -> None:
        journal, app = self.journal, self.app
        journal.advance(seen.time)
        if not (row := journal.open_decision()):
            return
        before = unpack(row.state)
        if journal.follows(row, seen.time):
            earned = app.earned(self.reader.state(before), row.action, state)
            journal.close(row, "ended" if app.ends(state) else outcome, seen, earned)
        elif app.rewards:
            journal.close(row, "gap" if outcome == "step" else outcome, None, None)
        else:  # the app's reward is still good; for what came next, the state itself stands in
            stand_in = seen._replace(numbers=before, legal=app.legal(self.reader.state(before)))
            journal.close(row, "gap" if outcome == "step" else outcome, stand_in, None)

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
            if self.link and done.learned:
                self.link.offer(deadline - time.perf_counter(), inline=self._simulating)
            return done

    def _learn(self, deadline: float, force: bool) -> Training:
        with self._lock, self.store.transaction() as progress:
            backlog = min(progress.transitions - progress.trained, self.journal.capacity)
            if skipped := self._why_not_train(backlog, force):
                return Training(0, backlog, skipped)
            if isinstance(self.learner_state.learner, Sarsa):
                self.learner_state.learner.epsilon = self.behaviour.epsilon(
                    self.learner_state, progress
                )
        runs, learned = self.learner_state.train(self.journal.capacity, deadline), 0
        while True:
            with self._lock:  # between runs, other threads may decide and reward
                if (shown := next(runs, None)) is None:
                    return Training(learned, backlog - min(learned, backlog))
            learned += shown

    def _why_not_train(self, backlog: int, force: bool) -> str:
        if not self.journal.learning:
            return "inference mode"
        if self.link and self.link.trains_for_us():
            return "the cloud trains"
        if not backlog:
            return "no new experience"
        free = force or self.train_on_battery or self._simulating
        return "" if free or not self.reader.on_battery(self.clock()) else "on battery"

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
                    was_fixed = self.learner_state.fixed
                    self.learner_state.adopt(policy)
                    self.store.set_note("adopted", True)
                    if self.link:
                        self.link.leave()
            except BaseException:
                self.learner_state.reload()
                raise
            self._set_mode(None if was_fixed or self.journal.learning else "inference")

    def policy(self) -> Policy:
        """Return what the agent knows now, to save, evaluate or export."""
        with self._lock, self.store.transaction():
            self.learner_state.ready()
            return self.learner_state.policy()

    def taken_today(self, action: str) -> int:
        """Return how often an action was chosen since midnight, for a daily cap in `allowed`."""
        with self._lock, self.store.database.transaction():
            return self.store.taken(day_of(self.clock()), self.app.index(action))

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
