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
    """Compare runs over their training seeds, as HTML, SVG and CSV."""
    from pocketrl.api import report_runs
    from pocketrl.base.layout import align

    out = out or (runs[0] if len(runs) == 1 else Path("report"))
    typer.echo(align(report_runs(runs, out)))
    typer.echo("Means ± 95% intervals over training seeds.")
    typer.echo(f"Wrote summary.html, summary.csv, curves.svg and curves.csv in {out}")
