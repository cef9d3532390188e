"""Policies as ONNX and Core ML files, made by walking their layers."""

import os
from pathlib import Path

from pocketrl.policy import PocketError, Policy
from pocketrl.policy.errors import needs_extra

__all__ = ["export"]


def export(policy: Policy, file: str | os.PathLike[str]) -> None:
    """Write `policy` in the format that the file's ending names: `.onnx` or `.mlmodel`."""
    path = Path(file)
    with needs_extra("export"):
        if path.suffix.lower() == ".onnx":
            from pocketrl.export.onnx import export_onnx

            export_onnx(policy, path)
        elif path.suffix.lower() == ".mlmodel":
            from pocketrl.export.coreml import export_coreml

            export_coreml(policy, path)
        else:
            raise PocketError(f"Cannot tell a format from {path}. End it in .onnx or .mlmodel.")
