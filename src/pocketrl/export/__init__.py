"""Policies as ONNX and Core ML files, made by walking their layers."""

import os
from pathlib import Path

from pocketrl.base.errors import needs_extra
from pocketrl.base.writing import written_whole
from pocketrl.policy import PocketError, Policy

__all__ = ["export"]


def export(policy: Policy | str | os.PathLike[str], file: str | os.PathLike[str]) -> int:
    """Write a `Policy`, its file or its run folder as `file`, a `.onnx` or a `.mlmodel`.

    Return on how many observations the file was found to act as the policy does: 0 where nothing
    is installed that can run it.
    """
    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
    path, checked = Path(file), 0
    with needs_extra("export"):
        if path.suffix.lower() == ".onnx":
            from pocketrl.export.agreement import require_agreement
            from pocketrl.export.onnx import onnx_model

            model = onnx_model(policy)
            checked = require_agreement(policy, model)
            with written_whole(path) as written:
                written.write(model)
        elif path.suffix.lower() == ".mlmodel":
            from pocketrl.export.coreml import export_coreml

            export_coreml(policy, path)
        else:
            raise PocketError(f"Cannot tell a format from {path}. End it in .onnx or .mlmodel.")
    return checked
