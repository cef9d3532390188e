"""The calls behind the commands. They only wire the rooms together."""

from pocketrl.api.evaluating import evaluate
from pocketrl.api.reporting import report_runs
from pocketrl.api.training import Interrupted, Run, train
from pocketrl.evaluation.intervals import Estimate
from pocketrl.evaluation.scores import Comparison, Score

__all__ = [
    "Comparison",
    "Estimate",
    "Interrupted",
    "Run",
    "Score",
    "evaluate",
    "report_runs",
    "train",
]
