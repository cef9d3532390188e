"""The kernels between a network's outputs and a loss.

Each takes a tile of a minibatch through the network and the loss, and leaves the gradient at the
outputs. They are templates, in which `loss` stands for an algorithm's. They are tested against
`policy.distributions`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.lanes import WIDTH, Lanes, load, store
from pocketrl.compiled.program import TILE, Program
from pocketrl.compiled.routine import Routine, call
from pocketrl.learning.losses import ACTION_VALUE, CHANCES, POLICY, VALUE, Batch, Coefficients
from pocketrl.policy.distributions import HALF_LOG_TAU, ILLEGAL

loss: Any = None
NEGLIGIBLE = -30.0  # odds below e to this count as 0, since subnormal numbers are slow on many CPUs
LEAST_CHANCE = math.exp(NEGLIGIBLE)
SPARE_ROWS = 4  # of a thread's `columns`, besides one for each number of an action


class Head(NamedTuple):
    """What the kernels of one network and one loss are bound to."""

    program: Program
    forward: Routine  # a kernel gets its address
    frame_size: int
    weights: np.ndarray
    frozen: int  # where in them the target network's lie
    is_double: int
    follows: int  # whether another loss of this network has already taken the tile through it
    batch: Batch
    order: np.ndarray  # flat
    minibatch: int  # its rows
    edges: np.ndarray
    coefficients: np.ndarray
    columns: np.ndarray  # [thread, row, TILE]: for gathering into lanes
    grads: np.ndarray  # [shard, weight]
    figures: np.ndarray  # [shard, figure]
    first_figure: int  # of this loss


@kernel
def _run(head: Head, slots: np.ndarray, start: int, count: int, member: int, thread: int) -> int:
    """Take rows through the network, and return where their outputs are."""
    for k in range(count):
        for part in range(slots.shape[1]):
            head.program.rows[thread, k, part] = slots[head.order[start + k], part]
    call(head.forward, count, member, head.frame_size, thread)
    return thread * head.program.plans[0].size + head.program.plans[0].output


@kernel
def _gather(head: Head, column: np.ndarray, start: int, count: int, thread: int, row: int) -> int:
    """Copy a tile's part of a column into a row of `columns`, and return where that is."""
    for k in range(count):
        head.columns[thread, row, k] = column[head.order[start + k]] if len(column) else 0
    for k in range(count, TILE):
        head.columns[thread, row, k] = 0
    return (thread * head.columns.shape[1] + row) * TILE


@kernel
def _gather_actions(head: Head, start: int, count: int, thread: int) -> int:
    for number in range(head.batch.actions.shape[1]):
        for k in range(count):
            action = head.batch.actions[head.order[start + k], number]
            head.columns[thread, SPARE_ROWS + number, k] = action
    return (thread * head.columns.shape[1] + SPARE_ROWS) * TILE


@kernel
def _mask(head: Head, outputs: int, start: int, count: int) -> None:
    work, tile, masks = head.program.workspace, head.program.plans[0].tile, head.batch.masks
    for k in range(count):
        row = head.order[start + k]
        for action in range(masks.shape[1]):
            at = outputs + action * tile + k
            work[at] = work[at] if masks[row, action] else ILLEGAL


@kernel
def _note(head: Head, shard: int, share: Lanes, figures: tuple[Lanes, ...]) -> None:
    for k in range(len(figures)):
        head.figures[shard, head.first_figure + k] += lanes.total(share * figures[k])


@kernel
def _coefficients(head: Head) -> Coefficients:
    return Coefficients(head.coefficients[0], head.coefficients[1], head.coefficients[2])


@kernel
def value_head(start: int, count: int, shard: int, thread: int, head: Head) -> None:
    """The value is the last output."""
    work, plan = head.program.workspace, head.program.plans[0]
    if not head.follows:
        _run(head, head.batch.slots, start, count, 0, thread)
    values = thread * plan.size + plan.output + (plan.outputs - 1) * plan.tile
    weights = _gather(head, head.batch.weights, start, count, thread, 0)
    targets = _gather(head, head.batch.targets, start, count, thread, 1)
    for lane in range(0, count, WIDTH):
        share = load(head.columns, weights + lane) * (1 / head.minibatch)
        value, target = load(work, values + lane), load(head.columns, targets + lane)
        _, grad, figures = loss(lanes, value, target, _coefficients(head))
        store(work, values + plan.gradients + lane, share * grad)
        _note(head, shard, share, figures)


@kernel
def policy_head(start: int, count: int, shard: int, thread: int, head: Head) -> None:
    batch, columns = head.batch, head.columns
    outputs = _run(head, batch.slots, start, count, 0, thread)
    _mask(head, outputs, start, count)
    weights = _gather(head, batch.weights, start, count, thread, 0)
    old_log_probs = _gather(head, batch.old_log_probs, start, count, thread, 1)
    advantages = _gather(head, batch.advantages, start, count, thread, 2)
    actions, is_gaussian = _gather_actions(head, start, count, thread), len(head.edges) == 1
    for lane in range(0, count, WIDTH):
        if is_gaussian:
            log_prob, entropy = _gaussian(head, outputs + lane, actions + lane)
        else:
            log_prob, entropy = _categorical(head, outputs + lane, actions + lane)
        share = load(columns, weights + lane) * (1 / head.minibatch)
        old, advantage = load(columns, old_log_probs + lane), load(columns, advantages + lane)
        # A lane that holds no row may have anything for an action, so it is given a ratio of 1.
        log_prob = lanes.where(share > 0, log_prob, old)
        _, by_log_prob, by_entropy, figures = loss(
            lanes, log_prob, entropy, old, advantage, _coefficients(head)
        )
        _note(head, shard, share, figures)
        grads = share * by_log_prob, share * by_entropy
        if is_gaussian:
            _gaussian_back(head, outputs + lane, shard, grads)
        else:
            _categorical_back(head, outputs + lane, actions + lane, grads)


@kernel
def chances_head(start: int, count: int, shard: int, thread: int, head: Head) -> None:
    work, plan, columns = head.program.workspace, head.program.plans[0], head.columns
    outputs = _run(head, head.batch.slots, start, count, 0, thread)
    _mask(head, outputs, start, count)
    weights = _gather(head, head.batch.weights, start, count, thread, 0)
    targets = _gather_actions(head, start, count, thread)
    for lane in range(0, count, WIDTH):
        _categorical(head, outputs + lane, targets + lane)  # for its probabilities alone
        share, total = load(columns, weights + lane) * (1 / head.minibatch), lanes.full(0)
        for action in range(head.edges[1]):
            at = outputs + lane + action * plan.tile
            chance = lanes.maximum(load(work, at + plan.gradients), LEAST_CHANCE)
            target = load(columns, targets + lane + action * TILE)
            _, by_log_prob, figures = loss(lanes, lanes.log(chance), target)
            _note(head, shard, share, figures)
            store(work, at, by_log_prob)
            total += by_log_prob
        for action in range(head.edges[1]):
            at = outputs + lane + action * plan.tile
            by_logit = load(work, at) - total * load(work, at + plan.gradients)
            store(work, at + plan.gradients, share * by_logit)


@kernel
def _categorical(head: Head, outputs: int, actions: int) -> tuple[Lanes, Lanes]:
    """Return the log-probability and the entropy.

    It leaves each probability in its gradient's place, and the gradient of the entropy in its own.
    """
    work, plan = head.program.workspace, head.program.plans[0]
    log_prob = entropy = lanes.full(0)
    for choice in range(len(head.edges) - 1):
        first, size = (
            outputs + head.edges[choice] * plan.tile,
            head.edges[choice + 1] - head.edges[choice],
        )
        top, chosen = load(work, first), load(head.columns, actions + choice * TILE)
        for action in range(1, size):
            top = lanes.maximum(top, load(work, first + action * plan.tile))
        total = weighted = picked = lanes.full(0)
        for action in range(size):
            at = first + action * plan.tile
            shifted = load(work, at) - top
            picked = lanes.where(chosen == action, shifted, picked)
            shifted = lanes.maximum(shifted, NEGLIGIBLE)
            odds = lanes.where(shifted == NEGLIGIBLE, 0, lanes.exp(shifted))
            total, weighted = total + odds, weighted + odds * shifted
            store(work, at, shifted)
            store(work, at + plan.gradients, odds)
        log_total, share = lanes.log(total), 1 / total
        log_prob += picked - log_total
        entropy += log_total - weighted * share
        for at in range(first, first + size * plan.tile, plan.tile):
            chance = load(work, at + plan.gradients) * share
            store(work, at + plan.gradients, chance)
            store(work, at, chance * (weighted * share - load(work, at)))
    return log_prob, entropy


@kernel
def _categorical_back(head: Head, outputs: int, actions: int, grads: tuple[Lanes, Lanes]) -> None:
    work, plan = head.program.workspace, head.program.plans[0]
    for choice in range(len(head.edges) - 1):
        chosen = load(head.columns, actions + choice * TILE) + head.edges[choice]
        for action in range(head.edges[choice], head.edges[choice + 1]):
            at = outputs + action * plan.tile
            by_log_prob = lanes.where(chosen == action, 1, 0) - load(work, at + plan.gradients)
            store(work, at + plan.gradients, grads[0] * by_log_prob + grads[1] * load(work, at))


@kernel
def _gaussian(head: Head, outputs: int, actions: int) -> tuple[Lanes, Lanes]:
    """Return the log-probability and the entropy, and leave each z-score in its mean's place."""
    work, plan = head.program.workspace, head.program.plans[0]
    log_prob, entropy = lanes.full(0), 0.0
    for k in range(head.batch.actions.shape[1]):
        at, log_std = outputs + k * plan.tile, head.weights[plan.log_std + k]
        z = (load(head.columns, actions + k * TILE) - load(work, at)) * math.exp(-log_std)
        store(work, at, z)
        log_prob -= 0.5 * z * z + (log_std + HALF_LOG_TAU)
        entropy += 0.5 + log_std + HALF_LOG_TAU
    return log_prob, lanes.full(entropy)


@kernel
def _gaussian_back(head: Head, outputs: int, shard: int, grads: tuple[Lanes, Lanes]) -> None:
    work, plan = head.program.workspace, head.program.plans[0]
    for k in range(head.batch.actions.shape[1]):
        at, log_std = outputs + k * plan.tile, head.weights[plan.log_std + k]
        z = load(work, at)
        store(work, at + plan.gradients, grads[0] * z * math.exp(-log_std))
        head.grads[shard, plan.log_std + k] += lanes.total(grads[0] * z * z - grads[0] + grads[1])


@kernel
def action_value_head(start: int, count: int, shard: int, thread: int, head: Head) -> None:
    batch, columns = head.batch, head.columns
    work, plan = head.program.workspace, head.program.plans[0]
    ahead = _next_values(head, start, count, thread)
    outputs = _run(head, batch.slots, start, count, 0, thread)
    weights = _gather(head, batch.weights, start, count, thread, 0)
    rewards = _gather(head, batch.rewards, start, count, thread, 1)
    discounts = _gather(head, batch.discounts, start, count, thread, 2)
    actions = _gather_actions(head, start, count, thread)
    for lane in range(0, count, WIDTH):
        chosen = load(columns, actions + lane)
        value, next_value = _pick(head, outputs + lane, chosen), load(columns, ahead + lane)
        reward, discount = load(columns, rewards + lane), load(columns, discounts + lane)
        _, grad, figures = loss(lanes, value, reward, discount, next_value)
        share = load(columns, weights + lane) * (1 / head.minibatch)
        for action in range(plan.outputs):
            at = outputs + plan.gradients + action * plan.tile + lane
            store(work, at, lanes.where(chosen == action, share * grad, 0))
        _note(head, shard, share, figures)
        store(columns, ahead + lane, value - reward - discount * next_value)
    for k in range(count):
        batch.errors[head.order[start + k]] = columns[thread, SPARE_ROWS - 1, k]


@kernel
def _next_values(head: Head, start: int, count: int, thread: int) -> int:
    """Do `targets.next_value` into the last spare row of `columns`, and return where that is."""
    work, plan, slots = head.program.workspace, head.program.plans[0], head.batch.next_slots
    ahead = (thread * head.columns.shape[1] + SPARE_ROWS - 1) * TILE
    outputs = _run(head, slots, start, count, 0 if head.is_double else head.frozen, thread)
    _mask(head, outputs, start, count)
    for lane in range(0, count, WIDTH):
        top, best = load(work, outputs + lane), lanes.full(0)
        for action in range(1, plan.outputs):
            value = load(work, outputs + action * plan.tile + lane)
            top, best = lanes.maximum(top, value), lanes.where(value > top, action, best)
        store(head.columns, ahead + lane, best if head.is_double else top)
    if head.is_double:
        _run(head, slots, start, count, head.frozen, thread)
        for lane in range(0, count, WIDTH):
            best = load(head.columns, ahead + lane)
            store(head.columns, ahead + lane, _pick(head, outputs + lane, best))
    return ahead


@kernel
def _pick(head: Head, outputs: int, chosen: Lanes) -> Lanes:
    plan, picked = head.program.plans[0], lanes.full(0)
    for action in range(plan.outputs):
        value = load(head.program.workspace, outputs + action * plan.tile)
        picked = lanes.where(chosen == action, value, picked)
    return picked


HEADS = {
    POLICY: policy_head,
    CHANCES: chances_head,
    VALUE: value_head,
    ACTION_VALUE: action_value_head,
}
