"""The features that the ledger gives of each device, and the rows in which a policy sees them.

There is `regret`, then the `TERMS` that regret is made of, then the context. Greedy counts each
second of a term as one second. A `Priced` network learns from the context what it is really worth,
given the jobs that are likely to follow. Times are measured in typical jobs and the context is made
of ratios, so that seconds and hours look alike, and so do ten devices and a thousand.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import bound, columns, ledger
from pocketrl.worlds.dew.scheduling.columns import COLUMN
from pocketrl.worlds.dew.scheduling.ledger import (
    LANES,
    LOST,
    SLOTS,
    TINY,
    Ledger,
    root,
    signed_root,
)

LONGEST = 100.0  # typical jobs. Terms are scaled down to it, so that `root` never clips them
FEW, MANY = 4.0, 100.0  # devices, beyond which clusters look alike
Values = tuple[float | np.float32, ...]
FIRST_SHARED = columns.ALL.index(columns.CLUSTER[0])


@kernel
def describe(books: Ledger, more: bool) -> None:
    """After `bound.survey`: work out FOR_TURNAROUND or, with `more`, FOR_ANY_CLUSTER."""
    book = books.book
    shared = _of_cluster(book)
    more_shared = _more_of_cluster(book) if more else (0.0, 0.0, 0.0, 0.0)
    for index in range(len(books.blocks)):
        block = books.blocks[index]
        if block.members:
            _describe(book, block)
            _spread_out(block, FIRST_SHARED, shared)
        if block.members and more:
            _describe_more(book, block)
            _spread_out(block, FIRST_SHARED + len(shared), more_shared)


@kernel
def _spread_out(block: Record, first: int, values: Values) -> None:
    for k in range(len(values)):
        for i in range(LANES):
            block.features[first + k, i] = values[k]


@kernel
def show(books: Ledger, shown: np.ndarray, out: np.ndarray) -> None:
    """Fill a row with the columns `shown` for each device. An absent one gets zeros."""
    rows, width = out.shape
    for index in range(rows // LANES):  # a whole block at a time is twice as fast
        features = books.blocks[index].features
        for k in range(width):
            column = shown[k]
            for i in range(LANES):
                out[np.uint64(index * LANES + i), k] = features[column, i]
    for device in range(rows):
        block, i = books.blocks[device // LANES], device % LANES
        if not block.present[i] or device >= rows - rows % LANES:
            for k in range(width):
                out[device, k] = block.features[shown[k], i] if block.present[i] else 0.0


@kernel
def _versus(value: float, usual: float) -> np.float32:
    """Return nearly the logarithm of a ratio, within -4 and 4, at the cost of a square root."""
    return np.float32(4) - np.float32(8) / (np.sqrt(np.float32(value / usual)) + np.float32(1))


@kernel
def _describe(book: Record, block: Record) -> None:
    now, out, typical = book.now, block.features, book.mean_root**2
    unit, count = typical + book.service, max(book.devices, 1.0)
    queue, backlog = book.queue + 1, book.backlog + typical / 2
    speed, rate = book.total_speed / count, book.total_rate / count
    ops, least = bound.likely_ops(book), book.least_weighed
    for i in range(LANES):
        free = max(block.end[SLOTS - 1, i], now)
        gap = block.back[i] - free - block.computing[i] - block.returning[i]
        own = block.computing[i] + block.sending[i] + block.returning[i]
        per = 1 / max(unit, (own + abs(block.misjudged[i]) + block.retry[i]) / LONGEST)
        block.per_second[i] = per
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
def _of_cluster(book: Record) -> Values:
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
        ledger.link_share(book),
        book.on_battery - 0.5,
        np.sqrt(min(book.recharges / count, 1.0)),
        2 * np.sqrt(bound.size_noise(book)),
        book.shared,
    )


@kernel
def _describe_more(book: Record, block: Record) -> None:
    now, out, least = book.now, block.features, book.least_weighed
    per_leeway = 1 / (max(book.allowance - least, 0.0) + TINY)
    for i in range(LANES):
        free, per = max(block.end[SLOTS - 1, i], now), block.per_second[i]
        own = block.computing[i] + block.sending[i] + block.returning[i]
        out[COLUMN.wait, i] = root((block.back[i] - now - own) / 8 * per)
        followers = min(block.waiting[i] / 4, LONGEST / 4)
        out[COLUMN.followers, i] = root((block.back[i] - free) * followers * per)
        queued = (free - now + own) / (block.waiting[i] + 1)
        out[COLUMN.like_queue, i] = _versus(own + TINY, queued + TINY)
        out[COLUMN.share_of_leeway, i] = min(max(block.weighed[i] - least, 0.0) * per_leeway, 1.0)


@kernel
def _more_of_cluster(book: Record) -> Values:
    typical, count = book.mean_root**2, max(book.devices, 1.0)
    return (
        min(max(4 * (1 - (book.total + typical) / (book.greedy_total + typical)), -1.0), 2.0),
        1.0 * _versus(book.arrived + count, 4 * count),
        1.0 * _versus(book.recent_root, book.mean_root),
        2 * np.sqrt(min(book.departures / count, 1.0)),
    )
