"""How SAC's actor explores: it squashes a sample whose noise may last for many steps."""

import math

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import CompiledActor
from pocketrl.compiled.random import bits_at, uniform_at
from pocketrl.compiled.routine import Routine, call
from pocketrl.policy.acting import Decisions
from pocketrl.training.algorithms import sac
from pocketrl.training.engines.compiled.network import ONLINE, CompiledNetwork

OCTAVES = 7  # of pink noise, whose slowest part lasts 64 steps
KEY, FIRST_STEP, IS_PINK = range(3)


class SquashedActor(CompiledActor):
    """`clock` holds the run's key for noise, and how many steps each copy has taken so far.

    The noise is a function of those, so it has no state to save.
    """

    def __init__(
        self,
        network: CompiledNetwork,
        copies: int,
        clock: np.ndarray,
        threads: int,
        decisions: Decisions,
    ) -> None:
        rows, width = decisions.actions.shape
        outputs = aligned_zeros((rows, 2 * width))
        weights, plain = network.vectors[ONLINE], decisions._replace(actions=outputs)
        super().__init__(network.layout, network.scaling, weights, network.actions, plain, threads)
        self.routine = Routine(_explore, self.routine, outputs, decisions.actions, copies, clock)


@kernel
def noise_at(key: int, step: int, is_pink: int) -> float:
    """Return nearly normal noise: a sum of uniform numbers.

    For pink noise, each lasts twice as long as the one before (Voss's method). It finds far-off
    rewards that independent noise does not (Eberhard et al., 2023).
    """
    total = 0.0
    for octave in range(OCTAVES):
        turn = (step + (1 << octave >> 1)) >> octave if is_pink else step
        total += uniform_at(key, turn * OCTAVES + octave) - 0.5
    return total * math.sqrt(12 / OCTAVES)


@kernel
def _explore(
    first: int,
    last: int,
    argument: int,
    thread: int,
    network: int,
    outputs: np.ndarray,
    actions: np.ndarray,
    copies: int,
    clock: np.ndarray,
) -> None:
    call(network, first, last, argument, thread)
    width = actions.shape[1]
    for row in range(first, last):
        step, copy = divmod(row, copies)
        for k in range(width):
            key = int(np.int64(bits_at(clock[KEY], copy * width + k) >> np.uint64(1)))
            noise = noise_at(key, clock[FIRST_STEP] + step, clock[IS_PINK])
            actions[row, k], _ = sac.act(np, outputs[row, k], outputs[row, width + k], noise)
