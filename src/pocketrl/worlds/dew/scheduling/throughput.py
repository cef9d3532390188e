"""The proxy's view when the objective is GIPS: ops completed, over the time of the last finish.

The episode's `span` is the latest forecast finish of a job that will come back. Under `gips` a job
may also be given up, to a phone that will surely be flat before computing it. The forecast then
writes off all that the phone holds, and every later job for it is lost too.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.scheduling.columns import COLUMN
from pocketrl.worlds.dew.scheduling.ledger import LANES, SLOTS, TINY, root, signed_root
from pocketrl.worlds.dew.state import State

# Where a job is given up, only the job itself and the cluster say anything, and these are 0.
_OF_A_KEPT_JOB = (
    "turnaround delay_to_others cpu_wait cpu_idle push gap after_input behind_cluster speed "
    "charge_used charge_gone overrun slack cpu_behind on_battery misfit"
)
OF_A_KEPT_JOB = tuple(getattr(COLUMN, name) for name in _OF_A_KEPT_JOB.split())
PATIENCE = 4.0  # typical jobs beyond the cluster's mean queue, after which greedy gives a job up
DARING = 0.03  # the largest job sets the span, and may need nearly all of the fastest battery
STEEP = 10.0  # makes `misfit` large beside the other features, and so slow to be unlearned
SAFE_LEFT = 0.11  # of a battery: where nothing may be lost, only a lone job is dared below this
FORFEIT = 0.25  # typical jobs that greedy adds for each job that goes down with it


@kernel
def clear(state: State) -> None:
    episode = state.episode
    episode.span = episode.kept_ops = episode.given_up = 0.0
    for index in range(len(state.claims)):
        claim = state.claims[index]
        claim.ops, claim.jobs, claim.doomed, claim.loses = 0.0, 0.0, False, False


@kernel
def _limit(state: State) -> float:
    """Return the latest finish that does no harm, going by the jobs so far."""
    episode, book = state.episode, state.ledger.book
    return max(episode.span, book.now + episode.mean_queue + PATIENCE * book.mean_root**2)


@kernel
def survey(state: State, may_lose: bool) -> None:
    """After `ledger.survey`: work out each device's cost, and whether it is legal."""
    episode, book, blocks = state.episode, state.ledger.book, state.ledger.blocks
    now, typical, queued, usable = book.now, book.mean_root**2, 0.0, TINY
    for index in range(len(state.claims)):
        block, i = blocks[index // LANES], index % LANES
        if block.present[i] and not state.claims[index].doomed:
            queued, usable = queued + max(block.cpu_free[i] - now, 0.0), usable + 1
    episode.mean_queue, episode.least_cost = queued / usable, np.inf
    limit = _limit(state)
    for index in range(len(state.claims)):
        block, i, claim = blocks[index // LANES], index % LANES, state.claims[index]
        # What would be left without the result's transfer, against the margin of the forecast.
        left = block.left[i] + block.idle_drain[i] * (block.back[i] - block.computed[i])
        left += book.output * block.byte_drain[1, i]
        flat = claim.doomed or left * block.caution[i] < -1
        claim.loses = may_lose and flat and block.present[i] != 0
        claim.legal = claim.loses or ledger.is_legal(book, block, i)
        claim.cost = limit + FORFEIT * typical * claim.jobs if claim.loses else block.computed[i]
        if not may_lose and block.waiting[i] and block.left[i] < SAFE_LEFT:
            claim.cost += ledger.LOST
        if claim.legal:
            episode.least_cost = min(episode.least_cost, claim.cost)


@kernel
def greedy(state: State) -> int:
    """Return the legal device that would finish computing first, or give up a job that none can."""
    for index in range(len(state.claims)):
        if state.claims[index].legal and state.claims[index].cost == state.episode.least_cost:
            return index
    return 0


@kernel
def place(state: State, device: int) -> None:
    """After `ledger.forecast`: count the job in hand as kept or as lost."""
    episode, claim = state.episode, state.claims[device]
    block, i = state.ledger.blocks[device // LANES], device % LANES
    if not block.present[i]:
        episode.given_up += 1
    elif claim.doomed or block.left[i] < 0:
        episode.given_up += 1 + claim.jobs
        episode.kept_ops -= claim.ops
        claim.ops, claim.jobs, claim.doomed = 0.0, 0.0, True
    else:
        episode.span = max(episode.span, block.computed[i])
        episode.kept_ops += state.ledger.book.ops
        claim.ops, claim.jobs = claim.ops + state.ledger.book.ops, claim.jobs + 1


@kernel
def describe(state: State) -> None:
    """After `survey`: work out FOR_THROUGHPUT in every block. Regret goes by the finish.

    `misfit` is lowest on the slowest device that finishes within the limit. Choosing that one keeps
    the fastest free for a giant job, which would otherwise set the span.
    """
    episode, book = state.episode, state.ledger.book
    now, per_job, span = book.now, 1 / book.mean_root**2, max(episode.span, book.now)
    lead = root((span - now - episode.mean_queue) * per_job) / 2
    limit, mean_speed = _limit(state), book.total_speed / max(book.devices, 1.0)
    lost_so_far = min(10 * episode.given_up / (book.arrived + book.devices), 3.0)
    for index in range(len(state.claims)):
        block, i, claim = state.ledger.blocks[index // LANES], index % LANES, state.claims[index]
        if i == 0:
            _describe(book, block)
        if not block.present[i]:
            continue
        out = block.features
        overrun = (block.computed[i] - span) * per_job
        behind = (max(block.cpu_free[i] - now, 0.0) - episode.mean_queue) * per_job
        unfit = root((claim.cost - limit) * per_job) + root(1 / (block.op_time[i] * mean_speed)) * 2
        out[COLUMN.regret, i] = root((claim.cost - episode.least_cost) * per_job)
        out[COLUMN.overrun, i] = root(overrun)
        out[COLUMN.slack, i] = root(-overrun) / 2
        out[COLUMN.cpu_behind, i] = signed_root(behind)
        out[COLUMN.lead, i] = lead
        out[COLUMN.on_battery, i] = block.idle_drain[i] > 0
        out[COLUMN.loses, i] = claim.loses
        out[COLUMN.forfeit, i] = root(claim.jobs) / 2 if claim.loses else 0.0
        out[COLUMN.lost_so_far, i] = lost_so_far
        out[COLUMN.misfit, i] = STEEP * unfit + out[COLUMN.regret, i] / STEEP
        if claim.loses:
            for column in OF_A_KEPT_JOB:
                out[column, i] = 0.0


@kernel
def _describe(book: Record, block: Record) -> None:
    """Work out the columns that need only the ledger. Times are measured in typical jobs."""
    now, backlog, out = book.now, book.backlog, block.features
    per_job = 1 / book.mean_root**2
    mean_speed = book.total_speed / max(book.devices, 1.0)
    cluster_backlog = root(backlog * per_job) / 2
    link_share, on_battery = ledger.link_share(book), book.on_battery
    calm, spread = 1 / np.sqrt(1 + book.pressure), np.sqrt(min(ledger.spread(book), 1.0))
    for i in range(LANES):
        free, back = max(block.end[SLOTS - 1, i], now), block.back[i]
        cpu_wait = max(block.cpu_free[i], now) - block.received[i]
        behind = (free - now - backlog) * per_job
        out[COLUMN.turnaround, i] = root((back - now) * per_job) / 2
        out[COLUMN.compute, i] = root(block.computing[i] * per_job)
        out[COLUMN.input, i] = root(block.sending[i] * per_job)
        out[COLUMN.output, i] = root(block.returning[i] * per_job)
        out[COLUMN.delay_to_others, i] = root(block.delay[i] * per_job)
        out[COLUMN.cpu_wait, i] = root(cpu_wait * per_job)
        out[COLUMN.cpu_idle, i] = root(-cpu_wait * per_job)
        out[COLUMN.push, i] = root((back - free) * per_job)
        out[COLUMN.gap, i] = root((back - free - block.returning[i] - block.computing[i]) * per_job)
        out[COLUMN.after_input, i] = root((back - block.received[i]) * per_job)
        out[COLUMN.behind_cluster, i] = signed_root(behind)
        out[COLUMN.speed, i] = 2 - 2 * root(block.op_time[i] * mean_speed)
        out[COLUMN.charge_used, i] = root(block.used[i]) * 2
        out[COLUMN.charge_gone, i] = 1 - max(block.left[i], 0.0)
        out[COLUMN.cluster_backlog, i] = cluster_backlog
        out[COLUMN.calm, i] = calm
        out[COLUMN.spread, i] = spread
        out[COLUMN.link_share, i] = link_share
        out[COLUMN.battery_share, i] = on_battery
