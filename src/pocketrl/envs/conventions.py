"""The many forms in which environments give rewards, masks and figures, and those of old Gym."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from pocketrl.base.errors import PocketError

MASK_KEYS = ("action_mask", "action_masks")
MOST_FIGURES = 50


def one_reward(reward: Any) -> float:
    try:
        if not isinstance(reward, str):
            return float(reward if isinstance(reward, Real) else np.asarray(reward).item())
    except (TypeError, ValueError):
        pass
    raise PocketError(f"The environment's reward must be one number, not {reward!r:.60}.")


def flat_mask(mask: Any) -> np.ndarray:
    """Return a mask as one row. Those of several choices may come as a tuple, list or dict."""
    if isinstance(mask, Mapping):
        mask = list(mask.values())
    if isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0]):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.asarray(mask).ravel() != 0


def stacked_masks(masks: Any) -> np.ndarray | None:
    """Return one row for each copy's flat mask. A copy that gave None may do anything."""
    shapes = {mask.shape for mask in masks if mask is not None}
    if len(shapes) > 1:
        raise PocketError(f"The environment's action masks differ in length: {sorted(shapes)}.")
    if not shapes:
        return None
    everything = np.ones(shapes.pop(), bool)
    return np.array([everything if mask is None else mask for mask in masks])


def figures_of(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Return the finite numbers in an `info`, and in the dicts directly within it."""
    figures = {}
    for key, value in info.items():
        if isinstance(value, Mapping) and not prefix:
            figures.update(figures_of(value, f"{key}_"))
        elif isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, Real | np.bool_) and math.isfinite(value):
            figures[f"{prefix}{key}"] = float(value)
    return figures


def refuse_old_api(env: gymnasium.Env) -> None:
    """Check the first `reset` and `step` of an environment, beneath any wrappers."""
    core, name = env.unwrapped, type(env.unwrapped).__name__
    try:
        inspect.signature(core.reset).bind(seed=0)
    except TypeError:
        raise PocketError(
            f"{name}.reset takes no seed, as in old Gym. Make it reset(self, *, seed=None, "
            "options=None), and call super().reset(seed=seed) in it."
        ) from None

    def check_once(method: str, fits: Callable[[Any], bool], wanted: str) -> None:
        @functools.wraps(getattr(core, method))
        def first_call(*arguments: Any, **keywords: Any) -> Any:
            delattr(core, method)
            if not fits(result := getattr(core, method)(*arguments, **keywords)):
                raise PocketError(f"{name}.{method} must return {wanted}.")
            return result

        if method not in vars(core):
            setattr(core, method, first_call)

    def ends_in_info(length: int) -> Callable[[Any], bool]:
        return lambda result: (
            isinstance(result, tuple | list)
            and len(result) == length
            and isinstance(result[-1], dict)
        )

    check_once("reset", ends_in_info(2), "(observation, info), where info is a dict, if only {}")
    check_once(
        "step",
        ends_in_info(5),
        "(observation, reward, terminated, truncated, info). Old Gym's `done` is now two values: "
        "`truncated` for a time limit, and `terminated` for any other ending",
    )
