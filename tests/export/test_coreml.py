"""Core ML runs only on Apple's systems, so these tests read the file and redo its arithmetic."""

import json

import numpy as np
import pytest

from pocketrl import PocketError, Policy
from pocketrl.export import export
from pocketrl.policy import Actions, Field, Inputs, Interface, Network
from pocketrl.policy.layers import Dense, Dueling, Standardize
from pocketrl.policy.table import Table

coremltools = pytest.importorskip("coremltools", reason="needs the export extra")

RANGE, KIND = Field("x", (2,), -5, 20), Field("kind", categories=4, start=1)
Q_NETWORK = (Standardize(clip=1), Dense(8, "relu"), Dense(4), Dueling())


def make(fields, layers, head):
    inputs, rng = Inputs(fields), np.random.default_rng(0)
    shapes = Network(inputs, layers).weight_shapes()
    weights = [{k: rng.normal(size=s).astype("f4") for k, s in each.items()} for each in shapes]
    return Policy(Interface(inputs, Actions(names=("a", "b", "c"))), layers, weights, head)


def exported(policy, folder):
    export(policy, folder / "p.mlmodel")
    return coremltools.utils.load_spec(str(folder / "p.mlmodel"))


def run(spec, raw, precision=np.float32):
    """The scaler works in doubles. The network holds its weights and results in `precision`."""
    scaler, network = spec.pipeline.models
    scaled = (raw + np.array(scaler.scaler.shiftValue)) * np.array(scaler.scaler.scaleValue)
    with np.errstate(over="ignore"):
        blobs = {scaler.description.output[0].name: scaled.astype(precision)}
    for layer in network.neuralNetwork.layers:
        x = blobs[layer.input[0]]
        if layer.HasField("innerProduct"):
            p = layer.innerProduct
            w = np.array(p.weights.floatValue, precision).reshape(p.outputChannels, -1)
            y = x @ w.T + np.array(p.bias.floatValue, precision)
        elif layer.HasField("unary"):
            assert layer.unary.type == layer.unary.THRESHOLD
            y = np.maximum(x * layer.unary.scale + layer.unary.shift, layer.unary.alpha)
        else:
            kind = layer.activation.WhichOneof("NonlinearityType")
            y = {"ReLU": np.maximum(x, 0), "tanh": np.tanh(x)}[kind]
        blobs[layer.output[0]] = y.astype(precision)
    unit = json.loads(spec.description.metadata.userDefined["unit"])
    return unit * blobs[spec.description.output[0].name].astype(float)


def assert_right_in_float16(policy, raw, folder):
    expected = policy.network(np, policy.weights, policy.interface.inputs.pack(raw))
    found = run(exported(policy, folder), raw, np.float16)
    np.testing.assert_allclose(found, expected, atol=0.005 * abs(expected).max())


@pytest.mark.parametrize(
    "fields, layers, head",
    [
        ((RANGE, KIND), Q_NETWORK, "values"),
        ((Field("x", (3,), 0, 9),), (Dense(5, "tanh"), Dense(3)), "logits"),
        ((Field("x", (3,)),), (Dense(3),), "values"),
        ((Field("x", (2,)), KIND), (Dense(4, "relu"), Dense(3)), "logits"),
    ],
)
def test_the_file_computes_what_the_policy_does(tmp_path, fields, layers, head):
    policy, rng = make(fields, layers, head), np.random.default_rng(1)
    spec = exported(policy, tmp_path)
    raw = np.float32(np.c_[rng.uniform(-5, 20, (50, 2)), rng.integers(1, 5, 50)])
    np.testing.assert_allclose(run(spec, raw), policy.network(np, policy.weights, raw), atol=1e-4)
    assert spec.isUpdatable == (head == "values")


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("centre, spread", [(101_300, 500), (44.49, 0.002), (3e-7, 1e-7)])
def test_readings_far_from_one_are_right_in_float16(centre, spread, declared, tmp_path):
    bounds = (centre - 3 * spread, centre + 3 * spread) if declared else ()
    policy = make((Field("x", (2,), *bounds), KIND), Q_NETWORK[declared:], "values")
    if not declared:
        policy.weights[0]["mean"][:2], policy.weights[0]["scale"][:2] = centre, 1 / spread
    rng = np.random.default_rng(1)
    raw = np.float32(np.c_[rng.normal(centre, spread, (50, 2)), rng.integers(1, 5, 50)])
    assert_right_in_float16(policy, raw, tmp_path)


def test_what_training_never_saw_overflows_nothing(tmp_path):
    policy = make((Field("x", (2,)), Field("kind", categories=300)), Q_NETWORK, "values")
    policy.weights[0]["scale"][:] = 1e8  # as for what was always the same
    assert_right_in_float16(policy, np.array([[5, -5, 299], [-7, 3, 0], [1, 9, 17.0]]), tmp_path)


def test_large_readings_that_no_layer_scales_are_right_in_float16(tmp_path):
    policy = make((Field("x", (2,)),), (Dense(8, "tanh"), Dense(3)), "logits")
    policy.weights[0]["w"] *= np.float32(1e-6)
    assert_right_in_float16(policy, np.random.default_rng(1).normal(0, 1e6, (50, 2)), tmp_path)


def test_a_reading_with_an_origin_is_taken_raw(tmp_path):
    clock = Field("clock", (2,), -60, 60, origin=(1.7e9, 1.7e9))
    policy = make((clock,), Q_NETWORK[1:], "values")
    assert_right_in_float16(policy, 1.7e9 + np.arange(-50.0, 50).reshape(50, 2), tmp_path)


@pytest.mark.parametrize("rewards", [1e-7, 1, 1e6])
def test_values_of_any_size_are_right_in_float16(rewards, tmp_path):
    policy = make((RANGE,), Q_NETWORK[1:], "values")
    for array in policy.weights[1].values():
        array *= np.float32(rewards)
    assert_right_in_float16(policy, np.random.default_rng(1).uniform(-5, 20, (50, 2)), tmp_path)
    unit = exported(policy, tmp_path).description.metadata.userDefined["unit"]
    assert (unit == "1.0") == (rewards == 1)


def test_an_app_may_choose_the_epochs_and_the_batch(tmp_path):
    spec = exported(make((RANGE,), Q_NETWORK, "values"), tmp_path)
    update = spec.pipeline.models[-1].neuralNetwork.updateParams
    for parameter, usual in (
        (update.epochs, 10),
        (update.optimizer.adamOptimizer.miniBatchSize, 32),
    ):
        assert parameter.WhichOneof("AllowedValues") == "range"
        assert (parameter.range.minValue, parameter.defaultValue) == (1, usual)
        assert parameter.range.maxValue >= 1000


def test_only_the_dense_layers_of_a_q_network_learn(tmp_path):
    spec = exported(make((RANGE, KIND), Q_NETWORK, "values"), tmp_path)
    network = spec.pipeline.models[-1].neuralNetwork
    assert [layer.name for layer in network.layers if layer.isUpdatable] == ["dense_1", "dense_2"]
    assert network.updateParams.lossLayers[0].meanSquaredErrorLossLayer.input == "values"
    assert network.updateParams.optimizer.HasField("adamOptimizer")
    assert [each.name for each in spec.description.trainingInput] == ["observation", "values_true"]


def test_a_table_is_refused(tmp_path):
    interface = Interface(Inputs((KIND,)), Actions(names=("a", "b")))
    with pytest.raises(PocketError, match=r"Table.*\.onnx"):
        export(Policy(interface, (Table(2),), [{}], "values"), tmp_path / "p.mlmodel")
