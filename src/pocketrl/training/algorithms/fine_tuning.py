"""How fast a network that starts from a trained policy may move.

At the full rate, Adam's first steps and a critic that knows nothing would undo the policy.
"""

from typing import NamedTuple

TARGET_KL = 0.01  # between the policy that collected a rollout and those of its updates
FIRST_SHARE, FASTER, SLOWER = 0.01, 1.3, 1.5
UNFIT = -0.1  # the explained variance below which a critic is worse than none
RAMP = 0.25  # of the run


class Pace(NamedTuple):
    """An actor's share of the learning rate."""

    share: float
    is_held: bool

    def after(self, approx_kl: float, explained_variance: float) -> "Pace":
        """Return the pace of the next update, given the figures of the last."""
        if not self.is_held:
            return self
        if approx_kl > TARGET_KL:
            return Pace(self.share / SLOWER, True)
        return Pace(min(self.share * (FASTER if explained_variance > UNFIT else 1), 1.0), True)


FIRST, FREE = Pace(FIRST_SHARE, True), Pace(1.0, False)


def ramp(progress: float) -> float:
    """Return the share of the learning rate, for a trainer that cannot measure how far it moves."""
    return FIRST_SHARE ** max(1 - progress / RAMP, 0)
