"""`pocketrl eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pocketrl.cli import logs
from pocketrl.cli.shared import Options, WorldOrLog, parse_pairs

if TYPE_CHECKING:
    from pocketrl.api import Comparison

JOBS_HEADER = b"job_id,device,arrival_ms,start_ms,"


def evaluate(
    world: WorldOrLog,
    policies: Annotated[
        list[str],
        typer.Argument(
            metavar="POLICY...",
            help="A policy file, a run folder, my_module:function, pretrained, or a baseline: "
            "random, constant, perturb, or the world's own, such as dew's greedy and planned. A "
            "wrong name lists them.",
        ),
    ],
    episodes: Annotated[int, typer.Option(help="Episodes for each policy.")] = 100,
    seed: Annotated[int, typer.Option(help="The seed of the first episode.")] = 0,
    option: Options = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="envs=1", help="Open one copy only, as a robot needs."),
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Cap each episode here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the means, as JSON.")] = False,
    jobs: Annotated[
        Path | None, typer.Option(help="For dew: write each job of the first episode to this CSV.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=VALUES]",
            help="Score across the range of one of the world's constants, or across any option's "
            "VALUES: LOW:HIGH, LOW:HIGH:COUNT or A,B,C. Repeat it to vary each in turn.",
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            help="Draw the scores in this .png, .svg or .pdf file, or write an .html page."
        ),
    ] = None,
) -> None:
    """Score policies on the same episodes, or estimate them from a log, with 95% intervals."""
    if logs.names_a_log(world):
        unused = {"episodes": episodes != 100, "option": option, "set": changes}
        logs.refuse_for_logs(**unused, max_steps=max_steps, jobs=jobs, vary=vary, plot=plot)
        return logs.evaluate_log(world, policies, seed, as_json)

    from pocketrl import PocketError, api
    from pocketrl.api.score_pages import require_format, write_scores
    from pocketrl.envs.factory import EnvFactory

    if jobs and vary:
        raise PocketError("--jobs writes one episode, so it cannot go with --vary.")
    if jobs:
        _refuse_other_table(jobs)
    if plot:
        require_format(plot)
    keywords: dict[str, Any] = {
        "episodes": episodes,
        "seed": seed,
        "options": parse_pairs(option),
        "max_steps": max_steps,
        "settings": parse_pairs(changes),
    }
    scores: api.Comparison | api.Variation
    if vary:
        scores = api.evaluate_across(world, policies, dict(map(_varied, vary)), **keywords)
        means = scores.to_list()
    else:
        scores = api.evaluate(world, policies, **keywords)
        means = [score.to_dict() for score in scores]
    typer.echo(json.dumps(means, indent=2) if as_json else scores)
    if plot:
        write_scores(scores, plot, EnvFactory(world, keywords["options"]), is_single=bool(changes))
        typer.echo(f"Wrote {plot}", err=as_json)
    if jobs and isinstance(scores, api.Comparison):
        _write_jobs(jobs, scores)


def _varied(text: str) -> tuple[str, object]:
    """Read NAME or NAME=VALUES. A range stays text, since TOML would take 10:20:30 for a time."""
    name, _, values = text.partition("=")
    ((name, parsed),) = parse_pairs([f"{name}={values}"]).items()
    return name, values if ":" in values else parsed if values else None


def _write_jobs(path: Path, scores: "Comparison") -> None:
    from pocketrl import PocketError
    from pocketrl.report.sheets import write_csv

    tables = [(score.policy, (score.trace or {}).get("jobs")) for score in scores]
    if not (first := tables[0][1]):
        raise PocketError(f"--jobs is for dew worlds, and {scores.world} is not one.")
    several = len(tables) > 1  # then a last column says whose job it is
    rows = (
        [*row, *[name] * several]
        for name, table in tables
        for row in zip(*(column.tolist() for column in (table or {}).values()), strict=True)
    )
    write_csv(path, [*first, *["policy"] * several], rows)


def _refuse_other_table(path: Path) -> None:
    """The option is easily taken for an input, and the user's own jobs must not be replaced."""
    from pocketrl import PocketError

    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(JOBS_HEADER)) not in (b"", JOBS_HEADER):
                raise PocketError(
                    f"--jobs writes a table, and would replace {path}. Name a new file. Jobs to "
                    f'play go in the scenario, under [jobs]: file = "{path.name}"'
                )
