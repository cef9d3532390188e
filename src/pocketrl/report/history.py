"""An agent's rewards over its life, as a figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pocketrl.report.charts import BLUE, GREY
from pocketrl.report.plots import WIDTH

WINDOW = 7


def history(title: str, unit: str, labels: Sequence[object], rewards: Sequence[float]) -> Figure:
    """Plot the reward of each day or episode (`unit`), and its running mean.

    Points stand side by side, so a pause in the agent's life leaves no empty stretch.
    """
    figure = Figure((WIDTH, 3.4), layout="constrained")
    axes = figure.add_subplot()
    window = max(WINDOW, len(rewards) // 50)
    sums = np.convolve(rewards, np.ones(window))[: len(rewards)]
    means = sums / np.minimum(np.arange(1, len(rewards) + 1), window)
    axes.plot(rewards, ".", color=GREY, label=f"each {unit}")
    axes.plot(means, color=BLUE, label=f"mean of the last {window}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: str(labels[int(x)]) if x in range(len(labels)) else "")
    )
    axes.set(xlabel=unit, ylabel="reward")
    axes.set_title(title, loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
