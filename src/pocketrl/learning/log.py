"""Logged decisions, and what another policy would have chosen in their place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.layout import KINDS, Layout, Translation
from pocketrl.policy import PocketError, Policy


class Log(NamedTuple):
    """Records, oldest first. With items, `offers` holds each record's [items, readings] rows."""

    layout: Layout
    records: Transitions
    offers: Sequence[np.ndarray] = ()


def counterfactual(log: Log, policy: Policy, label: str = "The policy") -> Transitions:
    """Return the log's records with the policy's choices. An action that the log lacks is -1."""
    mine, theirs = log.layout.interface, policy.interface
    if (mine.inputs.kind, mine.actions.kind) != (theirs.inputs.kind, theirs.actions.kind):
        raise PocketError(f"{label} is for {theirs}, but the log has {KINDS[mine.actions.kind]}.")
    if policy.stack > 1 or policy.memory:
        raise PocketError(f"{label} has a memory of its own past, which a log does not hold.")
    view = Translation(log.layout, Layout.of(policy).named_like(log.layout))
    if view.lacking:
        logged = ", ".join(field.name for field in mine.inputs.fields)
        raise PocketError(f"{label} reads {', '.join(view.lacking)}, but the log has {logged}.")
    if view.actions.max() < 0:
        raise PocketError(
            f"{label} has the actions {', '.join(theirs.actions.names) or theirs.actions}, but the "
            f"log has {', '.join(mine.actions.names)}."
        )

    def outputs(states: np.ndarray) -> np.ndarray:
        raw = (view.state(states) - (theirs.inputs.origin or 0)).astype(np.float32)
        parts = np.array_split(raw, len(raw) // 1024 + 1)
        return np.concatenate([policy.network(np, policy.weights, part) for part in parts])

    records = log.records.copy()
    if mine.actions.kind == "set":
        for record, offer in zip(records, log.offers, strict=True):
            record["action"] = outputs(offer[None])[0].argmax()
            record["state"] = offer[record["action"]]
    elif mine.actions.kind == "continuous":
        amounts = theirs.actions.unpack(outputs(records["state"])).reshape(len(records), -1)
        places = Translation(view.target, log.layout).actions
        own = np.where(places < 0, records["legal"].mean(axis=1), amounts[:, places])
        records["action"] = own.clip(records["legal"][:, 0], records["legal"][:, 1])
    else:
        # What the log never offered counts as allowed, unless something was forbidden there.
        legal = view.legal(records["legal"], True)
        legal &= (view.actions >= 0) | records["legal"].all(axis=1, keepdims=True)
        records["action"] = view.actions[
            np.where(legal, outputs(records["state"]), -np.inf).argmax(1)
        ]
    return records
