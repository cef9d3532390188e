"""The server's side of the C client: one request takes its records, and gives it a policy."""

import struct
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pocketrl.cloud import schemas
from pocketrl.cloud.service import Caller, Rejected, Service
from pocketrl.cloud.snapshots import Snapshot
from pocketrl.cloud.thin_turns import Tally
from pocketrl.device.link.turns import is_candidates_turn
from pocketrl.export.c import thin
from pocketrl.export.c.flat import SEAL, Flat, flatten
from pocketrl.export.c.lowering import lower
from pocketrl.learning import Transitions
from pocketrl.learning.catalog import make_learner
from pocketrl.learning.exploration import FLOOR
from pocketrl.learning.layout import Layout
from pocketrl.policy import Interface, PocketError
from pocketrl.protocol import messages
from pocketrl.protocol.messages import PROTOCOL, SHARED
from pocketrl.protocol.recipes import MAX_TABLE, describe, layout_of, require_at_most

OPENING = 500  # steps of a fleet that began with nothing, after which half its choices are random
DATED = 10**9  # seconds since 1970. A clock that shows less only counts from some start


class Build(NamedTuple):
    """One app's header, and how the fleet is told of it."""

    given: thin.Description
    description: schemas.Description
    layout: Layout


def exchange(service: Service, caller: Caller, body: bytes) -> bytes:
    if caller.mode != SHARED:
        raise Rejected(409, "A C client uploads its readings, so it needs a shared fleet.")
    upload = thin.Upload.read(body)
    build = _build(upload.description)
    records, closed = _records(upload, build.layout.interface)
    turns, count, note = _turns(upload, closed, at_once=caller.promoted is None)
    name = service.join(caller, build.description, reports=bool(turns))["build"]
    highest = _store(service, caller, upload, records, name)
    snapshot, candidate, alternate = service.offer(caller, turns)
    if candidate and (not alternate or is_candidates_turn(upload.stream, candidate.number, count)):
        snapshot = candidate
    began_trained = bool(snapshot.recipe.origin or build.given.steps)
    epsilon = FLOOR if began_trained else max(FLOOR, OPENING / (OPENING + snapshot.experience))
    reply = thin.Reply(int(closed["id"].max(initial=0)), highest, note, epsilon)
    # A fleet that began with nothing must first have seen more than the device's own policy has.
    if snapshot.recipe.origin or snapshot.experience > build.given.steps:
        flat = _flat(snapshot, upload.description)
        if len(flat.data) > upload.policy_room or flat.work >= upload.work_room:
            return reply._replace(status=thin.NO_ROOM).to(upload)
        is_known = SEAL.unpack_from(flat.data)[-1] == upload.policy
        reply = reply._replace(release=snapshot.number or 1, policy=b"" if is_known else flat.data)
    return reply.to(upload)


def _records(upload: thin.Upload, interface: Interface) -> tuple[np.ndarray, np.ndarray]:
    """Return all of an upload's records, and those that no later one can add to."""
    records = thin.read_records(upload.records, interface)
    ids = records["id"]
    if (ids[1:] <= ids[:-1]).any() or ((ids < 1) | (ids >= thin.MAX_ID)).any():
        raise PocketError(f"The records' ids must rise, from 1 to below {thin.MAX_ID:,}.")
    return records, records if (records["flags"][-1:] & thin.LAST).all() else records[:-1]


def _turns(
    upload: thin.Upload, closed: np.ndarray, *, at_once: bool
) -> tuple[list[schemas.Turn], int, bytes]:
    """Return the turns that have ended, how many the device has had in all, and its next note."""
    try:
        tally = Tally.of(upload)
        return tally.add(closed, at_once=at_once), tally.count, tally.note
    except (ValueError, struct.error):
        raise PocketError("The upload's note or one of its records is out of range.") from None


@lru_cache(maxsize=64)
@messages.checked
def _build(data: bytes) -> Build:
    given = thin.read_description(data)
    inputs, actions = given.interface.inputs, given.interface.actions
    require_at_most("counters", inputs.encoded_shape[-1] * max(actions.outputs, 64), MAX_TABLE)
    layout = layout_of(messages.describe(given.interface, "", 0, labels=given.labels))
    learner = make_learner(None, {}, layout, preferred=given.learner)
    offered = {**describe(layout, learner), "protocol": PROTOCOL}
    if learner.kind == given.learner and given.gamma is not None:
        offered["gamma"] = given.gamma
    return Build(given, schemas.Description.model_validate(offered), layout)


@lru_cache(maxsize=32)
def _flat(snapshot: Snapshot, description: bytes) -> Flat:
    """Return a version for a build's own readings and actions."""
    build = _build(description)
    policy = snapshot.policy_for(build.layout)
    # The fleet numbers actions from 0, and names ranges that the header leaves unnamed.
    actions = replace(build.given.interface.actions, whole_range=True)
    interface = Interface(policy.interface.inputs, actions)
    return flatten(lower(replace(policy, interface=interface, frameskip=build.given.frameskip)))


def _store(
    service: Service, caller: Caller, upload: thin.Upload, records: np.ndarray, build: str
) -> int:
    """Store the steps that are new, and return the highest id that the device has ever sent."""
    interface = _build(upload.description).layout.interface
    ids, is_last = records["id"], records["flags"] & thin.LAST > 0
    # An earlier build of the app may have recorded a category that this one has dropped.
    is_known = _has_known_categories(records["readings"], interface)
    (places,) = np.nonzero((~is_last & is_known)[:-1])
    if not len(places):
        return 0
    steps = _steps(records[places], records[places + 1], ~is_known[places + 1], upload, interface)
    parcel = schemas.Parcel(
        stream=f"c-{upload.stream:08x}", number=int(ids[places[-1]]), backlog=upload.backlog
    )
    return service.store_numbered(caller, parcel, ids[places], steps, build)


def _has_known_categories(readings: np.ndarray, interface: Interface) -> np.ndarray:
    (low, high), columns = interface.inputs.bounds, interface.inputs.columns
    is_category = np.array([bool(field.categories) for field in columns])
    return ~(is_category & ((readings < low) | (readings > high))).any(axis=1)


def _steps(
    before: np.ndarray,
    after: np.ndarray,
    gap: np.ndarray,
    upload: thin.Upload,
    interface: Interface,
) -> Transitions:
    if not (before["flags"] & (thin.REWARDED | thin.DEFAULTED)).all():
        raise PocketError("Only an upload's last record may still be waiting for its reward.")
    gap = gap | (before["flags"] & thin.GAP > 0)
    after = np.where(gap, before, after)
    columns = {
        "state": before["readings"],
        "next_state": after["readings"],
        "ended": after["flags"] & thin.ENDED > 0,
        "cut": after["flags"] & thin.CUT > 0,
        "gap": gap,
        "time": np.where(before["time"] >= DATED, before["time"], 0),
        "waited": np.where(before["flags"] & thin.DEFAULTED, float(upload.reward_wait), 0),
        **{name: before[name] for name in ("action", "reward", "probability", "release")},
    }
    if interface.actions.kind == "discrete":
        columns["action"], count = before["action"][:, 0], interface.actions.outputs
        for name, records in (("legal", before), ("next_legal", after)):
            columns[name] = np.unpackbits(records["legal"], 1, count, "little")
        columns["next_legal"][~columns["next_legal"].any(axis=1)] = 1  # as after a last observation
    return messages.read_transitions(columns, interface)[0]
