"""`pocketrl train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from pocketrl.base.layout import typed
from pocketrl.cli import logs
from pocketrl.cli.pipes import outlive_readers
from pocketrl.cli.progress import watching
from pocketrl.cli.shared import Options, WorldOrLog, parse_pairs


def train(
    world: WorldOrLog,
    algo: Annotated[
        str | None,
        typer.Option(help="ppo, sac, a2c, dqn, es or distill. By default, the world's best."),
    ] = None,
    steps: Annotated[
        float | None, typer.Option(metavar="N", help="The budget in steps, such as 2e6.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="A budget in time.")] = None,
    until: Annotated[
        float | None, typer.Option(metavar="RETURN", help="Stop at this mean return.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", help="Decides the whole run. 0 by default.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train this many seeds, and summarise them.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A trainer's setting. Repeatable."),
    ] = None,
    option: Options = None,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="POLICY", help="Start from, or distil, this policy."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, or the latest one.")
    ] = False,
) -> None:
    """Train a policy, compare it with the baselines, and write a report."""
    if logs.names_a_log(world):
        budgets = {"steps": steps, "minutes": minutes, "until": until, "seeds": seeds}
        logs.refuse_for_logs(algo=algo, **budgets, option=option, resume=resume)
        return logs.train_log(world, out, seed or 0, parse_pairs(changes), start_from)

    from pocketrl import api
    from pocketrl.api.training import Interrupted

    outlive_readers()
    try:
        with watching(world) as callback:
            result = api.train(
                world,
                algo,
                steps=steps,  # type: ignore[arg-type]
                minutes=minutes,
                until=until,
                seed=seed,
                seeds=seeds,
                out=out,
                settings=parse_pairs(changes),
                options=parse_pairs(option),
                start_from=start_from,
                resume=resume,
                callback=callback,
            )
    except Interrupted as stop:
        again = typed("pocketrl", "train", world, "--out", str(stop.folder), "--resume")
        typer.echo(f"Stopped. The best policy so far is {stop.policy}", err=True)
        typer.echo(f"Continue with: {again}", err=True)
        raise typer.Exit(130) from None
    typer.echo(_of_seeds(result, until) if isinstance(result, list) else _of_one(result, until))


def _outcome(run: Any, until: float | None) -> str:
    text = f"Trained for {run.steps:,} steps in {run.seconds:.1f} s"
    text += f" ({run.total_steps:,} with checks and the table)."
    if until is not None:
        text += f" It {'reached' if run.stopped_by == 'until' else 'did not reach'} {until:g}."
    return text + " It stopped early, having won." * (run.stopped_by == "won")


def _of_one(run: Any, until: float | None) -> str:
    files = f"Policy: {run.folder / 'policy.npz'}", f"Report: {run.folder / 'report.html'}"
    return "\n".join(
        [f"\n{run.scores}\n", _outcome(run, until), *filter(None, [run.where, run.advice]), *files]
    )


def _of_seeds(runs: list[Any], until: float | None) -> str:
    """Put all seeds in one table: they met the same episodes, and so the same baselines."""
    import numpy as np

    from pocketrl.api.summary import Summary
    from pocketrl.evaluation.intervals import Estimate

    first = runs[0]
    shared = min(len(run.scores[0].episodes["return"]) for run in runs)  # with envs=1, they differ
    own = [
        replace(
            run.scores[0],
            policy=run.folder.name,
            meaning="",
            episodes={name: column[:shared] for name, column in run.scores[0].episodes.items()},
        )
        for run in runs
    ]
    scores = replace(first.scores, scores=(*own, *first.scores.scores[1:]))
    name, label, scale, digits, *_ = scores.shown()[0]
    overall = Estimate.of(np.array([score[name] for score in own])).text(scale, digits)
    return "\n".join(
        [
            f"\n{Summary.of(run.folder for run in runs).verdict()}\n\n{scores.details()}\n",
            *(f"{run.folder.name}: {_outcome(run, until)}" for run in runs),
            *filter(None, [first.where, max(run.advice for run in runs)]),
            f"Over the seeds: {label} {overall}.",
            f"Policies: {first.folder.parent / 'seed-*' / 'policy.npz'}",
            f"Report: {first.folder.parent / 'summary.html'}",
        ]
    )
