"""Groups runs that differ only in their seed, and sets apart those that were scored differently."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.evaluation.intervals import Estimate
from pocketrl.training.runs.folder import Folder, Row
from pocketrl.training.runs.outcome import Figure, Outcome

CURVE_POINTS = 60


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed. `apart` has what sets them apart from other groups."""

    runs: list[Outcome]
    apart: dict[str, str]
    scored_with: str  # groups of a world may be ranked together only if this is the same

    @property
    def world(self) -> str:
        return self.runs[0].plan.world

    @property
    def label(self) -> str:
        return " ".join([self.runs[0].plan.algo, *(f"{k}={v}" for k, v in self.apart.items())])

    def values(self, name: str) -> np.ndarray:
        return np.array([run.figures.get(name) for run in self.runs], float)

    def summary(self) -> dict[str, Estimate]:
        """Return each final figure's mean over seeds, with its interval."""
        names = [name for name in self.runs[0].figures if name not in ("return_margin", "capped")]
        return {name: Estimate.of(self.values(name)) for name in names}

    @cached_property
    def _metrics(self) -> list[list[Row]]:
        return [run.folder.read_metrics() for run in self.runs]

    @cached_property
    def checked(self) -> Figure:
        """The lead figure, if the checks of every run recorded it, and otherwise the return."""
        lead = self.runs[0].lead
        has_it = all(checks(rows, lead.name).size for rows in self._metrics)
        return lead if has_it else Figure()

    def curve(self) -> dict[str, np.ndarray]:
        """Return `checked` by step, as a return. A run that has stopped keeps its last value."""
        found = (checks(rows, self.checked.name) for rows in self._metrics)
        runs = [each for each in found if each.size]
        if not runs:
            return {"steps": np.zeros(0), "mean": np.zeros(0), "margin": np.zeros(0)}
        first, last = max(each[0, 0] for each in runs), max(each[0, -1] for each in runs)
        steps = np.unique(np.linspace(first, last, CURVE_POINTS).round())
        values = np.array([np.interp(steps, *each) for each in runs]) / self.checked.per_return
        mean, margin = np.array([Estimate.of(column) for column in values.T]).T
        return {"steps": steps, "mean": mean, "margin": margin}


def checks(rows: Sequence[Row], name: str) -> np.ndarray:
    """Return the steps of a run's checks and a figure at each, as two rows."""
    return column(rows, f"check_{name}")


def column(rows: Sequence[Row], name: str) -> np.ndarray:
    """Return the steps at which a metric was logged and its values, as two rows."""
    pairs = np.array([(row["steps"], row.get(name, np.nan)) for row in rows]).reshape(-1, 2)
    return pairs[~np.isnan(pairs[:, 1])].T


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> list[Folder]:
    """Return the run folders at or below `paths`, each once."""
    found: dict[Path, Folder] = {}
    for path in map(Path, paths):
        inside = sorted(file.parent for file in path.rglob("settings.json"))
        if not inside:
            raise PocketError(f"{path} holds no run: there is no settings.json in it or below it.")
        found.update({each.resolve(): Folder(each) for each in inside})
    return list(found.values())


def group_runs(folders: list[Folder]) -> list[Group]:
    """Group finished runs, and label each group by what sets it apart on its world."""
    scorings: list[Outcome] = []  # the first run that was scored in each way
    keys: list[object] = []
    members: list[tuple[Outcome, dict[int, Outcome]]] = []
    for run in map(Outcome.read, folders):
        if not (scoring := next((each for each in scorings if run.is_scored_like(each)), None)):
            scorings.append(scoring := run)
        if (key := (id(scoring), replace(run.plan, seed=0, seeds=None))) not in keys:
            keys.append(key)
            members.append((scoring, {}))
        # A repeat of one seed is no new evidence, and would make the interval too narrow.
        members[keys.index(key)][1].setdefault(run.plan.seed, run)
    groups = []
    for world in dict.fromkeys(each.plan.world for each in scorings):
        own = [
            (scoring, [*runs.values()]) for scoring, runs in members if scoring.plan.world == world
        ]
        labels = _differences([runs[0] for _, runs in own])
        for (scoring, runs), apart in zip(own, labels, strict=True):
            groups.append(Group(runs, apart, _scored_with(scoring, scorings)))
    return groups


def differing(choices: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the names whose values are not all the same."""
    names = dict.fromkeys(name for each in choices for name in each)
    return [k for k in names if any(each.get(k) != choices[0].get(k) for each in choices)]


def _differences(runs: list[Outcome]) -> list[dict[str, str]]:
    """Name what was given for each run, and not the many defaults that follow from that."""
    choices = [run.choices() for run in runs]
    unlike, labels = differing(choices), {}
    for algo in {run.plan.algo for run in runs}:
        own = [k for k, run in enumerate(runs) if run.plan.algo == algo]
        given = {"minutes", "until", "from"}
        given.update(*(runs[k].changed or () for k in own), *(runs[k].plan.options for k in own))
        told_apart = {repr([choices[k].get(name) for name in given]) for k in own}
        if len(told_apart) < len(own) or any(runs[k].changed is None for k in own):
            given.update(differing([choices[k] for k in own]))
        for k in own:
            shown = (n for n in unlike if n in given and choices[k].get(n) is not None)
            labels[k] = {name: choices[k][name] for name in shown}
    texts = [{k: short(value) for k, value in labels[n].items()} for n in range(len(runs))]
    if len(set(map(repr, texts))) < len(set(map(repr, labels.values()))):  # rounding hid one
        return [{k: str(value) for k, value in labels[n].items()} for n in range(len(runs))]
    return texts


def _scored_with(scoring: Outcome, scorings: list[Outcome]) -> str:
    alike = [
        each
        for each in scorings
        if (each.plan.world, each.scoring) == (scoring.plan.world, scoring.scoring)
    ]
    words = [f"{name}={value}" for name, value in scoring.scoring.items()]
    if len(alike) > 1:
        words.append(f"the world as {scoring.folder.path} met it")
    return ", ".join(words)


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={short(value)}" for name, value in values.items())


def short(value: object) -> str:
    """Return a setting as `--set` takes it, with no more than four digits."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}={short(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ",".join(map(short, value)) or "[]"
    if isinstance(value, float) and len(repr(value)) > 8:
        return repr(float(f"{value:.4g}"))
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)
