"""`pocketrl.train`."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocketrl.api.advice import advise
from pocketrl.api.notebook import notebook_progress
from pocketrl.api.planning import Request, plan_anew, plan_resumed
from pocketrl.api.reporting import for_summaries, report_run
from pocketrl.api.summary import report_runs
from pocketrl.base.checks import count, number
from pocketrl.envs.factory import EnvFactory, WorldLike
from pocketrl.envs.watchdog import watching_for_hangs
from pocketrl.evaluation.scores import Comparison, compare
from pocketrl.policy import Policy
from pocketrl.training.runs.folder import Folder, Row, latest_folder, new_folder

if TYPE_CHECKING:
    from pocketrl.training.runs.session import Callback, Session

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
    total_steps: int = 0  # with those of checks and the final table
    advice: str = ""  # what to try next, where the run ended poorly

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
        algo: `ppo`, `sac`, `a2c`, `dqn` or `es`. By default, the best for the world. `distill`
            teaches a pixel policy to act like the feature policy `start_from`, by default the
            shipped one.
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
    factory = EnvFactory(world, options)
    request = Request(
        algo=algo and algo.lower(),
        changes={**(settings or {}), **({} if steps is None else {"steps": steps})},
        minutes=minutes,
        until=until,
        seed=None if seed is None else count("The seed", seed, low=0),
        seeds=None if seeds is None else count("seeds", seeds, MAX_SEEDS),
        start_from=start_from,
    )
    with watching_for_hangs(factory.usage) as limit_to, closing(factory.usage):
        limit_to(None if minutes is None else number("minutes", minutes))
        return _train(factory, request, out, resume, callback, limit_to)


def _train(
    factory: EnvFactory,
    request: Request,
    out: str | os.PathLike[str] | None,
    resume: bool,
    callback: "Callback | None",
    limit_to: Callable[[float | None], None],
) -> Run | list[Run]:
    path = Path(out or latest_folder(factory.name)) if resume else None
    if path:
        plan, factory, start, seeds = plan_resumed(factory, request, path)
    else:
        plan, factory, start, seeds = plan_anew(factory, request)

    from pocketrl.training.runs.session import Session  # the engines load only for a sound request

    runs = []
    for k in range(seeds or 1):
        each = replace(plan, seed=plan.seed + k)
        own = f"seed-{each.seed}" if seeds else ""
        limit_to(plan.minutes)
        with ExitStack() as stack:
            if is_claimed := bool(path and (path / own).is_dir()):  # before a robot is opened
                assert path
                stack.enter_context(Folder(path / own).claimed())
            session = Session(each, factory, start, Folder(path / own) if path else None)
            with closing(session):
                path = path or new_folder(out, factory.name)
                folder = Folder(path / own)
                if not is_claimed:
                    folder.path.mkdir(exist_ok=True)
                    stack.enter_context(folder.claimed())
                folder.write_plan(each, request.changes, replace=resume)
                if start:
                    start.save(folder.start)
                reason = session.run(folder, callback or notebook_progress(factory.name))
            if reason == "interrupt":
                raise Interrupted(path, folder.policy)
            runs.append(_finish(session, folder, factory, reason))
        factory.usage.steps = 0
        del session  # before the next one takes its memory
    if not (seeds and path):
        return runs[0]
    report_runs([run.folder for run in runs], path)
    return runs


def _finish(session: "Session", folder: Folder, factory: EnvFactory, reason: str) -> Run:
    """Score the kept policy against the baselines, and write the results and the report."""
    plan, steps, policy = session.plan, session.trainer.steps, session.best
    assert policy is not None
    factory = factory.with_options(plan.settings.options)
    baselines = (
        factory.rules.baselines if factory.rules and factory.rules.baselines else ("random",)
    )
    allowance = session.validator.steps_left(steps)
    if factory.is_single:  # nothing but the policy drives a robot, and not for long
        baselines = ()
    scores = compare(
        factory, [policy, *baselines], plan.settings.report_episodes, allowance=allowance
    )
    folder.write_results(
        {
            "steps": steps,
            "total_steps": session.total_steps,
            "seconds": round(session.seconds, 2),
            "stopped_by": reason,
            "scores": [score.to_dict() for score in scores],
            "report": for_summaries(factory, scores),
        }
    )
    report_run(folder, factory, scores, policy)
    return Run(
        policy,
        folder.path,
        scores,
        steps,
        session.seconds,
        reason,
        session.rows,
        session.where,
        session.total_steps,
        advise(plan, factory, scores, session.rows, reason),
    )
