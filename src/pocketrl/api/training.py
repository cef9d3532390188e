"""`pocketrl.train`."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocketrl.api.reporting import report_run, report_runs
from pocketrl.evaluation.actors import load_policy
from pocketrl.evaluation.scores import Comparison, compare
from pocketrl.evaluation.source import Source, WorldLike
from pocketrl.policy import PocketError, Policy
from pocketrl.training.folder import Folder, Row, latest_folder, new_folder
from pocketrl.training.plan import Plan, as_stored
from pocketrl.training.settings import Settings, build_settings, choose_settings

if TYPE_CHECKING:
    from pocketrl.training.session import Callback

MAX_SEEDS = 1000


@dataclass(frozen=True)
class Run:
    """A finished run. `policy` is the best that was checked; `scores` are on unseen episodes."""

    policy: Policy
    folder: Path
    scores: Comparison
    steps: int
    seconds: float
    stopped_by: str  # "budget", "until", "won" or "callback"
    metrics: list[Row]
    where: str = ""  # what ran on a GPU, as a sentence

    def __repr__(self) -> str:
        return f"<Run in {self.folder}: {self.steps:,} steps, return {self.scores[0]['return']:g}>"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised once the best `policy` and a checkpoint are safe. Resume from `folder`."""

    def __init__(self, folder: Path, policy: Path) -> None:
        super().__init__(f"The best policy so far is {policy}.")
        self.folder, self.policy = folder, policy


def train(
    world: WorldLike,
    algo: str | None = None,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    until: float | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    start_from: Policy | str | os.PathLike[str] | None = None,
    resume: bool = False,
    callback: "Callback | None" = None,
) -> Any:
    """Train a policy, and return its `Run`; with `seeds`, a list of them.

    Args:
        world: A built-in world, a dew scenario file, a Gymnasium id, or a function that makes an
            `Env` or a `VectorEnv`.
        algo: `ppo`, `a2c`, `dqn` or `es`. By default, the best for the world. `distill` teaches
            a pixel policy to act like the feature policy `start_from`, by default the shipped one.
        steps: The budget. By default, the world's own; with `minutes` alone there is none.
        minutes: A budget in time. Such a run cannot be repeated exactly.
        until: Stop once the mean return reaches this.
        seed: Decides the whole run. 0 by default.
        seeds: Train this many runs, with the seeds from `seed` on, and report on them together.
        out: An empty or new folder. By default, a new one under `runs/`.
        settings: Changes to the trainer's settings.
        options: Keywords for the world.
        start_from: A policy, a policy file or `"pretrained"`, to start from its weights.
        resume: Continue the run in `out`, or the latest run of this world. Only the budget and
            the `device` setting may change.
        callback: Called with a `Progress` for each row of metrics. Returning False stops the run.
    """
    source = Source(world, options)
    changes = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    budget = {"minutes": minutes, "until": until}
    if seeds is not None and not 1 <= seeds <= MAX_SEEDS:
        raise PocketError(f"seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
    if resume:
        path: Path | None = Path(out or latest_folder(source.name))
        assert path is not None
        started = sorted(path.glob("seed-*"), key=lambda each: (len(each.name), each.name))
        first = Folder(started[0] if started else path)
        plan = _resumed(first, source, algo, seed, changes, budget)
        source = source.with_options(plan.options)
        plan = replace(plan, settings=_placed(source, plan.algo, plan.settings))
        start = Policy.load(first.start) if plan.started_from else None
        if started or seeds:
            if not started:
                raise PocketError(f"{path} holds a single run. Resume it without --seeds.")
            seeds = seeds or plan.seeds
            plan = replace(plan, seeds=seeds)
    else:
        path, start = None, None
        if algo == "distill":
            start_from = start_from or "pretrained"
            _require_compiled(source)
        if start_from is not None:
            start = (
                start_from if isinstance(start_from, Policy) else load_policy(start_from, source)
            )
            if algo == "distill":
                source = source.with_options(
                    {"obs_type": "grayscale", "frameskip": start.frameskip}
                )
            source = source.suiting(start)
            algo = algo or _trainer_of(start)
        algo, chosen = choose_settings(source, algo, changes)
        chosen = _placed(source, algo, chosen)
        if chosen.device == "gpu":
            from pocketrl.training.gpu.sizing import scaled

            chosen = scaled(source, algo, chosen, changes)
        label = (
            "a Policy" if isinstance(start_from, Policy) else start_from and os.fspath(start_from)
        )
        plan = Plan(
            world=source.name, algo=algo, settings=chosen, options=source.options, seed=seed or 0,
            seeds=seeds, steps=chosen.steps if "steps" in changes or not minutes else None,
            started_from=label or None, **budget,
        )  # fmt: skip

    from pocketrl.training.session import Session  # JAX loads only once the request is sound

    runs = []
    for each in [replace(plan, seed=plan.seed + k) for k in range(seeds or 1)]:
        with closing(Session(each, source, start)) as session:
            path = path or new_folder(out, source.name)
            folder = Folder(path / f"seed-{each.seed}" if seeds else path)
            folder.path.mkdir(exist_ok=True)
            folder.write_plan(each, replace=resume)
            if start:
                start.save(folder.start)
            reason = session.run(folder, callback)
        if reason == "interrupt":
            raise Interrupted(path, folder.policy)
        assert session.best is not None
        scores = _score(each, source, session.best)
        steps = session.learner.steps
        outcome = steps, session.seconds, reason, session.rows, session.where
        runs.append(Run(session.best, folder.path, scores, *outcome))
        folder.write_results(
            {
                "steps": steps, "seconds": round(session.seconds, 2), "stopped_by": reason,
                "scores": [score.to_dict() for score in scores],
            }
        )  # fmt: skip
        report_run(folder, each, scores)
    if seeds and path:
        report_runs([run.folder for run in runs], path)
    return runs if seeds else runs[0]


def _placed(source: Source, algo: str, settings: Settings) -> Settings:
    """Settle `device=auto`, so that a run's folder records where it trained."""
    if settings.device != "auto":
        return settings
    from pocketrl.training.gpu.choosing import faster_device

    return replace(settings, device=faster_device(source, algo, settings))


def _require_compiled(source: Source) -> None:
    if not source.compiled:
        raise PocketError(
            f"Distillation needs a pocketrl world, with features and a picture, and {source.name} "
            "is not one. Use --algo ppo."
        )


def _trainer_of(policy: Policy) -> str | None:
    """Return the algorithm that carries on from a policy. A pupil goes on without its teacher."""
    algo = policy.training.get("algo") or ("dqn" if policy.head == "values" else None)
    return None if algo == "distill" else algo


def _score(plan: Plan, source: Source, policy: Policy) -> Comparison:
    source = source.with_options(plan.settings.options)
    baselines = source.rules.baselines if source.rules and source.rules.baselines else ("random",)
    return compare(source, [policy, *baselines], plan.settings.report_episodes)


def _resumed(
    folder: Folder, source: Source, algo: str | None, seed: int | None,
    changes: Mapping[str, Any], budget: Mapping[str, float | None],
) -> Plan:  # fmt: skip
    """Return a folder's plan with any new budget and device, refusing every other change."""
    plan = folder.read_plan()
    settings = build_settings(plan.algo, {**asdict(plan.settings), **changes})
    old = {"world": plan.world, "algo": plan.algo, "seed": plan.seed, **asdict(plan.settings)}
    new = {"world": source.name, "algo": algo, "seed": seed, **asdict(settings)}
    new.update(steps=None, device=None)
    old.update({f"option {key}": plan.options.get(key) for key in source.options})
    new.update({f"option {key}": as_stored(value) for key, value in source.options.items()})
    for name, value in new.items():
        if value is not None and value != old[name]:
            raise PocketError(
                f"{folder.path} was started with {name} {old[name]!r}, not {value!r}. A resumed "
                "run may change only its budget and device; to change more, start a new one with "
                "--from."
            )
    given: Any = {name: value for name, value in budget.items() if value is not None}
    steps = settings.steps if "steps" in changes else plan.steps
    return replace(plan, settings=settings, steps=steps, **given)
