"""The ledger: a proxy's forecast of its devices, and greedy's choice among them.

It is fed only by what a proxy witnesses: `join`, `leave`, `note_speed`, `note_charge`,
`note_arrival`, `place` and `note_result`. Times are in seconds, and charge is a share of full.

The forecast treats transfers as fluids. A device takes its inputs in order, computes them in order
and returns the results in order, and while an input and a result both wait each gets half of the
link. So a new job cannot delay an earlier input or computation, but it does delay the results that
its input overlaps. Each device keeps those as a few slots, merged when there are more.

Devices lie in blocks of `LANES`, so that the loops over them compile to vector instructions.
"""

from typing import NamedTuple

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import columns
from pocketrl.worlds.dew.simulator.radio import COSTLY_UP_TO, SLOW_UP_TO

LOST = 48 * 3600.0  # the turnaround that a lost job is charged, and the most that any job is
LANES = 8
SLOTS = 6
MARGIN = 0.055  # how far the battery forecast may be off, as a share of the last known charge
# A percent is added to that for bends in the battery's curves. A low charge cannot spare one, so
# below LOW it shrinks with the charge, down to the bends that really lie ahead.
BEND_MARGIN, LOW = 0.01, 0.2
FORGONE = 0.1  # the weight of the time within LOST that a job which comes too late uses up
CROWDING = 7.0  # how much more a wait weighs in a steady stream, where it holds up later arrivals
MEMORY = 1000  # jobs that the running means look back on
TREND_MEMORY = 24  # and those that tell whether sizes are rising
RECENT = 8  # and those that count as the latest
MAX_RATIO = 900.0
TINY = 1e-9

_KNOWN = "present restless joinings fresh_from charge op_time idle_drain work_drain caution"
_PLANNED = "link_free cpu_free spare paid at_stake waiting waiting_ops waiting_output"
_TIMES = "sending computing returning received computed back delay"
_VERDICT = (
    "used left risk killed if_back added cost misjudged retry weighed counted safe per_second"
)


def _fields(lanes: int) -> list[tuple[str, str, tuple[int, ...]]]:
    return [
        *((name, "f8", (lanes,)) for name in f"{_KNOWN} {_PLANNED} {_TIMES} {_VERDICT}".split()),
        # For small messages, and for large ones.
        *((name, "f8", (2, lanes)) for name in ("byte_time", "byte_drain")),
        *((name, "f8", (SLOTS, lanes)) for name in ("end", "length", "jobs", "delayed_end")),
    ]


# `news` marks a change in what is known of a device. Narrower features would not be vectorised.
_OF_BLOCK = [("features", "f8", (len(columns.ALL), LANES)), ("members", "i8"), ("news", "i8")]
BLOCK = np.dtype([*_fields(LANES), ("shadow", _fields(LANES)), *_OF_BLOCK], align=True)
LANE = np.dtype(_fields(1), align=True)  # a block of one device, for `forecast` and `commit`
_JOB = "now ops input output service again may_lose last_tries"
_RUNNING = "arrived mean_gap mean_ops mean_bytes mean_service mean_root recent_root pressure trend"
_EVENTS = "recharges departures"
_CLUSTER = "devices total_speed total_rate least_cost least_safe backlog queue on_battery"
_BOUND = "shadowed surveyed total greedy_total least_weighed allowance settled"  # see `bound`
_GIVEN = "price stray daring error shared unsampled"
_FIGURES = (_JOB, _RUNNING, _EVENTS, _CLUSTER, _BOUND, _GIVEN)
BOOK = np.dtype([(name, "f8") for name in " ".join(_FIGURES).split()])
# The seconds that a battery lasts from each whole percent: idle, and while computing.
BATTERY = np.dtype([("life", "f8", (2, 101))])


class Ledger(NamedTuple):
    """`book` is one BOOK: the job in hand and figures of the whole cluster.

    These of its fields are 0 unless they are set:

    - `price`: the seconds of turnaround that one whole battery is worth.
    - `stray`: the share by which a policy's forecast total may pass greedy's.
    - `daring`: taken off MARGIN.
    - `error`: the logarithm of the factor by which stated sizes may be off.
    - `shared`: whether the links share a channel.
    - `unsampled`: further devices that the cluster's size counts, when this is a sample of it.
    - `again`: whether the job in hand was lost before.
    - `may_lose`, `last_tries`: whether it has over half of its retries left, or has used that many.
    """

    book: Record
    blocks: np.ndarray


def blank(devices: int) -> Ledger:
    """Return a ledger with room for this many devices."""
    return Ledger(np.zeros((), BOOK), np.zeros(-(-devices // LANES), BLOCK))


def lanes(ledger: Ledger) -> np.ndarray:
    """Return a copy of what is known of each device, as a LANE."""
    found = np.zeros(len(ledger.blocks) * LANES, LANE)
    for name, *_ in _fields(1):
        by_device = np.moveaxis(np.asarray(ledger.blocks)[name], -1, 1)
        found[name] = by_device.reshape(found[name].shape)
    return found


@kernel
def clear(ledger: Ledger) -> None:
    """Forget every device and job."""
    book = ledger.book
    book.now = book.arrived = book.devices = book.total_speed = book.total_rate = 0.0
    book.mean_gap = book.mean_ops = book.mean_bytes = book.mean_service = book.mean_root = 0.0
    book.trend = book.recent_root = book.recharges = book.departures = 0.0
    book.shadowed = book.surveyed = book.total = book.greedy_total = 0.0
    for index in range(len(ledger.blocks)):
        block = ledger.blocks[index]
        block.members = 0
        for i in range(LANES):
            block.present[i], block.restless[i], block.charge[i] = 0.0, 0.0, 1.0
            block.joinings[i] = 0.0


@kernel
def join(
    ledger: Ledger,
    device: int,
    speed: float,
    byte_time: tuple[float, float],
    byte_drain: tuple[float, float],
) -> None:
    """Enter an idle device, taken to be on mains power until `note_charge` says otherwise."""
    book, block, i = ledger.book, ledger.blocks[device // LANES], device % LANES
    block.present[i], block.op_time[i] = 1.0, 1 / speed
    block.byte_time[0, i], block.byte_time[1, i] = byte_time
    block.byte_drain[0, i], block.byte_drain[1, i] = byte_drain
    block.spare[i], block.caution[i], block.paid[i] = 1.0, 1.0, 0.0
    block.joinings[i], block.fresh_from[i] = block.joinings[i] + 1, 0.0
    block.idle_drain[i] = block.work_drain[i] = block.link_free[i] = block.cpu_free[i] = 0.0
    block.at_stake[i] = block.waiting[i] = block.waiting_ops[i] = block.waiting_output[i] = 0.0
    for k in range(SLOTS):
        block.end[k, i] = block.length[k, i] = block.jobs[k, i] = 0.0
    block.members, block.news = block.members + 1, True
    book.devices += 1
    book.total_speed += speed
    book.total_rate += 1 / byte_time[1]


@kernel
def leave(ledger: Ledger, device: int) -> None:
    book, block, i = ledger.book, ledger.blocks[device // LANES], device % LANES
    block.restless[i] = 1.0
    if block.present[i]:
        block.present[i] = 0.0
        block.members -= 1
        book.devices -= 1
        book.departures += 1
        book.total_speed -= 1 / block.op_time[i]
        book.total_rate -= 1 / block.byte_time[1, i]


@kernel
def _computing_left(block: Record, i: int, now: float) -> float:
    return min(block.waiting_ops[i] * block.op_time[i], max(block.cpu_free[i] - now, 0.0))


@kernel
def note_speed(ledger: Ledger, device: int, now: float, speed: float) -> None:
    """Take in the ops a second that a device's owner leaves free, and stretch its plan to suit."""
    block, i = ledger.blocks[device // LANES], device % LANES
    longer = _computing_left(block, i, now) * (1 / (speed * block.op_time[i]) - 1)
    for k in range(SLOTS):
        ahead = max(block.end[k, i] - now, 0.0) / max(block.cpu_free[i] - now, TINY)
        block.end[k, i] += longer * min(ahead, 1.0)
    block.cpu_free[i] += longer
    block.spare[i] -= longer * block.work_drain[i]
    ledger.book.total_speed += speed - 1 / block.op_time[i]
    block.op_time[i], block.news = 1 / speed, True


@kernel
def note_link(ledger: Ledger, device: int, byte_time: tuple[float, float]) -> None:
    """Take in the seconds a byte that a device's link now takes. Its plan stays as it is."""
    block, i = ledger.blocks[device // LANES], device % LANES
    ledger.book.total_rate += 1 / byte_time[1] - 1 / block.byte_time[1, i]
    block.byte_time[0, i], block.byte_time[1, i] = byte_time
    block.news = True


@kernel
def expect_overruns(ledger: Ledger, now: float, share: float) -> None:
    """Count on `share` of the work that is not back being still to do, however overdue it is."""
    for index in range(len(ledger.blocks)):
        block = ledger.blocks[index]
        for i in range(LANES):
            earliest = now + share * block.waiting_ops[i] * block.op_time[i]
            late = max(earliest - block.end[SLOTS - 1, i], 0.0) if block.waiting[i] else 0.0
            block.cpu_free[i] += late
            block.end[SLOTS - 1, i] += late


@kernel
def _seconds_left(life: np.ndarray, charge: float) -> float:
    percent = min(int(charge * 100), 99)
    above = charge * 100 - percent
    return life[percent] * (1 - above) + life[percent + 1] * above


@kernel
def _drain(life: np.ndarray, charge: float) -> float:
    """Return the steepest mean drain a second from `charge` to any level below half of it.

    Drain varies with the level, and only work that nearly empties the battery needs it exactly.
    """
    seconds, steepest = _seconds_left(life, charge), 0.0
    for level in range(min(int(charge * 100), 99) // 2 + 1):
        steepest = max(steepest, (charge - level / 100) / (seconds - life[level]))
    return steepest


@kernel
def _bends(battery: Record, charge: float) -> float:
    """Return the charge to keep in hand because the drain from here to flat is not even."""
    margin = BEND_MARGIN * charge / LOW
    for mode in range(2 if charge < LOW else 0):
        life, furthest = battery.life[mode], 0.0
        seconds = _seconds_left(life, charge)
        for level in range(int(charge * 100) + 1):
            furthest = max(furthest, abs(charge * life[level] / seconds - level / 100))
        margin += furthest
    return min(margin, BEND_MARGIN)


@kernel
def note_charge(ledger: Ledger, device: int, now: float, charge: float, battery: Record) -> None:
    """Take in a status report.

    From here on the charge at time t, with all placed work paid for, is `spare - idle_drain * t`.
    """
    block, i = ledger.blocks[device // LANES], device % LANES
    recharged = charge > block.charge[i]
    ledger.book.recharges += recharged
    block.charge[i] = charge
    idle = _drain(battery.life[0], charge)
    work = _drain(battery.life[1], charge) - idle
    computing = _computing_left(block, i, now)
    traffic = block.waiting_output[i] + max(block.link_free[i] - now, 0.0) / block.byte_time[1, i]
    spare = charge + idle * now - work * computing - traffic * block.byte_drain[1, i]
    # A report that queued behind results may be hours old, so it can only bring bad news.
    end = block.end[SLOTS - 1, i]
    fresh = not block.waiting[i] and (recharged or now >= block.fresh_from[i])
    if fresh or spare - idle * end < block.spare[i] - block.idle_drain[i] * end:
        block.spare[i], block.idle_drain[i], block.work_drain[i] = spare, idle, work
        block.caution[i] = 0.5 / ((MARGIN - ledger.book.daring) * charge + _bends(battery, charge))
        block.news = True


@kernel
def note_result(ledger: Ledger, device: int, now: float, ops: float, output: float) -> None:
    """Take in a device's oldest result, and move its plan by as much as that was early or late."""
    block, i = ledger.blocks[device // LANES], device % LANES
    block.waiting[i] -= 1
    block.waiting_ops[i] -= ops
    block.waiting_output[i] -= output
    # The reports that this result held up follow it, and know nothing of what it cost.
    block.fresh_from[i] = max(block.fresh_from[i], now + output * block.byte_time[1, i])
    if not block.waiting[i]:
        block.link_free[i] = min(block.link_free[i], now)
    slot, behind = SLOTS - 1, 0.0
    while slot >= 0 and behind < block.waiting[i]:
        behind += block.jobs[slot, i]
        slot -= 1
    if slot >= 0 and behind == block.waiting[i]:  # this result is the last of its slot
        late = now - block.end[slot, i]
        block.cpu_free[i] += late
        for k in range(SLOTS):
            block.end[k, i] = block.end[k, i] + late if k >= slot else min(block.end[k, i], now)


@kernel
def note_arrival(book: Record, now: float, ops: float, size_in: float, size_out: float) -> None:
    """Take a job in hand."""
    book.arrived += 1
    weight = 1 / min(book.arrived, MEMORY)
    traffic = size_in + size_out
    alone = ops / max(book.total_speed, TINY) + traffic / max(book.total_rate, TINY)
    service = max(book.devices * alone, TINY)
    book.mean_gap += weight * (now - book.now - book.mean_gap)
    book.mean_ops += weight * (ops - book.mean_ops)
    book.mean_bytes += weight * (traffic - book.mean_bytes)
    book.mean_service += weight * (service - book.mean_service)
    book.mean_root += weight * (np.sqrt(service) - book.mean_root)  # steadier, among giant jobs
    book.recent_root += (np.sqrt(service) - book.recent_root) / min(book.arrived, RECENT)
    # Work that arrives for each second of the cluster's time: far above 1 in a burst.
    book.pressure = book.mean_service / (book.mean_gap * book.devices + TINY)
    rise = np.sign(ops - book.ops) if book.arrived > 1 else 0.0
    book.trend += (rise - book.trend) / min(book.arrived + 2, TREND_MEMORY)
    book.now, book.ops, book.input, book.output = now, ops, size_in, size_out
    book.service, book.surveyed = service, False


@kernel
def forecast(book: Record, block: Record) -> None:
    """Work out what the job in hand would come to on each device of a block."""
    now, ops, size_in, size_out = book.now, book.ops, book.input, book.output
    mean_ops, mean_bytes, price = book.mean_ops, book.mean_bytes, book.price
    # A burst's rate says nothing of how many jobs are still to come, so crowding fades in one.
    crowding = CROWDING * book.pressure / (1 + book.pressure**3)
    for i in range(len(block.present)):
        slow, fast = block.byte_time[0, i], block.byte_time[1, i]
        costly, cheap = block.byte_drain[0, i], block.byte_drain[1, i]
        sending = size_in * (fast if size_in > SLOW_UP_TO else slow)
        returning = size_out * (fast if size_out > SLOW_UP_TO else slow)
        input_drain = size_in * (cheap if size_in > COSTLY_UP_TO else costly)
        output_drain = size_out * (cheap if size_out > COSTLY_UP_TO else costly)
        computing = ops * block.op_time[i]

        start = max(block.link_free[i], now)
        clock, unsent, received, delay = start, sending, start + sending, 0.0
        for k in range(SLOTS):
            end = max(block.end[k, i], start)
            begin = max(end - block.length[k, i], start)
            unsent = max(unsent - max(begin - clock, 0.0), 0.0)
            shared = min(unsent, end - begin)
            unsent -= shared
            received += shared
            clock = max(clock, begin) + (end - begin) + shared
            delay += block.jobs[k, i] * (clock - end)
            block.delayed_end[k, i] = block.end[k, i] + (clock - end)
        computed = max(received, block.cpu_free[i]) + computing
        back = max(computed, clock) + returning

        idle_drain, work_drain = block.idle_drain[i], block.work_drain[i]
        used = computing * work_drain + input_drain + output_drain
        left = block.spare[i] - idle_drain * back - used
        risk = min(max(0.5 - left * block.caution[i], 0.0), 1.0)

        # A job that is given up still does harm: its input drains the charge that earlier jobs
        # count on, and it blocks the queue for later ones.
        free = max(block.end[SLOTS - 1, i], now)
        usual = mean_ops * block.op_time[i] * (idle_drain + work_drain) + mean_bytes * cheap
        jobs_per_charge = 1 / (usual + TINY)
        slack = max(block.spare[i] - idle_drain * free, 0.0)
        at_stake = block.at_stake[i] if free > now else 0.0
        killed = min(max(input_drain - slack, 0.0) * jobs_per_charge, at_stake)
        if_lost = LOST * (1 + killed + min(slack * jobs_per_charge, 1.0))
        too_late = LOST + FORGONE * max(LOST - (free - now), 0.0)
        if_back = back - now if back - now < LOST else too_late
        if_back += delay if start - now < LOST else 0.0

        block.sending[i], block.computing[i], block.returning[i] = sending, computing, returning
        block.received[i], block.computed[i], block.back[i] = received, computed, back
        block.delay[i], block.used[i], block.left[i] = delay, used, left
        block.risk[i], block.killed[i], block.if_back[i] = risk, killed, if_back
        added = if_back + risk * (if_lost - if_back)
        wait = back - now - sending - computing - returning if back - now < LOST else 0.0
        block.added[i], block.cost[i] = added, added + crowding * wait * (1 - risk) + price * used


@kernel
def place(ledger: Ledger, device: int) -> float:
    """Give the job in hand to a device, and return the forecast turnaround that it adds."""
    book, block, i = ledger.book, ledger.blocks[device // LANES], device % LANES
    if not block.present[i]:
        return LOST
    forecast(book, block)
    return commit(book, block, i)


@kernel
def commit(book: Record, block: Record, i: int) -> float:
    """After `forecast`: enter the job in a device's plan, and return the turnaround it adds."""
    at_stake = block.at_stake[i] if block.end[SLOTS - 1, i] > book.now else 0.0
    block.at_stake[i] = at_stake + 1 - block.risk[i] * (1 + block.killed[i])
    block.link_free[i], block.cpu_free[i] = block.received[i], block.computed[i]
    block.spare[i] -= block.used[i]
    block.paid[i] += block.used[i]
    block.waiting[i] += 1
    block.waiting_ops[i] += book.ops
    block.waiting_output[i] += book.output
    for k in range(SLOTS):
        block.end[k, i] = block.delayed_end[k, i]
    for k in range(_spare_slot(block, i), SLOTS - 1):
        block.end[k, i], block.length[k, i] = block.end[k + 1, i], block.length[k + 1, i]
        block.jobs[k, i] = block.jobs[k + 1, i]
    last = SLOTS - 1
    block.end[last, i], block.length[last, i] = block.back[i], block.returning[i]
    block.jobs[last, i] = 1.0
    return block.added[i]


@kernel
def _spare_slot(block: Record, i: int) -> int:
    """Return a slot that no later input can overlap, or merge the two that lie closest."""
    if block.end[0, i] <= block.link_free[i]:
        return 0
    best, shortest = 0, np.inf
    for k in range(SLOTS - 1):
        span = block.end[k + 1, i] - block.end[k, i] + block.length[k, i]
        if span < shortest:
            best, shortest = k, span
    block.length[best + 1, i] += block.length[best, i]
    block.jobs[best + 1, i] += block.jobs[best, i]
    return best


@kernel
def survey(ledger: Ledger) -> None:
    """Forecast the job in hand on every device. The functions below read what this leaves."""
    book, now = ledger.book, ledger.book.now
    least_cost, least_safe, backlog, queue, on_battery = np.inf, np.inf, 0.0, 0.0, 0.0
    for index in range(len(ledger.blocks)):
        block = ledger.blocks[index]
        if not block.members:
            continue
        forecast(book, block)
        for i in range(LANES):
            if block.present[i]:
                least_cost = min(least_cost, block.cost[i])
                least_safe = min(least_safe, np.inf if block.risk[i] else block.cost[i])
                backlog += min(max(block.end[SLOTS - 1, i] - now, 0.0), LOST)
                queue += block.waiting[i]
                on_battery += block.idle_drain[i] > 0
    book.least_cost, book.least_safe = least_cost, least_safe
    book.backlog = backlog / max(book.devices, 1.0)
    book.queue = queue / max(book.devices, 1.0)
    book.on_battery = on_battery / max(book.devices, 1.0)


@kernel
def least(book: Record) -> float:
    """Return the cost of greedy's choice."""
    return book.least_safe if book.least_safe < np.inf else book.least_cost


@kernel
def lasts(block: Record, i: int, any_will: bool, least_cost: float) -> bool:
    """Return whether a device's battery will last or, if none will, its loss is the least."""
    best = block.risk[i] == 0 if any_will else block.cost[i] == least_cost
    return best & (block.present[i] != 0)


@kernel
def is_legal(book: Record, block: Record, i: int) -> bool:
    return not book.devices or lasts(block, i, book.least_safe < np.inf, book.least_cost)


@kernel
def greedy(ledger: Ledger) -> int:
    """Return the legal device on which the job adds least to the forecast total turnaround."""
    book = ledger.book
    for device in range(len(ledger.blocks) * LANES):
        block, i = ledger.blocks[device // LANES], device % LANES
        if block.cost[i] == least(book) and is_legal(book, block, i):
            return device
    return 0


@kernel
def root(ratio: float) -> np.float32:
    """Tame a long tail."""
    return np.sqrt(np.float32(min(max(ratio, 0.0), MAX_RATIO)))


@kernel
def signed_root(ratio: float) -> np.float32:
    return np.copysign(root(abs(ratio)), np.float32(ratio))


@kernel
def spread(book: Record) -> float:
    """Return about a quarter of the variance of the logarithm of the jobs' sizes."""
    return max(book.mean_service / book.mean_root**2 - 1, 0.0)


@kernel
def link_share(book: Record) -> float:
    """Return the share of the mean job's time that goes on transfers."""
    byte_time = max(book.devices, 1.0) / max(book.total_rate, TINY)
    return min(book.mean_bytes * byte_time / book.mean_service, 1.0)
