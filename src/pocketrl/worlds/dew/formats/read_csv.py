"""Jobs from a CSV file, as spreadsheets save them."""

import difflib
import re
from pathlib import Path

from pocketrl.base.sheet import TOTAL, Sheet, plain_number
from pocketrl.base.text import Place
from pocketrl.worlds.dew.formats.reading import job_list
from pocketrl.worlds.dew.simulator import scenario
from pocketrl.worlds.dew.simulator.scenario import JobList

MS_PER_UNIT = {"arrival_s": 1000, "arrival_ms": 1}
LIMITS = {
    "ops": scenario.MAX_OPS,
    "input_bytes": scenario.MAX_MESSAGE,
    "output_bytes": scenario.MAX_MESSAGE,
}
A_YEAR_MS = 365 * 24 * scenario.MS_PER_HOUR  # a first arrival after this is a date
UNIX_MS = 10**12  # in 2001
Row = tuple[float, ...]
KNOWN = {*MS_PER_UNIT, *LIMITS}
EXPECTED = "arrival_s (or arrival_ms), ops, input_bytes and output_bytes"


def read_jobs(path: Path, named_at: Place | None = None) -> JobList:
    """Read the columns that EXPECTED names and, if there is one, `id`. Others are passed over."""
    sheet = Sheet(path, KNOWN, _fold, named_at)
    arrival = _check_header(sheet.place, sheet.names)
    columns = [sheet.names.index(name) for name in (arrival, *LIMITS)]
    label = next((sheet.names.index(n) for n in ("id", "job_id") if n in sheet.names), None)

    ids: list[str] = []
    rows = []
    for line, cells in sheet.rows(scenario.MAX_JOBS):
        comment = cells[0].startswith("#") and not any(cells[1:])
        if not (comment or TOTAL.fullmatch(cells[0])):
            ids.append((label is not None and cells[label]) or str(len(ids)))
            rows.append((line, [cells[column] for column in columns]))

    mark = sheet.decimal_mark(
        (line, cell, column > 0) for line, cells in rows for column, cell in enumerate(cells)
    )
    unit = MS_PER_UNIT[arrival]
    limits = {arrival: scenario.MAX_ARRIVAL_MS / unit, **LIMITS}
    jobs: list[Row] = []
    for line, cells in rows:
        place = Place(path, line)
        time, ops, size_in, size_out = (
            place.number(name, plain_number(cell, mark), 0, most, whole="bytes" in name)
            for cell, (name, most) in zip(cells, limits.items(), strict=True)
        )
        jobs.append((round(time * unit), round(ops), size_in, size_out))
    return job_list(path, ids, _from_the_start(Place(path), jobs, arrival))


def _from_the_start(place: Place, jobs: list[Row], column: str) -> list[Row]:
    """Count timestamps from the earliest. Left as they are, every battery would be long flat."""
    times = [job[0] for job in jobs] or [0]
    first, last = min(times), max(times)
    if first < A_YEAR_MS and last >= UNIX_MS:
        raise place.error(
            f"{column} mixes timestamps with times since the start: it runs from "
            f"{first / MS_PER_UNIT[column]:g} to {last / MS_PER_UNIT[column]:g}. Use only one."
        )
    if column == "arrival_ms" and UNIX_MS <= 1000 * first < 3 * UNIX_MS:
        raise place.error(
            f"arrival_ms begins at {first}, which looks like a Unix timestamp in seconds. Name the "
            "column arrival_s, or count from the first job."
        )
    return [(time - first, *sizes) for time, *sizes in jobs] if first >= A_YEAR_MS else jobs


def _fold(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def _check_header(place: Place, header: list[str]) -> str:
    """Return the name of the column of arrival times."""
    if KNOWN.isdisjoint(header):
        raise place.error(f"Found no header with the columns {EXPECTED}. Add one.")
    arrival, *others = [name for name in header if name in MS_PER_UNIT] or ["arrival_s"]
    for name in (arrival, *LIMITS):
        if name not in header:
            near = difflib.get_close_matches(name, set(header) - KNOWN, n=1)
            hint = f" Is {near[0]!r} meant to be it?" if near else ""
            raise place.error(f"There is no column {name}.{hint} The header needs {EXPECTED}.")
        if header.count(name) > 1 or others:
            raise place.error(f"The header has more than one column for {name}.")
    return arrival
