"""`pocketrl agent`: look at, export and erase what agents have stored on this machine."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pocketrl.cli.shared import Json, Yes

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Inspect on-device agents and sensors."
)

Name = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name, or its store's file.")]

BARS, BAR_WIDTH = 20, 40


@app.command("list")
def list_agents() -> None:
    """List the agents that keep their stores in the default folder."""
    from pocketrl.device.database import agent_names, agents_folder

    typer.echo("\n".join(agent_names()) or f"There are no agents in {agents_folder()}.")


@app.command()
def status(agent: Name, as_json: Json = False) -> None:
    """Show what an agent has done and learned. It may be running."""
    from pocketrl.device.records import read

    with read(agent) as records:
        facts = records.status()
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
        return
    for key, value in facts.items():
        typer.echo(f"{key.replace('_', ' '):21}{_text(value)}")


@app.command()
def plot(
    agent: Name,
    file: Annotated[
        Path | None, typer.Argument(help="A .png, .svg or .pdf. Without it, draw in the terminal.")
    ] = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="By episode, not by day.")] = False,
) -> None:
    """Plot an agent's reward over its life."""
    from pocketrl.base.errors import PocketError
    from pocketrl.device.records import read

    unit = "episode" if episodes else "day"
    with read(agent) as records:
        name = records.agent["name"]
        rows: list[Any] = records.episodes() if episodes else records.days()
    if not rows:
        raise PocketError(f"{name} has no {unit} to plot yet.")
    labels, _, rewards = zip(*rows, strict=True)
    if file is None:
        step = -(-len(rewards) // BARS)
        averaged = f", as the mean of {step} {unit}s on each line" if step > 1 else ""
        typer.echo(f"{name}: total reward of each {unit}{averaged}. Higher is better.")
        typer.echo(_bars(labels, rewards, step))
        return
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise PocketError(f"Cannot tell a format from {file}. End it in .png, .svg or .pdf.")
    try:
        from pocketrl.report.history import history
    except ModuleNotFoundError as error:
        raise PocketError(
            "A picture needs Matplotlib (pip install matplotlib). Leave the file out to draw in "
            "the terminal."
        ) from error
    history(name, unit, labels, rewards).savefig(file, dpi=130)
    typer.echo(f"Wrote {file}")


@app.command()
def export(
    agent: Name,
    file: Annotated[Path, typer.Argument(help="Decisions as .csv or .jsonl, or a policy as .npz.")],
) -> None:
    """Write out an agent's decisions and readings, or what it has learned."""
    from pocketrl.base.errors import PocketError
    from pocketrl.device.records import read
    from pocketrl.report.sheets import write_csv

    kind = file.suffix.lower()
    if kind not in (".csv", ".jsonl", ".npz"):
        raise PocketError(f"Cannot tell a format from {file}. End it in .csv, .jsonl or .npz.")
    with read(agent) as records:
        if file.exists() and file.samefile(records.path):
            raise PocketError(f"{file} is the store itself. Name another file.")
        if kind == ".npz":
            records.policy().save(file)
        else:
            header, rows = records.decisions()
            file.touch(0o600)  # readings are as private as the store
            file.chmod(0o600)
            if kind == ".csv":
                write_csv(file, header, rows)
            else:
                with file.open("w", encoding="utf-8") as out:
                    out.writelines(
                        json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in rows
                    )
    typer.echo(f"Wrote {file}")


@app.command()
def archive(agent: Name) -> None:
    """Move an agent's store aside, so that it starts anew. Nothing is deleted."""
    from pocketrl import device

    typer.echo(f"Its data is now in {device.archive(agent)}")


@app.command()
def erase(agent: Name, yes: Yes = False) -> None:
    """Delete all that an agent has stored and learned, its archives included."""
    from pocketrl.device import database

    path = database.locate(agent, or_archives=True)
    if not yes:
        typer.confirm(f"Delete {path} and its archives for good?", abort=True)
    for file in database.erase(path):
        typer.echo(f"Deleted {file}")


@app.command()
def sensors(as_json: Json = False) -> None:
    """Read each built-in sensor once, to show what this machine has."""
    import time

    from pocketrl.device import SensorError, platforms
    from pocketrl.device.reader import Reader
    from pocketrl.device.sensors import BUILT_IN, UNITS

    found: dict[str, dict[str, Any]] = {}
    if not as_json:
        typer.echo(f"Back end: {platforms.current()}")
    for name, sensor in BUILT_IN.items():
        reader = Reader([sensor])
        try:
            value = reader.state(reader.observe(time.time(), {}))[name]
            found[name], shown = {"value": value}, f"{_text(value)}  ({UNITS[name]})"
        except SensorError as error:
            cause = error.__cause__
            why = str(cause if isinstance(cause, platforms.Absent | platforms.NotYet) else error)
            found[name], shown = {"missing": why}, f"missing: {why}"
        reader.close()
        if not as_json:
            typer.echo(f"{name:15}{shown}")
    if as_json:
        typer.echo(json.dumps(found, indent=2))


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _bars(labels: tuple[Any, ...], rewards: tuple[float, ...], step: int) -> str:
    """Draw a line for the mean of each `step` rewards, under the label of their first."""
    stretches = [rewards[k : k + step] for k in range(0, len(rewards), step)]
    means = [sum(stretch) / len(stretch) for stretch in stretches]
    low = min(0, *means)
    unit = (max(0, *means) - low) / BAR_WIDTH or 1
    lines = []
    for label, mean in zip(labels[::step], means, strict=True):
        bar = " " * round((min(mean, 0) - low) / unit) + "#" * round(abs(mean) / unit)
        lines.append(f"{label!s:>10} {mean:9.4g}  {bar}")
    return "\n".join(lines)
