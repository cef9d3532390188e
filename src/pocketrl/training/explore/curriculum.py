"""What helps a trainer towards rewards that chance would not find. All of it is off by default."""

import warnings

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.rollout import ENDED, Rollout, StartStates
from pocketrl.envs.seeds import TRAINING_SEEDS
from pocketrl.training.explore.backward import BackwardStarts
from pocketrl.training.explore.bonus import CountBonus
from pocketrl.training.explore.replay_search import ReplaySearch
from pocketrl.training.explore.search import Route, Search
from pocketrl.training.explore.snapshot_search import SnapshotSearch
from pocketrl.training.settings import ExploringSettings, Settings

ROUNDS = 10  # of the search, between looks at the clock
SEARCH_SHARE = 0.5  # the most of a run's budget that the search may take
# A search that has a route stops once it has run this many times as long as it took to find it,
# and for at least this share of its steps.
SEARCH_PATIENCE, SEARCH_LEAST = 3, 0.05


class Curriculum:
    """Changes where episodes start and what they pay. All that is logged stays the world's own."""

    def __init__(
        self, factory: EnvFactory, env: BatchedEnv, settings: Settings, rng: np.random.Generator
    ) -> None:
        settings = settings if isinstance(settings, ExploringSettings) else ExploringSettings()
        if settings.search and factory.is_single:
            raise PocketError(
                "The search takes too many steps for one copy. Use more `envs`, or "
                "--set bonus=0.1 instead."
            )
        if settings.search and env.interface.actions.distribution.log_stds:
            raise PocketError(
                f"The search tries actions from a list, but those of {factory.name} are "
                "continuous. Use --set bonus=0.1 instead."
            )
        self.factory, self.env, self.settings, self.rng = factory, env, settings, rng
        self.bonus = CountBonus(settings.bonus, env.stack) if settings.bonus else None
        self.starts: BackwardStarts | None = None
        self.search: Search | None = None
        if settings.search:
            seed = int(rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))
            if factory.compiled:
                self.search = SnapshotSearch(factory, seed, rng, settings.haste)
            else:
                self.search = ReplaySearch(env, seed, rng, settings.haste)

    def explore(self, progress: float) -> Route | None:
        """Search for a moment. If that ends the search with a route, start along it."""
        search, budget = self.search, self.settings.search
        assert search
        before = search.steps
        for _ in range(ROUNDS):
            search.explore()
        self.env.steps += search.steps - before
        best, found = search.best, search.has_route
        enough = max(SEARCH_PATIENCE * best["at"], SEARCH_LEAST * budget) if found else budget
        if search.steps < min(enough, budget) and progress < SEARCH_SHARE:
            return None
        self.close()
        if not found:
            warnings.warn(
                f"The search found no route through {self.factory.name} in {search.steps:,} steps "
                f"and {search.cells:,} cells, so training goes on without one.",
                stacklevel=1,
            )
            if not self.factory.compiled:  # the search has used the trainer's own copies
                seed = int(self.rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))
                self.env.reset(range(seed, seed + self.env.count))
            return None
        route = search.route(self.env)
        starts = self._follow(route)
        if self.factory.compiled:
            starts.begin(self.env)
        return route

    def _follow(self, route: Route) -> BackwardStarts:
        self.starts = BackwardStarts(route, self.env.count, self.rng, self.settings.patience)
        return self.starts

    @property
    def start_states(self) -> StartStates | None:
        return self.starts.states if self.starts else None

    @property
    def replays(self) -> bool:
        """Whether many of a rollout's steps only take copies to their starts."""
        return bool(self.starts) and not self.factory.compiled

    @property
    def needs_cells(self) -> bool:
        """Whether rollouts should record the world's own cells."""
        return bool(self.bonus and self.env.cells)

    def prepare(self) -> None:
        """Get ready for a rollout."""
        if self.starts:
            self.starts.prepare()

    def review(self, rollout: Rollout) -> None:
        """Take in a rollout, and change its rewards to those that the trainer should see."""
        rewards = rollout.rewards
        if self.settings.free_losses:
            rewards[(rollout.outcomes == ENDED) & (rewards < 0)] = 0
        if (power := self.settings.reward_power) < 1:
            paid = rewards != 0
            rewards[paid] = np.copysign(abs(rewards[paid]) ** power, rewards[paid])
        if self.bonus:
            rewards += self.bonus(rollout)
        if self.starts:
            self.starts.review(rollout)

    def figures(self) -> dict[str, float]:
        """Return how the search, or the way back along its route, is going."""
        if self.search:
            return {"cells": self.search.cells}
        return {"route_left": self.starts.front / self.starts.length} if self.starts else {}

    def close(self) -> None:
        if self.search:
            self.search.close()
            self.search = None

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"bonus": self.bonus, "search": self.search, "starts": self.starts}
        return {
            f"{name}.{key}": array
            for name, part in parts.items()
            for key, array in (part.arrays() if part else {}).items()
        }

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        def of(name: str) -> dict[str, np.ndarray]:
            return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{name}.")}

        if self.bonus:
            self.bonus.load_arrays(of("bonus"))
        if self.search and of("search"):
            self.search.load_arrays(of("search"))
        else:
            self.close()
        if saved := of("starts"):
            route = Route(**{name: saved[name] for name in Route._fields if name in saved})
            self._follow(route).load_arrays(saved)
