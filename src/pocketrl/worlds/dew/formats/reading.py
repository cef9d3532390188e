"""The checks that every way of describing a scenario shares."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pocketrl.base.text import Place
from pocketrl.worlds.dew.simulator.radio import RADIOS
from pocketrl.worlds.dew.simulator.scenario import JOB, MAX_TRAFFIC, JobList

MAX_NAME = 255  # characters in a device's name or a job's id
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def signal(place: Place, value: object) -> int:
    for dbm in RADIOS:
        if value in (dbm, str(dbm)):
            return dbm
    strengths = ", ".join(map(str, RADIOS))
    raise place.error(f"The signal must be one of {strengths} (dBm), not {value!r:.60}.")


def device_name(place: Place, name: str) -> str:
    place.check_count("characters in the name", len(name), MAX_NAME)
    if CONTROL.search(name):
        raise place.error(f"The name {name!r} holds a control character. Remove it.")
    return name


def check_traffic(place: Place, size: float) -> None:
    if size > MAX_TRAFFIC:
        raise place.error(
            f"The jobs move about {size:.2g} bytes, above the limit of {MAX_TRAFFIC:.0e}."
        )


def job_list(path: Path, ids: list[str], rows: Sequence[tuple[float, ...]]) -> JobList:
    """Return rows of (arrival ms, ops, input bytes, output bytes) as the jobs of a scenario."""
    if not rows:
        raise Place(path).error("The file lists no jobs.")
    longest = max(ids, key=len)
    Place(path).check_count(f"characters in the id {longest[:20]!r}...", len(longest), MAX_NAME)
    jobs = JobList(ids, np.array(rows, JOB))
    check_traffic(Place(path), jobs.traffic)
    return jobs
