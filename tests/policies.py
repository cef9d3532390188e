"""An untrained policy for every kind of network, with observations to try it on."""

import numpy as np

from pocketrl.policy import Actions, Field, Inputs, Interface, Network, Policy
from pocketrl.policy.layers import Dense, Priced
from pocketrl.training.algorithms.es import ESSettings
from pocketrl.training.networks import build_network

VECTOR = Inputs((Field("raw", (3,)), Field("level", low=0, high=9), Field("kind", categories=4)))
SET = Inputs((Field("a"), Field("b", low=0, high=9)), "set")
WIDE_SET = Inputs(tuple(map(Field, "abcde")), "set")
MIXED = Inputs(
    (Field("a", (16, 17, 2), image=True), *VECTOR.fields, Field("b", (16, 16), image=True))
)
THREE = Actions(names=("x", "y", "z"))


def image(*shape):
    return Inputs((Field("pixels", shape, 0, 255),), "image")


KINDS = {
    "dense": (VECTOR, THREE, {}),
    "dueling": (VECTOR, THREE, {"dueling": True, "activation": "relu"}),
    "stacked": (VECTOR, Actions(names=("a", "b"), low=(5,)), {"stack": 3}),
    "multi": (VECTOR, Actions("multi", sizes=(3, 2), shape=(2,), low=(1, 0)), {}),
    "continuous": (VECTOR, Actions("continuous", shape=(2,), low=(0, -3e38), high=(1, 3e38)), {}),
    "per-device": (SET, Actions("set"), {}),
    "per-device dueling": (SET, Actions("set"), {"dueling": True}),
    "priced": (WIDE_SET, Actions("set"), {}),
    "foreground": (image(31, 45), THREE, {"stack": 2}),
    "patches": (image(31, 45), THREE, {"stack": 2, "network": "patches", "patch": 5}),
    "images beside vectors": (MIXED, THREE, {"stack": 2}),
    "channels first": (image(3, 32, 32), THREE, {}),
    "memory": (VECTOR, THREE, {"memory": 6}),
    "memory on stacked pixels": (image(16, 18), THREE, {"memory": 5, "stack": 2}),
    "nature": (image(45, 38, 3), THREE, {"network": "nature", "stack": 2}),
}


def make_policy(kind, rng):
    inputs, actions, settings = KINDS[kind]
    settings = dict(settings)
    dueling, interface = settings.pop("dueling", False), Interface(inputs, actions)
    if kind == "priced":
        network = Network(inputs, (Priced(2, 8),))
    else:
        network = build_network(interface, ESSettings(hidden=(8, 8), **settings), dueling=dueling)
    weights = network.init(rng)
    for layer in weights:
        for name in layer.keys() - {"w"}:
            layer[name] += 0.2 * rng.standard_normal(layer[name].shape, np.float32)
    log_std = np.zeros(2 * (actions.kind == "continuous"), np.float32)
    return Policy(interface, network.layers, weights, log_std=log_std, stack=network.stack)


def make_observations(policy, rng, count=20):
    inputs = policy.interface.inputs
    shape = (count, *(7 if side == -1 else side for side in inputs.shape))
    if inputs.kind == "image":
        return rng.integers(256, size=shape, dtype=np.uint8)
    return rng.integers(4, size=shape).astype(np.float32) + (inputs.kind == "set") * rng.random(
        shape, np.float32
    )


def constant_policy(logits):
    interface = Interface(Inputs((Field("x"),)), Actions(names=tuple(map(str, logits))))
    weights = [{"w": np.zeros((1, len(logits)), "f4"), "b": np.array(logits, "f4")}]
    return Policy(interface, (Dense(len(logits)),), weights)
