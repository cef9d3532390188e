"""Summarises runs over their training seeds."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.evaluation.intervals import Estimate
from pocketrl.training.runs.folder import Folder
from pocketrl.training.runs.plan import Plan

CURVE_POINTS = 60


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    world: str
    folders: list[Folder]

    def summary(self) -> dict[str, Estimate]:
        """Return each final figure's mean over seeds, with its interval."""
        results = [folder.read_results() for folder in self.folders]
        finals = [{**r["scores"][0], "steps": r["steps"], "seconds": r["seconds"]} for r in results]
        names = [name for name in finals[0] if name not in ("policy", "return_margin", "capped")]
        return {k: Estimate.of(np.array([each.get(k) for each in finals], float)) for k in names}

    def curve(self) -> dict[str, np.ndarray]:
        """Return the checked return by step. A run that has stopped keeps its last value."""
        checks = [
            np.array([(r["steps"], r["check_return"]) for r in folder.read_metrics()]).reshape(
                -1, 2
            )
            for folder in self.folders
        ]
        checks = [rows[~np.isnan(rows[:, 1])].T for rows in checks]
        checks = [each for each in checks if each.size]
        if not checks:
            return {"steps": np.zeros(0), "mean": np.zeros(0), "margin": np.zeros(0)}
        first, last = max(each[0, 0] for each in checks), max(each[0, -1] for each in checks)
        steps = np.unique(np.linspace(first, last, CURVE_POINTS).round())
        values = np.array([np.interp(steps, *each) for each in checks])
        mean, margin = np.array([Estimate.of(column) for column in values.T]).T
        return {"steps": steps, "mean": mean, "margin": margin}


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
    """Group runs by plan, and label each group by what sets it apart on its world."""
    plans: list[Plan] = []
    members: list[dict[int, Folder]] = []
    for folder in folders:
        plan = folder.read_plan()
        if (common := replace(plan, seed=0, seeds=None)) not in plans:
            plans.append(common)
            members.append({})
        # A repeat of one seed is no new evidence, and would make the interval too narrow.
        members[plans.index(common)].setdefault(plan.seed, folder)
    groups = []
    for plan, runs in zip(plans, members, strict=True):
        rivals = [_choices(p) for p in plans if (p.world, p.algo) == (plan.world, plan.algo)]
        apart = [
            f"{name}={value}"
            for name, value in _choices(plan).items()
            if any(rival.get(name) != value for rival in rivals)
        ]
        groups.append(Group(" ".join([plan.algo, *apart]), plan.world, list(runs.values())))
    return groups


def _choices(plan: Plan) -> dict[str, Any]:
    budget = {"minutes": plan.minutes, "until": plan.until, "from": plan.started_from}
    return {**asdict(plan.settings), **plan.options, **budget}
