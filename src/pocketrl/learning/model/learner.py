"""`ModelBased`: when to think, how to explore, and what to ship."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import number
from pocketrl.learning.dense import is_trainable
from pocketrl.learning.experience import Transitions
from pocketrl.learning.exploration import FLOOR, OPENING, near
from pocketrl.learning.learner import (
    GAMMA,
    Action,
    Arrays,
    Choice,
    FullLearner,
    hidden_widths,
    known_scaling,
)
from pocketrl.learning.model.actor import Actor, Lesson
from pocketrl.learning.model.imagining import (
    beside_prior,
    imagined_states,
    options_for,
    unknown_states,
)
from pocketrl.learning.model.planner import CAREFUL, HOPEFUL, Options, Planner
from pocketrl.learning.model.world import World
from pocketrl.policy import Interface, Policy
from pocketrl.policy.distributions import softmax

WINDOW = 8192  # the latest steps, to which the model is fitted
FEWEST = 6  # steps between two fits
GROWTH, LONGEST = 0.1, 1000  # of the experience between two searches, as a share and in steps
QUICK_GROWTH = 0.02  # between two fits of the rewards alone, where nothing else matters
ALARM, NOVELTY = 25.0, 8  # the surprise, and the new tries, that call for a fit at once
STUDIES = 12  # fits and plans for a log, from which no more will come
STATES, PLANNED_LUCKS, PLANNED_AMOUNTS = 1536, 2, 12  # that are imagined for one plan
SEARCHES, ROUNDS = 2, 3  # of one thorough turn
LEAP_SEARCHES, LEAP_EFFORT = 8, 4  # after much new experience; the second multiplies the rest
LEAST_CHANCE = 0.01  # of a random action, without which no log could judge another policy
DARING = 0.15  # the least share of decisions that may explore, where there is a prior
MOST_DARING = 0.3  # and the most, where a run of bold actions can lead far astray
LEAST_DEPARTURE = 0.03  # the share of states in which a plan must differ for a file to change
SOFTNESS = 0.2  # the temperature of a choice, in standard errors
LUCKS, AMOUNTS = 4, 18  # outcomes that a decision averages, and actions of a range that it weighs


class ModelBased(FullLearner):
    """Fits a model, plans in it, explores where it is unsure, and trains a network to ship.

    It departs from a prior, which is a policy file or what an apprentice's rule did, only where
    another action is better beyond doubt.

    Args:
        gamma: The discount, where actions have lasting effects. By default 0.99.
        hidden: The width of each ReLU layer of the policy. By default (64, 64).
        scaling: Whether the policy is trained on readings as `measured`, or as `declared`.
        origin: A dense policy to start from; an `Agent` sets it from its `policy`.
    """

    kind = "model"
    decides = ("discrete", "continuous", "set")
    shared = federated = ("acting",)
    has_values, heeds_order = False, True

    def __init__(
        self,
        *,
        gamma: float | None = None,
        hidden: Sequence[int] | None = None,
        scaling: str = "measured",
        origin: Policy | None = None,
    ) -> None:
        self.gamma = GAMMA if gamma is None else number("gamma", gamma, 0, 1)
        self.hidden = hidden_widths(hidden, most_layers=8, most_units=1024)
        self.scaling, self.origin = known_scaling(scaling), origin

    @property
    def layout(self) -> dict[str, Any]:
        return {} if self.origin else {"hidden": self.hidden}

    @property
    def settings(self) -> dict[str, Any]:
        return {"gamma": self.gamma, "hidden": self.hidden, "scaling": self.scaling}

    @property
    def run_every(self) -> int:
        return max(2 * FEWEST, int(GROWTH * self.seen))

    @property
    def _recent(self) -> float:
        """The steps that count: those since the world last changed, and what older ones weigh."""
        moment, share = self.world.reward.changes[-1] if len(self.world.reward.changes) else (0, 0)
        return float(self.seen - moment + share * moment)

    @classmethod
    def starts_from(cls, policy: Policy) -> bool:
        return is_trainable(policy.layers)

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        self.interface, self.world = interface, World(interface)
        self.actor = Actor(interface, self.hidden, self.origin, rng, self.scaling == "measured")
        self.prior = self.actor.copy() if self.origin else None
        self.planner = Planner(self.world, self.gamma, rng)
        self.seen = self.fitted = self.searched = self.taught = 0
        self.surprise = self.novelty = self.departure = 0.0
        self.misjudged = 2.0  # the mean surprise at actions that were unlikely to be taken
        self.patience, self.firm, self.owes_policy = 1.0, self.origin is not None, False

    # Acting

    def best(self, state: np.ndarray, legal: np.ndarray) -> Action:
        return self.actor.best(state, legal)

    def values(self, state: np.ndarray) -> np.ndarray:
        if not self.fitted:
            return self.actor.outputs(state)
        legal = np.ones(len(state) if state.ndim > 1 else self.interface.actions.outputs, bool)
        return self._weigh(state, legal, np.random.default_rng(self.seen))[1][:, CAREFUL]

    def _weigh(
        self, state: np.ndarray, legal: np.ndarray, rng: "np.random.Generator"
    ) -> tuple[Options, np.ndarray, float]:
        """Return a state's options, their [actions, 2] values, and the error of the best."""
        world = self.world
        options = self._options(world.coded(state)[None], legal[None], AMOUNTS, rng)
        step = self.planner.step(options, LUCKS, rng)
        values = self.planner.values(step)[0].astype(float)
        return options, values, float(step.errors[0, values.argmax(axis=0)].max())

    def _options(
        self, states: np.ndarray, legal: np.ndarray, amounts: int, rng: "np.random.Generator"
    ) -> Options:
        options = options_for(self.actor, self.world, states, legal, amounts, rng)
        if self.prior is None:
            return options
        outputs, trust = self.prior.outputs(self.world.raw(states)), 1 - min(self.departure, 0.5)
        return beside_prior(options, self.world, outputs, legal, trust, self.firm)

    def choose(
        self, state: np.ndarray, legal: np.ndarray, step: int, rng: "np.random.Generator"
    ) -> Choice:
        knows = self.prior is not None or self.seen > 4 * FEWEST
        if not self.fitted:
            return self._choose_unaided(state, legal, FLOOR if knows else 1.0, rng)
        options, values, error = self._weigh(state, legal, rng)
        daring = (
            min(DARING + 2 * self.departure, MOST_DARING if self.world.moves else 1)
            if self.prior
            else 1.0
        )
        careful = int(values[:, CAREFUL].argmax())
        epsilon = max(
            LEAST_CHANCE, 0 if self.prior else (OPENING / (OPENING + self._recent)) ** 1.5
        )
        if self.interface.actions.kind == "continuous":
            coded = options.rows[0, values.argmax(axis=0)][:, self.world.choices]
            spread = max(0.02, (0.15 if self.prior else 1) * (1 + self.seen) ** -0.5)
            centres, shares = self.actor.amounts(coded).clip(*legal), [1 - daring, daring]
            amounts, density, anywhere = near(centres, shares, legal, spread, epsilon, rng)
            is_far = (np.abs(amounts - centres[CAREFUL]) > 3 * spread * (legal[1] - legal[0])).any()
            return Choice(amounts, density, "explored" if anywhere or is_far else "best")
        hoped = values[:, HOPEFUL] + (self.planner.untried() if self.planner.tries.size else 0)
        chances = daring * softmax(hoped / (SOFTNESS * error + 1e-6 * self.planner.facts[-2]))
        chances[careful] += 1 - daring
        return _drawn(chances, legal, epsilon, careful, rng)

    def _choose_unaided(
        self, state: np.ndarray, legal: np.ndarray, epsilon: float, rng: "np.random.Generator"
    ) -> Choice:
        best = self.best(state, legal)
        if isinstance(best, int):
            chances = np.arange(len(legal)) == best
            if not self.firm:  # its log-odds say how sure it is
                chances = softmax(np.where(legal, self.actor.outputs(state), -np.inf).astype(float))
            return _drawn(chances, legal, epsilon, best, rng)
        amounts, density, anywhere = near(best[None], [1], legal, 0.02, epsilon, rng)
        return Choice(amounts, density, "explored" if anywhere else "best")

    # Learning

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        world = self.world
        self.seen += len(fresh)
        self.novelty += self.planner.count(world.rows(fresh))
        if self.fitted:
            surprises = world.reward.surprise(world.reward_rows(fresh), fresh["reward"])
            for each in np.minimum(surprises, 12).tolist():
                self.surprise = max(self.surprise + each - 2, 0.0)
            unlikely = (fresh["probability"] < 0.5) | (self.interface.actions.kind == "continuous")
            for each in np.minimum(surprises[unlikely], 25).tolist():
                self.misjudged += (each - self.misjudged) / 30
        if self.seen < FEWEST or len(replay) < 2:
            return
        known, alarmed = min(self._recent, WINDOW), self.surprise > ALARM * self.patience
        is_due = self.seen - self.searched >= min(max(GROWTH * known, FEWEST), LONGEST)
        is_behind = not world.moves and self.seen - self.fitted >= max(QUICK_GROWTH * known, 4)
        if alarmed or is_due or not self.fitted:
            changes = world.reward.changes
            self._think(replay, rng, thorough=True)
            # An alarm that showed no change must be louder next time.
            factor = 0 if world.reward.changes is not changes else 2 if alarmed else 0.8
            self.patience = max(factor * self.patience, 1.0)
        elif is_behind or self.novelty >= NOVELTY or self.owes_policy:
            self._think(replay, rng, thorough=False)

    def study(self, records: Transitions, rng: "np.random.Generator") -> None:
        """Learn from a whole log. Without an origin, its habits are the prior."""
        self.seen = len(records)
        if not self.origin:
            self._imitate(records, rng)
            self.firm = False
        for _ in range(STUDIES):
            self._think(records, rng, thorough=True)

    def _think(self, replay: Transitions, rng: "np.random.Generator", *, thorough: bool) -> None:
        """Fit and plan. A `thorough` turn also searches for terms, and teaches the policy."""
        world, planner = self.world, self.planner
        steps, moments = _unbiased(replay[-WINDOW:], self.seen)
        is_leap = self.seen > 2 * self.searched + 4 * FEWEST  # so that little can be built on
        moved, world.follows_a_prior = world.moves, self.prior is not None
        world.fit(steps, moments, rng, thorough * (LEAP_SEARCHES if is_leap else SEARCHES))
        planner.measure(steps, min(max(self.misjudged, 1), 9) ** 0.5, rng)
        self.fitted, self.surprise, self.novelty = self.seen, 0.0, 0.0
        if thorough:
            self.searched, self.owes_policy = self.seen, True
            self._imitate(replay[replay["taught"]], rng)
            planner.tries[:] = 0
            planner.count(world.rows(replay))
        if not (self.owes_policy or world.moves):
            return
        effort = LEAP_EFFORT if is_leap or (world.moves and not moved and self.seen > 100) else 1
        states, legal, real = imagined_states(world, steps, STATES, rng)
        options = few = self._options(states, legal, PLANNED_AMOUNTS, rng)
        if world.moves:
            few = planner.shortlist(options, rng)
        step = planner.step(few, PLANNED_LUCKS, rng)
        if world.moves:
            planner.plan(states, step, ROUNDS * effort if thorough else 1, rng)
        if self.owes_policy:
            step = step if few is options else planner.step(options, 1, rng)
            values, self.owes_policy = planner.values(step)[..., CAREFUL], False
            if options.usual is not None:
                self.departure = float((values.argmax(axis=1) != options.usual)[:real].mean())
            lesson = self.actor.lesson(world, world.raw(states), options, values, step.errors)
            self._teach(lesson, 2 * effort, rng)

    def _teach(self, lesson: Lesson, sessions: int, rng: "np.random.Generator") -> None:
        """A policy file is left as it is for a few departures, and wherever nothing is known."""
        if not (self.origin and self.prior):
            self.actor.teach(lesson, sessions, rng)
        elif self.departure < LEAST_DEPARTURE:
            self.actor.flat[:] = self.prior.flat
        else:
            unknown = unknown_states(self.world, self.planner.support, STATES // 3, rng)
            self.actor.teach(lesson, sessions, rng, self.prior.habits(self.world.raw(unknown)))

    def _imitate(self, taught: Transitions, rng: "np.random.Generator") -> None:
        """Make the prior do what the app's rule did."""
        if len(taught) > self.taught:
            self.prior = self.prior or self.actor.copy()
            self.prior.imitate(taught[-WINDOW:], 150 if self.taught else 400, rng)
            self.taught, self.firm = len(taught), True

    # Keeping and sharing

    def policy(self) -> Policy:
        return self.actor.policy({"algo": self.kind, "settings": self.settings, "steps": self.seen})

    def resume(self, policy: Policy, replay: Transitions) -> bool:
        self.actor.flat[:], self.seen = self.actor.net.flatten(policy.weights), len(replay)
        return True

    def share(self) -> dict[str, np.ndarray]:
        return {"acting": self.actor.flat.copy()}

    def check(self, arrays: Arrays) -> None:
        self.actor.net.check("acting", arrays["acting"])

    def take(self, arrays: Arrays) -> None:
        self.actor.flat[:] = arrays["acting"]

    def follow(self, arrays: Arrays, experience: int) -> None:
        """Make a fleet's network the prior, which counts for as much as it is sure."""
        self.take(arrays)
        if self.actor.is_trained:
            self.prior, self.owes_policy = self.actor.copy(), True

    def save(self) -> dict[str, np.ndarray]:
        counts = self.fitted, self.searched, self.taught, self.departure, self.patience, self.firm
        running = {
            name: np.array(getattr(self, name))
            for name in ("seen", "surprise", "novelty", "misjudged")
        }
        arrays = {"acting": self.actor.flat, "counts": np.array(counts, float), **running}
        arrays |= {"prior": self.prior.flat} if self.prior else {}
        return arrays | (self.planner.save() | self.world.save() if self.fitted else {})

    def load(self, arrays: Arrays) -> None:
        *counts, self.departure, self.patience, firm = arrays["counts"].tolist()
        self.fitted, self.searched, self.taught = map(int, counts)
        self.seen, self.firm = int(arrays["seen"]), bool(firm)
        self.surprise, self.novelty = float(arrays["surprise"]), float(arrays["novelty"])
        self.misjudged = float(arrays["misjudged"])
        self.actor.flat[:] = arrays["acting"]
        if "prior" in arrays:
            self.prior = self.actor.copy()
            self.prior.flat[:] = arrays["prior"]
        if self.fitted:
            self.world.load(arrays)
            self.planner.load(arrays)


def _drawn(
    chances: np.ndarray, legal: np.ndarray, epsilon: float, best: int, rng: "np.random.Generator"
) -> Choice:
    chances = (1 - epsilon) * chances + epsilon * legal / legal.sum()
    totals = chances.cumsum()
    action = int(totals.searchsorted(rng.random() * totals[-1], side="right"))
    return Choice(action, float(chances[action]), "best" if action == best else "explored")


def _unbiased(steps: Transitions, seen: int) -> tuple[Transitions, np.ndarray]:
    """Return steps in the order of their decisions, and a number for each.

    Where silence stands for a reward, the latest steps to arrive are only those that were answered.
    They are left out until the wait of the others is over.
    """
    recent = steps[-512:]
    if (recent["waited"] > 0).mean() > 0.05:
        order = np.argsort(steps["time"], kind="stable")
        settled = order[steps["time"][order] <= recent["time"][recent["waited"] > 0].max()]
        if len(settled) >= max(FEWEST, len(steps) // 2):
            return steps[settled], seen - len(steps) + np.arange(len(settled))
    return steps, np.arange(seen - len(steps), seen)
