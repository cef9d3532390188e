"""Policies as ONNX and Core ML files, made by walking their layers."""

import os
from pathlib import Path

from pocketrl.base.errors import needs_extra
from pocketrl.policy import PocketError, Policy

__all__ = ["export"]


def export(policy: Policy | str | os.PathLike[str], file: str | os.PathLike[str]) -> None:
    """Write a `Policy`, its file or its run folder as `file`, a `.onnx` or a `.mlmodel`."""
    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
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
