"""Tables as the commands print them."""

from collections.abc import Sequence


def align(rows: Sequence[Sequence[str]]) -> str:
    """Lay a table out as text, with its first column to the left and the rest to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
