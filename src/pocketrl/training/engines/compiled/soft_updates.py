"""SAC's updates in compiled code, with no Python between them.

An update has four phases, whose tasks the threads share. Tasks are ordered so that, of two threads,
each keeps to one critic, whose weights then stay in its cache.

1. The actor draws an action in each state and in each next state.
2. Each target critic values the next ones. Each critic values the present ones, with a gradient.
3. The critics and the actor find their gradients. So the actor sees the critics before their step.
4. Each network takes a step, and the target critics follow theirs.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled import lanes
from pocketrl.compiled.backward import NO_WEIGHTS, backward
from pocketrl.compiled.forward import IN_PLACE, forward, take_inputs
from pocketrl.compiled.lanes import WIDTH, Lanes, load, store
from pocketrl.compiled.matrix import multiply
from pocketrl.compiled.program import TILE, Program, compile_network
from pocketrl.compiled.random import uniform_at
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import Team, share
from pocketrl.learning.adam import EPSILON, adam, corrections
from pocketrl.learning.losses import Batch
from pocketrl.training.algorithms import sac
from pocketrl.training.engines.compiled.descent import (
    MAX_NORM,
    RATE,
    bind_descent,
    clear,
    count_shards,
)
from pocketrl.training.engines.compiled.network import FROZEN, CompiledNetwork

NORMALS = 4096  # in the table that noise is read from
ACTOR = 1  # among the networks, where it lies between the critics
ACT, VALUE, DIFFERENTIATE, DESCEND = range(4)
FORWARD, BACKWARD, STEP, ENCODE = range(4)  # a network's routines
KEY, UPDATE, ACTOR_LEARNS = range(3)  # the words of an update
TEMPERATURE, TAU, TARGET_ENTROPY, PESSIMISM = range(8, 12)  # among the actor's numbers
# The rows of a tile's `columns`. Those from `TAKEN` on are [kind, number of an action].
SHARE, REWARD, DISCOUNT, LOG_PROB, NEXT_LOG_PROB, VALUES, NEXT_VALUES, TAKEN = *range(6), 7, 9
DRAWN, NEXT_DRAWN, NOISE, BY_ACTION, KINDS = 1, 2, 3, 4, 6
FIGURES = ("value_loss", "value", "entropy")


class Work(NamedTuple):
    """What the kernels are bound to."""

    actor: Program  # with a workspace for the states of each tile, and one for its next states
    critic: Program  # with one for each thread
    routines: np.ndarray  # [network, routine]
    vectors: tuple[np.ndarray, ...]  # of each network
    grads: tuple[np.ndarray, ...]
    batch: Batch
    rows: int  # of one update
    frame_size: int
    normals: np.ndarray
    columns: np.ndarray  # [tile, row, TILE]
    words: np.ndarray
    numbers: np.ndarray  # [network, number]
    sums: np.ndarray  # of the figures, for each task of the third phase


class SoftUpdates:
    """Learns from the rows of `batch`, which it reads in place."""

    def __init__(
        self,
        actor: CompiledNetwork,
        critics: list[CompiledNetwork],
        temperature: np.ndarray,
        batch: Batch,
        settings: sac.SACSettings,
        team: Team,
    ) -> None:
        """`temperature` holds its logarithm, and Adam's two moments of that."""
        networks, rows, width = (
            (critics[0], actor, critics[1]),
            settings.batch,
            actor.actions.outputs,
        )
        tiles, frames = -(-rows // TILE), batch.frames.reshape(-1)
        acting = compile_network(actor.layout, actor.scaling, 2 * tiles, parts=batch.slots.shape[1])
        valuing = compile_network(
            critics[0].layout, actor.scaling, team.threads, layer_norm=settings.layer_norm
        )
        shards = min(max(count_shards(rows, critics[0].layout.size), 2), tiles)
        self._numbers = aligned_zeros((len(networks), WIDTH))
        self._numbers[:, MAX_NORM] = settings.max_grad_norm
        self._numbers[ACTOR, [TAU, PESSIMISM]] = settings.tau, settings.pessimism
        self._numbers[ACTOR, TARGET_ENTROPY] = settings.target_entropy * width
        grads, self._routines = [], []
        for network, numbers in zip(networks, self._numbers, strict=True):
            program, weights = acting if network is actor else valuing, network.vectors.reshape(-1)
            own, step = bind_descent(network, shards, numbers, team)
            forwards = Routine(forward, program, frames, weights)
            backwards = Routine(backward, program, weights, own.reshape(-1))
            self._routines.append(
                (forwards, backwards, step, Routine(take_inputs, program, frames))
            )
            grads.append(own)
        columns = aligned_zeros((tiles, TAKEN + KINDS * width, TILE))
        columns[:, SHARE] = (np.arange(tiles * TILE).reshape(tiles, TILE) < rows) / rows
        self.work = work = Work(
            actor=acting,
            critic=valuing,
            routines=np.array([[each.address for each in own] for own in self._routines]),
            vectors=tuple(network.vectors for network in networks),
            grads=tuple(grads),
            batch=batch._replace(frames=frames),
            rows=rows,
            frame_size=math.prod(batch.frames.shape[1:]),
            normals=_normals(),
            columns=columns,
            words=aligned_zeros((WIDTH,), np.int64),
            numbers=self._numbers,
            sums=aligned_zeros((len(networks) * shards, WIDTH), np.float64),
        )
        counts = critics[0].count, actor.count
        self._team, self._rows, self._task = team, len(batch.rewards), Routine(_task, work)
        self._run = Routine(_update, team.board, self._task, work, counts, temperature)
        self._every, self._actor_count = settings.actor_every, actor.count

    def __call__(
        self, key: int, updates: int, actor_rate: float, critic_rate: float
    ) -> dict[str, float]:
        """Make so many updates, each on the next rows of the batch. Return the mean figures."""
        self._numbers[:, RATE] = critic_rate, actor_rate, critic_rate
        actor_updates = self._team.run(self._run, key, updates, self._every)
        error, value, entropy = self.work.sums[:, : len(FIGURES)].sum(axis=0).tolist()
        self.work.sums[:] = 0
        figures = {"value_loss": error / (2 * updates), "value": value / (2 * updates)}
        return figures | {"entropy": entropy / actor_updates} if actor_updates else figures


def _normals() -> np.ndarray:
    """Return a standard normal's quantiles, shuffled. The first follow the last once more."""
    quantiles = [NormalDist().inv_cdf((k + 0.5) / NORMALS) for k in range(NORMALS)]
    shuffled = np.random.default_rng(0).permutation(np.array(quantiles, np.float32))
    return np.resize(shuffled, NORMALS + WIDTH)


@kernel
def _update(
    key: int,
    updates: int,
    actor_every: int,
    board: np.ndarray,
    task: int,
    work: Work,
    counts: tuple[np.ndarray, np.ndarray],
    temperature: np.ndarray,
) -> int:
    """Return how many of the updates were the actor's too."""
    tiles, actor_updates = len(work.columns), 0
    for update in range(updates):
        actor_learns = counts[0][0] % actor_every == 0
        work.words[KEY], work.words[UPDATE], work.words[ACTOR_LEARNS] = key, update, actor_learns
        work.numbers[ACTOR, TEMPERATURE] = math.exp(temperature[0])
        share(board, task, 2 * tiles, 1, ACT)
        share(board, task, 2 * tiles, 1, VALUE)
        share(board, task, len(work.sums), 1, DIFFERENTIATE)
        share(board, task, 2, 1, DESCEND)
        if actor_learns:
            _tune_temperature(work, temperature, counts[1][0])
            actor_updates += 1
    return actor_updates


@kernel
def _task(first: int, last: int, phase: int, thread: int, work: Work) -> None:
    tiles, shards = len(work.columns), len(work.grads[0])
    for task in range(first, last):
        if phase == ACT:
            _act(work, task // 2, task % 2)
        elif phase == VALUE:
            _value(work, task // tiles, task % tiles, thread)
        elif phase == DIFFERENTIATE:
            # A thread that is done takes the other's last task, so that is one of the actor's.
            half = shards + shards // 2
            critic, shard = (0, task) if task < half else (1, task - half)
            if shard < shards:
                _differentiate(work, 2 * critic, shard, thread)
            else:
                _differentiate(work, ACTOR, shard - shards + critic * (shards // 2), thread)
        else:
            _descend(work, task)


@kernel
def _count(work: Work, tile: int) -> int:
    return min(TILE, work.rows - tile * TILE)


@kernel
def _row(work: Work, tile: int, row: int) -> int:
    return (tile * work.columns.shape[1] + row) * TILE


@kernel
def _actions(work: Work, tile: int, kind: int) -> int:
    return _row(work, tile, TAKEN + kind * work.batch.actions.shape[1])


@kernel
def _act(work: Work, tile: int, is_next: int) -> None:
    batch, plan, outputs = work.batch, work.actor.plans[0], work.actor.workspace
    count, start = _count(work, tile), work.words[UPDATE] * work.rows + tile * TILE
    slots, place = batch.next_slots if is_next else batch.slots, 2 * tile + is_next
    width = batch.actions.shape[1]
    for k in range(count):
        for part in range(slots.shape[1]):
            work.actor.rows[place, k, part] = slots[start + k, part]
    call(work.routines[ACTOR, ENCODE], count, work.frame_size, place, 0)
    if not is_next:
        for k in range(count):
            work.columns[tile, REWARD, k] = batch.rewards[start + k]
            work.columns[tile, DISCOUNT, k] = batch.discounts[start + k]
            for number in range(width):
                work.columns[tile, TAKEN + number, k] = batch.actions[start + k, number]
        if not work.words[ACTOR_LEARNS]:
            return
    call(work.routines[ACTOR, FORWARD], count, 0, IN_PLACE, place)
    for lane in range(0, count, WIDTH):
        log_prob = lanes.full(0)
        for number in range(width):
            at = number * TILE + lane
            mean = place * plan.size + plan.output + at
            uniform = uniform_at(work.words[KEY], 2 * ((start + lane) * width + number) + is_next)
            noise = load(work.normals, int(uniform * NORMALS))
            spread = load(outputs, mean + width * TILE)
            action, own = sac.act(lanes, load(outputs, mean), spread, noise)
            store(work.columns, _actions(work, tile, DRAWN + is_next) + at, action)
            log_prob += own
            if not is_next:
                store(work.columns, _actions(work, tile, NOISE) + at, noise)
        store(work.columns, _row(work, tile, LOG_PROB + is_next) + lane, log_prob)


@kernel
def _criticise(work: Work, critic: int, tile: int, kind: int, thread: int) -> int:
    """Value a tile's actions of one kind, and return where the values are."""
    plan, own = work.critic.plans[0], work.critic.workspace
    is_next, width = kind == NEXT_DRAWN, work.batch.actions.shape[1]
    inputs, state_rows = thread * plan.size + plan.input, plan.raw - width
    states = (2 * tile + is_next) * work.actor.plans[0].size + work.actor.plans[0].input
    for at in range(0, state_rows * TILE, WIDTH):
        store(own, inputs + at, load(work.actor.workspace, states + at))
    for at in range(0, width * TILE, WIDTH):
        action = load(work.columns, _actions(work, tile, kind) + at)
        store(own, inputs + state_rows * TILE + at, action)
    member = FROZEN * work.vectors[0].shape[1] if is_next else 0
    call(work.routines[2 * critic, FORWARD], _count(work, tile), member, IN_PLACE, thread)
    return thread * plan.size + plan.output


@kernel
def _value(work: Work, critic: int, tile: int, thread: int) -> None:
    plan, own, count = work.critic.plans[0], work.critic.workspace, _count(work, tile)
    values = _criticise(work, critic, tile, NEXT_DRAWN, thread)
    for lane in range(0, count, WIDTH):
        store(work.columns, _row(work, tile, NEXT_VALUES + critic) + lane, load(own, values + lane))
    if not work.words[ACTOR_LEARNS]:
        return
    _criticise(work, critic, tile, DRAWN, thread)
    for lane in range(0, count, WIDTH):
        store(work.columns, _row(work, tile, VALUES + critic) + lane, load(own, values + lane))
        store(own, values + plan.gradients + lane, lanes.full(1))
    call(work.routines[2 * critic, BACKWARD], count, NO_WEIGHTS, thread, 0)
    first, width = work.critic.operations[0], work.batch.actions.shape[1]
    multiply(
        (work.vectors[2 * critic], (first.inputs - width) * first.units, first.units, 1),
        (own, thread * plan.size + first.target + plan.gradients, TILE),
        (work.columns, _actions(work, tile, BY_ACTION + critic), TILE),
        (width, -(-count // WIDTH) * WIDTH, first.units),
        False,
    )


@kernel
def _differentiate(work: Work, network: int, shard: int, thread: int) -> None:
    if network == ACTOR and not work.words[ACTOR_LEARNS]:
        return
    shards, size = work.grads[network].shape
    tiles, task = len(work.columns), network * shards + shard
    clear(work.grads[network], shard, size)
    for tile in range(shard * tiles // shards, (shard + 1) * tiles // shards):
        if network == ACTOR:
            _actor_loss(work, tile, task)
        else:
            _critic_loss(work, network // 2, tile, task, thread)
        place = 2 * tile if network == ACTOR else thread
        call(work.routines[network, BACKWARD], _count(work, tile), shard * size, place, 0)


@kernel
def _column(work: Work, tile: int, row: int, lane: int) -> Lanes:
    return load(work.columns, _row(work, tile, row) + lane)


@kernel
def _both(work: Work, first: int, apart: int) -> tuple[Lanes, Lanes]:
    """Return what each critic left in `columns`."""
    return load(work.columns, first), load(work.columns, first + apart)


@kernel
def _critic_loss(work: Work, critic: int, tile: int, task: int, thread: int) -> None:
    own, gradients = work.critic.workspace, work.critic.plans[0].gradients
    values = _criticise(work, critic, tile, 0, thread)
    for lane in range(0, _count(work, tile), WIDTH):
        next_value = sac.soft_value(
            lanes,
            _both(work, _row(work, tile, NEXT_VALUES) + lane, TILE),
            _column(work, tile, NEXT_LOG_PROB, lane),
            work.numbers[ACTOR, TEMPERATURE],
            work.numbers[ACTOR, PESSIMISM],
        )
        value, weight = load(own, values + lane), _column(work, tile, SHARE, lane)
        reward, discount = _column(work, tile, REWARD, lane), _column(work, tile, DISCOUNT, lane)
        _, grad, (square,) = sac.critic_loss(lanes, value, reward, discount, next_value)
        store(own, values + gradients + lane, weight * grad)
        work.sums[task, 0] += lanes.total(weight * square)
        work.sums[task, 1] += lanes.total(weight * value)


@kernel
def _actor_loss(work: Work, tile: int, task: int) -> None:
    plan, own, columns = work.actor.plans[0], work.actor.workspace, work.columns
    width, temperature = work.batch.actions.shape[1], work.numbers[ACTOR, TEMPERATURE]
    for lane in range(0, _count(work, tile), WIDTH):
        weight = _column(work, tile, SHARE, lane)
        values = _both(work, _row(work, tile, VALUES) + lane, TILE)
        first = sac.blend(lanes, values, work.numbers[ACTOR, PESSIMISM])
        work.sums[task, 2] -= lanes.total(weight * _column(work, tile, LOG_PROB, lane))
        for at in range(lane, width * TILE, TILE):
            mean = 2 * tile * plan.size + plan.output + at
            spread = mean + width * TILE
            by_action = _both(work, _actions(work, tile, BY_ACTION) + at, width * TILE)
            by_mean, by_spread = sac.actor_grads(
                lanes,
                load(own, spread),
                load(columns, _actions(work, tile, NOISE) + at),
                load(columns, _actions(work, tile, DRAWN) + at),
                first * by_action[0] + (1 - first) * by_action[1],
                temperature,
            )
            store(own, mean + plan.gradients, weight * by_mean)
            store(own, spread + plan.gradients, weight * by_spread)


@kernel
def _descend(work: Work, critic: int) -> None:
    """Step a critic, and with the first the actor too."""
    call(work.routines[2 * critic, STEP], 0, 0, 0, 0)
    vectors, tau = work.vectors[2 * critic], work.numbers[ACTOR, TAU]
    frozen = FROZEN * vectors.shape[1]
    for at in range(0, vectors.shape[1], WIDTH):
        target = load(vectors, frozen + at)
        store(vectors, frozen + at, target + tau * (load(vectors, at) - target))
    if critic == 0 and work.words[ACTOR_LEARNS]:
        call(work.routines[ACTOR, STEP], 0, 0, 0, 0)


@kernel
def _tune_temperature(work: Work, temperature: np.ndarray, count: int) -> None:
    """Lower it while the policy's entropy is above the target, and raise it while below."""
    excess = -work.numbers[ACTOR, TARGET_ENTROPY]
    for tile in range(len(work.columns)):
        for lane in range(0, _count(work, tile), WIDTH):
            weight = _column(work, tile, SHARE, lane)
            excess -= lanes.total(weight * _column(work, tile, LOG_PROB, lane))
    step, temperature[1], temperature[2] = adam(
        np, excess, temperature[1], temperature[2], corrections(float(count)), EPSILON
    )
    temperature[0] = min(max(temperature[0] - work.numbers[0, RATE] * step, -20), 10)
