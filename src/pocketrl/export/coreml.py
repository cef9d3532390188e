"""A dense policy as a Core ML neural network, with its encoding as the first layers."""

import io
import json
import logging
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.policy import Inputs, PocketError, Policy
from pocketrl.policy.layers import Dense, Dueling, Standardize

INPUT = "observation"
# The thesis's settings for training on the device. An app may change them for each update.
LEARNING_RATE, BATCH, EPOCHS = 1e-4, 32, 10


def export_coreml(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write a model from one raw `observation` to `values` (updatable) or `logits`."""
    inputs, actions = policy.interface.inputs, policy.interface.actions
    if policy.memory:
        raise PocketError("Core ML export cannot carry a policy's memory. Export it to .onnx.")
    others = {type(each) for each in policy.layers} - {Standardize, Dense, Dueling}
    if inputs.kind != "vector" or others or inputs.origin or actions.kind != "discrete":
        layers = ", ".join(type(each).__name__ for each in policy.layers)
        raise PocketError(
            "Core ML export takes dense policies that choose one action from a vector of readings. "
            f"This one is {layers}, for {policy.interface}. Export it to .onnx instead."
        )
    # Away from macOS, importing it warns about every part that runs models, which is not needed.
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    from coremltools.models import datatypes
    from coremltools.models.neural_network import AdamParams, NeuralNetworkBuilder

    builder = NeuralNetworkBuilder(
        [(INPUT, datatypes.Array(*inputs.shape))],
        [(policy.head, datatypes.Array(actions.outputs))],
    )
    chain = _Chain(builder)
    _encode(chain, inputs)
    trained = []
    for k, (layer, weights) in enumerate(zip(policy.layers, policy.weights, strict=True)):
        if isinstance(layer, Standardize):
            scale = weights["scale"]
            chain.linear(f"standardize_{k}", np.diag(scale), -weights["mean"] * scale)
            chain.clip(f"clip_{k}", len(scale), layer.clip)
        elif isinstance(layer, Dense):
            w, b = weights["w"], weights["b"]
            if policy.layers[k + 1 : k + 2] == (Dueling(),):  # linear, so it folds into the layer
                w, b = Dueling()(np, {}, w), Dueling()(np, {}, b)
            trained.append(chain.linear(f"dense_{k}", w, b))
            if layer.activation != "linear":
                chain.activate(f"{layer.activation}_{k}", layer.activation.upper())
    builder.nn_spec.layers[-1].output[0] = policy.head
    if policy.head == "values":
        builder.make_updatable(trained)
        with redirect_stdout(io.StringIO()):
            builder.set_mean_squared_error_loss(
                "loss", ("values", datatypes.Array(actions.outputs))
            )
        builder.set_adam_optimizer(AdamParams(lr=LEARNING_RATE, batch=BATCH))
        builder.set_epochs(EPOCHS)
        builder.set_shuffle()

    metadata = builder.spec.description.metadata
    metadata.shortDescription = f"A pocketrl policy for {policy.interface}"
    metadata.userDefined["fields"] = json.dumps([field.name for field in inputs.fields])
    metadata.userDefined["actions"] = json.dumps(actions.names)
    Path(path).write_bytes(builder.spec.SerializeToString())


class _Chain:
    """Adds layers one after another, each named as its output is."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.last = builder, INPUT

    def linear(self, name: str, w: np.ndarray, b: np.ndarray) -> str:
        self.builder.add_inner_product(name, w.T, b, *w.shape, True, self.last, name)
        self.last = name
        return name

    def activate(self, name: str, kind: str) -> None:
        self.builder.add_activation(name, kind, self.last, name)
        self.last = name

    def clip(self, name: str, width: int, limit: float) -> None:
        """clip(x) = relu(x + limit) - relu(x - limit) - limit, in layers that every iOS has."""
        one, ends = np.eye(width), np.full(width, limit)
        self.linear(f"{name}_in", np.hstack([one, one]), np.hstack([ends, -ends]))
        self.activate(f"{name}_relu", "RELU")
        self.linear(name, np.vstack([one, -one]), -ends)


def _encode(chain: _Chain, inputs: Inputs) -> None:
    """Scale ranges and spread categories. For a whole number d, d == 0 is relu(1 - |d|)."""
    plan = inputs.encoding
    if plan is None:
        return
    w = (np.arange(inputs.shape[0])[:, None] == plan.source) * plan.scale
    b = -plan.offset * plan.scale
    if not plan.one_hot.any():
        chain.linear("encode", w, b)
        return
    # With up = relu(d) and down = relu(-d), a range is up - down, and a category is
    # 1 - up - down, of which a second pair of ReLUs keeps only the positive part.
    hot, one = plan.one_hot.astype(float), np.eye(len(b))
    chain.linear("shift", np.hstack([w, -w]), np.hstack([b, -b]))
    chain.activate("shift_relu", "RELU")
    positive = np.vstack([np.diag(1 - 2 * hot), np.diag(-hot)])
    negative = np.vstack([0 * one, np.diag(1 - hot)])
    chain.linear("match", np.hstack([positive, negative]), np.hstack([hot, 0 * hot]))
    chain.activate("match_relu", "RELU")
    chain.linear("encode", np.vstack([one, -one]), 0 * b)
