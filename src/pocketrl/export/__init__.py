"""Policies as C headers, flat bytes, ONNX and Core ML files, made by walking their layers."""

import os
from pathlib import Path
from typing import Any

from pocketrl.base.errors import needs_extra
from pocketrl.base.writing import written_whole
from pocketrl.policy import PocketError, Policy

__all__ = ["export"]

FOR_C = (".h", ".bin")


def export(
    policy: Policy | str | os.PathLike[str], file: str | os.PathLike[str], *, int8: Any = None
) -> int:
    """Write a `Policy`, its file or its run folder as `file`: `.h`, `.bin`, `.onnx` or `.mlmodel`.

    `int8` is a batch of observations, in the order in which they came. With it, a `.h` or a `.bin`
    is quantised to suit them.

    Return on how many observations the file was found to act as the policy does: 0 where nothing
    is installed that can run it. A header holds a self-test instead.
    """
    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
    path, checked = Path(file), 0
    if require_format(path, is_int8=int8 is not None) in FOR_C:
        from pocketrl.export.c.files import program_of, write_program

        observations = None if int8 is None else policy.interface.inputs.pack(int8)
        write_program(program_of(policy, observations), path)
        return checked
    with needs_extra("export"):
        if path.suffix.lower() == ".onnx":
            from pocketrl.export.agreement import require_agreement
            from pocketrl.export.onnx import onnx_model

            model = onnx_model(policy)
            checked = require_agreement(policy, model)
        else:
            from pocketrl.export.coreml import coreml_model

            model = coreml_model(policy)
    with written_whole(path) as written:
        written.write(model)
    return checked


def require_format(path: Path, *, is_int8: bool) -> str:
    """Return the suffix that says what to write."""
    suffix = path.suffix.lower()
    if suffix not in (*FOR_C, ".onnx", ".mlmodel"):
        raise PocketError(
            f"Cannot tell a format from {path}. End it in .h, .bin, .onnx or .mlmodel."
        )
    if is_int8 and suffix not in FOR_C:
        raise PocketError(f"Only a .h or a .bin file can be quantised to int8, unlike {path}.")
    if not path.parent.is_dir():
        raise PocketError(f"Cannot write {path}: there is no folder {path.parent}.")
    return suffix
