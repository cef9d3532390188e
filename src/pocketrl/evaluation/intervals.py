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
        from scipy.special import stdtrit

        error = values.std(ddof=1) / math.sqrt(len(values))
        return cls(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error))

    def text(self, scale: float = 1.0, digits: int = 2, sign: str = "") -> str:
        if math.isnan(self.mean):
            return "-"
        mean, margin = f"{self.mean * scale:{sign}z.{digits}f}", self.margin * abs(scale)
        return mean if not margin > 0 else f"{mean} ± {margin:.{digits}f}"
