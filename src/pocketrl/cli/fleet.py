"""`pocketrl fleet`: manage the fleets and tokens in a server's database."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pocketrl.cli.shared import Json, Yes

if TYPE_CHECKING:
    from pocketrl.cloud.fleets import Fleets, Forgetting

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Manage fleets, tokens and policies."
)

Location = Annotated[
    str | None,
    typer.Option(
        "--database",
        envvar="POCKETRL_DATABASE",
        help="An SQLite file or a postgresql:// URL. By default ~/.pocketrl/cloud.db.",
    ),
]
MODE_HELP = "shared: devices upload their readings. federated: only weights and sums of reward."


@contextmanager
def _opened(location: str | None) -> Iterator["Fleets"]:
    from pocketrl.base.errors import needs_extra

    with needs_extra("cloud"):
        from pocketrl.cloud.database import Database
        from pocketrl.cloud.fleets import Fleets

        with closing(Database(location)) as database:
            yield Fleets(database)


@app.command()
def create(
    fleet: str,
    mode: Annotated[str, typer.Option(metavar="shared|federated", help=MODE_HELP)],
    policy: Annotated[Path | None, typer.Option(help="A policy file to start from.")] = None,
    planner: Annotated[
        str, typer.Option(metavar="sweeping|dyna", help="How tables are planned.")
    ] = "sweeping",
    margin: Annotated[
        float, typer.Option(help="The loss that a release may risk, as a share of the reward.")
    ] = 0.02,
    database: Location = None,
) -> None:
    """Make a fleet: devices that share one model."""
    with _opened(database) as fleets:
        fleets.create(fleet, mode, policy=policy, planner=planner, margin=margin)
    typer.echo(f"Made fleet {fleet!r}. Add a device with: pocketrl fleet token FLEET DEVICE")


@app.command()
def token(fleet: str, device: str, database: Location = None) -> None:
    """Print a new token for a device. Any earlier one stops working."""
    with _opened(database) as fleets:
        typer.echo(fleets.token(fleet, device))


@app.command()
def revoke(fleet: str, device: str, database: Location = None) -> None:
    """Make a device's token stop working. Its data stays."""
    with _opened(database) as fleets:
        fleets.revoke(fleet, device)
    typer.echo(f"Revoked the token of {device!r}.")


@app.command()
def viewer(
    name: str,
    revoke: Annotated[bool, typer.Option("--revoke", help="Withdraw it instead.")] = False,
    database: Location = None,
) -> None:
    """Print a token for the status page (as the password) and the metrics."""
    with _opened(database) as fleets:
        if revoke:
            fleets.revoke_viewer(name)
        typer.echo(f"Revoked the token of {name!r}." if revoke else fleets.viewer(name))


@app.command("list")
def list_fleets(
    fleet: Annotated[str | None, typer.Argument(help="List its devices.")] = None,
    as_json: Json = False,
    database: Location = None,
) -> None:
    """List the fleets, or one fleet's devices."""
    with _opened(database) as fleets:
        rows = fleets.summary() if fleet is None else fleets.devices(fleet)
    _show(
        rows, as_json, "seen", "There is no fleet yet." if fleet is None else "It has no devices."
    )


@app.command()
def versions(fleet: str, as_json: Json = False, database: Location = None) -> None:
    """List the saved versions of a fleet's policy."""
    with _opened(database) as fleets:
        rows = fleets.versions(fleet)
    _show(rows, as_json, "saved", "It has learned nothing yet.")


@app.command()
def export(
    fleet: str,
    file: Annotated[Path, typer.Argument(help="The .npz to write.")],
    version: Annotated[int | None, typer.Option(help="By default the one in use.")] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Even if it is untested.")] = False,
    database: Location = None,
) -> None:
    """Write a fleet's policy file."""
    from pocketrl.base.errors import PocketError

    if file.suffix.lower() != ".npz":
        raise PocketError(f"A policy file ends in .npz, unlike {file}. See also: pocketrl export")
    if latest and version is not None:
        raise PocketError("Pass --version or --latest, not both.")
    with _opened(database) as fleets:
        fleets.policy(fleet, version, latest=latest).save(file)
    typer.echo(f"Wrote {file}")


@app.command()
def release(
    fleet: str,
    policy: Annotated[str, typer.Argument(help="A policy file, or a kept version's number.")],
    now: Annotated[bool, typer.Option("--now", help="Give it to all devices untested.")] = False,
    database: Location = None,
) -> None:
    """Try a policy on a few devices, and promote it unless it is worse."""
    with _opened(database) as fleets:
        source = int(policy) if policy.isdecimal() else policy
        number, is_promoted = fleets.release(fleet, source, now=now)
    typer.echo(
        f"Version {number} is promoted. Devices take it at their next sync."
        if is_promoted
        else f"Version {number} is the candidate. Follow it with: pocketrl fleet comparisons FLEET"
    )


@app.command()
def hold(
    fleet: str,
    version: Annotated[int | None, typer.Argument(help="By default the one in use.")] = None,
    off: Annotated[bool, typer.Option("--off", help="Let releases go on instead.")] = False,
    database: Location = None,
) -> None:
    """Keep a fleet's devices at one version. The server goes on learning."""
    with _opened(database) as fleets:
        if off:
            fleets.resume(fleet)
            typer.echo(f"What {fleet!r} learns is released again.")
        else:
            typer.echo(f"Holding {fleet!r} at version {fleets.hold(fleet, version)}.")


@app.command()
def comparisons(fleet: str, as_json: Json = False, database: Location = None) -> None:
    """Show each candidate's gain over the version that it was to replace."""
    with _opened(database) as fleets:
        rows = fleets.comparisons(fleet)
    _show(rows, as_json, "started", "It has had no candidate yet.")
    if rows and not as_json:
        typer.echo("A gain is in reward per episode, or else per step, with its 95% interval.")


@app.command()
def rollback(fleet: str, version: int, yes: Yes = False, database: Location = None) -> None:
    """Go back to an earlier policy, and delete the uploads that came after it."""
    with _opened(database) as fleets:
        fleets.policy(fleet, version)
        _confirm(yes, f"Delete what {fleet!r} has received since version {version}?")
        number = fleets.roll_back(fleet, version)
    typer.echo(f"Version {version} is now version {number}. Devices take it at their next sync.")


@app.command()
def forget(fleet: str, device: str, yes: Yes = False, database: Location = None) -> None:
    """Delete a device, its uploads, and the saved policies that learned from them."""
    with _opened(database) as fleets:
        typer.echo(_cost(fleet, fleets.forgetting(fleet, device)))
        _confirm(yes, f"Delete {device!r} and all that {fleet!r} has learned from it?")
        fleets.forget(fleet, device)
    typer.echo(f"Forgot {device!r}.")


@app.command()
def delete(fleet: str, yes: Yes = False, database: Location = None) -> None:
    """Delete a fleet with all its devices, uploads and policies."""
    with _opened(database) as fleets:
        _confirm(yes, f"Delete {fleet!r} and all that it has learned?")
        fleets.delete(fleet)
    typer.echo(f"Deleted {fleet!r}.")


def _cost(fleet: str, cost: "Forgetting") -> str:
    if not cost.versions:
        return f"No saved version of {fleet!r} has learned from this device."
    start = f"version {cost.back_to}" if cost.back_to else "its start"
    lines = [f"{fleet!r} goes back to {start}. Versions deleted: {len(cost.versions)}."]
    if cost.promoted:
        lines += [f"Devices run version {cost.promoted} until another is promoted."]
    if cost.relearned:
        lines += [f"{cost.relearned:,} steps of other devices are learned again."]
    if cost.lost:
        lines += [f"What it learned from {cost.lost:,} steps of other devices is lost."]
    return "\n".join(lines)


def _confirm(yes: bool, question: str) -> None:
    if not yes:
        typer.confirm(question, abort=True)


def _show(rows: Sequence[dict[str, Any]], as_json: bool, moment: str, if_empty: str) -> None:
    from pocketrl.base.layout import align
    from pocketrl.cloud.wording import ago, gain_text

    if as_json or not rows:
        typer.echo(json.dumps(rows, indent=2) if as_json else if_empty)
        return
    shown: dict[str, Callable[[Any], str]] = {moment: ago, "logs": gain_text, "live": gain_text}
    cells = [[shown.get(k, _cell)(v) for k, v in row.items()] for row in rows]
    typer.echo(align([list(rows[0]), *cells]))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else value or ""
