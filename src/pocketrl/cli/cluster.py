"""`pocketrl dew run`, `worker`, `scheduler` and `certs`."""

import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from pocketrl.cli.progress import Tally, counting
from pocketrl.cluster.defaults import HOT, RESERVE, SILENCE, TRIES, WAIT

FAILURES_SHOWN = 10

Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the Dask scheduler at HOST:PORT.")
]
Listen = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Be the scheduler that workers join, as 0.0.0.0:8786."),
]
Tls = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="POCKETRL_TLS", help="From `pocketrl dew certs`."),
]
Cores = Annotated[
    int | None, typer.Option(metavar="N", help="How many of this machine's cores do work.")
]
Wait = Annotated[
    float, typer.Option(metavar="SECONDS", help="Give up after this long with no worker.")
]
Tries = Annotated[
    int, typer.Option(metavar="N", help="Fail a job once this many workers were lost under it.")
]


def needs_dask() -> AbstractContextManager[None]:
    from pocketrl.base.errors import needs_extra

    return needs_extra("cluster")


def run(
    table: Annotated[Path, typer.Argument(metavar="JOBS.csv", help="A header, and a job a row.")],
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="{column} is a cell, {#} the job's number."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets a folder for each job.")],
    send: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also ship this file or folder. Repeatable."),
    ] = None,
    cost: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Each job's size, in any unit.")
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(metavar="AIM", help="makespan, the default, or turnaround, as with --policy."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option("--policy", metavar="POLICY", help="A policy file, or a heuristic."),
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Save the run for the simulator.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.001, help="Stop a job after this long.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run again the jobs that failed before.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Do not echo what jobs print.")] = False,
    cluster: Cluster = None,
    listen: Listen = None,
    tls: Tls = None,
    cores: Cores = None,
    wait: Wait = WAIT,
    tries: Tries = TRIES,
    silence: Annotated[
        float, typer.Option(metavar="SECONDS", help="A worker is lost after this long unheard.")
    ] = SILENCE,
) -> None:
    """Run a command once for each row of a table. Repeat the command to resume."""
    with needs_dask():
        from pocketrl.cluster import DewExecutor
        from pocketrl.cluster.batch import Batch
        from pocketrl.cluster.recording import check_target
        from pocketrl.cluster.table import read_commands
    from pocketrl.report.sheets import write_csv

    if scenario:
        check_target(scenario)
    objective = objective or ("turnaround" if policy else "makespan")
    commands = read_commands(table, command, send or [], cost, out)
    with Batch(out, commands, retry_failed) as batch:
        if earlier := len(batch.results):
            typer.echo(f"{earlier:,} of {len(commands):,} jobs were done before.", err=True)
        try:
            if batch.pending:
                executor = DewExecutor(
                    cluster,
                    listen=listen,
                    tls=tls,
                    cores=cores,
                    policy=policy or "pretrained",
                    objective=objective,
                    wait=wait,
                    tries=tries,
                    silence=silence,
                )
                with executor, counting("jobs") as tally:
                    invite(tally, listen, tls)
                    tally.show(earlier, len(commands))
                    for finished in batch.run(executor, timeout):
                        if not quiet:
                            tally.echo(finished.stdout, finished.stderr)
                        tally.show(len(batch.results), len(commands))
                if scenario:
                    placed_by = "greedy" if objective == "makespan" else policy or "pretrained"
                    _close_the_loop(executor, scenario, placed_by)
            elif scenario:
                typer.echo("No job was left to run, so no scenario is saved.", err=True)
        finally:
            write_csv(out / "results.csv", *batch.table())
    failures = batch.failures()
    for line in failures[:FAILURES_SHOWN]:
        typer.echo(line, err=True)
    done = len(commands) - len(failures)
    typer.echo(f"{done:,} succeeded, {len(failures):,} failed: {out / 'results.csv'}", err=True)
    raise typer.Exit(bool(failures))


def _close_the_loop(executor: Any, scenario: Path, policy: str) -> None:
    from pocketrl.api import evaluate

    measured = executor.save_scenario(scenario)
    simulated = "greedy" if policy.lower() == "first-free" else policy
    predicted = evaluate(scenario, simulated, episodes=1)[0]["mean_turnaround_s"]
    typer.echo(
        f"Saved {scenario}. Mean turnaround: {measured:.3g} s measured, {predicted:.3g} s "
        f"simulated ({predicted / measured - 1:+.0%}).",
        err=True,
    )


def worker(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The scheduler's HOST:PORT.")],
    tls: Tls = None,
    cores: Cores = None,
    name: Annotated[str | None, typer.Option(help="By default, the host's name.")] = None,
    reserve: Annotated[
        float, typer.Option(metavar="PERCENT", min=0, max=100, help="Rest below this charge.")
    ] = RESERVE,
    hot: Annotated[
        float, typer.Option(metavar="CELSIUS", help="Rest while the battery is this warm.")
    ] = HOT,
) -> None:
    """Work for a cluster, and join it again whenever the link returns."""
    try:
        from pocketrl.cluster.gauges import Gauges
        from pocketrl.cluster.worker import serve
    except ModuleNotFoundError as error:
        from pocketrl.device.platforms import current

        # pip cannot build psutil on Android.
        first = "pkg install python-psutil && " if current() == "termux" else ""
        sys.exit(
            f"Error: A worker needs {error.name}, which is not installed. In pocketrl's folder, "
            f'run: {first}pip install "./packaging/device[cluster]"'
        )

    serve(address, tls, cores, Gauges(name, reserve, hot), lambda line: typer.echo(line, err=True))


def scheduler(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="Where to listen, as 0.0.0.0:8786.")
    ] = "127.0.0.1",
    tls: Tls = None,
) -> None:
    """Keep a Dask scheduler running, for workers to join and --cluster to use."""
    with needs_dask():
        from pocketrl.cluster.network import keep_scheduler

    with suppress(KeyboardInterrupt):
        keep_scheduler(address, tls, lambda where: typer.echo(f"Listening at {where}", err=True))


def certs(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Make the certificates that a cluster's members know each other by."""
    with needs_dask():
        from pocketrl.cluster.certificates import make_certificates

    make_certificates(folder)
    typer.echo(
        f"Copy {folder} to each device, and pass it as --tls. Keep it secret: whoever holds it "
        "can run programs on all of them."
    )


def invite(tally: Tally, listen: str | None, tls: Path | None) -> None:
    """Say how devices join, since nothing else happens until one does."""
    from pocketrl.cluster.network import endpoint

    if listen:
        where = endpoint(listen, tls)
        host = "THIS_MACHINE" if where.everywhere else where.host
        address = where._replace(host=host).address.partition("://")[2]
        certificates = f" --tls {tls}" if tls else ""
        line = f"Devices join with: pocketrl dew worker {address}{certificates}\n"
        tally.echo(b"", line.encode())
