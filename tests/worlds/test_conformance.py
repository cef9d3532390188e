"""What every world promises. A world joins this suite by being in the catalog."""

import functools
import multiprocessing
import pkgutil
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from pocketrl import PocketError
from pocketrl.worlds import WORLDS
from tests.worlds.actions import draw_actions

COPIES = 5
STEPS = 120


def pytest_generate_tests(metafunc):
    """Run each test on every world; one that asks for `drawn` and so on, on those that are."""
    for argument, function in {
        "name": "step",
        "drawn": "draw",
        "celled": "cell",
        "guided": "choose",
    }.items():
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, [n for n in WORLDS if getattr(world_of(n), function)])


@functools.cache
def world_of(name):
    return pkgutil.resolve_name(WORLDS[name].make)(**WORLDS[name].arguments)


def make(name, copies=COPIES, **options):
    return gymnasium.make_vec(f"pocketrl/{name}-v0", num_envs=copies, **options)


def play(envs, steps=STEPS, seed=0):
    """Take random actions, legal or not, and return all that came back."""
    actions = draw_actions(envs.single_action_space, (steps, COPIES), seed)
    results = [envs.step(row)[:4] for row in actions]
    return [np.array(column) for column in zip(*results, strict=True)]


def first_action(envs):
    return np.zeros(envs.action_space.shape, int)


def fresh_play(name, **options):
    envs = make(name, **options)
    envs.reset(seed=3)
    return play(envs)


def test_gymnasium_checker_has_no_complaint(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*symmetric and normalized")  # ours are in real units
        check_env(gymnasium.make(f"pocketrl/{name}-v0").unwrapped, skip_render_check=True)


def test_observations_stay_in_their_space(name):
    envs = make(name, frameskip=4)
    envs.reset(seed=0)
    observations, rewards, _, _ = play(envs, steps=400)
    space = envs.single_observation_space
    assert (observations >= space.low).all() and (observations <= space.high).all()
    assert np.isfinite(rewards).all()


def test_a_seed_decides_everything_even_after_other_episodes(name):
    envs = make(name, repeat_action_probability=0.25)
    envs.reset(seed=99)
    play(envs, seed=1)
    envs.reset(seed=3)
    np.testing.assert_equal(play(envs), fresh_play(name, repeat_action_probability=0.25))


def test_a_single_environment_equals_its_copy_in_a_batch(name):
    envs, env = make(name), gymnasium.make(f"pocketrl/{name}-v0")
    np.testing.assert_equal(envs.reset(seed=10)[0][2], env.reset(seed=12)[0])
    for action in draw_actions(env.action_space, (STEPS,)):
        batch, single = envs.step(np.array([action] * COPIES)), env.step(action)
        np.testing.assert_equal([part[2] for part in batch[:4]], list(single[:4]))
        if single[2] or single[3]:
            np.testing.assert_equal(envs.step(first_action(envs))[0][2], env.reset()[0])


def test_a_snapshot_restores_into_another_environment(name):
    envs, other = (make(name, repeat_action_probability=0.25) for _ in range(2))
    envs.reset(seed=0)
    last = play(envs, steps=30)[0][-1]
    np.testing.assert_equal(other.restore(envs.snapshot())[0], last)
    np.testing.assert_equal(play(other, seed=1), play(envs, seed=1))


def test_a_cut_off_is_not_an_ending(name):
    envs = make(name, time_limit=2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs.reset(seed=0)
    _, _, terminated, truncated = play(envs, steps=2)
    assert not terminated.any()
    assert truncated.tolist() == [[False] * COPIES, [True] * COPIES]


def test_both_auto_reset_modes_show_the_same_episodes(name):
    later = make(name, time_limit=3)
    at_once = make(name, time_limit=3, autoreset_mode=AutoresetMode.SAME_STEP)
    actions = first_action(later)
    for envs in (later, at_once):
        envs.reset(seed=0)
        play(envs, steps=2)
    final = later.step(actions)[0]
    first, filler_reward, *flags, _ = later.step(actions)
    observation, _, _, _, info = at_once.step(actions)
    np.testing.assert_equal(info["final_obs"], final)
    np.testing.assert_equal(observation, first)
    assert not filler_reward.any() and not np.any(flags)


def test_thread_count_changes_nothing(name):
    np.testing.assert_equal(fresh_play(name, threads=3), fresh_play(name, threads=1))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_threads(name):
    expected = fresh_play(name, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(fresh_play(name, threads=2), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_misuse_is_refused(name):
    envs = make(name)
    with pytest.raises(ResetNeeded):
        envs.step(first_action(envs))
    envs.reset(seed=0)
    right = first_action(envs)
    wrong = [right + np.nan, right + np.inf, right.astype(str), right[1:], right[..., None]]
    if not world_of(name).is_continuous:
        wrong += [right + envs.single_action_space.n, right - 1, right + 0.5]
    for actions in wrong:
        with pytest.raises(PocketError, match=r"[Aa]ction"):
            envs.step(actions)
    with pytest.raises(PocketError, match="snapshot"):
        envs.restore(envs.snapshot()[:, :-1])


def test_drawing_never_changes_state(drawn):
    pixels, features = make(drawn, obs_type="grayscale", frameskip=3), make(drawn, frameskip=3)
    for envs in (pixels, features):
        envs.reset(seed=0)
    np.testing.assert_equal(play(pixels)[1:], play(features)[1:])
    before = pixels.snapshot()
    frames = pixels.restore(before)[0]
    np.testing.assert_equal(pixels.restore(pixels.snapshot())[0], frames)
    np.testing.assert_equal(pixels.snapshot(), before)
    np.testing.assert_equal(features.restore(before)[0], features.restore(features.snapshot())[0])


def test_rendering_is_the_colour_observation_at_full_size(drawn):
    envs = make(drawn, render_mode="rgb_array")
    envs.reset(seed=0)
    play(envs, steps=30)
    before = envs.snapshot()
    frames = envs.render()
    np.testing.assert_equal(envs.snapshot(), before)
    same = make(drawn, obs_type="rgb", obs_size=envs.unwrapped.world.view[::-1])
    np.testing.assert_equal(same.restore(before)[0], frames)
    assert frames[0].std() > 0


@pytest.mark.parametrize("size", [(1, 1), (7, 131), (84, 84)])
def test_frames_of_any_size_are_the_same_in_gray_and_in_colour(drawn, size):
    frames = {}
    for obs_type in ("grayscale", "rgb"):
        envs = make(drawn, obs_type=obs_type, obs_size=size, frameskip=8)
        envs.reset(seed=0)
        frames[obs_type] = play(envs, steps=20)[0]
    assert frames["rgb"].shape == (20, COPIES, *size, 3) and frames["rgb"].dtype == np.uint8
    assert np.abs(frames["rgb"] @ [0.299, 0.587, 0.114] - frames["grayscale"]).max() < 2


def test_following_a_baselines_advice_is_playing_it(guided):
    options = {"time_limit": 30, "frameskip": 2, "repeat_action_probability": 0.25}
    advised, played = (make(guided, autoreset_mode="Disabled", **options) for _ in range(2))
    baseline = world_of(guided).baselines[-1]
    for envs in (advised, played):
        envs.reset(seed=0)
    steps = [advised.step(advised.advice(baseline)) for _ in range(15)]
    last, returns, *_ = played.play(baseline)
    np.testing.assert_allclose(sum(step[1] for step in steps), returns)
    np.testing.assert_equal(steps[-1][0], last)


def test_cells_follow_the_state(celled):
    envs, other = make(celled, frameskip=4), make(celled)
    envs.reset(seed=0)
    seen = set()
    for seed in range(10):
        play(envs, steps=5, seed=seed)
        other.restore(envs.snapshot())
        np.testing.assert_equal(other.cells(), envs.cells())
        seen.update(envs.cells())
    assert len(seen) > 1
