"""One self-contained HTML page of tables and charts, which reads on a phone."""

import base64
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pocketrl.report.charts import Chart

if TYPE_CHECKING:
    import jinja2

PICTURES = (".png", ".svg", ".pdf")  # the other formats in which a chart can be saved
Terms = Sequence[tuple[str, str]]
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Link(NamedTuple):
    text: str
    address: str


@dataclass(frozen=True)
class Section:
    """A part of a page, in the order in which it is shown. All text is plain text."""

    title: str
    table: Sequence[Sequence[str | Sequence[Link]]] = ()  # it starts with its header
    verdict: str = ""  # which stands before the table
    notes: Sequence[str] = ()
    terms: Terms = ()  # names in the table, and what they mean
    caption: str = ""  # how to read the charts or the clip
    charts: Sequence[Chart] = ()
    gif: bytes = b""
    commands: Terms = ()  # what each is for, and the command
    folded: bool = False


def write_page(
    path: Path, title: str, verdict: str, facts: Sequence[str], sections: Sequence[Section]
) -> None:
    """Write a page that opens with its `verdict`."""
    page = _template().render(title=title, verdict=verdict, facts=facts, sections=sections)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(NOT_IN_XML.sub("\ufffd", page), "utf-8")


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pocketrl.report"), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["kind"] = lambda chart: type(chart).__name__
    environment.filters["longest"] = lambda table: max(len(c) for row in table for c in row[1:])
    return environment.get_template("page.html")
