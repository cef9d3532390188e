"""An `Actor` that a world's compiled loop can call."""

import math
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import Record, aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.memory import address_of, copy_bytes
from pocketrl.compiled.passes import Passes
from pocketrl.compiled.program import TILE, Program, compile_network, scaling_table, whole_lanes
from pocketrl.compiled.random import uniform_at
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import team
from pocketrl.policy import Actions, Policy
from pocketrl.policy.acting import Behaviour, Decisions
from pocketrl.policy.distributions import HALF_LOG_TAU
from pocketrl.policy.flat import FlatLayout

FEWEST_FRAMES = 8  # that a thread takes
BEHAVIOUR = np.dtype([("sample", "i8"), ("epsilon", "f8"), ("key", "i8")])


class Sizes(NamedTuple):
    frame: int  # numbers in an observation, or in one item of a set
    items: int  # of a set, and otherwise 0
    member: int  # the distance from one row's weights to the next's; 0 where all share them


class CompiledActor:
    """Acts with `weights`, or with one row of them for each decision. It reads them in place.

    `routine` takes the first and the last row, the row from which those count, and the thread.
    """

    def __init__(
        self,
        layout: FlatLayout,
        scaling: np.ndarray,
        weights: np.ndarray,
        actions: Actions,
        decisions: Decisions,
        threads: int,
    ) -> None:
        shape = decisions.observations.shape
        items = shape[1] if layout.network.inputs.kind == "set" else 0
        member = weights.shape[1] if weights.ndim == 2 else 0
        sizes = Sizes(math.prod(shape[1:]) // max(items, 1), items, member)
        program = compile_network(layout, scaling, threads)
        frames, flat = decisions.observations.reshape(-1), weights.reshape(-1)
        self.rows_at_once = 1 if items or member else TILE
        self._behaviour = np.zeros(1, BEHAVIOUR)
        self._team = team(threads if layout.network.inputs.kind == "image" else 1)
        self.routine = Routine(
            _act,
            Passes(layout, program, frames, flat).forward,
            program,
            sizes,
            decisions._replace(observations=frames),
            self._behaviour,
            choice_edges(actions, items or actions.outputs),
            flat,
            aligned_zeros((threads * whole_lanes(items),)),
        )

    @classmethod
    def of(cls, policy: Policy, decisions: Decisions, threads: int) -> "CompiledActor":
        """Return the actor that takes a policy's best actions."""
        layout = FlatLayout(policy.network)
        scaling = scaling_table(policy.network, policy.weights)
        weights = np.asarray(layout.pack(np, policy.weights))
        return cls(layout, scaling, weights, policy.interface.actions, decisions, threads)

    def prepare(self, behaviour: Behaviour, key: int) -> None:
        self._behaviour[0] = (*behaviour, key)

    def act(self, first: int, last: int) -> None:
        """Only frames are worth waking other threads for."""
        threads = self._team.threads
        block = min(max(-(-(last - first) // threads), FEWEST_FRAMES), TILE)
        self._team.share(self.routine, last - first, block if threads > 1 else last - first, first)


def choice_edges(actions: Actions, outputs: int) -> np.ndarray:
    """Return the output at which each choice begins, and where the last ends: [0] if none."""
    groups = actions.distribution.groups(np.zeros(outputs))
    return np.cumsum([0, *map(len, groups)])


@kernel
def _act(
    first: int,
    last: int,
    offset: int,
    thread: int,
    network: int,
    program: Program,
    sizes: Sizes,
    decisions: Decisions,
    behaviours: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    plan, work = program.plans[0], program.workspace
    output, own_scores = (
        thread * plan.size + plan.output,
        thread * (len(scores) // len(program.rows)),
    )
    rows_at_once = 1 if sizes.items or sizes.member else TILE
    for start in range(offset + first, offset + last, rows_at_once):
        rows, member = min(rows_at_once, offset + last - start), start * sizes.member
        samples, frame = (sizes.items, start * sizes.items) if sizes.items else (rows, start)
        for done in range(0, samples, TILE):
            count = min(TILE, samples - done)
            for k in range(count):
                program.rows[thread, k, 0] = frame + done + k
            call(network, count, member, sizes.frame, thread)
            if sizes.items:
                target = address_of(scores) + 4 * (own_scores + done)
                copy_bytes(target, address_of(work) + 4 * output, 4 * count)
        for k in range(rows):
            outputs = (scores, own_scores, 1) if sizes.items else (work, output + k, TILE)
            if not sizes.items:
                decisions.values[start + k] = work[output + (plan.outputs - 1) * TILE + k]
            if len(edges) > 1:
                _choose(outputs, edges, decisions, start + k, behaviours[0])
            else:
                _draw(outputs, weights, member + plan.log_std, decisions, start + k, behaviours[0])


@kernel
def _choose(
    outputs: tuple[np.ndarray, int, int],
    edges: np.ndarray,
    decisions: Decisions,
    row: int,
    behaviour: Record,
) -> None:
    """Make a row's categorical choices. This overwrites its outputs."""
    scores, start, step = outputs
    masks, choices, log_prob = decisions.masks, len(edges) - 1, 0.0
    unmasked, draws = masks.shape[1] == 0, row * (choices + 1)
    explores = behaviour.epsilon > 0 and uniform_at(behaviour.key, draws) < behaviour.epsilon
    for choice in range(choices):
        chosen, top = -1, np.float32(0)
        for action in range(edges[choice], edges[choice + 1]):
            score = scores[start + action * step]
            if (unmasked or masks[row, action]) and (chosen < 0 or score > top):
                chosen, top = action, score
        chosen = max(chosen, edges[choice])
        if explores or behaviour.sample:
            total = 0.0
            for action in range(edges[choice], edges[choice + 1]):
                odds = np.float32(unmasked or masks[row, action] != 0)
                if odds and not explores:
                    odds = np.exp(scores[start + action * step] - top)
                scores[start + action * step] = odds
                total += float(odds)
            left = total * uniform_at(behaviour.key, draws + 1 + choice)
            for action in range(edges[choice], edges[choice + 1]):
                left -= scores[start + action * step]
                if left < 0:
                    chosen = action
                    break
            log_prob += math.log(np.float32(scores[start + chosen * step] / total))
        decisions.actions[row, choice] = chosen - edges[choice]
    decisions.log_probs[row] = log_prob


@kernel
def _draw(
    outputs: tuple[np.ndarray, int, int],
    weights: np.ndarray,
    log_stds: int,
    decisions: Decisions,
    row: int,
    behaviour: Record,
) -> None:
    """Give a row its Gaussian's mean or a sample of it (Box and Muller, 1958)."""
    means, start, step = outputs
    width, log_prob = decisions.actions.shape[1], 0.0
    for k in range(width):
        action = np.float64(means[start + k * step])
        if behaviour.sample:
            draws, log_std = 2 * (row * width + k), weights[log_stds + k]
            radius = math.sqrt(-2 * math.log(1 - uniform_at(behaviour.key, draws)))
            z = radius * math.cos(2 * math.pi * uniform_at(behaviour.key, draws + 1))
            action += math.exp(log_std) * z
            log_prob -= 0.5 * z * z + log_std + HALF_LOG_TAU
        decisions.actions[row, k] = action
    decisions.log_probs[row] = log_prob
