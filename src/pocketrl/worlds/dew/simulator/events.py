"""The exact simulator: one device at a time, event by event, to the millisecond.

Each device has a private link to the proxy, so it can be advanced alone. Times are whole
milliseconds held in floats. Formulas keep the original's order of operations, on which exact
agreement depends.

A device's three queues (inputs to send down, jobs to compute, results to send up) hold its jobs in
the same order, so each is a cursor into one linked list. Status reports share the up queue. Each
carries the charge of a knot, and those only fall, so the waiting ones are one bit for each knot.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.simulator.radio import CHUNK, COSTLY_UP_TO, KIB, SLOW_UP_TO, STATUS_BYTES
from pocketrl.worlds.dew.simulator.scenario import FULL, JOB, PERCENT

NEVER = np.inf
NONE = -1
IDLE, BUSY = 0, 1
FREE, INPUT, RESULT, STATUS = 0, 1, 2, 3  # what the link is carrying
LEAST_SPEED = 1e-30  # when the owner takes the whole CPU

OUTCOMES = (
    "completed", "finished_not_returned", "killed_running", "killed_queued", "input_lost",
    "unassigned",
)  # fmt: skip
COMPLETED, NOT_RETURNED, KILLED_RUNNING, KILLED_QUEUED, INPUT_LOST, UNASSIGNED = range(6)


def record(**kinds: str) -> list[tuple[str, str]]:
    """Return the fields of a dtype from their names, grouped by type: `f8="x y"`."""
    return [(name, kind) for kind, names in kinds.items() for name in names.split()]


# The knots of a battery's two curves, merged. For each mode: the first of that curve's own knots
# from here on, and the slope of its segment.
KNOT = np.dtype([("charge", "f8"), ("slope", "f8", 2), ("target", "i4", 2)], align=True)
# `mean` is the owner's mean share up to and including this change. A NEVER ends each list.
LOAD = np.dtype(record(f8="time share mean"), align=True)
SPEC = np.dtype(
    [
        *record(f8="speed joules charge mean_owner_share", i8="battery first_knot first_load"),
        *record(b1="on_battery pays repeats_reports"),
        ("kib_per_ms", "f8", 2),
        ("joules_per_kib", "f8", 2),
        *record(f8="reserve work_drain joins leaves use_load", b1="has_habits"),
        ("habit_ms", "f8", (3, 2)),
    ],
    align=True,
)
# `outcome` is what becomes of the job if it gets no further. The proxy knows the `stated` sizes.
TASK = np.dtype(
    [
        *JOB.descr,
        *record(f8="stated_ops stated_output start finish back"),
        *record(i4="device next reports_ahead outcome tries"),
    ],
    align=True,
)
DEVICE = np.dtype(
    [
        ("spec", SPEC),
        *record(f8="now due link_at finish_at knot_at load_at chunk_ms chunk_cost flight_cost"),
        *record(f8="charge touched slope reported reported_at announced down_left up_left"),
        *record(f8="owner_share owner_mean done since load died_at"),
        *record(f8="unaired spent filled_at filled_to earlier_load"),
        *record(i8="order link_order finish_order knot_order"),
        *record(i8="mode cursor target next_load link count percent"),
        *record(i8="down cpu up last heard reports_queued reports_sent report_cursor"),
        *record(b1="alive running plugged in_use"),
        ("percent_at", "f4", 101),  # when the charge fell to each whole percent
    ],
    align=True,
)


@kernel
def switch_on(device: Record, knots: np.ndarray, loads: np.ndarray) -> None:
    """Put a device whose `spec` is set into its state at time 0."""
    spec = device.spec
    device.now = device.owner_share = device.owner_mean = device.unaired = device.spent = 0.0
    device.plugged = device.in_use = False
    device.order = device.reports_queued = 0
    device.charge = spec.charge if spec.on_battery else FULL
    device.next_load, device.load_at = spec.first_load, loads[spec.first_load].time
    device.chunk_ms = _duration(spec, CHUNK, CHUNK)
    device.chunk_cost = _cost(spec, CHUNK, CHUNK)
    wake(device, knots)
    if spec.speed <= 0 or device.charge <= spec.reserve:
        _die(device)


@kernel
def wake(device: Record, knots: np.ndarray) -> None:
    """Bring a device into the cluster with no jobs, and with the charge that it has."""
    device.alive, device.running, device.due = True, False, device.now
    device.link_at = device.finish_at = device.knot_at = device.died_at = NEVER
    device.down_left = device.up_left = device.load = 0.0
    device.link, device.mode, device.count = FREE, BUSY if device.in_use else IDLE, 0
    device.down = device.cpu = device.up = device.last = device.heard = NONE
    restart_battery(device, knots)


@kernel
def restart_battery(device: Record, knots: np.ndarray) -> None:
    """Report a charge that may have risen, in place of any report that still waits."""
    device.reported = device.announced = device.filled_to = device.charge
    device.reported_at = device.filled_at = device.now
    device.reports_sent, device.report_cursor = device.reports_queued, 0
    device.percent = int(np.ceil(device.charge / PERCENT)) - 1
    device.cursor, device.target, device.knot_at = device.spec.first_knot, NONE, NEVER
    if device.spec.on_battery and device.alive and not device.plugged:
        _aim(device, knots)


@kernel
def settle(device: Record, knots: np.ndarray) -> None:
    """Bring a live battery's stored charge up to date."""
    if device.spec.on_battery and device.alive:
        _drain(device, knots, 0.0)


@kernel
def withdraw(device: Record, tasks: np.ndarray) -> None:
    """Take a device out of the cluster, with the jobs that it holds."""
    _die(device)
    _bury(device, tasks)


@kernel
def give(device: Record, tasks: np.ndarray, index: int, now: float) -> None:
    """Queue a job on a live device that has been advanced to `now`."""
    task = tasks[index]
    if device.last != NONE:
        tasks[device.last].next = index
    device.last = index
    device.down = index if device.down == NONE else device.down
    device.cpu = index if device.cpu == NONE else device.cpu
    device.up = index if device.up == NONE else device.up
    device.heard = index if device.heard == NONE else device.heard
    device.load += task.stated_ops
    device.count += 1
    device.now = device.due = now
    if device.link == FREE:
        _send_down(device, tasks)


@kernel
def advance(
    device: Record,
    until: float,
    tasks: np.ndarray,
    knots: np.ndarray,
    loads: np.ndarray,
    reports: np.ndarray,
) -> None:
    """Handle every event before `until`; with NEVER, go on until the device's work is done."""
    while device.alive and (until != NEVER or device.up != NONE):
        link_at, finish_at, knot_at = device.link_at, device.finish_at, device.knot_at
        now = min(min(link_at, knot_at), min(finish_at, device.load_at))
        if now >= until:
            device.due = now
            return
        device.now = now
        # Within a millisecond the owner's load comes first, then the rest as they were scheduled.
        if device.load_at == now:
            _change_load(device, tasks, loads)
            continue
        if (
            knot_at == now
            and (link_at != now or device.knot_order < device.link_order)
            and (finish_at != now or device.knot_order < device.finish_order)
        ):
            _reach_knot(device, knots, reports)
        elif link_at == now and (finish_at != now or device.link_order < device.finish_order):
            _land(device, tasks, knots, reports)
        else:
            _finish(device, tasks, knots)
        if device.link == FREE and device.alive:
            _send_next(device, tasks, knots)
        if not device.spec.on_battery and device.link != FREE:
            _skip_chunks(device, tasks, until)
    device.due = NEVER
    if not device.alive:
        _bury(device, tasks)


@kernel
def _skip_chunks(device: Record, tasks: np.ndarray, until: float) -> None:
    """Land at once a mains device's chunks that end no message and precede every other event.

    They are nearly all of its events. In a turn, the input and the result each move by a chunk.
    """
    down, up = device.down != NONE, _result_is_next(device, tasks)
    left = min(device.down_left if down else NEVER, device.up_left if up else NEVER)
    if left <= CHUNK or not device.chunk_ms:
        return
    messages = 2 if down and up else 1
    quiet = min(until, min(device.finish_at, device.load_at)) - device.link_at
    turns = np.ceil(min(left / CHUNK, quiet / (messages * device.chunk_ms))) - 1
    if turns > 0:
        device.down_left -= turns * CHUNK if down else 0.0
        device.up_left -= turns * CHUNK if up else 0.0
        device.unaired += turns * messages * CHUNK
        device.link_at += turns * messages * device.chunk_ms
        device.now, device.link_order = device.link_at - device.chunk_ms, _scheduled(device)


@kernel
def _result_is_next(device: Record, tasks: np.ndarray) -> bool:
    return device.up != device.cpu and tasks[device.up].reports_ahead <= device.reports_sent


@kernel
def _bury(device: Record, tasks: np.ndarray) -> None:
    index = device.up
    while index != NONE:
        task = tasks[index]
        if task.outcome == KILLED_RUNNING or task.outcome == KILLED_QUEUED:
            task.finish = device.died_at
        if task.outcome == KILLED_RUNNING:
            _count_work(device, task)
        index = task.next
    device.up = NONE


@kernel
def _count_work(device: Record, task: Record) -> None:
    """Add a job's computing, at the battery's mean rates, to the charge that jobs have cost."""
    if not device.plugged:
        device.spent += (task.finish - task.start) * device.spec.work_drain


@kernel
def _die(device: Record) -> None:
    device.alive, device.died_at = False, device.now


@kernel
def _scheduled(device: Record) -> int:
    device.order += 1
    return device.order


@kernel
def _aim(device: Record, knots: np.ndarray) -> None:
    """Move the knot event to when the charge will reach the next knot of the current curve."""
    cursor, charge = device.cursor, device.charge
    while knots[cursor].charge >= charge:
        cursor += 1
    target, slope = knots[cursor].target[device.mode], knots[cursor].slope[device.mode]
    if target != device.target:
        device.knot_order = _scheduled(device)
    device.cursor, device.target, device.slope, device.touched = cursor, target, slope, device.now
    device.knot_at = np.trunc(device.now + (knots[target].charge - charge) / slope)


@kernel
def _drain(device: Record, knots: np.ndarray, cost: float) -> None:
    """Bring the stored charge up to date, and take `cost` from it."""
    if device.plugged:
        return
    device.charge = device.charge + (device.now - device.touched) * device.slope - cost
    device.spent += cost
    if device.charge <= device.spec.reserve:
        device.charge = device.spec.reserve
        _die(device)
    else:
        _aim(device, knots)


@kernel
def _reach_knot(device: Record, knots: np.ndarray, reports: np.ndarray) -> None:
    knot = device.target
    if knots[knot].charge <= device.spec.reserve:
        device.charge = device.spec.reserve
        _die(device)
        return
    device.charge = knots[knot].charge
    _aim(device, knots)
    while device.charge <= device.percent * PERCENT:
        device.percent_at[device.percent] = device.now
        device.percent -= 1
    # The original queues a report at every knot until one has got through.
    known = device.reported if device.spec.repeats_reports else device.announced
    if known - device.charge >= PERCENT:
        bit = knot - device.spec.first_knot
        reports[bit >> 6] |= 1 << (bit & 63)
        if device.reports_queued == device.reports_sent:
            device.report_cursor = bit
        device.reports_queued += 1
        device.announced = device.charge


@kernel
def _deliver_report(device: Record, knots: np.ndarray, reports: np.ndarray) -> None:
    if device.reports_sent == device.reports_queued:  # overtaken by `restart_battery`
        return
    bit = device.report_cursor
    while not reports[bit >> 6] >> (bit & 63) & 1:
        bit += 1
    device.reported = knots[device.spec.first_knot + bit].charge
    device.reported_at, device.report_cursor = device.now, bit + 1
    device.reports_sent += 1


@kernel
def _duration(spec: Record, size: float, message: float) -> float:
    return np.trunc(size / KIB / spec.kib_per_ms[int(message > SLOW_UP_TO)])


@kernel
def _cost(spec: Record, size: float, message: float) -> float:
    joules = size / KIB * spec.joules_per_kib[int(message > COSTLY_UP_TO)]
    return joules * 100 / spec.joules * PERCENT if spec.pays else 0.0


@kernel
def _start_chunk(device: Record, carrying: int, left: float, message: float) -> float:
    """Put a message's next chunk on the link, and return the bytes that are left after it."""
    device.link, device.link_order = carrying, _scheduled(device)
    device.unaired += min(left, CHUNK)
    if left >= CHUNK:
        device.link_at, device.flight_cost = device.now + device.chunk_ms, device.chunk_cost
        return left - CHUNK
    device.link_at = device.now + _duration(device.spec, left, message)
    device.flight_cost = _cost(device.spec, left, message)
    return 0.0


@kernel
def _send_down(device: Record, tasks: np.ndarray) -> None:
    size = tasks[device.down].input
    device.down_left = _start_chunk(device, INPUT, device.down_left or size, size)


@kernel
def _send_next(device: Record, tasks: np.ndarray, knots: np.ndarray) -> None:
    """Use a free link: for the up queue if it holds anything, and otherwise for the down queue."""
    if _result_is_next(device, tasks):
        size = tasks[device.up].output
        device.up_left = _start_chunk(device, RESULT, device.up_left or size, size)
    elif device.reports_queued > device.reports_sent:
        _start_chunk(device, STATUS, STATUS_BYTES, STATUS_BYTES)
    else:
        if device.down != NONE:
            _send_down(device, tasks)
        return
    if device.spec.pays:
        _drain(device, knots, device.flight_cost)
        device.link_order = _scheduled(device)  # a chunk starts after it has been paid for


@kernel
def _land(device: Record, tasks: np.ndarray, knots: np.ndarray, reports: np.ndarray) -> None:
    carried = device.link
    device.link, device.link_at = FREE, NEVER
    if carried != INPUT and device.down != NONE:
        _send_down(device, tasks)
    if device.spec.pays:
        _drain(device, knots, device.flight_cost if carried == INPUT else 0.0)
        if not device.alive:
            return
    if carried == STATUS:
        _deliver_report(device, knots, reports)
    elif carried == RESULT and device.up_left == 0:
        task = tasks[device.up]
        task.back, task.outcome, device.up = device.now, COMPLETED, task.next
    elif carried == INPUT and device.down_left == 0:
        task = tasks[device.down]
        task.outcome, device.down = KILLED_QUEUED, task.next
        _dispatch(device, tasks, knots)


@kernel
def _ops_per_ms(device: Record) -> float:
    return max(device.spec.speed / 1000 * (1 - device.owner_share), LEAST_SPEED)


@kernel
def _plan_finish(device: Record, task: Record) -> None:
    device.since, device.finish_order = device.now, _scheduled(device)
    device.finish_at = np.trunc((task.ops - device.done) / _ops_per_ms(device) + device.now)


@kernel
def _dispatch(device: Record, tasks: np.ndarray, knots: np.ndarray) -> None:
    if not device.running and device.cpu != device.down:
        task = tasks[device.cpu]
        task.start, task.outcome = device.now, KILLED_RUNNING
        device.running, device.done = True, 0.0
        _plan_finish(device, task)
    switch_mode(device, knots)


@kernel
def switch_mode(device: Record, knots: np.ndarray) -> None:
    mode = BUSY if device.running or device.in_use else IDLE
    if device.spec.on_battery and mode != device.mode:
        device.mode, device.target = mode, NONE
        _drain(device, knots, 0.0)


@kernel
def _finish(device: Record, tasks: np.ndarray, knots: np.ndarray) -> None:
    task = tasks[device.cpu]
    task.finish, task.outcome, task.reports_ahead = device.now, NOT_RETURNED, device.reports_queued
    device.cpu, device.running, device.finish_at = task.next, False, NEVER
    device.count -= 1
    _count_work(device, task)
    device.load = device.load - task.stated_ops if device.count else 0.0
    _dispatch(device, tasks, knots)


@kernel
def _change_load(device: Record, tasks: np.ndarray, loads: np.ndarray) -> None:
    change = loads[device.next_load]
    device.next_load += 1
    device.owner_mean, device.load_at = change.mean, loads[device.next_load].time
    share_cpu(device, tasks, change.share)


@kernel
def share_cpu(device: Record, tasks: np.ndarray, owner_share: float) -> None:
    if device.running:
        device.done += np.trunc((device.now - device.since) * _ops_per_ms(device))
    device.owner_share = owner_share
    if device.running:
        _plan_finish(device, tasks[device.cpu])
