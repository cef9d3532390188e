"""The dew paper's Tables 1 to 3, measured again with a policy of ours beside its figures."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pocketrl.api.next_steps import Target, export, next_section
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
from pocketrl.worlds.dew.world import EXPLANATIONS

FORMAT_VERSION = 1
MEASURES = ("gips", "completion", "ops_share")
SETS_AT_ONCE = 100  # between saves
OURS = "ours"
RIVALS = (*HEURISTICS, "greedy")
LABELS = {"gips": "GIPS", "completion": "the share of jobs completed"}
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
        for name in (*RIVALS, OURS):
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
    fact = (
        f"Each column has {sets:,} unseen job sets, or one of the paper's files. Ours is {policy}."
    )
    target = Target("dew-25", {"objective": "gips"})
    commands = [("Compare it with any scheduler:", target.compare([policy, "greedy"]))]
    if Path(policy).exists():
        commands.insert(0, export(policy))
    page = [*sections, next_section(commands)]
    verdict = _verdict(columns, "gips", found)
    write_page(out / "tables.html", "The dew paper's tables", verdict, [fact], page)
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


def _verdict(columns: Sequence[Column], measure: str, found: dict) -> str:
    """Set ours against the best of the others in each column, job set by job set."""
    gaps = []
    for column in columns:
        ours, *others = (found[column[:2], k][:, MEASURES.index(measure)] for k in (OURS, *RIVALS))
        best = max(others, key=np.mean)
        gaps.append(Estimate.of(ours - (best if len(best) == len(ours) else best.mean())))
    means = sorted(gap.mean for gap in gaps)
    return (
        f"Ours leads every heuristic on {LABELS[measure]} (higher is better) in "
        f"{sum(mean > 0 for mean in means)} of {len(gaps)} columns, and beyond the 95% interval in "
        f"{sum(gap.mean > gap.margin for gap in gaps)}; its gap to the best of them is "
        f"{means[0]:+.2f} to {means[-1]:+.2f}."
    )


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
    note = "A column is a number of jobs. The paper's figures are in brackets; ± is a 95% interval."
    terms = [(name, EXPLANATIONS[name]) for name in RIVALS]
    terms.append(("its PPO", "The better of the paper's two learned schedulers."))
    if measure == "gips":
        terms.insert(0, ("GIPS", "Billions of completed operations a second."))
        terms.append(
            (
                "jobs done, work done",
                "The completed shares of jobs and of operations, where higher is "
                "better: a scheduler can raise its GIPS by dropping large jobs.",
            )
        )
    verdict = _verdict(columns, measure, found) if columns else ""
    return Section(title, rows, verdict, [note], terms)
