"""`planned`: the scheduler for jobs that are all known in advance.

It rehearses an episode with greedy and with a policy, which also shows it the jobs, and improves
the better schedule by `search` on the forecast. It rehearses that plan too. Where the forecast
has misled it, as when devices leave, it keeps the online schedule.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from pocketrl.base.cores import cores
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.policy import PocketError, Policy
from pocketrl.worlds.contract import Record, World
from pocketrl.worlds.dew.scheduling import ledger, search
from pocketrl.worlds.dew.scheduling.ledger import LANES, Ledger
from pocketrl.worlds.dew.state import State
from pocketrl.worlds.vector import WorldVectorEnv

SEARCHED_FOR = {"turnaround": "turnaround", "energy": "turnaround", "makespan": "makespan"}
Choose = Callable[[State, np.ndarray, np.ndarray], int]  # given the state, the rows and the mask


class Rehearsal(NamedTuple):
    reward: float
    actions: np.ndarray  # retries among them
    jobs: np.ndarray  # as `search.improve` takes them
    schedule: np.ndarray  # where each job went first
    first: Ledger  # as the first job arrived
    last: Ledger


class Planned:
    """A `contract.Planner`. With `alike`, every episode is the same, and is planned only once."""

    def __init__(self, objective: str, steps: int | None, alike: bool) -> None:
        self.objective, self.steps, self.alike = objective, steps, alike
        self._only: np.ndarray | None = None

    def __call__(self, world: World, snapshots: np.ndarray, policy: Policy) -> list[np.ndarray]:
        if self.objective not in SEARCHED_FOR:
            raise PocketError(
                f"planned has no search for objective={self.objective}. It takes "
                f"{', '.join(SEARCHED_FOR)}."
            )
        if self.alike:
            if self._only is None:
                self._only = self._plan(world, snapshots[0], policy)
            return [self._only] * len(snapshots)
        with ThreadPoolExecutor(cores()) as pool:  # the search releases the GIL
            return list(pool.map(lambda start: self._plan(world, start, policy), snapshots))

    def _plan(self, world: World, snapshot: np.ndarray, policy: Policy) -> np.ndarray:
        env = WorldVectorEnv(world, copy=False, autoreset_mode="Disabled")
        rivals: list[Choose] = [_by_greedy, lambda state, rows, mask: policy.act(rows, mask)]
        online = _best(*(_rehearse(env, snapshot, choose) for choose in rivals))
        objective = SEARCHED_FOR[self.objective]
        books = _with_hindsight(online.first, online.last)
        schedule = search.improve(books, online.jobs, online.schedule, objective, self.steps)
        return _best(online, _rehearse(env, snapshot, _following(schedule))).actions


def _best(*rehearsals: Rehearsal) -> Rehearsal:
    return max(rehearsals, key=lambda each: each.reward)


def _rehearse(env: WorldVectorEnv, snapshot: np.ndarray, choose: Choose) -> Rehearsal:
    rows, info = env.restore(snapshot[None])
    state, _ = env.batch.copy_of(0)
    book, first = state.ledger.book, _copy(env)
    total, actions, jobs, schedule = 0.0, [], [], []
    while not state.episode.over:
        actions.append(choose(state, rows[0], info["action_mask"][0]))
        if state.episode.in_hand == state.episode.placed:
            jobs.append((book.now, book.ops, book.input, book.output))
            schedule.append(actions[-1])
        rows, rewards, _, _, info = env.step(np.array(actions[-1:]))
        total += rewards[0]
    return Rehearsal(
        total, np.array(actions), np.array(jobs), np.array(schedule), first, _copy(env)
    )


def _copy(env: WorldVectorEnv) -> Ledger:
    return Ledger(*(part.copy()[0] for part in env.batch.states.ledger))


def _with_hindsight(first: Ledger, last: Ledger) -> Ledger:
    """Return the idle cluster, with the speeds and link rates that it turned out to have."""
    blocks = first.blocks.copy()
    for name in ("op_time", "byte_time"):
        blocks[name] = last.blocks[name]
    return Ledger(first.book, blocks)


def _following(schedule: np.ndarray) -> Choose:
    """Greedy places a job that has been lost, or whose device is not there."""

    def choose(state: State, rows: np.ndarray, mask: np.ndarray) -> int:
        device = int(schedule[state.episode.in_hand])
        is_new = state.episode.in_hand == state.episode.placed
        if is_new and state.ledger.blocks[device // LANES].present[device % LANES]:
            return device
        return _by_greedy(state, rows, mask)

    return choose


def _by_greedy(state: State, rows: np.ndarray, mask: np.ndarray) -> int:
    return int(jit(_greedy)(state.ledger.book, np.asarray(state.ledger.blocks)))


@kernel
def _greedy(book: Record, blocks: np.ndarray) -> int:
    return ledger.greedy(Ledger(book, blocks))
