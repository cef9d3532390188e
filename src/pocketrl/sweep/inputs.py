"""What travels with a sweep's runs, and the check that they could start from that alone."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pocketrl.base.text import load_toml
from pocketrl.cluster import files
from pocketrl.envs.factory import EnvFactory
from pocketrl.sweep.spec import Range, Spec
from pocketrl.sweep.task import inside
from pocketrl.training.algorithms import choose_settings
from pocketrl.training.runs.plan import Plan
from pocketrl.worlds.catalog import WORLD_FILES


def gather(home: Path, world: str, spec: Spec) -> files.Files:
    """Return what goes with a world's runs: `files`, and its own module, or scenario and jobs."""
    module = world.rpartition(":")[0].partition(".")[0]
    names = [*spec.files, *(n for n in (module, f"{module}.py") if module and (home / n).exists())]
    if Path(world).suffix.lower() in WORLD_FILES:
        names += files.listing(home, world)
        with suppress(LookupError, TypeError, ValueError):  # it names none, or `check` says why
            jobs = load_toml(home / world)[0]["jobs"]["file"]
            names.append(os.path.normpath(Path(world).parent / jobs))
    found = {each for name in names for each in files.listing(home, name)}
    return files.read_files(home, sorted(name for name in found if "__pycache__" not in name))


def check(world: str, given: files.Files, spec: Spec) -> None:
    """Refuse a bad world or setting before anything is trained, seeing what a worker will see."""
    trials: list[dict[str, Any]] = [{}]
    for name, of in spec.search.space.items() if spec.search else ():
        trials += [{name: value} for value in ((of.low, of.high) if isinstance(of, Range) else of)]
    sources: dict[str, EnvFactory] = {}
    with files.scratch_folder(given) as folder, inside(folder):
        for point in (point for point in spec.points if point.world == world):
            for chosen in trials:
                asked = replace(point, choices={**point.choices, **chosen}).keywords()
                source = sources.setdefault(
                    repr(asked["options"]), EnvFactory(world, asked["options"])
                )
                _check_run(source, asked)


def _check_run(source: EnvFactory, asked: dict[str, Any]) -> None:
    steps = {"steps": asked["steps"]} if "steps" in asked else {}
    algo, settings = choose_settings(source, asked["algo"], {**asked["settings"], **steps})
    budget = {name: asked[name] for name in ("minutes", "until") if name in asked}
    Plan(world=source.name, algo=algo, settings=settings, **budget)
