"""Scales a run's default batches up to a card, and refuses a run that its memory cannot hold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pocketrl.envs.factory import EnvFactory
from pocketrl.policy import Interface, PocketError
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.algorithms import choose_settings
from pocketrl.training.algorithms.a2c import A2CSettings
from pocketrl.training.algorithms.distill import DistillSettings
from pocketrl.training.algorithms.dqn import DQNSettings
from pocketrl.training.engines.gpu import detect
from pocketrl.training.engines.trainer import why_on_cpu
from pocketrl.training.networks import build_network
from pocketrl.training.settings import Settings

MOST_SCALE = {"vector": 32, "set": 32, "image": 8}
SCALED = ("envs", "steps", "batch", "replay", "warmup", "patience")
STEP_BYTES = 64  # of a step's action, reward, flags and targets
PASSES = 3  # a gradient step holds each layer's outputs, their gradients and a scratch copy


def scaled(
    factory: EnvFactory, algo: str, settings: Settings, changes: Mapping[str, Any]
) -> Settings:
    """Return settings that make as many updates as on a CPU, each from several times the steps.

    The factor is halved until the run fits the card and any budget of the user's. What the user has
    set stays, and with `envs` set, everything does.
    """
    if "envs" in changes or why_on_cpu(factory, algo, settings):
        return settings
    usual = choose_settings(factory, algo, {k: v for k, v in changes.items() if k != "steps"})[1]
    free = [name for name in SCALED if hasattr(settings, name) and name not in changes]
    interface = factory.with_options(settings.options).interface
    scale, room = MOST_SCALE[interface.inputs.kind], detect.gpu_bytes()
    while scale > 1:
        values: dict[str, Any] = {name: scale * getattr(settings, name) for name in free}
        larger = replace(settings, **values)
        fits = sum(needs(factory, interface, algo, larger).values()) <= room
        if fits and larger.steps >= scale * usual.steps:
            return larger
        scale //= 2
    return settings


def require_room(factory: EnvFactory, interface: Interface, algo: str, settings: Settings) -> None:
    """Refuse a run that would not fit, naming the setting that takes the most."""
    parts, room = needs(factory, interface, algo, settings), detect.gpu_bytes()
    if (total := sum(parts.values())) > room:
        raise PocketError(
            f"This run needs about {total / 1e9:.3g} GB on the GPU, which has {room / 1e9:.3g} GB "
            "free for it. Stop other programs on the card or, with --set, "
            f"{max(parts, key=parts.__getitem__)}."
        )


def needs(
    factory: EnvFactory, interface: Interface, algo: str, settings: Settings
) -> dict[str, int]:
    """Estimate the bytes that a run keeps on the card, by the change that shrinks each part."""
    rows = rows_of(factory, interface)
    frame = abs(math.prod(interface.inputs.shape)) * rows
    frame *= 1 if interface.inputs.kind == "image" else 4
    seen = frame * settings.stack
    network = build_network(interface, settings)
    layers = 4 * rows * sum(abs(math.prod(shape)) for shape in network.shapes())
    copy = layers + seen * (1 if why_on_cpu(factory, algo, settings) else 4)
    if algo == "es":  # each copy has weights of its own, both flat and by layer
        copy += 2 * 4 * FlatLayout(network).size
    parts = {"lower envs": settings.envs * copy}
    if isinstance(settings, A2CSettings):
        steps = settings.envs * settings.horizon
        parts["lower envs or horizon"] = 3 * steps * (seen + STEP_BYTES)
        advice = "raise minibatches" if algo == "ppo" else "lower horizon"
        parts[advice] = steps // getattr(settings, "minibatches", 1) * (seen + PASSES * layers)
    if isinstance(settings, DQNSettings | DistillSettings):
        parts["lower replay"] = settings.replay * (frame + STEP_BYTES)
        parts["lower batch"] = settings.batch * PASSES * layers
    if isinstance(settings, DQNSettings):
        parts["lower updates"] = settings.updates * settings.batch * (2 * seen + layers)
    return parts


def rows_of(factory: EnvFactory, interface: Interface) -> int:
    """Return the devices in an observation that is a set of them, and 1 for any other."""
    if interface.inputs.kind != "set":
        return 1
    return (factory.rules and factory.rules.rows) or factory.interface.inputs.shape[0]
