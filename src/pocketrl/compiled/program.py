"""A network as tables that one set of kernels can run, whatever its shape.

The kernels take a tile of samples at a time, which stays in the cache. Each value of a layer is a
row of the tile, so lanes run across samples and no width needs padding. A set has one such row for
each of its items.
"""

import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.compiled.lanes import WIDTH
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import (
    Dense,
    Dueling,
    Flatten,
    Foreground,
    Patches,
    Pixels,
    Pool,
    Priced,
    Standardize,
)
from pocketrl.policy.network import Network, Weights

TILE = 64  # samples, or `WIDTH` of them where each is a set
# SUMMED is the dense layer after a picture's patches, whose products `patches.py` takes.
DENSE, DUELING, POOL, PRICE, NORM, SUMMED = range(6)
PATCH_UNITS, CELL_UNITS = 16, 32  # of the two convolutions that `patches.py` can run
STEM = 5  # layers before that dense one
LINEAR, RELU, TANH = range(3)
_ACTIVATIONS = {"linear": LINEAR, "relu": RELU, "tanh": TANH}

# `source`, `target` and `costs` are places in a thread's workspace, and `weights` in the flat
# weights, where the biases follow. `items` is that of the source.
_OPERATION = "kind inputs units items activation weights source target costs is_first"
OPERATION = np.dtype([*((name, "i8") for name in _OPERATION.split()), ("reach", "f8")])
# `raw` numbers of a sample are copied to `staged`, turned into rows at `turned`, and encoded at
# `input`. A value's gradient lies `gradients` after it. `clip` is 0 without standardising.
_PLAN = "tile items raw staged turned input output outputs scratch gradients size log_std"
PLAN = np.dtype([*((name, "i8") for name in _PLAN.split()), ("clip", "f8")])
COLUMN = np.dtype([("source", "i4"), ("offset", "f4"), ("scale", "f4"), ("one_hot", "i4")])


class Program(NamedTuple):
    plans: np.ndarray  # one PLAN
    operations: np.ndarray
    columns: np.ndarray  # how each input is encoded; none where they need no encoding
    scaling: np.ndarray  # the mean and the scale of `Standardize` or `Foreground`
    rows: np.ndarray  # [thread, sample, part]: the frames that make up each sample of a tile
    workspace: np.ndarray  # of all threads, end to end


def can_compile(network: Network) -> bool:
    """Whether these kernels can run a network, as they can the defaults for features and frames."""
    layers = list(network.layers)
    if network.inputs.kind == "image":
        return _has_stem(network) and all(type(each) in (Dense, Dueling) for each in layers[STEM:])
    if isinstance(layers[0], Standardize):
        layers.pop(0)
    if network.stack > 1 and not (layers and layers.pop(0) == Flatten(2)):
        return False
    kinds: tuple[type, ...] = (Dense, Dueling)
    if network.inputs.kind == "set":
        kinds += (Priced, Pool)
        if layers[-1:] == [Flatten(2)]:
            layers.pop()
    fits = network.inputs.kind == "vector" or (network.inputs.kind == "set" and network.stack == 1)
    is_priced_later = any(isinstance(layer, Priced) for layer in layers[1:])
    return fits and not is_priced_later and all(type(layer) in kinds for layer in layers)


def _has_stem(network: Network) -> bool:
    match network.layers:
        case (Foreground(axes), Pixels(), Patches(kernel=side), _, _, Dense(units), _, *_):
            convolutions = Patches(PATCH_UNITS, side, side), Patches(CELL_UNITS, 2, 2), Flatten(3)
            is_whole = axes == len(network.inputs.shape)
            return is_whole and network.layers[2:STEM] == convolutions and units >= WIDTH
    return False


def whole_lanes(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def compile_network(
    layout: FlatLayout,
    scaling: np.ndarray,
    threads: int,
    *,
    items: int = 1,
    parts: int = 1,
    layer_norm: bool = False,
) -> Program:
    """Return the program of a network whose samples are sets of `items`, or come in `parts`.

    With one item, the items of a set can go through as samples of their own. With `layer_norm`,
    a relu layer's sums are standardised across its units first (Ba et al., 2016).
    """
    network, tile = layout.network, TILE if items == 1 else WIDTH
    plan, size = SimpleNamespace(), 0

    def reserve(rows: int, width: int) -> int:
        nonlocal size
        start, size = size, size + whole_lanes(rows) * width
        return start

    is_image = network.inputs.kind == "image"
    raw = 0 if is_image else network.stack * network.inputs.shape[-1]
    width = network.stack * network.inputs.encoded_shape[-1]
    first = network.layers[0]
    plan.tile, plan.items, plan.raw, plan.log_std = tile, items, raw, layout.log_std.start
    plan.clip = first.clip if isinstance(first, Standardize) else 0
    columns = _columns(network, isinstance(first, Standardize))
    plan.staged = reserve(raw + WIDTH, WIDTH)
    plan.turned = source = reserve(raw, items * tile)
    plan.input = source = reserve(width, items * tile) if len(columns) else source
    start, widest = source, 0
    operations: list[tuple[float, ...]] = []

    def add(kind: int, units: int, *, items_after: int, **fields: float) -> None:
        nonlocal source, width, items, widest
        target = reserve(units, items_after * tile)
        values = {"kind": kind, "inputs": width, "units": units, "items": items, **fields}
        values = {"source": source, "target": target, "is_first": not operations, **values}
        operations.append(tuple(values.get(name, 0) for name in OPERATION.names or ()))
        widest = max(widest, whole_lanes(units) * items * tile)
        source, width, items = target, units, items_after

    def add_dense(layer: Dense, name: tuple[int, str], kind: int = DENSE) -> None:
        activation, weights = _ACTIVATIONS[layer.activation], layout.slots[name][1].start
        add(kind, layer.units, items_after=items, activation=activation, weights=weights)

    for index, layer in enumerate(network.layers):
        if isinstance(layer, Dense) and is_image and index == STEM:
            width = layout.slots[index, "w"][0][0]
            add_dense(layer, (index, "w"), SUMMED)
        elif isinstance(layer, Dense) and layer_norm and layer.activation == "relu":
            add_dense(Dense(layer.units), (index, "w"))
            add(NORM, width, items_after=items)
        elif isinstance(layer, Dense):
            add_dense(layer, (index, "w"))
        elif isinstance(layer, Dueling):
            # The item of a set cannot be centred alone, nor need it be for a choice among them.
            if not (layer.of_set and items == 1):
                add(DUELING, width - 1, items_after=items)
            else:
                source, width = source + tile, 1
        elif isinstance(layer, Pool):
            add(POOL, width, items_after=1)
        elif isinstance(layer, Priced):
            source, width = source + (1 + layer.terms) * items * tile, width - 1 - layer.terms
            add_dense(Dense(layer.units, "relu"), (index, "hidden_w"))
            add_dense(Dense(layer.terms), (index, "w"))
            add(PRICE, 1, items_after=items, costs=start, reach=layer.reach)
    plan.output, plan.outputs = source, width * items
    plan.scratch = reserve(1, math.ceil(widest / WIDTH))
    plan.gradients, plan.size = size, 2 * size
    return Program(
        np.array([tuple(getattr(plan, name) for name in PLAN.names or ())], PLAN),
        np.array(operations, OPERATION),
        columns,
        scaling,
        aligned_zeros((threads, TILE, parts), np.int64),
        aligned_zeros((threads * 2 * size,)),
    )


def scaling_table(network: Network, weights: Weights | None = None) -> np.ndarray:
    """Return a row of means and one of scales, for a first layer that is measured.

    Without `weights`, they change nothing.
    """
    width = math.prod(network.weight_shapes()[0]["mean"]) if network.layers[0].is_measured else 0
    table = np.array([np.zeros(width), np.ones(width)], np.float32)
    if weights and width:
        table[0], table[1] = weights[0]["mean"].ravel(), weights[0]["scale"]
    return table


def encoded_columns(network: Network) -> np.ndarray:
    """Return a COLUMN for each encoded input of one frame."""
    inputs = network.inputs
    columns = np.zeros(inputs.encoded_shape[-1], COLUMN)
    columns["source"], columns["scale"] = np.arange(len(columns)), 1
    for name, values in inputs.encoding._asdict().items() if inputs.encoding else ():
        columns[name] = values
    return columns


def _columns(network: Network, is_standardized: bool) -> np.ndarray:
    if network.inputs.kind == "image" or (network.inputs.encoding is None and not is_standardized):
        return np.zeros(0, COLUMN)
    frames = np.tile(encoded_columns(network), (network.stack, 1))
    frames["source"] += np.arange(network.stack)[:, None] * network.inputs.shape[-1]
    return frames.ravel()
