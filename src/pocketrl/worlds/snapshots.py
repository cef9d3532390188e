"""Copies' states as rows of bytes, each closed by a checksum.

Kernels index arrays with numbers from the state and check no bounds. So only bytes that came from
the same world and level, unchanged, may be loaded.
"""

import hashlib
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.worlds.rows import arrays_of, bytes_of

WORD = 8


class Snapshots:
    """Saves and loads `rows`: arrays, or tuples of them, with one row for each copy."""

    def __init__(self, name: str, rows: Any, levels: Any) -> None:
        self._name = name
        self._parts = bytes_of(rows)
        self._edges = np.cumsum([0] + [part.shape[1] for part in self._parts]).tolist()
        words = -(-self._edges[-1] // WORD)
        self._width = (words + 1) * WORD
        identity = hashlib.shake_128(f"{name}{[part.dtype for part in arrays_of(rows)]}".encode())
        for part in arrays_of(levels):
            identity.update(_content(part))
        keys = np.frombuffer(identity.digest(self._width), np.uint64) | np.uint64(1)
        self._weights, self._offset = keys[:-1], keys[-1]

    def take(self) -> np.ndarray:
        snapshot = np.zeros((len(self._parts[0]), self._width), np.uint8)
        np.concatenate(self._parts, axis=1, out=snapshot[:, : self._edges[-1]])
        words = snapshot.view(np.uint64)
        words[:, -1] = self._checksums(words)
        return snapshot

    def load(self, snapshot: np.ndarray, where: np.ndarray) -> None:
        wanted = (len(where), self._width)
        if getattr(snapshot, "shape", None) != wanted or snapshot.dtype != np.uint8:
            raise PocketError(
                f"A snapshot of these copies is an array of bytes of shape {wanted}, "
                f"not {np.shape(snapshot)}."
            )
        words = np.ascontiguousarray(snapshot).view(np.uint64)
        if (words[:, -1] != self._checksums(words)).any():
            raise PocketError(
                f"This snapshot was not taken of this level of {self._name}, or has been changed "
                "since. Pass rows exactly as snapshot() returned them."
            )
        for part, start in zip(self._parts, self._edges, strict=False):
            part[where] = snapshot[:, start : start + part.shape[1]]

    def _checksums(self, words: np.ndarray) -> np.ndarray:
        return words[:, :-1] @ self._weights + self._offset


def _content(array: np.ndarray) -> bytes:
    """Return an array's bytes without the padding between fields, which may hold anything."""
    names = array.dtype.names
    return b"".join(_content(array[name]) for name in names) if names else array.tobytes()
