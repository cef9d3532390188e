"""Reinforcement learning for small devices: simulate fast, train in minutes, ship one file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pocketrl.api import evaluate, train
    from pocketrl.base.errors import PocketError
    from pocketrl.policy import Policy
    from pocketrl.simulate import simulate

__version__ = "0.1.0"
__all__ = ["PocketError", "Policy", "evaluate", "simulate", "train"]

# Loaded on first use, so that a device never pays for the simulators and trainers.
_HOMES = {"PocketError": "policy", "Policy": "policy", "evaluate": "api", "train": "api"}


def __getattr__(name: str) -> Any:
    if name == "simulate":  # a module that can be called
        return import_module("pocketrl.simulate")
    if name not in _HOMES:
        raise AttributeError(f"module 'pocketrl' has no attribute {name!r}")
    return getattr(import_module(f"pocketrl.{_HOMES[name]}"), name)
