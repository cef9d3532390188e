"""`pocketrl export`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pocketrl.cli.logs import names_a_log
from pocketrl.cli.shared import Options, parse_pairs

if TYPE_CHECKING:
    from pocketrl.export.c.program import Program
    from pocketrl.policy import Policy

# coremltools imports each of these that is installed, which takes seconds, in case it is asked to
# convert one's models. A program might ask that later, so only the command hides them.
CONVERTED_FROM = ("torch", "tensorflow", "transformers", "sklearn", "xgboost")


def export(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help="A policy file, a run folder, or a built-in world for its pretrained policy.",
        ),
    ],
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="Ends in .h (C), .bin (for a C program to load), .onnx or .mlmodel (Core ML).",
        ),
    ],
    int8: Annotated[bool, typer.Option("--int8", help="Quantise a .h or a .bin file.")] = False,
    calibrate: Annotated[
        str | None,
        typer.Option(
            metavar="WORLD|LOG",
            help="What --int8 is fitted to. By default, the policy's own world.",
        ),
    ] = None,
    option: Options = None,
) -> None:
    """Write a policy for C, ONNX or Core ML, with its scaling and encoding."""
    from pocketrl.export import FOR_C, require_format
    from pocketrl.export import export as export_policy

    options = parse_pairs(option)
    if (calibrate and not int8) or (options and not int8 and not _is_world(policy)):
        raise typer.BadParameter("--calibrate goes with --int8, and --option with a world.")
    suffix, loaded = require_format(file, is_int8=int8), _load(policy, options)
    if suffix not in FOR_C:
        with _hidden(CONVERTED_FROM if suffix == ".mlmodel" else ()):
            checked = export_policy(loaded, file)
        typer.echo(f"Wrote {file}")
        if checked:
            typer.echo(f"It acts as the policy does on {checked} made-up observations.")
        return
    from pocketrl.export.c.files import program_of, write_program
    from pocketrl.export.c.header import Footprint, prefix_of

    if suffix == ".h":
        prefix_of(file.stem)  # refuses a wrong name before anything is played
    program = _quantize(loaded, calibrate, options) if int8 else program_of(loaded)
    write_program(program, file)
    typer.echo(f"Wrote {file}\n{Footprint.of(program)}")


@contextmanager
def _hidden(packages: Sequence[str]) -> Iterator[None]:
    """Let those that are not loaded yet seem not to be installed."""
    unloaded = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in unloaded:
            del sys.modules[name]


def _is_world(name: str) -> bool:
    return not (Path(name).suffix or Path(name).exists() or Path(name).parent.name)


def _load(name: str, options: dict[str, object]) -> "Policy":
    from pocketrl.policy import Policy

    if _is_world(name):
        from pocketrl.envs.factory import EnvFactory
        from pocketrl.evaluation.entrants import load_policy

        return load_policy("pretrained", EnvFactory(name, options))
    return Policy.load(name)


def _quantize(policy: "Policy", source: str | None, options: dict[str, object]) -> "Program":
    from pocketrl.api.quantizing import in_world, on_log
    from pocketrl.export.c.flat import flatten

    if source and names_a_log(source):
        result = on_log(policy, source)
    else:
        result = in_world(policy, source, options)
    before, after = (len(flatten(each).data) for each in (result.plain, result.program))
    typer.echo(f"Calibrated on {len(result.observations):,} observations of {result.source}.")
    typer.echo(result.agreement())
    typer.echo(result.returns)
    typer.echo(
        f"The policy takes {after:,} bytes, {after / before:.1%} of its {before:,} in float."
    )
    return result.program
