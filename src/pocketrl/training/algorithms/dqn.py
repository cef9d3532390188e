"""DQN (Mnih et al., 2015), with double, dueling, n-step and prioritised replay as options.

It learns values in units of a typical reward, and gives its policy the world's own units.
"""

from dataclasses import dataclass

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import kernel
from pocketrl.learning.losses import ACTION_VALUE, Loss, ValueTerms
from pocketrl.policy import Actions
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.layers import ACTIVATIONS
from pocketrl.training.settings import ExploringSettings, setting

FIRST_CORRECTION = 0.4  # of prioritised replay's bias; it grows to 1 over the run
SMALLEST_PRIORITY = 1e-3


@dataclass(frozen=True, kw_only=True)
class DQNSettings(ExploringSettings):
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


def start(settings: DQNSettings, actions: Actions) -> Loss:
    """Return the loss to minimise."""
    if not actions.is_one_choice:
        raise PocketError(
            f"DQN needs one discrete action, but this world has {actions}. Use --algo ppo."
        )
    return Loss(ACTION_VALUE, loss, ("value_loss",), settings.double)


def act(settings: DQNSettings, progress: float) -> Behaviour:
    fallen = min(progress / settings.epsilon_share, 1) if settings.epsilon_share else 1
    first, last = settings.epsilon_start, settings.epsilon_end
    return Behaviour(epsilon=first + fallen * (last - first))


@kernel
def loss(
    xp: Namespace, value: Array, reward: Array, discount: Array, next_value: Array
) -> ValueTerms:
    """Huber's loss of the temporal-difference error, which clips its gradient to -1..1."""
    error = value - (reward + discount * next_value)
    clipped = xp.minimum(xp.maximum(error, -1.0), 1.0)
    return clipped * (error - clipped / 2), clipped, (error * error,)


def priorities(settings: DQNSettings, errors: np.ndarray) -> np.ndarray:
    """Return how often to replay transitions with these errors (Schaul et al., 2016)."""
    return (abs(errors) + SMALLEST_PRIORITY) ** settings.priority


def importance(chances: np.ndarray, progress: float) -> np.ndarray:
    """Return the weights that undo the bias of drawing by priority."""
    weights = chances ** np.float32(-(FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress))
    return weights / weights.mean()


def typical_reward(rewards: np.ndarray) -> float:
    paid = rewards[rewards != 0].astype(np.float64)
    return float(np.float32(np.sqrt(np.mean(paid**2))))
