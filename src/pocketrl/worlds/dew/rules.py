"""An episode: each step places one job, and the last one runs the cluster until its work is done.

The exact simulator plays the cluster and tells the ledger what a proxy would witness. With
`forecast` set there is no simulator, and the ledger's forecast stands for what happens.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import randint
from pocketrl.worlds.contract import ENDED, RUNNING, Record
from pocketrl.worlds.dew import scores
from pocketrl.worlds.dew.scheduling import features, heuristics, ledger, throughput
from pocketrl.worlds.dew.scheduling.ledger import LANES
from pocketrl.worlds.dew.simulator import proxy
from pocketrl.worlds.dew.simulator.events import NONE
from pocketrl.worlds.dew.simulator.workload import count_jobs
from pocketrl.worlds.dew.state import GIPS, THROUGHPUT, Level, State

BASELINES = ("rr", "w-rr", "w-rand", "bpa", "e-seas", "greedy")
RR, W_RR, W_RAND, BPA, E_SEAS, GREEDY = range(6)


@kernel
def reset(state: State, level: Level, rng: Record) -> None:
    episode = state.episode
    episode.scenario = randint(rng, 0, len(level.workloads) - 1)
    episode.count = count_jobs(level.workloads[episode.scenario], rng)
    episode.placed = episode.placements = episode.turn.place = episode.turn.started = 0
    episode.total = episode.battery = episode.paid = 0.0
    episode.over = False
    book = state.ledger.book
    book.price, book.unsampled = level.settings.price, level.settings.unsampled
    book.daring = throughput.DARING if level.settings.objective >= THROUGHPUT else 0.0
    throughput.clear(state)
    proxy.open_cluster(state, level, rng)
    proxy.await_job(state, level, rng)


@kernel
def step(state: State, level: Level, action: int, rng: Record) -> tuple[float, int]:
    """Pay the forecast's share of the score; the last exact step settles the difference."""
    episode, exact = state.episode, not level.settings.forecast
    if action != NONE:
        _enter(state, level, action)
    if exact:
        proxy.hand_over(state, level, action)
    episode.placed += episode.in_hand == episode.placed
    episode.placements += 1
    episode.over = over = not proxy.await_job(state, level, rng)
    if over and exact:
        scores.settle(state)
    worth = scores.worth(state, level)
    reward, episode.paid = worth - episode.paid, worth
    return reward, ENDED if over else RUNNING


@kernel
def _enter(state: State, level: Level, action: int) -> None:
    block, i = state.ledger.blocks[action // LANES], action % LANES
    state.episode.total += ledger.place(state.ledger, action)
    state.episode.battery += block.used[i] if block.present[i] else 0.0
    if level.settings.objective >= THROUGHPUT:
        throughput.place(state, action)


@kernel
def _survey(state: State, level: Level) -> None:
    ledger.survey(state.ledger)
    if level.settings.objective >= THROUGHPUT:
        throughput.survey(state, level.settings.objective == GIPS)


@kernel
def observe(state: State, level: Level, out: np.ndarray) -> None:
    if state.episode.over:  # which a short episode may be for most of a round
        for device in range(len(out)):
            for column in range(out.shape[1]):
                out[device, column] = 0.0
        return
    _survey(state, level)
    if level.settings.objective >= THROUGHPUT:
        throughput.observe(state, out)
    else:
        features.observe(state.ledger, out)


@kernel
def legal(state: State, level: Level, out: np.ndarray) -> None:
    if state.episode.over:
        for index in range(len(out)):
            out[index] = True
    elif level.settings.objective < THROUGHPUT:
        features.mask(state.ledger, out)
    else:
        for index in range(len(out)):
            out[index] = state.claims[index].legal


@kernel
def choose(state: State, level: Level, baseline: int, rng: Record) -> int:
    devices, turn, original = state.devices, state.episode.turn, level.settings.original
    alive = int(state.ledger.book.devices)
    if baseline == GREEDY or level.settings.forecast or not alive:
        _survey(state, level)
        if level.settings.objective >= THROUGHPUT:
            return throughput.greedy(state)
        return ledger.greedy(state.ledger)
    if baseline == RR:
        return heuristics.round_robin(devices, alive, turn)
    if baseline == W_RR:
        return heuristics.weighted_round_robin(devices, alive, turn, original)
    if baseline == W_RAND:
        return heuristics.weighted_random(devices, rng, original)
    if baseline == BPA:
        return heuristics.batch_processing(devices)
    return heuristics.enhanced_seas(devices)
