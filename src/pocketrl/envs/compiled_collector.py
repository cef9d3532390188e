"""Collects rollouts from a compiled world. A thread takes a block of copies through each."""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.compiled.actor import CompiledActor
from pocketrl.compiled.lanes import WIDTH
from pocketrl.compiled.memory import copy_bytes
from pocketrl.compiled.program import TILE
from pocketrl.compiled.random import bits_at, uniform_at
from pocketrl.compiled.routine import Routine, call
from pocketrl.compiled.team import team
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.copies_view import (
    CopiesView,
    allows_any,
    is_finite,
    outcome_of,
    push_frame,
    row_at,
    set_action,
)
from pocketrl.envs.rollout import CUT, RUNNING, ActorMaker, Rollout, StartStates
from pocketrl.policy.acting import Behaviour
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.loop import CELLS, EPISODES, SHOW, STEP
from pocketrl.worlds.rows import bytes_of

WHOLE = -1  # in place of one step
KEY, FAULT = range(2)  # the words that a rollout shares: the second is 1 + the step of a fault


class CompiledCollector:
    """An actor that is not compiled, such as one on pixels, is called between single steps."""

    def __init__(
        self, env: BatchedEnv, batch: Batch, make_actor: ActorMaker, horizon: int, cells: bool
    ) -> None:
        self._env, self._batch, self._team = env, batch, team(batch.cores)
        self.rollout = Rollout.empty(env, horizon, masked=env.masks is not None, cells=cells)
        self._observations = np.asarray(self.rollout.observations)
        self._actor = make_actor(self.rollout.decisions())
        self._returns, self._words = np.zeros(env.count), np.zeros(2, np.int64)
        together = self._actor.rows_at_once if isinstance(self._actor, CompiledActor) else 1
        self._block = block_size(env.count, batch.cores, together)

    def take_up(self, start_states: StartStates | None) -> None:
        env, batch = self._env, self._batch
        self._observations[-1], self._returns[:] = env.observations, env.returns
        self.rollout.masks[-1] = True if env.masks is None else env.masks
        none, no_bytes = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)
        starts = StartStates(no_bytes, no_bytes, none, none, none, none)
        if start_states:
            seen = start_states.observations
            starts = start_states._replace(observations=seen.reshape(len(seen), -1).view(np.uint8))
        memory = [
            (rows.ctypes.data, rows.shape[1]) for rows in bytes_of((batch.copies, batch.states))
        ]
        self._roll = Routine(
            _roll,
            self._actor.routine if isinstance(self._actor, CompiledActor) else 0,
            CopiesView.of(batch),
            self.rollout.as_bytes(),
            self._returns,
            self._words,
            starts,
            np.array(memory, np.int64),
            batch.copies.view(np.uint64).reshape(env.count, -1),  # which begin with their keys
        )

    def collect(self, behaviour: Behaviour, key: int) -> bool:
        env, horizon = self._env, len(self.rollout.actions)
        self._actor.prepare(behaviour, key)
        self._words[KEY] = key >> 1  # which gives other numbers than the actor's
        if isinstance(self._actor, CompiledActor):
            stopped = self._advance(WHOLE)
        else:
            self._observations[0], self.rollout.masks[0] = (
                self._observations[-1],
                self.rollout.masks[-1],
            )
            stopped = 0
            for t in range(horizon):
                self._actor.act(t * env.count, (t + 1) * env.count)
                stopped += self._advance(t)
        env.steps += horizon * env.count
        return stopped > 0

    def hand_back(self) -> None:
        self._env.observations = self._observations[-1].copy()
        self._env.returns = self._returns.copy()

    def _advance(self, step: int) -> int:
        env = self._env
        stopped = self._team.share(self._roll, env.count, self._block, step)
        if self._words[FAULT]:
            env.steps += int(self._words[FAULT]) * env.count
            env.returns = self._returns
            out = self._batch.out
            env.verify(self._batch.observations, out.final_observations, out.masks)
        return stopped


def block_size(copies: int, threads: int, together: int) -> int:
    """Return how many copies a thread takes at a time, of which an actor likes `together`."""
    share = -(-copies // threads)
    return min(-(-share // WIDTH) * WIDTH, TILE) if together > 1 else -(-share // 8)


@kernel
def _roll(
    first: int,
    last: int,
    step: int,
    thread: int,
    actor: int,
    view: CopiesView,
    rollout: Rollout,
    returns: np.ndarray,
    words: np.ndarray,
    starts: StartStates,
    memory: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Take one `step`, whose actions are chosen, or the `WHOLE` rollout. Count the endings."""
    horizon, count = rollout.rewards.shape
    begin, end = (0, horizon) if step == WHOLE else (step, step + 1)
    if step == WHOLE:
        for rows in (rollout.observations, rollout.masks):
            size = (last - first) * rows.shape[2]
            copy_bytes(row_at(rows, first), row_at(rows, horizon * count + first), size)
    stopped = 0
    for t in range(begin, end):
        if step == WHOLE:
            call(actor, t * count + first, t * count + last, 0, thread)
        for i in range(first, last):
            set_action(view, i, rollout.actions[t, i])
        call(view.run, first, last, STEP, thread)
        if rollout.cells.size:
            call(view.run, first, last, CELLS, thread)
            for i in range(first, last):
                rollout.cells[t, i] = view.actions[i]
        for i in range(first, last):
            if not _record(view, rollout, returns, t, i):
                words[FAULT] = t + 1
                return stopped
            if len(starts.pool):
                _follow(view, rollout, starts, memory, keys, words[KEY], t, i)
            if rollout.outcomes[t, i] != RUNNING:
                rollout.returns[t, i], returns[i] = returns[i], 0.0
                stopped += 1
    return stopped


@kernel
def _record(view: CopiesView, rollout: Rollout, returns: np.ndarray, t: int, i: int) -> bool:
    """Write down copy `i`'s step, and return whether all that it gave is sound."""
    count, size, width = len(returns), rollout.observations.shape[2], view.masks.shape[1]
    now = t * count + i
    before, after = row_at(rollout.observations, now), row_at(rollout.observations, now + count)
    rollout.rewards[t, i], rollout.outcomes[t, i] = view.rewards[i], outcome_of(view, i)
    returns[i] += view.rewards[i]
    is_sound = np.isfinite(returns[i]) and is_finite(view.readings, i) and allows_any(view.masks, i)
    if width:
        copy_bytes(row_at(rollout.masks, now + count), row_at(view.masks, i), width)
    if rollout.outcomes[t, i] == RUNNING:
        push_frame(after, before, size, view.observations, i)
        return is_sound
    push_frame(row_at(rollout.last_observations, now), before, size, view.final_observations, i)
    anything = not allows_any(view.final_masks, i)
    for action in range(width):
        rollout.last_masks[t, i, action] = anything or view.final_masks[i, action] != 0
    frame = view.observations.shape[1]
    for target in range(after, after + size, frame):
        copy_bytes(target, row_at(view.observations, i), frame)
    return is_sound and is_finite(view.final_readings, i)


@kernel
def _follow(
    view: CopiesView,
    rollout: Rollout,
    starts: StartStates,
    memory: np.ndarray,
    keys: np.ndarray,
    key: int,
    t: int,
    i: int,
) -> None:
    """Cut copy `i` off if it is out of time, and give it a new start if it has stopped."""
    count, size, width = len(keys), rollout.observations.shape[2], view.masks.shape[1]
    now = t * count + i
    shown, legal = row_at(rollout.observations, now + count), row_at(rollout.masks, now + count)
    starts.left[i] -= 1
    is_late = starts.left[i] == 0 and rollout.outcomes[t, i] == RUNNING
    if is_late:
        rollout.outcomes[t, i] = CUT
        copy_bytes(row_at(rollout.last_observations, now), shown, size)
        copy_bytes(row_at(rollout.last_masks, now), legal, width)
    if rollout.outcomes[t, i] == RUNNING:
        return
    start = starts.pool[int(uniform_at(key, 2 * now) * len(starts.pool))]
    rollout.starts[t, i] = starts.starts[i]
    starts.starts[i], starts.left[i] = start, starts.limits[start]
    # The world's own beginning may vary from episode to episode, so it is kept where it can be.
    if start == 0 and not is_late:
        return
    source = row_at(starts.snapshots, start)
    for part in range(len(memory)):
        address, length = memory[part, 0], memory[part, 1]
        copy_bytes(address + i * length, source, length)
        source += length
    keys[i, EPISODES], view.actions[i] = bits_at(key, 2 * now + 1), True
    call(view.run, i, i + 1, SHOW, 0)
    copy_bytes(shown, row_at(starts.observations, start), size)
    copy_bytes(legal, row_at(view.masks, i), width)
