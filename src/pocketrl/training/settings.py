"""The settings that all algorithms share, and how any setting is checked."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pocketrl.base.checks import number
from pocketrl.base.errors import PocketError, unknown
from pocketrl.policy.layers import ACTIVATIONS

NETWORKS = ("auto", "dense", "per-device", "foreground", "patches", "nature")
# Stable-Baselines3's and the RL Zoo's, where a name that looks alike would mislead.
THEIR_NAMES = {
    "n_steps": "horizon",
    "train_freq": "horizon",
    "n_envs": "envs",
    "num_envs": "envs",
    "n_epochs": "epochs",
    "n_timesteps": "steps",
    "total_timesteps": "steps",
    "batch_size": "batch",
    "clip_range": "clip",
    "ent_coef": "entropy",
    "vf_coef": "value_weight",
    "log_std_init": "log_std",
    "net_arch": "hidden",
    "policy_kwargs": "hidden, with activation and network",
    "activation_fn": "activation",
    "frame_stack": "stack",
    "n_stack": "stack",
    "lstm_hidden_size": "memory",
    "buffer_size": "replay",
    "learning_starts": "warmup",
    "policy_delay": "actor_every",
    "gradient_steps": "updates",
    "target_update_interval": "target_every, counted in updates",
    "exploration_fraction": "epsilon_share",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "n_eval_episodes": "check_episodes",
    "tensorboard_log": "tensorboard",
}


def setting(default: Any, low: float = 0, high: float = math.inf, among: Any = ()) -> Any:
    return field(default=default, metadata={"low": low, "high": high, "among": tuple(among)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all trainers share. docs/reference/training.md explains each."""

    steps: int = setting(1_000_000, 1)
    envs: int = setting(32, 1, 2**20)
    learning_rate: float = setting(1e-3, 0, 1e6)
    anneal: float = setting(1.0, 0, 1)  # the last share of the run, over which the rate fades to 0
    max_grad_norm: float = setting(0.5, 1e-9)
    network: str = setting("auto", among=NETWORKS)
    hidden: tuple[int, ...] = setting((64, 64), 1, 8192)
    patch: int = setting(0, 0, 64)  # the side of a picture's patches; 0 fits them to its size
    activation: str = setting("tanh", among=ACTIVATIONS)
    normalize: bool = True  # standardise readings that declare no range
    stack: int = setting(1, 1, 64)
    memory: int = setting(0, 0, 4096)  # the width of a GRU, which only PPO trains
    prefer_low: str = ""  # a per-device network starts by choosing the lowest of this field
    network_options: dict[str, Any] = field(default_factory=dict)  # those that a world declares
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

    def lr_scale(self, progress: float) -> float:
        """Return the share of the learning rate that is left."""
        return min((1 - progress) / self.anneal, 1.0) if self.anneal else 1.0


@dataclass(frozen=True, kw_only=True)
class ExploringSettings(Settings):
    """Exploration, for the trainers that learn from single steps."""

    search: int = setting(0)  # the most steps of search for a route to start episodes along
    haste: float = setting(0.0)  # the reward that the search gives up to save one step
    patience: int = setting(12_000_000, 1)  # the most steps for the way back along it
    bonus: float = setting(0.0)  # for the first visit to a cell
    reward_power: float = setting(1.0, 0.01, 1)  # below 1, small rewards count for more in training
    free_losses: bool = False  # whether the step that loses an episode costs nothing in training


def checked(kind: type[Settings], algo: str, values: Mapping[str, Any]) -> Settings:
    """Check `values`, and return them as an algorithm's settings."""
    known = {each.name: each for each in fields(kind)}
    defaults, result = kind(), {}
    for name, value in values.items():
        if name not in known and (hint := _our_name(name, known)):
            raise PocketError(f"Unknown {algo} setting {name!r}. Here that is {hint}.")
        if name not in known:
            raise unknown(f"{algo} setting", name, known)
        result[name] = check(name, value, getattr(defaults, name), **known[name].metadata)
    return kind(**result)


def _our_name(name: str, known: Collection[str]) -> str:
    if name == "batch_size" and "minibatches" in known:
        return "minibatches: their number, which is envs x horizon / batch_size"
    if name == "ent_coef" and "temperature" in known:
        return "temperature, which is then tuned towards target_entropy"
    if name == "n_steps" and "n_step" in known:
        return "n_step"
    hint = THEIR_NAMES.get(name, "")
    return hint if hint.partition(",")[0] in known else ""


def check(
    name: str,
    value: Any,
    default: object,
    low: float = 0,
    high: float = math.inf,
    among: tuple[str, ...] = (),
) -> Any:
    """Return a setting's value in the type of its default."""
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(check(name, item, 0, low, high) for item in items)
    kind = type(default)
    if kind is int:
        return int(number(f"Setting {name}", value, low, high, whole=True))  # such as 2e6
    if kind is float:
        return number(
            f"Setting {name}", str(value) if isinstance(value, bool) else value, low, high
        )
    if not isinstance(value, kind):
        word = {bool: "true or false", str: "a name", dict: "a table, such as {key=1}"}[kind]
        raise PocketError(f"Setting {name} must be {word}, not {value!r}.")
    if among and value not in among:
        raise unknown(name, value, among)
    return value
