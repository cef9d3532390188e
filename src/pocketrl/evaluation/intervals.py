"""Means with 95% confidence intervals."""

import math
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A mean, and the half-width of its Student's t interval (NaN from fewer than two values)."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        """Estimate from the values that are not NaN."""
        values = values[~np.isnan(values)]
        if len(values) < 2:
            return cls(float(values[0]) if len(values) else math.nan, math.nan)
        if (values == values[0]).all():
            return cls(float(values[0]), 0.0)
        error = values.std(ddof=1) / math.sqrt(len(values))
        return cls(float(values.mean()), _margin(error, len(values) - 1))

    @classmethod
    def between(cls, ours: np.ndarray, theirs: np.ndarray) -> "Estimate":
        """Estimate how far one sample's mean is above another's, with Welch's interval."""
        gap, samples = float(ours.mean() - theirs.mean()), (ours, theirs)
        if min(map(len, samples)) < 2:
            return cls(gap, math.nan)
        variances = np.array([each.var(ddof=1) / len(each) for each in samples])
        if not (total := variances.sum()):
            return cls(gap, 0.0)
        freedom = 1 / ((variances / total) ** 2 / [len(each) - 1 for each in samples]).sum()
        return cls(gap, _margin(math.sqrt(total), freedom))

    def text(self, scale: float = 1.0, digits: int = 2, sign: str = "") -> str:
        if math.isnan(self.mean):
            return "-"
        mean, margin = f"{self.mean * scale:{sign}z.{digits}f}", self.margin * abs(scale)
        return mean if not margin > 0 else f"{mean} ± {margin:.{digits}f}"


def _margin(error: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975) * error)
