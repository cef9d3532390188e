"""The columns of a log file, as a spreadsheet or a program wrote them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.sheet import NUMBERS, TOTAL, Sheet, plain_number
from pocketrl.base.text import Place, parse_json, read_lines

MAX_DECISIONS = 1_000_000
SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # from which a date that lost its format counts days
EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
DAYS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d-%m-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
)
SLASHED = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y")
CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", "")


def fold(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+|\.", name.lower())).replace("_._", ".")


class Columns:
    """Cells by their column's folded name, and the line of each row."""

    def __init__(self, path: Path, wanted: Set[str]) -> None:
        self.path, self.mark = path, "."
        if path.suffix.lower() in (".csv", ".tsv"):
            sheet = Sheet(path, wanted, fold)
            if not (header := sheet.header):
                raise Place(path).error("The file is empty.")
            rows = [row for row in sheet.rows(MAX_DECISIONS) if not TOTAL.fullmatch(row[1][0])]
            self.mark = sheet.decimal_mark(
                (line, cell, False) for line, cells in rows for cell in cells if cell[-1:].isdigit()
            )
        else:
            objects = list(self._objects())
            header = list(dict.fromkeys(name for _, each in objects for name in each))
            rows = [(line, [each.get(name, "") for name in header]) for line, each in objects]
        self.lines = [line for line, _ in rows]
        self.names = {fold(name): name for name in header if fold(name)}
        if len(self.names) < sum(map(bool, map(fold, header))):
            raise Place(path).error(
                f"Two columns have the same name, among {', '.join(header):.300}."
            )
        self.cells = {
            fold(name): [_plain(cells[k]) for _, cells in rows]
            for k, name in enumerate(header)
            if fold(name)
        }

    def _objects(self) -> Iterator[tuple[int, dict[str, str]]]:
        lines = read_lines(self.path)
        Place(self.path).check_count("decisions", len(lines), MAX_DECISIONS)
        for line, text in enumerate(lines, 1):
            if text.strip():
                values = parse_json(f"{self.path}, line {line}", text.encode())
                if not isinstance(values, dict):
                    raise Place(self.path, line).error("Each line must be one JSON object.")
                yield line, dict(_flattened(values))

    def keep(self, rows: np.ndarray) -> None:
        self.lines = [self.lines[k] for k in rows]
        self.cells = {name: [cells[k] for k in rows] for name, cells in self.cells.items()}

    def error(self, row: int, cause: str) -> Exception:
        return Place(self.path, self.lines[row]).error(cause)

    def is_numeric(self, name: str) -> bool:
        """Whether most of it is, so that a slip of the keyboard is named and is not a category."""
        cells = [
            TRUTHS.get(cell.lower(), cell) for cell in self.cells[name] if cell.lower() not in EMPTY
        ]
        return 2 * sum(
            bool(NUMBERS[self.mark].fullmatch(c.removesuffix("%"))) for c in cells
        ) > len(cells)

    def numbers(self, name: str, low: float = -1e12, high: float = 1e12) -> np.ndarray:
        """Return a column, with NaN where it is empty."""

        def parsed(line: int, cell: str) -> float:
            if cell.lower() in EMPTY:
                return np.nan
            text = plain_number(TRUTHS.get(cell.lower(), cell).removesuffix("%").strip(), self.mark)
            unit = 100 if cell.endswith("%") and high <= 1 else 1
            return Place(self.path, line).number(self.names[name], text, low, high * unit) / unit

        return np.array(list(map(parsed, self.lines, self.cells[name])), float)

    def times(self, name: str) -> np.ndarray:
        """Return seconds, from numbers or from dates. Day and month are told apart by the order."""
        cells = [" ".join(cell.split()) for cell in self.cells[name]]
        if self.is_numeric(name):
            seconds = self.numbers(name, -1e15, 1e15)
            if ((seconds > 36_500) & (seconds < 73_000)).all() and (seconds % 1).any():
                days = (SPREADSHEET_EPOCH + timedelta(days) for days in seconds.tolist())
                return np.array([round(moment.timestamp()) for moment in days], float)
            if np.isfinite(seconds).all():
                return seconds / 1000 if seconds.min() > 1e11 else seconds
        readings = []
        for form in (None, *(day + clock for day in DAYS + SLASHED for clock in CLOCKS)):
            with suppress(ValueError, OverflowError, OSError):
                moments = (
                    datetime.strptime(c, form) if form else datetime.fromisoformat(c) for c in cells
                )
                readings.append(np.array([moment.timestamp() for moment in moments]))
                if not form:
                    break
        if not readings:
            raise self.error(
                0,
                f"{self.names[name]} must be seconds, or dates that are all written alike, such as "
                f"2026-03-31 14:30. The first is {cells[0]!r:.60}.",
            )
        return min(readings, key=lambda each: np.abs(np.diff(each)).sum())


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict) and key != "action":
            wrapper = not prefix and key in ("state", "readings", "observation", "context")
            yield from _flattened(value, "" if wrapper else f"{prefix}{key}.")
        elif isinstance(value, list) and key not in ("allowed", "action"):
            yield from _flattened({str(k): each for k, each in enumerate(value)}, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _plain(cell: str) -> str:
    """Spell like text alike, and undo what keeps a spreadsheet from running an exported cell."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"^'(?=[=+\-@])", "", cell)
