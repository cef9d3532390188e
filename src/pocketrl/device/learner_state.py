"""An agent's learner, kept in its store: where it starts from, and training that can resume."""

import io
import logging
import math
import time
import zlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.device.acting import Acting
from pocketrl.device.store import Store
from pocketrl.learning import LEARNERS, Replay
from pocketrl.learning.adapting import adapt, is_adaptable
from pocketrl.learning.catalog import make_learner
from pocketrl.learning.layout import KINDS, Layout, Translation
from pocketrl.learning.learner import FullLearner
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES, policy_file

log = logging.getLogger("pocketrl")

PolicyLike = Policy | str | PathLike[str]

SAVE_SECONDS = 2.0  # the most training that a kill can undo


class LearnerState:
    """Its methods, but for `train`, run inside a transaction of the store.

    Attributes:
        layout: The agent's, which is also the learner's unless that is `fixed`.
        origin: The policy that the agent started from, as its file has it.
    """

    learner: FullLearner
    origin: Policy | None
    _replay: Replay | None

    def __init__(
        self, store: Store, layout: Layout, choice: Any, settings: Mapping[str, Any], seed: int
    ) -> None:
        self.store, self.layout, self.seed = store, layout, seed
        self._choice, self._settings = choice, settings
        self._stale, self._relearn = True, False

    @property
    def view(self) -> Translation:
        """From the agent's layout to its learner's."""
        return self._acting.view

    @property
    def fixed(self) -> str:
        """Why the agent's policy cannot learn, if it cannot."""
        return self.learner.fixed

    def open(self, policy: PolicyLike | None, *, relearn: bool = False) -> None:
        """Carry on from the store. `policy` is taken only if nothing was learned or adopted."""
        store, self._relearn = self.store, relearn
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
        before = self._learned_layout()
        updated = before != self.view.target
        if stored != wanted and not (updated and _only_bins_differ(stored, wanted)):
            if store.progress.trained and not relearn:
                raise PocketError(
                    f"{store.database.name} was trained by {_words(stored)}, not {_words(wanted)}. "
                    "Use that again, or pass relearn=True to train anew on the stored experience."
                )
            self._forget()
        elif updated:
            self._carry_over(before, stored)
        self._load()

    def adopt(self, policy: PolicyLike) -> None:
        data, label = _read(policy)
        if not isinstance(policy, Policy):
            policy = Policy.load(policy, max_bytes=MAX_AGENT_BYTES)
        _require_fit(policy, self.layout, label)
        self._stale = True
        self._build(policy)
        self.store.set_arrays("origin", {"file": np.frombuffer(data, np.uint8)})
        self.store.set_note("origin", zlib.crc32(data))
        self._forget()
        self._load()

    def start_anew(self) -> None:
        """Drop what has been learned. The stored experience is learned again."""
        self._build()
        self._forget()
        self._load()

    def reload(self) -> None:
        """Distrust memory: the store was rolled back, or training failed halfway."""
        self._stale = True

    def ready(self) -> None:
        if self._stale:
            self._build()
            self._load()

    def acting(self, *, learning: bool = True) -> Acting:
        """Return what chooses. Until something is learned, a file in inference runs as it is."""
        self.ready()
        untouched = not (learning or self._has_learned)
        return self._shipped if self._shipped and untouched else self._acting

    def stored_policy(self) -> Policy:
        """Return the policy of a store that is only read, in the layout in which it was learned."""
        self._build()
        self.layout = self._learned_layout()
        return self.acting().policy(masked=self.store.progress.masked)

    def train(self, capacity: int, deadline: float) -> Iterator[int]:
        """Show the learner its backlog, one run for each item; yield how many transitions."""
        store = self.store
        with store.transaction() as progress:
            self.ready()
            if self._replay is None:
                self._replay, self._shown = Replay(self.view.interface, capacity), 0
                self._replay.add(store.experience(0, self.view.target, until=progress.trained))
            self._shown = saved = progress.trained
            ids, backlog = store.numbered_experience(saved, self.view.target)
            latest = progress.transitions
        learner, replay = self.learner, self._replay
        rng = np.random.default_rng([self.seed, saved])
        now = saved_at = time.perf_counter()
        took = 0.0
        try:
            while self._shown < latest and now + took < deadline:
                size = min(learner.run_every, capacity)
                fresh, backlog, ids = backlog[:size], backlog[size:], ids[size:]
                if len(fresh):
                    replay.add(fresh)
                    learner.learn(replay.transitions, fresh, rng)
                self._shown = int(ids[0]) - 1 if len(ids) else latest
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
        arrays = {name: np.asarray(array) for name, array in self.learner.save().items()}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise PocketError(
                    f"After training, the learner's {name!r} is not all finite numbers, so the "
                    "agent keeps what it knew before. A lower learning_rate may help."
                )
        with self.store.transaction() as progress:
            progress.version += self.store.set_arrays("learner", arrays)
            progress.trained, self._has_learned = self._shown, True
        return self._shown

    def _build(self, origin: Policy | None = None) -> None:
        if origin is None and self.store.note("origin") is not None:
            origin = Policy.load(io.BytesIO(self.store.arrays("origin")["file"].tobytes()))
        stored = {} if self._relearn else self.store.note("learner") or {}
        choice, settings, kind = self._choice, self._settings, stored.get("kind", "")
        if choice is None and not settings and kind in LEARNERS and not origin:
            settings = _for_layout(stored["layout"], self.layout)
        self._shipped = origin and Acting.of(self.layout, origin)
        files = self._shipped.view.target if self._shipped else self.layout
        learner = make_learner(
            choice, settings, self.layout, origin, seed=self.seed, preferred=kind
        )
        own = files if learner.fixed else self.layout
        self.origin, self.learner = origin, learner
        self._acting = Acting(self.layout, own, learner)

    def _learned_layout(self) -> Layout:
        """Return the layout of the stored arrays. The first stores kept a file's, and no note."""
        if noted := self.store.note("learner layout"):
            return Layout.from_dict(noted)
        first = self.store.layout(1)
        return Layout.of(self.origin).named_like(first) if self.origin else first

    def _carry_over(self, before: Layout, stored: Mapping[str, Any] | None) -> None:
        """Move what was learned to the app's new sensors and actions."""
        store, policy = self.store, None
        if stored and self.learner.shared and (arrays := store.arrays("learner")):
            kind = type(self.learner)
            old = make_learner(kind, stored["layout"], before, self.origin, seed=self.seed)
            old.load(arrays)
            policy = adapt(old.policy(), self.view.target, before)
        trained = store.progress.trained
        self._forget()
        if policy and self.learner.resume(policy, store.experience(0, self.view.target, trained)):
            store.set_arrays("learner", self.learner.save())
            store.progress.trained = trained

    def _described(self) -> dict[str, Any] | None:
        return None if self.fixed else {"kind": self.learner.kind, "layout": self.learner.layout}

    def _forget(self) -> None:
        store = self.store
        for group in ("learner", "memory"):
            store.set_arrays(group, {})
        store.set_note("learner", self._described())
        store.set_note("learner layout", self.view.target.to_dict())
        if store.note("following"):  # a fleet's model, which must then be downloaded again
            store.set_note("following", None)
        store.progress.trained = 0
        store.progress.version += 1

    def _load(self) -> None:
        if arrays := self.store.arrays("learner"):
            self.learner.load(arrays)
        self._replay, self._has_learned, self._stale = None, bool(arrays), False


def _require_fit(policy: Policy, agent: Layout, label: str) -> None:
    own, interface = Layout.of(policy).named_like(agent), policy.interface
    theirs, mine = interface.actions, agent.interface.actions
    if (interface.inputs.kind, theirs.kind) != (agent.interface.inputs.kind, mine.kind):
        raise PocketError(
            f"{label} is for {interface}, but the agent reads named values and has "
            f"{KINDS[mine.kind]}."
        )
    view, back = Translation(agent, own), Translation(own, agent)
    if view.lacking:
        sensors = ", ".join(field.name for field in agent.interface.inputs.fields)
        raise PocketError(
            f"{label} reads {', '.join(view.lacking)}, which the agent's sensors ({sensors}) do "
            "not give. Add sensors with those names and sizes."
        )
    if view.actions.max() < 0 or len(view.actions) != len(own.interface.actions.names or [0]):
        raise PocketError(
            f"{label} has the actions {', '.join(theirs.names) or theirs}, but the agent has "
            f"{', '.join(mine.names)}. Give the agent the same ones, in any order."
        )
    if back.lacking and (policy.head != "values" or not is_adaptable(policy)):
        log.warning(
            "%s does not read %s, which only training can put to use.",
            label,
            ", ".join(back.lacking),
        )


def _for_layout(settings: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Leave out of any setting by sensor those sensors that are gone."""
    names = {field.name for field in layout.interface.inputs.fields}
    return {
        name: {k: v for k, v in value.items() if k in names} if isinstance(value, dict) else value
        for name, value in settings.items()
    }


def _only_bins_differ(stored: Any, wanted: Any) -> bool:
    """Whether they are alike but for settings by sensor, which change with the sensors."""

    def rest(learner: Any) -> Any:
        plain = {k: v for k, v in learner["layout"].items() if not isinstance(v, Mapping)}
        return learner["kind"], plain

    return bool(stored and wanted) and rest(stored) == rest(wanted)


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


def _words(learner: dict[str, Any] | None) -> str:
    if learner is None:
        return "a fixed policy"
    return " ".join([learner["kind"], *(f"with {k}={v}" for k, v in learner["layout"].items())])
