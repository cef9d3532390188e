"""Releases: a candidate goes to a few devices, and from there to all of them or to none.

A fleet whose `promoted` is null has nothing to lose, and its devices run whatever is latest.
"""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sql

from pocketrl.cloud import comparison, history
from pocketrl.cloud.comparison import FEWEST, PROMOTED, Interval, Turn
from pocketrl.cloud.history import Row
from pocketrl.cloud.tables import batches, comparisons, devices, turns, versions

MARGIN = 0.02
FIRST_REWARD_LIMIT = 1000.0
ACTIVE_SECONDS = 7 * history.DAY
GROUPS_FROM = 12  # devices. A smaller fleet compares by turns, on at most one fewer
FIRST_SHARE, LAST_SHARE = 0.05, 0.5  # of the devices, that are given a candidate
SPARE = 1.4  # times as many are drawn, since some will not call
WIDER_AFTER = 3  # turns for each of them
STALE_AFTER = 21  # turns for each of the fleet's devices
NEWS, LEAST_NEWS = 0.1, 100  # a share of the experience, and steps, that earn a new candidate

REPLACED, CANCELLED = "replaced while undecided", "cancelled"

# Returns what the kept uploads say of a comparison: a gain and a margin, or nothing.
AskLogs = Callable[[Row, bool], tuple[Interval, float] | None]


def latest_comparison(connection: sql.Connection, fleet: int) -> Row | None:
    query = comparisons.select().filter_by(fleet=fleet).order_by(comparisons.c.id.desc())
    return connection.execute(query.limit(1)).first()


def read_turns(connection: sql.Connection, fleet: int) -> list[Turn]:
    query = sql.select(*turns.c[Turn._fields]).filter_by(fleet=fleet).order_by(turns.c.id)
    return comparison.alike([Turn(*row) for row in connection.execute(query)])


def active_devices(connection: sql.Connection, fleet: int) -> Sequence[int]:
    """Return the devices that could take part in a comparison now."""
    recent = devices.c.seen > time.time() - ACTIVE_SECONDS
    able = devices.c.fleet == fleet, devices.c.reports, devices.c.token.is_not(None), recent
    return connection.scalars(sql.select(devices.c.id).where(*able)).all()


# These change a fleet that is `history.locked`.


def start(connection: sql.Connection, fleet: Row, candidate: int, *, automatic: bool) -> None:
    """Begin a comparison with the promoted version, in place of any that is running."""
    end(connection, fleet.id, REPLACED)
    known = {each.number: each for each in history.listing(connection, fleet.id)}
    history.mark(connection, fleet.id, candidate, note=known[candidate].note or "candidate")
    last_turn = connection.scalar(sql.select(sql.func.max(turns.c.id)).filter_by(fleet=fleet.id))
    row = {"fleet": fleet.id, "candidate": candidate, "control": fleet.promoted}
    row |= {"started": time.time(), "automatic": automatic, "last_turn": last_turn or 0}
    experience = known[fleet.latest].experience if fleet.latest else 0
    connection.execute(comparisons.insert().values(**row, experience=experience))


def end(connection: sql.Connection, fleet: int, outcome: str) -> None:
    running = comparisons.update().filter_by(fleet=fleet, outcome=None)
    connection.execute(running.values(outcome=outcome))


def promote(connection: sql.Connection, fleet: Row, number: int, note: str = PROMOTED) -> int:
    """Have all devices run a version. Learning goes on from a new file. Return the new stamp."""
    version = next(each for each in history.listing(connection, fleet.id) if each.number == number)
    history.mark(connection, fleet.id, number, promoted=True, note=version.note or note)
    if version.is_file and not version.promoted:
        last = sql.select(sql.func.max(batches.c.id)).filter_by(fleet=fleet.id)
        history.mark(connection, fleet.id, number, position=connection.scalar(last) or 0)
        return history.change(connection, fleet.id, promoted=number, latest=number)
    return history.change(connection, fleet.id, promoted=number)


# A device's part


def lot(running: Row, device: int) -> float:
    """Return a device's draw. Up to the comparison's `share`, it may be given the candidate."""
    seed = f"{running.id} {running.candidate} {device}".encode()
    return int.from_bytes(hashlib.sha256(seed).digest()[:4]) / 2**32


def enrol(connection: sql.Connection, running: Row, device: int) -> bool:
    """Give a device one of the quota's places, if any is left."""
    has_room = comparisons.c.given < comparisons.c.quota, comparisons.c.outcome.is_(None)
    taken = comparisons.update().where(comparisons.c.id == running.id, *has_room)
    if not connection.execute(taken.values(given=comparisons.c.given + 1)).rowcount:
        return False
    connection.execute(devices.update().filter_by(id=device).values(comparison=running.id))
    return True


# The part of the server that learns


class Review(NamedTuple):
    """What is to be done about a fleet's releases."""

    found: dict[str, object] = {}  # noqa: RUF012  # to note in the running comparison
    outcome: str | None = None
    propose: bool = False  # the latest version, as a candidate
    guard: bool = False  # the latest version, as the first that is promoted


def review(
    fleet: Row,
    last: Row | None,
    reported: Sequence[Turn],
    active: Sequence[int],
    experience: int,
    ask_logs: AskLogs,
) -> Review:
    """Decide from a fleet's `last` comparison, its turns, and its latest model's `experience`."""
    if fleet.promoted is None:
        followed = [turn for turn in reported if turn.version]
        return Review(guard=bool(experience) and comparison.has_settled(followed))
    if last and last.outcome is None:
        return _judge(fleet, last, reported, active, experience, ask_logs)
    news = abs(experience - (last.experience if last else 0))
    is_old = not last or time.time() > last.started + history.DAY
    has_news = news >= max(LEAST_NEWS, 0 if is_old else NEWS * experience)
    # Until devices have reported, a candidate would only grow old while it waited for them.
    is_ready = not active or bool(reported)
    is_other = fleet.latest != fleet.promoted and experience > 0
    return Review(propose=has_news and is_ready and is_other and not fleet.held)


def _judge(
    fleet: Row,
    running: Row,
    reported: Sequence[Turn],
    active: Sequence[int],
    experience: int,
    ask_logs: AskLogs,
) -> Review:
    found: dict[str, object] = {}
    since = sum(turn.id > running.last_turn for turn in reported) / max(len(active), 1)
    if running.quota is None or not active:
        # The logs that a candidate learned from flatter it, so only later ones can promote it.
        logs, margin = ask_logs(running, running.quota is not None) or (None, 0.0)
        found = {"logs": logs, "margin": margin} if logs else {}
        outcome = comparison.verdict(logs, margin)
        if outcome and (outcome != PROMOTED or running.quota is not None):
            return Review(found, outcome)
    if running.quota is None or not running.given:
        found |= _design(running, active, max(math.floor(FIRST_SHARE * len(active)), FEWEST))
    else:
        live = comparison.compare(
            reported, running.candidate, running.control, running.last_turn, running.by_turns
        )
        usual = [turn.reward for turn in reported if turn.version == running.control]
        margin = comparison.margin_of(usual, fleet.margin)
        found |= {"live": live, "margin": margin}
        if outcome := comparison.verdict(live, margin):
            return Review(found, outcome)
        tried = [turn.device for turn in reported if turn.version == running.candidate]
        wanted = running.quota
        if live and live.gain > 0 and len(tried) >= WIDER_AFTER * running.quota:
            wanted *= 2
        elif len(set(tried)) < FEWEST:  # a device took a place, and has been silent since
            wanted = FEWEST + math.floor(since / WIDER_AFTER)
        wider = min(wanted, math.floor(LAST_SHARE * len(active)))
        if wider > running.quota and not running.by_turns:
            found |= _design(running, active, wider)

    growth = experience / max(running.experience, 1)
    is_stale = since >= STALE_AFTER or growth >= (2 if since >= WIDER_AFTER else 4)
    return Review(found, REPLACED if running.automatic and is_stale and growth > 1 else None)


def _design(running: Row, active: Sequence[int], quota: int) -> dict[str, object]:
    if len(active) < GROUPS_FROM:
        return {"by_turns": True, "share": 1.0, "quota": GROUPS_FROM - 1}
    lots = sorted(lot(running, device) for device in active)
    return {"by_turns": False, "share": lots[math.ceil(SPARE * quota) - 1], "quota": quota}


def apply(connection: sql.Connection, fleet: Row, last: Row | None, decided: Review) -> int:
    """Carry out a review on a locked fleet, and return its stamp."""
    if decided.guard:
        return promote(connection, fleet, fleet.latest, "promoted once rewards had settled")
    if decided.propose:
        start(connection, fleet, fleet.latest, automatic=True)
    if last and (decided.found or decided.outcome):
        row = comparisons.update().filter_by(id=last.id)
        connection.execute(row.values(**decided.found, outcome=decided.outcome))
        if decided.outcome:
            learned = versions.update().filter_by(fleet=fleet.id, number=last.candidate)
            connection.execute(learned.filter_by(note="candidate").values(note=decided.outcome))
        if decided.outcome == PROMOTED:
            return promote(connection, fleet, last.candidate)
    return fleet.stamp
