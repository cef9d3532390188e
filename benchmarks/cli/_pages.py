"""Keeps the tables of docs/results as the benchmarks last found them."""

import re

from benchmarks import harness


def write_rows(page, header, rows, order):
    """Replace those rows of the table under `header` that have the same first cell as `rows`.

    `order` lists the first cells of all the rows that the table is to keep.
    """
    path = harness.ROOT / "docs" / "results" / f"{page}.md"
    text = path.read_text("utf-8")
    table = re.search(rf"{re.escape(_line(header))}.*\n((?:\|.*\n)*)", text)
    lines = {line.split("|")[1].strip(): line for line in table[1].splitlines(keepends=True)}
    lines |= {row[0]: _line(row) for row in rows}
    body = "".join(lines.get(first, "") for first in order)
    path.write_text(text[: table.start(1)] + body + text[table.end(1) :], "utf-8")


def _line(cells):
    return f"| {' | '.join(cells)} |\n"
