"""Improves a schedule of jobs that are all known, by simulated annealing on the ledger's forecast.

A schedule names a device for each job, and a device takes its jobs in the order of the list. Every
change concerns two devices, so only those two are forecast again. One step of the budget is the
forecast of one job on one device.
"""

from typing import NamedTuple

import numpy as np

from pocketrl.base.errors import PocketError, unknown
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.worlds.chance import GENERATOR, randint, random
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.scheduling.ledger import LOST, SLOTS, Ledger
from pocketrl.worlds.dew.simulator.events import record

OBJECTIVES = ("turnaround", "makespan")
CHANGES_PER_JOB, MOST_STEPS = 2000, 80_000_000  # the default budget
ROUNDS = 40  # temperatures. The best schedule at the end of any of them is kept
HOTTEST, COLDEST = 1.0, 0.01  # as shares of the time that the mean job takes alone
NEAR = 40  # places in the order of size or of arrival, within which a job finds a partner
# The shares of changes that move one job and that swap two. The rest swap the ends of two queues.
MOVES, SWAPS = 0.4, 0.55
BY_SIZE = 0.7  # the share of partners that are near in size
ANYWHERE = 0.5  # the share of moves that go to any device, and not to a partner's
END = -1

# What `ledger.forecast` reads of the job in hand.
_JOB = np.dtype(record(f8="now ops input output mean_ops mean_bytes price pressure"))
# A device's part of the objective: `added` is summed over devices, and `span` is their maximum.
_QUEUE = np.dtype([("first", "i8"), ("added", "f8"), ("span", "f8")])


class _Search(NamedTuple):
    jobs: np.ndarray
    lanes: np.ndarray  # each device before it has any of the jobs
    present: np.ndarray  # the devices that can be given one
    by_size: np.ndarray  # the jobs from the smallest to the largest
    schedule: np.ndarray
    following: np.ndarray  # for each job, the next on its device
    queues: np.ndarray
    trials: np.ndarray  # (2, jobs + 1): the queues of two devices after a change, up to an END
    scratch: np.ndarray  # one lane
    rngs: np.ndarray


def improve(
    books: Ledger,
    jobs: np.ndarray,
    start: np.ndarray,
    objective: str = "turnaround",
    steps: int | None = None,
) -> np.ndarray:
    """Return a device for each job, in a schedule that the forecast finds no worse than `start`.

    Args:
        books: The devices, with any work that they already hold. It is left as it is.
        jobs: [N, 4], in the order of placing: the time in the ledger's seconds at which each can
            be sent, its ops, and its input and output bytes.
        start: [N], a device for each job. A job on an absent device begins on a present one.
        objective: `turnaround`, or `makespan`: the time until the last job is back.
        steps: The budget, about 25 million for each second. By default it grows with the problem,
            up to MOST_STEPS. The same arguments always give the same schedule.
    """
    if objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if np.shape(jobs) != (len(start), 4):
        raise PocketError(f"Jobs of shape {np.shape(jobs)} do not suit {len(start)} placements.")
    lanes = ledger.lanes(books)
    present = np.flatnonzero(lanes["present"])
    if not len(start) or not len(present):
        return np.array(start, np.int64)
    schedule = np.where(np.isin(start, present), start, present[0]).astype(np.int64)
    if len(present) == 1:
        return schedule

    search = _begin(books, lanes, present, np.asarray(jobs, float), schedule)
    by_span, anneal = objective == "makespan", jit(_anneal)
    full = CHANGES_PER_JOB * len(start) * 2 * (len(start) / len(present) + 1)
    budget = min(full, MOST_STEPS) if steps is None else steps

    def cost() -> float:
        return float(search.queues["added"].sum() + search.queues["span"].max())

    anneal(*search, by_span, 0.0, 0)
    best, least = schedule.copy(), cost()
    # A search that is too short to cool down again starts cooler.
    warmth = _service(search.jobs, lanes[present]).mean() * min(budget / full, 1.0) ** 0.5
    for share in np.geomspace(HOTTEST, COLDEST, ROUNDS).tolist():
        anneal(*search, by_span, share * warmth, int(budget) // ROUNDS)
        if cost() < least:
            best, least = schedule.copy(), cost()
    return best


def _begin(
    books: Ledger, lanes: np.ndarray, present: np.ndarray, jobs: np.ndarray, schedule: np.ndarray
) -> _Search:
    known = np.zeros(len(jobs), _JOB)
    known["now"], known["ops"], known["input"], known["output"] = jobs.T
    traffic = known["input"] + known["output"]
    known["mean_ops"], known["mean_bytes"] = known["ops"].mean(), traffic.mean()
    known["price"] = books.book["price"]
    return _Search(
        jobs=known,
        lanes=lanes,
        present=present,
        by_size=np.argsort(_service(known, lanes[present]), kind="stable"),
        schedule=schedule,
        following=np.zeros(len(jobs), np.int64),
        queues=np.zeros(len(lanes), _QUEUE),
        trials=np.zeros((2, len(jobs) + 1), np.int64),
        scratch=lanes[:1].copy(),
        rngs=np.zeros(1, GENERATOR),
    )


def _service(jobs: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """Return the seconds that each job takes alone on a device of mean speed and link rate."""
    speed, rate = np.mean(1 / lanes["op_time"]), np.mean(1 / lanes["byte_time"][:, 1])
    return jobs["ops"] / speed + (jobs["input"] + jobs["output"]) / rate


@kernel
def _anneal(
    jobs: np.ndarray,
    lanes: np.ndarray,
    present: np.ndarray,
    by_size: np.ndarray,
    schedule: np.ndarray,
    following: np.ndarray,
    queues: np.ndarray,
    trials: np.ndarray,
    scratch: np.ndarray,
    rngs: np.ndarray,
    by_span: bool,
    temperature: float,
    steps: int,
) -> None:
    """Try changes for about `steps`, and leave the cost of the schedule in `queues`."""
    search = _Search(
        jobs, lanes, present, by_size, schedule, following, queues, trials, scratch, rngs
    )
    _link(search)
    for device in present:
        _propose(search, device, device, END, END, False)
        queues[device].added, queues[device].span = _cost(search, device, 0, by_span)
    while steps > 0:
        steps -= 1
        job, partner, device, ends = _pick(search)
        a, b = queues[schedule[job]], queues[device]
        if device == schedule[job]:
            continue
        steps -= _propose(search, schedule[job], device, job, partner, ends)
        added_a, span_a = _cost(search, schedule[job], 0, by_span)
        added_b, span_b = _cost(search, device, 1, by_span)
        # Evening out every pair of devices, and not only the last to finish, makes room for it.
        worse = added_a + added_b - a.added - b.added + max(span_a, span_b) - max(a.span, b.span)
        if worse < -temperature * np.log(1 - random(rngs[0])):
            a.added, a.span, b.added, b.span = added_a, span_a, added_b, span_b
            _adopt(search, schedule[job], 0)
            _adopt(search, device, 1)


@kernel
def _link(search: _Search) -> None:
    for device in search.present:
        search.queues[device].first = END
    for job in range(len(search.jobs) - 1, -1, -1):
        queue = search.queues[search.schedule[job]]
        search.following[job], queue.first = queue.first, job


@kernel
def _pick(search: _Search) -> tuple[int, int, int, bool]:
    """Return a job, any job to swap it with, its new device, and whether later jobs go too."""
    rng, last = search.rngs[0], len(search.jobs) - 1
    place = randint(rng, 0, last)
    near = randint(rng, max(place - NEAR, 0), min(place + NEAR, last))
    job, partner = place, near
    if random(rng) < BY_SIZE:
        job, partner = search.by_size[place], search.by_size[near]
    kind, device = random(rng), search.schedule[partner]
    if kind < SWAPS:
        return job, partner, device, False
    if random(rng) < ANYWHERE:
        device = search.present[randint(rng, 0, len(search.present) - 1)]
    return job, END, device, kind >= SWAPS + MOVES


@kernel
def _propose(search: _Search, a: int, b: int, job: int, partner: int, ends: bool) -> int:
    """Write the queues of devices `a` and `b` after a change into `trials`. Return their jobs."""
    trials, length_a, length_b = search.trials, 0, 0
    next_a, next_b = search.queues[a].first, search.queues[b].first if a != b else END
    while next_a != END or next_b != END:
        on_a = next_b == END or (next_a != END and next_a < next_b)
        index = next_a if on_a else next_b
        if on_a:
            next_a = search.following[index]
        else:
            next_b = search.following[index]
        moves = index >= job if ends else index in (job, partner)
        if on_a != moves:
            trials[0, length_a] = index
            length_a += 1
        else:
            trials[1, length_b] = index
            length_b += 1
    trials[0, length_a] = trials[1, length_b] = END
    return length_a + length_b


@kernel
def _cost(search: _Search, device: int, trial: int, by_span: bool) -> tuple[float, float]:
    """Return what a trial queue on a device adds to the objective's sum, and to its maximum."""
    search.scratch[0] = search.lanes[device]
    lane, added = search.scratch[0], 0.0
    for index in search.trials[trial]:
        if index == END:
            break
        job = search.jobs[index]
        ledger.forecast(job, lane)
        turnaround = ledger.commit(job, lane, 0)
        added += LOST * lane.risk[0] if by_span else turnaround + job.price * lane.used[0]
    return added, lane.end[SLOTS - 1, 0] if by_span else 0.0


@kernel
def _adopt(search: _Search, device: int, trial: int) -> None:
    queue = search.trials[trial]
    search.queues[device].first = queue[0]
    for place in range(len(queue)):
        if queue[place] == END:
            break
        search.schedule[queue[place]], search.following[queue[place]] = device, queue[place + 1]
