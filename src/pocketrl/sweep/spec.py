"""Reads a sweep's TOML file."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError, refuse_newer, unknown
from pocketrl.base.text import load_toml

VERSION = 1
MAX_RUNS = 10_000
BUDGET = ("steps", "minutes", "until")
KEYS = (
    "version", "worlds", "algos", "seeds", *BUDGET, "files", "settings", "options", "grid",
    "search",
)  # fmt: skip
PLURALS = {"world": "worlds", "algo": "algos", "file": "files"}
OPTION = "options."  # starts the name of a choice that goes to the world, and not the trainer
TRIALS, PARALLEL = 20, 4


@dataclass(frozen=True)
class Point:
    """Everything that decides a run but its seed. `choices` are the values that are swept."""

    world: str
    algo: str | None
    fixed: Mapping[str, Any]
    choices: Mapping[str, Any]

    def keywords(self) -> dict[str, Any]:
        """Return the keywords of `pocketrl.train`."""
        values = {**self.fixed, **self.choices}
        budget = {name: values.pop(name) for name in BUDGET if name in values}
        options = {
            k.removeprefix(OPTION): values.pop(k) for k in list(values) if k.startswith(OPTION)
        }
        return {
            "world": self.world,
            "algo": self.algo,
            **budget,
            "settings": values,
            "options": options,
        }

    def __str__(self) -> str:
        chosen = (f"{name}={value}" for name, value in self.choices.items())
        return " ".join([self.world, *filter(None, [self.algo]), *chosen])


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Search:
    """`parallel` trials are under way at once, however many workers there are."""

    space: dict[str, Range | list[Any]]
    trials: int
    parallel: int
    seed: int


@dataclass(frozen=True)
class Spec:
    """With a `search`, each of the grid's points has one of its own."""

    points: list[Point]
    seeds: list[int]
    files: list[str]
    search: Search | None

    @property
    def runs(self) -> int:
        return len(self.points) * len(self.seeds) * (self.search.trials if self.search else 1)


def read_spec(path: Path) -> Spec:
    values, _ = load_toml(path)
    try:
        return _spec(values)
    except PocketError as error:
        raise PocketError(f"{path}: {error}") from None


def _spec(found: dict[str, Any]) -> Spec:
    top: dict[str, Any] = {}
    for key, value in found.items():
        if (name := PLURALS.get(key.lower(), key.lower())) in top:
            raise PocketError(f"{name} is given twice, once as {key}. Keep one.")
        top[name] = value
    refuse_newer("It", count("version", top.get("version", VERSION)), VERSION)
    for key in top.keys() - set(KEYS):
        raise PocketError(f"{unknown('key', key, KEYS)} A trainer's setting goes under [settings].")
    if not (worlds := _names(top, "worlds")):
        raise PocketError('Name the worlds to train on, as in: worlds = ["cartpole"]')
    algos = [algo.lower() for algo in _names(top, "algos")]
    fixed = dict(_flat({**_table(top, "settings"), "options": _table(top, "options")}))
    fixed.update({name: top[name] for name in BUDGET if name in top})
    grid = {name: _values(name, value) for name, value in _flat(_table(top, "grid"))}
    search = _search(dict(_flat(_table(top, "search")))) if "search" in top else None
    for name in grid.keys() & (search.space if search else ()):
        raise PocketError(f"{name} is in both [grid] and [search]. Keep one.")
    seeds = top.get("seeds", 1)
    if not isinstance(seeds, list):
        seeds = range(min(count("seeds", seeds), MAX_RUNS + 1))
    seeds = [count("A seed", seed, low=0) for seed in _values("seeds", list(seeds)[: MAX_RUNS + 1])]
    axes: list[list[Any]] = [worlds, [*algos] or [None], *grid.values()]
    if math.prod(map(len, axes)) * len(seeds) * (search.trials if search else 1) > MAX_RUNS:
        raise PocketError(f"That makes more than {MAX_RUNS:,} runs, which is the limit.")
    points = [
        Point(world, algo, fixed, dict(zip(grid, values, strict=True)))
        for world, algo, *values in itertools.product(*axes)
    ]
    return Spec(points, seeds, _names(top, "files"), search)


def _names(top: dict[str, Any], key: str) -> list[str]:
    names = top.get(key, [])
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or not all(map(_is_name, names)):
        raise PocketError(f"{key} must be a list of names in quotes, not {names!r:.200}.")
    return list(dict.fromkeys(names))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name) and "\0" not in name


def _table(top: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := top.get(key, {}), dict):
        raise PocketError(f"{key} must be a table, under the line [{key}].")
    return table


def _flat(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if name == "options" and isinstance(value, dict):
            yield from ((OPTION + key, each) for key, each in value.items())
        else:
            yield name.replace("-", "_"), value


def _values(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise PocketError(f"{name} must be a list of the values to try, not {values!r}.")
    return list({repr(value): value for value in values}.values())


def _search(table: dict[str, Any]) -> Search:
    trials = count("trials", table.pop("trials", TRIALS))
    parallel = count("parallel", table.pop("parallel", PARALLEL))
    seed = count("The search's seed", table.pop("seed", 0), low=0)
    if not table:
        raise PocketError("[search] needs a setting, as in: gamma = { low = 0.9, high = 0.999 }")
    space = {
        name: _range(name, value) if isinstance(value, dict) else _values(name, value)
        for name, value in table.items()
    }
    return Search(space, trials, parallel, seed)


def _range(name: str, table: dict[str, Any]) -> Range:
    ends: list[Any] = [table.get("low"), table.get("high")]
    log = table.get("log", False)
    numbers = all(type(end) in (int, float) and math.isfinite(end) for end in ends)
    known = table.keys() <= {"low", "high", "log"} and isinstance(log, bool)
    if not (numbers and known and table["low"] < table["high"] and (table["low"] > 0 or not log)):
        raise PocketError(
            f"{name} must be {{ low = A, high = B }} with A below B, and A above 0 if log = true; "
            f"not {table}."
        )
    return Range(**table)
