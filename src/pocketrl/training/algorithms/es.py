"""Evolution strategies (Salimans et al., 2017), with mirrored pairs that meet the same episode.

Each member of the population plays one whole episode, and takes its best actions.
"""

from dataclasses import dataclass

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.learning.adam import TrainState, descend
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.network import Weights
from pocketrl.training.networks import has_convolutions
from pocketrl.training.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ESSettings(Settings):
    envs: int = setting(48, 2, 2**20)  # the population: half as many mirrored pairs
    learning_rate: float = setting(0.03, 0, 1e6)
    max_grad_norm: float = setting(1e9, 1e-9)
    hidden: tuple[int, ...] = setting((16,), 1, 8192)
    noise: float = setting(0.1, 1e-9)
    weight_decay: float = setting(0.0, 0, 1)
    gap_power: float = setting(1.0, 0.01, 1)  # below 1, a few wild episodes drown the rest less


def start(layout: FlatLayout, weights: Weights, members: int) -> TrainState:
    if has_convolutions(layout.network):
        raise PocketError("Evolution strategies are too slow for pixels. Use --algo ppo.")
    if members % 2:
        raise PocketError(f"Mirrored pairs need an even `envs`, not {members}.")
    return TrainState.start(layout.pack(np, weights))


def act(settings: ESSettings, state: TrainState, noise: np.ndarray, population: np.ndarray) -> None:
    """Fill `population` [2 P, W] with pairs on either side of the centre, by `noise` [P, W]."""
    offsets = np.float32(settings.noise) * noise
    np.add(state.flat, offsets, out=population[0::2])
    np.subtract(state.flat, offsets, out=population[1::2])


def update(
    settings: ESSettings, state: TrainState, noise: np.ndarray, returns: np.ndarray, progress: float
) -> tuple[TrainState, dict[str, float]]:
    """Move the centre towards the better member of each pair, and return figures to log."""
    gaps = returns[0::2] - returns[1::2]  # in which an episode's luck cancels out
    shaped = np.copysign(abs(gaps) ** settings.gap_power, gaps)
    if shaped.any():
        grad = -(shaped / _spread(shaped)).astype(np.float32) @ noise / len(gaps)
        rate = settings.learning_rate * settings.lr_scale(progress)
        decayed = state._replace(flat=state.flat * np.float32(1 - rate * settings.weight_decay))
        state = descend(np, decayed, grad, rate, settings.max_grad_norm)
    return state, {"pair_gap": _spread(gaps)}


def _spread(gaps: np.ndarray) -> float:
    return float(np.sqrt(np.mean(gaps**2)))
