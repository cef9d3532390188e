"""A federated fleet's model: the average of its devices' networks, a few at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pocketrl.cloud.builds import Builds
from pocketrl.cloud.models import Batch, Trained
from pocketrl.learning.learner import Arrays
from pocketrl.protocol.clipping import UNCLIPPED, Clipper
from pocketrl.protocol.recipes import Recipe, digest_of

FEWEST = 3  # devices in one average
GROUPS = 4  # into which the known devices fall, so that no average waits for them all
KNOWN = 128  # the latest devices, by whose updates the clipping is set
SERVER_CLIP, DEVICE_CLIP = 2.0, 4.0  # times the median device's update
MOST_STEPS = 2000  # that one update may claim


class Update(NamedTuple):
    batch: int
    weights: np.ndarray
    is_repeat: bool  # whether it replaced an earlier one of the same device


def basis_of(recipe: Recipe, epoch: int) -> str:
    """Return a name for the averages that may be mixed: no rollback or new build lies between."""
    return digest_of([recipe.digest, epoch])


class Averaged(Trained):
    """Gathers one clipped update from each of several devices, and moves by their mean.

    No device waits for the whole fleet, as in buffered asynchronous aggregation.
    """

    def __init__(self, recipe: Recipe, builds: Builds, seed: int, epoch: int) -> None:
        super().__init__(recipe, builds, seed)
        self._basis, self._clipper = basis_of(recipe, epoch).encode(), Clipper(self.learner)
        self._group: dict[int, Update] = {}
        self._norms: dict[int, np.ndarray] = {}  # of each device's latest update, oldest first
        self._steps = 0  # behind the group

    @property
    def recalls(self) -> int:
        return 2**62  # only the group's batches are kept

    def recall(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._gather(batch)

    def absorb(self, batches: Sequence[Batch], hurry: bool) -> Iterator[None]:
        for batch in batches:
            if self._gather(batch):
                self._steps += min(batch.transitions, MOST_STEPS)
                if self._is_complete():
                    self._average()
            yield

    def _gather(self, batch: Batch) -> bool:
        if not batch.data.startswith(self._basis) or batch.device in self.left_out:
            return False
        weights = np.frombuffer(batch.data, "<f4", offset=len(self._basis))
        self._group[batch.device] = Update(batch.id, weights, batch.device in self._group)
        self.waiting = [update.batch for update in self._group.values()]
        return True

    def _is_complete(self) -> bool:
        """A group may be short when most of its devices have come round again."""
        size, repeats = len(self._group), sum(each.is_repeat for each in self._group.values())
        return size >= FEWEST and (size >= len(self._norms) // GROUPS or 2 * repeats > size)

    def _average(self) -> None:
        clipper, weights = self._clipper, self._clipper.joined(self.learner.share())
        updates = {device: each.weights - weights for device, each in self._group.items()}
        for device, update in updates.items():
            self._norms.pop(device, None)
            self._norms[device] = clipper.norms(update)
        self._norms = dict(list(self._norms.items())[-KNOWN:])
        bounds = self.bounds(SERVER_CLIP)
        step = np.mean([clipper.clip(update, bounds) for update in updates.values()], axis=0)
        self.learner.take(clipper.split(weights + step))
        self.experience += self._steps
        self._group, self.waiting, self._steps = {}, [], 0

    def bounds(self, medians: float = DEVICE_CLIP) -> np.ndarray:
        """Return how far each array may move. Devices that had nothing to learn have no say."""
        if not self._norms:
            return np.full(self._clipper.parts, UNCLIPPED)
        norms = np.sort(list(self._norms.values()), axis=0)
        moved = np.count_nonzero(norms, axis=0)
        middle = norms[len(norms) - 1 - moved // 2, np.arange(norms.shape[1])]
        return np.where(moved, medians * middle, UNCLIPPED)

    def publish(self) -> tuple[dict[str, np.ndarray], None]:
        arrays = self.learner.share()
        return {
            **{name: arrays[name] for name in self.learner.federated},
            "clip": self.bounds(),
        }, None

    def _own(self) -> Arrays:
        norms = np.array([[device, *each] for device, each in self._norms.items()], float)
        return {"norms": norms, "steps": np.array(self._steps)}

    def _load_own(self, arrays: Arrays) -> None:
        self._norms = {int(row[0]): row[1:] for row in arrays.get("norms", ())}
        self._steps = int(arrays.get("steps", 0))
