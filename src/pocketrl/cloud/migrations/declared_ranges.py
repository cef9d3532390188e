"""Moves the first release's federated models to readings that are scaled by declared ranges.

Their first layer held the mean and the spread of devices' readings. Folding those into the next
layer would only hide them, so a new network learns to give the old one's values, at readings that
are drawn evenly from the declared ranges.
"""

import io
import json

import numpy as np
import sqlalchemy as sql

from pocketrl.base.archive import read_archive, write_archive
from pocketrl.cloud.history import FORMAT_VERSION, KIND, MAX_BYTES
from pocketrl.learning.dense import DenseNet, adam_step
from pocketrl.policy import Inputs
from pocketrl.protocol.messages import FEDERATED
from pocketrl.protocol.recipes import Recipe

BATCH, UPDATES, RATE = 128, 1500, 5e-3
LEAST_SPREAD = 1e-20

FLEETS = sql.text(
    """SELECT id, CAST(description AS TEXT) FROM pocketrl_fleets
    WHERE mode = 'federated' AND NOT pretrained AND description IS NOT NULL"""
)
VERSIONS = sql.text("SELECT id, data FROM pocketrl_versions WHERE fleet = :id AND data IS NOT NULL")
REPLACE = sql.text("UPDATE pocketrl_versions SET data = :data WHERE id = :id")
NEW_EPOCH = sql.text("UPDATE pocketrl_fleets SET epoch = epoch + 1 WHERE id = :id")


def move_to_declared_ranges(connection: sql.Connection) -> None:
    for fleet, description in connection.execute(FLEETS).all():
        policy = Recipe(FEDERATED, json.loads(description)).learner().policy()
        net = DenseNet(policy.network)
        for id, data in connection.execute(VERSIONS, {"id": fleet}).all():
            header, arrays = read_archive(io.BytesIO(data), KIND, FORMAT_VERSION, MAX_BYTES)
            # The rows are the learning, frozen and acting weights, and Adam's two moments.
            weights, file = arrays["weights"], io.BytesIO()
            weights[:3], weights[3:] = imitate(net, weights[2]), 0
            write_archive(file, header, arrays)
            connection.execute(REPLACE, {"id": id, "data": file.getvalue()})
        connection.execute(NEW_EPOCH, {"id": fleet})


def imitate(net: DenseNet, old: np.ndarray) -> np.ndarray:
    """Return weights that give the values of `old`, with no centre or scale of their own."""
    rng, inputs = np.random.default_rng(0), net.network.inputs
    teacher, flat = net.views(old), net.flatten(net.network.init(rng, last_gain=0))
    student, moments = net.views(flat), np.zeros((2, net.size), np.float32)
    values = net.forward(teacher, _anywhere(inputs, 16 * BATCH, rng))[-1]
    centre, spread = values.mean(), max(values.std(), LEAST_SPREAD)
    # Advantages decide every action, and may be far smaller than the values.
    advantages = (values - values.mean(axis=1, keepdims=True)).std() / spread
    emphasis = min(1 / max(advantages, LEAST_SPREAD), 30)
    for update in range(1, UPDATES + 1):
        states = _anywhere(inputs, BATCH, rng)
        flow = net.forward(student, states)
        error = flow[-1] - (net.forward(teacher, states)[-1] - centre) / spread
        error += emphasis * (error - error.mean(axis=1, keepdims=True))
        gradient = net.backward(student, flow, (error / BATCH).astype(np.float32))
        flat -= RATE * (1 - update / UPDATES) * adam_step(moments, gradient, update)
    flat[net.last_layer] *= spread
    flat[net.last_bias][0] += centre  # the dueling head's value
    return flat


def _anywhere(inputs: Inputs, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return encoded readings. Those with no range get a standard normal."""
    low, high = inputs.bounds
    bounded, whole = np.isfinite(low), np.array([bool(each.categories) for each in inputs.columns])
    low, high = np.where(bounded, [low, high + whole], 0)
    raw = rng.uniform(low, high, (size, len(low)))
    raw = np.where(bounded, np.where(whole, np.floor(raw), raw), rng.normal(size=raw.shape))
    return inputs.encode(np, raw.astype(np.float32))
