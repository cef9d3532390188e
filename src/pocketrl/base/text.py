"""Text files that come from outside, read within limits, with errors that name the line."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pocketrl.base.checks import is_number, wrong_number
from pocketrl.base.errors import PocketError

MAX_FILE_BYTES, MAX_LINES, MAX_LINE_BYTES = 200 * 2**20, 3_000_000, 2**20
MAX_TOML_BYTES, MAX_JSON_BYTES, MAX_DEPTH = 4 * 2**20, 16 * 2**20, 32
# `tomllib` takes time and memory by the square of the parts in a key such as `a.b.c`.
LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\]|\\.)*+"|'[^']*+')[ \t]*+){{{MAX_DEPTH}}}"""
)
TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep, which is the limit."


@dataclass(slots=True)
class Place:
    """A line of a file; line 0 stands for the whole file."""

    path: Path | str
    line: int = 0

    def error(self, cause: object) -> PocketError:
        where = f"{self.path}, line {self.line}" if self.line else self.path
        return PocketError(f"{where}: {cause}")

    def number(
        self, what: str, value: object, low: float, high: float, *, whole: bool = False
    ) -> float:
        """Return `value`, a number or its text, if it lies from `low` to `high`."""
        try:
            number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not is_number(number, low, high, whole=whole):
            raise self.error(wrong_number(what, value, low, high, whole=whole))
        return number

    def check_count(self, what: str, count: float, most: int) -> None:
        if count > most:
            raise self.error(f"There are more than {most:,} {what}, which is the limit.")


def read_lines(path: Path, named_at: Place | None = None, most: int = MAX_FILE_BYTES) -> list[str]:
    """Return a file's lines with their endings. `named_at` is where another file refers to it."""
    lines: list[Any] = _split(path, _read_bytes(path, named_at, most))
    for index, line in enumerate(lines):
        try:
            if b"\0" in line:
                raise UnicodeError
            lines[index] = line.decode("utf-8" if index else "utf-8-sig")
        except UnicodeError:
            raise Place(path, index + 1).error(
                "This is not UTF-8 text. Save the file with the encoding UTF-8; from a "
                'spreadsheet, as "CSV UTF-8".'
            ) from None
    return lines


def _read_bytes(path: Path, named_at: Place | None, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)  # a pipe has no size to check first
    except (OSError, ValueError) as error:
        cause = f"Cannot read {path!s:.300}: {getattr(error, 'strerror', error)}."
        raise (named_at.error(cause) if named_at else PocketError(cause)) from error
    if len(data) > most:
        raise Place(path).error(f"The file is above the limit of {most >> 20} MiB.")
    return data


def _split(path: Path, data: bytes) -> list[bytes]:
    Place(path).check_count("lines", max(data.count(b"\n"), data.count(b"\r")), MAX_LINES)
    lines = data.splitlines(keepends=True)
    if len(longest := max(lines, key=len, default=b"")) > MAX_LINE_BYTES:
        raise Place(path, lines.index(longest) + 1).error(
            f"The line is above the limit of {MAX_LINE_BYTES >> 20} MiB."
        )
    return lines


def load_toml(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a TOML file's values, and its lines."""
    import tomllib

    lines = [line.rstrip("\r\n") for line in read_lines(path, most=MAX_TOML_BYTES)]
    for number, line in enumerate(lines, 1):
        if LONG_KEY.search(line):
            raise Place(path, number).error(TOO_DEEP)
    try:
        values = tomllib.loads("\n".join([*lines, ""]))
    except RecursionError:
        raise Place(path).error(TOO_DEEP) from None
    except ValueError as error:
        found = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        # Its `repr` shows what an editor hides, such as a no-break space.
        shown = f" The line is {lines[int(found[1]) - 1]!r:.100}." if found else ""
        raise Place(path).error(f"This is not valid TOML: {error!s:.200}.{shown}") from error
    _check_values(Place(path), values)
    return values, lines


def load_json(path: Path) -> Any:
    return parse_json(path, _read_bytes(path, None, MAX_JSON_BYTES))


def parse_json_line(place: Place, text: str) -> dict[str, Any]:
    """Return the object on one line of a JSON Lines file."""
    values, slip = None, ""
    try:
        values = json.loads(text)
    except RecursionError:
        raise place.error(TOO_DEEP) from None
    except ValueError as error:
        slip = f" {getattr(error, 'msg', error)}."
    if not isinstance(values, dict):
        raise place.error(f"Each line must be one JSON object, unlike {text.strip()!r:.60}.{slip}")
    _check_values(place, values)
    return values


def parse_json(name: Path | str, data: bytes) -> Any:
    try:
        values = json.loads(data)
    except RecursionError:
        raise Place(name).error(TOO_DEEP) from None
    except ValueError as error:
        raise PocketError(f"{name} is damaged: {error}.") from error
    _check_values(Place(name), values)
    return values


def _check_values(place: Place, values: Any) -> None:
    """Refuse what later code could not copy, print or turn into a float."""
    level = [values]
    for _ in range(MAX_DEPTH + 1):
        if any(type(each) is int and abs(each) > 1e300 for each in level):
            raise place.error("A whole number has more than 300 digits, which is the limit.")
        nests = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nests for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise place.error(TOO_DEEP)
