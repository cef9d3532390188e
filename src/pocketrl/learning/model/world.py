"""What an agent has learned of its world: what an action pays, and where it leads."""

import copy
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions, everything_allowed
from pocketrl.learning.layout import ITEM, flags_of
from pocketrl.learning.model.contexts import Contexts
from pocketrl.learning.model.influence import influence
from pocketrl.learning.model.regression import Regression, Shape
from pocketrl.policy import Interface

KEPT_RESIDUALS, MOST_SETS = 256, 32
FINEST = 1e-4  # the least change of a reading that is worth modelling, as a share of half its range
ENOUGH_TRIALS = 100  # actions by chance, after which it can be told that they change nothing
SEARCHED_READINGS = 8  # at one fit
EVIDENCE_TO_BEGIN, EVIDENCE_TO_STAY = 7.0, 3.0  # in nats, that actions move the readings


class Outcomes(NamedTuple):
    """What may follow from each row of readings and an action."""

    rewards: np.ndarray  # [rows, 1 + DRAWS]: the best guess, and what else it may well be
    states: np.ndarray  # [rows, readings]
    doubts: np.ndarray  # [readings that are numbers, rows, DRAWS]: how far those may be off
    going_on: np.ndarray  # [rows]: the chance that the episode does
    visits: np.ndarray  # [rows]: how often this was tried, where categories tell


class World:
    """Works on coded rows: the readings, the action, and whether a sensor was yet to be added.

    Numbers are scaled by their declared ranges, and categories count from 0.

    Attributes:
        moves: Whether actions change what follows. If not, only the rewards are fitted.
    """

    def __init__(self, interface: Interface) -> None:
        inputs, actions = interface.inputs, interface.actions
        offset, scale, sizes = np.concatenate([field.coding() for field in inputs.fields]).T
        self.interface, self._offset, self._scale = (
            interface,
            offset.astype("f4"),
            scale.astype("f4"),
        )
        self.width, self.state_sizes = len(sizes), sizes.astype(int)
        self.low, self.high = self.coded(inputs.bounds)
        own = {"discrete": [actions.outputs], "continuous": [0] * actions.outputs, "set": []}
        self.sizes = np.array([*self.state_sizes, *own[actions.kind], 2])
        self.choices = list(range(self.width, len(self.sizes) - 1)) or [
            k for k, field in enumerate(inputs.columns) if field.name.startswith(ITEM)
        ]
        self.givens = [k for k in range(len(self.sizes)) if k not in self.choices]
        self.numbers = np.flatnonzero(self.state_sizes == 0)
        self._flags = flags_of(inputs)[self.numbers]
        self.categories = np.flatnonzero(self.state_sizes)
        self.follows_a_prior = False
        self._start(moves=False)

    def _start(self, *, moves: bool) -> None:
        self.moves, sizes, givens = moves, self.sizes, self.givens
        after = [*self.state_sizes, 2] if moves else []
        shape = Shape(np.array([*sizes, *after]), self.choices, givens, givens)
        self.reward = Regression(shape, may_be_binary=not moves)
        shape = Shape(sizes, self.choices, (), self.numbers.tolist())
        self.drifts = [Regression(shape, finest=FINEST) for _ in self.numbers]
        self.turns = [Contexts(sizes) for _ in self.categories]
        self.ending, self.allowing = (
            Contexts(np.array([*sizes, *self.state_sizes])),
            Contexts(self.state_sizes),
        )
        self._relative = np.zeros(len(self.categories), bool)  # whether a turn is counted as a step

    def coded(self, raw: np.ndarray) -> np.ndarray:
        return ((raw - self._offset) * self._scale).astype(np.float32)

    def raw(self, coded: np.ndarray) -> np.ndarray:
        return coded / self._scale + self._offset

    def coded_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return recorded actions as columns. Items have none: they are among the readings."""
        space = self.interface.actions
        if space.kind == "continuous":
            centre, reach = space.centre_and_reach
            return ((actions - centre) / reach).astype(np.float32)
        return actions[..., None][..., : int(space.kind == "discrete")].astype(np.float32)

    def rows(self, steps: Transitions) -> np.ndarray:
        parts = (
            self.coded(steps["state"]),
            self.coded_actions(steps["action"]),
            steps["partial"][:, None],
        )
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def reward_rows(self, steps: Transitions) -> np.ndarray:
        after = (self.coded(steps["next_state"]), steps["ended"][:, None]) if self.moves else ()
        return np.concatenate([self.rows(steps), *after], axis=1, dtype=np.float32)

    def fit(
        self, steps: Transitions, moments: np.ndarray, rng: "np.random.Generator", searches: int
    ) -> None:
        """Fit steps, which `moments` number. Without `searches`, every part keeps its form."""
        if searches and self.is_moved(steps, rng) != self.moves:
            self._start(moves=not self.moves)
            searches += 4
        if self.moves:
            steps = self._fit_dynamics(steps, moments, rng, searches)
        if self.interface.actions.kind != "set":
            self._fit_allowed(steps, rng, searches)
        self.paid = np.array([steps["reward"].min(), steps["reward"].max()])
        padding = np.zeros(len(self.reward.shape.sizes) - len(self.sizes), np.float32)
        bends = (
            bend for drift in self.drifts for bend in drift.bends if bend[0][self.choices].any()
        )
        hints = [
            (np.concatenate([slopes[:-1], padding, slopes[-1:]]), kind) for slopes, kind in bends
        ]
        self.reward.fit(self.reward_rows(steps), steps["reward"], moments, rng, searches, hints)

    def is_moved(self, steps: Transitions, rng: "np.random.Generator") -> bool:
        """Whether actions are shown to change what follows, or it is too early to say they do not.

        A policy ties its actions to the readings. Keeping each step with the chance that another
        action had unties them, so that they can only foretell what they cause.
        """
        if self.interface.actions.kind == "set" or (~steps["gap"] & ~steps["ended"]).sum() < 4:
            return False
        is_led = (steps["taught"].any() or self.follows_a_prior) and linger(steps)
        steps, named = (
            steps[~steps["gap"] | steps["ended"]],
            self.interface.actions.kind == "discrete",
        )
        trials = steps[
            rng.random(len(steps)) >= (steps["probability"] if named else steps["taught"])
        ]
        if len(trials) > 4:
            rows, after, spare = (
                self.rows(trials),
                self.coded(trials["next_state"]),
                copy.copy(self),
            )
            spare._start(moves=True)
            seen = ~trials["gap"] | trials["gap"].all()
            spare.ending.choose(rows, trials["ended"], rng)
            rows, after = rows[seen], after[seen]
            spare._choose_turns(rows, after, rng)
            if any(each.uses(self.choices) for each in (*spare.turns, spare.ending)):
                return True
            read = ~(self._missing(rows) | self._missing(after)).any(axis=1)
            rows, after = (rows[read], after[read]) if read.mean() > 0.3 else (rows, after)
            numbers = after[:, self.numbers][:, np.ptp(after[:, self.numbers], axis=0) > FINEST]
            needed = EVIDENCE_TO_STAY if self.moves else EVIDENCE_TO_BEGIN
            if numbers.size and influence(rows, self.sizes, self.choices, numbers) > needed:
                return True
        return len(trials) < (ENOUGH_TRIALS if is_led else self.moves * ENOUGH_TRIALS // 4)

    def _choose_turns(
        self, rows: np.ndarray, after: np.ndarray, rng: "np.random.Generator"
    ) -> None:
        for k, column in enumerate(self.categories):
            relative = Contexts(self.sizes)
            steps = (after[:, column] - rows[:, column]) % self.sizes[column]
            loss = self.turns[k].choose(rows, after[:, column], rng)
            self._relative[k] = relative.choose(rows, steps, rng) < loss
            if self._relative[k]:
                self.turns[k] = relative

    def _fit_dynamics(
        self, steps: Transitions, moments: np.ndarray, rng: "np.random.Generator", searches: int
    ) -> Transitions:
        """Return the steps, with the model's own guess wherever what followed was not seen."""
        steps, gaps = steps.copy(), steps["gap"]
        if not gaps.all():
            self._fit_readings(steps[~gaps], moments[~gaps], rng, searches)
        rows = self.rows(steps)
        unseen = gaps[:, None].repeat(self.width, axis=1)
        unseen[:, self.numbers] |= self._missing(steps["next_state"])
        if (some := unseen.any(axis=1)).any():
            luck = rng.random((some.sum(), 2 + len(self.categories)))
            guesses = self.raw(self._advance(rows[some], luck)[0])
            steps["next_state"][some] = np.where(unseen[some], guesses, steps["next_state"][some])
        whole = np.hstack([rows, self.coded(steps["next_state"])])
        if searches:
            self.ending.choose(whole, steps["ended"], rng)
        self.ending.count(whole, steps["ended"])
        return steps

    def _missing(self, states: np.ndarray) -> np.ndarray:
        """Return [states, numbers]: whether each is only a stand-in."""
        return (states[:, self._flags] > 0) & (self._flags >= 0)

    def _fit_readings(
        self, steps: Transitions, moments: np.ndarray, rng: "np.random.Generator", searches: int
    ) -> None:
        rows, after = self.rows(steps), self.coded(steps["next_state"])
        if searches:
            self._choose_turns(rows, after, rng)
        for turn, column, relative in zip(self.turns, self.categories, self._relative, strict=True):
            turn.count(rows, (after[:, column] - relative * rows[:, column]) % self.sizes[column])
        searched = rng.permutation(len(self.numbers)) < SEARCHED_READINGS
        errors = np.zeros((len(rows), len(self.numbers)), np.float32)
        read = ~(self._missing(rows) | self._missing(after))
        read |= ~read.any(axis=0)
        for k, (drift, column) in enumerate(zip(self.drifts, self.numbers, strict=True)):
            before, reached, free = rows[:, column], after[:, column], np.ones(len(rows), bool)
            if drift.terms:  # a reading that stopped at an end of its range would have gone on
                guess = before + drift(rows)[:, 0]
                low, high = self.low[column], self.high[column]
                free = ~(((reached <= low) & (guess < low)) | ((reached >= high) & (guess > high)))
                free |= free.mean() < 0.8
            free = free & read[:, k] if (free & read[:, k]).any() else read[:, k]
            drift.fit(
                rows[free], (reached - before)[free], moments[free], rng, searches * searched[k]
            )
            guess = before + drift(rows)[:, 0]
            errors[:, k] = (reached - guess.clip(self.low[column], self.high[column])) * read[:, k]
        errors = errors[-4 * KEPT_RESIDUALS :][
            rng.permutation(min(len(errors), 4 * KEPT_RESIDUALS))[:KEPT_RESIDUALS]
        ]
        self.residuals = errors[np.argsort(errors.sum(axis=1))]  # so that even luck spreads them

    def _fit_allowed(self, steps: Transitions, rng: "np.random.Generator", searches: int) -> None:
        steps = steps[~steps["partial"] & ~steps["gap"] & ~steps["ended"]][-2048:]
        everything = everything_allowed(self.interface)
        states, sets = self.coded(steps["next_state"]), steps["next_legal"]
        if (sets == everything).all():
            states, sets = np.zeros((1, self.width), np.float32), everything[None]
        distinct, which, counts = np.unique(sets, axis=0, return_inverse=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:MOST_SETS]
        self.sets = np.concatenate([distinct[common], everything[None]])
        places = np.full(len(distinct), len(common))
        places[common] = np.arange(len(common))
        if searches:
            self.allowing.choose(states, places[which], rng)
        self.allowing.count(states, places[which])

    def allowed(self, states: np.ndarray) -> np.ndarray:
        """Return the allowed set that is likeliest in each state."""
        likeliest = self.allowing.table[self.allowing.place(states)].argmax(axis=1)
        return self.sets[self.allowing.kinds[likeliest]]

    def imagine(self, rows: np.ndarray, luck: np.ndarray) -> Outcomes:
        """Return one outcome for each row. `luck` [rows, 2 + categories] is uniform in 0..1.

        Rows with the same luck get the same share of what the model did not foresee in a real step.
        """
        if not self.moves:
            none, many = np.zeros(len(rows), np.float32), np.full(len(rows), np.inf, np.float32)
            return Outcomes(self.reward(rows), rows[:, : self.width], none[:0], none, many)
        states, doubts, visits = self._advance(rows, luck)
        whole = np.concatenate([rows, states, luck[:, 1:2]], axis=1, dtype=np.float32)
        ending = self.ending.table[self.ending.place(whole), -1] * self.ending.kinds[-1]
        whole[:, -1] = whole[:, -1] < ending
        rewards, (least, most) = self.reward(whole), self.paid
        rewards += (rewards[:, :1].clip(2 * least - most, most) - rewards[:, :1]).astype("f4")
        return Outcomes(rewards, states, doubts, 1 - ending, visits)

    def _advance(
        self, rows: np.ndarray, luck: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `states`, `doubts` and `visits` of `Outcomes`."""
        states = rows[:, : self.width].copy()
        doubts = np.empty((0, len(rows), 0), np.float32)
        visits = np.full(len(rows), np.inf, np.float32)
        if self.drifts:
            changes = np.stack([drift(rows) for drift in self.drifts])
            errors = self.residuals[(luck[:, 0] * len(self.residuals)).astype(np.intp)]
            states[:, self.numbers] += changes[..., 0].T + errors
            doubts = changes[..., 1:] - changes[..., :1]
        for k, (turn, column) in enumerate(zip(self.turns, self.categories, strict=True)):
            places = turn.place(rows)
            drawn = turn.draw(places, luck[:, 2 + k])
            states[:, column] = (drawn + self._relative[k] * rows[:, column]) % self.sizes[column]
            if turn.uses(self.choices):
                np.minimum(visits, turn.visits[places], out=visits)
        np.minimum(np.maximum(states, self.low, out=states), self.high, out=states)
        return states, doubts, visits

    def _parts(self) -> Iterator[tuple[str, Regression | Contexts]]:
        yield "reward", self.reward
        if self.interface.actions.kind != "set":
            yield "allowing", self.allowing
        if self.moves:
            yield "ending", self.ending
            yield from ((f"drift{k}", drift) for k, drift in enumerate(self.drifts))
            yield from ((f"turn{k}", turn) for k, turn in enumerate(self.turns))

    def save(self) -> dict[str, np.ndarray]:
        arrays = {
            f"{name}.{key}": a for name, part in self._parts() for key, a in part.save().items()
        }
        own = {"paid": self.paid, "sets": getattr(self, "sets", np.zeros(0))}
        moving = {"residuals": self.residuals, "relative": self._relative} if self.moves else {}
        return {**arrays, **own, **moving}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._start(moves="residuals" in arrays)
        self.paid, self.sets = arrays["paid"], arrays["sets"]
        if self.moves:
            self.residuals, self._relative = arrays["residuals"], arrays["relative"]
        for name, part in self._parts():
            own = (key for key in arrays if key.startswith(f"{name}."))
            part.load({key.partition(".")[2]: arrays[key] for key in own})


def linger(steps: Transitions, errors: float = 3) -> bool:
    """Whether any reading is like the one before it, so that an action's effect could last."""
    before, after = (steps[name] - steps[name].mean(axis=0) for name in ("state", "next_state"))
    alike = np.abs((before * after).mean(axis=0))
    error = before.std(axis=0) * after.std(axis=0) / len(steps) ** 0.5
    return bool((alike > errors * error).any())
