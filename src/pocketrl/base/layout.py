"""Tables, their terms and commands, as the terminal shows them."""

import shlex
import subprocess
import sys
from collections.abc import Sequence


def align(rows: Sequence[Sequence[str]]) -> str:
    """Lay a table out as text, with its first column to the left and the rest to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def glossary(terms: Sequence[tuple[str, str]]) -> str:
    """Lay out names and their meanings, one to a line."""
    return "\n".join(f"  {term}: {meaning}" for term, meaning in terms)


def typed(*words: str) -> str:
    """Return a command as this system's shell wants it."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
