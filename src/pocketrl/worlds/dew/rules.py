"""An episode: each step places one job, and the last one runs the cluster until its work is done.

The exact simulator plays the cluster and tells the ledger what a proxy would witness. With
`forecast` set there is no simulator, and the ledger's forecast stands for what happens.
`span_rules` adds what the objectives `throughput` and `gips` need.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import randint
from pocketrl.worlds.contract import ENDED, RUNNING, Record
from pocketrl.worlds.dew import scores
from pocketrl.worlds.dew.scheduling import bound, features, heuristics, ledger, shadow, throughput
from pocketrl.worlds.dew.scheduling.ledger import LANES, SLOTS
from pocketrl.worlds.dew.simulator import proxy
from pocketrl.worlds.dew.simulator.events import NONE
from pocketrl.worlds.dew.simulator.workload import count_jobs
from pocketrl.worlds.dew.state import THROUGHPUT, Level, State

BASELINES = ("rr", "w-rr", "w-rand", "bpa", "e-seas", "greedy")
RR, W_RR, W_RAND, BPA, E_SEAS, GREEDY = range(6)


@kernel
def reset(state: State, level: Level, rng: Record) -> None:
    episode = state.episode
    episode.scenario = randint(rng, 0, len(level.workloads) - 1)
    episode.count = count_jobs(level.workloads[episode.scenario], rng)
    episode.placed = episode.placements = episode.turn.place = episode.turn.started = 0
    episode.total = episode.battery = episode.paid = episode.last_back = episode.losses = 0.0
    episode.over = False
    book = state.ledger.book
    book.price, book.unsampled = level.settings.price, level.settings.unsampled
    book.stray = level.settings.stray
    book.daring = throughput.DARING if level.settings.objective >= THROUGHPUT else 0.0
    throughput.clear(state)
    proxy.open_cluster(state, level, rng)
    arrival = proxy.next_arrival(episode, level.workloads[episode.scenario], level.listed, rng)
    if not level.settings.forecast:
        proxy.run_until(state, level, arrival)
    proxy.take_job(
        episode, state.tasks, state.ledger, level.settings, level.conditions, level.specs
    )
    episode.began = book.now


@kernel
def step(state: State, level: Level, action: int, rng: Record) -> tuple[float, int]:
    """Pay the forecast's share of the score; the last exact step settles the difference."""
    episode, exact = state.episode, not level.settings.forecast
    if action != NONE:
        _enter(state, action)
    if exact:
        proxy.hand_over(state, level, action)
    episode.placed += episode.in_hand == episode.placed
    episode.placements += 1
    arrival = proxy.next_arrival(episode, level.workloads[episode.scenario], level.listed, rng)
    if exact:
        proxy.run_until(state, level, arrival)
    episode.over = over = not proxy.take_job(
        episode, state.tasks, state.ledger, level.settings, level.conditions, level.specs
    )
    if over and exact:
        scores.settle(state)
    worth = scores.worth(state, level)
    reward, episode.paid = worth - episode.paid, worth
    return reward, ENDED if over else RUNNING


@kernel
def _enter(state: State, action: int) -> None:
    episode, block, i = state.episode, state.ledger.blocks[action // LANES], action % LANES
    episode.total += bound.place(state.ledger, action)
    if block.present[i]:
        episode.battery += block.used[i]
        episode.last_back = max(episode.last_back, block.end[SLOTS - 1, i])
    episode.losses += block.risk[i] if block.present[i] else 1.0


@kernel
def observe(state: State, level: Level, out: np.ndarray) -> None:
    if state.episode.over:  # which a short episode may be for most of a round
        show_nothing(out)
        return
    ledger.survey(state.ledger)
    shadow.follow(state.ledger)
    bound.survey(state.ledger)
    features.describe(state.ledger, level.settings.more)
    features.show(state.ledger, level.settings.shown, out)


@kernel
def show_nothing(out: np.ndarray) -> None:
    for device in range(len(out)):
        for column in range(out.shape[1]):
            out[device, column] = 0.0


@kernel
def legal(state: State, level: Level, out: np.ndarray) -> None:
    if state.episode.over:
        for index in range(len(out)):
            out[index] = True
    else:
        bound.mask(state.ledger, out)


@kernel
def is_greedys_turn(state: State, level: Level, baseline: int) -> bool:
    """The paper's heuristics need the simulator, and a live device."""
    return baseline == GREEDY or level.settings.forecast or not state.ledger.book.devices


@kernel
def choose(state: State, level: Level, baseline: int, rng: Record) -> int:
    if is_greedys_turn(state, level, baseline):
        ledger.survey(state.ledger)
        return ledger.greedy(state.ledger)
    devices, turn, original = state.devices, state.episode.turn, level.settings.original
    alive = int(state.ledger.book.devices)
    if baseline == RR:
        return heuristics.round_robin(devices, alive, turn)
    if baseline == W_RR:
        return heuristics.weighted_round_robin(devices, alive, turn, original)
    if baseline == W_RAND:
        return heuristics.weighted_random(devices, rng, original)
    if baseline == BPA:
        return heuristics.batch_processing(devices)
    return heuristics.enhanced_seas(devices)
