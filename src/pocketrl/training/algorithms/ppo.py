"""Proximal policy optimisation (Schulman et al., 2017): A2C, with several passes over a rollout."""

from dataclasses import dataclass

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.kernel import kernel
from pocketrl.learning.losses import POLICY, Coefficients, Loss, PolicyTerms
from pocketrl.training.algorithms import a2c
from pocketrl.training.algorithms.a2c import A2CSettings
from pocketrl.training.settings import setting

MAX_LOG_RATIO = 20.0  # keeps the ratio finite


@dataclass(frozen=True, kw_only=True)
class PPOSettings(A2CSettings):
    horizon: int = setting(32, 1, 100_000)
    learning_rate: float = setting(2e-3, 0, 1e6)
    epochs: int = setting(6, 1, 1000)
    minibatches: int = setting(8, 1, 100_000)
    clip: float = setting(0.2, 1e-6)
    sequence: int = setting(32, 1, 100_000)  # steps through which a memory's gradient reaches


start, act, normalize = a2c.start, a2c.act, a2c.normalize


@kernel
def policy_loss(
    xp: Namespace,
    log_prob: Array,
    entropy: Array,
    old_log_prob: Array,
    advantage: Array,
    coefficients: Coefficients,
) -> PolicyTerms:
    """The clipped surrogate objective (the paper's equation 7), with a bonus for entropy."""
    log_ratio = xp.minimum(log_prob - old_log_prob, MAX_LOG_RATIO)
    ratio, clip = xp.exp(log_ratio), coefficients.clip
    free = ratio * advantage
    clipped = xp.minimum(xp.maximum(ratio, 1 - clip), 1 + clip) * advantage
    surrogate = -xp.where(clipped < free, clipped, free)
    loss = surrogate - coefficients.entropy * entropy
    # The ratio is its own derivative by `log_prob`, and a clipped one is a constant.
    by_log_prob = xp.where(clipped < free, 0.0, -free)
    approx_kl = ratio - 1 - log_ratio  # unbiased, and never negative
    clip_fraction = xp.where(xp.abs(ratio - 1) > clip, 1.0, 0.0)
    figures = (surrogate, entropy, approx_kl, clip_fraction)
    return loss, by_log_prob, 0 * entropy - coefficients.entropy, figures


POLICY_LOSS = Loss(POLICY, policy_loss, ("policy_loss", "entropy", "approx_kl", "clip_fraction"))
VALUE_LOSS = a2c.VALUE_LOSS


def update(settings: PPOSettings, progress: float) -> tuple[int, int, Coefficients]:
    """Return the epochs over a rollout, the minibatches in each, and the losses' coefficients."""
    *_, coefficients = a2c.update(settings, progress)
    return settings.epochs, settings.minibatches, coefficients._replace(clip=settings.clip)
