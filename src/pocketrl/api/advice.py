"""What to try after a run that ended poorly."""

import numpy as np

from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.scores import Comparison
from pocketrl.training.algorithms import sac
from pocketrl.training.runs.folder import Row
from pocketrl.training.runs.plan import Plan

RISING = 0.3  # of the range of the training returns, gained in the last third


def advise(
    plan: Plan, factory: EnvFactory, scores: Comparison, rows: list[Row], stopped_by: str
) -> str:
    """Return a sentence on why SAC is worth a try, or nothing."""
    if plan.algo == "sac" or stopped_by != "budget" or plan.settings.memory:
        return ""
    if sac.why_unsuited(factory.interface) or not (sign := _poor(plan, factory, scores, rows)):
        return ""
    return f"{sign}. Try --algo sac, which often learns continuous actions in far fewer steps."


def _poor(plan: Plan, factory: EnvFactory, scores: Comparison, rows: list[Row]) -> str:
    solved = factory.spec.reward_threshold if factory.spec else None
    if plan.until is not None:
        return "The policy is short of the goal"
    if solved is not None:
        is_short = scores[0]["return"] < solved
        return f"{plan.world} counts as solved at {solved:g}" if is_short else ""
    if any(score.policy == "random" for score in scores):
        gap = scores.difference("random")
        if not gap.mean + gap.margin < 0:
            return "The policy is not clearly better than random actions"
    returns = [row["train_return"] for row in rows if "train_return" in row]
    if returns and returns[-1] - returns[2 * len(returns) // 3] > RISING * np.ptp(returns):
        return "The return was still rising when the budget ran out"
    return ""
