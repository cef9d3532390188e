"""What helps a trainer towards rewards that chance would not find. All of it is off by default."""

import warnings
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.envs.batched import BatchedEnv, Step
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.episodes import TRAINING_SEEDS
from pocketrl.policy.fields import Array
from pocketrl.training.explore.backward import BackwardStarts
from pocketrl.training.explore.bonus import CountBonus
from pocketrl.training.explore.search import Route, Search, wins
from pocketrl.training.settings import GuidedSettings, Settings

ROUNDS = 10  # of the search, between looks at the clock
SEARCH_SHARE = 0.5  # the most of a run's budget that the search may take
# A search that has a route stops once it has run this many times as long as it took to find it,
# and for at least this share of its steps.
SEARCH_PATIENCE, SEARCH_LEAST = 3, 0.05


class Curriculum:
    """Stands between a stream and its trainer, and changes where episodes start and what they
    pay. The stream's returns, and so all that is logged, stay the world's own."""

    def __init__(
        self, source: EnvFactory, stream: BatchedEnv, settings: Settings, rng: np.random.Generator
    ) -> None:
        settings = settings if isinstance(settings, GuidedSettings) else GuidedSettings()
        if settings.search and not source.compiled:
            raise PocketError(
                f"The search needs snapshots, which {source.name} does not have. Write it as a "
                "pocketrl world, or use --set bonus=0.1, which works on any environment."
            )
        self.source, self.stream, self.settings, self.rng = source, stream, settings, rng
        self.bonus = CountBonus(stream, settings.bonus) if settings.bonus else None
        self.starts: BackwardStarts | None = None
        self.search: Search | None = None
        if settings.search:
            seed = int(rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))
            self.search = Search(source, seed, rng, settings.haste)

    def explore(self, progress: float) -> Route | None:
        """Search for a moment. If that ends the search with a route, start along it."""
        search, budget = self.search, self.settings.search
        assert search and self.source.rules
        before = search.steps
        for _ in range(ROUNDS):
            search.explore()
        self.stream.steps += search.steps - before
        best = search.best
        found = best["won"] if self.source.rules.winnable else best["length"] > 0
        enough = max(SEARCH_PATIENCE * best["at"], SEARCH_LEAST * budget) if found else budget
        if search.steps < min(enough, budget) and progress < SEARCH_SHARE:
            return None
        self.close()
        if not found:
            warnings.warn(
                f"The search found no route through {self.source.name} in {search.steps:,} steps "
                f"and {len(search.places):,} cells, so training goes on without one.",
                stacklevel=1,
            )
            return None
        route = search.route(self.stream)
        self._follow(route).begin()
        return route

    def _follow(self, route: Route) -> BackwardStarts:
        self.starts = BackwardStarts(self.stream, route, self.rng, self.settings.patience)
        return self.starts

    def shape(self, step: Step) -> Step:
        """Return the stream's last step as the trainer should see it."""
        lost = None
        if self.settings.free_losses and (ended := step.ended):
            lost = np.zeros(self.stream.count, bool)
            lost[ended.rows] = ended.terminated & ~wins(ended)
        if (rewards := self.pay(np, step.rewards, lost)) is not step.rewards:
            step = step._replace(rewards=rewards)
        if self.bonus:
            step = step._replace(rewards=step.rewards + self.bonus(step))
        return self.starts.follow(step) if self.starts else step

    def pay(self, xp: Any, rewards: Array, lost: Array | None) -> Array:
        """Return a step's rewards for training. `lost` marks the copies that it made lose."""
        if self.settings.free_losses and lost is not None:
            rewards = xp.where(lost, xp.maximum(rewards, 0), rewards)
        if (power := self.settings.reward_power) < 1:
            rewards = xp.sign(rewards) * xp.abs(rewards) ** power
        return rewards

    def figures(self) -> dict[str, float]:
        """Return how the search, or the way back along its route, is going."""
        if self.search:
            return {"cells": len(self.search.places)}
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
            self._follow(Route(*(saved[name] for name in Route._fields))).load_arrays(saved)
