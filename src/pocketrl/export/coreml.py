"""A dense policy as a Core ML pipeline: a scaler, and then a neural network.

Off the CPU a network's inputs, weights and results are float16, which ends at 65,504 and has three
digits. A scaler works in doubles, so it does all that involves a raw reading.
"""

import io
import json
import logging
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from pocketrl.export.samples import made_up_readings
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.layers import Dense, Dueling, Standardize

INPUT, SCALED = "observation", "scaled"
# The thesis's settings for training on the device. An app may change them for each update.
LEARNING_RATE, BATCH, EPOCHS = 1e-4, 32, 10
MOST_BATCH = MOST_EPOCHS = 10_000
MOST_CATEGORIES = 2048  # up to here, float16 holds every whole number
SAFE_OUTPUTS = 2.0**-6, 2.0**13  # the greatest output may be this small or large, as it is


class _Scaling(NamedTuple):
    """What the scaler does to each raw reading, (x + shift) * scale, and what is left to do."""

    shift: np.ndarray
    scale: np.ndarray
    clip: float | None
    category_step: float  # by which a category's number is multiplied, to pass under the clip
    gain: np.ndarray  # each encoded input is then gain * x + rest
    rest: np.ndarray


def coreml_model(policy: Policy) -> bytes:
    """Return a model from one raw `observation` to `values` (updatable) or `logits`."""
    _require_dense(policy)
    # Away from macOS, importing it warns about every part that runs models, which is not needed.
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    from coremltools.models import datatypes
    from coremltools.models.neural_network import NeuralNetworkBuilder
    from coremltools.models.pipeline import Pipeline

    inputs, actions = policy.interface.inputs, policy.interface.actions
    readings, outputs = datatypes.Array(*inputs.shape), datatypes.Array(actions.outputs)
    scaling, unit = _scaling(policy), _unit(policy)
    builder = NeuralNetworkBuilder([(SCALED, readings)], [(policy.head, outputs)])
    chain = _Chain(builder)
    _encode(chain, policy, scaling)
    trained = _add_dense_layers(chain, policy, scaling, unit)
    builder.nn_spec.layers[-1].output[0] = policy.head

    scaler = Pipeline([(INPUT, readings)], [(SCALED, readings)]).spec
    scaler.scaler.shiftValue.extend(scaling.shift)
    scaler.scaler.scaleValue.extend(scaling.scale)
    pipeline = Pipeline([(INPUT, readings)], [(policy.head, outputs)])
    if policy.head == "values":
        _make_updatable(builder, trained, outputs)
    pipeline.add_model(scaler)
    pipeline.add_model(builder.spec)
    pipeline.spec.pipeline.names.extend(["scaler", "network"])
    pipeline.spec.specificationVersion = builder.spec.specificationVersion
    if policy.head == "values":
        pipeline.make_updatable()
        pipeline.set_training_input([(INPUT, readings), ("values_true", outputs)])

    metadata = pipeline.spec.description.metadata
    metadata.shortDescription = f"A pocketrl policy for {policy.interface}"
    metadata.userDefined["fields"] = json.dumps([field.name for field in inputs.fields])
    metadata.userDefined["actions"] = json.dumps(actions.names)
    metadata.userDefined["unit"] = json.dumps(unit)
    return pipeline.spec.SerializeToString()


def _require_dense(policy: Policy) -> None:
    inputs, actions = policy.interface.inputs, policy.interface.actions
    instead = "Export it to .h or .onnx instead."
    if policy.memory:
        raise PocketError(f"Core ML export cannot carry a policy's memory. {instead}")
    kinds = [type(each) for each in policy.layers]
    trunk = kinds[kinds[0] is Standardize : len(kinds) - (kinds[-1] is Dueling)]
    is_dense = set(trunk) == {Dense} and policy.stack == 1
    if inputs.kind != "vector" or not is_dense or actions.kind != "discrete":
        layers = ", ".join(kind.__name__ for kind in kinds)
        raise PocketError(
            "Core ML export takes dense policies that choose one action from a vector of readings. "
            f"This one is {layers}, for {policy.interface}. {instead}"
        )
    for field in inputs.fields:
        if field.coding()[:, 2].max() > MOST_CATEGORIES:
            raise PocketError(
                f"{field.name!r} has more than {MOST_CATEGORIES:,} categories, which Core ML's "
                f"float16 cannot tell apart. {instead}"
            )


def _scaling(policy: Policy) -> _Scaling:
    inputs, first = policy.interface.inputs, policy.layers[0]
    offset, scale, categories = np.concatenate([field.coding() for field in inputs.fields]).T
    offset = offset.astype(np.float32) + np.array(inputs.origin or 0.0)
    widths, is_number = np.maximum(categories, 1).astype(int), categories == 0
    places = (widths.cumsum() - widths)[is_number]  # of the numbers, among the encoded inputs
    if not isinstance(first, Standardize):
        # A reading with no range may be of any size, and its weights of the inverse size.
        weights = abs(policy.weights[0]["w"][places]).max(axis=1, initial=0)
        sizes = 2 ** np.rint(np.log2(np.where(weights > 0, weights, 1)))
        sizes[np.isfinite(inputs.bounds[0][is_number])] = 1
        gain = np.ones(widths.sum())
        scale[is_number] *= sizes
        gain[places] = 1 / sizes
        return _Scaling(-offset, scale, None, 1.0, gain, 0 * gain)
    mean, spread = (policy.weights[0][name].astype(float) for name in ("mean", "scale"))
    offset[is_number] += mean[places] / scale[is_number]
    scale[is_number] *= spread[places]
    step = 2.0 ** min(np.floor(np.log2(first.clip / widths.max())), 0)
    scale[~is_number] = step
    off, on = (((value - mean) * spread).clip(-first.clip, first.clip) for value in (0, 1))
    gain, rest = on - off, off
    gain[places], rest[places] = 1, 0
    return _Scaling(-offset, scale, first.clip, step, gain, rest)


def _unit(policy: Policy) -> float:
    """Return the power of two in which the outputs count: 1, unless float16 could not hold them."""
    last = policy.layers[-1]
    if isinstance(last, Dense) and last.activation == "tanh":
        return 1.0
    shape = 256, *policy.interface.inputs.shape
    raw = made_up_readings(policy, np.random.default_rng(0), shape).astype(np.float32)
    greatest = float(abs(policy.network(np, policy.weights, raw)).max())
    is_safe = not greatest or SAFE_OUTPUTS[0] <= greatest <= SAFE_OUTPUTS[1]
    return 1.0 if is_safe else float(2 ** np.rint(np.log2(greatest)) / 16)


class _Chain:
    """Adds layers one after another, each named as its output is."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.last = builder, SCALED

    def linear(self, name: str, w: np.ndarray, b: np.ndarray) -> str:
        self.builder.add_inner_product(name, w.T, b, *w.shape, True, self.last, name)
        self.last = name
        return name

    def activate(self, name: str, kind: str) -> None:
        self.builder.add_activation(name, kind, self.last, name)
        self.last = name

    def clip(self, limit: float) -> None:
        """Number by number, since a product would turn one that overflowed into NaN everywhere."""
        for name in ("clip_above", "clip_below"):
            self.builder.add_unary(name, self.last, name, "threshold", alpha=-limit, scale=-1.0)
            self.last = name


def _encode(chain: _Chain, policy: Policy, scaling: _Scaling) -> None:
    """Clip, and spread categories. For a whole number d, d == 0 is relu(1 - |d|)."""
    if scaling.clip is not None:
        chain.clip(scaling.clip)
    plan = policy.interface.inputs.encoding
    if plan is None or not plan.one_hot.any():
        return
    hot, one = plan.one_hot.astype(float), np.eye(len(plan.source))
    w = np.arange(len(scaling.scale))[:, None] == plan.source
    w = w / np.where(plan.one_hot, scaling.category_step, 1)
    b = np.searchsorted(plan.source, plan.source) - np.arange(len(one))  # minus each category
    # With up = relu(d) and down = relu(-d), a number is up - down, and a category is
    # 1 - up - down, of which a second pair of ReLUs keeps only the positive part.
    chain.linear("shift", np.hstack([w, -w]), np.hstack([b, -b]).astype(float))
    chain.activate("shift_relu", "RELU")
    positive = np.vstack([np.diag(1 - 2 * hot), np.diag(-hot)])
    negative = np.vstack([0 * one, np.diag(1 - hot)])
    chain.linear("match", np.hstack([positive, negative]), np.hstack([hot, 0 * hot]))
    chain.activate("match_relu", "RELU")
    gain = np.where(plan.one_hot, scaling.gain, 1)
    chain.linear("encode", np.vstack([one, -one]) * gain, scaling.rest)


def _add_dense_layers(chain: _Chain, policy: Policy, scaling: _Scaling, unit: float) -> list[str]:
    places = [k for k, layer in enumerate(policy.layers) if isinstance(layer, Dense)]
    names = []
    for k in places:
        layer, w, b = policy.layers[k], policy.weights[k]["w"], policy.weights[k]["b"]
        assert isinstance(layer, Dense)
        if k == places[0] and scaling.clip is None:
            w = w * scaling.gain[:, None]
        if k == places[-1] and isinstance(policy.layers[-1], Dueling):  # it is linear, so it folds
            w, b = Dueling()(np, {}, w), Dueling()(np, {}, b)
        if k == places[-1]:
            w, b = w / unit, b / unit
        names.append(chain.linear(f"dense_{k}", w, b))
        if layer.activation != "linear":
            chain.activate(f"{layer.activation}_{k}", layer.activation.upper())
    return names


def _make_updatable(builder: Any, layers: list[str], outputs: Any) -> None:
    from coremltools.models.neural_network import AdamParams

    builder.make_updatable(layers)
    with redirect_stdout(io.StringIO()):
        builder.set_mean_squared_error_loss("loss", ("values", outputs))
    builder.set_adam_optimizer(AdamParams(lr=LEARNING_RATE, batch=BATCH))
    builder.set_epochs(EPOCHS)
    # The builder allows only a set of values, by default just the one. A range takes its place.
    update = builder.nn_spec.updateParams
    batch = update.optimizer.adamOptimizer.miniBatchSize
    for parameter, most in ((batch, MOST_BATCH), (update.epochs, MOST_EPOCHS)):
        parameter.range.minValue, parameter.range.maxValue = 1, most
