"""An agent's learner, kept in its store: where it starts from, and training that can resume."""

import io
import logging
import math
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.device.matching import View
from pocketrl.device.store import Store
from pocketrl.learning import DQN, LEARNERS, Learner, QLearning, Replay, transition_dtype
from pocketrl.learning.dense import is_trainable
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES, policy_file
from pocketrl.policy.table import Table

log = logging.getLogger("pocketrl")

PolicyLike = Policy | str | os.PathLike[str]

RUN_EVERY = 8  # for a learner that does not say
SAVE_SECONDS = 2.0  # the most training that a kill can undo
METHODS = ("start", "values", "learn", "save", "load")


class LearnerState:
    """Its methods, but for `train`, run inside a transaction of the store.

    `learner` is None while the agent runs a policy that cannot learn, and `fixed` then says why.
    """

    learner: Learner | None
    origin: Policy | None
    _replay: Replay | None

    def __init__(
        self,
        store: Store,
        interface: Interface,
        choice: Any,
        settings: Mapping[str, Any],
        seed: int,
    ) -> None:
        self.store, self.interface, self.seed = store, interface, seed
        self._choice, self._settings = choice, settings
        self._stale = True

    def open(self, policy: PolicyLike | None, *, relearn: bool = False) -> None:
        """Carry on from the store. `policy` is taken only if nothing was learned or adopted."""
        store = self.store
        if policy is not None:
            data, label = _read(policy)
            if zlib.crc32(data) != store.note("origin"):
                if not store.progress.trained and not store.note("adopted"):
                    return self.adopt(policy)
                log.warning(
                    "%s is not what this agent started from, so it keeps what it has learned. To "
                    "replace that, call agent.adopt(policy).",
                    label,
                )
        self._build()
        stored, wanted = store.note("learner"), self._described()
        if stored != wanted:
            if store.progress.trained and not relearn:
                raise PocketError(
                    f"{store.database.name} was trained by {_words(stored)}, not {_words(wanted)}. "
                    "Use that again, or pass relearn=True to train anew on the stored experience."
                )
            self._forget()
        self._load()

    def adopt(self, policy: PolicyLike) -> None:
        data, label = _read(policy)
        if not isinstance(policy, Policy):
            policy = Policy.load(policy, max_bytes=MAX_AGENT_BYTES)
        self._stale = True
        self._build(policy, label)
        self.store.set_arrays("origin", {"file": np.frombuffer(data, np.uint8)})
        self.store.set_note("origin", zlib.crc32(data))
        self._forget()
        self._load()

    def reload(self) -> None:
        """Distrust memory: the store was rolled back, or training failed halfway."""
        self._stale = True

    def ready(self) -> None:
        if self._stale:
            self._build()
            self._load()

    def judge(self, numbers: list[float]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a score for each of the agent's actions and, if they are counted, its tries."""
        state, learner, origin = self.view.state(numbers), self.learner, self.origin
        if learner is None:
            assert origin is not None
            return self.view.scores(origin.network(np, origin.weights, state)), None
        values = np.asarray(learner.values(state))
        if values.shape != self.view.actions.shape or not np.isfinite(values).all():
            raise PocketError(f"The learner must give one finite value for each action: {values}.")
        tries = self.view.scores(learner.tries(state)) if hasattr(learner, "tries") else None
        return self.view.scores(values), tries

    def policy(self) -> Policy:
        if self.learner is None and self.origin:
            return self.origin
        if not hasattr(self.learner, "policy"):
            raise PocketError(f"{type(self.learner).__name__} has no policy() to give a file from.")
        return self.learner.policy()  # type: ignore[union-attr]

    def train(self, capacity: int, deadline: float) -> Iterator[int]:
        """Show the learner its backlog, one run for each item; yield how many transitions."""
        store = self.store
        with store.transaction() as progress:
            self.ready()
            if self._replay is None:
                self._replay, self._shown = Replay(self.view.interface, capacity), 0
            rows = store.experience(self._shown, transition_dtype(self.interface))
        learner, replay, rows = self.learner, self._replay, self.view.transitions(rows)
        assert learner is not None
        backlog = rows[max(len(rows) - (progress.transitions - progress.trained), 0) :]
        replay.add(rows[: len(rows) - len(backlog)])
        self._shown = saved = progress.transitions - len(backlog)
        rng = np.random.default_rng([self.seed, saved])
        now = saved_at = time.perf_counter()
        took = 0.0
        try:
            while len(backlog) and now + took < deadline:
                size = min(getattr(learner, "run_every", RUN_EVERY), capacity)
                fresh, backlog = backlog[:size], backlog[size:]
                replay.add(fresh)
                learner.learn(replay.transitions, fresh, rng)
                self._shown += len(fresh)
                took = time.perf_counter() - now
                if now > saved_at + SAVE_SECONDS:
                    saved, saved_at = self._save(), now
                yield len(fresh)
                if self._stale or learner is not self.learner:  # another thread replaced it
                    return
                now = time.perf_counter()
            if self._shown > saved:
                self._save()
        except BaseException:
            self.reload()
            raise

    def _save(self) -> int:
        assert self.learner is not None
        arrays = {name: np.asarray(array) for name, array in self.learner.save().items()}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise PocketError(
                    f"After training, the learner's {name!r} is not all finite numbers, so the "
                    "agent keeps what it knew before. A lower learning_rate may help."
                )
        with self.store.transaction() as progress:
            self.store.set_arrays("learner", arrays)
            progress.trained = self._shown
        return self._shown

    def _build(self, origin: Policy | None = None, label: str = "The stored policy") -> None:
        if origin is None and self.store.note("origin") is not None:
            origin = Policy.load(io.BytesIO(self.store.arrays("origin")["file"].tobytes()))
        if origin and origin.stack > 1:
            raise PocketError(f"{label} stacks {origin.stack} frames; an agent reads only one.")
        view = View(self.interface, origin.interface if origin else self.interface, label)
        learner = self._make_learner(origin)
        self.fixed = _why_fixed(origin, learner) if origin else ""
        self.origin, self.view, self.learner = origin, view, None if self.fixed else learner
        if self.learner:
            if isinstance(learner, DQN | QLearning):
                learner.origin = origin
            learner.start(view.interface, np.random.default_rng(self.seed))

    def _make_learner(self, origin: Policy | None) -> Any:
        choice, settings = self._choice, self._settings
        if choice is None:
            choice = "q-learning" if origin and isinstance(origin.layers[0], Table) else "dqn"
        if isinstance(choice, str):
            if choice.lower() not in LEARNERS:
                raise unknown("learner", choice, LEARNERS)
            choice = LEARNERS[choice.lower()]
            known = [name for name in choice.__init__.__kwdefaults__ or () if name != "origin"]
            for name in settings.keys() - known:
                raise unknown(f"setting of Agent or {choice.kind}", name, known)
        if isinstance(choice, type):
            choice = choice(**settings)
        elif settings:
            raise PocketError(f"Pass {', '.join(settings)} to the learner itself, not to Agent.")
        if lacking := [name for name in METHODS if not hasattr(choice, name)]:
            raise PocketError(f"{choice!r} is not a learner: it has no {', '.join(lacking)}.")
        return choice

    def _described(self) -> dict[str, Any] | None:
        if self.learner is None:
            return None
        kind = type(self.learner)
        name = kind.kind if kind in LEARNERS.values() else kind.__name__  # type: ignore[attr-defined]
        return {"kind": name, "layout": getattr(self.learner, "layout", {})}

    def _forget(self) -> None:
        self.store.set_arrays("learner", {})
        self.store.set_note("learner", self._described())
        if self.store.note("following"):  # a fleet's model, which must then be downloaded again
            self.store.set_note("following", None)
        self.store.progress.trained = 0

    def _load(self) -> None:
        if self.learner and (arrays := self.store.arrays("learner")):
            self.learner.load(arrays)
        self._replay = None
        self._stale = False


def _read(policy: PolicyLike) -> tuple[bytes, str]:
    if isinstance(policy, Policy):
        file = io.BytesIO()
        policy.save(file)
        return file.getvalue(), "The policy"
    policy = policy_file(policy)
    try:
        if (size := Path(policy).stat().st_size) > MAX_AGENT_BYTES:
            raise PocketError(
                f"{policy} holds {math.ceil(size / 2**20)} MiB, above an agent's limit of "
                f"{MAX_AGENT_BYTES // 2**20} MiB."
            )
        return Path(policy).read_bytes(), str(policy)
    except OSError as error:
        raise PocketError(f"Cannot read {policy}: {error.strerror}.") from error


def _why_fixed(origin: Policy, learner: Any) -> str:
    if origin.head != "values":
        algo = origin.training.get("algo", "a policy gradient")
        return f"it comes from {algo}, which gives no action values; train it with --algo dqn"
    is_table = isinstance(origin.layers[0], Table)
    if not is_table and not is_trainable(origin.layers):
        return "its network is not a plain dense one"
    if not isinstance(learner, QLearning if is_table else DQN):
        raise PocketError(
            f"{type(learner).__name__} cannot start from this policy, which is a "
            f"{'table' if is_table else 'network'}. Leave learner= out."
        )
    return ""


def _words(learner: dict[str, Any] | None) -> str:
    if learner is None:
        return "a fixed policy"
    return " ".join([learner["kind"], *(f"with {k}={v}" for k, v in learner["layout"].items())])
