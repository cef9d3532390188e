"""Runs any policy file behind the learners' seam, without learning."""

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.learner import Action, Arrays, FullLearner
from pocketrl.policy import Interface, Policy
from pocketrl.policy.network import Memory


class FixedPolicy(FullLearner):
    kind = "a fixed policy"
    decides = ("discrete", "continuous", "set")

    def __init__(self, policy: Policy, why: str = "") -> None:
        self.origin = self._policy = policy
        self.fixed = why

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        self.interface, self.memory = interface, {}

    def values(self, state: np.ndarray) -> np.ndarray:
        policy = self._policy
        raw = (state - (policy.interface.inputs.origin or 0)).astype(np.float32)
        outputs, memory = policy.network.apply(np, policy.weights, raw[None], Memory(**self.memory))
        self.memory = {name: part for name, part in memory._asdict().items() if part is not None}
        return outputs[0]

    def best(self, state: np.ndarray, legal: np.ndarray) -> Action:
        actions = self._policy.interface.actions
        if actions.kind != "continuous":
            return super().best(state, legal)
        mode = actions.distribution.mode(np, self.values(state)[None], None)
        return actions.unpack(mode).ravel().clip(*legal)

    def policy(self) -> Policy:
        return self._policy

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        pass

    def save(self) -> Arrays:
        return {}

    def load(self, arrays: Arrays) -> None:
        pass
