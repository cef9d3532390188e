"""The network that a plan is taught to: it is the policy file, and all that a fleet may see."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.learner import Action
from pocketrl.learning.model.networks import Fitted
from pocketrl.learning.model.planner import Options
from pocketrl.learning.model.world import World
from pocketrl.policy import Interface, Network, Policy
from pocketrl.policy.distributions import softmax
from pocketrl.policy.layers import Dense, Flatten, Layer

RATE, FINE_TUNING_RATE = 1e-2, 2e-3
SHARPNESS = 0.05  # the temperature of a target, as a share of what is usually at stake
STEPS, GOOD_ENOUGH = 150, 0.005  # of one session; a regret, as a share of the same
NEAR = 0.2  # the regret within which a policy file is only fine-tuned
DECAY = 0.1  # of the weights, without which they grow until nothing moves them
LOG_STD = -3.0  # of a continuous policy that is sampled


class Lesson(NamedTuple):
    """Each array has a row for each state. `losses` and `amounts` have a column for each option."""

    raw: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    losses: np.ndarray  # as shares of what is usually at stake
    amounts: np.ndarray


class Actor(Fitted):
    """Gives log-odds for named actions and for items, and numbers in -1..1 for ranges."""

    def __init__(
        self,
        interface: Interface,
        hidden: Sequence[int],
        origin: Policy | None,
        rng: "np.random.Generator",
        standardise: bool,
    ) -> None:
        self.interface, self.origin, self.kind = interface, origin, interface.actions.kind
        layers: list[Layer] = [
            *(Dense(width, "relu") for width in hidden),
            Dense(interface.actions.outputs),
        ]
        layers += [Flatten(2)] if self.kind == "set" else []
        super().__init__(Network(interface.inputs, origin.layers if origin else tuple(layers)))
        self._standardise = standardise
        if origin:
            self.flat[:] = self.net.flatten(origin.weights)
        else:
            self.draw(rng)

    def copy(self) -> "Actor":
        twin = copy.copy(self)
        Fitted.__init__(twin, self.net.network, self.flat)
        return twin

    def outputs(self, raw: np.ndarray) -> np.ndarray:
        return self(raw)[..., 0] if self.kind == "set" else self(raw)

    def amounts(self, coded: np.ndarray) -> np.ndarray:
        centre, reach = self.interface.actions.centre_and_reach
        return centre + reach * coded

    def best(self, state: np.ndarray, legal: np.ndarray) -> Action:
        if self.kind == "continuous":
            return self.amounts(self.outputs(state)).clip(*legal)
        return int(np.where(legal, self.outputs(state), -np.inf).argmax())

    def lesson(
        self,
        world: World,
        raw: np.ndarray,
        options: Options,
        values: np.ndarray,
        errors: np.ndarray,
    ) -> Lesson:
        """Return what is best in each state, weighted by what is at stake there."""
        losses = np.where(options.legal, values.max(axis=1, keepdims=True) - values, 0)
        stakes = losses.sum(axis=1) / options.legal.sum(axis=1)
        usual = np.median(stakes[stakes > 0]) if stakes.any() else 1.0
        weights = np.clip(np.sqrt(stakes / usual), 0.3, 2)[:, None].astype("f4")
        weights[options.legal.sum(axis=1) == 1] = 1
        amounts = options.rows[..., world.choices]
        if self.kind == "continuous":
            chances = softmax(values / (2 * SHARPNESS * stakes[:, None] + 1e-3 * usual))
            targets = np.einsum("sa,sak->sk", chances, amounts)
        else:
            doubt = errors.mean(axis=1, keepdims=True).clip(max=usual)
            targets = softmax(values / (SHARPNESS * usual + 0.2 * doubt))
        losses = np.where(options.legal, losses / usual, np.inf).clip(max=4)
        return Lesson(raw, targets.astype("f4"), weights, losses, amounts)

    def habits(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the states, and the targets that would leave it as it is in them."""
        return raw, self.outputs(raw) if self.kind == "continuous" else softmax(self.outputs(raw))

    def teach(
        self,
        lesson: Lesson,
        sessions: int,
        rng: "np.random.Generator",
        habits: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """Train until its choices lose next to nothing, while it keeps to any `habits`."""
        raw, targets, weights = lesson[:3]
        if habits and len(habits[0]):
            raw, targets = np.concatenate([raw, habits[0]]), np.concatenate([targets, habits[1]])
            weights = np.concatenate([weights, np.ones((len(habits[0]), 1), np.float32)])
        for _ in range(sessions):
            outputs = self.outputs(lesson.raw)
            if self.kind == "continuous":
                chosen = np.abs(lesson.amounts - outputs[:, None]).sum(axis=-1).argmin(axis=1)
            else:
                chosen = outputs.argmax(axis=1)  # with no mask, so that it avoids what is forbidden
            regret = lesson.losses[np.arange(len(chosen)), chosen].mean()
            if regret < GOOD_ENOUGH and self.is_trained:
                break
            rate = FINE_TUNING_RATE if self.origin and regret < NEAR else RATE
            self._descend(raw, targets, weights, STEPS, rate, rng)

    def imitate(self, steps: Transitions, count: int, rng: "np.random.Generator") -> None:
        states, weights = steps["state"], np.ones((len(steps), 1), np.float32)
        if self.kind == "continuous":
            centre, reach = self.interface.actions.centre_and_reach
            targets = (steps["action"] - centre) / reach
        elif self.kind == "set":  # the chosen item against one that was chosen for another user
            states = np.stack([states, states], axis=1)
            columns = World(self.interface).choices
            states[:, 1, columns] = rng.permutation(states[:, 0])[:, columns]
            targets = np.tile([1, 0], (len(steps), 1))
        else:
            targets = steps["action"][:, None] == np.arange(self.interface.actions.outputs)
        self._descend(states, targets.astype("f4"), weights, count, RATE, rng)

    def _descend(
        self,
        raw: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        steps: int,
        rate: float,
        rng: "np.random.Generator",
    ) -> None:
        def gradient(outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
            wanted = targets[batch]
            if self.kind != "continuous":
                return (softmax(outputs) - wanted) * weights[batch]
            # Beyond an end is as good as at it, and far-off targets pull no harder than near ones.
            errors = (outputs - wanted) * ~((np.abs(wanted) > 0.98) & (outputs * wanted > 1))
            return np.minimum(np.maximum(errors, -0.2), 0.2) * weights[batch]

        self.fit(
            raw,
            gradient,
            steps,
            rate,
            rng,
            standardise=self._standardise,
            decay=0 if self.origin else DECAY,
        )

    def policy(self, training: dict[str, Any]) -> Policy:
        weights = self.net.views(self.flat.copy())
        if self.origin:
            return replace(
                self.origin, weights=weights, training={**self.origin.training, **training}
            )
        head: Literal["logits", "values"] = "logits" if self.kind == "continuous" else "values"
        log_std = np.full(self.interface.actions.distribution.log_stds, LOG_STD, np.float32)
        return Policy(self.interface, self.net.layers, weights, head, log_std, training=training)
