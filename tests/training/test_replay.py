"""The replay against a brute-force twin that keeps every transition whole."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.spaces import describe
from pocketrl.training.replay import Replay
from tests.toys import Recall, Toy

GAMMA = 0.5


class Noise(Toy):
    """No two frames are alike. Episodes end or are cut off at random."""

    def observe(self):
        return self.np_random.random(1, np.float32)

    def play(self, action):
        luck = self.np_random.random()
        return luck, luck < 0.15, luck > 0.85


def open_stream(toy, copies, stack, mode=AutoresetMode.SAME_STEP):
    envs = SyncVectorEnv([toy] * copies, autoreset_mode=mode)
    stream = BatchedEnv(envs, describe(envs.single_observation_space, spaces.Discrete(2)), stack)
    stream.reset(range(copies))
    return stream


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    steps=st.integers(1, 90),
    mode=st.sampled_from([AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP]),
    prioritised=st.booleans(),
)
def test_every_draw_is_a_transition_that_happened(stack, n_step, steps, mode, prioritised):
    stream, rng = open_stream(Noise, 3, stack, mode), np.random.default_rng(0)
    replay = Replay(stream, 60, n_step, GAMMA)
    replay.begin()
    logs = [[], [], []]
    for _ in range(steps):
        before, actions = stream.observations.copy(), rng.integers(2, size=3)
        step = stream.step(actions)
        replay.add(actions, step)
        after, stopped, ended = stream.observations.copy(), np.zeros(3, bool), np.zeros(3, bool)
        if step.ended:
            rows = step.ended.rows
            after[rows], stopped[rows] = step.ended.observations, True
            ended[rows] = step.ended.terminated
        for i in set(range(3)) - set([] if step.filler is None else step.filler):
            logs[i].append((before[i], actions[i], step.rewards[i], after[i], stopped[i], ended[i]))
    expected = {}
    for log in logs:
        for t, (observation, action, *_) in enumerate(log):
            total, discount = 0.0, 1.0
            for _, _, reward, after, stopped, ended in log[t : t + n_step]:  # noqa: B007
                total, discount = total + discount * reward, discount * GAMMA * (not ended)
                if stopped:
                    break
            expected[observation.tobytes()] = (action, total, discount, after)

    batch = replay.transitions(replay.draw(rng, 200, prioritised)[0])

    for k, observation in enumerate(batch["observations"]):
        action, total, discount, after = expected[observation.tobytes()]
        assert (batch["actions"][k], batch["discounts"][k]) == (action, discount)
        assert batch["rewards"][k] == pytest.approx(total, rel=1e-5)
        np.testing.assert_equal(batch["next_observations"][k], after)


def test_draws_follow_the_priorities():
    stream, rng = open_stream(Noise, 2, 1), np.random.default_rng(0)
    replay = Replay(stream, 400, 1, GAMMA)
    replay.begin()
    for _ in range(100):
        replay.add(np.zeros(2, int), stream.step(np.zeros(2, int)))
    used = np.flatnonzero(replay.slots.priorities)
    replay.reprioritise(used, np.where(used == used[150], 199.0, 1.0), 1.0)

    drawn, _ = replay.draw(rng, 20_000, prioritised=True)

    assert (drawn == used[150]).mean() == pytest.approx(0.5, abs=0.02)
    assert set(drawn) == set(used)


def test_each_frame_is_stored_once_as_bytes():
    stream = open_stream(lambda: Recall((84, 84), np.uint8), 4, stack=4)
    replay = Replay(stream, 1024, 3, GAMMA)
    assert sum(array.nbytes for array in replay.slots) < 1024 * 84 * 84 * 1.01
