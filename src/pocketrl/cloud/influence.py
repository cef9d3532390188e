"""Bounds on how far one device's uploads can move a shared fleet's model."""

import bisect
import heapq
from collections.abc import Mapping

import numpy as np

from pocketrl.learning import Transitions

DAY = 86_400
FREE_STEPS = 2000  # a day from one device, whatever the others send
MEDIANS = 4  # times the median device's steps that day, which count in full


class Influence:
    """Holds rewards near the range that several devices have seen, and thins out a flood."""

    def __init__(self) -> None:
        self._ranges: dict[int, tuple[float, float]] = {}  # each device's: minus its least, most
        self._vouched: tuple[float, float] | None = None
        self._day = 0
        self._today: dict[int, int] = {}  # each device's steps
        self._ranked: list[int] = []  # the same, from the fewest up

    @property
    def devices(self) -> int:
        return len(self._ranges)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that a reward may count for now."""
        low, high = self._vouched or (0, 0)
        if low == high:  # this may be the first goal that anyone has reached
            return -np.inf, np.inf
        is_click = (low, high) == (0, 1)  # which a learner can model as a chance
        return (low, high) if is_click else (2 * low - high, 2 * high - low)

    def admit(
        self, device: int, time: float, records: Transitions, counts: np.ndarray, seed: int
    ) -> tuple[Transitions, np.ndarray]:
        """Return what of an upload is to be learned."""
        records = records.copy()
        records["reward"] = self._clip(device, records["reward"])
        if (share := self._share(device, time, int(counts.sum()))) < 1:
            counts = np.random.default_rng(seed).binomial(counts, share)
        return records[counts > 0], counts[counts > 0]

    def _clip(self, device: int, rewards: np.ndarray) -> np.ndarray:
        own = self._ranges.get(device, (-np.inf, -np.inf))
        wider = max(own[0], -float(rewards.min())), max(own[1], float(rewards.max()))
        self._ranges[device] = wider
        low, high = self._vouched or (np.inf, -np.inf)
        # In a large fleet, only a range that reaches past the witnesses' can move them.
        can_move = len(self._ranges) <= 5 or wider[0] > -low or wider[1] > high
        if (wider != own and can_move) or self._vouched is None:
            witnesses = 3 if len(self._ranges) >= 5 else 2
            ends = zip(*self._ranges.values(), strict=True)
            least, most = (heapq.nlargest(witnesses, each)[-1] for each in ends)
            self._vouched = -least, most
        return rewards.clip(*self.bounds)

    def _share(self, device: int, time: float, steps: int) -> float:
        if (day := int(time // DAY)) > self._day:
            self._day, self._today, self._ranked = day, {}, []
        before = self._today.get(device, 0)
        self._today[device] = after = before + steps
        if before:
            del self._ranked[bisect.bisect_left(self._ranked, before)]
        bisect.insort(self._ranked, after)
        if after <= FREE_STEPS or len(self._today) < 3:
            return 1.0
        middle = len(self._ranked) // 2
        quota = max(FREE_STEPS, MEDIANS * (self._ranked[middle] + self._ranked[-1 - middle]) / 2)

        def counted(sent: int) -> float:
            """All of them up to the quota, and then ever fewer, never reaching twice the quota."""
            return sent if sent <= quota else 2 * quota - quota**2 / sent

        return (counted(after) - counted(before)) / steps

    def save(self) -> dict[str, np.ndarray]:
        rows = [(k, *ends, self._today.get(k, 0)) for k, ends in self._ranges.items()]
        return {"influence": np.array(rows, float).reshape(-1, 4), "day": np.array(self._day)}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. A model of the first release has none of it."""
        self._day = int(arrays.get("day", 0))
        for device, least, most, steps in arrays.get("influence", ()):
            self._ranges[int(device)] = least, most
            if steps:
                self._today[int(device)] = int(steps)
        self._ranked = sorted(self._today.values())
