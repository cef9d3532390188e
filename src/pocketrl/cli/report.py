"""`pocketrl report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders that hold them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default, the one folder given, or else ./report."),
    ] = None,
) -> None:
    """Rank runs over their training seeds, as HTML, SVG and CSV."""
    from pocketrl.api.summary import Summary

    out = out or (runs[0] if len(runs) == 1 else Path("report"))
    summary = Summary.of(runs)
    summary.write(out)
    typer.echo(summary)
    typer.echo(f"\nWrote summary.html, summary.csv, curves.svg and curves.csv in {out}\n")
    typer.echo("\n".join(f"{purpose}\n  {command}" for purpose, command in summary.commands()))
