"""The C runtime beside `Policy.act`, for shipped policies and random networks of every layer."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pocketrl.export.c.lowering import lower
from pocketrl.export.samples import made_up_masks, made_up_readings
from pocketrl.policy import Actions, Field, Inputs, Interface, Network, Policy
from pocketrl.policy.layers import Dense, Dueling, Flatten, Pixels, Pool, Priced, Standardize
from pocketrl.policy.network import Memory
from pocketrl.policy.table import Table
from tests.export.toolchains import ROOT, Compiled
from tests.policies import KINDS, SET, THREE, VECTOR, WIDE_SET, make_policy

SHIPPED = {file.stem: file for file in sorted(ROOT.glob("src/pocketrl/worlds/pretrained/*.npz"))}
ROWS, STEPS = 9, 5

RANGES = Inputs((Field("dice", (2,), categories=6, ranges=((1, 6), (-2, 3))), Field("x", (2,))))
OWN_MASK = Inputs((Field("x", (2,)), Field("action_mask", (3,), 0, 1), Field("y")))
CLOCK = Inputs((Field("clock", (2,), -60, 60, origin=(1.7e9, -4e8)), Field("kind", categories=3)))
CELLS = Inputs((Field("row", categories=5), Field("column", categories=7, start=2)))
WHOLE = Actions("continuous", shape=(2,), low=(-9, 0), high=(9, 200), dtype="int32")
SMALL = Dense(5, "tanh"), Dense(3)
# What no trainer builds, or `KINDS` leaves out: inputs, actions, layers and the stack.
OTHERS = {
    "own ranges": (RANGES, THREE, (Standardize(2), *SMALL), 1),
    "own mask": (OWN_MASK, THREE, SMALL, 1),
    "origin": (CLOCK, THREE, SMALL, 1),
    "whole numbers": (VECTOR, WHOLE, (Dense(7, "relu"), Dense(2, "tanh")), 1),
    "wide": (VECTOR, THREE, (Dense(300, "relu"), Dense(33, "relu"), Dense(17), Dense(3)), 1),
    "pooled set": (SET, THREE, (Dense(6, "relu"), Pool(), *SMALL), 1),
    "pooled stack": (VECTOR, THREE, (Dense(6, "tanh"), Pool(), Dense(4, "relu"), Dueling()), 3),
    "priced stack": (replace(WIDE_SET, kind="vector"), THREE, (Priced(2, 4),), 3),
    "late pixels": (
        Inputs((Field("x", (12,), 0, 255),)),
        THREE,
        (Standardize(), Pixels(1, 2, 2, 3, 1), Flatten(3), Dense(3)),
        1,
    ),
    "exact table": (CELLS, THREE, (Table(3),), 1),
    "nearest table": (VECTOR, THREE, (Table(3, nearest=True),), 1),
    "table with gaps": (CELLS, THREE, (Table(3, nearest=True),), 1),
}
RANDOM = [*KINDS, *OTHERS]


def random_policy(kind):
    rng = np.random.default_rng(0)
    if kind in KINDS:
        return make_policy(kind, rng)
    inputs, actions, layers, stack = OTHERS[kind]
    log_std = np.zeros(actions.distribution.log_stds, "f4")
    policy = Policy(Interface(inputs, actions), layers, [{}], log_std=log_std, stack=stack)
    if isinstance(layers[0], Table):
        raw = made_up_readings(policy, rng, (20, *inputs.shape)).astype("f4")
        keys = np.unique(inputs.encode(np, raw).astype("f4"), axis=0)
        values = rng.standard_normal((len(keys), 3), "f4")
        return replace(policy, weights=[{"keys": keys, "values": values}], head="values")
    weights = Network(inputs, layers, stack).init(rng)
    for layer in weights:
        for name in layer.keys() - {"w"}:
            layer[name] += 0.2 * rng.standard_normal(layer[name].shape, "f4")
    return replace(policy, weights=weights)


def packed_observations(policy, rng, count):
    shape = tuple(ROWS if side < 0 else side for side in policy.interface.inputs.shape)
    raw = made_up_readings(policy, rng, (count, *shape))
    return raw if raw.dtype == np.uint8 else raw.astype("f4")


def rows_of(policy):
    return ROWS if policy.interface.inputs.kind == "set" else 1


class Agreement(NamedTuple):
    same_actions: float  # as a share. Continuous ones count as the same within 1e-4 of their range
    output_error: float
    greatest_output: float


def agreement(library, policy, observations):
    """Compare over episodes of a few steps, of which every other has a mask."""
    rng, copies = np.random.default_rng(1), observations // STEPS
    inputs, actions = policy.interface.inputs, policy.interface.actions
    compiled, memory = Compiled(library, lower(policy), copies, rows_of(policy)), Memory()
    is_choice = actions.kind != "continuous"
    slack = 0 if is_choice else 2e-4 * actions.centre_and_reach[1]
    same, error, greatest = [], 0.0, 0.0
    policy.reset()
    for step in range(STEPS):
        raw = packed_observations(policy, rng, copies)
        masks = made_up_masks(policy, rng, copies) if is_choice and step % 2 else None
        given = raw + np.array(inputs.origin) if inputs.origin else raw
        expected = policy.act(given, masks).reshape(copies, -1)
        wanted, memory = policy.network.apply(np, policy.weights, inputs.pack(given), memory)
        statuses, chosen, outputs = compiled.act(inputs.pack(given), masks)
        assert not statuses.any()
        same.append((abs(chosen - expected) <= slack).all(axis=1))
        error, greatest = max(error, abs(outputs - wanted).max()), max(greatest, abs(wanted).max())
    return Agreement(np.mean(same), float(error), float(greatest))
