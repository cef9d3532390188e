"""Runs a sweep: trains what is not in the output folder yet, and then reports on it all."""

import hashlib
import json
import os
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pocketrl.api.summary import Summary
from pocketrl.cluster import files
from pocketrl.cluster.executor import FIRST_FREE, DewExecutor
from pocketrl.cluster.result_store import ResultStore
from pocketrl.policy import PocketError, Policy
from pocketrl.sweep.inputs import check, gather
from pocketrl.sweep.spec import Point, Spec, read_spec
from pocketrl.sweep.task import train_here
from pocketrl.training.runs.folder import RUNS, Folder

Progress = Callable[[int, int], None]  # runs that are done, and all runs
MAX_LABEL = 80


@dataclass(frozen=True)
class Result:
    """`table` starts with its header. `best` has the winner of each search."""

    folder: Path
    runs: list[Path]
    table: list[list[str]]
    best: list[Point]
    failures: list[str]
    rankings: str = ""  # as text

    def __str__(self) -> str:
        notes = [*(f"Best at its checks: {point}" for point in self.best), *self.failures]
        if not self.runs:
            return "\n".join(notes)
        return "\n".join([self.rankings, "", *notes, f"Report: {self.folder / 'summary.html'}"])


def run(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = lambda done, total: None,
    **cluster: Any,
) -> Result:
    """Run or resume the sweep in a TOML file. The other keywords are `DewExecutor`'s."""
    path = Path(file)
    spec = read_spec(path)
    inputs, folder = {}, Path(out or RUNS / path.stem)
    try:
        for world in dict.fromkeys(point.world for point in spec.points):
            inputs[world] = gather(path.parent, world, spec)
            check(world, inputs[world], spec)
    except PocketError as error:
        raise PocketError(f"{path}: {error}") from None
    for earlier in folder.glob("*/seed-*"):
        Folder(earlier).refuse_newer()
    with Sweep(folder, spec, inputs, cluster, progress) as sweep:
        best = sweep.search() if spec.search else sweep.grid()
        runs = [sweep.path / name for name in sweep.names if name not in sweep.failures]
        failures = [line for _, line in sorted(sweep.failures.items())]
        if not runs:
            return Result(sweep.path, runs, [], best, failures)
        summary = Summary.of(runs)
        summary.write(sweep.path)
    return Result(sweep.path, runs, summary.table(), best, failures, str(summary))


class Sweep(ResultStore):
    """A run's folder is named after all that decides it, so an edited sweep keeps what fits."""

    def __init__(
        self,
        out: Path,
        spec: Spec,
        inputs: dict[str, files.Files],
        cluster: dict[str, Any],
        progress: Progress,
    ) -> None:
        super().__init__(out)
        self.spec, self.inputs, self.cluster, self.progress = spec, inputs, cluster, progress
        self.names: dict[str, int] = {}  # of the runs asked for, with how often
        self.failures: dict[str, str] = {}
        self._running: set[str] = set()
        self._executor: DewExecutor | None = None
        self._digests = {world: files.digests(given) for world, given in inputs.items()}

    def grid(self) -> list[Point]:
        for point in self.spec.points:
            self._start(point)
        while self._running:
            self._take_one()
        return []

    def search(self) -> list[Point]:
        from pocketrl.sweep.search import Study

        assert self.spec.search
        studies = [Study(point, self.spec.search) for point in self.spec.points]
        while True:
            for study in studies:
                while True:
                    for point in study.ask():
                        self._start(point)
                    names = list(self._names_of(study.waiting[0][1])) if study.waiting else []
                    if not names or self._running.intersection(names):
                        break
                    study.tell(self._score(names))
            if not self._running:
                return [max(s.scored, key=lambda each: each[0])[1] for s in studies if s.scored]
            self._take_one()

    def _score(self, names: list[str]) -> float | None:
        """Choosing by the checks leaves the report's episodes unseen."""
        if self.failures.keys() & names:
            return None
        policies = (Policy.load(Folder(self.path / name).policy) for name in names)
        return statistics.fmean(policy.training["check_return"] for policy in policies)

    def _names_of(self, point: Point) -> Iterator[str]:
        facts = json.dumps(
            [point.keywords(), self._digests[point.world]], sort_keys=True, default=str
        )
        world = re.sub(r"[^\w-]+", "-", point.world).strip("-")[-MAX_LABEL:]
        folder = f"{world}-{hashlib.sha256(facts.encode()).hexdigest()[:10]}"
        return (f"{folder}/seed-{seed}" for seed in self.spec.seeds)

    def _start(self, point: Point) -> None:
        for seed, name in zip(self.spec.seeds, self._names_of(point), strict=True):
            self.names[name] = self.names.get(name, 0) + 1
            if self.names[name] == 1 and not (self.path / name).exists():
                self._executor = self._executor or self.enter_context(
                    DewExecutor(policy=FIRST_FREE, training=True, **self.cluster)
                )
                future = self._executor.submit_lazily(
                    partial(self._call, point, seed, name), "", None, 0
                )
                self.expect((name, f"{point} seed={seed}"), future)
                self._running.add(name)
        self._show()

    def _call(self, point: Point, seed: int, name: str) -> Callable[[], Any]:
        keywords = {**point.keywords(), "seed": seed}
        return partial(train_here, keywords, self.inputs[point.world], str(self.path / name))

    def _take_one(self) -> None:
        (name, label), future = self.take()
        self._running.remove(name)
        if error := future.exception():
            cause = error if isinstance(error, PocketError) else repr(error)
            self.failures[name] = f"Failed: {label}: {cause}"
        else:
            self.put(name, future.result())
        self._show()

    def _show(self) -> None:
        done = sum(times for name, times in self.names.items() if name not in self._running)
        self.progress(done, self.spec.runs)
