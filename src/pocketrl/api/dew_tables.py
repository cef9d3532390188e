"""The dew paper's Tables 1 to 3, measured again with a policy of ours beside its figures."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pocketrl.base.errors import malformed, refuse_newer
from pocketrl.base.text import parse_json
from pocketrl.base.writing import replace_text
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import load_policy, resolve
from pocketrl.evaluation.episodes import play
from pocketrl.evaluation.intervals import Estimate
from pocketrl.policy import PocketError, Policy
from pocketrl.report.page import Section, write_page
from pocketrl.worlds.dew import published
from pocketrl.worlds.dew.published import HEURISTICS, Column

FORMAT_VERSION = 1
MEASURES = ("gips", "completion", "ops_share")
SETS_AT_ONCE = 100  # between saves
OURS = "ours"
Results = dict[str, list[list[float]]]  # by column and scheduler: MEASURES for each job set


def make_tables(
    folder: Path | None, policy: str, sets: int, out: Path, log: Callable[[str], None]
) -> list[Section]:
    """Play what `out` does not hold yet, write `tables.html` there, and return its sections."""
    columns = [c for c in published.GIPS_120 + published.GIPS_25 if folder or c.world != "file"]
    sources = {column: _source(column, folder) for column in columns}
    ours = load_policy(policy, sources[columns[-1]])
    if ours.interface.name != "dew-gips":
        raise PocketError(f"{policy} was not trained with --option objective=gips.")
    out.mkdir(parents=True, exist_ok=True)
    path = out / "results.json"
    results, found = _read(path), {}
    for column, source in sources.items():
        log(f"{column.world}, {column.label}")
        for name in (*HEURISTICS, "greedy", OURS):
            key = f"{column.world} {column.label} {_identity(ours) if name == OURS else name}"
            played = results.setdefault(key, [])
            wanted = 1 if column.world == "file" and name != "w-rand" else sets
            entrant = resolve(ours if name == OURS else name, source)
            while len(played) < wanted:
                scores = play(entrant, min(wanted - len(played), SETS_AT_ONCE), len(played)).columns
                played += np.column_stack([scores[measure] for measure in MEASURES]).tolist()
                replace_text(path, json.dumps({"version": FORMAT_VERSION, "results": results}))
            found[column[:2], name] = np.array(played[:wanted])
    sections = [
        _section("Table 1. Share of jobs completed", published.COMPLETION, "completion", found),
        _section("Table 2. GIPS on 120 devices", published.GIPS_120, "gips", found),
        _section("Table 3. GIPS on 25 devices", published.GIPS_25, "gips", found),
    ]
    sections = [section for section in sections if len(section.table[0]) > 1]
    subtitle = f"{sets:,} unseen job sets of each size; ours is {policy}"
    write_page(out / "tables.html", "The dew paper's tables", subtitle, sections)
    return sections


def _source(column: Column, folder: Path | None) -> EnvFactory:
    if column.world != "file" or folder is None:
        return EnvFactory(column.world, {"objective": "gips", "jobs": column.jobs})
    folder = folder.resolve().parent if folder.resolve().name == "sim_input" else folder
    path = folder / published.JOB_FILE.format(column.jobs[0])
    if not path.is_file():
        raise PocketError(f"There is no {path}. Get EdgeDewSim/sim_input from {published.SOURCE}.")
    return EnvFactory(path, {"objective": "gips"})


def _identity(policy: Policy) -> str:
    weights = b"".join(array.tobytes() for layer in policy.weights for array in layer.values())
    return hashlib.sha256(weights).hexdigest()[:16]


def _read(path: Path) -> Results:
    if not path.exists():
        return {}
    stored = parse_json(path, path.read_bytes())  # which may be far above the usual limit
    with malformed(f"Name another --out, since {path} is damaged or not ours"):
        refuse_newer(path, stored["version"], FORMAT_VERSION)
        return {
            key: np.array(played, float).reshape(len(played), len(MEASURES)).tolist()
            for key, played in stored["results"].items()
        }


def _section(title: str, columns: Sequence[Column], measure: str, found: dict) -> Section:
    columns = [column for column in columns if (column[:2], OURS) in found]

    def estimate(column: Column, name: str, what: str = measure) -> Estimate:
        return Estimate.of(found[column[:2], name][:, MEASURES.index(what)])

    def printed(figure: float | None) -> str:
        return "-" if figure is None else f"{figure:.2f}"

    rows = [["jobs", *(column.label for column in columns)]]
    for k, name in enumerate(HEURISTICS):
        cells = (f"{estimate(c, name).mean:.2f} ({printed(c.figures[k])})" for c in columns)
        rows.append([name, *cells])
    rows.append(["its PPO", *(f"({printed(column.figures[-1])})" for column in columns)])
    rows.append(["greedy", *(f"{estimate(column, 'greedy').mean:.2f}" for column in columns)])
    rows.append([OURS, *(estimate(column, OURS).text(1, 2) for column in columns)])
    for label, what in (("ours, jobs done", "completion"), ("ours, work done", "ops_share")):
        if measure == "gips":
            rows.append([label, *(f"{estimate(c, OURS, what).mean:.1%}" for c in columns)])
    return Section(title, rows, notes=["The paper's figures are in brackets; ± is a 95% interval."])
