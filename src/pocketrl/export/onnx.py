"""A policy as an ONNX graph from raw observations, and a mask, to its best actions."""

import itertools
import json
from functools import partial, singledispatch
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pocketrl.policy import Inputs, PocketError, Policy
from pocketrl.policy import layers as kinds
from pocketrl.policy.distributions import ILLEGAL
from pocketrl.policy.encoder import Encoder
from pocketrl.policy.layers import LayerWeights, Shape
from pocketrl.policy.preprocessing import LUMA, area_weights
from pocketrl.policy.recurrent import GRU
from pocketrl.policy.table import Table

OPSET, IR_VERSION = 17, 8  # old enough for the runtimes on phones


class Graph:
    """Collects nodes. An argument that is not a value's name becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *arguments: Any, output: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        output = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def double(self, value: Any) -> str:
        """Return a constant that is not rounded to float32."""
        return self._add(np.array(value, np.float64))

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        dtype = {"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype)
        return self._add(array.astype(dtype))

    def _add(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def onnx_model(policy: Policy) -> bytes:
    """Return a graph with the input `observation` and the outputs `action` and `scores`.

    A policy that was trained with masks also needs the input `mask`. One with a memory takes
    `state` and gives `next_state`.
    """
    graph, network, actions = Graph(), policy.network, policy.interface.actions
    raw = _preprocess(graph, network.inputs, "observation")
    x = _encode(graph, network.inputs, raw)
    for layer, weights, shape in zip(
        network.layers, policy.weights, network.shapes(), strict=False
    ):
        x = _emit(layer, graph, weights, shape, x)
    width = "rows" if actions.kind == "set" else actions.outputs
    shape, dtype = observation_form(policy)
    sides = ["rows" if side == -1 else side for side in shape]
    inputs = [_tensor("observation", helper.np_dtype_to_tensor_dtype(dtype), sides)]
    if len(columns := policy.interface.mask_columns):
        newest = graph("Gather", raw, -1, axis=1) if policy.stack > 1 else raw
        x = graph(
            "Where", graph("Equal", graph("Gather", newest, columns, axis=-1), 0.0), ILLEGAL, x
        )
    elif policy.training.get("masked", actions.kind == "set"):
        inputs.append(_tensor("mask", TensorProto.BOOL, [width]))
        x = graph("Where", "mask", x, ILLEGAL)
    _choose(graph, policy, graph("Identity", x, output="scores"))
    kind = helper.np_dtype_to_tensor_dtype(actions.numpy_dtype)
    outputs = [
        _tensor("action", kind, actions.shape),
        _tensor("scores", TensorProto.FLOAT, [width]),
    ]
    if policy.memory:
        inputs.append(_tensor("state", TensorProto.FLOAT, [policy.memory]))
        outputs.append(_tensor("next_state", TensorProto.FLOAT, [policy.memory]))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pocketrl",
    )
    facts = {**policy.interface.to_dict(), "frameskip": policy.frameskip, "stack": policy.stack}
    facts["labels"] = policy.training.get("labels", {})
    helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _tensor(name: str, kind: int, shape: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def observation_form(policy: Policy) -> tuple[Shape, np.dtype]:
    """Return the shape and the type of one row of the graph's `observation`."""
    inputs = policy.interface.inputs
    shape = (policy.stack,) * (policy.stack > 1) + (inputs.fields[0].source or inputs.shape)
    return shape, np.dtype("u1" if inputs.kind == "image" else "f8" if inputs.origin else "f4")


def _preprocess(graph: Graph, inputs: Inputs, x: str) -> str:
    """Do what `Inputs.pack` does to numbers."""
    if inputs.origin:
        return graph("Cast", graph("Sub", x, graph.double(inputs.origin)), to=TensorProto.FLOAT)
    if source := inputs.fields[0].source:
        x = graph("Cast", x, to=TensorProto.FLOAT)
        if len(source) == 3:
            x = graph("ReduceSum", graph("Mul", x, LUMA), [-1], keepdims=0)
        down, across = map(area_weights, source[:2], inputs.shape)
        return graph("Round", graph("MatMul", graph("MatMul", down, x), across.T))
    return x


def _encode(graph: Graph, inputs: Inputs, x: str) -> str:
    if (plan := inputs.encoding) is None:
        return x
    shifted = graph("Sub", graph("Gather", x, plan.source, axis=-1), plan.offset)
    matches = graph("Cast", graph("Equal", shifted, 0.0), to=TensorProto.FLOAT)
    return graph("Where", plan.one_hot, matches, graph("Mul", shifted, plan.scale))


def _choose(graph: Graph, policy: Policy, scores: str) -> None:
    actions = policy.interface.actions
    if actions.kind == "continuous":
        centre, reach = actions.centre_and_reach
        is_double = actions.numpy_dtype == np.float64
        constant = graph.double if is_double else partial(np.array, dtype=np.float32)
        x = graph("Cast", scores, to=TensorProto.DOUBLE) if is_double else scores
        x = graph("Add", graph("Mul", x, constant(reach)), constant(centre))
        x = graph("Min", graph("Max", x, constant(actions.low)), constant(actions.high))
    else:
        edges = itertools.pairwise(itertools.accumulate(actions.sizes, initial=0))
        parts = [graph("Slice", scores, [first], [last], [1]) for first, last in edges] or [scores]
        x = graph("Concat", *(graph("ArgMax", part, axis=1) for part in parts), axis=1)
        x = graph("Add", x, np.array(actions.low, np.int64)) if actions.low else x
    if actions.dtype:
        x = graph("Cast", x, to=helper.np_dtype_to_tensor_dtype(actions.numpy_dtype))
    graph("Reshape", x, [-1, *actions.shape], output="action")


def _activate(graph: Graph, activation: str, x: str) -> str:
    return x if activation == "linear" else graph(activation.capitalize(), x)


@singledispatch
def _emit(layer: kinds.Layer, graph: Graph, weights: LayerWeights, shape: Shape, x: str) -> str:
    """Add a layer whose input is `x`, of `shape` after the batch axis, and return its output."""
    raise PocketError(f"A {type(layer).__name__} layer cannot be exported to ONNX.")


@_emit.register
def _(layer: kinds.Standardize, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    scaled = graph("Mul", graph("Sub", x, weights["mean"]), weights["scale"])
    return graph("Clip", scaled, -float(layer.clip), float(layer.clip))


@_emit.register
def _(layer: kinds.Foreground, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    x = graph("Cast", x, to=TensorProto.FLOAT)
    return graph("Mul", graph("Sub", x, weights["mean"]), weights["scale"])


@_emit.register
def _(layer: kinds.Dense, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    x = graph("Add", graph("MatMul", x, weights["w"]), weights["b"])
    return _activate(graph, layer.activation, x)


@_emit.register
def _(layer: GRU, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    def thirds(source: str, prefix: str) -> list[str]:
        own = {name: weights[prefix + name] for name in ("w", "b")}
        whole, units = _emit(kinds.Dense(3 * layer.units), graph, own, shape, source), layer.units
        return [graph("Slice", whole, [k * units], [(k + 1) * units], [1]) for k in range(3)]

    given, recalled = thirds(x, ""), thirds("state", "state_")
    reset, update = (graph("Sigmoid", graph("Add", given[k], recalled[k])) for k in range(2))
    candidate = graph("Tanh", graph("Add", given[2], graph("Mul", reset, recalled[2])))
    kept = graph("Mul", update, graph("Sub", "state", candidate))
    return graph("Add", candidate, kept, output="next_state")


@_emit.register
def _(layer: kinds.Priced, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    squares, edge = graph("Mul", x, graph("Abs", x)), 1 + layer.terms
    y = graph("Slice", x, [edge], [shape[-1]], [-1])
    for dense, own in layer.stages(weights):
        y = _emit(dense, graph, own, shape, y)
    markups = graph("Sub", graph("Exp", graph("Clip", y, -layer.reach, layer.reach)), 1.0)
    extra = graph("Mul", markups, graph("Slice", squares, [1], [edge], [-1]))
    cost = graph("Gather", squares, 0, axis=-1)
    return graph("Neg", graph("Add", cost, graph("ReduceSum", extra, [-1], keepdims=0)))


@_emit.register
def _(layer: kinds.Pixels, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    return graph("Mul", graph("Cast", _arrange(graph, layer, x), to=TensorProto.FLOAT), 1 / 255)


def _arrange(graph: Graph, layer: kinds.Pixels, x: str) -> str:
    x = graph("Reshape", x, [0, layer.planes, layer.height, layer.width, layer.colours])
    return graph(
        "Reshape", graph("Transpose", x, perm=[0, 2, 3, 1, 4]), [0, *layer.output_shape(())]
    )


@_emit.register
def _(layer: Encoder, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    edges = 0, layer.first, layer.last(shape), shape[-1]
    before, image, after = (
        graph("Slice", x, [first], [last], [-1]) for first, last in itertools.pairwise(edges)
    )
    code = _arrange(graph, layer.pixels, image)
    for index, stage, entering in layer.stages():
        code = _emit(stage, graph, layer.own(weights, index), entering, code)
    if len(shape) > 1:
        code = graph("Tile", graph("Unsqueeze", code, [1]), [1, shape[0], 1])
    return graph("Concat", before, code, after, axis=-1)


@_emit.register
def _(layer: kinds.Conv, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    # Our rows run over (cell down, cell right, pixel down, pixel right, channel).
    span, step = layer.kernel // layer.stride, layer.stride
    w = weights["w"].reshape(span, span, step, step, shape[-1], layer.units)
    w = w.transpose(5, 4, 0, 2, 1, 3).reshape(layer.units, shape[-1], layer.kernel, layer.kernel)
    x = graph("Conv", graph("Transpose", x, perm=[0, 3, 1, 2]), w, weights["b"], strides=[step] * 2)
    return graph("Transpose", _activate(graph, layer.activation, x), perm=[0, 2, 3, 1])


@_emit.register
def _(layer: kinds.Patches, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    conv, own = layer.as_conv(weights)
    return _emit(conv, graph, own, shape, x)


@_emit.register
def _(layer: kinds.Flatten, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    return graph("Reshape", x, [0, *layer.output_shape(shape)])


@_emit.register
def _(layer: kinds.Dueling, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    if layer.of_set:
        value = graph("ReduceMean", graph("Gather", x, 0, axis=-1), axes=[-1])
        advantage = graph("Gather", x, 1, axis=-1)
    else:
        value = graph("Slice", x, [0], [1], [-1])
        advantage = graph("Slice", x, [1], [shape[-1]], [-1])
    return graph("Sub", graph("Add", value, advantage), graph("ReduceMean", advantage, axes=[-1]))


@_emit.register
def _(layer: Table, graph: Graph, weights: dict, shape: tuple, x: str) -> str:
    keys = weights["keys"].astype(np.float32)
    if layer.nearest:
        closeness = graph("Sub", graph("MatMul", x, keys.T), 0.5 * (keys * keys).sum(axis=-1))
        return graph("Gather", weights["values"], graph("ArgMax", closeness, axis=-1, keepdims=0))
    equal = graph("Equal", graph("Unsqueeze", x, [1]), keys)
    matches = graph("ReduceMin", graph("Cast", equal, to=TensorProto.FLOAT), axes=[-1], keepdims=0)
    return graph("MatMul", matches, weights["values"])
