"""A federated device's part: it trains the fleet's network a little, and offers the change."""

import time

import numpy as np

from pocketrl.device.link.release import Release
from pocketrl.device.store import Store
from pocketrl.learning import Replay, Transitions
from pocketrl.learning.layout import Layout
from pocketrl.learning.learner import FullLearner
from pocketrl.policy import PocketError
from pocketrl.protocol import messages
from pocketrl.protocol.clipping import Clipper
from pocketrl.protocol.messages import Message

MOST_FRESH = 1000  # transitions for one update. Earlier ones are only replayed


class Worker:
    """A copy of the fleet's network, apart from the agent's own learner.

    All its methods but `train` run inside a transaction of the store.
    """

    learner: FullLearner

    def __init__(self, store: Store, agent: Layout, capacity: int, seed: int) -> None:
        self.store, self._agent, self._capacity, self._seed = store, agent, capacity, seed
        # The average that it last took, and the last transition that it has been shown.
        self._noted: Message = store.note("worker") or {}
        self._replay: Replay | None = None

    def forget(self) -> None:
        """Start again from the fleet's average, and teach it all that the device still holds."""
        self._noted, self._replay = {}, None
        self.store.set_note("worker", None)
        self.store.set_arrays("worker", {})

    def tries(self, state: np.ndarray) -> np.ndarray | None:
        """A federated fleet does not know what has been tried, so the device goes by its own."""
        is_usable = self._replay and self._replay.interface.inputs.shape == state.shape
        return self.learner.tries(state) if is_usable else None

    def prepare(self, release: Release, real_from: int) -> bool:
        """Take the fleet's average, if it has moved on. Return whether there is anything to learn.

        Simulated steps count only after number `real_from`.
        """
        base, facts, store = release.base, release.facts["base"], self.store
        if base is None:
            return False
        names = {"fleet": release.facts["fleet"], "basis": facts["basis"]}
        has_gone_back = 2 * base.experience < self._noted.get("experience", 0) - MOST_FRESH
        if has_gone_back or any(self._noted.get(key, name) != name for key, name in names.items()):
            self.forget()
        model, shown = release.model(base), self._noted.get("shown", 0)

        def steps(after: int, until: int) -> tuple[np.ndarray, Transitions]:
            ids, records = store.numbered_experience(after, self._layout, until)
            counts = ~records["simulated"] | (ids > real_from)
            return ids[counts], records[counts]

        if self._replay is None:
            self.learner = model.recipe.learner(self._seed)
            self._layout = model.recipe.layout.named_like(self._agent)
            self._clipper = Clipper(self.learner)
            if arrays := store.arrays("worker"):
                self.learner.load(arrays)
            self._replay = Replay(self.learner.interface, self._capacity)
            self._replay.add(steps(0, shown)[1])
        if len(facts["clip"]) != self._clipper.parts:
            raise PocketError("The server's bounds on an update do not fit its network.")
        # Another server may be a moment behind the one that was asked before.
        if base.experience > self._noted.get("experience", -1):
            self.learner.follow(model.arrays, base.experience)
            self._noted = {**names, "experience": base.experience, "shown": shown}
        self._start, self._bounds = self._clipper.joined(model.arrays), facts["clip"]
        ids, fresh = steps(shown, store.progress.transitions)
        self._replay.add(fresh[:-MOST_FRESH])
        self._ids, self._fresh = ids[-MOST_FRESH:], fresh[-MOST_FRESH:]
        return len(fresh) > 0

    def train(self, deadline: float) -> int:
        """Learn from the new steps until `deadline`, and return from how many."""
        assert self._replay
        learned, rng = 0, np.random.default_rng([self._seed, self._noted["shown"], 1])
        while learned < len(self._fresh) and (not learned or time.perf_counter() < deadline):
            fresh = self._fresh[learned : learned + self.learner.run_every]
            self._replay.add(fresh)
            with np.errstate(all="ignore"):
                self.learner.learn(self._replay.transitions, fresh, rng)
            learned += len(fresh)
        return learned

    def update(self, learned: int) -> Message | None:
        """Keep what `train` did, and return the upload, unless that gave no finite values."""
        self._noted["shown"], arrays = int(self._ids[learned - 1]), self.learner.share()
        try:
            self.learner.check(arrays)
        except PocketError:
            self._noted.pop("experience")
            self._replay = None
            self.store.set_arrays("worker", {})
            self.store.set_note("worker", self._noted)
            return None
        self.store.set_arrays("worker", self.learner.save())
        self.store.set_note("worker", self._noted)
        change = self._clipper.clip(self._clipper.joined(arrays) - self._start, self._bounds)
        weights = messages.write_arrays(self._clipper.split(self._start + change))
        return {**weights, "steps": learned, "basis": self._noted["basis"]}
