"""Starts episodes along a route, ever further from its end (Salimans and Chen, 2018)."""

from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv, Ended, Step
from pocketrl.evaluation.episodes import TRAINING_SEEDS
from pocketrl.policy.fields import Array
from pocketrl.training.explore.search import Route, wins

WINDOWS, NARROWEST = 16, 8  # the window is this share of the route, and at least so many steps
FROM_WINDOW = 0.6  # the share of starts; the rest are from anywhere later
FROM_BEGINNING = 1 / 3  # once the window has arrived there
TRIALS, PASS_MARK = 100, 0.4  # the window moves back when this share of so many episodes succeed
TOLERANCE = 0.02  # a success wins, and earns what the route did, less this share of its return
SPARE_STEPS = 30  # an episode is cut off at twice the rest of the route, plus these


class BackwardStarts:
    """Decides where each episode of a stream starts, and cuts off those that dawdle.

    A window that does not succeed moves on anyway, at a pace that would take it to the beginning
    in `patience` steps.
    """

    def __init__(
        self, stream: BatchedEnv, route: Route, rng: np.random.Generator, patience: int
    ) -> None:
        self.stream, self.route, self.rng = stream, route, rng
        self.length = len(route.actions)
        self.width = max(self.length // WINDOWS, NARROWEST)
        self.patience = patience * (self.width // 2) / self.length
        self.tolerance = TOLERANCE * abs(route.to_earn[0]) + 1e-6
        self.front = max(self.length - self.width, 0)  # the window's first step
        self.trials = self.successes = self.waited = 0
        self.starts = np.zeros(stream.count, np.int64)
        self.left = np.zeros(stream.count, np.int64)  # steps until each copy is cut off

    def begin(self) -> None:
        """Start every copy anew."""
        self._restart(np.arange(self.stream.count), self.stream.count)

    def follow(self, step: Step) -> Step:
        """Take in the stream's last step, and return it with the cut-offs added."""
        stream, ended = self.stream, step.ended
        self.left -= 1
        self.waited += stream.count
        late = self.left == 0
        if ended:
            late[ended.rows] = False
        cut = np.flatnonzero(late)
        if not (ended or len(cut)):
            return step
        won = np.append(wins(ended) if ended else [], np.zeros(len(cut))) > 0
        masks = None if stream.masks is None else stream.masks[cut]
        parts = cut, np.zeros(len(cut), bool), stream.observations[cut], masks, stream.returns[cut]
        if ended:
            parts = tuple(
                None if theirs is None else np.concatenate([theirs, ours])
                for theirs, ours in zip(ended, parts, strict=False)
            )  # type: ignore[assignment]
        ended, rewards = Ended(*parts, {}), step.rewards.copy()  # restoring overwrites them
        starts = self.starts[ended.rows]
        tried, passed = self.judge(self.front, starts, self.route.to_earn, ended.returns, won)
        self.tally(int(tried.sum()), int(passed.sum()))
        self._restart(ended.rows, len(cut))
        return Step(rewards, ended, None, ended.rows)

    def judge(
        self, front: Array | int, starts: Array, to_earn: Array, returns: Array, won: Array
    ) -> tuple[Array, Array]:
        """Return which episodes began in the window, and which of those succeeded."""
        inside = (starts >= front) & (starts < front + self.width)
        earned = returns >= to_earn[starts] - self.tolerance
        return inside, inside & earned & (won >= self.route.won)

    def draw(self, xp: Any, front: Array | int, kind: Array, place: Array) -> tuple[Array, Array]:
        """Turn two uniform numbers for each episode into its start, and the steps it may take."""
        rest, windowed = self.length - front, kind < FROM_WINDOW * (front > 0)
        span = xp.where(windowed, xp.minimum(self.width, rest), rest)
        starts = (front + place * span).astype(int)
        starts *= kind <= 1 - FROM_BEGINNING * (front == 0)
        return starts, 2 * (self.length - starts) + SPARE_STEPS

    def tally(self, trials: int, successes: int) -> None:
        """Count judged episodes, and move the window back if it is time."""
        self.trials += trials
        self.successes += successes
        passed = self.successes >= PASS_MARK * TRIALS
        if passed or self.waited >= self.patience:
            self.front = max(self.front - self.width // 2, 0)
            self.trials = self.successes = self.waited = 0
        elif self.trials >= TRIALS:
            self.trials = self.successes = 0

    def _restart(self, rows: np.ndarray, unreset: int) -> None:
        """Draw new starts. The world has reset all of `rows` but the last `unreset`."""
        stream, rng, count = self.stream, self.rng, len(rows)
        starts, self.left[rows] = self.draw(np, self.front, *rng.random((2, count)))
        self.starts[rows] = starts
        # The world's own beginning may vary from episode to episode, so it is kept where it can be.
        moved = (starts > 0) | (np.arange(count) >= count - unreset)
        if moved.any():
            seeds = rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, moved.sum())
            self._restore(rows[moved], self.route.snapshots[starts[moved]], seeds)
            if stream.stack > 1:
                stream.observations[rows[moved]] = self.route.observations[starts[moved]]

    def _restore(self, rows: np.ndarray, snapshots: np.ndarray, seeds: np.ndarray) -> None:
        stream = self.stream
        envs: Any = stream.envs
        returns, stacks = stream.returns.copy(), stream.observations
        stream.adopt(*envs.restore(snapshots, rows, seeds=seeds))
        returns[rows] = 0
        stream.returns = returns
        if stream.stack > 1:
            stream.observations = stacks

    def arrays(self) -> dict[str, np.ndarray]:
        counts = np.array([self.front, self.trials, self.successes, self.waited])
        return {**self.route._asdict(), "counts": counts, "starts": self.starts, "left": self.left}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.front, self.trials, self.successes, self.waited = arrays["counts"].tolist()
        self.starts, self.left = arrays["starts"], arrays["left"]
