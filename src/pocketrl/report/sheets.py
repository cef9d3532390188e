"""CSV files that are safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pocketrl.base.sheet import NUMBERS

# A spreadsheet that expects semicolons or tabs starts a cell after each, and a row after a break.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@])|^(?=[\t\r])""")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or _is_number(cell):
        return cell
    return _FORMULA.sub("'", cell)


def _is_number(text: str) -> bool:
    return any(form.fullmatch(text.strip(" ").removesuffix("%")) for form in NUMBERS.values())
