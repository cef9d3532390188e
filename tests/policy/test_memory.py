"""The GRU, and what a policy carries from one call to the next."""

import copy
import io
import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from pocketrl import PocketError, Policy
from pocketrl.export import export
from pocketrl.policy.policy import ROWS_AT_ONCE
from pocketrl.policy.recurrent import GRU
from tests.policies import make_observations, make_policy
from tests.policy.test_policy import edited, saved


def episode(kind, steps=6, copies=20):
    rng = np.random.default_rng(0)
    policy = make_policy(kind, rng)
    return policy, np.array([make_observations(policy, rng, copies) for _ in range(steps)])


def test_the_gru_is_that_of_the_onnx_standard():
    rng, gru = np.random.default_rng(0), GRU(3)
    shapes = gru.weight_shapes((2,))
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs, state = rng.standard_normal((7, 4, 2), np.float32), np.zeros((4, 3), np.float32)
    for x in inputs:
        state = gru.advance(np, weights, gru.project(weights, x), state)

    w, b, state_w, state_b = (w[..., np.r_[3:6, :3, 6:9]].T for w in weights.values())
    feed = {"X": inputs, "W": w[None], "R": state_w[None], "B": np.r_[b, state_b][None]}
    node = helper.make_node(
        "GRU", list(feed), ["all", "last"], hidden_size=3, linear_before_reset=1
    )
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*feed, "last")
    ]
    graph = helper.make_graph([node], "gru", ends[:-1], ends[-1:])
    (expected,) = ReferenceEvaluator(helper.make_model(graph)).run(None, feed)
    np.testing.assert_allclose(state, expected[0], atol=1e-5)


@pytest.mark.parametrize("as_numbers", [False, True])
@pytest.mark.parametrize("kind", ["memory", "memory on stacked pixels", "stacked"])
def test_copies_in_a_batch_remember_and_forget_as_separate_policies_do(kind, as_numbers):
    policy, steps = episode(kind)
    alone = [copy.copy(policy) for _ in steps[0]]
    for observations, done in zip(
        steps, np.random.default_rng(1).random((6, 20)) < 0.3, strict=True
    ):
        actions = [each.act(seen) for each, seen in zip(alone, observations, strict=True)]
        assert policy.act(observations).tolist() == actions
        policy.reset(np.flatnonzero(done).tolist() if as_numbers else done)
        for k in np.flatnonzero(done):
            alone[k].reset()
    policy.act(steps[0])
    for k, each in enumerate(alone if policy.memory else ()):
        each.act(steps[0, k])
        np.testing.assert_allclose(each.state[0], policy.state[k], atol=1e-5)


def test_a_state_can_be_put_aside_and_taken_up_by_another_policy():
    policy, steps = episode("memory", copies=ROWS_AT_ONCE + 5)
    other = copy.copy(policy)
    assert policy.state is None
    policy.act(steps[0])
    other.state = policy.state[-3:].tolist()
    policy.act(steps[1]), other.act(steps[1, -3:])
    np.testing.assert_allclose(other.state, policy.state[-3:], atol=1e-6)
    other.reset(), other.act(steps[1, -3:])
    assert abs(other.state - policy.state[-3:]).max() > 0.05


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda policy, seen: policy.act(seen * [np.nan, 1, 1, 1, 1]), "NaN"),
        (lambda policy, seen: policy.act(seen, [0, 0, 0]), "allows no action"),
        (lambda policy, seen: policy.act(seen[:3]), r"remembers 20 episodes.*reset\(\)"),
        (lambda policy, seen: policy.reset([20]), "acts for 20 copies"),
        (lambda policy, seen: policy.reset([True, False]), "acts for 20 copies"),
        (lambda policy, seen: setattr(policy, "state", [0.0]), "6 finite numbers"),
        (lambda policy, seen: policy.network(np, policy.weights, seen), "has a memory"),
        (lambda policy, seen: export(policy, "policy.mlmodel"), "cannot carry a policy's memory"),
    ],
)
def test_a_mistake_is_refused_and_leaves_the_state_alone(mistake, message):
    policy, steps = episode("memory")
    policy.act(steps[0])
    before = policy.state
    with pytest.raises(PocketError, match=message):
        mistake(policy, steps[1])
    np.testing.assert_equal(policy.state, before)


@pytest.mark.parametrize(
    "kind, version", [("dense", 1), ("images beside vectors", 2), ("memory", 3)]
)
def test_a_file_has_the_oldest_version_that_holds_it(kind, version):
    assert json.loads(np.load(io.BytesIO(saved(kind)))["header"].tobytes())["version"] == version


def test_a_file_with_two_memories_is_refused():
    twice = edited(lambda header, _: header["layers"].append({"kind": "gru", "units": 3}), "memory")
    with pytest.raises(PocketError, match="not one GRU"):
        Policy.load(twice)
