"""A learner or a policy, seen in an agent's own sensors and actions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pocketrl.learning.fixed import FixedPolicy
from pocketrl.learning.layout import Layout, Translation
from pocketrl.learning.learner import Action, Choice, FullLearner
from pocketrl.policy import Policy


class Acting:
    """Matches by name, so either side may have sensors and actions that the other lacks.

    Attributes:
        trained: Whether it knew something from the start, so that it need explore less.
        head_start: Decisions that the default exploration counts as made already.
        release: The number of the fleet's version that it is, or 0.
    """

    def __init__(self, agent: Layout, own: Layout, learner: FullLearner, release: int = 0) -> None:
        self.view, self.back = Translation(agent, own), Translation(own, agent)
        self.learner, self.release = learner, release
        self.trained = learner.origin is not None
        self.head_start = 0
        self.tries_of: Callable[[np.ndarray], np.ndarray | None] = learner.tries
        self._kind = agent.interface.actions.kind

    @classmethod
    def of(cls, agent: Layout, policy: Policy, release: int = 0) -> "Acting":
        """Return a policy that acts as it is."""
        own, learner = Layout.of(policy).named_like(agent), FixedPolicy(policy)
        learner.start(own.interface, np.random.default_rng(0))
        return cls(agent, own, learner, release)

    def best(self, numbers: np.ndarray, legal: np.ndarray) -> Action:
        theirs = self.view.legal(legal)
        if self._kind == "discrete" and not theirs.any():
            return int(legal.argmax())
        return self._own(self.learner.best(self.view.state(numbers), theirs), legal)

    def choose(
        self, numbers: np.ndarray, legal: np.ndarray, step: int, rng: "np.random.Generator"
    ) -> Choice | None:
        if self.back.actions.min() < 0:
            return None
        choice = self.learner.choose(self.view.state(numbers), self.view.legal(legal), step, rng)
        return choice and choice._replace(action=self._own(choice.action, legal))

    def judge(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a score for each of the agent's actions and, if they are counted, its tries."""
        state, places = self.view.state(numbers), self.back.actions
        values, tries = self.learner.values(state), self.tries_of(state)
        if self._kind == "set":
            return values, tries
        values = np.where(places < 0, np.nextafter(values.min(), -np.inf), values[places])
        return values, None if tries is None else tries[places] * (places >= 0)

    def policy(self, *, masked: bool) -> Policy:
        """Return its policy, with the names of its categories and whether it needs a mask."""
        policy, labels = self.learner.policy(), self.view.target.labels
        facts = {"labels": dict(labels)} if labels else {}
        needs = {"masked": True} if masked and self._kind == "discrete" else {}
        return replace(policy, training={**policy.training, **facts, **needs})

    def _own(self, action: Action, legal: np.ndarray) -> Action:
        if self._kind == "continuous":
            places = self.back.actions
            return np.where(places < 0, legal.mean(axis=0), np.asarray(action)[places]).clip(*legal)
        return int(action if self._kind == "set" else self.view.actions[action])
