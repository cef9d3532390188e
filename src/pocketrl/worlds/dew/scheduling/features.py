"""What a policy sees of the ledger when the objective is turnaround: one row for each device.

A row is `regret`, then the `TERMS` that regret is made of, then the context. Greedy counts each
second of a term as one second. A `Priced` network learns from the context what it is really worth,
given the jobs that are likely to follow. Times are measured in typical jobs and the context is made
of ratios, so that seconds and hours look alike, and so do ten devices and a thousand.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.scheduling.ledger import (
    LANES,
    LOST,
    SLOTS,
    TINY,
    Ledger,
    numbered,
    root,
    signed_root,
)

TERMS = ("compute", "input", "output", "delay", "gap", "idle", "misjudged", "retry", "typical")
DEVICE = (
    "queue", "backlog", "link_backlog", "cpu_backlog", "speed", "link_rate", "risk", "charge_gone",
    "on_battery", "restless", "too_late", "charge_used",
)  # fmt: skip
CLUSTER = (
    "job_size", "job_link_share", "job_is_back", "best_turnaround", "mean_queue", "mean_backlog",
    "deadline", "few_devices", "pressure", "spread", "trend", "link_share", "battery_share",
    "recharging", "size_noise", "shared_channel",
)  # fmt: skip
FEATURES = ("regret", *TERMS, *DEVICE, *CLUSTER)
COLUMN = numbered(FEATURES)
OWN, WIDTH = len(FEATURES) - len(CLUSTER), len(FEATURES)
LONGEST = 100.0  # typical jobs. Terms are scaled down to it, so that `root` never clips them
FEW, MANY = 4.0, 100.0  # devices, beyond which clusters look alike
CHARGED_WITHIN = LOST / 3  # any longer wait is worse than hoping that a phone will be charged
MOST_RISKED = 0.5  # of a full battery. A larger job would only flatten one phone after another


@kernel
def _may_risk(book: Record, block: Record, i: int) -> bool:
    """Return whether the job could be lost here and then still be done, on mains power."""
    fallback = (book.may_lose != 0) & (book.on_battery < 1)
    return fallback & (block.present[i] != 0) & (block.used[i] < MOST_RISKED)


@kernel
def is_legal(book: Record, block: Record, i: int) -> bool:
    return ledger.is_legal(book, block, i) | _may_risk(book, block, i)


@kernel
def mask(books: Ledger, out: np.ndarray) -> None:
    """Allow the devices whose battery will last; if none will, those where the loss is least.

    A job that would only be placed again may go to any device: the phone may be charged in time.
    One that is running out of tries keeps to devices that have never left, if it can.
    """
    settled = False
    for device in range(len(out)):
        block, i = books.blocks[device // LANES], device % LANES
        out[device] = is_legal(books.book, block, i)
        settled |= out[device] != 0 and not block.restless[i]
    if settled and books.book.last_tries:
        for device in range(len(out)):
            if books.blocks[device // LANES].restless[device % LANES]:
                out[device] = False


@kernel
def observe(books: Ledger, out: np.ndarray) -> None:
    """After `ledger.survey`: fill one row of FEATURES for each device; an absent one gets zeros."""
    book, least = books.book, np.inf
    for index in range(len(books.blocks)):
        block = books.blocks[index]
        if block.members:
            _weigh(book, block)
            for i in range(LANES):
                least = min(least, block.weighed[i] if is_legal(book, block, i) else np.inf)
    shared = _of_cluster(book)
    for index in range(len(books.blocks)):
        block = books.blocks[index]
        if block.members:
            _describe(book, block, least)
        for i in range(min(LANES, len(out) - index * LANES)):
            device = index * LANES + i
            if block.present[i]:
                for column in range(OWN):
                    out[device, column] = block.features[column, i]
                for column in range(OWN, WIDTH):
                    out[device, column] = shared[column - OWN]
            else:
                for column in range(WIDTH):
                    out[device, column] = 0.0


@kernel
def _noise(book: Record) -> float:
    """Return the share of the differences between stated sizes that is only their error."""
    return min(book.error**2 / 12 / (ledger.spread(book) + 1e-6), 1.0) * (
        1 - 4 / (book.arrived + 4)
    )


@kernel
def _likely_ops(book: Record) -> float:
    return book.ops + _noise(book) * (book.mean_ops - book.ops)


@kernel
def _weigh(book: Record, block: Record) -> None:
    """Add to greedy's cost what it leaves out: errors in sizes, and that a lost job comes back."""
    least, mean_ops = min(ledger.least(book), CHARGED_WITHIN), book.mean_ops
    now, noise, more_ops = book.now, _noise(book), _likely_ops(book) - book.ops
    for i in range(LANES):
        op_time = block.op_time[i] if block.back[i] - now < LOST else 0.0
        misjudged = noise * (block.waiting[i] * mean_ops - block.waiting_ops[i]) * op_time
        own = block.computing[i] + block.sending[i] + block.returning[i]
        risked = _may_risk(book, block, i) & (block.risk[i] > 0)
        retry = block.risk[i] * (max(least - block.if_back[i], 0.0) + own) if risked else 0.0
        block.misjudged[i], block.retry[i] = misjudged, retry
        cost = block.if_back[i] + retry if risked else block.cost[i]
        block.weighed[i] = cost + misjudged + more_ops * op_time


@kernel
def _versus(value: float, usual: float) -> np.float32:
    """Return nearly the logarithm of a ratio, within -4 and 4, at the cost of a square root."""
    return np.float32(4) - np.float32(8) / (np.sqrt(np.float32(value / usual)) + np.float32(1))


@kernel
def _describe(book: Record, block: Record, least: float) -> None:
    now, out, typical = book.now, block.features, book.mean_root**2
    unit, count = typical + book.service, max(book.devices, 1.0)
    queue, backlog = book.queue + 1, book.backlog + typical / 2
    speed, rate = book.total_speed / count, book.total_rate / count
    ops = _likely_ops(book)
    for i in range(LANES):
        free = max(block.end[SLOTS - 1, i], now)
        gap = block.back[i] - free - block.computing[i] - block.returning[i]
        own = block.computing[i] + block.sending[i] + block.returning[i]
        per = 1 / max(unit, (own + abs(block.misjudged[i]) + block.retry[i]) / LONGEST)
        out[COLUMN.regret, i] = root((block.weighed[i] - least) * per)
        out[COLUMN.compute, i] = root(ops * block.op_time[i] * per)
        out[COLUMN.input, i] = root(block.sending[i] * per)
        out[COLUMN.output, i] = root(block.returning[i] * per)
        out[COLUMN.delay, i] = root(block.delay[i] * per)
        out[COLUMN.gap, i] = root(gap / 2 * per)
        out[COLUMN.idle, i] = root((block.received[i] - max(block.cpu_free[i], now)) / 2 * per)
        out[COLUMN.misjudged, i] = signed_root(block.misjudged[i] * per)
        out[COLUMN.retry, i] = root(block.retry[i] * per)
        out[COLUMN.typical, i] = root(typical / 3 * per)
        busy = free - now + typical / 4
        out[COLUMN.queue, i] = _versus(block.waiting[i] + 1, queue)
        out[COLUMN.backlog, i] = _versus(free - now + typical / 2, backlog)
        out[COLUMN.link_backlog, i] = _versus(
            max(block.link_free[i] - now, 0.0) + typical / 4, busy
        )
        out[COLUMN.cpu_backlog, i] = _versus(max(block.cpu_free[i] - now, 0.0) + typical / 4, busy)
        out[COLUMN.speed, i] = _versus(1.0, block.op_time[i] * speed)
        out[COLUMN.link_rate, i] = _versus(1.0, block.byte_time[1, i] * rate)
        out[COLUMN.risk, i] = block.risk[i]
        out[COLUMN.charge_gone, i] = 1 - min(max(block.left[i], -1.0), 1.0)
        out[COLUMN.on_battery, i] = block.idle_drain[i] > 0
        out[COLUMN.restless, i] = block.restless[i]
        out[COLUMN.too_late, i] = block.back[i] - now >= LOST
        out[COLUMN.charge_used, i] = 2 * root(min(block.used[i], 1.0))


@kernel
def _of_cluster(book: Record) -> tuple[float | np.float32, ...]:
    """Return the CLUSTER columns, which are the same in every row."""
    typical, count = book.mean_root**2, max(book.devices, 1.0)
    byte_time = count / max(book.total_rate, TINY)
    best = min(ledger.least(book), LOST) + typical
    return (
        0.5 * _versus(book.service, typical),
        min((book.input + book.output) * byte_time / book.service, 1.0),
        book.again,
        1.0 * _versus(best, book.backlog + typical + book.service),
        1.0 * _versus(book.queue + 1, 3.3),
        1.0 * _versus(book.backlog + typical, 3.3 * typical),
        2 * np.sqrt(book.backlog / LOST),
        3 / np.sqrt(min(max(count + book.unsampled, FEW), MANY)) - 0.5,
        0.6 * _versus(min(book.pressure, 100.0), 1.0),
        2 * np.sqrt(min(ledger.spread(book), 2.0)) - 1,
        2 * book.trend,
        min(book.mean_bytes * byte_time / book.mean_service, 1.0),
        book.on_battery - 0.5,
        np.sqrt(min(book.recharges / count, 1.0)),
        2 * np.sqrt(_noise(book)),
        book.shared,
    )
