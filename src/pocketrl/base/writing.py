"""Replaces files whole or not at all, on every system."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

Result = TypeVar("Result")
PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # seconds


def patiently(use: Callable[[], Result]) -> Result:
    """Use a file. Windows refuses for a moment while it is being replaced, read or scanned."""
    for pause in PAUSES:
        with suppress(PermissionError):
            return use()
        time.sleep(pause)
    return use()


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    finally:
        partial.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    with written_whole(path) as file:
        file.write(text.encode())
