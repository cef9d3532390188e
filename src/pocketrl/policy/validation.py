"""What a policy from a file must be, before anything relies on it."""

import math
from collections.abc import Mapping

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.policy.encoder import Encoder
from pocketrl.policy.interface import MAX_INPUTS, TOO_LARGE, Actions, Interface
from pocketrl.policy.layers import ACTIVATIONS
from pocketrl.policy.network import Memory, Network, Weights
from pocketrl.policy.recurrent import GRU

MAX_LAYERS, MAX_WORK = 256, 2**27  # the second in numbers that the layers hold for one observation
FACTS: dict[str, tuple[type, ...]] = {"algo": (str,), "steps": (int, float), "settings": (dict,)}


def validate_facts(interface: Interface, training: Mapping[str, object]) -> None:
    """Check the names, and those facts of training that exports, agents and fleets go by."""
    names = interface.name, *interface.actions.names, *(f.name for f in interface.inputs.fields)
    if not all(isinstance(name, str) for name in names):
        raise PocketError("The names of readings and actions must be text.")
    for name in FACTS.keys() & training:
        if not isinstance(training[name], FACTS[name]):
            raise PocketError(f"The {name} of its training cannot be {training[name]!r:.60}.")
    labels = training.get("labels", {})
    counts = {field.name: field.categories for field in interface.inputs.fields}
    if not isinstance(labels, dict) or not all(
        isinstance(names, list)
        and all(isinstance(each, str) for each in names)
        and len(names) == counts.get(field, len(names))
        for field, names in labels.items()
    ):
        raise PocketError("The labels must name each category of a reading.")


def validate_header(head: object, frameskip: object) -> None:
    if head not in ("logits", "values"):
        raise ValueError("its head is unknown")
    if type(frameskip) is not int or not 1 <= frameskip <= 1000:
        raise ValueError("its frame skip is outside the limits")


def validate(network: Network, weights: Weights, actions: Actions, log_std: np.ndarray) -> None:
    """Raise `ValueError` with the cause, unless these can act within the limits."""
    inputs = network.inputs
    counts = (network.stack, 64), (len(network.layers), MAX_LAYERS)
    if not all(type(count) is int and 1 <= count <= most for count, most in counts):
        raise ValueError("its stacking or number of layers is outside the limits")
    if inputs.kind not in ("vector", "set", "image"):
        raise ValueError("its kind of observation is unknown")
    if log_std.shape != (actions.distribution.log_stds,):
        raise ValueError("its log_std does not fit its actions")
    if any(
        type(x) is not int or x < 1
        for f in inputs.fields
        for x in (*f.source, *(n for _, n in f.ranges))
    ):
        raise ValueError("a field's source or ranges are not whole numbers")
    if any(
        f.source and (len(f.shape), f.source[2:]) not in ((2, ()), (2, (3,))) for f in inputs.fields
    ):
        raise ValueError("a field's source is no picture")
    if not all(math.isfinite(x) for f in inputs.fields for x in f.origin):
        raise ValueError("a field's origin is not finite")
    if not 0 < _size(inputs.encoded_shape) * network.stack <= MAX_INPUTS:
        raise ValueError(TOO_LARGE)
    for array in (log_std, *(a for layer in weights for a in layer.values())):
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise ValueError("a weight is not finite")
    _validate_layers(network, weights, actions)


def _validate_layers(network: Network, weights: Weights, actions: Actions) -> None:
    work = 0
    shapes = list(network.shapes())
    grus = [x for layer, x in zip(network.layers, shapes, strict=False) if isinstance(layer, GRU)]
    if grus and (list(map(len, grus)) != [1] or network.memory < 1):
        raise ValueError("its memory is not one GRU that reads a vector")
    for index, wanted in enumerate(network.weight_shapes()):
        if getattr(network.layers[index], "activation", "linear") not in ACTIVATIONS:
            raise ValueError(f"layer {index} has an unknown activation")
        for name, shape in wanted.items():
            array = weights[index][name]
            if not shapes_agree(shape, array.shape):
                raise ValueError(f"weight {index}.{name} has shape {array.shape}, not {shape}")
        if "keys" in wanted and len({len(weights[index][name]) for name in wanted}) > 1:
            raise ValueError("its table has more or fewer keys than rows")
        # A convolution spreads out its patches, and a table compares an input with every key.
        held = wanted["w"][0] if "w" in wanted else np.size(weights[index].get("keys", ()))
        work += _size(shapes[index + 1]) + held * _size(shapes[index + ("w" in wanted)][:-1])
        if isinstance(encoder := network.layers[index], Encoder):
            for _, layer, entering in encoder.stages():
                patch = layer.weight_shapes(entering).get("w", (1,))[0]
                work += _size(layer.output_shape(entering)) + patch * _size(entering[:-1])
    if work > MAX_WORK:
        raise ValueError(f"its layers hold {work:,} numbers, above the limit of {MAX_WORK:,}")
    output = shapes[-1]
    if output != (-1 if actions.kind == "set" else actions.outputs,):
        raise ValueError(f"its network gives outputs of shape {output}, for {actions}")
    # Layers that agree on paper can still fail to run, so try them once.
    blank = np.zeros((1, *map(abs, network.inputs.shape)), np.float32)
    with np.errstate(all="ignore"):
        outputs, _ = network.apply(np, weights, blank, Memory())
        if outputs.shape != (1, *map(abs, output)):
            raise ValueError("its layers do not give the shapes that they declare")


def _size(shape: tuple[int, ...]) -> int:
    """Count a set as one row."""
    return abs(math.prod(shape))


def shapes_agree(wanted: tuple[int, ...], found: tuple[int, ...]) -> bool:
    """-1 in `wanted` stands for any length."""
    return wanted == found or (
        len(wanted) == len(found) and all(w in (f, -1) for w, f in zip(wanted, found, strict=True))
    )
