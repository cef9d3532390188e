"""One-step targets for action values, written once against an array namespace `xp`."""

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.distributions import masked, pick


def q_target(
    xp: Namespace,
    reward: Array | float,
    discount: Array,
    next_q_frozen: Array,
    next_legal: Array | None = None,
    next_q_online: Array | None = None,
) -> Array:
    """Return Q-learning targets; with `next_q_online`, Double DQN's (van Hasselt et al., 2016).

    `reward` and `discount` are [B]; the rest are [B, A]. `discount` is 0 at a true ending and
    gamma at a time limit, so a cut-off still looks ahead.
    """
    return reward + discount * next_value(xp, next_q_frozen, next_legal, next_q_online)


def next_value(
    xp: Namespace, next_q_frozen: Array, next_legal: Array | None, next_q_online: Array | None
) -> Array:
    """Return the frozen value of the best legal action, by the online values if they are given."""
    # Mask the choice, not the value, so that an ending with no legal action stays finite.
    chooser = next_q_frozen if next_q_online is None else next_q_online
    best = masked(xp, chooser, next_legal).argmax(axis=-1)
    return pick(xp, next_q_frozen, best)


def sarsa_target(
    xp: Namespace, reward: Array, discount: Array, next_q: Array, next_chances: Array
) -> Array:
    """Return Expected SARSA targets (van Seijen et al., 2009).

    `next_chances` [B, A] is how likely the behaviour is to take each next action. A one-hot row
    gives classic SARSA.
    """
    return reward + discount * xp.sum(next_chances * next_q, axis=-1)
