"""`rules`, with the proxy's account of the span and of the jobs that it has given up.

The objectives `throughput` and `gips` need that account, and so do their columns. It stands apart
so that no other world has to compile it.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew import rules
from pocketrl.worlds.dew.scheduling import bound, features, ledger, shadow, throughput
from pocketrl.worlds.dew.scheduling.ledger import LANES
from pocketrl.worlds.dew.simulator.events import NONE
from pocketrl.worlds.dew.state import GIPS, THROUGHPUT, Level, State


@kernel
def step(state: State, level: Level, action: int, rng: Record) -> tuple[float, int]:
    if action != NONE:
        ledger.forecast(state.ledger.book, state.ledger.blocks[action // LANES])
        throughput.place(state, action)
    return rules.step(state, level, action, rng)


@kernel
def _survey(state: State, level: Level) -> None:
    ledger.survey(state.ledger)
    throughput.survey(state, level.settings.objective == GIPS)


@kernel
def observe(state: State, level: Level, out: np.ndarray) -> None:
    """The objective in force comes last, to give its own scale to the columns that both fill."""
    if state.episode.over:
        rules.show_nothing(out)
        return
    _survey(state, level)
    by_gips = level.settings.objective >= THROUGHPUT
    if not by_gips:
        throughput.describe(state)
    if level.settings.more or not by_gips:
        shadow.follow(state.ledger)
        bound.survey(state.ledger)
        features.describe(state.ledger, True)
    if by_gips:
        throughput.describe(state)
    features.show(state.ledger, level.settings.shown, out)


@kernel
def legal(state: State, level: Level, out: np.ndarray) -> None:
    if state.episode.over or level.settings.objective < THROUGHPUT:
        rules.legal(state, level, out)
        return
    for index in range(len(out)):
        out[index] = state.claims[index].legal


@kernel
def choose(state: State, level: Level, baseline: int, rng: Record) -> int:
    if level.settings.objective >= THROUGHPUT and rules.is_greedys_turn(state, level, baseline):
        _survey(state, level)
        return throughput.greedy(state)
    return rules.choose(state, level, baseline, rng)
