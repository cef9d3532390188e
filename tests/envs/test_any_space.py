"""Random spaces, for every trainer: each action is in its space, and the exported files agree."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pocketrl import Policy
from pocketrl.export import export
from pocketrl.policy.fields import reading_of

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the dev extra")
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
STARTS = st.sampled_from([0, 0, -3, 100])
BOUNDS = [
    (-1, 1),
    (-0.1, 0.3),
    (0, 1e-7),
    (5, 5),
    (0, 6e4),
    (0, np.inf),
    (-np.inf, -7),
    (-np.inf, np.inf),
]
WIDE = [(0, 1e6), (-1e20, 1e20), (1e9, 1e9 + 1000)]


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.float16]))
    low, high = draw(st.sampled_from(BOUNDS + WIDE * (dtype != np.float16)))
    return spaces.Box(dtype(low), dtype(high), draw(SHAPES), dtype)


@st.composite
def multi_discretes(draw):
    counts = draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    dtype = draw(st.sampled_from([np.int64, np.int8]))
    return spaces.MultiDiscrete(counts, dtype, start=[draw(STARTS) for _ in counts])


DISCRETE = st.builds(spaces.Discrete, st.integers(1, 5), start=STARTS)
LEAVES = DISCRETE | boxes() | multi_discretes() | st.builds(spaces.MultiBinary, st.integers(1, 3))
LEAVES |= st.builds(spaces.Box, st.just(-2), st.just(2), SHAPES, st.just(np.int16))
OBSERVATIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=3,
)


class Anything(gymnasium.Env):
    def __init__(self, observation_space, action_space, taken):
        self.observation_space, self.action_space, self.taken = (
            observation_space,
            action_space,
            taken,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.taken.append(action)
        reward, ends = self.np_random.random(2)
        return self.observation_space.sample(), reward, ends < 0.3, False, {}


def is_member(action, space):
    has_type = isinstance(space, spaces.Discrete) or action.dtype == space.dtype
    return has_type and space.contains(action if np.ndim(action) else np.asarray(action)[...])


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "es"])
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data(), observations=OBSERVATIONS)
def test_actions_are_in_their_space_and_onnx_agrees(train, algo, data, observations):
    actions, taken = data.draw(DISCRETE if algo == "dqn" else LEAVES), []
    observations.seed(0)
    small = {"check_episodes": 2, "report_episodes": 2, "envs": 4}
    run = train(lambda: Anything(observations, actions, taken), algo, 130, settings=small)
    policy, file = Policy.load(run.folder), run.folder / "policy.onnx"
    assert len(taken) == run.total_steps and all(is_member(each, actions) for each in taken)

    assert export(policy, file)
    session = onnxruntime.InferenceSession(file)
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    for observation in (observations.sample() for _ in range(5)):
        fields = policy.interface.inputs.fields
        row = np.concatenate(
            [np.ravel(reading_of(observation, f.name)) for f in fields], dtype=dtype
        )
        ((theirs,),) = session.run(["action"], {"observation": row[None]})
        ours = policy.act(observation)
        assert is_member(ours, actions) and is_member(theirs, actions)
        assert np.array_equal(ours, run.policy.act(observation))
        reach = np.max(policy.interface.actions.centre_and_reach[1]) if policy.log_std.size else 0
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3 * reach)
