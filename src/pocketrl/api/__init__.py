"""The calls behind the commands. They only wire the rooms together."""

from pocketrl.api.evaluating import evaluate, evaluate_across
from pocketrl.api.score_pages import plot_scores
from pocketrl.api.summary import report_runs
from pocketrl.api.training import Interrupted, Run, train
from pocketrl.evaluation.intervals import Estimate
from pocketrl.evaluation.scores import Comparison, Score
from pocketrl.evaluation.variation import Variation

__all__ = [
    "Comparison",
    "Estimate",
    "Interrupted",
    "Run",
    "Score",
    "Variation",
    "evaluate",
    "evaluate_across",
    "plot_scores",
    "report_runs",
    "train",
]
