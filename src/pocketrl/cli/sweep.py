"""`pocketrl sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from pocketrl.cli.cluster import Cluster, Cores, Listen, Tls, Tries, Wait, invite, needs_dask
from pocketrl.cli.progress import counting
from pocketrl.cluster.defaults import TRIES, WAIT


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sweep's TOML file.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/ and the file's name.")
    ] = None,
    cluster: Cluster = None,
    listen: Listen = None,
    tls: Tls = None,
    cores: Cores = None,
    wait: Wait = WAIT,
    tries: Tries = TRIES,
) -> None:
    """Train a grid or a search of runs on many cores. Repeat the command to resume."""
    with needs_dask():
        from pocketrl.sweep import run

    with counting("runs") as tally:
        invite(tally, listen, tls)
        result = run(
            file,
            out,
            progress=tally.show,
            cluster=cluster,
            listen=listen,
            tls=tls,
            cores=cores,
            wait=wait,
            tries=tries,
        )
    typer.echo(result)
    raise typer.Exit(bool(result.failures))
