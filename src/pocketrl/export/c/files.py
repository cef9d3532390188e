"""From a policy to a `.h` or a `.bin` file."""

from pathlib import Path

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.base.writing import written_whole
from pocketrl.export.c.flat import flatten
from pocketrl.export.c.header import header_pieces
from pocketrl.export.c.int8 import quantize
from pocketrl.export.c.lowering import lower
from pocketrl.export.c.program import Program
from pocketrl.policy import Policy
from pocketrl.policy.validation import shapes_agree

FEWEST_OBSERVATIONS = 32


def program_of(policy: Policy, observations: np.ndarray | None = None) -> Program:
    """Return the policy's program, quantised if there are packed `observations` to calibrate on."""
    if observations is None:
        return lower(policy)
    if not shapes_agree(policy.interface.inputs.shape, observations.shape[1:]):
        raise PocketError(
            f"This policy is for {policy.interface}, but the batch of observations for int8 has "
            f"shape {observations.shape}."
        )
    if len(observations) < FEWEST_OBSERVATIONS or not np.isfinite(observations).all():
        raise PocketError(
            f"int8 is calibrated on at least {FEWEST_OBSERVATIONS} observations, all finite. "
            f"There are {len(observations)}, with {(~np.isfinite(observations)).sum()} bad numbers."
        )
    return quantize(lower(policy), observations)


def write_program(program: Program, path: Path) -> None:
    with written_whole(path) as file:
        if path.suffix.lower() == ".h":
            file.writelines(piece.encode() for piece in header_pieces(program, path.stem))
        else:
            file.write(flatten(program).data)
