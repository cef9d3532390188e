"""Tables as spreadsheets save them: the separator, the header, the rows and the numbers."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from pocketrl.base.text import Place, read_lines

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
MAX_CELLS, MAX_COLUMNS = 50_000_000, 16_384  # as many columns as Excel has
TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)  # opens a spreadsheet's row of sums
# Lines round a table: Excel's note of the separator, and the fence of pasted Markdown.
WRAPPING = re.compile(r'\s*("?sep=.|```\w*)["\s,;]*', re.IGNORECASE)
# A number for each decimal mark. The other mark, a space or an apostrophe may group thousands.
NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{other}\s'\u2019_]\d{{3}})+(\{mark}\d*)?)"
    )
    for mark, other in (".,", ",.")
}

Row = tuple[int, list[str]]  # its line, and its cells


class Sheet:
    """The header is the first row with the most of the `wanted` names, as `fold` spells them.

    Attributes:
        place: Where the header is.
        header: Its cells as they were written; none in an empty file.
        names: Those cells, folded.
    """

    def __init__(
        self,
        path: Path,
        wanted: Set[str],
        fold: Callable[[str], str],
        named_at: Place | None = None,
    ) -> None:
        self.path, self._lines = path, read_lines(path, named_at)
        for end in (0, -1) if self._lines else ():
            if WRAPPING.fullmatch(self._lines[end]):
                self._lines[end] = "\n"

        def rank(candidate: tuple[str, Row]) -> tuple[int, bool, int, int]:
            _, (line, cells) = candidate
            found = len(wanted & set(map(fold, cells)))
            # A title may be the name of a column, but it stands alone.
            return found, found > 0 and _filled(cells) > 1, -line, len(cells)

        candidates = ((each, row) for each in SEPARATORS for row in self._first_rows(each))
        self.separator, (line, self.header) = max(candidates, key=rank, default=(",", (1, [])))
        self.place, self.names = Place(path, line), list(map(fold, self.header))

    def rows(self, most: int, what: str = "jobs", *, keep_quoted: bool = False) -> Iterator[Row]:
        """Yield up to `most` rows below the header, each as wide as the header.

        Spaces round a cell are dropped; with `keep_quoted`, only those outside its quotes.
        """
        file, named = Place(self.path), _filled(self.header)
        separators = sum(line.count(self.separator) for line in self._lines)
        file.check_count("cells", separators, MAX_CELLS)
        self.place.check_count("columns", len(self.header), MAX_COLUMNS)
        # Under a lone name, a second cell means that the name was a title.
        width = len(self.header) if named > 1 or not self.header[0] else 1
        rows = (
            (line, cells)
            for line, cells in self._parse(self.separator, careful=True, keep_quoted=keep_quoted)
            if line > self.place.line and (named == 1 or list(map(str.strip, cells)) != self.header)
        )
        for count, (line, cells) in enumerate(rows, 1):
            if count > most or count * len(self.header) > MAX_CELLS:
                file.check_count(what, count, most)
                file.check_count("cells", count * len(self.header), MAX_CELLS)
            if any(map(str.strip, cells[width:])):
                raise Place(self.path, line).error(
                    f"The row has more cells than the header on line {self.place.line}. Put "
                    f"quotes round a cell with a {self.separator!r} in it."
                )
            yield line, cells[:width] + [""] * (len(self.header) - min(len(cells), width))

    def decimal_mark(self, numbers: Iterable[tuple[int, str, bool]]) -> str:
        """Tell 1.234 from 1,234 by the numbers that can be read in only one way.

        Each of `numbers` is a line, a cell, and whether that cell holds a whole number.
        """
        proof: dict[str, tuple[int, str]] = {}
        doubt = settled = None
        for line, cell, whole in numbers:
            if "." not in cell and "," not in cell:
                continue
            if not whole and settled and settled.fullmatch(cell):
                continue
            marks = [mark for mark, form in NUMBERS.items() if form.fullmatch(cell)]
            if len(marks) == 2 and whole and not cell.endswith("000"):
                marks = ["," if "." in cell else "."]
            if len(marks) == 1:
                proof.setdefault(marks[0], (line, cell))
                settled = NUMBERS[marks[0]]  # a number that agrees with this adds nothing
            # Between commas the mark is a point, but for LibreOffice, which may save "1,234" there.
            elif marks and (self.separator != "," or ("," in cell and not whole)):
                doubt = doubt or (line, cell)
        if len(proof) == 2:
            (line, cell), (later_line, later) = sorted(proof.values())
            raise Place(self.path, later_line).error(
                f"{later!r:.60} has another decimal mark than {cell!r:.60} on line {line}."
            )
        if doubt and not proof:
            raise Place(self.path, doubt[0]).error(
                f"{doubt[1]!r} could have a decimal mark or a thousands separator. Save the "
                "numbers with no thousands separator, and with more or fewer than three decimals."
            )
        return next(iter(proof), ".")

    def _first_rows(self, separator: str) -> Iterator[Row]:
        with suppress(ValueError):  # it may be the wrong separator; if not, `rows` gives the cause
            yield from itertools.islice(self._parse(separator, careful=False), HEADER_WITHIN)

    def _parse(self, separator: str, *, careful: bool, keep_quoted: bool = False) -> Iterator[Row]:
        """Yield the rows that are not empty."""
        reader, done = csv.reader(self._lines, delimiter=separator, skipinitialspace=True), 0
        try:
            for row in reader:
                own = self._lines[done : reader.line_num]
                if careful and len(own) > 1:  # a stray quote would swallow rows
                    next(csv.reader(own, reader.dialect, strict=True))
                done = reader.line_num
                if any(row) and any(cells := [cell.strip() for cell in row]):
                    if keep_quoted and cells != row:
                        quoted = _quoted_cells("".join(own), separator)
                        cells = [quoted.get(index, cell) for index, cell in enumerate(cells)]
                    yield done, cells
        except csv.Error as error:
            raise Place(self.path, done + 1).error(
                f"A quote is not closed, or a cell is above the limit ({error})."
            ) from error


def plain_number(cell: str, mark: str) -> str:
    """Return a number's text as Python reads it, and any other text as it is."""
    if cell.isdecimal() or not NUMBERS[mark].fullmatch(cell):
        return cell
    return re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", ".")


def _quoted_cells(row: str, separator: str) -> dict[int, str]:
    """Return the cells that stand in quotes, by their places, which `csv` does not tell."""
    mark = re.escape(separator)
    cells = re.finditer(rf' *(?:"((?:[^"]|"")*+)")?([^{mark}]*){mark}?', row)
    return {
        index: cell[1].replace('""', '"')
        for index, cell in enumerate(cells)
        if cell[1] and not cell[2].strip()
    }


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")
