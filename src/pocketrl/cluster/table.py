"""A table of jobs and a command with `{column}` in it, turned into one command for each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pocketrl.base.errors import PocketError
from pocketrl.base.sheet import TOTAL, Row, Sheet, plain_number
from pocketrl.base.text import Place
from pocketrl.cluster import template
from pocketrl.cluster.defaults import MAX_COST
from pocketrl.cluster.inputs import InputFinder, Inputs
from pocketrl.cluster.template import NUMBER, Word, fold

MAX_JOBS = 1_000_000


class Command(NamedTuple):
    number: int  # from 1
    header: list[str]  # as the table has it: names may repeat or be empty
    cells: list[str]
    words: list[str]
    inputs: Inputs
    cost: float | None


def read_commands(
    path: Path, typed: Sequence[str], send: Sequence[str], cost: str | None, out: Path | None = None
) -> list[Command]:
    """What a word names under the current folder is sent with its job, as is `send`."""
    cost = cost and cost.strip("{}")
    sheet = Sheet(path, template.mentioned([*typed, *send, f"{{{cost or ''}}}"]), fold)
    if not sheet.header:
        raise PocketError(f"{path} is empty. It needs a header, and a row for each job.")
    try:
        command, sent = ([Word(each, sheet.header) for each in words] for words in (typed, send))
        if cost:
            template.check_column(cost, sheet.header)
    except PocketError as error:
        raise sheet.place.error(error) from None
    template.refuse_cells_in_code(command)
    rows = _rows(sheet)
    costs = _costs(sheet, rows, cost) if cost else [None] * len(rows)
    finder, commands = InputFinder(command, sent, out), []
    for number, ((line, row), declared) in enumerate(zip(rows, costs, strict=True), start=1):
        cells = dict(zip(sheet.names, row, strict=True)) | {NUMBER: str(number)}
        try:
            for word in command:
                word.check_cells(cells)
            inputs = finder.find(cells)
        except (PocketError, OSError) as error:
            raise Place(path, line).error(error) from None
        words = [word.fill(cells) for word in command]
        commands.append(Command(number, sheet.header, row, words, inputs, declared))
    return commands


def _rows(sheet: Sheet) -> list[Row]:
    if not (rows := list(sheet.rows(MAX_JOBS, keep_quoted=True))):
        raise PocketError(f"{sheet.path} has a header, but no job below it.")
    line, last = rows[-1]
    if TOTAL.fullmatch(last[0].strip()) and len(last) > 1:
        raise Place(sheet.path, line).error(
            "This looks like a row of totals. Delete it or, if it is a job, move it up."
        )
    return rows


def _costs(sheet: Sheet, rows: list[Row], name: str) -> Sequence[float | None]:
    column = sheet.names.index(fold(name))
    cells = [(line, row[column].strip()) for line, row in rows]
    mark = sheet.decimal_mark((line, cell, False) for line, cell in cells)
    return [
        Place(sheet.path, line).number("The cost", plain_number(cell, mark), 0, MAX_COST)
        for line, cell in cells
    ]
