"""Every kind of observation and action can be learned, and the file acts on raw observations."""

import numpy as np
import pytest
from gymnasium import spaces

from pocketrl import PocketError, Policy, evaluate
from tests.toys import UNIT_BOX, Echo, Recall, Shaped, Shortest

OBSERVATIONS = {
    "discrete": (spaces.Discrete(2, start=7), lambda cue: 7 + cue),
    "multi-discrete": (spaces.MultiDiscrete([2, 3]), lambda cue: np.array([cue, 2])),
    "binary": (spaces.MultiBinary([2, 2]), lambda cue: np.full((2, 2), cue, np.int8)),
    "matrix": (spaces.Box(0, 1, (2, 3)), lambda cue: np.full((2, 3), cue, np.float32)),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), lambda cue: (1, cue)),
    "nested": (
        spaces.Dict(a=UNIT_BOX, b=spaces.Tuple([spaces.Discrete(2), spaces.Dict(c=UNIT_BOX)])),
        lambda cue: {"a": np.zeros(1, "f4"), "b": (0, {"c": np.full(1, cue, "f4")})},
    ),
    "channels first": (
        spaces.Box(0, 255, (3, 20, 24), np.uint8),
        lambda cue: np.full((3, 20, 24), 255 * cue, np.uint8),
    ),
}
ACTIONS = {
    "offset": (spaces.Discrete(3, start=-1), lambda cue: 2 * cue - 1),
    "multi": (spaces.MultiDiscrete([3, 2], start=[5, 0]), lambda cue: np.array([5 + 2 * cue, cue])),
    "binary": (spaces.MultiBinary(2), lambda cue: np.array([cue, 1 - cue])),
    "continuous": (spaces.Box(10, 12, (2,)), lambda cue: np.array([10.5 + cue, 11.5 - cue])),
}


def reloaded(run):
    return Policy.load(run.folder / "policy.npz")


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations(train, kind):
    space, show = OBSERVATIONS[kind]
    policy = reloaded(train(lambda: Shaped(space, show), settings={"stack": 1}))
    assert [policy.act(show(cue)) for cue in (0, 1)] == [0, 1]


def test_text_is_flattened_by_gymnasium(train):
    space = spaces.Text(2, charset="ab")
    assert train(lambda: Shaped(space, lambda cue: "ab"[cue])).scores[0]["return"] == 1


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_actions(train, kind, algo):
    space, right = ACTIONS[kind]
    run = train(lambda: Shaped(spaces.Discrete(2), int, space, right), algo, 10_000)
    for cue in (0, 1):
        assert reloaded(run).act(cue) == pytest.approx(right(cue), abs=0.1)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("shape, dtype", [((1,), np.float32), ((16, 16), np.uint8)])
def test_stacked_frames_give_a_memory(train, algo, shape, dtype):
    settings = {"stack": 2, "learning_rate": 0.003}
    policy = reloaded(train(lambda: Recall(shape, dtype), algo, settings=settings))
    for cue in (0, 1):
        policy.reset()
        policy.act(np.full(shape, 255 * cue, dtype))
        assert policy.act(np.zeros(shape, dtype)) == cue


@pytest.mark.parametrize("algo", ["ppo", "dqn", "es"])
def test_a_per_device_network_serves_any_number_of_devices(train, algo):
    dueling = {"dueling": True} if algo == "dqn" else {}
    run = train(Shortest, algo, settings={"network": "per-device", **dueling})
    assert evaluate(lambda: Shortest(rows=9), reloaded(run))[0]["return"] > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"double": False, "n_step": 1},
        {"dueling": True, "priority": 0.6},
        {"double": True, "dueling": True, "n_step": 5, "priority": 0.6},
    ],
)
def test_dqn_options_combine(train, options):
    assert train(Echo, "dqn", settings=options).scores[0]["return"] == 1


@pytest.mark.parametrize(
    "observation, action, algo, message",
    [
        (spaces.Sequence(UNIT_BOX), spaces.Discrete(2), "ppo", "no fixed size"),
        (UNIT_BOX, spaces.Dict(a=spaces.Discrete(2)), "ppo", "not supported"),
        (UNIT_BOX, UNIT_BOX, "dqn", "DQN needs one discrete action"),
    ],
)
def test_other_spaces_are_refused(train, tmp_path, observation, action, algo, message):
    def make():
        return Shaped(observation, lambda cue: np.zeros(1, "f4"), action)

    with pytest.raises(PocketError, match=message):
        train(make, algo)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("network", "side"), [("patches", 3), ("nature", 35)])
def test_a_picture_too_small_for_its_network_is_refused(train, network, side):
    pixels = {"obs_type": "grayscale", "obs_size": side}
    with pytest.raises(PocketError, match=f"needs {side + 1} pixels a side"):
        train("cartpole", options=pixels, settings={"network": network})
