"""Advantage actor-critic (Mnih et al., 2016): one policy-gradient step for each rollout."""

from dataclasses import dataclass, replace

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import kernel
from pocketrl.learning.losses import POLICY, VALUE, Coefficients, Loss, PolicyTerms, ValueTerms
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import Dense
from pocketrl.policy.network import Network, Weights
from pocketrl.training.networks import critic_for, has_convolutions
from pocketrl.training.settings import ExploringSettings, setting


@dataclass(frozen=True, kw_only=True)
class A2CSettings(ExploringSettings):
    horizon: int = setting(8, 1, 100_000)
    gamma: float = setting(0.99, 0, 1)
    gae_lambda: float = setting(0.95, 0, 1)
    entropy: float = setting(0.0)
    value_weight: float = setting(0.5)
    group: int = setting(1, 1)  # copies that meet the same episodes and share a baseline
    log_std: float = setting(0.0, -10, 3)
    cloning: int = setting(300)  # updates that imitate the search's route, before any other
    rehearsal: int = setting(0)  # more such updates, before each rollout


def start(
    settings: A2CSettings,
    network: Network,
    weights: Weights,
    log_std: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, tuple[FlatLayout, Array]]:
    """Return the first weights of the actor and the critic.

    On pixels, where the trunk is the whole cost, the critic is the actor's last output instead.
    """
    if settings.envs % settings.group:
        raise PocketError(f"envs={settings.envs} is no multiple of group={settings.group}.")
    if has_convolutions(network):
        head = {name: np.insert(w, w.shape[-1], 0, axis=-1) for name, w in weights[-1].items()}
        both = replace(network, layers=(*network.layers[:-1], Dense(len(head["b"]))))
        actor = FlatLayout(both, len(log_std))
        return {"actor": (actor, actor.pack(np, [*weights[:-1], head], log_std))}
    actor, critic = FlatLayout(network, len(log_std)), FlatLayout(critic_for(network))
    return {
        "actor": (actor, actor.pack(np, weights, log_std)),
        "critic": (critic, critic.pack(np, critic.network.init(rng))),
    }


def act(settings: A2CSettings, progress: float) -> Behaviour:
    return Behaviour(sample=True)


def normalize(settings: A2CSettings, advantages: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return flat advantages with a mean of 0 and a spread of 1, over the rows whose weight is 1.

    First, the copies of each group, which met the same episodes, take off their own mean.
    """
    if settings.group > 1:
        grouped = advantages.reshape(-1, settings.group)
        advantages = (grouped - grouped.mean(axis=-1, keepdims=True)).ravel()
    if (count := weights @ weights) < 2:
        return advantages
    centred = (advantages - weights @ advantages / count) * weights
    return centred / (np.sqrt(centred @ centred / count) + np.float32(1e-8))


@kernel
def policy_loss(
    xp: Namespace,
    log_prob: Array,
    entropy: Array,
    old_log_prob: Array,
    advantage: Array,
    coefficients: Coefficients,
) -> PolicyTerms:
    surrogate = -log_prob * advantage
    loss = surrogate - coefficients.entropy * entropy
    return loss, -advantage, 0 * entropy - coefficients.entropy, (surrogate, entropy)


@kernel
def value_loss(
    xp: Namespace, value: Array, target: Array, coefficients: Coefficients
) -> ValueTerms:
    error = value - target
    return coefficients.value * error * error, 2 * coefficients.value * error, (error * error,)


POLICY_LOSS = Loss(POLICY, policy_loss, ("policy_loss", "entropy"))
VALUE_LOSS = Loss(VALUE, value_loss, ("value_loss",))


def update(settings: A2CSettings, progress: float) -> tuple[int, int, Coefficients]:
    """Return the epochs over a rollout, the minibatches in each, and the losses' coefficients."""
    entropy = settings.entropy * settings.lr_scale(progress)
    return 1, 1, Coefficients(entropy, settings.value_weight)
