"""The networks that trainers build, as lists of layers."""

import math
from dataclasses import replace

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.compiled.program import CELL_UNITS, PATCH_UNITS
from pocketrl.envs.factory import EnvFactory
from pocketrl.policy import Interface, PocketError
from pocketrl.policy.encoder import Encoder
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import (
    Conv,
    Dense,
    Dueling,
    Flatten,
    Foreground,
    Layer,
    Patches,
    Pixels,
    Pool,
    Standardize,
)
from pocketrl.policy.network import Network, Weights
from pocketrl.policy.recurrent import GRU
from pocketrl.training.settings import Settings

NATURE_CNN = (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3, 1), Flatten(3), Dense(512, "relu"))
CONVOLVED = ("patches", "nature")  # the networks that take a picture beside other readings too
NATURE_SIDE = 36  # the fewest pixels that it can take
PATCHES_ACROSS = 14
IMAGE_CODE = 32  # numbers to which an image beside other inputs is reduced, so as not to drown them
MAX_WEIGHTS = 100_000_000
LAST_GAIN = {"logits": 0.01, "values": 0.1}  # so that all actions start out nearly alike


def build_network(interface: Interface, settings: Settings, *, dueling: bool = False) -> Network:
    """Return the network with one output for each action."""
    is_set = interface.inputs.kind == "set"
    head: list[Layer] = [Dense(interface.actions.outputs + dueling)]
    head += [Dueling(is_set)] if dueling else [Flatten(2)] if is_set else []
    network = Network(interface.inputs, (*_trunk(interface, settings), *head), settings.stack)
    count = sum(math.prod(shape) for layer in network.weight_shapes() for shape in layer.values())
    if count > MAX_WEIGHTS:
        raise PocketError(
            f"This network would have {count:,} weights, above the limit of {MAX_WEIGHTS:,}. "
            "Use smaller observations or a smaller `hidden`."
        )
    return network


def first_network(
    factory: EnvFactory,
    interface: Interface,
    settings: Settings,
    rng: np.random.Generator,
    *,
    head: str,
    dueling: bool,
) -> tuple[Network, Weights]:
    """Return the world's own network, or else the usual one, with its first weights."""
    make = factory.rules and factory.rules.network
    if make and (layers := make(interface.inputs, settings.hidden, **settings.network_options)):
        if settings.stack > 1 or settings.memory or head == "values":
            raise PocketError(
                f"The network of {factory.name} gives no stacking, memory or action values."
            )
        network = Network(interface.inputs, layers)
        return network, network.init(rng, last_gain=LAST_GAIN[head])
    network = build_network(interface, settings, dueling=dueling)
    weights = network.init(rng, last_gain=LAST_GAIN[head])
    if settings.prefer_low:
        prefer_low(network, weights, settings.prefer_low)
    return network, weights


def multiplications(network: Network) -> int:
    """Return the cost of one observation or, in a set, of one of its rows."""
    shapes = list(zip(network.weight_shapes(), list(network.shapes())[1:], strict=True))
    for encoder in (layer for layer in network.layers if isinstance(layer, Encoder)):
        shapes += [(each.weight_shapes(x), each.output_shape(x)) for _, each, x in encoder.stages()]
    return sum(
        math.prod(shape) * abs(math.prod(out[:-1]))
        for weights, out in shapes
        for name, shape in weights.items()
        if name.endswith("w") and "." not in name
    )


def has_convolutions(network: Network) -> bool:
    return any(isinstance(layer, Pixels | Encoder) for layer in network.layers)


def split_head(network: Network) -> int:
    """Return the index of the last dense layer, where the trunk ends."""
    return max(k for k, layer in enumerate(network.layers) if isinstance(layer, Dense))


def rescaled(layout: FlatLayout, flat: np.ndarray, factor: float) -> np.ndarray:
    """Return weights whose every value is `factor` times as large."""
    flat, head = flat.copy(), split_head(layout.network)
    for name in ("w", "b"):
        flat[layout.slots[head, name][1]] *= np.float32(factor)
    return flat


def critic_for(actor: Network) -> Network:
    """Return a network of the actor's shape that gives one value for a whole observation."""
    if any(isinstance(layer, Dense) for layer in actor.layers):
        trunk = actor.layers[: split_head(actor)]
    else:  # a world's own network, of which the critic takes only the width
        shapes = [shape for layer in actor.weight_shapes() for shape in layer.values()]
        trunk = (Dense(shapes[0][-1], "relu"),)
    if actor.inputs.kind == "set":
        width = list(Network(actor.inputs, trunk).shapes())[-1][-1]
        trunk += (Pool(), Dense(width, "relu"))
    return Network(actor.inputs, (*trunk, Dense(1)), actor.stack)


def prefer_low(network: Network, weights: Weights, name: str) -> None:
    """Wire each layer's first unit so that a per-device network chooses the lowest of a field."""
    fields = network.inputs.fields
    names = [field.name for field in fields]
    if name not in names:
        raise unknown("field for prefer_low", name, names)
    factory = network.inputs.spans(encoded=True)[names.index(name)].start
    dense = [layer for layer in weights if "w" in layer]
    for layer in dense:
        layer["w"][:, 0] *= layer is dense[-1]
        layer["w"][factory, 0] = -1 if layer is dense[-1] else 1
        factory = 0


def _trunk(interface: Interface, settings: Settings) -> list[Layer]:
    inputs, stack, patch = interface.inputs, settings.stack, settings.patch
    fitting = {"vector": ["dense"], "set": ["per-device"], "image": ["foreground", *CONVOLVED]}
    kinds = fitting[inputs.kind]
    if inputs.has_images and inputs.kind != "image":
        kinds = [*CONVOLVED, *kinds]
    kind = kinds[0] if settings.network == "auto" else settings.network
    if kind not in kinds or (inputs.kind == "set" and stack > 1):
        what = f"A {kind} network" + (f" with stack={stack}" if stack > 1 else "")
        raise PocketError(f"{what} does not suit {interface}.")
    if inputs.kind == "set" and settings.memory:
        raise PocketError(f"A per-device network has no memory, so set memory=0 for {interface}.")
    hidden = () if (inputs.kind, kind) == ("image", "nature") else settings.hidden
    dense: list[Layer] = [Dense(units, settings.activation) for units in hidden]
    if settings.memory:
        dense.insert(1, GRU(settings.memory))
    if inputs.kind == "image":
        first = [Foreground(len(inputs.shape))] if kind == "foreground" else []
        return [*first, *_convolutions(kind, pixels_of(inputs.shape, stack), patch), *dense]
    unscaled = any(f.low is None and not (f.categories or f.image) for f in inputs.fields)
    # What is worth remembering is often a rare category, which a crowd of common ones would drown.
    unscaled |= bool(settings.memory) and any(f.categories for f in inputs.fields)
    layers: list[Layer] = [Standardize()] if settings.normalize and unscaled else []
    # The last image comes first, so that the others stay where they are.
    for field, span in reversed(list(zip(inputs.fields, inputs.spans(encoded=True), strict=True))):
        if field.image and kind != "dense":
            pixels = replace(pixels_of(field.shape, stack), axes=1 + (stack > 1))
            code = [Dense(IMAGE_CODE, "relu")] * (kind == "patches")
            layers.append(Encoder(span.start, (*_convolutions(kind, pixels, patch), *code)))
    return [*layers, *([Flatten(2)] if stack > 1 else []), *dense]


def _convolutions(kind: str, pixels: Pixels, patch: int) -> list[Layer]:
    side, patch = min(pixels.height, pixels.width), patch or patch_side(pixels)
    if side < (least := NATURE_SIDE if kind == "nature" else 2 * patch):
        raise PocketError(f"A {kind} network needs {least} pixels a side, not {side}.")
    if kind == "nature":
        return [pixels, *NATURE_CNN]
    conv = Patches if kind == "foreground" else Conv
    return [pixels, conv(PATCH_UNITS, patch, patch), conv(CELL_UNITS, 2, 2), Flatten(3)]


def patch_side(pixels: Pixels) -> int:
    return max(round(min(pixels.height, pixels.width) / PATCHES_ACROSS), 2)


def pixels_of(shape: tuple[int, ...], stack: int) -> Pixels:
    """Find the picture in a shape, with its channels first, last, both or absent."""
    top = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    planes, colours = math.prod(shape[:top]) * stack, math.prod(shape[top + 2 :])
    return Pixels(len(shape) + (stack > 1), planes, shape[top], shape[top + 1], colours)
