"""Plays whole episodes of a compiled world, with no Python between their steps."""

import numpy as np
from gymnasium.vector import AutoresetMode

from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import CompiledActor
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import team
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.compiled_collector import block_size
from pocketrl.envs.copies_view import (
    CopiesView,
    allows_any,
    compiled_batch,
    is_finite,
    outcome_of,
    push_frame,
    row_at,
    set_action,
)
from pocketrl.envs.players import (
    WATCH_EVERY,
    HostPlayer,
    Played,
    Player,
    Watcher,
    one_decision_each,
)
from pocketrl.envs.rollout import ActorMaker
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.contract import RUNNING, WON
from pocketrl.worlds.loop import STEP

STEPS_AT_ONCE = 2048  # after which Python can notice Ctrl-C


def open_player(env: BatchedEnv, make_actor: ActorMaker, *, is_compiled: bool) -> Player:
    """Return the fastest player for an actor: within the world's loop, where both are compiled."""
    batch = compiled_batch(env)
    if is_compiled and batch and env.mode == AutoresetMode.DISABLED:
        return CompiledPlayer(env, batch, make_actor)
    return HostPlayer(env, make_actor)


class CompiledPlayer:
    """The copies must stand still once their episodes are over."""

    def __init__(self, env: BatchedEnv, batch: Batch, make_actor: ActorMaker) -> None:
        self._env, self._batch, self._played = env, batch, Played.start(env.count)
        view, stacks = CopiesView.of(batch), np.zeros((0, 0), np.uint8)
        self._observations = batch.observations
        if env.stack > 1:
            self._observations = env.observations.copy()
            stacks = self._observations.reshape(env.count, -1).view(np.uint8)
        decisions = one_decision_each(env, self._observations, view.masks)
        actor = make_actor(decisions)
        assert isinstance(actor, CompiledActor)
        self._block = block_size(env.count, batch.cores, actor.rows_at_once)
        self._block = 1 if actor.rows_at_once == 1 else self._block
        self._play = Routine(_play, actor.routine, view, decisions.actions, stacks, self._played)

    def play(self, cap: float, watch: Watcher | None = None) -> Played:
        env, played, length = self._env, self._played, 0
        for column, first in zip(played, Played.start(env.count), strict=True):
            column[:] = first
        self._observations[:] = env.observations
        while length < cap and played.running.any():
            if watch:
                watch(self._observations[played.running])
            steps = int(min(WATCH_EVERY if watch else STEPS_AT_ONCE, cap - length))
            if team(self._batch.cores).share(self._play, env.count, self._block, steps):
                env.steps += int(played.lengths.sum())
                env.returns, env.over = played.returns, ~played.running
                out = self._batch.out
                env.verify(self._batch.observations, out.final_observations, out.masks)
            length += steps
        return Played(*(column.copy() for column in played))


@kernel
def _play(
    first: int,
    last: int,
    steps: int,
    thread: int,
    actor: int,
    view: CopiesView,
    actions: np.ndarray,
    stacks: np.ndarray,
    played: Played,
) -> int:
    """Take a block of copies some steps on. Return 1 on meeting a fault, and otherwise 0."""
    for _ in range(steps):
        while first < last and not played.running[first]:
            first += 1
        while first < last and not played.running[last - 1]:
            last -= 1
        if first == last:
            break
        call(actor, first, last, 0, thread)
        for i in range(first, last):
            if not played.running[i]:
                continue
            set_action(view, i, actions[i])
            call(view.run, i, i + 1, STEP, thread)
            outcome = outcome_of(view, i)
            played.returns[i] += view.rewards[i]
            played.lengths[i] += 1
            if outcome != RUNNING:
                played.running[i], played.won[i] = False, outcome == WON
            can_go_on = outcome != RUNNING or allows_any(view.masks, i)
            if not (can_go_on and np.isfinite(played.returns[i]) and is_finite(view.readings, i)):
                return 1
            if len(stacks):
                push_frame(
                    row_at(stacks, i), row_at(stacks, i), stacks.shape[1], view.observations, i
                )
    return 0
