"""A network's forward and backward pass, as routines that any loop can call."""

import numpy as np

from pocketrl.compiled.backward import backward
from pocketrl.compiled.forward import forward
from pocketrl.compiled.patches import backward_frames, forward_frames, open_stem
from pocketrl.compiled.program import Program
from pocketrl.compiled.routine import Routine
from pocketrl.policy.flat import FlatLayout


class Passes:
    """`frames` and `weights` are flat, and are read in place."""

    def __init__(
        self, layout: FlatLayout, program: Program, frames: np.ndarray, weights: np.ndarray
    ) -> None:
        self.program, self._weights, self._stem = program, weights, None
        if layout.network.inputs.kind == "image":
            self._stem = open_stem(layout, threads=len(program.rows))
            rest = Routine(forward, program, weights, weights)  # which gathers no inputs
            self.forward = Routine(forward_frames, rest, self._stem, program, frames, weights)
        else:
            self.forward = Routine(forward, program, frames, weights)

    def backward(self, grads: np.ndarray) -> Routine:
        """Return the pass that adds the gradient of a thread's last tile to flat `grads`."""
        rest = Routine(backward, self.program, self._weights, grads)
        if self._stem is None:
            return rest
        return Routine(backward_frames, rest, self._stem, self.program, self._weights, grads)
