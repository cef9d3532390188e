"""Q-learning and SARSA on a growing table, planning on all the experience that is kept."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.learning.adapting import is_table
from pocketrl.learning.experience import Transitions
from pocketrl.learning.grid import BINS
from pocketrl.learning.learner import GAMMA, Arrays, FullLearner, learning_rates
from pocketrl.learning.qtable import QTable
from pocketrl.learning.targets import q_target, sarsa_target
from pocketrl.policy import Interface, Policy
from pocketrl.policy.distributions import masked
from pocketrl.policy.table import Table

LEAST_RUN = 16  # fresh transitions in a run; more as the replay, and so a sweep, grows
NOVELTY_REACH = 0.85  # how much of a state's novelty is felt one step before it
KEPT_WHEN_FULL = 0.9
FILE_TRIES = 64  # real tries in a state, over which they replace a policy file's level
SURE = 3.0  # standard errors within which an action is taken to be as the file ranks it


class QLearning(FullLearner):
    """Each sweep moves every value towards the mean of its targets over the replay.

    The replay is thus a model with counts, and sweeps are value iteration on it. A state that has
    no row acts like the nearest one that has.

    Args:
        learning_rate: The share of the way that a sweep goes; a number, or one for each run.
        gamma: The discount. By default 0.99, or that of the policy file.
        epochs: Sweeps in one run.
        bins: Steps into which a sensor's range is cut: a number, or a mapping by name.
        max_states: Rows in the table, beyond which the least visited are dropped.
        origin: A table policy to start from; an `Agent` sets it from its `policy`.
    """

    kind = "q-learning"
    shared = ("cells", "values", "tries")

    def __init__(
        self,
        *,
        learning_rate: float | Sequence[float] = 1.0,
        gamma: float | None = None,
        epochs: int = 10,
        bins: int | Mapping[str, int] = BINS,
        max_states: int = 20_000,
        origin: Policy | None = None,
    ) -> None:
        self.rates = learning_rates(learning_rate)
        self._gamma = None if gamma is None else number("gamma", gamma, 0, 1)
        self.epochs = count("epochs", epochs, 10_000)
        self.bins, self.origin = bins, origin
        self.max_states = count("max_states", max_states, 10**7, low=10)

    @property
    def layout(self) -> dict[str, Any]:
        return {} if self.origin else {"bins": self.bins}

    @property
    def settings(self) -> dict[str, Any]:
        return {"gamma": self.gamma, "bins": self.bins}

    @property
    def run_every(self) -> int:
        return max(LEAST_RUN, len(self._steps) // 64)

    @classmethod
    def starts_from(cls, policy: Policy) -> bool:
        return is_table(policy)

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        inherited = self.origin.training.get("settings", {}) if self.origin else {}
        self.bins = inherited.get("bins", self.bins)
        if self.origin and isinstance(self.bins, Mapping):  # the app may have lost a sensor since
            names = {field.name for field in interface.inputs.fields}
            self.bins = {name: bins for name, bins in self.bins.items() if name in names}
        self.gamma = inherited.get("gamma", GAMMA) if self._gamma is None else self._gamma
        self.interface, self.table = interface, QTable(interface, self.bins)
        self._file = QTable(interface, self.bins)
        if self.origin:
            self.table.take_weights(self.origin.weights)
            self._file.load(self.table.save())
        self._steps = np.zeros((0, 2), np.intp)  # the rows that each transition leaves and enters
        self.runs = 0

    def values(self, state: np.ndarray) -> np.ndarray:
        table = self.table
        if not len(table):
            return np.zeros(table.values.shape[1])
        row = table.find(state)
        return table.values[table.nearest(state) if row is None else row]

    def tries(self, state: np.ndarray) -> np.ndarray:
        """Return each action's tries, or fewer where it leads towards something untried."""
        table, row = self.table, self.table.find(state)
        if row is None:
            return np.zeros(table.tries.shape[1])
        return np.minimum(table.tries[row], 1 / np.maximum(table.novelty[row], 1e-9) - 1)

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        table = self.table
        unmapped = fresh if len(self._steps) + len(fresh) >= len(replay) else replay
        steps = np.stack([table.rows(unmapped[name]) for name in ("state", "next_state")], axis=1)
        self._steps = np.concatenate([self._steps, steps])[-len(replay) :]
        np.add.at(table.tries, (self._steps[len(replay) - len(fresh) :, 0], fresh["action"]), 1)
        self._sweep(replay, self.rates[min(self.runs, len(self.rates) - 1)])
        self.runs += 1
        if len(table) > self.max_states:
            busiest = np.argsort(table.tries.sum(axis=1), kind="stable")
            table.keep(np.sort(busiest[-int(KEPT_WHEN_FULL * self.max_states) :]))
            self._steps = self._steps[:0]

    def target(
        self, reward: np.ndarray, discount: np.ndarray, next_q: np.ndarray, next_legal: np.ndarray
    ) -> np.ndarray:
        return q_target(np, reward, discount, next_q, next_legal)

    def _sweep(self, replay: Transitions, rate: float) -> None:
        table, (rows, next_rows) = self.table, self._steps.T
        actions = table.values.shape[1]
        pairs, pair_of, counts = np.unique(
            rows * actions + replay["action"], return_inverse=True, return_counts=True
        )
        values, novelty = table.values.reshape(-1), table.novelty.reshape(-1)
        tries = table.tries.reshape(-1)
        tries[pairs] = np.maximum(tries[pairs], counts)  # a dropped row may have come back
        tried, legal, goes_on = table.tries > 0, replay["next_legal"], ~replay["ended"]
        # Nothing is known of a state in which no action was taken yet: the one before stands in.
        valued = np.where(tried[next_rows].any(axis=1), next_rows, rows)
        known = legal & tried[valued]
        known = np.where(known.any(axis=1, keepdims=True), known, tried[valued])
        reward, discount = replay["reward"].astype(float), self.gamma * goes_on
        filed = self._filed_rows(np.unique(rows))
        for _ in range(self.epochs):
            targets = self.target(reward, discount, table.values.take(valued, axis=0), known)
            means = np.bincount(pair_of, targets) / counts
            before = table.values[filed[0]]
            values[pairs] += rate * (means - values[pairs])
            if len(before):
                squares = np.bincount(pair_of, (targets - means[pair_of]) ** 2)
                seen = np.zeros((3, table.values.size))
                seen[:, pairs] = means, counts, squares
                seen = seen.reshape(3, *table.values.shape)[:, filed[0]]
                table.values[filed[0]] = before + rate * (corrected(filed[1], *seen) - before)

        own = 1 / (1 + table.tries)
        np.copyto(table.novelty, own, where=~tried)
        for _ in range(2):
            ahead = q_target(np, 0, NOVELTY_REACH * goes_on, table.novelty[next_rows], legal)
            novelty[pairs] = np.maximum(own.ravel()[pairs], np.bincount(pair_of, ahead) / counts)
        rank_untried_last(table.values, tried)

    def _filed_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of `rows` that the policy file has too, and its values for them."""
        places = self._file.places(self.table.cells[rows]) if len(self._file) else 0 * rows - 1
        return rows[places >= 0], self._file.values[places[places >= 0]]

    def policy(self) -> Policy:
        return Policy(
            self.interface,
            (Table(self.interface.actions.outputs, nearest=True),),
            self.table.weights(),
            head="values",
            training={"algo": self.kind, "settings": self.settings},
        )

    def resume(self, policy: Policy, replay: Transitions) -> bool:
        self.table.take_weights(policy.weights)
        self.table.tries[:] = 0
        rows = self.table.rows(replay["state"])
        np.add.at(self.table.tries, (rows, replay["action"]), 1)
        return True

    def share(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.table, name).copy() for name in self.shared}

    def take(self, arrays: Arrays) -> None:
        """Take another table's rows, as far as there is room, wherever it has tried an action."""
        busiest = np.argsort(-arrays["tries"].sum(axis=1), kind="stable")[: self.max_states]
        cells, values, tries = (arrays[name][busiest] for name in self.shared)
        own = self.table
        rows = own.rows(own.grid.centres(cells))
        theirs = (tries > 0) | (own.tries[rows] == 0)
        own.values[rows] = np.where(theirs, values, own.values[rows])
        own.tries[rows] = np.maximum(tries, own.tries[rows])
        own.novelty[rows] = 1 / (1 + own.tries[rows])

    def save(self) -> dict[str, np.ndarray]:
        return {**self.table.save(), "runs": np.array(self.runs)}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.table.load(arrays)
        self._steps, self.runs = self._steps[:0], int(arrays["runs"])


class Sarsa(QLearning):
    """Expected SARSA: it values the behaviour as it is, exploration included.

    An `Agent` keeps `epsilon` equal to that of its exploration.
    """

    kind = "sarsa"

    def target(
        self, reward: np.ndarray, discount: np.ndarray, next_q: np.ndarray, next_legal: np.ndarray
    ) -> np.ndarray:
        best = masked(np, next_q, next_legal).argmax(axis=1)[:, None] == np.arange(next_q.shape[1])
        uniform = next_legal / next_legal.sum(axis=1, keepdims=True)
        chances = (1 - self.epsilon) * best + self.epsilon * uniform
        return sarsa_target(np, reward, discount, next_q, chances)


def corrected(
    filed: np.ndarray, means: np.ndarray, tries: np.ndarray, squares: np.ndarray | None = None
) -> np.ndarray:
    """Return a policy file's [..., A] values, moved towards the `means` of real `tries`.

    What a state's actions all pay more or less than filed moves them all alike, by degrees, so
    that none gains by being seldom tried. An action's own difference counts as far as it is beyond
    the noise, which the `squares` of the targets' deviations tell; without them, by degrees too.
    """
    errors, total = (means - filed) * (tries > 0), tries.sum(axis=-1, keepdims=True)
    common = (tries * errors).sum(axis=-1, keepdims=True) / np.maximum(total, 1)
    own, believed = (errors - common) * (tries > 0), np.minimum(tries / FILE_TRIES, 1)
    if squares is not None:
        repeats = np.maximum(tries - 1, 0).sum(axis=-1, keepdims=True)
        noise = (squares.sum(axis=-1, keepdims=True) + own**2) / (repeats + 1)
        chance = SURE**2 * noise * (1 / np.maximum(tries, 1) - 1 / np.maximum(total, 1))
        believed = np.maximum(1 - chance / (own**2 + 1e-300), 0)
    return filed + np.minimum(total / FILE_TRIES, 1) * common + believed * own


def rank_untried_last(values: np.ndarray, tried: np.ndarray) -> None:
    """Put untried actions below the rest, whatever the rewards' sign: exploration tries them."""
    worst = -masked(np, -values, tried).max(axis=1, keepdims=True)
    below = worst - 1e-3 * np.abs(worst) - 1e-30
    np.copyto(values, below, where=~tried & tried.any(axis=1, keepdims=True))
