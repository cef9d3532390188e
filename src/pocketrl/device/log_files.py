"""A log from a CSV or JSON Lines file: a row for each decision, with its readings by name."""

import json
import re
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pocketrl.base.errors import WRONG_VALUES
from pocketrl.base.text import Place
from pocketrl.device import sensors
from pocketrl.device.actions import MAX_ACTIONS
from pocketrl.device.log_columns import EMPTY, NO_TEXT, Columns, fold
from pocketrl.learning.experience import Transitions, blank
from pocketrl.learning.layout import ITEM, MISSING, Layout, stand_in
from pocketrl.learning.log import Log
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy

CHANCES, TIMES = ("probability", "propensity", "prob"), ("time", "timestamp", "datetime", "date")
ENDINGS = ("ended", "terminated", "done")
NOT_READINGS = {"action", "reward", "allowed", "episode", "outcome", "truncated"}
NOT_READINGS |= {"id", "source", "version", "release", "simulated", *CHANCES, *TIMES, *ENDINGS}
MOST_LABELS, MOST_READINGS = 256, 1024
FEW_ACTIONS = 16  # different numbers in `action`, beyond which they are a range


def read_log_file(path: Path, like: Policy | None) -> Log:
    table = Columns(path, {"action", "reward"})
    theirs = Layout.of(like) if like else None
    for name in ("action", "reward"):
        if name not in table.cells:
            raise Place(path).error(
                f"A log needs a column named {name!r}, but this has "
                f"{', '.join(table.names.values()) or 'no columns':.300}."
            )
    if any(name.startswith(ITEM) for name in table.cells):
        raise Place(path).error(
            "These decisions chose among items. Give the agent's store instead."
        )
    if (
        "simulated" in table.cells
        and (real := np.flatnonzero(table.numbers("simulated") != 1)).size
    ):
        table.keep(real)
    if not np.isfinite(table.numbers("reward")).any():
        raise Place(path).error("No row has a reward.")
    times = np.zeros(len(table.lines))
    if clock := _first_of(TIMES, table):
        times = table.times(clock)
        order = np.argsort(times, kind="stable")
        if "episode" in table.cells:  # they may overlap, or each count its own time
            _, firsts, own = np.unique(
                table.cells["episode"], return_index=True, return_inverse=True
            )
            order = np.lexsort((firsts[own], times[firsts[own]]))
            order = order[
                np.lexsort((times[order], np.cumsum(np.diff(own[order], prepend=-1) != 0)))
            ]
        table.keep(order)
        times = times[order]
    fields, labels, states = _readings(table, times if clock else None, theirs)
    actions, chosen = _actions(table, theirs)
    layout = Layout(Interface(Inputs(fields), actions), labels)
    records = blank(layout.interface, len(states))
    records["state"], records["action"], records["time"] = states, chosen, times
    records["reward"] = rewards = table.numbers("reward")
    if chances := _first_of(CHANCES, table):
        most = 1e30 if actions.kind == "continuous" else 1
        records["probability"] = np.nan_to_num(table.numbers(chances, 0, most))
    if "allowed" in table.cells:
        _fill_allowed(table, records, actions)
    _join(table, records)
    return Log(layout, records[np.isfinite(rewards)])


def _first_of(names: Sequence[str], table: Columns) -> str | None:
    return next((name for name in names if name in table.cells), None)


def _readings(
    table: Columns, times: np.ndarray | None, like: Layout | None
) -> tuple[tuple[Field, ...], dict[str, list[str]], np.ndarray]:
    """Numbers become ranges and text categories. Columns `name.0`, `name.1`... are one reading."""
    known = {fold(field.name): field for field in like.interface.inputs.fields} if like else {}
    groups: dict[str, list[str]] = {}
    for key, cells in table.cells.items():
        if key not in NOT_READINGS and not EMPTY.issuperset(map(str.lower, cells)):
            name = key.removeprefix("sensor.")
            whole = name if name in known else re.sub(r"\.\d+$", "", name)
            groups.setdefault(whole, []).append(key)
    fields, labels, columns = [], {}, []
    for key, keys in groups.items():
        written = re.sub(
            r"^sensor\.|\.\d+$" if keys != [key] else "^$", "", table.names[keys[0]].strip()
        )
        name, shape = (
            known[key].name if key in known else fold(written),
            (len(keys),) * (len(keys) > 1),
        )
        named = like.labels.get(name, ()) if like else ()
        if named or not all(map(table.is_numeric, keys)):
            if key in known and not named:
                raise table.error(0, f"The policy reads {name} as a number, but here it is text.")
            labels[name], values = _categories(table, keys, named)
            field = Field(name, shape, categories=len(labels[name]))
        else:
            values = np.stack([table.numbers(each) for each in keys], axis=1)
            field = _numeric_field(name, shape, values)
        missing = np.isnan(values).any(axis=1, keepdims=True)
        fields.append(field)
        columns.append(np.where(missing, stand_in(known.get(key, field)), values))
        if missing.any():
            fields.append(Field(name + MISSING, categories=2))
            columns.append(missing)
    for sensor in (sensors.hour, sensors.minute):
        if times is not None and sensor.read and sensor.name in known.keys() - groups.keys():
            fields += sensor.fields
            columns.append(np.array([[sensor.read(time.localtime(each))] for each in times]))
    if not fields:
        raise Place(table.path).error("A log needs at least one column of readings.")
    Place(table.path).check_count("readings", sum(field.size for field in fields), MOST_READINGS)
    return tuple(fields), labels, np.hstack(columns)


def _numeric_field(name: str, shape: tuple[int, ...], values: np.ndarray) -> Field:
    present = values[np.isfinite(values)]
    if name == sensors.hour.name and not shape and np.isin(present, range(24)).all():
        return sensors.hour.fields[0]
    # With room on both sides, since an agent holds its readings to a policy's ranges.
    low, high = float(present.min()), float(present.max())
    room = (high - low) / 4 or max(abs(low), 1)
    return Field(name, shape, low - room, high + room)


def _categories(
    table: Columns, keys: list[str], known: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """Return the labels, spelled as `known` or as first met, and each cell's place among them."""
    spellings = {label.lower(): label for label in known}
    most, missing = (MAX_ACTIONS, {""}) if keys == ["action"] else (MOST_LABELS, NO_TEXT)
    for cell in dict.fromkeys(cell for key in keys for cell in table.cells[key]):
        if cell.lower() not in missing:
            spellings.setdefault(cell.lower(), cell)
    # A label with a full stop after it is that label, unless the policy tells the two apart.
    stopped = {f"{label}.": label for label in spellings if not label.endswith(".")}
    strays = stopped.keys() & spellings.keys() - {*map(str.lower, known)}
    spellings = {label: each for label, each in spellings.items() if label not in strays}
    if len(spellings) > max(most, len(known)):
        raise Place(table.path).error(
            f"Column {table.names[keys[0]]!r} holds over {most} different texts, too many to be "
            "categories. Remove it if it is a note or an id."
        )
    folded = [*dict.fromkeys([*map(str.lower, known), *sorted(spellings)])]
    places = {label: k for k, label in enumerate(folded)}
    places |= {stray: places[stopped[stray]] for stray in strays}
    values = [[places.get(cell.lower(), np.nan) for cell in table.cells[key]] for key in keys]
    return [spellings[label] for label in folded], np.array(values, float).T


def _actions(table: Columns, like: Layout | None) -> tuple[Actions, np.ndarray]:
    cells, theirs = table.cells["action"], like.interface.actions if like else None
    if "" in cells:
        raise table.error(cells.index(""), "The action is missing.")
    is_range = theirs.kind == "continuous" if theirs else len(set(cells)) > FEW_ACTIONS
    if cells[0].startswith("{"):
        names, amounts = _several_amounts(table)
    elif is_range and table.is_numeric("action"):
        names, amounts = (
            (theirs and theirs.names[:1]) or ("action",),
            table.numbers("action")[:, None],
        )
    else:
        known = theirs.names if theirs else ()
        if table.is_numeric("action") and not {*map(str.lower, cells)} & {
            "yes",
            "no",
            "true",
            "false",
        }:
            numbers = table.numbers("action")
            texts = table.cells["action"] = [f"{number:g}" for number in numbers]
            if not known:
                known = tuple(f"{number:g}" for number in np.unique(numbers))
            elif not {*texts} & {*known} and np.isin(numbers, range(len(known))).all():
                table.cells["action"] = [known[int(number)] for number in numbers]
        labels, places = _categories(table, ["action"], known)
        if len(labels) < 2:
            raise table.error(0, f"Every action is {labels[0]!r}, so nothing can be compared.")
        return Actions(names=tuple(labels)), places[:, 0]
    low, high = amounts.min(axis=0), amounts.max(axis=0)
    if theirs and len(theirs.low) == len(names):
        low, high = np.minimum(low, theirs.low), np.maximum(high, theirs.high)
    if not (low.astype("f4") < high.astype("f4")).all():
        raise table.error(0, "The actions must be finite numbers that are not all the same.")
    ends = {"low": tuple(low.tolist()), "high": tuple(high.tolist())}
    return Actions("continuous", names, shape=(len(names),), whole_range=True, **ends), amounts  # type: ignore[arg-type]


def _several_amounts(table: Columns) -> tuple[tuple[str, ...], np.ndarray]:
    """Read actions that are JSON objects, with a number for each range."""
    names: tuple[str, ...] = ()
    amounts = []
    for line, cell in zip(table.lines, table.cells["action"], strict=True):
        place = Place(table.path, line)
        try:
            given = json.loads(cell)
            names = names or tuple(given)
            own = {name: given[name] for name in names}
        except (*WRONG_VALUES, RecursionError):
            own = {}
        if not own:
            raise place.error(
                f"Each action must give numbers for the same ranges, unlike {cell!r:.100}."
            )
        amounts.append([place.number(name[:60], x, -1e12, 1e12) for name, x in own.items()])
    return names, np.array(amounts)


def _fill_allowed(table: Columns, records: Transitions, actions: Actions) -> None:
    """A cell is a JSON list, or names between bars. An empty one allows everything."""
    names = [name.lower() for name in actions.names]
    for row, cell in enumerate(table.cells["allowed"]):
        if cell.lower() in EMPTY:
            continue
        try:
            listed = json.loads(cell) if cell.startswith("[") else cell.split("|")
            if actions.kind == "continuous":
                ends = np.reshape(np.array(listed, float), (-1, 2)).T
                records["legal"][row] = ends.clip(actions.low, actions.high)
            else:
                records["legal"][row] = np.isin(
                    names, [str(each).strip().lower() for each in listed]
                )
                if not records["legal"][row, records["action"][row]]:
                    raise ValueError("it lacks the action that was taken")
        except WRONG_VALUES as error:
            raise table.error(row, f"allowed cannot be {cell!r:.100}: {error!s:.200}.") from None


def _join(table: Columns, records: Transitions) -> None:
    """Let each row lead to the next, unless an ending or a long pause lies between."""
    outcomes = np.char.lower(np.array(table.cells.get("outcome", ["step"] * len(records))))
    episodes = np.array(table.cells.get("episode", [""] * len(records)))
    last = np.append(episodes[1:] != episodes[:-1], False)
    records["cut"] = outcomes == "cut"
    if "truncated" in table.cells:
        records["cut"] |= table.numbers("truncated", 0, 1) > 0
    records["ended"] = outcomes == "ended"
    if ending := _first_of(ENDINGS, table):
        records["ended"] = (table.numbers(ending, 0, 1) > 0) & ~records["cut"]
    elif "outcome" not in table.cells:
        records["ended"] = last & ~records["cut"]
    records["cut"] |= last & ~records["ended"]
    pauses = np.diff(records["time"], append=np.inf)
    is_long = pauses > 3 * np.quantile(pauses[:-1], 0.9) if len(pauses) > 1 else True
    records["gap"] = (
        is_long | records["ended"] | records["cut"] | np.isin(outcomes, ("gap", "failed"))
    )
    following = np.arange(len(records)) + ~records["gap"]
    records["next_state"], records["next_legal"] = (
        records["state"][following],
        records["legal"][following],
    )
