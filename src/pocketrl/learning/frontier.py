"""Exploration with a model: walk to the nearest action that has not been tried."""

import random
from collections import deque

from pocketrl.learning.dyna import Dyna
from pocketrl.learning.transition_model import ENDING

REACH = 256  # states that a search may look at, unless there are no values to go by instead
LONGEST_REST = 64  # steps without a search, after several that found nothing
TRIES_IF_RANDOM = 4


class FrontierExplorer:
    """Chooses actions for a `Dyna`. A random walk needs many times the steps to cover a world."""

    def __init__(self, dyna: Dyna, rng: random.Random) -> None:
        self.dyna, self.rng = dyna, rng
        self._route: dict[int, int] = {}  # the action to take in each state on the way
        self._rest = self._resting = 0

    def curious(self, row: int) -> int | None:
        """Return an action that is untried, or leads towards one, if any is within reach."""
        enough = 1 if self.dyna.model.steady else TRIES_IF_RANDOM
        tries = self.dyna.tries[row]
        if (least := min(tries)) < enough:
            return self.rng.choice([action for action, n in enumerate(tries) if n == least])
        if row not in self._route:
            self._resting -= 1
            if self._resting > 0:
                return None
            reach = REACH if any(self.dyna.values[row]) else self.dyna.max_states
            self._route = self._search(row, enough, reach)
            self._rest = self._resting = 0 if self._route else min(2 * self._rest + 4, LONGEST_REST)
        return self._route.pop(row, None)

    def best(self, row: int) -> int:
        """Return the tried action of most value. Ties go to the least tried, then to chance.

        A value of 0 says nothing yet, so it ties with the untried actions.
        """
        options = list(zip(self.dyna.values[row], self.dyna.tries[row], strict=True))
        most = max((value for value, n in options if n), default=0.0)
        ranks = [(value == most if n else not most, -n) for value, n in options]
        top = max(ranks)
        if ranks.count(top) == 1:
            return ranks.index(top)
        return self.rng.choice([action for action, rank in enumerate(ranks) if rank == top])

    def _search(self, start: int, enough: int, reach: int) -> dict[int, int]:
        leaving, tries, actions = self.dyna.model.leaving, self.dyna.tries, self.dyna.actions
        came = {start: (start, 0), ENDING: (start, 0)}
        frontier = deque([start])
        while frontier and len(came) < reach:
            row = frontier.popleft()
            for action in range(actions):
                if (pair := leaving.get(row * actions + action)) is None:
                    continue
                outcomes = pair.outcomes
                after = pair.last if len(outcomes) == 1 else max(outcomes, key=outcomes.__getitem__)
                if after in came:
                    continue
                came[after] = row, action
                if min(tries[after]) < enough:
                    route = {}
                    while after != start:
                        after, route_action = came[after]
                        route[after] = route_action
                    return route
                frontier.append(after)
        return {}
