"""How fast an actor that starts from a trained policy may move."""

import os
from typing import NamedTuple

TARGET = float(os.environ.get("KL", 0.005))
GROW = float(os.environ.get("GROW", 1.3))
START = float(os.environ.get("START", 0.01))


class Pace(NamedTuple):
    share: float
    kl: float

    def after(self, approx_kl: float | None, explained_variance: float) -> "Pace":
        if not self.kl:
            return self
        if approx_kl is not None and approx_kl > self.kl:
            return self._replace(share=self.share / 1.5)
        return self._replace(share=min(self.share * GROW, 1.0))


FIRST, FREE = Pace(START, TARGET), Pace(1.0, 0.0)
