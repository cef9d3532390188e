"""`pocketrl eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pocketrl.cli.shared import Options, World, parse_pairs

JOBS_HEADER = b"job_id,device,arrival_ms,start_ms,"


def evaluate(
    world: World,
    policies: Annotated[
        list[str],
        typer.Argument(
            metavar="POLICY...",
            help="A policy file, a run folder, my_module:function, pretrained, or a baseline: "
            "random, constant, perturb, and for dew rr, w-rr, w-rand, bpa, e-seas, greedy, "
            "planned.",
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
) -> None:
    """Score policies on the same episodes, with 95% intervals."""
    from pocketrl import PocketError, api
    from pocketrl.report.sheets import write_csv

    if jobs:
        _refuse_other_table(jobs)
    scores = api.evaluate(
        world,
        policies,
        episodes=episodes,
        seed=seed,
        options=parse_pairs(option),
        max_steps=max_steps,
        settings=parse_pairs(changes),
    )
    typer.echo(json.dumps([score.to_dict() for score in scores], indent=2) if as_json else scores)
    if jobs:
        tables = [(score.policy, (score.trace or {}).get("jobs")) for score in scores]
        if not (first := tables[0][1]):
            raise PocketError(f"--jobs is for dew worlds, and {world} is not one.")
        several = len(tables) > 1  # then a last column says whose job it is
        rows = (
            [*row, *[name] * several]
            for name, table in tables
            for row in zip(*(column.tolist() for column in (table or {}).values()), strict=True)
        )
        write_csv(jobs, [*first, *["policy"] * several], rows)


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
