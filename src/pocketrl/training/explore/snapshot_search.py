"""The search in a compiled world, which returns to a state by loading its snapshot."""

from contextlib import closing

import numpy as np

from pocketrl.envs.batched import BatchedEnv, random_actions
from pocketrl.envs.factory import EnvFactory
from pocketrl.training.explore.cells import Grid
from pocketrl.training.explore.search import Route, Search

COPIES = 512
MOVES = 10  # steps of every copy in one round
SWITCH = 0.4  # the chance that a step draws a new action, so that most are held for a while
RIVALS = 4  # a copy returns to the least tried of this many random cells
STALE = 300  # after so many tries a state may be doomed, and gives way to any that earned as much
ARCHIVE_BYTES = 2**28  # once its snapshots fill this, the archive takes no new cells
START = -1  # the trail of no moves; any other is the number of its last move
# For each cell's best state: what it had earned, in how many steps, how it was reached, and how
# often it has been returned to.
ENTRY = np.dtype([("earned", "f8"), ("length", "i8"), ("trail", "i8"), ("tries", "i8")])


class SnapshotSearch(Search):
    """Keeps, for each cell, the state that has earned most, less `haste` for each step taken.

    It looks at the one episode of `seed`, without sticky actions, so that a list of actions is
    enough to repeat what it finds. It never draws a picture, even for a trainer that needs them.
    """

    def __init__(
        self, factory: EnvFactory, seed: int, rng: np.random.Generator, haste: float
    ) -> None:
        self.factory = EnvFactory(
            factory.world, {**factory.options, "repeat_action_probability": 0.0}
        )
        features = EnvFactory(factory.world, {**self.factory.options, "obs_type": "features"})
        super().__init__(rng, haste)
        self.is_winnable = bool(factory.rules and factory.rules.winnable)
        self.env = BatchedEnv(features.open(COPIES, restart=False), features.interface)
        self.env.reset([seed] * COPIES)
        self.grid = Grid()
        self.first = self.env.snapshot()[:1]
        self.places = {int(self._cells()[0]): 0}
        self.room = max(ARCHIVE_BYTES // self.first.size, 1)
        self.entries = np.array([(0.0, 0, START, 0)], ENTRY)
        self.snapshots = self.first.copy()
        # For each round: the trail that each copy went on from, and its actions, [MOVES, COPIES].
        self.origins: list[np.ndarray] = []
        self.moves: list[np.ndarray] = []

    @property
    def steps(self) -> int:
        return len(self.moves) * MOVES * COPIES

    @property
    def cells(self) -> int:
        return len(self.places)

    def explore(self) -> None:
        env, rng, copies = self.env, self.rng, np.arange(COPIES)
        drawn = rng.integers(len(self.places), size=(COPIES, RIVALS))
        chosen = drawn[copies, self.entries["tries"][drawn].argmin(axis=1)]
        np.add.at(self.entries["tries"], chosen, 1)
        env.restore(self.snapshots[chosen])
        now = self.entries[chosen]
        self.origins.append(now["trail"].copy())
        now["tries"], now["trail"] = 0, self.steps - COPIES + copies
        moves = np.zeros((MOVES, COPIES), np.min_scalar_type(env.action_count))
        self.moves.append(moves)
        switches = rng.random((MOVES, COPIES)) < SWITCH
        switches[0] = True
        for move, switch in enumerate(switches):
            if env.masks is not None:
                switch |= ~env.masks[copies, moves[move - 1]]
            moves[move] = np.where(switch, random_actions(env, rng), moves[move - 1])
            step = env.step(moves[move])
            now["earned"] = (now["earned"] + step.rewards).round(9)  # so that equal sums tie
            now["length"] += 1
            now["trail"] += COPIES
            if step.ended:
                self.note_endings(step.ended.won, now[step.ended.rows])
            self._keep_better(now)

    def _cells(self) -> np.ndarray:
        return self.env.cells.cells() if self.env.cells else self.grid(self.env.observations)

    def _keep_better(self, now: np.ndarray) -> None:
        rows, places = np.flatnonzero(~self.env.over), self.places
        cells = self._cells()[rows].tolist()
        if len(places) < self.room:
            where = np.array([places.setdefault(cell, len(places)) for cell in cells], int)
        else:
            where = np.array([places.get(cell, -1) for cell in cells], int)
            rows, where = rows[where >= 0], where[where >= 0]
        if (missing := len(places) - len(self.entries)) > 0:
            more = max(missing, min(len(self.entries), self.room - len(self.entries)))
            self.entries = np.append(self.entries, np.array([(-np.inf, 0, 0, 0)] * more, ENTRY))
            self.snapshots = np.pad(self.snapshots, ((0, more), (0, 0)))
        new, held = now[rows], self.entries[where]
        wins_ties = (new["length"] < held["length"]) | (held["tries"] > STALE)
        better = self.worth(new) > self.worth(held)
        better |= wins_ties & (new["earned"] == held["earned"])
        if better.any():
            rows, where = rows[better], where[better]
            order = np.lexsort((now["length"][rows], -self.worth(now[rows])))
            where, first = np.unique(where[order], return_index=True)
            rows = rows[order[first]]
            self.entries[where], self.snapshots[where] = now[rows], self.env.snapshot()[rows]

    def route(self, like: BatchedEnv) -> Route:
        actions: list[int] = []
        trail = int(self.best["trail"])
        while trail != START:
            round_, move, copy = np.unravel_index(trail, (len(self.moves), MOVES, COPIES))
            actions[:0] = self.moves[round_][: move + 1, copy].tolist()
            trail = self.origins[round_][copy]
        envs = self.factory.open(1, restart=False)
        with closing(envs):
            env = BatchedEnv(envs, like.interface, like.stack)
            env.restore(self.first)
            return self.record(env, np.array(actions))

    def close(self) -> None:
        self.env.envs.close()

    def arrays(self) -> dict[str, np.ndarray]:
        count = len(self.places)
        return {
            "places": np.array(list(self.places)),
            "entries": self.entries[:count],
            "snapshots": self.snapshots[:count],
            "first": self.first,
            "best": self.best,
            "origins": np.array(self.origins),
            "moves": np.array(self.moves),
            "ranges": self.grid.ranges,
        }

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.places = {cell: place for place, cell in enumerate(arrays["places"].tolist())}
        self.entries, self.snapshots = arrays["entries"], arrays["snapshots"]
        self.first, self.best, self.grid.ranges = arrays["first"], arrays["best"], arrays["ranges"]
        self.origins, self.moves = list(arrays["origins"]), list(arrays["moves"])
