"""Runs an ONNX model beside the policy that it was made from."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.export.onnx import observation_form
from pocketrl.export.samples import SET_ROWS, made_up_masks, made_up_readings
from pocketrl.policy import Policy

OBSERVATIONS, MOST_NUMBERS = 256, 2**23
NEAR_TIES = 0.02  # the share of choices that rounding may tip
TOLERANCE = 1e-3  # of a state, and of a continuous action as a share of its range


def require_agreement(policy: Policy, model: bytes) -> int:
    """Return how many made-up observations were tried, which is 0 without onnxruntime."""
    if not find_spec("onnxruntime"):
        return 0
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    rng, actions = np.random.default_rng(0), policy.interface.actions
    feed = {"observation": (observations := made_up_observations(policy, rng))}
    count = len(observations)
    if "mask" in (each.name for each in session.get_inputs()):
        feed["mask"] = made_up_masks(policy, rng, count)
    twin = replace(policy)  # which has frames of its own to remember
    if policy.memory:
        feed["state"] = rng.uniform(-1, 1, (count, policy.memory)).astype(np.float32)
    for frames in observations.swapaxes(0, 1) if policy.stack > 1 else [observations]:
        if policy.memory:
            twin.state = feed["state"]
        ours = twin.act(frames, feed.get("mask"))
    theirs, scores, *states = session.run(None, feed)
    slack = 0.0
    if actions.distribution.log_stds:
        centre, reach = (each.reshape(actions.shape) for each in actions.centre_and_reach)
        slack = TOLERANCE * reach + 2 * np.finfo(ours.dtype).eps * (abs(ours) + abs(centre))
    differs = ~(abs(theirs.astype(float) - ours) <= slack).reshape(count, -1).all(axis=1)
    if differs.mean() <= NEAR_TIES or _are_ties(policy, scores[differs]):
        differs[:] = False
    for state in states:
        differs |= ~(abs(state - twin.state) <= TOLERANCE).all(axis=1)
    if differs.any():
        raise PocketError(
            f"The ONNX model acts otherwise than the policy on {differs.sum()} of {count} "
            "observations, so it was not written. That is a fault in pocketrl or in onnxruntime."
        )
    return count


def _are_ties(policy: Policy, scores: np.ndarray) -> bool:
    """Whether each row has two best scores that only rounding tells apart."""
    groups = [
        np.sort(each)[:, -2:] for each in policy.interface.actions.distribution.groups(scores)
    ]
    ties = [
        np.isclose(each[:, 0], each[:, 1], rtol=1e-5, atol=1e-6)
        for each in groups
        if each.shape[1] == 2
    ]
    return bool(ties) and bool(np.any(ties, axis=0).all())


def made_up_observations(policy: Policy, rng: np.random.Generator) -> np.ndarray:
    """Return a batch for the model's `observation`, spread as the policy's readings were."""
    inputs, (shape, dtype) = policy.interface.inputs, observation_form(policy)
    shape = tuple(SET_ROWS if side < 0 else side for side in shape)
    shape = (min(max(MOST_NUMBERS // int(np.prod(shape)), 2), OBSERVATIONS), *shape)
    return (made_up_readings(policy, rng, shape) + (inputs.origin or 0)).astype(dtype)
