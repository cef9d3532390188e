"""Which devices a policy may choose when the objective is turnaround, and what each would cost.

A device must be safe, and must keep the total cost of all the policy's choices within `book.stray`
of the total in greedy's `shadow`. Of the safe ones, the cheapest and greedy's are always allowed.
"""

from collections.abc import Sequence

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.scheduling.ledger import LANES, LOST, Ledger

# A policy that reads its `leeway` is meant for any cluster. One that has met only its own may know
# that a burst will be long, and fall far behind at first.
STRAY_ON_ANY, STRAY_ON_OWN = 0.12, 2.0
CHARGED_WITHIN = LOST / 3  # any longer wait is worse than hoping that a phone will be charged
NEAR_MISS = 0.5  # the share of its own charge that a job may lack, and still be tried
MOST_RISKED = 0.5  # of a full battery. A larger job would only flatten one phone after another


def usual(fields: Sequence[str], sampled: bool = False) -> float:
    """Return how far a policy that reads these columns may stray, unless an option says."""
    if "leeway" in fields:
        return STRAY_ON_ANY
    # The wide bound hardly ever binds on a policy's own scenario, so training spares the shadow.
    return np.inf if sampled else STRAY_ON_OWN


@kernel
def survey(books: Ledger) -> None:
    """After `shadow.follow`: weigh every device, and find what the job may add to the total."""
    book, least = books.book, np.inf
    book.settled = book.last_tries and _any_settled(books)
    for index in range(len(books.blocks)):
        block = books.blocks[index]
        if block.members:
            _weigh(book, block)
            for i in range(LANES):
                least = min(least, block.weighed[i] if block.safe[i] else np.inf)
    book.least_weighed, book.surveyed = least, True
    book.allowance = _allowance(book)


@kernel
def _allowance(book: Record) -> float:
    if book.stray == np.inf:
        return np.inf
    # Where a shared channel matters most, the forecast is too rough to keep a tight bound by.
    if book.shared and book.stray < STRAY_ON_OWN and ledger.link_share(book) > 0.5:
        return 0.0
    return (1 + book.stray) * book.greedy_total - book.total


@kernel
def mask(books: Ledger, out: np.ndarray) -> None:
    """After `survey`: allow the safe devices within the bound, the cheapest, and greedy's."""
    book = books.book
    allowance, least, greedys = book.allowance, book.least_weighed, ledger.least(book)
    empty = book.devices == 0
    for device in range(len(out)):
        block, i = books.blocks[device // LANES], device % LANES
        cheapest = (block.weighed[i] == least) | (block.cost[i] == greedys)
        within = cheapest | (block.counted[i] <= allowance)
        out[device] = empty | ((block.present[i] != 0) & (block.safe[i] != 0) & within)


@kernel
def place(books: Ledger, device: int) -> float:
    """Do `ledger.place` and, if the job has just been surveyed, add it to the policy's total."""
    book, block, i = books.book, books.blocks[device // LANES], device % LANES
    surveyed, book.surveyed = book.surveyed, False
    if surveyed:
        book.total += block.counted[i] if block.present[i] else LOST
    if surveyed and block.present[i]:
        return ledger.commit(book, block, i)
    return ledger.place(books, device)


@kernel
def _any_settled(books: Ledger) -> bool:
    for device in range(len(books.blocks) * LANES):
        block, i = books.blocks[device // LANES], device % LANES
        if ledger.is_legal(books.book, block, i) and not block.restless[i]:
            return True
    return False


@kernel
def size_noise(book: Record) -> float:
    """Return the share of the differences between stated sizes that is only their error."""
    share = min(book.error**2 / 12 / (ledger.spread(book) + 1e-6), 1.0)
    return share * (1 - 4 / (book.arrived + 4))


@kernel
def likely_ops(book: Record) -> float:
    return book.ops + size_noise(book) * (book.mean_ops - book.ops)


@kernel
def _weigh(book: Record, block: Record) -> None:
    """Add to greedy's cost what it leaves out: errors in sizes, and that a lost job comes back.

    A device is safe if its battery will last or, if none will, if the loss is least there. A job
    that would only be placed again, and then on mains power, may be risked on a phone that nearly
    lasts or may be charged in time. One that is running out of tries keeps to devices that have
    never left, if it can.
    """
    least, mean_ops = min(ledger.least(book), CHARGED_WITHIN), book.mean_ops
    now, noise, more_ops = book.now, size_noise(book), likely_ops(book) - book.ops
    most_risked = MOST_RISKED if book.may_lose and book.on_battery < 1 else -np.inf
    may_be_charged = book.recharges > 0 or least == CHARGED_WITHIN
    settled = book.settled != 0
    least_cost, any_lasts = book.least_cost, book.least_safe < np.inf
    for i in range(LANES):
        op_time = block.op_time[i] if block.back[i] - now < LOST else 0.0
        misjudged = noise * (block.waiting[i] * mean_ops - block.waiting_ops[i]) * op_time
        own = block.computing[i] + block.sending[i] + block.returning[i]
        hopeful = may_be_charged | (block.left[i] > -NEAR_MISS * block.used[i])
        risked = hopeful & (block.used[i] < most_risked) & (block.risk[i] > 0)
        retry = block.risk[i] * (max(least - block.if_back[i], 0.0) + own) if risked else 0.0
        block.misjudged[i], block.retry[i] = misjudged, retry
        cost = block.if_back[i] + retry if risked else block.cost[i]
        block.weighed[i] = cost + misjudged + more_ops * op_time
        block.counted[i] = cost
        lasts = ledger.lasts(block, i, any_lasts, least_cost) | (risked & (block.present[i] != 0))
        block.safe[i] = lasts & ~(settled & (block.restless[i] != 0))
