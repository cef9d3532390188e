"""Keeps a little experience from undoing a policy that rests on a lot.

A few days' steps show one action in each of a few states. Fitting their values moves the values of
every other action and state as well, which nothing corrects, and the choices change by accident.
"""

from collections.abc import Mapping

import numpy as np

from pocketrl.learning.dense import DenseNet
from pocketrl.learning.experience import Transitions
from pocketrl.learning.targets import q_target
from pocketrl.policy import Policy

EVEN_AT = 400  # transitions that weigh as much as the anchor
FIRMEST = 25.0
ANYWHERE = 0.3  # the chance that a made-up reading comes from its whole range
# A shortfall counts once it is beyond chance, and beyond what any fitted value is off by.
STANDARD_ERRORS, SHARE_OF_REWARD = 2.0, 0.05
FEWEST_STEPS = 10  # for a standard error to mean anything


class Anchor:
    """Weights whose preferences a DQN keeps to: a policy file's, or later its fleet's.

    They hold only while the world pays what the file promised. Once the file's choices pay clearly
    less than that, or less than other actions, it is wrong about this world and learning is free.
    """

    def __init__(self, origin: Policy, net: DenseNet, gamma: float) -> None:
        self.origin, self.net, self.gamma = origin, net, gamma
        self.weights = net.flatten(origin.weights)
        self._due = np.zeros(1, np.int64)  # the fleet's experience at which it next moves
        # Of steps, shortfalls, their squares and rewards' sizes: for the file's choice, and others.
        self._sums = np.zeros((2, 4))
        inputs = origin.interface.inputs
        low, high = inputs.bounds
        self._bounded = np.isfinite(high - low)
        self._whole = np.array([bool(field.categories) for field in inputs.columns])
        self._low, self._span = np.where(self._bounded, [low, high - low + self._whole], 0)

    @property
    def disproved(self) -> bool:
        steps = self._sums[:, 0]
        (own, other), squares, sizes = self._sums[:, 1:].T / np.maximum(steps, 1)
        variances = np.maximum(squares - np.square([own, other]), 0) / np.maximum(steps, 1)
        slack = SHARE_OF_REWARD * sizes[0]
        disappoints = own > STANDARD_ERRORS * np.sqrt(variances[0]) + slack
        is_beaten = own - other > STANDARD_ERRORS * np.sqrt(variances.sum()) + slack
        enough = steps >= FEWEST_STEPS
        return bool(enough[0] and (disappoints or (enough[1] and is_beaten)))

    def firmness(self, transitions: int) -> float:
        """Return the weight of the anchor's preferences, where that of experience is 1."""
        return 0.0 if self.disproved else min((EVEN_AT / transitions) ** 2, FIRMEST)

    def review(self, fresh: Transitions, acting: np.ndarray) -> None:
        """Set what the file promised for each new step against what followed."""
        origin, was_disproved = self.origin, self.disproved
        values, ahead = (
            origin.network(np, origin.weights, fresh[name]) for name in ("state", "next_state")
        )
        discount = self.gamma * ~fresh["ended"]
        paid = q_target(np, fresh["reward"], discount, ahead, fresh["next_legal"])
        short = values.max(axis=-1) - paid.astype(float)
        other = values.argmax(axis=-1) != fresh["action"]
        terms = np.ones(len(fresh)), short, short**2, np.abs(fresh["reward"])
        np.add.at(self._sums, other.astype(int), np.stack(terms, axis=-1))
        if was_disproved and not self.disproved:
            self.weights[:] = acting  # what made up the shortfall must not be undone

    def follow(self, weights: np.ndarray, experience: int) -> None:
        """Move to a fleet's weights, the first time and whenever its experience has doubled.

        Staying at the file would undo what the fleet has learned. Moving at every exchange would
        let each device's accidents add up.
        """
        if experience >= self._due[0]:
            self.weights[:], self._due[0] = weights, min(2 * experience + EVEN_AT, 2**62)

    def probes(self, states: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        """Return encoded states at which to keep to the anchor, as many as raw `states` [K, B, D].

        Half are real. The rest mix their readings with any others, to stand for those not yet met.
        """
        real = states.reshape(-1, states.shape[-1])
        made_up = np.take_along_axis(real, rng.integers(len(real), size=real.shape), axis=0)
        anywhere = self._low + self._span * rng.random(real.shape)
        anywhere = np.where(self._whole, np.floor(anywhere), anywhere)
        np.copyto(made_up, anywhere, where=self._bounded & (rng.random(real.shape) < ANYWHERE))
        made_up[::2] = real[::2]
        return self.origin.interface.inputs.encode(np, made_up.reshape(states.shape))

    def grad(self, values: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Return the gradient of the squared change in advantages. A state's value may move."""
        change = values - self.net.forward(self.net.views(self.weights), probes)[-1]
        return change - change.mean(axis=-1, keepdims=True)

    def save(self) -> dict[str, np.ndarray]:
        return {"anchor": self.weights, "anchor_due": self._due, "shortfalls": self._sums}

    def load(self, arrays: Mapping[str, np.ndarray], acting: np.ndarray) -> None:
        """Take back what `save` gave. A learner saved without an anchor keeps what it knows."""
        self.weights[:] = arrays.get("anchor", acting)
        self._due[:], self._sums[:] = arrays.get("anchor_due", 0), arrays.get("shortfalls", 0)
