"""Continuous actions and drawn constants, in a world of a user's own."""

import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pocketrl
from pocketrl import PocketError
from pocketrl.policy import Field
from pocketrl.worlds import RUNNING, Constant, World, kernel, register
from pocketrl.worlds.chance import random
from pocketrl.worlds.single import WorldEnv

ROOT = Path(__file__).parents[2]
LOW, HIGH = np.array([0, -4, -4]), np.array([2e6, -1, -1])


@kernel
def reset(state, level, rng):
    state.luck, state.heat, state.left, state.right = random(rng), 0.0, 0.0, 0.0


@kernel
def step(state, level, action, rng):
    """Pays most for a heat of 1.5 million, and for vents at -2 and at their bound."""
    state.heat, state.left, state.right = action
    return action[2] - abs(action[1] + 2) - abs(action[0] / 1e6 - 1.5), RUNNING


@kernel
def observe(state, level, out):
    out[0], out[1], out[2], out[3] = state.heat, state.left, state.right, state.size


OVEN = World(
    name="oven",
    state=np.dtype([(name, "f8") for name in ("heat", "left", "right", "luck", "size", "wear")]),
    fields=(Field("heat"), Field("vent", (2,)), Field("size")),
    actions=(Field("heat", low=0, high=2e6), Field("vent", (2,), low=-4, high=-1)),
    constants=(Constant("size", 2, 4, "l", least=1), Constant("wear", 0, 1)),
    reset=reset,
    step=step,
    observe=observe,
    time_limit=4,
)
register("Oven-v0", lambda: OVEN)


def ovens(copies=1, **options):
    envs = gymnasium.make_vec("Oven-v0", copies, **options)
    envs.reset(seed=0)
    return envs


def test_the_parts_have_names_and_ranges():
    envs = ovens()
    assert envs.single_action_space == gymnasium.spaces.Box(np.float32(LOW), np.float32(HIGH))
    assert envs.interface.actions.names == ("heat", "vent[0]", "vent[1]")
    np.testing.assert_equal(envs.interface.actions.unpack(np.ones((1, 3))), [HIGH])


@pytest.mark.filterwarnings("ignore:overflow")
@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3))
def test_a_world_gets_any_action_within_its_range(action):
    env = gymnasium.make("Oven-v0")
    env.reset(seed=0)
    for seen in (env.step(action)[0], ovens().step([action])[0][0]):
        np.testing.assert_equal(seen[:3], np.float32(np.clip(action, LOW, HIGH)))


@pytest.mark.parametrize(
    "action", [1.0, [1, 2], [[1, 2, 3]], [0, np.nan, 0], "abc", None, [1, [2]]]
)
def test_a_wrong_action_is_refused_by_the_names_of_the_parts(action):
    env = gymnasium.make("Oven-v0")
    env.reset(seed=0)
    with pytest.raises(PocketError, match=r"heat, vent\[0\], vent\[1\]"):
        env.step(action)


def test_a_sticky_frame_repeats_the_whole_action_and_at_first_the_middle():
    envs, last = ovens(4000, repeat_action_probability=0.25), (LOW + HIGH) / 2
    for action in (HIGH, LOW):
        seen = envs.step(np.tile(action, (4000, 1)))[0][:, :3]
        obeyed = (seen == action).all(axis=1)
        assert (seen == last)[~obeyed].all() and obeyed.mean() == pytest.approx(0.75, abs=0.02)
        last = seen


def test_constants_are_drawn_for_each_episode_and_can_be_set():
    envs, actions = ovens(2000, autoreset_mode="SameStep"), np.zeros((2000, 3))
    first = envs.batch.states.copy()
    sizes = [envs.step(actions)[0][:, 3] for _ in range(4)]
    np.testing.assert_equal(sizes[:3], [np.float32(first["size"])] * 3)
    assert np.quantile(sizes[3], [0, 0.5, 1]) == pytest.approx([2, 3, 4], abs=0.06)
    drawn = np.corrcoef([sizes[3], first["size"], first["wear"], first["luck"]])
    np.testing.assert_allclose(drawn, np.eye(4), atol=0.07)

    fixed, wider = (ovens(2000, size=size).batch.states for size in (7, (1, 9)))
    assert (fixed["size"] == 7).all()
    np.testing.assert_equal(fixed[["luck", "wear"]], first[["luck", "wear"]])
    np.testing.assert_allclose(wider["size"], 1 + 4 * (first["size"] - 2))


@pytest.mark.parametrize(
    "options, words",
    [
        ({"size": 0.5}, "at least 1"),
        ({"size": (4, 2)}, "low end first"),
        ({"size": (1, 2, 3)}, "LOW,HIGH"),
        ({"size": "2:3"}, "LOW,HIGH"),
        ({"wear": np.nan}, "finite"),
        ({"sise": 3}, "Did you mean 'size'"),
    ],
)
def test_a_wrong_constant_is_refused(options, words):
    with pytest.raises(PocketError, match=words):
        ovens(**options)


@kernel
def step_past_the_end(state, level, action, rng):
    return action[3], RUNNING


@kernel
def step_as_a_number(state, level, action, rng):
    push = action
    return 0.5 * push, RUNNING


@kernel
def choose_a_number(state, level, baseline, rng):
    return 0


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"actions": gymnasium.spaces.Box(-1, 1)}, "tuple of Fields, not Box"),
        ({"actions": Field("heat", low=0, high=1)}, "tuple of Fields"),
        ({"actions": ("off", Field("heat", low=0, high=1))}, "tuple of Fields"),
        ({"actions": ()}, "tuple of names"),
        ({"actions": (Field("heat"),)}, "finite low and high"),
        ({"actions": (Field("heat", categories=3),)}, "no categories"),
        ({"actions": (Field("heat", low=0, high=1),) * 2}, "2 actions named 'heat'"),
        ({"actions": ("off", "on"), "step": step_past_the_end}, "is a whole number"),
        ({"legal": observe}, "cannot be masked"),
        ({"choose": choose_a_number}, r"choose\(state, level, baseline, rng, out\)"),
        ({"step": step_past_the_end}, r"(?s)return action\[3\].*the tuple \(heat, vent"),
        ({"step": step_as_a_number}, r"the tuple \(heat, vent"),
        ({"constants": Constant("size", 1, 2)}, "tuple of Constants"),
        ({"constants": (Constant("mass", 1, 2),)}, r'the field \("mass", "f8"\)'),
        ({"constants": (Constant("size", 1, 2),) * 2}, "same name"),
    ],
)
def test_a_mistake_in_a_world_is_explained(changes, words):
    with pytest.raises(PocketError, match=words):
        WorldEnv(dataclasses.replace(OVEN, **changes)).reset()


@pytest.mark.parametrize("algo", ["ppo", "es"])
def test_trainers_find_the_best_action_in_its_own_units(train, algo):
    own = {"entropy": 0.0} if algo == "ppo" else {"learning_rate": 0.02, "noise": 0.05}
    run = train("Oven-v0", algo, 30_000, settings=own)
    heat, left, right = run.policy.act([1.5e6, -2, -1, 3])
    assert (heat / 1e6, left, right) == pytest.approx((1.5, -2, -1), abs=0.15)
    assert run.scores["policy"]["return"] > -4.8  # the best is -4, and chance earns -16


def test_a_function_is_scored_in_the_same_units():
    (score,) = pocketrl.evaluate("Oven-v0", lambda seen: np.array([1.5e6, -2.5, 0]), episodes=3)
    assert score["return"] == pytest.approx(4 * -1.5)


@pytest.mark.parametrize(
    "algo, changes, words",
    [("ppo", {"search": 1000}, "continuous"), ("distill", {}, "one choice")],
)
def test_what_needs_a_list_of_actions_says_so(tmp_path, algo, changes, words):
    with pytest.raises(PocketError, match=words):
        pocketrl.train("pendulum", algo, settings=changes, out=tmp_path)


def test_the_guide_shows_a_crane_that_can_be_stilled(monkeypatch):
    guide = (ROOT / "docs/guides/control.md").read_text("utf-8")
    assert (ROOT / "examples/crane.py").read_text() in guide
    monkeypatch.syspath_prepend(ROOT / "examples")

    def damped(seen):
        return np.array([seen @ [-2, -2.5, 0, 2]])

    scores = pocketrl.evaluate("crane:Crane-v0", ["random", damped], episodes=10)
    assert scores.difference("damped").mean > 50
