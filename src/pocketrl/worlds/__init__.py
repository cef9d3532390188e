"""Compiled worlds. Importing this registers each with Gymnasium as `pocketrl/NAME-v0`."""

from pocketrl.base.kernel import kernel
from pocketrl.worlds.catalog import WORLDS, register
from pocketrl.worlds.constants import Constant
from pocketrl.worlds.contract import CUT, ENDED, RUNNING, WON, Metric, World

__all__ = [
    "CUT",
    "ENDED",
    "RUNNING",
    "WON",
    "WORLDS",
    "Constant",
    "Metric",
    "World",
    "kernel",
    "register",
]
