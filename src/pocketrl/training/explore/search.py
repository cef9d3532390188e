"""Go-Explore (Ecoffet et al., 2021): return to a seldom tried state, and act at random from it.

This is what its two forms share. One returns by a snapshot, and the other by replaying actions.
"""

from typing import NamedTuple

import numpy as np

from pocketrl.envs.batched import BatchedEnv

NOTABLE = 0.005  # a best episode that is better by a smaller share does not count as progress
# The best episode so far, and the steps that the search had taken when it last made progress.
BEST = np.dtype([("won", "?"), ("earned", "f8"), ("length", "i8"), ("trail", "i8"), ("at", "i8")])


class Route(NamedTuple):
    """One whole episode. Each array has a row for each of its steps."""

    snapshots: np.ndarray  # with no columns where there are none
    observations: np.ndarray
    masks: np.ndarray
    actions: np.ndarray
    to_earn: np.ndarray  # the rewards from this step to the end
    won: np.ndarray
    seed: np.ndarray = np.array(0)  # from which its actions repeat it, without snapshots


class Search:
    """A state is worth what it has earned, less `haste` for each step that it took."""

    is_winnable: bool

    def __init__(self, rng: np.random.Generator, haste: float) -> None:
        self.rng, self.haste = rng, haste
        self.best = np.array((False, -np.inf, 0, 0, 0), BEST)

    @property
    def steps(self) -> int:
        raise NotImplementedError

    @property
    def cells(self) -> int:
        raise NotImplementedError

    @property
    def has_route(self) -> bool:
        return bool(self.best["won"] if self.is_winnable else self.best["length"] > 0)

    def explore(self) -> None:
        """Play one round."""
        raise NotImplementedError

    def route(self, like: BatchedEnv) -> Route:
        """Replay the best episode, as the copies `like` would see it."""
        raise NotImplementedError

    def arrays(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def worth(self, states: np.ndarray) -> np.ndarray:
        return states["earned"] - self.haste * states["length"]

    def note_endings(self, won: np.ndarray, episodes: np.ndarray) -> None:
        """Keep the best of some episodes, if it is the best so far."""
        best = self.best
        top = np.lexsort((-episodes["length"], self.worth(episodes), won))[-1]
        earned, length, trail = episodes[["earned", "length", "trail"]][top].item()
        score, old = (won[top], self.worth(episodes[top])), (best["won"], self.worth(best))
        if (*score, -length) > (*old, -best["length"]):
            rose = (score[0], score[1] - NOTABLE * abs(score[1])) > old
            at = self.steps if rose else best["at"]
            self.best = np.array((won[top], earned, length, trail, at), BEST)

    def record(self, env: BatchedEnv, actions: np.ndarray) -> Route:
        """Take `actions` in all copies, which stand at the beginning, and note down the first."""
        steps = []
        for action in actions:
            legal = np.ones(env.action_count) if env.masks is None else env.masks[0]
            snapshot = env.snapshot()[0] if env.snapshots else np.zeros(0, np.uint8)
            seen = snapshot, env.observations[0].copy(), legal.astype(bool)
            steps.append((*seen, env.step(np.repeat(action[None], env.count, axis=0)).rewards[0]))
        snapshots, observations, masks, rewards = map(np.array, zip(*steps, strict=True))
        to_earn = rewards[::-1].cumsum()[::-1]
        return Route(snapshots, observations, masks, actions, to_earn, self.best["won"])
