"""`pocketrl dew serve` and `pocketrl dew tables`: the dew paper's server and its experiments."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def serve(
    folder: Annotated[
        Path, typer.Argument(help="The only folder that is read: the one that holds sim_input/.")
    ] = Path(),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 3000,
    seed: Annotated[int | None, typer.Option(min=0, help="Make generated jobs repeatable.")] = None,
) -> None:
    """Stand in for the paper's Java simulator, for its Gym clients on this machine."""
    from pocketrl.worlds.dew.server import Server

    with Server(folder, port, seed, lambda line: typer.echo(line, err=True)) as server:
        typer.echo(f"Serving {server.folder} on 127.0.0.1:{server.port}. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def tables(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="The folder that holds the paper's sim_input/. Without it, its two job files are "
            "left out."
        ),
    ] = None,
    policy: Annotated[str, typer.Option(help="One trained with objective=gips.")] = "pretrained",
    sets: Annotated[int, typer.Option(min=1, max=100_000, help="Job sets of each size.")] = 1000,
    out: Annotated[
        Path, typer.Option(help="A folder for tables.html, and for results to carry on from.")
    ] = Path("dew-tables"),
) -> None:
    """Redo the paper's Tables 1 to 3, with its published figures beside ours."""
    from pocketrl.api.dew_tables import make_tables
    from pocketrl.base.layout import align, glossary

    terms: dict[str, str] = {}
    for section in make_tables(folder, policy, sets, out, lambda line: typer.echo(line, err=True)):
        table = align([list(map(str, row)) for row in section.table])
        typer.echo("\n".join([section.title, section.verdict, table, *section.notes, ""]))
        terms.update(section.terms)
    typer.echo(glossary(list(terms.items())))
    typer.echo(f"Wrote {out / 'tables.html'}")
