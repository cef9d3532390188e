"""The `pocketrl` command. Each command imports what it needs, so `--help` stays instant."""

import gc
import io
import re
import sys
import warnings
from importlib.util import find_spec
from typing import Annotated

import typer

import pocketrl
from pocketrl.cli import (
    agent,
    dew,
    export,
    fleet,
    play,
    report,
    scoring,
    serve,
    sweep,
    train,
    worlds,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(worlds.worlds)
app.command()(train.train)
app.command("eval")(scoring.evaluate)
app.command()(report.report)
app.command()(play.play)
app.command()(export.export)
app.command()(serve.serve)
app.command()(sweep.sweep)
app.add_typer(agent.app, name="agent")
app.add_typer(dew.app, name="dew")
app.add_typer(fleet.app, name="fleet")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pocketrl {pocketrl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Reinforcement learning for small devices. Start with: pocketrl train dew-120"""


def _note(message: Warning | str, *where: object, **more: object) -> str:
    """Word a warning for a user, without Gymnasium's colours."""
    return "Note: " + re.sub(r"\x1b\[\d+m(WARN: )?", "", str(message)) + "\n"


def main() -> None:
    """Run a command. A fault in the user's input ends in one line, never a traceback."""
    gc.set_threshold(100_000)  # importing JAX and Numba makes many objects and frees none
    warnings.formatwarning = _note
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows pipes lack most letters
    try:
        app()
    except (pocketrl.PocketError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: Out of memory. {error}")
    except ImportError as error:
        if find_spec("pocketrl.worlds") is None:
            sys.exit("Error: This command needs the full pocketrl package, not pocketrl-device.")
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # nor is there any use in searching them on the way out
