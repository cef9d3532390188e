"""What a shared fleet's kept uploads say of a candidate, before any device has had it."""

import numpy as np

from pocketrl.cloud.comparison import SPREAD_MARGIN, Interval
from pocketrl.learning import Transitions
from pocketrl.learning.adapting import adapt
from pocketrl.learning.estimates import estimate
from pocketrl.learning.layout import Layout
from pocketrl.learning.log import Log
from pocketrl.policy import Policy

LOGGED = 10_000  # the latest transitions, which are asked


def from_logs(
    layout: Layout, records: Transitions, candidate: Policy, control: Policy, share: float
) -> tuple[Interval, float] | None:
    """Return the doubly robust gain and its margin, unless the records cannot tell."""
    records = records[records["probability"] > 0][-LOGGED:]
    candidate, control = (adapt(policy, layout) for policy in (candidate, control))
    with np.errstate(all="ignore"):
        (found,) = estimate(Log(layout, records), [candidate], control=control)
    if found.doubt or not np.isfinite([found.gain_low, found.gain_high]).all():
        return None
    if found.unit == "episode" and not records["time"].all():
        return None  # steps that were merged have lost their order, and so where episodes start
    margin = min(share * abs(found.value - found.gain), SPREAD_MARGIN * records["reward"].std())
    return Interval(found.gain, found.gain_low, found.gain_high), float(margin)
