"""Made-up observations, on which an exported policy is tried."""

import numpy as np

from pocketrl.policy import Policy
from pocketrl.policy.layers import Shape, Standardize

SET_ROWS = 9


def made_up_readings(policy: Policy, rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Return observations, less any origin, that are spread as the policy's readings were."""
    inputs = policy.interface.inputs
    if inputs.kind == "image":
        return rng.integers(256, size=shape, dtype=np.uint8)
    raw = rng.standard_normal(shape)
    scaling = policy.weights[0] if isinstance(policy.layers[0], Standardize) else None
    for field, span, encoded in zip(
        inputs.fields, inputs.spans(), inputs.spans(encoded=True), strict=True
    ):
        offset, scale, categories = field.coding().T
        uniform = rng.random(raw[..., span].shape)
        if field.categories or field.image:
            raw[..., span] = offset + np.floor(uniform * (256 if field.image else categories))
        elif field.low is not None:
            raw[..., span] = offset + (2 * uniform - 1) / scale
        elif scaling:
            raw[..., span] = scaling["mean"][encoded] + raw[..., span] / scaling["scale"][encoded]
    if len(columns := policy.interface.mask_columns):
        raw[..., columns] = made_up_masks(policy, rng, raw[..., 0].size).reshape(*shape[:-1], -1)
    return raw


def made_up_masks(policy: Policy, rng: np.random.Generator, count: int) -> np.ndarray:
    actions = policy.interface.actions
    masks = rng.random((count, SET_ROWS if actions.kind == "set" else actions.outputs)) < 0.7
    for group in actions.distribution.groups(masks):
        group[~group.any(axis=1)] = True
    return masks
