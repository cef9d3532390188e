"""Time as an agent can trust it, from a clock that may be wrong for a while."""

import logging

from pocketrl.device.store import Progress, Store

log = logging.getLogger("pocketrl")

SLACK = 2.0  # seconds that time synchronisation may take back unremarked
LEAP = 7 * 86_400.0  # a longer one counts only once the next reading of the clock bears it out
RESET = 10 * 365 * 86_400.0  # no app is away for so long: the clock was set
PAUSES = 12  # recent ones after each action, from which its usual pause is judged
GAP_FACTOR, LEAST_GAP, FIRST_GAP = 3, 10.0, 3 * 3600.0


def advance(progress: Progress, now: float) -> None:
    """Add the time that has really passed to `progress.age`, by which waits are measured."""
    if progress.leap is not None:
        leap, progress.leap = progress.leap, None
        if now >= leap - SLACK:
            _count(progress, leap)
    if progress.time is not None and now - progress.time > LEAP and not _returns(progress, now):
        progress.leap = now
    else:
        _count(progress, now)


def _count(progress: Progress, now: float) -> None:
    passed = 0.0 if progress.time is None else now - progress.time
    if passed < -SLACK and progress.ahead is None:
        progress.ahead = now - passed - progress.age
    elif progress.ahead is not None and _returns(progress, now):
        passed, progress.ahead = now - progress.ahead - progress.age, None
    progress.age += passed if 0 < passed < RESET else 0
    progress.time = now


def _returns(progress: Progress, now: float) -> bool:
    """Whether a clock that went back is again where it would have been, or a little later."""
    if progress.ahead is None:
        return False
    return -SLACK <= now - progress.ahead - progress.age <= LEAP


def is_one_step(store: Store, id: int, pace: str, elapsed: float, max_gap: float | None) -> bool:
    """Whether what is seen `elapsed` seconds after a decision is what that led to.

    Each `pace` has its own usual pause, since an action may be what sets the next one's time.
    """
    if elapsed < -SLACK:
        log.warning(
            "The clock went back %.0f s after decision %d; that is not learned as a step.",
            -elapsed,
            id,
        )
        return False
    own, all_paces = store.note(f"pauses/{pace}") or [], store.progress.intervals
    limit = max_gap or (_limit(own, LEAST_GAP) if len(own) > 1 else _limit(all_paces, FIRST_GAP))
    for pauses in (own, all_paces):
        pauses[:] = [*pauses, round(max(elapsed, 0), 3)][-PAUSES:]
    store.set_note(f"pauses/{pace}", own)
    if elapsed > limit:
        log.warning(
            "%.0f s passed after decision %d, above max_gap (%.0f s); that is not learned as a "
            "step.",
            elapsed,
            id,
            limit,
        )
    return elapsed <= limit


def restart(store: Store) -> None:
    """Begin with another clock: the way from the last to this one is neither a step nor a wait."""
    progress = store.progress
    progress.open, progress.intervals = False, []
    progress.time = progress.leap = progress.ahead = None
    store.execute("DELETE FROM notes WHERE name GLOB 'pauses/*'")


def _limit(pauses: list[float], least: float) -> float:
    """A pause that has recurred lately is usual."""
    return max(GAP_FACTOR * sorted(pauses)[-2:][0], least) if pauses else least
