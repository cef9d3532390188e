"""DAgger (Ross et al., 2011): a pupil plays, and learns what its teacher would have done."""

from dataclasses import dataclass

import numpy as np

from pocketrl.base.arrays import Array, Namespace
from pocketrl.base.errors import PocketError
from pocketrl.base.kernel import kernel
from pocketrl.learning.losses import CHANCES, POLICY, Coefficients, Loss, PolicyTerms, ValueTerms
from pocketrl.policy import Policy
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.distributions import masked, softmax
from pocketrl.training.settings import Settings, setting

DRAWING = 0.5  # the share of rounds in which the pupil draws its actions


@dataclass(frozen=True, kw_only=True)
class DistillSettings(Settings):
    horizon: int = setting(16, 1, 100_000)  # steps of every copy between rounds of updates
    updates: int = setting(16, 1, 100_000)
    batch: int = setting(64, 1, 2**20)
    replay: int = setting(30_000, 1)
    lead: int = setting(20_000)  # steps over which the teacher hands the controls to the pupil


def start(teacher: Policy) -> Loss:
    """Return the loss to minimise."""
    if teacher.interface.inputs.kind == "image" or teacher.stack > 1:
        raise PocketError(
            "The teacher must see a world's features, one frame at a time, but this one was "
            f"trained for {teacher.interface} with stack={teacher.stack}."
        )
    if teacher.memory:
        raise PocketError("The teacher has a memory, which its pupil would lack. Use --algo ppo.")
    if not teacher.interface.actions.is_one_choice:
        raise PocketError(
            f"Distillation teaches one choice, not {teacher.interface.actions}. To learn from "
            "pixels, use --algo ppo --option obs_type=grayscale."
        )
    return LOSS


def label(teacher: Policy, features: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """Return the chance that the teacher gives to each action, as [B, A].

    That shows what is nearly as good, so the pupil need not tell apart what it cannot see (Rusu et
    al., 2016). A teacher that never drew its actions vouches only for its best.
    """
    scores = masked(np, teacher.network(np, teacher.weights, features), legal)
    if teacher.head == "logits" and teacher.training.get("algo") != "es":
        return softmax(scores)
    return scores.argmax(axis=1, keepdims=True) == np.arange(scores.shape[1])


def behaviour(uniform: float) -> Behaviour:
    """Return how the pupil acts for one round.

    Drawing its actions, it strays and learns to recover. Taking its best, it meets the states in
    which it will be used.
    """
    return Behaviour(sample=uniform < DRAWING)


def act(
    settings: DistillSettings, steps: int, uniform: np.ndarray, taught: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """Return each copy's action: at first the teacher's, and ever more often the pupil's."""
    return np.where(uniform * settings.lead >= steps, taught, own)


@kernel
def loss(xp: Namespace, log_prob: Array, taught: Array) -> ValueTerms:
    """One action's part of the cross-entropy from the teacher's chances."""
    return -taught * log_prob, -taught, (-taught * log_prob,)


@kernel
def cloning_loss(
    xp: Namespace,
    log_prob: Array,
    entropy: Array,
    old_log_prob: Array,
    advantage: Array,
    coefficients: Coefficients,
) -> PolicyTerms:
    """The cross-entropy of a route's action. A bonus for entropy keeps the others in play."""
    one = 0 * entropy + 1
    return (
        -log_prob - coefficients.entropy * entropy,
        -one,
        -coefficients.entropy * one,
        (-log_prob,),
    )


LOSS = Loss(CHANCES, loss, ("policy_loss",))
CLONING_LOSS = Loss(POLICY, cloning_loss, ("policy_loss",))
