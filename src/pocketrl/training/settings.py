"""Every trainer's settings, and the layers that they come from.

From weakest to strongest: the defaults here, `tuned/defaults.toml` for the kind of environment,
`tuned/FAMILY.toml` (such as `arcade`), `tuned/GAME.toml`, `tuned/LEVEL.toml`, and the user's own.
"""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from importlib.resources import files
from typing import Any

from pocketrl.base.errors import PocketError, unknown
from pocketrl.envs.factory import EnvFactory
from pocketrl.policy.layers import ACTIVATIONS

NETWORKS = ("auto", "dense", "per-device", "patches", "nature")


def setting(default: Any, low: float = 0, high: float = math.inf, among: Any = ()) -> Any:
    return field(default=default, metadata={"low": low, "high": high, "among": tuple(among)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all trainers share. docs/training.md explains each."""

    steps: int = setting(1_000_000, 1)
    envs: int = setting(32, 1, 2**20)
    learning_rate: float = setting(1e-3, 0, 1e6)
    anneal: float = setting(1.0, 0, 1)  # the last share of the run, over which the rate fades to 0
    max_grad_norm: float = setting(0.5, 1e-9)
    network: str = setting("auto", among=NETWORKS)
    hidden: tuple[int, ...] = setting((64, 64), 1, 8192)
    activation: str = setting("tanh", among=ACTIVATIONS)
    normalize: bool = True  # standardise readings that declare no range
    stack: int = setting(1, 1, 64)
    prefer_low: str = ""  # a per-device network starts by choosing the lowest of this field
    checks: int = setting(20, 1, 10_000)
    check_episodes: int = setting(16, 1, 100_000)
    stop_wins: float = setting(0.0, 0, 1)  # stop once checks win this share; 0 never stops
    stop_return: float = setting(0.0, -1e30)  # and the mean return without `check_options` is this
    report_episodes: int = setting(100, 1, 100_000)
    checkpoint_seconds: float = setting(30.0)
    tensorboard: bool = False
    device: str = setting("cpu", among=("cpu", "gpu", "auto"))
    options: dict[str, Any] = field(default_factory=dict)  # for the world, always
    train_options: dict[str, Any] = field(default_factory=dict)  # only for the copies that learn
    check_options: dict[str, Any] = field(default_factory=dict)  # only when choosing the policy


@dataclass(frozen=True, kw_only=True)
class GuidedSettings(Settings):
    """Exploration, for the trainers that learn from single steps."""

    search: int = setting(0)  # the most steps of search for a route to start episodes along
    haste: float = setting(0.0)  # the reward that the search gives up to save one step
    patience: int = setting(12_000_000, 1)  # the most steps for the way back along it
    bonus: float = setting(0.0)  # for the first visit to a cell
    reward_power: float = setting(1.0, 0.01, 1)  # below 1, small rewards count for more in training
    free_losses: bool = False  # whether the step that loses an episode costs nothing in training


@dataclass(frozen=True, kw_only=True)
class A2CSettings(GuidedSettings):
    horizon: int = setting(8, 1, 100_000)
    gamma: float = setting(0.99, 0, 1)
    gae_lambda: float = setting(0.95, 0, 1)
    entropy: float = setting(0.0)
    value_weight: float = setting(0.5)
    group: int = setting(1, 1)  # copies that meet the same episodes and share a baseline
    log_std: float = setting(0.0, -10, 3)
    cloning: int = setting(300)  # updates that imitate the search's route, before any other
    rehearsal: int = setting(0)  # more such updates, before each rollout


@dataclass(frozen=True, kw_only=True)
class PPOSettings(A2CSettings):
    horizon: int = setting(32, 1, 100_000)
    learning_rate: float = setting(2e-3, 0, 1e6)
    epochs: int = setting(6, 1, 1000)
    minibatches: int = setting(8, 1, 100_000)
    clip: float = setting(0.2, 1e-6)


@dataclass(frozen=True, kw_only=True)
class DQNSettings(GuidedSettings):
    steps: int = setting(300_000, 1)
    envs: int = setting(16, 1, 2**20)
    max_grad_norm: float = setting(10.0, 1e-9)
    hidden: tuple[int, ...] = setting((128, 128), 1, 8192)
    activation: str = setting("relu", among=ACTIVATIONS)
    horizon: int = setting(16, 1, 100_000)  # steps of every copy between rounds of updates
    updates: int = setting(16, 1, 100_000)
    batch: int = setting(128, 1, 2**20)
    gamma: float = setting(0.99, 0, 1)
    replay: int = setting(100_000, 1)
    warmup: int = setting(2000)
    target_every: int = setting(128, 1)  # updates
    epsilon_start: float = setting(1.0, 0, 1)
    epsilon_end: float = setting(0.05, 0, 1)
    epsilon_share: float = setting(0.2, 0, 1)  # of the run, over which epsilon falls
    double: bool = True
    dueling: bool = False
    n_step: int = setting(3, 1, 1000)
    priority: float = setting(0.0, 0, 1)  # the exponent of prioritised replay; 0 is uniform


@dataclass(frozen=True, kw_only=True)
class ESSettings(Settings):
    envs: int = setting(48, 2, 2**20)  # the population: half as many mirrored pairs
    learning_rate: float = setting(0.03, 0, 1e6)
    max_grad_norm: float = setting(1e9, 1e-9)
    hidden: tuple[int, ...] = setting((16,), 1, 8192)
    noise: float = setting(0.1, 1e-9)
    weight_decay: float = setting(0.0, 0, 1)
    gap_power: float = setting(1.0, 0.01, 1)  # below 1, a few wild episodes drown the rest less
    terms: int = setting(0)  # above 0, a per-device network prices this many fields after the first


@dataclass(frozen=True, kw_only=True)
class DistillSettings(Settings):
    horizon: int = setting(16, 1, 100_000)  # steps of every copy between rounds of updates
    updates: int = setting(16, 1, 100_000)
    batch: int = setting(64, 1, 2**20)
    replay: int = setting(30_000, 1)
    lead: int = setting(20_000)  # steps over which the teacher hands the controls to the pupil


ALGORITHMS: dict[str, type[Settings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "dqn": DQNSettings,
    "es": ESSettings,
    "distill": DistillSettings,
}


def choose_settings(
    source: EnvFactory, algo: str | None, changes: Mapping[str, Any]
) -> tuple[str, Settings]:
    """Return the algorithm and its settings for a world, with the user's `changes`."""
    pixels = source.interface.inputs.kind == "image"
    defaults = tomllib.loads((files("pocketrl.training") / "defaults.toml").read_text("utf-8"))
    layers = [defaults["compiled"]] if source.compiled else []
    layers += [defaults["pixels"]] if pixels else []
    for table in source.rules.settings if source.rules else ():
        layers.append(table.get("pixels", {}) if pixels else table)
    algo = algo or next((each["algo"] for each in reversed(layers) if "algo" in each), "ppo")
    if algo not in ALGORITHMS:
        raise unknown("algorithm", algo, ALGORITHMS)
    values: dict[str, Any] = {}
    for layer in layers:
        values.update(layer.get("all", {}), **layer.get(algo, {}))
    return algo, build_settings(algo, {**values, **changes})


def build_settings(algo: str, values: Mapping[str, Any]) -> Settings:
    """Check `values`, and return them as an algorithm's settings."""
    known = {each.name: each for each in fields(ALGORITHMS[algo])}
    defaults = ALGORITHMS[algo]()
    checked = {}
    for name, value in values.items():
        if name not in known:
            raise unknown(f"{algo} setting", name, known)
        checked[name] = _check(name, value, getattr(defaults, name), **known[name].metadata)
    return ALGORITHMS[algo](**checked)


def _check(
    name: str, value: Any, default: Any, low: float = 0, high: float = math.inf, among: Any = ()
) -> Any:
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_check(name, item, 0, low, high) for item in items)
    kind = type(default)
    if kind in (int, float):
        number = hasattr(value, "__float__") and not isinstance(value, bool)
        if not (number and math.isfinite(value) and low <= value <= high and kind(value) == value):
            reach = f"from {low:g} to {high:,.0f}" if high < math.inf else f"of at least {low:g}"
            word = "whole number" if kind is int else "number"
            raise PocketError(f"Setting {name} must be a {word} {reach}, not {value!r}.")
        return kind(value)
    if not isinstance(value, kind):
        word = {bool: "true or false", str: "a name", dict: "a table, such as {key=1}"}[kind]
        raise PocketError(f"Setting {name} must be {word}, not {value!r}.")
    if among and value not in among:
        raise unknown(name, value, among)
    return value
