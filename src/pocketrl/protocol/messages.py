"""What a device and a server say to each other, and the checks that both apply to it.

Messages are JSON. Transitions go as one list for each column; weights go as base64.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.base.errors import malformed
from pocketrl.learning import Transitions, transition_dtype
from pocketrl.learning.grid import BINS
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError

Message = dict[str, Any]

SHARED, FEDERATED = MODES = ("shared", "federated")
TOKEN_PREFIX = "pkrl"
MAX_BODY = 16 * 2**20
MAX_REPLY = 64 * 2**20
MAX_BATCH = 10_000  # records in one upload
MAX_COUNT = 10**9  # duplicates merged into one record
MAX_NUMBER = 1e12  # the size of a reward or a reading
MAX_WAIT = 5.0  # seconds for which a download may wait for planning
ARRAYS = {"cells": "<i4", "values": "<f8", "tries": "<i4", "learning": "<f4", "acting": "<f4"}

# A decorator that makes every way in which a message can be wrong a `PocketError`.
checked = malformed("The message is malformed")


def describe(
    interface: Interface,
    learner: str,
    gamma: float,
    *,
    hidden: Sequence[int] = (),
    bins: int | Mapping[str, int] = BINS,
) -> Message:
    """Return what a fleet's devices must agree on."""
    fields = interface.inputs.fields
    by_name = bins if isinstance(bins, Mapping) else {field.name: bins for field in fields}
    stored = interface.to_dict()["inputs"]["fields"]
    cut = [field.name for field in fields if not field.categories and learner != "dqn"]
    return {
        "sensors": [{**field, "shape": list(field["shape"])} for field in stored],
        "actions": list(interface.actions.names),
        "learner": learner,
        "gamma": gamma,
        "hidden": list(hidden),
        "bins": {name: by_name.get(name, BINS) for name in cut},
    }


@checked
def interface_of(description: Message) -> Interface:
    fields = tuple(Field(**sensor) for sensor in description["sensors"])
    return Interface(Inputs(fields), Actions(names=tuple(description["actions"])))


def write_transitions(records: Transitions, counts: Sequence[int]) -> Message:
    """Return the columns of an upload, as short as they can be: that also spares a device's CPU."""
    columns = {name: records[name] for name in records.dtype.names or ()}
    if records["next_legal"].all():
        del columns["next_legal"]
    if not records["taught"].any():
        del columns["taught"]
    for name in ("state", "next_state"):
        if (columns[name] == np.rint(columns[name]).clip(-(2**24), 2**24)).all():
            columns[name] = columns[name].astype(int)
    return {**{name: column.tolist() for name, column in columns.items()}, "count": list(counts)}


@checked
def read_transitions(message: Message, interface: Interface) -> tuple[Transitions, np.ndarray]:
    """Return the records of an upload and how often each happened."""
    size, actions = len(message["action"]), interface.actions.outputs
    if not 1 <= size <= MAX_BATCH:
        raise PocketError(f"An upload holds 1 to {MAX_BATCH:,} transitions, not {size:,}.")
    records = np.zeros(size, transition_dtype(interface, 1))
    records["next_legal"] = True
    for name in records.dtype.names or ():
        if message.get(name) is not None:
            records[name] = _column(name, message[name], records[name].shape)
    given = message.get("count")
    counts = np.ones(size) if given is None else _column("count", given, (size,))
    _require("count", (counts >= 1) & (counts <= MAX_COUNT), f"from 1 to {MAX_COUNT:,}")
    chosen = np.array(message["action"], float)
    _require("action", (chosen >= 0) & (chosen < actions), f"from 0 to {actions - 1}")
    _require("next_legal", records["next_legal"].any(axis=1), "true for at least one action")
    for name in ("state", "next_state"):
        records[name] = _bounded(name, records[name], interface.inputs)
    return records, counts.astype("<i4")


@checked
def read_state(state: Any, inputs: Inputs) -> np.ndarray:
    return _bounded("state", _column("state", [state], (1, *inputs.shape)), inputs)[0]


def write_arrays(arrays: Mapping[str, np.ndarray]) -> Message:
    return {
        name: base64.b64encode(array.astype(ARRAYS[name]).tobytes()).decode()
        for name, array in arrays.items()
    }


@checked
def read_arrays(message: Message, *names: str) -> dict[str, np.ndarray]:
    """Return flat arrays of finite numbers."""
    arrays = {
        name: np.frombuffer(base64.b64decode(message[name], validate=True), ARRAYS[name])
        for name in names
    }
    for name, array in arrays.items():
        _require(name, np.isfinite(array), "finite")
    if "tries" in arrays:
        _require("tries", arrays["tries"] >= 0, "at least 0")
    return arrays


@checked
def read_table(message: Message, interface: Interface) -> dict[str, np.ndarray]:
    arrays = read_arrays(message, "cells", "values", "tries")
    cells = arrays["cells"].reshape(-1, *interface.inputs.shape)
    shape = len(cells), interface.actions.outputs
    _require("values", np.abs(arrays["values"]) < 1e30, "below 1e30")
    return {"cells": cells, **{name: arrays[name].reshape(shape) for name in ("values", "tries")}}


def _column(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        column = np.array(values, float)
    except ValueError:
        raise PocketError(f"{name} must be numbers of shape {shape}, in even rows.") from None
    if column.shape != shape:
        raise PocketError(f"{name} has shape {column.shape}, but this fleet needs {shape}.")
    _require(name, np.abs(column) <= MAX_NUMBER, f"finite and within ±{MAX_NUMBER:g}")
    return np.clip(column, -1, MAX_COUNT) if name == "action" else column


def _bounded(name: str, states: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Refuse an unknown category, and hold other readings to their range as an agent does."""
    bounded = np.clip(states, *inputs.bounds.astype(np.float32))
    categories = np.array([bool(field.categories) for field in inputs.columns])
    _require(name, (states == np.rint(bounded)) | ~categories, "one of its sensor's categories")
    return bounded


def _require(name: str, holds: np.ndarray | np.bool_, what: str) -> None:
    if not holds.all():
        raise PocketError(f"{name} must be {what}, but entry {np.argwhere(~holds)[0, 0]} is not.")
