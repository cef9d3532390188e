"""The search in any environment that repeats itself from a seed. It returns to a state by
replaying the actions that led there, and those steps count like any other."""

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.compiled.random import GOLDEN
from pocketrl.envs.batched import BatchedEnv, are_legal, random_actions
from pocketrl.envs.given_batch import CANNOT_RESET_SOME
from pocketrl.envs.replays import RESET_EVERY
from pocketrl.training.explore.cells import Grid
from pocketrl.training.explore.frame_cells import FrameCells
from pocketrl.training.explore.search import Route, Search

MOVES = 32  # at random, after each return, or a third of the way there if that is more
SWITCH = (0.05, 0.5)  # each trail's chance that a step draws a new action lies in this range
BACK = 12  # a return stops up to so many steps short, since the state itself may be doomed
RIVALS = 16  # it goes to the least visited of this many random cells
RETURN_VISITS = 4  # and counts as so many visits to it
LONGEST = 10_000  # steps of a trail
TABLE_BITS = 18  # cells beyond this many of one grain share their entries
TRIAL = 12  # steps that show whether the environment repeats itself
# For each cell's best state: what it had earned, in how many steps, and along which trail.
ENTRY = np.dtype([("earned", "f8"), ("length", "i8"), ("trail", "i8"), ("visits", "i8")])


class ReplaySearch(Search):
    """Searches the one episode of `seed`, in the trainer's own copies.

    A trail is the list of actions that one copy takes after a reset: first a replay, then its own.
    """

    def __init__(
        self, trained: BatchedEnv, seed: int, rng: np.random.Generator, haste: float
    ) -> None:
        super().__init__(rng, haste)
        self.env = env = BatchedEnv(trained.envs, trained.interface)
        self.seed, self.is_winnable, self.least_earned = seed, False, np.inf
        self._is_image, self._is_open = env.interface.inputs.kind == "image", False
        self.grid = Grid()
        self.entries = np.zeros((1 + self._is_image, 2**TABLE_BITS), ENTRY)  # for each grain
        self.used = np.zeros(self.entries.shape, np.int64)  # the slots that hold a cell
        self.sizes = np.zeros(len(self.entries), np.int64)
        self.trails: dict[int, np.ndarray] = {}
        self._begun = self._kept = 0  # how many trails, and how many were left by the last pruning
        self._now = np.zeros(env.count, ENTRY)
        self._now["trail"] = -1
        self._replayed, self._last = np.zeros((2, env.count), np.int64)  # of each copy's steps

    @property
    def steps(self) -> int:
        return self.env.steps

    @property
    def cells(self) -> int:
        return int(self.sizes.sum())

    @property
    def has_route(self) -> bool:
        """Where nothing tells of wins, an episode must have earned more than some other."""
        stands_out = bool(self.best["earned"] > self.least_earned)
        return super().has_route if self.is_winnable else stands_out

    def explore(self) -> None:
        if not self._is_open:
            self._open()
        env, now, copies = self.env, self._now, np.arange(self.env.count)
        if len(idle := np.flatnonzero(now["length"] >= self._last)):
            self._begin(idle)
        for _ in range(RESET_EVERY):
            running, at = now["length"] < self._last, np.minimum(now["length"], LONGEST - 1)
            if env.masks is not None:
                illegal = ~are_legal(env, self._scripts[copies, at])
                self._scripts[illegal, at[illegal]] = random_actions(env, self.rng)[illegal]
            step = env.step(self._scripts[copies, at])
            now["earned"] = (now["earned"] + step.rewards).round(9)  # so that equal sums tie
            now["length"] += running
            if (ended := step.ended) and (own := running[ended.rows]).any():
                rows = ended.rows[own]
                self.is_winnable |= "is_success" in ended.info
                self.least_earned = min(self.least_earned, now["earned"][rows].min())
                self.note_endings(ended.won[own], now[rows])
                self._last[rows], running[rows] = 0, False
            self._visit(np.flatnonzero(running & (now["length"] > self._replayed)))

    def _open(self) -> None:
        env = self.env
        self._require_repeats()
        self._rewind(env)
        if self._is_image:
            self._frame_cells = FrameCells(env.observations[0], env.count)
        one = random_actions(env, self.rng)
        self._scripts = np.zeros((env.count, LONGEST, *one.shape[1:]), np.int32)
        self._is_open = True

    def _rewind(self, env: BatchedEnv) -> None:
        env.restart(np.arange(env.count), [self.seed] * env.count)

    def _require_repeats(self) -> None:
        """Play a few steps twice, and then reset one copy alone."""
        env, actions, seen = self.env, [], []
        env.reset(range(env.count))
        for is_replay in (False, True):
            self._rewind(env)
            for t in range(TRIAL):
                if not is_replay:
                    actions.append(random_actions(env, self.rng)[[0] * env.count])
                    seen.append(env.observations[0].copy())
                if (env.observations != seen[t]).any():
                    raise PocketError(
                        "The search returns to a state by replaying its actions, but with one seed "
                        "and the same actions, this environment showed different things. Draw all "
                        "of its randomness from `self.np_random`, or use --set bonus=0.1 instead."
                    )
                env.step(actions[t])
        others = env.observations[1:].copy()
        env.restart(np.zeros(1, int), [self.seed])
        if (env.observations[1:] != others).any():
            raise PocketError(CANNOT_RESET_SOME)

    def _begin(self, rows: np.ndarray) -> None:
        """Give each of these copies a new trail."""
        rng, now, scripts, count = self.rng, self._now, self._scripts, len(rows)
        for i, (_, length, trail, _) in zip(rows.tolist(), now[rows].tolist(), strict=True):
            self.trails[trail] = scripts[i, :length].copy()
        targets = self._choose(count)
        shorts = rng.integers(BACK + 1, size=count) * (rng.random(count) < 0.5)
        self._replayed[rows] = lengths = (targets["length"] - shorts).clip(0, LONGEST - MOVES)
        self._last[rows] = lasts = np.minimum(lengths + np.maximum(lengths // 3, MOVES), LONGEST)
        moves = self._random_moves(count, int((lasts - lengths).max()))
        now[rows], now["trail"][rows] = 0, self._begun + np.arange(count)
        for k, (i, length, last) in enumerate(zip(rows, lengths, lasts, strict=True)):
            if length:
                scripts[i, :length] = self.trails[targets["trail"][k]][:length]
            scripts[i, length:last] = moves[k, : last - length]
            self.trails[self._begun + k] = scripts[i]  # until it is over, and copied
        self._begun += count
        if len(self.trails) > 2 * self._kept + 64 * self.env.count:
            self._prune()
        self.env.restart(rows, [self.seed] * count)

    def _choose(self, count: int) -> np.ndarray:
        """Return the entries of some cells to return to, of each grain equally often."""
        if not self.sizes.all():
            return np.zeros(count, ENTRY)
        grains = self.rng.integers(len(self.sizes), size=(count, 1))
        drawn = self.used[grains, self.rng.integers(self.sizes[grains], size=(count, RIVALS))]
        least = self.entries["visits"][grains, drawn].argmin(axis=1)
        chosen = grains[:, 0], drawn[np.arange(count), least]
        np.add.at(self.entries["visits"], chosen, RETURN_VISITS)
        return self.entries[chosen]

    def _random_moves(self, count: int, steps: int) -> np.ndarray:
        """Return [count, steps] actions, most of which are held for a while."""
        env, rng = self.env, self.rng
        uniform = env.interface.actions.distribution.uniform
        drawn = uniform(rng, (count * steps, env.action_count), None)
        switches = rng.random((count, steps)) < rng.uniform(*SWITCH, (count, 1))
        switches[:, 0] = True
        return drawn[switches.cumsum().reshape(count, steps) - 1]

    def _visit(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        if self._is_image:
            self._frame_cells(self.env.observations, rows)
            cells, counts = self._frame_cells.cells, self._frame_cells.counts
        else:
            cells, counts = self.grid(self.env.observations[rows]), np.ones(len(rows), np.int64)
            cells = cells.reshape(-1, 1, 1)
        jit(_keep_better)(
            self._now[rows], cells, counts, self.haste, self.entries, self.used, self.sizes
        )

    def _prune(self) -> None:
        held = (self.entries["trail"][self.entries["visits"] > 0], self._now["trail"])
        wanted = np.unique(np.concatenate([*held, [self.best["trail"]]])).tolist()
        self.trails = {trail: self.trails[trail] for trail in wanted if trail in self.trails}
        self._kept = len(self.trails)

    def route(self, like: BatchedEnv) -> Route:
        self._rewind(like)
        actions = self.trails[int(self.best["trail"])][: self.best["length"]]
        return self.record(like, actions.astype(np.int64))._replace(seed=np.array(self.seed))

    def arrays(self) -> dict[str, np.ndarray]:
        self._prune()
        lengths = dict(zip(self._now["trail"].tolist(), self._now["length"].tolist(), strict=True))
        trails = [actions[: lengths.get(trail)] for trail, actions in self.trails.items()]
        slots = np.flatnonzero(self.entries["visits"])
        return {
            "numbers": np.array([self.seed, self.steps, self._begun, self.is_winnable]),
            "least_earned": np.array(self.least_earned),
            "best": self.best,
            "slots": slots,
            "entries": self.entries.reshape(-1)[slots],
            "trails": np.array([list(self.trails), list(map(len, trails))], np.int64),
            "actions": np.concatenate(trails) if trails else np.zeros(0, np.int32),
            "ranges": self.grid.ranges,
        }

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.seed, self.env.steps, self._begun, self.is_winnable = arrays["numbers"].tolist()
        self.least_earned, self.best = float(arrays["least_earned"]), arrays["best"]
        self.entries.reshape(-1)[arrays["slots"]] = arrays["entries"]
        for grain, entries in enumerate(self.entries):
            slots = np.flatnonzero(entries["visits"])
            self.used[grain, : len(slots)], self.sizes[grain] = slots, len(slots)
        trails, lengths = arrays["trails"]
        parts = np.split(arrays["actions"], lengths.cumsum())
        self.trails, self.grid.ranges = (
            dict(zip(trails.tolist(), parts, strict=False)),
            arrays["ranges"],
        )


@kernel
def _keep_better(
    states: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
    haste: float,
    entries: np.ndarray,
    used: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Count a visit to each state's cells, and give it those in which it is the best so far."""
    for i in range(len(states)):
        state = states[i]
        for k in range(counts[i]):
            for grain in range(len(sizes)):
                slot = np.uint64(cells[i, k, grain]) * GOLDEN >> np.uint64(64 - TABLE_BITS)
                held, is_new = entries[grain, slot], entries[grain, slot].visits == 0
                if is_new:
                    used[grain, sizes[grain]] = slot
                    sizes[grain] += 1
                gain, later = state.earned - held.earned, state.length - held.length
                if is_new or gain > haste * later or (gain == 0 and later < 0):
                    if gain > 0:  # what lies beyond is worth another look
                        held.visits = 0
                    held.earned, held.length, held.trail = state.earned, state.length, state.trail
                held.visits += 1
