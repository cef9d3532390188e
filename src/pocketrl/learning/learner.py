"""The one seam between what learns and the agent, the link and the server that use it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.base.errors import PocketError, unknown
from pocketrl.learning.experience import Transitions
from pocketrl.learning.exploration import best_action
from pocketrl.policy import Interface, Policy

GAMMA = 0.99
METHODS = ("start", "values", "learn", "save", "load")
SCALINGS = ("measured", "declared")

Arrays: TypeAlias = Mapping[str, np.ndarray]
Action: TypeAlias = int | np.ndarray  # an index, or a number for each range


class Learner(Protocol):
    """Five methods make a learner. States are raw readings, in the order of the fields.

    A learner may also have `run_every`, the most fresh transitions that one `learn` is given;
    `tries(state)`, how often it has seen each action near a state, which guides exploration; and
    `policy()`, which gives a `Policy` to save.
    """

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        """Forget everything, and get ready for these inputs and actions."""

    def values(self, state: np.ndarray) -> np.ndarray:
        """Return a score for each action. The agent takes the best one that is allowed."""

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        """Do one short run of training. `fresh` is the end of `replay`, not shown before."""

    def save(self) -> Mapping[str, np.ndarray]:
        """Return all that has been learned, as arrays of numbers."""

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. `start` has been called."""


class Choice(NamedTuple):
    """An action, the chance or density with which it was chosen (0 if unknown), and its source."""

    action: Action
    probability: float
    source: str  # best, explored or rule


class FullLearner(Learner):
    """All that anything outside `learning` may ask of a learner, with the plainest answers.

    Attributes:
        origin: A policy to start from, in the layout that `start` will be given.
        fixed: Why it cannot learn, if it cannot.
        shared: The names of the arrays that a fleet publishes; none if it cannot join one.
        federated: Those of them that hold no readings; none if all do.
        has_values: Whether its policy gives returns, and not only preferences.
        heeds_order: Whether it takes a run of unusual steps for a change of the world.
        epsilon: The chance of a random action, which the agent keeps up to date.
        memory: What it carries from one decision of an episode to the next.
    """

    kind: str
    interface: Interface
    gamma = GAMMA
    origin: Policy | None = None
    fixed = ""
    decides: ClassVar[tuple[str, ...]] = ("discrete",)  # the kinds of `Actions`
    shared: ClassVar[tuple[str, ...]] = ()
    federated: ClassVar[tuple[str, ...]] = ()
    has_values: ClassVar[bool] = True
    heeds_order: ClassVar[bool] = False
    epsilon = 0.05
    memory: Arrays = MappingProxyType({})

    @property
    def layout(self) -> dict[str, Any]:
        """The settings without which saved arrays make no sense."""
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords with which a server or another device makes the same learner."""
        return {"gamma": self.gamma, **self.layout}

    @property
    def run_every(self) -> int:
        """The most fresh transitions that one `learn` is given."""
        return 8

    @classmethod
    def starts_from(cls, policy: Policy) -> bool:
        """Whether a policy can be its `origin`."""
        return False

    def best(self, state: np.ndarray, legal: np.ndarray) -> Action:
        """Return what its policy does. With items, `state` has a row for each."""
        return best_action(self.values(state), legal, None)

    def choose(
        self, state: np.ndarray, legal: np.ndarray, step: int, rng: "np.random.Generator"
    ) -> Choice | None:
        """Choose in its own way of exploring, if it has one."""
        return None

    def tries(self, state: np.ndarray) -> np.ndarray | None:
        """Return how often it has seen each action near a state, if it counts that."""
        return None

    def policy(self) -> Policy:
        raise PocketError(f"{self.kind} has no policy() to give a file from.")

    def resume(self, policy: Policy, replay: Transitions) -> bool:
        """After `start`, carry on from the policy that it had before an app's update.

        `replay` is what it had learned from. Return False to be shown all of that again.
        """
        return False

    def share(self) -> dict[str, np.ndarray]:
        """Return copies of the `shared` arrays."""
        raise NotImplementedError

    def check(self, arrays: Arrays) -> None:
        """Refuse `shared` or `federated` arrays with which it could not act or go on learning."""

    def take(self, arrays: Arrays) -> None:
        """Make checked arrays its own, as a server does with its devices' average."""
        raise NotImplementedError

    def follow(self, arrays: Arrays, experience: int) -> None:
        """Take up a fleet's checked arrays, which rest on `experience` transitions."""
        self.take(arrays)


class AppLearner(FullLearner):
    """Gives an app's own `Learner` the rest of the seam."""

    def __init__(self, own: Any) -> None:
        if lacking := [name for name in METHODS if not hasattr(own, name)]:
            raise PocketError(f"{own!r} is not a learner: it has no {', '.join(lacking)}.")
        self.own, self.kind = own, type(own).__name__

    @property
    def layout(self) -> dict[str, Any]:
        return getattr(self.own, "layout", {})

    @property
    def run_every(self) -> int:
        return getattr(self.own, "run_every", super().run_every)

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        self.interface = interface
        self.own.start(interface, rng)

    def values(self, state: np.ndarray) -> np.ndarray:
        values = np.asarray(self.own.values(state))
        if values.shape != (self.interface.actions.outputs,) or not np.isfinite(values).all():
            raise PocketError(f"The learner must give one finite value for each action: {values}.")
        return values

    def tries(self, state: np.ndarray) -> np.ndarray | None:
        return np.asarray(self.own.tries(state)) if hasattr(self.own, "tries") else None

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        self.own.learn(replay, fresh, rng)

    def policy(self) -> Policy:
        return self.own.policy() if hasattr(self.own, "policy") else super().policy()

    def save(self) -> Arrays:
        return self.own.save()

    def load(self, arrays: Arrays) -> None:
        self.own.load(arrays)


def learning_rates(value: float | Sequence[float]) -> list[float]:
    """Return one rate for each training run; the last one holds from then on."""
    rates = value if isinstance(value, Sequence) and len(value) else [value]
    return [number("learning_rate", rate, 0, 1) for rate in rates]


def hidden_widths(hidden: Sequence[int] | None, most_layers: int, most_units: int) -> list[int]:
    hidden = (64, 64) if hidden is None else hidden
    if not isinstance(hidden, Sequence) or len(hidden) > most_layers:
        raise PocketError(f"hidden must list up to {most_layers} widths, such as (64, 64).")
    return [count("A width in hidden", width, most_units) for width in hidden]


def known_scaling(scaling: str) -> str:
    if scaling not in SCALINGS:
        raise unknown("scaling", scaling, SCALINGS)
    return scaling
