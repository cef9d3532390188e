"""What only some vector environments offer, beyond Gymnasium's interface."""

from collections.abc import Collection
from typing import Any, Protocol, runtime_checkable

import numpy as np


@runtime_checkable
class SupportsSnapshots(Protocol):
    def snapshot(self) -> np.ndarray:
        """Return every copy's whole state, as one row of bytes each."""

    def restore(
        self, snapshot: np.ndarray, indices: Any = None, *, seeds: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Load rows into the copies at `indices`, and return what `reset` would."""


@runtime_checkable
class SupportsCells(Protocol):
    @property
    def has_cells(self) -> bool: ...

    def cells(self) -> np.ndarray:
        """Return a whole number for each copy, which like states share."""


class GpuBuffer(Protocol):
    """An array in a GPU's memory, from any library."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class GpuLauncher(Protocol):
    """Queues a world's kernel on a CUDA stream, for arrays that its caller owns."""

    def __call__(self, command: int = ..., stream: int = 0, **lent: GpuBuffer) -> None:
        """Step every copy."""

    def cells(self, stream: int = 0, **lent: GpuBuffer) -> None:
        """Write each copy's cell into `actions`."""


@runtime_checkable
class SupportsGpuArrays(Protocol):
    def launcher(self, lent: Collection[str]) -> GpuLauncher:
        """Return a launcher that will be given the arrays of these names."""
