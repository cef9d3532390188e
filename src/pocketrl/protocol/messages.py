"""What a device and a server say to each other, and the checks that both apply to it.

Messages are JSON. Transitions go as one list for each column; weights go as base64.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.base.errors import malformed
from pocketrl.learning import Transitions
from pocketrl.learning.dyna import RULES
from pocketrl.learning.experience import blank, everything_allowed
from pocketrl.learning.grid import BINS
from pocketrl.learning.learner import FullLearner
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError

Message = dict[str, Any]

SHARED, FEDERATED = MODES = ("shared", "federated")
TOKEN_PREFIX = "pkrl"
PROTOCOL = 2  # a device of the first release names none
RECEIPT_HEADER = "Pocketrl-Delivered"
MAX_TURNS = 64  # that a device reports at once, and that are kept of each
MAX_BODY = 16 * 2**20
MAX_REPLY = 64 * 2**20
MAX_BATCH = 10_000  # records in one upload
MAX_COUNT = 10**9  # duplicates merged into one record
MAX_NUMBER = 1e12  # the size of a reward or a reading
MAX_WAIT = 5.0  # seconds for which a download may wait for planning
ARRAYS = {"cells": "<i4", "values": "<f8", "tries": "<i4", "learning": "<f4", "acting": "<f4"}
REQUIRED = ("state", "action", "reward", "next_state", "ended")  # of an upload's columns

# A decorator that makes every way in which a message can be wrong a `PocketError`.
checked = malformed("The message is malformed")


def describe(
    interface: Interface,
    learner: str,
    gamma: float,
    *,
    hidden: Sequence[int] = (),
    bins: int | Mapping[str, int] = BINS,
    labels: Mapping[str, Sequence[str]] | None = None,
) -> Message:
    """Return what a device reads and does, and how it learns."""
    fields, actions = interface.inputs.fields, interface.actions
    by_name = bins if isinstance(bins, Mapping) else {field.name: bins for field in fields}
    stored = interface.to_dict()["inputs"]["fields"]
    cut = [field.name for field in fields if not field.categories and learner in RULES]
    ranges = zip(actions.low, actions.high, strict=True) if actions.kind == "continuous" else ()
    rare = {
        "labels": {name: list(names) for name, names in (labels or {}).items()},
        "ranges": [list(ends) for ends in ranges],
        "items": actions.kind == "set",
    }
    return {
        "sensors": [{**field, "shape": list(field["shape"])} for field in stored],
        "actions": list(actions.names) or [str(k) for k in range(len(actions.high))],
        "learner": learner,
        "gamma": gamma,
        "hidden": list(hidden),
        "bins": {name: by_name.get(name, BINS) for name in cut},
        **{key: value for key, value in rare.items() if value},
    }


@checked
def interface_of(description: Message) -> Interface:
    fields = tuple(Field(**sensor) for sensor in description["sensors"])
    names = tuple(description["actions"])
    if description.get("items"):
        return Interface(Inputs(fields, "set"), Actions("set"))
    if description.get("ranges"):
        low, high = zip(*description["ranges"], strict=True)
        shape = (len(names),)
        actions = Actions("continuous", names, shape=shape, low=low, high=high, whole_range=True)
        return Interface(Inputs(fields), actions)
    return Interface(Inputs(fields), Actions(names=names))


def write_transitions(records: Transitions, counts: Sequence[int]) -> Message:
    """Return the columns of an upload, as short as they can be: that also spares a device's CPU."""

    def is_default(name: str) -> bool:
        if name.endswith("legal"):
            return records[name].dtype == bool and bool(records[name].all())
        return name not in REQUIRED and not records[name].any()

    columns = {name: records[name] for name in records.dtype.names or () if not is_default(name)}
    for name in ("state", "next_state"):
        if (columns[name] == np.rint(columns[name]).clip(-(2**24), 2**24)).all():
            columns[name] = columns[name].astype(int)
    return {**{name: column.tolist() for name, column in columns.items()}, "count": list(counts)}


@checked
def read_transitions(message: Message, interface: Interface) -> tuple[Transitions, np.ndarray]:
    """Return the records of an upload and how often each happened."""
    size, actions = len(message["action"]), interface.actions
    if not 1 <= size <= MAX_BATCH:
        raise PocketError(f"An upload holds 1 to {MAX_BATCH:,} transitions, not {size:,}.")
    records = blank(interface, size)
    for name in records.dtype.names or ():
        if message.get(name) is not None:
            column = _column(name, message[name], records[name].shape)
            if records[name].dtype.kind in "iu":
                is_index = name == "action" and actions.kind == "discrete"
                most = actions.outputs - 1 if is_index else MAX_COUNT
                fits = (column >= 0) & (column <= most) & (column % 1 == 0)
                _require(name, fits, f"from 0 to {most:,}")
            records[name] = column
    given = message.get("count")
    counts = np.ones(size) if given is None else _column("count", given, (size,))
    _require("count", (counts >= 1) & (counts <= MAX_COUNT), f"from 1 to {MAX_COUNT:,}")
    for name in ("probability", "waited"):
        _require(name, records[name] >= 0, "at least 0")
    for name in ("legal", "next_legal"):
        if actions.kind == "continuous":
            records[name] = np.sort(records[name].clip(*everything_allowed(interface)), axis=1)
        else:
            _require(name, records[name].any(axis=1), "true for at least one action")
    if actions.kind == "continuous":
        records["action"] = records["action"].clip(*everything_allowed(interface))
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


def read_model(message: Message, learner: FullLearner, mode: str) -> dict[str, np.ndarray]:
    """Return the checked arrays of a fleet's model, which is of `learner`'s make."""
    if "cells" in learner.shared:
        return read_table(message, learner.interface)
    arrays = read_arrays(message, *(learner.shared if mode == SHARED else learner.federated))
    learner.check(arrays)
    return arrays


def _column(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        column = np.array(values, float)
    except ValueError:
        raise PocketError(f"{name} must be numbers of shape {shape}, in even rows.") from None
    if column.shape != shape:
        raise PocketError(f"{name} has shape {column.shape}, but this fleet needs {shape}.")
    _require(name, np.abs(column) <= MAX_NUMBER, f"finite and within ±{MAX_NUMBER:g}")
    return column


def _bounded(name: str, states: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Refuse an unknown category, and hold other readings to their range as an agent does."""
    bounded = np.clip(states, *inputs.bounds.astype(np.float32))
    categories = np.array([bool(field.categories) for field in inputs.columns])
    _require(name, (states == np.rint(bounded)) | ~categories, "one of its sensor's categories")
    return bounded


def _require(name: str, holds: np.ndarray | np.bool_, what: str) -> None:
    if not holds.all():
        raise PocketError(f"{name} must be {what}, but entry {np.argwhere(~holds)[0, 0]} is not.")
