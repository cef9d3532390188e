"""A run's folder: its plan, metrics, best policy, checkpoint and results."""

import csv
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket
import numpy as np

from pocketrl.base.archive import open_archive, read_archive, write_archive
from pocketrl.base.errors import WRONG_VALUES, malformed, refuse_newer
from pocketrl.base.text import load_json, read_lines
from pocketrl.base.writing import replace_text
from pocketrl.policy import Interface, PocketError, policy
from pocketrl.training.runs.plan import FORMAT_VERSION, Plan, versions

RUNS = Path("runs")
CHECKPOINT_VERSION, FIRST_RELEASED = 3, 2
ROUNDING = 0.01  # of the seconds in results.json
MAX_FIGURE = 1e100  # far above any real one, and far below what overflows a plot
# Every metrics.csv begins with these.
COLUMNS = (
    "steps", "seconds", "train_return", "check_return", "policy_loss", "value_loss", "entropy",
    "epsilon", "pair_gap", "cells", "route_left", "check_wins",
)  # fmt: skip
Row = dict[str, float]


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.settings = self.path / "settings.json"
        self.metrics = self.path / "metrics.csv"
        self.policy = self.path / policy.FILE_NAME
        self.start = self.path / "start.npz"  # the policy that the run started from
        self.checkpoint = self.path / "checkpoint.npz"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self._written = 0  # rows in metrics.csv
        self._columns = list(COLUMNS)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the folder's one writer. The claim ends with the process, however that ends."""
        self.refuse_newer()
        with ExitStack() as stack:
            try:
                stack.enter_context(locket.lock_file(str(self.path / ".lock"), timeout=0))
            except locket.LockError:
                raise PocketError(
                    f"Another run is writing to {self.path}. Wait for it, or stop it."
                ) from None
            yield

    def write_plan(self, plan: Plan, changed: Iterable[str] = (), *, replace: bool = False) -> None:
        """Record the plan, and the names of the settings that were given for it.

        Unless `replace`, this claims the folder: it fails if one is there.
        """
        earlier = self.read_changed() if replace and self.settings.exists() else []
        given = {} if earlier is None else {"changed": sorted({*earlier, *changed})}
        text = json.dumps({**plan.to_dict(), **given, "versions": versions()}, indent=2)
        if replace:
            replace_text(self.settings, text)
            return
        try:
            with self.settings.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise _occupied(self.path) from None

    def read_plan(self) -> Plan:
        if not self.settings.is_file():
            raise PocketError(f"{self.path} is not a run folder: it has no settings.json.")
        data = load_json(self.settings)
        with malformed(f"{self.settings} is damaged"):
            refuse_newer(self.path, data["version"], FORMAT_VERSION)
        try:
            plan = Plan.from_dict(data)
            kinds = {"world": str, "options": dict, "started_from": str | None}
            for name, kind in {**kinds, "steps": int | None, "seeds": int | None}.items():
                if not isinstance(data[name], kind):
                    raise TypeError(f"{name} is {data[name]!r:.60}")
        except WRONG_VALUES as error:
            raise PocketError(f"{self.settings} is damaged: {error!s:.300}") from error
        return plan

    def read_version(self) -> int:
        return int(load_json(self.settings)["version"])

    def read_changed(self) -> list[str] | None:
        """Return the names of the settings that were given. Release 0.1.0 recorded none."""
        with malformed(f"{self.settings} is damaged"):
            names = load_json(self.settings).get("changed")
            return None if names is None else list(map(str, names))

    def refuse_newer(self) -> None:
        """Check each file that has a version, so that none is replaced if one is too new."""
        if self.settings.exists():
            self.read_plan()
        for path, kind, version in (
            (self.checkpoint, "checkpoint", CHECKPOINT_VERSION),
            (self.policy, "policy", policy.FORMAT_VERSION),
        ):
            if path.exists():
                with open_archive(path, kind, version, _unpacked_limit(path)):
                    pass

    def write_checkpoint(self, state: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        header = {"format": "pocketrl checkpoint", "version": CHECKPOINT_VERSION, **state}
        write_archive(self.checkpoint, {**header, "fixed": self._fixed()}, arrays)

    def read_checkpoint(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        most = _unpacked_limit(self.checkpoint)
        header, arrays = read_archive(self.checkpoint, "checkpoint", CHECKPOINT_VERSION, most)
        if header["version"] < FIRST_RELEASED:
            raise PocketError(
                f"{self.checkpoint} is from before the first release, and cannot be resumed. "
                "Start a new run from its policy, with --from."
            )
        now = self._fixed()
        if header["version"] == FIRST_RELEASED:  # resuming gives its default network a name
            now.pop("network", None)
        for name, was in header.get("fixed", {}).items():
            if now.get(name, was) != was:
                raise PocketError(
                    f"{self.settings} was edited: the checkpoint has {name} {was!r:.60}. Put that "
                    "back, or start a new run with --from."
                )
        return header, arrays

    def read_interface(self) -> Interface | None:
        """Return the one that the checkpoint's networks were built for. Version 2 has none."""
        most = _unpacked_limit(self.checkpoint)
        with open_archive(self.checkpoint, "checkpoint", CHECKPOINT_VERSION, most) as (header, _):
            return Interface.from_dict(header["interface"]) if header["version"] > 2 else None

    def total_steps(self) -> int:
        """Return the steps that a run had taken when it last finished, its table included."""
        return int(self.read_results().get("total_steps", 0)) if self.results.exists() else 0

    def _fixed(self) -> dict[str, Any]:
        """Return the recorded settings that a resumed run may not change."""
        data = load_json(self.settings)
        fixed = {"algo": data["algo"], **data["settings"]}
        return {name: value for name, value in fixed.items() if name not in ("steps", "device")}

    def write_metrics(self, rows: Sequence[Row]) -> None:
        """Bring the file up to date with all `rows` so far, unless Excel on Windows holds it."""
        names = (name for row in rows[self._written :] for name in row)
        if (columns := list(dict.fromkeys([*self._columns, *names]))) != self._columns:
            self._columns, self._written = columns, 0  # an algorithm or a world has added one
        mode, fresh = "a" if self._written else "w", rows[self._written :]
        with (
            suppress(PermissionError),
            self.metrics.open(mode, newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._columns)
            if not self._written:
                writer.writeheader()
            writer.writerows(
                {**{k: f"{v:.6g}" for k, v in r.items()}, "steps": r["steps"]} for r in fresh
            )
            self._written = len(rows)

    def read_metrics(self) -> list[Row]:
        """Return the rows, with NaN for every empty cell."""
        lines = read_lines(self.metrics)
        try:
            table = csv.DictReader(lines)
            names = dict.fromkeys([*COLUMNS, *(table.fieldnames or ())])
            rows = [{name: as_figure(row[name] or None) for name in names} for row in table]
            if any(math.isnan(row["steps"]) for row in rows):
                raise ValueError("a row has no steps")
        except (*WRONG_VALUES, csv.Error) as error:
            raise PocketError(
                f"{self.metrics} is damaged ({error!r:.100}). If a spreadsheet saved it, save it "
                "again with commas between cells and points in numbers."
            ) from error
        return rows

    def write_results(self, results: dict[str, Any]) -> None:
        replace_text(self.results, json.dumps(results, indent=2))

    def discard_results(self) -> None:
        """A run that goes on has no result until it ends again."""
        self.results.unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)

    def is_finished(self) -> bool:
        """Whether there are results, and of the run as it now is, not of an earlier budget."""
        plan = self.read_plan()
        if not self.results.exists():
            return False
        results, rows = self.read_results(), self.read_metrics()
        steps, seconds = as_figure(results["steps"]), as_figure(results["seconds"]) + ROUNDING
        is_short = results.get("stopped_by") == "budget" and plan.progress(steps, seconds) < 1
        return not is_short and not (rows and rows[-1]["steps"] > steps)

    def unfinished(self) -> PocketError:
        return PocketError(f"{self.path} has not finished. Continue it with --resume.")

    def read_results(self) -> dict[str, Any]:
        if not self.results.exists():
            raise self.unfinished()
        results = load_json(self.results)
        with malformed(f"{self.results} is damaged"):
            for holder, names in (
                (results, {"steps", "seconds"}),
                (own := results["scores"][0], {"return", *own.keys()} - {"policy"}),
            ):
                for name in names:
                    as_figure(holder[name])
        return results


def as_figure(value: Any) -> float:
    """Return NaN for none, and for one that has diverged."""
    number = math.nan if value is None else float(value)
    return number if abs(number) <= MAX_FIGURE else math.nan


def _unpacked_limit(path: Path) -> int:
    """A checkpoint may be of any size, but it is written unpacked."""
    return max(path.stat().st_size, policy.MAX_BYTES)


def new_folder(out: str | os.PathLike[str] | None, world: str) -> Path:
    """Make `out`, which must be empty, or the first free of runs/WORLD, runs/WORLD-run2, ..."""
    if out is not None:
        path = Path(out)
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise _occupied(path)
        path.mkdir(parents=True, exist_ok=True)
        return path
    for number in itertools.count(1):
        path = RUNS / (_stem(world) + (f"-run{number}" if number > 1 else ""))
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError


def latest_folder(world: str) -> Path:
    """Return the default folder that was last made for a world."""
    pattern = re.compile(re.escape(_stem(world)) + r"(?:-run(\d+))?")
    found = [m for path in RUNS.glob("*") if (m := pattern.fullmatch(path.name))]
    if not found:
        raise PocketError(f"There is no run of {world} in {RUNS}/. Name its folder with --out.")
    return RUNS / max(found, key=lambda match: int(match[1] or 1))[0]


def _stem(world: str) -> str:
    name = Path(world).stem if Path(world).is_file() else world.rpartition(":")[2]
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"


def _occupied(path: Path) -> PocketError:
    return PocketError(
        f"{path} is already in use, and no run overwrites another. Choose another --out, or "
        "continue that run with --resume."
    )
