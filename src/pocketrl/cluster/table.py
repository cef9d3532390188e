"""A table of jobs and a command with `{column}` in it, turned into one command for each row."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pocketrl.base.errors import PocketError, unknown
from pocketrl.base.sheet import TOTAL, Row, Sheet, plain_number
from pocketrl.base.text import Place
from pocketrl.cluster.defaults import MAX_COST
from pocketrl.cluster.files import listing, total_size

MAX_JOBS = 1_000_000
NUMBER = "#"
# `{name}`, or `{{name}}` for those very characters. Other braces, as in `${HOME}`, are text.
PLACEHOLDER = re.compile(r"\{(\{[\w#][\w .-]*\})\}|(?<!\$)\{(#|\w[\w .-]*)\}")
# Programs that run an argument as code: the option before it, and how that code gets a cell.
INTERPRETERS = {
    r"(a|ba|da|k|z|c|tc|fi)?sh|su": r"-[a-z]*c",
    r"python[\d.]*": r"-[a-z]*c",
    r"perl|ruby|node": r"-[a-z]*e",
}
WINDOWS_SHELLS = r"cmd|powershell|pwsh|.*\.(bat|cmd)"  # these join all their arguments into code


class Command(NamedTuple):
    number: int  # from 1
    header: list[str]  # as the table has it: names may repeat or be empty
    cells: list[str]
    words: list[str]
    inputs: list[str]  # files under the current folder
    size: int  # their bytes
    cost: float | None


def read_commands(
    path: Path, template: Sequence[str], send: Sequence[str], cost: str | None
) -> list[Command]:
    """A word that names a file under the current folder is sent with its job, as is `send`."""
    _refuse_cells_in_code(template)
    cost = cost and cost.strip("{}")
    named = {name for word in (*template, *send) for name in _names(word)} - {NUMBER}
    sheet = _open(path, named | {cost} if cost else named)
    if not (rows := list(sheet.rows(MAX_JOBS))):
        raise PocketError(f"{path} has a header, but no job below it.")
    line, last = rows[-1]
    if TOTAL.fullmatch(last[0]) and len(last) > 1:
        raise Place(path, line).error(
            "This looks like a row of totals. Delete it or, if it is a job, move it up."
        )
    costs: list[float | None] = [None] * len(rows)
    if cost:
        costs = [*_costs(sheet, rows, cost)]
    commands = []
    for number, ((line, row), declared) in enumerate(zip(rows, costs, strict=True), start=1):
        by_name = dict(zip(sheet.names, row, strict=True)) | {NUMBER: str(number)}
        words = [_fill(word, by_name) for word in template]
        try:
            inputs = _inputs(words, [_fill(word, by_name) for word in send])
            size = total_size(Path(), inputs)
        except (PocketError, OSError) as error:
            raise Place(path, line).error(error) from None
        commands.append(Command(number, sheet.header, row, words, inputs, size, declared))
    return commands


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _names(word: str) -> list[str]:
    return [name for _, name in PLACEHOLDER.findall(word) if name]


def _fill(word: str, cells: dict[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: found[1] or cells[_fold(found[2])], word)


def _refuse_cells_in_code(template: Sequence[str]) -> None:
    for index, word in enumerate(template):
        program, rest = (
            PureWindowsPath(word).name.lower().removesuffix(".exe"),
            template[index + 1 :],
        )
        code = list(rest) if re.fullmatch(WINDOWS_SHELLS, program) else []
        for programs, option in INTERPRETERS.items():
            if re.fullmatch(programs, program):
                after = itertools.dropwhile(lambda w, o=option: not re.fullmatch(o, w), rest)  # type: ignore[misc]
                code += [text for text in after if not text.startswith("-")][:1]
        for name in {name for text in code for name in _names(text)} - {NUMBER}:
            raise PocketError(
                f"{{{name}}} stands in text that {word} would run as code, so a cell could run "
                f"anything. Pass it as an argument, as in: sh -c 'echo \"$1\"' sh {{{name}}}. For "
                f"the braces themselves, write {{{{{name}}}}}."
            )


def _inputs(words: list[str], send: list[str]) -> list[str]:
    """An absolute path means the worker's own file, such as an installed program."""
    values = [word.partition("=")[2] if word.startswith("-") else word for word in words]
    # Unlike `Path.is_file`, this takes a word too long for a name.
    named = [w for w in values if os.path.isfile(w) and not Path(w).is_absolute()]  # noqa: PTH113
    return sorted({file for name in (*named, *send) if name for file in listing(Path(), name)})


def _costs(sheet: Sheet, rows: list[Row], name: str) -> list[float]:
    column = sheet.names.index(_fold(name))
    mark = sheet.decimal_mark((line, cells[column], False) for line, cells in rows)
    return [
        Place(sheet.path, line).number("The cost", plain_number(cells[column], mark), 0, MAX_COST)
        for line, cells in rows
    ]


def _open(path: Path, named: set[str]) -> Sheet:
    """Return the table, if it has each named column once."""
    sheet = Sheet(path, set(map(_fold, named)), _fold)
    if not sheet.header:
        raise PocketError(f"{path} is empty. It needs a header, and a row for each job.")
    for name in sorted(named):
        if _fold(name) not in sheet.names:
            raise sheet.place.error(unknown("column", name, filter(None, sheet.header)))
        if sheet.names.count(_fold(name)) > 1:
            raise sheet.place.error(f"More than one column is named {name!r}.")
    return sheet
