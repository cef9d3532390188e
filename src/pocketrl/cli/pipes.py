"""Lets a long command go on after whatever read its output, such as `head`, has gone."""

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO, cast


class _Forgiving:
    """A text stream that falls silent once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._quietly(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._quietly(self._stream.flush)

    def _quietly(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def outlive_readers() -> None:
    if (
        sys.stdout and sys.stdout is sys.__stdout__
    ):  # and not one that a caller has put in its place
        sys.stdout, sys.stderr = _Forgiving(cast(TextIO, sys.stdout)), _Forgiving(sys.stderr)
