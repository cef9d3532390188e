"""Values actions by looking one step ahead in the model, to a value that is planned in it too."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.model.networks import Fitted
from pocketrl.learning.model.setbacks import Setbacks
from pocketrl.learning.model.support import Support
from pocketrl.learning.model.world import World
from pocketrl.policy import Network
from pocketrl.policy.layers import Dense

OPTIMISM = 1.0  # standard errors that the hopeful value adds to a reward
LASTING_OPTIMISM, MOST_BONUS = 0.5, 0.2  # the same in a plan, and the most in typical rewards
CURIOSITY = 10.0  # typical rewards by which what was never tried is hoped to beat all that was
CAUTION = 2.0  # standard errors by which an action must beat the prior's
MARGIN = 0.02  # and typical rewards
ROUGHNESS = 0.5  # and errors of the planned value
SHYNESS = 1.0  # and typical rewards again, in a state unlike any that was met
LOYALTY = 0.3  # typical rewards that the hopeful value gives up for the same
YOUTH = 250  # steps, after which a plan needs only twice those margins
SWEEPS, STEPS, RATE = 8, 50, 1e-2
SHORTLIST, ROWS_AT_ONCE = 4, 2048
CAREFUL, HOPEFUL = 0, 1


class Options(NamedTuple):
    """Some actions in each of some states.

    With a prior, `doubted` is how far each action must prove itself against the prior's, whose
    place is `usual`.
    """

    rows: np.ndarray  # [states, actions, columns], as `World` takes them
    legal: np.ndarray  # [states, actions]
    usual: np.ndarray | None = None  # [states]
    doubted: np.ndarray | None = None  # [states, actions], from 0 to 1

    def of(self, states: slice) -> "Options":
        return Options(*(None if each is None else each[states] for each in self))  # type: ignore[arg-type]


class Step(NamedTuple):
    """What is expected of `Options`. All are [states, actions, ...]."""

    rewards: np.ndarray  # [..., 2]: careful and hopeful, and far below 0 where not allowed
    errors: np.ndarray  # the standard error of a reward and of the worth of where it leads
    states: np.ndarray  # [..., lucks, readings]
    discounts: np.ndarray  # [..., lucks, 2], each times the chance of its luck


class Planner:
    """Keeps two values: a careful one for the policy, and a hopeful one to explore by."""

    def __init__(self, world: World, gamma: float, rng: "np.random.Generator") -> None:
        self.world, self.gamma, interface = world, gamma, world.interface
        layers = Dense(64, "relu"), Dense(64, "relu"), Dense(2)
        self.critic = Fitted(Network(interface.inputs, layers))
        self.critic.draw(rng)
        # How much value hangs on each number, then a typical reward, and the critic's error.
        self.facts = np.zeros(len(world.numbers) + 2, np.float32)
        self.setbacks, self.support = Setbacks(world.sizes), Support(world.state_sizes)
        self.usual_bonus = self.summit = np.float32(0)
        self.wariness = np.float32(1)
        named = interface.actions.kind == "discrete"
        self.tries = np.zeros(
            (world.state_sizes.sum() + 1, interface.actions.outputs * named), "f4"
        )
        self._firsts = np.cumsum(world.state_sizes) - world.state_sizes

    def count(self, rows: np.ndarray) -> int:
        """Note that these were tried. Return how many were new, where that matters."""
        if not self.tries.size:
            return 0
        new = int((self._tries(rows).min(axis=1) == 0).sum())
        np.add.at(self.tries, self._places(rows), 1)
        return new

    def _places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tries are counted for each action in all, and with each category that actions move."""
        world = self.world
        pairs = zip(world.turns, world.categories, strict=True)
        moved = [k for turn, k in pairs if turn.uses(world.choices)]
        places = np.full((len(rows), len(moved) + 1), -1)
        places[:, 1:] = rows[:, moved] + self._firsts[moved]
        return places, rows[:, world.choices].astype(np.intp)

    def _tries(self, rows: np.ndarray) -> np.ndarray:
        return (
            self.tries[self._places(rows)]
            if self.tries.size
            else np.full((len(rows), 1), np.inf, "f4")
        )

    def untried(self) -> np.ndarray:
        """Return what it is worth to try each named action, for being new in any state."""
        return self.facts[-2] * (CURIOSITY if self.world.moves else 1) * (1 + self.tries[-1]) ** -3

    def step(self, options: Options, lucks: int, rng: "np.random.Generator") -> Step:
        """Imagine `lucks` outcomes of each option. The actions in a state share their luck."""
        lucks = lucks if self.world.moves else 1
        count, size = len(options.legal), max(ROWS_AT_ONCE // (lucks * options.legal.shape[1]), 1)
        if count <= size:
            return self._step(options, lucks, rng)
        parts = (options.of(slice(k, k + size)) for k in range(0, count, size))
        steps = [self._step(part, lucks, rng) for part in parts]
        return Step(*map(np.concatenate, zip(*steps, strict=True)))

    def _step(self, options: Options, lucks: int, rng: "np.random.Generator") -> Step:
        world, (*_, typical, roughness) = self.world, self.facts
        count, actions = options.legal.shape
        shape = count, actions, lucks
        # Each source of chance is spread evenly over a state's outcomes.
        sources = 2 + len(world.categories)
        luck = (rng.random((count, 1, 1, sources)) + np.arange(lucks)[:, None] / lucks) % 1
        rows = options.rows.reshape(count * actions, -1)
        outcomes = world.imagine(
            rows.repeat(lucks, axis=0), luck.repeat(actions, 1).reshape(-1, sources)
        )
        mean = outcomes.rewards[:, 0].reshape(shape).sum(axis=-1) / lucks
        doubts = outcomes.rewards[::lucks, 1:] - outcomes.rewards[::lucks, :1]
        for slope, doubt in zip(self.facts, outcomes.doubts, strict=False):
            doubts += slope * doubt[::lucks]
        doubts, tries = doubts.reshape(count, actions, -1), self._tries(rows)
        visits = np.minimum(outcomes.visits[::lucks], tries[:, 1:].min(axis=1, initial=np.inf))
        if not world.drifts and all(turn.is_certain for turn in world.turns):
            visits *= 4  # one try tells all
        errors, novelty = _size(doubts), (1 + visits.reshape(count, actions)) ** -4
        unknown = np.maximum(novelty, (1 + tries[:, 0].reshape(count, actions)) ** -4)
        hoped, cost = mean + self._bonus(errors) - self.usual_bonus, typical * (unknown == 1)
        if options.usual is not None and options.doubted is not None:
            apart = _size(doubts - doubts[np.arange(count), options.usual][:, None])
            margin = self.wariness * (CAUTION * apart + MARGIN * typical + ROUGHNESS * roughness)
            if world.moves:
                strange = self._strangeness(options)
                margin += typical * (CURIOSITY * unknown + SHYNESS * strange / (1.05 - strange**2))
                hoped -= LOYALTY * options.doubted * typical * strange
            cost = options.doubted * margin
        elif world.moves:
            hoped += self.setbacks.hope(rows, mean.ravel()).reshape(count, actions)
            if world.paid[0] == world.paid[1]:  # nothing else tells where to go
                hoped += typical * self._strangeness(options)
        rewards = np.empty((count, actions, 2), np.float32)
        rewards[..., CAREFUL] = mean - cost
        rewards[..., HOPEFUL] = hoped + novelty * (self.summit - hoped)
        rewards[~options.legal] = -1e30
        discounts = np.float32(self.gamma / lucks) * outcomes.going_on.reshape(shape)
        discounts = np.stack([discounts, discounts * (1 - novelty[..., None])], axis=-1)
        return Step(rewards, errors, outcomes.states.reshape(*shape, -1), discounts)

    def _strangeness(self, options: Options) -> np.ndarray:
        return self.support.strangeness(options.rows[:, 0, : self.world.width])[:, None]

    def _bonus(self, errors: np.ndarray) -> np.ndarray:
        """It is kept small in a plan, which earns it at every visit as if doubt would last."""
        if not self.world.moves:
            return OPTIMISM * errors
        most = MOST_BONUS * self.facts[-2]
        return most * np.tanh(LASTING_OPTIMISM * errors / most)

    def measure(
        self, steps: Transitions, overconfidence: float, rng: "np.random.Generator"
    ) -> None:
        """Take from real steps what a plan needs beside the model.

        `overconfidence` is by how much the model's errors have exceeded those that it expected.
        """
        world, rewards = self.world, steps["reward"]
        lasting = world.moves and steps["ended"].any()  # then going on is itself worth something
        self.facts[-2] = max(rewards.std(), lasting * abs(rewards.mean())) or abs(rewards[0]) or 1
        self.wariness = np.float32(overconfidence * (1 + world.moves * YOUTH / len(steps)))
        rows = world.rows(steps)
        self.support.fit(rows[:, : world.width], rng)
        if not world.moves:
            self.usual_bonus = np.float32(0)
            return
        self.setbacks.fit(rows, rewards)
        # What was done lately earns no bonus, or the hope of more would put off every ending.
        rows = rows[-128:]
        options = Options(rows[:, None], np.ones((len(rows), 1), bool))
        errors = self.step(options, 1, rng).errors
        best = self.critic(self.world.raw(rows[:, : self.world.width]))[:, CAREFUL].max()
        self.usual_bonus, self.summit = (
            self._bonus(errors).mean(),
            best + CURIOSITY * self.facts[-2],
        )

    def values(self, step: Step) -> np.ndarray:
        """Return [states, actions, 2] action values: careful and hopeful."""
        if not self.world.moves:
            return step.rewards
        ahead = self.critic(self.world.raw(step.states.reshape(-1, self.world.width)))
        return step.rewards + (step.discounts * ahead.reshape(step.discounts.shape)).sum(axis=2)

    def shortlist(self, options: Options, rng: "np.random.Generator") -> Options:
        """Keep a few options in each state: the prior's, the best so far, and any other."""
        if options.legal.shape[1] <= SHORTLIST:
            return options
        values, states = self.values(self.step(options, 1, rng)), np.arange(len(options.legal))
        ranks = np.where(options.legal, rng.random(options.legal.shape), -1)
        for rank, best in enumerate((*values.argmax(axis=1).T, options.usual), 2):
            if best is not None:
                ranks[states, best] = rank
        kept = states[:, None], np.argsort(-ranks, axis=1)[:, :SHORTLIST]
        if options.doubted is None:
            return Options(options.rows[kept], options.legal[kept])
        return Options(options.rows[kept], options.legal[kept], 0 * states, options.doubted[kept])

    def plan(self, states: np.ndarray, step: Step, rounds: int, rng: "np.random.Generator") -> None:
        """Fitted value iteration. Sweeps solve for the last layer, and Adam then moves the rest."""
        critic, raw = self.critic, self.world.raw(states)
        critic.draw_if_new(raw, rng)
        after = self.world.raw(step.states.transpose(2, 1, 0, 3).reshape(-1, self.world.width))
        rewards, discounts = step.rewards.T.copy(), step.discounts.T.copy()
        for turn in range(rounds + 1):
            targets = self._sweep(critic.features(raw), critic.features(after), rewards, discounts)
            if turn < rounds:
                self._descend(raw, targets, rng)
        values = critic(raw)[:, CAREFUL]
        self.facts[-1] = np.abs(values - targets[:, CAREFUL]).mean()
        for k, column in enumerate(self.world.numbers):
            nudged, nudge = states[:128].copy(), 0.3 * states[:, column].std() + 1e-6
            nudged[:, column] += nudge
            self.facts[k] = _size(critic(self.world.raw(nudged))[:, CAREFUL] - values[:128]) / nudge

    def _sweep(
        self, features: np.ndarray, ahead: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
    ) -> np.ndarray:
        """Return [states, 2] targets. The last three have the actions before the states."""
        last = self.critic.last
        centre = np.append(features[:, :-1].mean(axis=0), 0)
        centred = features - centre
        gram = centred.T.astype(float) @ centred
        ridge = np.append(np.full(len(gram) - 1, 1e-3 * gram.diagonal()[:-1].mean() + 1e-9), 0)
        solver = np.linalg.inv(gram + np.diag(ridge))
        solver[-1] -= centre @ solver
        solver = centred @ solver.T.astype("f4")
        weights = np.vstack([last["w"], last["b"]]).T.copy()
        targets = weights @ features.T
        best = rewards.max(axis=1)
        horizon = np.float32(1 / max(1 - self.gamma, 1e-3))
        least, most = best.min(axis=1, keepdims=True), best.max(axis=1, keepdims=True)
        least, most = np.minimum(least * horizon, least), np.maximum(most * horizon, most)
        for _ in range(SWEEPS):
            low, high = targets.min(axis=1, keepdims=True), targets.max(axis=1, keepdims=True)
            later = np.stack([ahead @ each for each in weights])
            np.minimum(np.maximum(later, low, out=later), high, out=later)
            later = (later.reshape(discounts.shape) * discounts).sum(axis=1) + rewards
            targets = np.minimum(np.maximum(later.max(axis=1), least), most)
            weights += (targets - weights @ features.T) @ solver
        last["w"][:], last["b"][:] = weights.T[:-1], weights.T[-1]
        return targets.T

    def _descend(self, raw: np.ndarray, targets: np.ndarray, rng: "np.random.Generator") -> None:
        last, centre = self.critic.last, targets.mean(axis=0)
        spread = targets.std(axis=0) + 1e-4 * np.abs(centre) + 1e-2 * self.facts[-2]
        standard = (targets - centre) / spread
        last["w"] /= spread
        last["b"][:] = (last["b"] - centre) / spread
        self.critic.fit(
            raw, lambda out, batch: out - standard[batch], STEPS, RATE, rng, standardise=True
        )
        last["w"] *= spread
        last["b"][:] = last["b"] * spread + centre

    def save(self) -> dict[str, np.ndarray]:
        return {
            "critic": self.critic.flat,
            "planned": self.facts,
            "tries": self.tries,
            "hopes": np.array([self.usual_bonus, self.summit, self.wariness]),
            "setbacks": self.setbacks.table,
            "support": self.support.table,
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.critic.flat[:], self.facts[:] = arrays["critic"], arrays["planned"]
        self.setbacks.table, self.support.table = arrays["setbacks"], arrays["support"]
        self.tries[:], (self.usual_bonus, self.summit, self.wariness) = (
            arrays["tries"],
            arrays["hopes"],
        )


def _size(draws: np.ndarray) -> np.ndarray:
    """Return the root of the mean square, along the last axis."""
    return np.sqrt(np.einsum("...k,...k->...", draws, draws) / draws.shape[-1])
