"""Runs a sweep: trains what is not in the output folder yet, and then reports on it all."""

import hashlib
import json
import os
import re
import statistics
import tomllib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pocketrl.api import report_runs
from pocketrl.cluster import files
from pocketrl.cluster.batch import take
from pocketrl.cluster.executor import FIRST_FREE, DewExecutor, NoWorkers
from pocketrl.evaluation.source import SCENARIO_SUFFIXES, Source
from pocketrl.policy import PocketError, Policy
from pocketrl.sweep.spec import Point, Range, Spec, read_spec
from pocketrl.sweep.task import inside, train_here
from pocketrl.training.folder import RUNS, Folder
from pocketrl.training.plan import Plan
from pocketrl.training.settings import choose_settings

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

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table]
        lines += ["", *(f"Best at its checks: {point}" for point in self.best), *self.failures]
        return "\n".join(lines + [f"Report: {self.folder / 'summary.html'}"] * bool(self.runs))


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
    try:
        inputs = {point.world: _inputs(path.parent, point.world, spec) for point in spec.points}
        _check(spec, inputs)
    except PocketError as error:
        raise PocketError(f"{path}: {error}") from None
    with Sweep(Path(out or RUNS / path.stem), spec, inputs, cluster, progress) as sweep:
        best = sweep.search() if spec.search else sweep.grid()
        runs = [sweep.path / name for name in sweep.names if name not in sweep.failures]
        table = report_runs(runs, sweep.path) if runs else []
    return Result(
        sweep.path, runs, table, best, [line for _, line in sorted(sweep.failures.items())]
    )


class Sweep(files.Shelf):
    """A run's folder is named after all that decides it, so an edited sweep keeps what fits."""

    def __init__(
        self, out: Path, spec: Spec, inputs: dict[str, files.Files], cluster: dict[str, Any],
        progress: Progress,
    ) -> None:  # fmt: skip
        super().__init__(out)
        self.spec, self.inputs, self.cluster, self.progress = spec, inputs, cluster, progress
        self.names: dict[str, int] = {}  # of the runs asked for, with how often
        self.failures: dict[str, str] = {}
        self._running: set[str] = set()
        self._back: SimpleQueue[tuple[str, str, Future[Any]]] = SimpleQueue()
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
                future = self._executor.submit_lazily(partial(self._call, point, seed), "", None, 0)
                future.add_done_callback(partial(self._hand_in, name, f"{point} seed={seed}"))
                self._running.add(name)
        self._show()

    def _call(self, point: Point, seed: int) -> Callable[[], Any]:
        return partial(train_here, {**point.keywords(), "seed": seed}, self.inputs[point.world])

    def _hand_in(self, name: str, label: str, future: Future[Any]) -> None:
        self._back.put((name, label, future))

    def _take_one(self) -> None:
        name, label, future = take(self._back)
        self._running.remove(name)
        if isinstance(error := future.exception(), NoWorkers):
            raise PocketError(f"{error} Finished runs are kept: repeat the command.") from error
        if error:
            cause = error if isinstance(error, PocketError) else repr(error)
            self.failures[name] = f"Failed: {label}: {cause}"
        else:
            self.put(name, future.result())
        self._show()

    def _show(self) -> None:
        done = sum(times for name, times in self.names.items() if name not in self._running)
        self.progress(done, self.spec.runs)


def _inputs(home: Path, world: str, spec: Spec) -> files.Files:
    """Return what goes with a world's runs: `files`, and its own module, or scenario and jobs."""
    module = world.rpartition(":")[0].partition(".")[0]
    names = [*spec.files, *(n for n in (module, f"{module}.py") if module and (home / n).exists())]
    if Path(world).suffix.lower() in SCENARIO_SUFFIXES:
        names += files.listing(home, world)
        try:
            jobs = tomllib.loads((home / world).read_text("utf-8-sig"))["jobs"]["file"]
            names.append(os.path.normpath(Path(world).parent / jobs))
        except (
            LookupError,
            TypeError,
            ValueError,
        ):  # it names none, or `_check` says what is wrong
            pass
    found = {each for name in names for each in files.listing(home, name)}
    return files.read_files(home, sorted(name for name in found if "__pycache__" not in name))


def _check(spec: Spec, inputs: dict[str, files.Files]) -> None:
    """Refuse a bad world or setting before anything is trained, seeing what a worker will see."""
    trials: list[dict[str, Any]] = [{}]
    for name, of in spec.search.space.items() if spec.search else ():
        trials += [{name: value} for value in ((of.low, of.high) if isinstance(of, Range) else of)]
    for world, given in inputs.items():
        sources: dict[str, Source] = {}
        with files.scratch_folder(given) as folder, inside(folder):
            for point in (point for point in spec.points if point.world == world):
                for chosen in trials:
                    asked = replace(point, choices={**point.choices, **chosen}).keywords()
                    source = sources.setdefault(
                        repr(asked["options"]), Source(world, asked["options"])
                    )
                    _check_run(source, asked)


def _check_run(source: Source, asked: dict[str, Any]) -> None:
    steps = {"steps": asked["steps"]} if "steps" in asked else {}
    algo, settings = choose_settings(source, asked["algo"], {**asked["settings"], **steps})
    budget = {name: asked[name] for name in ("minutes", "until") if name in asked}
    for name, value in budget.items():
        if type(value) not in (int, float):
            raise PocketError(f"{name} must be a number, not {value!r}.")
    Plan(world=source.name, algo=algo, settings=settings, **budget)
