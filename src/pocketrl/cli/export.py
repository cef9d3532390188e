"""`pocketrl export`."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", help="A policy file or a run folder.")
    ],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Ends in .onnx or .mlmodel.")],
) -> None:
    """Write a policy as ONNX or Core ML, with its scaling and encoding."""
    from pocketrl.export import export as export_policy

    checked = export_policy(policy, file)
    typer.echo(f"Wrote {file}")
    if checked:
        typer.echo(f"It acts as the policy does on {checked} made-up observations.")
