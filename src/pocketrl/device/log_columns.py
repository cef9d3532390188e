"""The columns of a log file, as a spreadsheet or a program wrote them."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.sheet import MAX_CELLS, MAX_COLUMNS, NUMBERS, TOTAL, Sheet, plain_number
from pocketrl.base.text import Place, parse_json_line, read_lines

MAX_DECISIONS = 1_000_000
SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # from which a date that lost its format counts days
NO_TEXT = {"", "n/a", "#n/a", "nan", "null"}
EMPTY = {*NO_TEXT, "na", "none"}  # among numbers. Among texts, these two may be categories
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
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d/%m/%y",
)
CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f")
BEFORE_CLOCK = re.compile(r",? (?=\d+:)")
GUARD = re.compile(r"^'(?=[=+\-@])")
NO_DATE = (ValueError, OverflowError, OSError)
OTHER_MARK = str.maketrans(",.", ".,")


def fold(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+|\.", name.lower())).replace("_._", ".")


class Columns:
    """Cells by their column's folded name, and the line of each row."""

    def __init__(self, path: Path, wanted: Set[str]) -> None:
        self.path, self.mark = path, "."
        self.lines: list[int] = []
        is_sheet = path.suffix.lower() in (".csv", ".tsv")
        header, columns = self._read_sheet(wanted) if is_sheet else self._read_objects()
        self.names = {fold(name): name for name in header if fold(name)}
        if len(self.names) < sum(map(bool, map(fold, header))):
            raise Place(path).error(
                f"Two columns have the same name, among {', '.join(header):.300}."
            )
        self.cells = {
            fold(name): _plain(cells)
            for name, cells in zip(header, columns, strict=True)
            if fold(name)
        }

    def _read_sheet(self, wanted: Set[str]) -> tuple[list[str], list[list[str]]]:
        sheet, cells = Sheet(self.path, wanted, fold), []
        if not (width := len(sheet.header)):
            raise Place(self.path).error("The file is empty.")
        for line, row in sheet.rows(MAX_DECISIONS, "decisions"):
            if not TOTAL.fullmatch(row[0]):
                self.lines.append(line)
                cells += row
        self.mark = sheet.decimal_mark(
            (self.lines[k // width], cell, False)
            for k, cell in enumerate(cells)
            if ("." in cell or "," in cell) and cell[-1].isdigit()
        )
        return sheet.header, [cells[k::width] for k in range(width)]

    def _read_objects(self) -> tuple[list[str], list[list[str]]]:
        file, lines = Place(self.path), read_lines(self.path)
        file.check_count("decisions", len(lines), MAX_DECISIONS)
        columns: dict[str, list[str]] = {}
        for line, text in enumerate(lines, 1):
            if text.isspace():
                continue
            row = dict(_flattened(parse_json_line(Place(self.path, line), text)))
            for name in (name for name in row if name not in columns):
                file.check_count("columns", len(columns) + 1, MAX_COLUMNS)
                file.check_count("cells", (len(columns) + 1) * len(lines), MAX_CELLS)
                columns[name] = [""] * len(lines)
            for name, cell in row.items():
                columns[name][len(self.lines)] = cell
            self.lines.append(line)
        if not self.lines:
            raise file.error("The file is empty.")
        return list(columns), [cells[: len(self.lines)] for cells in columns.values()]

    def keep(self, rows: np.ndarray) -> None:
        places = rows.tolist()
        self.lines = [self.lines[k] for k in places]
        self.cells = {name: [cells[k] for k in places] for name, cells in self.cells.items()}

    def error(self, row: int, cause: str) -> Exception:
        return Place(self.path, self.lines[row]).error(cause)

    def is_numeric(self, name: str) -> bool:
        """Whether most of it is, so that a slip of the keyboard is named and is not a category."""
        if (floats := self._floats(name)) is not None:
            return not np.isnan(floats).all()
        counts = Counter(map(str.lower, self.cells[name]))
        numbers = others = 0
        for cell, count in counts.items():
            if cell in TRUTHS or NUMBERS[self.mark].fullmatch(cell.removesuffix("%").strip()):
                numbers += count
            elif cell not in EMPTY:
                others += count
        return numbers > others

    def numbers(self, name: str, low: float = -1e12, high: float = 1e12) -> np.ndarray:
        """Return a column, with NaN where it is empty."""
        floats = self._floats(name)
        if floats is not None and not ((floats < low) | (floats > high)).any():
            return floats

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
            are_days = name.startswith("date") or (seconds % 1).any()
            if are_days and ((seconds > 36_500) & (seconds < 73_000)).all():
                days = (SPREADSHEET_EPOCH + timedelta(days) for days in seconds.tolist())
                return np.array([round(moment.timestamp()) for moment in days], float)
            if np.isfinite(seconds).all():
                return seconds / 1000 if seconds.min() > 1e11 else seconds
        if not (readings := list(_moments(cells))):
            raise self.error(
                0,
                f"{self.names[name]} must be seconds, or dates that are all written alike, such as "
                f"2026-03-31 14:30. The first is {cells[0]!r:.60}.",
            )
        return min(readings, key=lambda each: np.abs(np.diff(each)).sum())

    def _floats(self, name: str) -> np.ndarray | None:
        """Return a column at once if it holds only plain numbers and empty cells, as most do."""
        cells: Iterable[str] = self.cells[name]
        if "_" in "".join(cells):  # `float` would take the label 18_22 for 1822
            return None
        if self.mark == ",":
            cells = (cell.translate(OTHER_MARK) for cell in cells)
        try:
            return np.array([float(cell or "nan") for cell in cells])
        except ValueError:
            return None


def _moments(cells: list[str]) -> Iterator[np.ndarray]:
    """Yield the seconds since 1970 for each way in which all these dates can be read."""
    with suppress(*NO_DATE):
        yield np.array([datetime.fromisoformat(cell).timestamp() for cell in cells])
        return
    # `strptime` is slow, so it sees each day and each time of day only once.
    pairs = [(*BEFORE_CLOCK.split(cell, maxsplit=1), "")[:2] for cell in cells]
    written_days, written_clocks = ({pair[k] for pair in pairs} for k in (0, 1))
    for form in DAYS:
        with suppress(*NO_DATE):
            days = {day: datetime.strptime(day, form) for day in written_days}
            clocks = {clock: _time_of_day(clock) for clock in written_clocks}
            moments = (datetime.combine(days[day], clocks[clock]) for day, clock in pairs)
            yield np.array([moment.timestamp() for moment in moments])


def _time_of_day(text: str) -> time:
    with suppress(ValueError):
        return time.fromisoformat(text or "00:00")
    for form in CLOCKS[:-1]:
        with suppress(ValueError):
            return datetime.strptime(text, form).time()
    return datetime.strptime(text, CLOCKS[-1]).time()


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict) and key != "action":
            wrapper = not prefix and key in ("state", "readings", "observation", "context")
            yield from _flattened(value, "" if wrapper else f"{prefix}{key}.")
        elif isinstance(value, list) and key not in ("allowed", "action"):
            yield from _flattened({str(k): each for k, each in enumerate(value)}, f"{prefix}{key}.")
        elif value is None:
            yield prefix + key, ""
        elif type(value) in (int, float, str):
            yield prefix + key, str(value).strip()
        else:
            yield prefix + key, json.dumps(value)


def _plain(cells: list[str]) -> list[str]:
    """Spell like text alike, and undo what keeps a spreadsheet from running an exported cell."""
    if (text := "".join(cells)).isascii() and "'" not in text:
        return cells
    alike = (unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-") for cell in cells)
    return [GUARD.sub("", cell) for cell in alike]
