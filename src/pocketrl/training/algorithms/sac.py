"""Soft actor-critic (Haarnoja et al., 2018), with a tuned temperature and n-step returns.

The actor gives a mean and a spread for each number of an action, and a sample is squashed by tanh.
Two critics value a state and an action, in a unit that follows the size of the rewards.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.kernel import kernel
from pocketrl.learning.losses import ValueTerms
from pocketrl.policy import Field, Inputs, Interface, Policy
from pocketrl.policy.distributions import HALF_LOG_TAU
from pocketrl.policy.interface import UNBOUNDED
from pocketrl.policy.layers import ACTIVATIONS, Dense
from pocketrl.policy.network import Network, Weights
from pocketrl.training.settings import Settings, setting

LOG_STD_MIDDLE, LOG_STD_REACH = -1.5, 3.5  # so that a log_std lies between -5 and 2
LIKE_CLIPPING = 1.2  # tanh(1.2 x) is within 0.17 of x clipped to -1..1
FIRST_LOG_STD = -0.7
UNIT = 10  # typical rewards, in which the critics count, so that their values are not far from 1
WARMUP_SHARE = 0.25  # the most of a run that a warm-up takes, unless it was asked for
WIDTHS = {32: 64, 200: 128, math.inf: 256}  # of the hidden layers, for up to so many inputs
MOST_UPDATES = 100_000
LOG_4 = math.log(4)


@dataclass(frozen=True, kw_only=True)
class SACSettings(Settings):
    steps: int = setting(300_000, 1)
    envs: int = setting(4, 1, 2**20)
    learning_rate: float = setting(2e-3, 0, 1e6)
    max_grad_norm: float = setting(10.0, 1e-9)
    activation: str = setting("relu", among=ACTIVATIONS)
    check_episodes: int = setting(8, 1, 100_000)
    horizon: int = setting(8, 1, 100_000)  # steps of every copy between rounds of updates
    updates: int = setting(16, 1, MOST_UPDATES)
    batch: int = setting(128, 1, 2**16)
    gamma: float = setting(0.99, 0, 1)
    replay: int = setting(300_000, 1)
    warmup: int = setting(1500)  # by default, for each number of an action
    n_step: int = setting(2, 1, 1000)
    tau: float = setting(0.02, 0, 1)  # how far the target critics move towards the critics
    actor_every: int = setting(2, 1, 1000)  # updates of the critics
    temperature: float = setting(1.0, 1e-6, 1e3)  # the first, in typical rewards
    target_entropy: float = setting(-1.0, -3, 0.6)  # of each number of an action
    pessimism: float = setting(0.25, 0, 1)  # 0 takes the mean of the critics, and 1 the lower
    layer_norm: bool = False  # in the critics
    noise: str = setting("auto", among=("auto", "white", "pink"))


def fitted(interface: Interface, defaults: SACSettings, settings: SACSettings) -> dict[str, object]:
    """Return the defaults that follow from a world's size and from other `settings`."""
    width, given = interface.actions.outputs, settings.envs * settings.horizon
    inputs = settings.stack * interface.inputs.encoded_shape[-1] + width
    updates = round(defaults.updates * given / (defaults.envs * defaults.horizon))
    return {
        "hidden": (next(units for most, units in WIDTHS.items() if inputs <= most),) * 2,
        "warmup": min(defaults.warmup * width, int(WARMUP_SHARE * settings.steps)),
        "updates": min(max(updates, 1), MOST_UPDATES),
    }


def why_unsuited(interface: Interface) -> str:
    """Return why SAC cannot learn in a world, or nothing where it can."""
    actions = interface.actions
    if actions.kind != "continuous":
        return f"SAC needs continuous actions, but this world has {actions}"
    if max(map(abs, (*actions.low, *actions.high))) >= UNBOUNDED:
        return "SAC needs actions with a lower and an upper bound, but this world's lack one"
    if interface.inputs.kind != "vector" or interface.inputs.has_images:
        return "SAC learns from readings, but this world shows images"
    return ""


def actor_of(network: Network, weights: Weights, start: Policy | None) -> tuple[Network, Weights]:
    """Return a policy's network with spreads beside its means, which are not yet squashed."""
    head, last = network.layers[-1], weights[-1]
    assert isinstance(head, Dense)
    gain = np.float32(LIKE_CLIPPING if start and head.activation == "linear" else 1)
    log_std = start.log_std if start else np.full(head.units, FIRST_LOG_STD, np.float32)
    spread = np.arctanh(((log_std - LOG_STD_MIDDLE) / LOG_STD_REACH).clip(-0.9, 0.9))
    both = {
        "w": np.hstack([gain * last["w"], np.zeros_like(last["w"])]),
        "b": np.hstack([gain * last["b"], spread]),
    }
    layers = (*network.layers[:-1], Dense(2 * head.units))
    return replace(network, layers=layers), [*weights[:-1], both]


def policy_of(actor: Network, weights: Weights) -> tuple[Network, Weights]:
    """Return the network that takes an actor's best action: the tanh of its mean."""
    width = len(weights[-1]["b"]) // 2
    means = {name: array[..., :width] for name, array in weights[-1].items()}
    return replace(actor, layers=(*actor.layers[:-1], Dense(width, "tanh"))), [*weights[:-1], means]


def critic_for(actor: Network, settings: SACSettings, width: int) -> Network:
    """Return a network that values the actor's encoded inputs, followed by an action."""
    inputs = actor.stack * actor.inputs.encoded_shape[-1] + width
    hidden = (Dense(units, settings.activation) for units in settings.hidden)
    return Network(Inputs((Field("state and action", (inputs,)),)), (*hidden, Dense(1)))


def is_sparse(actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray) -> bool:
    """Whether steps tell nothing of the state: none ended, and any reward is a cost of effort."""
    terms = np.column_stack([np.ones(len(actions)), actions**2, abs(actions)])
    residuals = rewards - terms @ np.linalg.lstsq(terms, rewards, rcond=None)[0]
    is_explained = np.allclose(residuals, 0, atol=1e-4 * abs(rewards).max())
    return is_explained and len(rewards) > 2 * terms.shape[1] and not terminated.any()


def log_std_at(entropy: float) -> float:
    """Return that of the Gaussian with this entropy."""
    return entropy - 0.5 - HALF_LOG_TAU


@kernel
def log_std_of(xp: Namespace, spread: Array) -> Array:
    return LOG_STD_MIDDLE + LOG_STD_REACH * xp.tanh(spread)


@kernel
def act(xp: Namespace, mean: Array, spread: Array, noise: Array | float) -> tuple[Array, Array]:
    """Return one number of an action and its log-density, given standard normal `noise`."""
    log_std = log_std_of(xp, spread)
    sample = mean + xp.exp(log_std) * noise
    # This is log(1 - tanh(sample)^2), in a form that stays finite where tanh rounds to 1.
    size = xp.abs(sample)
    log_slope = LOG_4 - 2 * (size + xp.log(1 + xp.exp(-2 * size)))
    return xp.tanh(sample), -0.5 * noise * noise - log_std - HALF_LOG_TAU - log_slope


@kernel
def blend(xp: Namespace, values: tuple[Array, Array], pessimism: float) -> Array:
    """Return the first critic's share in a value. At a pessimism of 1, the lower one has it all."""
    return xp.where(values[0] < values[1], 0.5 + 0.5 * pessimism, 0.5 - 0.5 * pessimism)


@kernel
def soft_value(
    xp: Namespace,
    values: tuple[Array, Array],
    log_prob: Array,
    temperature: float,
    pessimism: float,
) -> Array:
    """Return what a state is worth, given both critics' values of an action drawn in it."""
    share = blend(xp, values, pessimism)
    return share * values[0] + (1 - share) * values[1] - temperature * log_prob


@kernel
def critic_loss(
    xp: Namespace, value: Array, reward: Array, discount: Array, next_value: Array
) -> ValueTerms:
    error = value - (reward + discount * next_value)
    return 0.5 * error * error, error, (error * error,)


@kernel
def actor_grads(
    xp: Namespace, spread: Array, noise: Array, action: Array, by_action: Array, temperature: float
) -> tuple[Array, Array]:
    """Return the gradients of minus the `soft_value` by one number's mean and by its spread.

    `by_action` is the gradient of the critics' blended value by that number.
    """
    by_sample = 2 * temperature * action - by_action * (1 - action * action)
    by_log_std = by_sample * xp.exp(log_std_of(xp, spread)) * noise - temperature
    bounded = xp.tanh(spread)
    return by_sample, by_log_std * LOG_STD_REACH * (1 - bounded * bounded)
