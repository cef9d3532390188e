"""The sentence that says who won, by how much, and whether that is beyond the interval."""

import math

from pocketrl.evaluation.intervals import Estimate
from pocketrl.worlds import Metric

MAX_DIGITS = 9


def direction(metric: Metric) -> str:
    """Return a figure's label with the way that is good, where that is known."""
    return f"{metric.label} ({metric.better} is better)" if metric.better else metric.label


def explained(metric: Metric) -> tuple[str, str]:
    """Return a column's label, and what it means."""
    good = f"{metric.better.capitalize()} is better." if metric.better else ""
    return metric.label, f"{metric.meaning} {good}".strip()


def alone(name: str, score: Estimate, metric: Metric) -> str:
    figure = score.text(metric.scale, metric.digits)
    return f"{name} scores {figure} on {direction(metric)}, and nothing else was scored."


def duel(
    winner: tuple[str, float], second: tuple[str, float], margin: float, metric: Metric, over: str
) -> str:
    """Compare two names with their means. `margin` is the gap's, `over` episodes or seeds."""
    gap, digits = abs(winner[1] - second[1]), metric.digits
    is_tie = math.isclose(winner[1], second[1], rel_tol=1e-12)
    while not is_tie and digits < MAX_DIGITS and gap * abs(metric.scale) < 10.0**-digits:
        digits += 1
    ours, theirs = (f"{mean * metric.scale:z.{digits}f}" for _, mean in (winner, second))
    if is_tie:
        return f"No winner: {winner[0]} and {second[0]} tie at {ours} on {direction(metric)}."
    figures = f"{second[0]} on {direction(metric)}, {ours} against {theirs}"
    size = Estimate(gap, margin).text(abs(metric.scale), digits)
    if gap > margin:
        return (
            f"{winner[0]} beats {figures}: the gap of {size} is beyond the 95% interval over "
            f"{over}s."
        )
    doubt = f"is within the 95% interval over {over}s"
    if math.isnan(margin):
        doubt = f"may be chance, since one {over} gives no interval"
    return f"No clear winner: {winner[0]} leads {figures}, but the gap of {size} {doubt}."
