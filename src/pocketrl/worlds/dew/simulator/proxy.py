"""The proxy's side of an episode: time passes, jobs come to hand, and the ledger hears the news.

Devices that cannot affect one another are advanced one at a time. A shared channel, habits and
retries couple them, and then events are taken in order from an agenda.
"""

import math

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import bits, uniform
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.simulator import events, habits
from pocketrl.worlds.dew.simulator.events import (
    COMPLETED,
    FREE,
    INPUT_LOST,
    NEVER,
    NONE,
    UNASSIGNED,
)
from pocketrl.worlds.dew.simulator.radio import KIB
from pocketrl.worlds.dew.simulator.scenario import FULL
from pocketrl.worlds.dew.simulator.workload import next_job
from pocketrl.worlds.dew.state import MAKESPAN, MS, TURNAROUND, Level, State

LEAST_FREE = 0.01  # of its CPU, the ledger counts on this much even from the busiest owner
FILLINGS = 2  # rounds of water-filling, which finds a fair part of the channel
OVERRUN = 0.8  # times 1 - 1 / size_error: about what is left of a job at its stated end


@kernel
def open_cluster(state: State, level: Level, rng: Record) -> None:
    """Switch the episode's devices on. Only the scenarios that need them draw random numbers."""
    episode = state.episode
    conditions = level.conditions[episode.scenario]
    episode.now = episode.channel_free = 0.0
    episode.drawn = episode.held = 0
    episode.first_lost = NONE
    if conditions.size_error > 1:
        episode.errors.key = bits(rng)
    ledger.clear(state.ledger)
    book = state.ledger.book
    book.error = 0.0 if level.settings.forecast else math.log(conditions.size_error)
    book.shared = conditions.airtime > 0
    for index in range(level.specs.shape[1]):
        spec = level.specs[episode.scenario, index]
        if level.settings.forecast:
            # With no simulator to report the owner's load as it goes, its mean stands in.
            if spec.speed > 0 and (spec.charge > spec.reserve or not spec.on_battery):
                _enrol(state.ledger, index, spec, level, 0.0, spec.charge, spec.mean_owner_share)
            continue
        device = state.devices[index]
        device.spec = spec
        events.switch_on(device, level.knots, level.loads)
        for word in range(state.reports.shape[1]):
            state.reports[index, word] = 0
        if conditions.coupled:
            habits.begin(state.habits[index], device, state.tasks, rng)
            _reschedule(state, index)
        if device.alive:
            _enrol(state.ledger, index, spec, level, 0.0, spec.charge, device.owner_mean)
        else:
            ledger.leave(state.ledger, index)


@kernel
def _free_speed(spec: Record, owner_share: float) -> float:
    return spec.speed * max(1 - owner_share, LEAST_FREE)


@kernel
def _byte_time(spec: Record, least: float) -> tuple[float, float]:
    rates = spec.kib_per_ms
    return max(MS / (KIB * rates[0]), least), max(MS / (KIB * rates[1]), least)


@kernel
def _enrol(
    books: ledger.Ledger,
    index: int,
    spec: Record,
    level: Level,
    now: float,
    charge: float,
    owner_share: float,
) -> None:
    joules, drain = spec.joules_per_kib, 1 / (KIB * spec.joules) if spec.pays else 0.0
    byte_drain = (joules[0] * drain, joules[1] * drain)
    ledger.join(books, index, _free_speed(spec, owner_share), _byte_time(spec, 0.0), byte_drain)
    if spec.on_battery:
        usable = (charge - spec.reserve) / FULL
        ledger.note_charge(books, index, now * MS, usable, level.batteries[spec.battery])


@kernel
def next_arrival(episode: Record, workload: Record, listed: np.ndarray, rng: Record) -> float:
    """Return when the next new job comes, if one does."""
    if episode.placed == episode.count:
        return NEVER
    if episode.drawn == episode.placed:
        next_job(episode.job, episode.placed, workload, listed, rng)
        episode.drawn += 1
    return episode.job.arrival


@kernel
def take_job(
    episode: Record,
    tasks: np.ndarray,
    books: ledger.Ledger,
    settings: Record,
    all_conditions: np.ndarray,
    all_specs: np.ndarray,
) -> bool:
    """After `run_until`: take a job, lost or new, in hand. Return False if none is left.

    It is given only the parts that it needs: passing all of them costs a fifth of a decision.
    """
    book, conditions = books.book, all_conditions[episode.scenario]
    size_error = 1.0 if settings.forecast else conditions.size_error
    if episode.first_lost != NONE and book.devices:
        episode.in_hand = episode.first_lost
        episode.first_lost = tasks[episode.in_hand].next
    elif episode.placed < episode.count:
        episode.in_hand, episode.now = episode.placed, episode.job.arrival
        _write_down(tasks[0 if settings.forecast else episode.placed], episode, size_error)
    else:
        return False
    task, now = tasks[0 if settings.forecast else episode.in_hand], episode.now * MS
    ledger.note_arrival(book, now, task.stated_ops, task.input, task.stated_output)
    book.again = task.tries > 0
    # Half of its retries are kept for losses that nobody can foresee.
    spare = task.tries < conditions.retries // 2 and not settings.forecast
    book.last_tries = task.tries > 0 and not spare
    book.may_lose = spare and settings.objective in (TURNAROUND, MAKESPAN)
    if conditions.airtime:
        _expect_contention(books, all_specs[episode.scenario], conditions.airtime * MS)
    if size_error > 1:
        ledger.expect_overruns(books, now, OVERRUN * (1 - 1 / size_error))
    return True


@kernel
def _write_down(task: Record, episode: Record, size_error: float) -> None:
    job = episode.job
    task.arrival, task.ops, task.input, task.output = job.arrival, job.ops, job.input, job.output
    task.stated_ops, task.stated_output, task.tries = job.ops, job.output, 0
    if size_error > 1:
        task.stated_ops *= math.pow(size_error, uniform(episode.errors, -1.0, 1.0))
        task.stated_output *= math.pow(size_error, uniform(episode.errors, -1.0, 1.0))


@kernel
def _expect_contention(books: ledger.Ledger, specs: np.ndarray, airtime: float) -> None:
    """Slow each link to its part of the channel, among as many as this traffic keeps busy."""
    book = books.book
    unused = 1 - book.mean_bytes * airtime / (book.mean_gap + ledger.TINY)
    rivals = 1 / max(unused, 1 / max(book.devices, 1.0))
    # A link that is slower than its part leaves the rest to the others.
    busy, least = rivals / max(book.devices, 1.0), rivals * airtime
    for _ in range(FILLINGS):
        taken = sharers = 0.0
        for index in range(len(specs)):
            if _is_listed(books, index):
                byte_time = _byte_time(specs[index], 0.0)[1]
                taken += busy / byte_time if byte_time > least else 0.0
                sharers += 0.0 if byte_time > least else busy
        least = sharers / (1 / airtime - taken)
    for index in range(len(specs)):
        if _is_listed(books, index):
            ledger.note_link(books, index, _byte_time(specs[index], least))


@kernel
def _is_listed(books: ledger.Ledger, index: int) -> bool:
    return books.blocks[index // ledger.LANES].present[index % ledger.LANES] != 0


@kernel
def hand_over(state: State, level: Level, action: int) -> None:
    """Send the job in hand to a device. An action of NONE drops it."""
    episode = state.episode
    conditions, task = level.conditions[episode.scenario], state.tasks[episode.in_hand]
    task.start = task.finish = task.back = task.next = NONE
    task.device, task.outcome = action, INPUT_LOST
    task.tries += state.ledger.book.devices > 0
    if action == NONE:
        task.outcome = UNASSIGNED
    elif state.devices[action].alive:
        events.give(state.devices[action], state.tasks, episode.in_hand, episode.now)
        episode.held += 1
        if conditions.coupled:
            _take_airtime(episode, state.devices[action], conditions.airtime)
            _reschedule(state, action)
    else:
        if not state.ledger.book.devices:
            task.device, task.finish, task.outcome = NONE, task.arrival, UNASSIGNED
        _note_loss(state, episode.in_hand, conditions.retries)


@kernel
def _note_loss(state: State, index: int, retries: int) -> None:
    """Queue a lost job to be placed again, if it has a try left."""
    episode, task = state.episode, state.tasks[index]
    if not retries or task.tries > retries:
        return
    if episode.first_lost == NONE:
        episode.first_lost = index
    else:
        state.tasks[episode.last_lost].next = index
    episode.last_lost, task.next = index, NONE


@kernel
def run_until(state: State, level: Level, until: float) -> None:
    """Simulate the cluster. Coupled devices stop early when a lost job can be placed again."""
    episode, conditions = state.episode, level.conditions[state.episode.scenario]
    index, stop = -1, until
    while True:  # one loop for both orders, so that the simulator is compiled once
        if conditions.coupled:
            index, due = state.agenda[1].device, state.agenda[1].due
            waiting = episode.first_lost != NONE
            done = until == NEVER and not episode.held and not waiting
            if due >= until or done or (waiting and state.ledger.book.devices):
                return
            episode.now, stop = due, max(due + 1, due * (1 + 2**-50))
        else:
            index += 1
            while (
                index < len(state.devices) and until < NEVER and state.devices[index].due >= until
            ):
                index += 1
            if index == len(state.devices):
                return
        device, reports = state.devices[index], state.reports[index]
        reported, reported_at, owner_mean = device.reported, device.reported_at, device.owner_mean
        if conditions.coupled and state.habits[index].due == episode.now:
            habits.switch(state.habits[index], device, state.tasks, level.knots, reports)
        else:
            events.advance(device, stop, state.tasks, level.knots, level.loads, reports)
        if conditions.coupled:
            _take_airtime(episode, device, conditions.airtime)
            _reschedule(state, index)
        new_charge = device.reported != reported or device.reported_at != reported_at
        new_speed = device.owner_mean != owner_mean
        changed = device.alive != _is_listed(state.ledger, index)
        if changed or new_charge or new_speed or device.heard != device.up:
            _witness(state, level, index, new_charge, new_speed)


@kernel
def _take_airtime(episode: Record, device: Record, airtime: float) -> None:
    """The channel carries chunks in the order in which they start; none lands before its turn."""
    if airtime and device.unaired:
        episode.channel_free = max(episode.channel_free, episode.now) + device.unaired * airtime
        device.unaired = 0.0
        if device.link != FREE:
            device.link_at = max(device.link_at, np.floor(episode.channel_free))


@kernel
def _reschedule(state: State, index: int) -> None:
    agenda, node = state.agenda, len(state.devices) + index
    agenda[node].due = min(state.devices[index].due, state.habits[index].due)
    agenda[node].device = index
    while node > 1:
        node //= 2
        first = agenda[2 * node + (agenda[2 * node + 1].due < agenda[2 * node].due)]
        agenda[node].due, agenda[node].device = first.due, first.device


@kernel
def _witness(state: State, level: Level, index: int, new_charge: bool, new_speed: bool) -> None:
    """Tell the ledger what has reached the proxy from a device."""
    books, device = state.ledger, state.devices[index]
    spec = device.spec
    if not device.alive:
        ledger.leave(books, index)
        while device.heard != NONE:
            lost, device.heard = device.heard, state.tasks[device.heard].next
            state.episode.held -= 1
            if state.tasks[lost].outcome != COMPLETED:
                _note_loss(state, lost, level.conditions[state.episode.scenario].retries)
        return
    if not _is_listed(books, index):
        _enrol(books, index, spec, level, device.now, device.charge, device.owner_mean)
        state.claims[index].doomed = False
        return
    if new_charge and spec.on_battery:
        _hear_results(state, index, device.reported_at)
        usable, battery = (device.reported - spec.reserve) / FULL, level.batteries[spec.battery]
        ledger.note_charge(books, index, device.reported_at * MS, usable, battery)
    _hear_results(state, index, NEVER)
    if new_speed:
        ledger.note_speed(books, index, device.now * MS, _free_speed(spec, device.owner_mean))


@kernel
def _hear_results(state: State, index: int, until: float) -> None:
    device = state.devices[index]
    while device.heard != device.up and state.tasks[device.heard].back <= until:
        task = state.tasks[device.heard]
        ledger.note_result(state.ledger, index, task.back * MS, task.stated_ops, task.stated_output)
        claim = state.claims[index]
        claim.ops, claim.jobs = max(claim.ops - task.stated_ops, 0.0), max(claim.jobs - 1, 0.0)
        device.heard = task.next
        state.episode.held -= 1
