"""Starts episodes along a route, ever further from its end (Salimans and Chen, 2018)."""

import numpy as np

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.rollout import WON, Rollout, StartStates
from pocketrl.envs.seeds import TRAINING_SEEDS
from pocketrl.training.explore.search import Route

WINDOWS, NARROWEST = 16, 8  # the window is this share of the route, and at least so many steps
FROM_WINDOW = 0.6  # the share of starts; the rest are from anywhere later
# Once the window has arrived there: while episodes from the beginning are all lost, and all won.
FROM_BEGINNING = (1 / 3, 0.9)
TRIALS, PASS_MARK = 100, 0.4  # the window moves back when this share of so many episodes succeed
TOLERANCE = 0.02  # a success wins, and earns what the route did, less this share of its return
SPARE_STEPS = 30  # an episode is cut off at twice the rest of the route, plus these
POOL = 1024  # starts that are drawn for each rollout


class BackwardStarts:
    """Decides where episodes start, and when those that dawdle are cut off.

    The window stands still during a rollout. One that does not succeed moves on anyway, at a pace
    that would take it to the beginning in `patience` steps.
    """

    def __init__(self, route: Route, copies: int, rng: np.random.Generator, patience: int) -> None:
        self.route, self.rng = route, rng
        self.length = len(route.actions)
        self.width = max(self.length // WINDOWS, NARROWEST)
        self.patience = patience * (self.width // 2) / self.length
        self.tolerance = TOLERANCE * abs(route.to_earn[0]) + 1e-6
        self.front = max(self.length - self.width, 0)  # the window's first step
        self.trials = self.successes = self.waited = 0
        self.wins = 0.0  # the share of recent episodes from the beginning
        self.states = StartStates(
            route.snapshots,
            route.observations,
            limits=2 * (self.length - np.arange(self.length)) + SPARE_STEPS,
            pool=np.zeros(POOL, np.int64),
            starts=np.zeros(copies, np.int64),
            left=np.zeros(copies, np.int64),
            actions=route.actions.reshape(self.length, -1).astype(np.float32),
            seed=int(route.seed),
        )

    def draw(self, count: int) -> np.ndarray:
        kind, place = self.rng.random((2, count))
        rest, windowed = self.length - self.front, (kind < FROM_WINDOW) & (self.front > 0)
        starts = self.front + (place * np.where(windowed, min(self.width, rest), rest)).astype(int)
        # A policy that wins needs the route less than it needs the world's own variety.
        share = np.interp(self.wins**2, (0, 1), FROM_BEGINNING)
        return np.where((self.front == 0) & (kind > 1 - share), 0, starts)

    def begin(self, env: BatchedEnv) -> None:
        """Start every copy anew."""
        assert env.snapshots
        self.states.starts[:] = starts = self.draw(env.count)
        self.states.left[:] = self.states.limits[starts]
        seeds = self.rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, env.count)
        env.adopt(*env.snapshots.restore(self.route.snapshots[starts], seeds=seeds))
        env.observations = self.route.observations[starts]

    def prepare(self) -> None:
        """Draw the starts of the next rollout."""
        self.states.pool[:] = self.draw(POOL)

    def review(self, rollout: Rollout) -> None:
        """Judge the episodes that began in the window, and move it back if it is time."""
        stopped = np.flatnonzero(rollout.stopped)
        starts, returns = rollout.starts.ravel()[stopped], rollout.returns.ravel()[stopped]
        inside = (starts >= self.front) & (starts < self.front + self.width)
        earned = returns >= self.route.to_earn[starts] - self.tolerance
        won = (rollout.outcomes.ravel()[stopped] == WON) | ~self.route.won
        if len(whole := rollout.outcomes.ravel()[stopped[starts == 0]]):
            self.wins += (np.mean(whole == WON) - self.wins) * min(len(whole) / TRIALS, 1)
        self.trials += int(inside.sum())
        self.successes += int((inside & earned & won).sum())
        self.waited += rollout.outcomes.size
        passed = self.successes >= PASS_MARK * max(self.trials, TRIALS)
        if passed or self.waited >= self.patience:
            self.front = max(self.front - self.width // 2, 0)
            self.trials = self.successes = self.waited = 0
        elif self.trials >= TRIALS:
            self.trials = self.successes = 0

    def arrays(self) -> dict[str, np.ndarray]:
        counts = np.array([self.front, self.trials, self.successes, self.waited])
        copies = {"starts": self.states.starts, "left": self.states.left}
        return {**self.route._asdict(), "counts": counts, "wins": np.array(self.wins), **copies}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.front, self.trials, self.successes, self.waited = arrays["counts"].tolist()
        self.wins = float(arrays.get("wins", 0))  # checkpoints of version 2 have none
        self.states.starts[:], self.states.left[:] = arrays["starts"], arrays["left"]
        if not 0 <= self.front < self.length:  # kernels check no bounds
            raise ValueError("the window lies outside the route")
