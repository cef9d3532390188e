"""The runner's own duties, on a world that only counts."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from pocketrl import PocketError
from pocketrl.policy import Field
from pocketrl.worlds import RUNNING, WON, World, kernel
from pocketrl.worlds.chance import random
from pocketrl.worlds.single import WorldEnv
from pocketrl.worlds.vector import WorldVectorEnv

FRAMES, ACTION, DRAW = range(3)


@kernel
def reset(state, level, rng):
    state.frames, state.action, state.draw = 0, 0, random(rng)


@kernel
def step(state, level, action, rng):
    state.frames, state.action, state.draw = state.frames + 1, action, random(rng)
    return float(action), WON if state.frames == level.length else RUNNING


@kernel
def observe(state, level, out):
    out[FRAMES], out[ACTION], out[DRAW] = state.frames, state.action, state.draw


@kernel
def cell(state, level):
    return 10 * state.frames + state.action


@kernel
def choose(state, level, baseline, rng):
    return state.frames % 3


def counter(length=10, cell=cell):
    state = np.dtype([("frames", "i8"), ("action", "i8"), ("draw", "f8")])
    return World(
        name="counter",
        state=state,
        level=np.array((length,), [("length", "i8")]),
        fields=tuple(map(Field, state.names)),
        actions=("0", "1", "2"),
        winnable=True,
        baselines=("cycle",),
        reset=reset,
        step=step,
        observe=observe,
        cell=cell,
        choose=choose,
    )


def started(copies=3, length=10, **options):
    envs = WorldVectorEnv(counter(length), copies, **options)
    envs.reset(seed=0)
    return envs


def test_frame_skip_adds_rewards_and_stops_at_an_ending():
    env = WorldEnv(counter(), frameskip=4)
    env.reset()
    steps = [env.step(2)[1:] for _ in range(3)]
    assert steps == [(8, False, False, {})] * 2 + [(4, True, False, {"is_success": True})]
    with pytest.raises(ResetNeeded):
        env.step(0)


def test_the_time_limit_counts_frames_and_an_ending_outranks_it():
    for limit, expected in ((9, (9, False, True)), (10, (10, True, False))):
        results = started(1, frameskip=50, time_limit=limit).step([1])
        assert tuple(part[0] for part in results[1:4]) == expected


def test_a_baseline_holds_each_choice_for_the_frame_skip():
    assert started(1, frameskip=4).play("cycle")[1] == 4 * 0 + 4 * 1 + 2 * 2


@pytest.mark.parametrize(("frameskip", "stuck"), [(1, 0.25), (2, 0.25**2)])
def test_each_frame_may_repeat_the_last_action(frameskip, stuck):
    envs = started(20_000, frameskip=frameskip, repeat_action_probability=0.25)
    taken = envs.step(np.ones(20_000, int))[0][:, ACTION]
    assert np.mean(taken == 0) == pytest.approx(stuck, abs=0.01)


def test_sticky_actions_leave_the_worlds_own_draws_alone():
    plain, sticky = started(), started(repeat_action_probability=0.5)
    np.testing.assert_equal(*(envs.step([1, 1, 1])[0][:, DRAW] for envs in (plain, sticky)))


def test_without_auto_reset_a_copy_waits_for_its_reset_mask():
    envs = started(2, length=1, autoreset_mode=AutoresetMode.DISABLED)
    envs.step([1, 1])
    observations, rewards, terminated, _, _ = envs.step([1, 1])
    assert observations[:, FRAMES].tolist() == [1, 1] and not rewards.any() and not terminated.any()
    observations, _ = envs.reset(options={"reset_mask": np.array([False, True])})
    assert observations[:, FRAMES].tolist() == [1, 0]


@pytest.mark.parametrize("copies", [True, False])
def test_results_are_overwritten_only_on_request(copies):
    envs = started(copy=copies)
    first = envs.step([0, 0, 0])[0]
    envs.step([0, 0, 0])
    assert first[0, FRAMES] == (1 if copies else 2)


def test_cells_come_from_the_world_and_disturb_nothing():
    envs = started(copy=False)
    rewards = envs.step([0, 1, 2])[1]
    assert envs.cells().tolist() == [10, 11, 12] and rewards.tolist() == [0, 1, 2]
    with pytest.raises(PocketError, match="no cell"):
        WorldVectorEnv(counter(cell=None)).cells()


def test_seeds_part_the_futures_of_restored_copies():
    envs, twin = started(4), started(4)
    saved = envs.snapshot()[[3, 3, 3]]
    observations, _ = envs.restore(saved, [0, 1, 2], seeds=[7, 7, 8])
    assert len(set(observations[:, DRAW])) == 1
    draws = envs.step([0] * 4)[0][:, DRAW]
    assert draws[0] == draws[1] and len(set(draws)) == 3
    assert draws[3] == twin.step([0] * 4)[0][3, DRAW]


def test_a_changed_or_foreign_snapshot_is_refused_and_loads_nothing():
    envs = started()
    saved = envs.snapshot()
    for place in range(saved.shape[1]):
        changed = saved.copy()
        changed[1, place] ^= 0x80
        with pytest.raises(PocketError, match="has been changed"):
            envs.restore(changed)
    for other in (started(length=11).snapshot(), np.zeros_like(saved)):
        with pytest.raises(PocketError, match="not taken of this level"):
            envs.restore(other)
    for mistake in ({"indices": [0, 1, 3]}, {"seeds": [1]}, {"seeds": [0.5] * 3}):
        with pytest.raises(PocketError):
            envs.restore(saved, **mistake)
    np.testing.assert_equal(envs.snapshot(), saved)


def test_a_deep_copy_lives_its_own_life():
    env = WorldEnv(counter())
    env.reset(seed=0)
    env.snapshot()
    twin = copy.deepcopy(env)
    ahead = [twin.step(1)[0] for _ in range(2)]
    np.testing.assert_equal([env.step(1)[0] for _ in range(2)], ahead)
    np.testing.assert_equal(twin.snapshot(), env.snapshot())
    assert ahead[1][FRAMES] == 2


@pytest.mark.parametrize(
    "options",
    [
        {"frameskip": 0},
        {"frameskip": 1.5},
        {"repeat_action_probability": 2},
        {"time_limit": -1},
        {"threads": 0},
        {"obs_type": "colour"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(PocketError, match=next(iter(options))):
        started(**options)


def test_a_world_with_no_picture_refuses_pixels():
    with pytest.raises(PocketError, match="no picture"):
        gymnasium.make("pocketrl/dew-25-v0", obs_type="rgb")
