"""The shadow: a second forecast of the same devices and jobs, in which greedy makes every choice.

A policy is held to its total cost. Adding up the regret of each choice would not do: a device that
is kept free for small jobs would count against every large job, though it is withheld only once.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import ledger
from pocketrl.worlds.dew.scheduling.ledger import LANES, LOST, SLOTS, Ledger


@kernel
def follow(books: Ledger) -> None:
    """After `ledger.survey`: let greedy place the job in hand in the shadow, if it has not yet."""
    book = books.book
    if book.shadowed == book.arrived or book.stray == np.inf:
        return
    # Whenever the cluster is idle the shadow starts from it again, so that errors do not pile up.
    afresh = book.shadowed == 0 or book.backlog == 0
    book.shadowed = book.arrived
    best, least, safe = -1, np.inf, False
    for index in range(len(books.blocks)):
        block, shadow = books.blocks[index], books.blocks[index].shadow
        if afresh or block.news:
            _mirror(block, shadow, afresh)
        if not block.members:
            continue
        ledger.forecast(book, shadow)
        for i in range(LANES):
            cost, is_safe = shadow.cost[i], shadow.risk[i] == 0
            if block.present[i] and (is_safe > safe or (is_safe == safe and cost < least)):
                best, least, safe = index * LANES + i, cost, is_safe
    if best < 0:
        book.greedy_total += LOST
        return
    shadow, i = books.blocks[best // LANES].shadow, best % LANES
    ledger.commit(book, shadow, i)
    book.greedy_total += least


@kernel
def _mirror(block: Record, shadow: Record, afresh: bool) -> None:
    """Copy what is known of the devices, and the plan of any that has just joined."""
    block.news = False
    for i in range(LANES):
        if afresh or shadow.joinings[i] != block.joinings[i]:
            _copy_plan(block, shadow, i)
        shadow.op_time[i], shadow.caution[i] = block.op_time[i], block.caution[i]
        shadow.idle_drain[i], shadow.work_drain[i] = block.idle_drain[i], block.work_drain[i]
        shadow.spare[i] = block.spare[i] + block.paid[i] - shadow.paid[i]
        for size in range(2):
            shadow.byte_time[size, i] = block.byte_time[size, i]
            shadow.byte_drain[size, i] = block.byte_drain[size, i]


@kernel
def _copy_plan(block: Record, shadow: Record, i: int) -> None:
    shadow.joinings[i], shadow.paid[i] = block.joinings[i], block.paid[i]
    shadow.link_free[i], shadow.cpu_free[i] = block.link_free[i], block.cpu_free[i]
    shadow.at_stake[i] = block.at_stake[i]
    for k in range(SLOTS):
        shadow.end[k, i], shadow.length[k, i] = block.end[k, i], block.length[k, i]
        shadow.jobs[k, i] = block.jobs[k, i]
