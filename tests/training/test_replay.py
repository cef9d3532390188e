"""The replay against a brute-force twin that keeps every transition whole."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.host_collector import HostCollector
from pocketrl.envs.rollout import ENDED, FILLER
from pocketrl.envs.spaces import describe
from pocketrl.policy.acting import Behaviour
from pocketrl.training.engines.replay import Replay
from tests.toys import Recall, Toy
from tests.training.trainers import Scripted

GAMMA = 0.5


class Noise(Toy):
    """No two frames are alike. Episodes end or are cut off at random."""

    def observe(self):
        return self.np_random.random(1, np.float32)

    def play(self, action):
        luck = self.np_random.random()
        return luck, luck < 0.15, luck > 0.85


def opened(toy, copies, horizon, stack, mode=AutoresetMode.SAME_STEP, **keywords):
    """Return a replay, and a function that adds a rollout of random actions and returns that."""
    envs, rng = SyncVectorEnv([toy] * copies, autoreset_mode=mode), np.random.default_rng(0)
    env = BatchedEnv(envs, describe(envs.single_observation_space, spaces.Discrete(2)), stack)
    env.reset(range(copies))
    actor = partial(Scripted, lambda seen: rng.integers(2, size=len(seen)))
    collector = HostCollector(env, actor, horizon, cells=False)
    replay = Replay(env, collector.rollout, gamma=GAMMA, **keywords)

    def add():
        collector.collect(Behaviour(), 0)
        replay.add(collector.rollout)
        return deepcopy(collector.rollout)

    return replay, add


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    horizon=st.sampled_from([1, 7, 45]),
    rollouts=st.integers(1, 9),
    mode=st.sampled_from([AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP]),
    prioritised=st.booleans(),
)
def test_every_draw_is_a_transition_that_happened(
    stack, n_step, horizon, rollouts, mode, prioritised
):
    replay, add = opened(Noise, 3, horizon, stack, mode, capacity=60, rows=200, n_step=n_step)
    logs = [[], [], []]
    for each in (add() for _ in range(rollouts)):
        for t, i in np.argwhere(each.outcomes != FILLER):
            stopped, ended = each.stopped[t, i], each.outcomes[t, i] == ENDED
            after = each.last_observations[t, i] if stopped else each.observations[t + 1, i]
            done = each.observations[t, i], each.actions[t, i, 0], each.rewards[t, i]
            logs[i].append((*done, after, stopped, ended))
    expected = {}
    for log in logs:
        for t, (observation, action, *_) in enumerate(log):
            total, discount = 0.0, 1.0
            for _, _, reward, after, stopped, ended in log[t : t + n_step]:  # noqa: B007
                total, discount = total + discount * reward, discount * GAMMA * (not ended)
                if stopped:
                    break
            expected[observation.tobytes()] = (action, total, discount, after)

    batch = replay.draw(5, prioritised=prioritised)

    for k, observation in enumerate(batch.frames[batch.slots]):
        action, total, discount, after = expected[observation.tobytes()]
        assert (batch.actions[k, 0], batch.discounts[k]) == (action, discount)
        assert batch.rewards[k] == pytest.approx(total, rel=1e-5)
        assert batch.frames[batch.next_slots[k]].tobytes() == after.tobytes()


def test_draws_follow_the_priorities():
    replay, add = opened(Noise, 2, 100, 1, capacity=400, rows=20_000)
    add()
    used = np.flatnonzero(replay.slots.priorities)
    replay.draw(1)
    assert set(replay.drawn) == set(used)
    replay.reprioritise(np.where(replay.drawn == used[150], 199.0, 1.0))

    replay.draw(2, prioritised=True)

    assert (replay.drawn == used[150]).mean() == pytest.approx(0.5, abs=0.02)
    assert set(replay.drawn) == set(used)


def test_each_frame_is_stored_once_as_bytes():
    replay, _ = opened(lambda: Recall((84, 84), np.uint8), 4, 1, 4, capacity=1024, rows=1)
    assert sum(array.nbytes for array in replay.arrays().values()) < 1024 * 84 * 84 * 1.01
