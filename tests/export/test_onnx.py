import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.export import export
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy
from pocketrl.policy.table import Table
from tests.policies import KINDS, make_observations, make_policy
from tests.toys import Forbidden

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the dev extra")


def session_of(policy, folder):
    export(policy, folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx")


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "memory" not in kind])
def test_onnx_acts_as_the_policy_does(kind, masked, tmp_path):
    rng = np.random.default_rng(0)
    policy = make_policy(kind, rng)
    policy.training["masked"] = masked = masked and kind != "continuous"
    frames = [make_observations(policy, rng) for _ in range(policy.stack)]
    feed = {"observation": np.stack(frames, axis=1) if policy.stack > 1 else frames[0]}
    scores = policy.network(np, policy.weights, feed["observation"])
    if masked:
        feed["mask"] = rng.random(scores.shape) < 0.5
        feed["mask"][:, [0, -1]] = True
    expected = [policy.act(frame, feed.get("mask")) for frame in frames][-1]

    actions, exported_scores = session_of(policy, tmp_path).run(None, feed)

    np.testing.assert_allclose(actions, expected, atol=1e-4)
    legal = feed.get("mask", slice(None))
    np.testing.assert_allclose(exported_scores[legal], scores[legal], atol=1e-4)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "memory" in kind])
def test_onnx_carries_the_state_through_an_episode(kind, tmp_path):
    rng = np.random.default_rng(0)
    policy = make_policy(kind, rng)
    session, state = session_of(policy, tmp_path), np.zeros((20, policy.memory), np.float32)
    frames = [make_observations(policy, rng)] * policy.stack
    for _ in range(8):
        seen = np.stack(frames[-policy.stack :], axis=1) if policy.stack > 1 else frames[-1]
        feed = {"observation": seen, "state": state}
        actions, state = session.run(["action", "next_state"], feed)

        assert actions.tolist() == policy.act(frames[-1]).tolist()
        np.testing.assert_allclose(state, policy.state, atol=1e-5)
        frames.append(make_observations(policy, rng))


@pytest.mark.parametrize("nearest, expected", [(False, [1, 2, 0]), (True, [1, 2, 2])])
def test_tables_are_exported(nearest, expected, tmp_path):
    interface = Interface(Inputs((Field("x"),)), Actions(names=("a", "b", "c")))
    weights = {"keys": np.array([[1], [5]], "f4"), "values": np.eye(3, dtype="f4")[1:]}
    policy = Policy(interface, (Table(3, nearest),), [weights], "values")
    observations = np.array([[1], [5], [4]], np.float32)
    (actions,) = session_of(policy, tmp_path).run(["action"], {"observation": observations})
    assert actions.tolist() == policy.act(observations).tolist() == expected


def test_a_model_that_acts_otherwise_is_not_written(monkeypatch, tmp_path):
    monkeypatch.setattr("pocketrl.export.onnx._activate", lambda graph, name, x: graph("Neg", x))
    with pytest.raises(PocketError, match="acts otherwise"):
        export(make_policy("continuous", np.random.default_rng(0)), tmp_path / "policy.onnx")
    assert not any(tmp_path.iterdir())


def test_a_policy_trained_with_masks_cannot_be_run_without_one(train, tmp_path):
    session = session_of(train(Forbidden).policy, tmp_path)
    feed = {"observation": np.zeros((2, 1), np.float32), "mask": np.eye(4, dtype=bool)[[0, 2]]}
    assert session.run(["action"], feed)[0].tolist() == [0, 2]
    with pytest.raises(ValueError, match="mask"):
        session.run(None, {"observation": feed["observation"]})
