"""Many runs, compared over their training seeds: as text, a page, sheets and a figure."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from pocketrl.api.next_steps import Target, export, next_section
from pocketrl.api.ranking import Ranking, costs
from pocketrl.api.score_pages import DOTS
from pocketrl.base.layout import align, glossary
from pocketrl.evaluation.verdict import direction
from pocketrl.report.charts import BLUE, COLOURS, GREY, MOST_BANDS, Interval, Intervals, Line, Lines
from pocketrl.report.page import Link, Section, write_page
from pocketrl.report.sheets import write_csv
from pocketrl.training.runs.folder import Folder
from pocketrl.training.runs.outcome import Outcome
from pocketrl.training.runs.study import Group, differing, find_runs, group_runs, pairs

WINS_COLUMN = 4
MOST_COMPARED = 3  # groups of a ranking, in a command

Paths = Iterable[str | os.PathLike[str]]


def report_runs(runs: Paths, out: str | os.PathLike[str]) -> list[list[str]]:
    """Compare runs, with intervals over their training seeds, and return the table.

    Writes summary.html, summary.csv, curves.svg and curves.csv into `out`.
    """
    summary = Summary.of(runs)
    summary.write(Path(out))
    return summary.table()


@dataclass(frozen=True)
class Summary:
    """A ranking for each world and way of scoring it. It prints as tables."""

    rankings: list[Ranking]
    unfinished: list[Folder]

    @classmethod
    def of(cls, runs: Paths) -> "Summary":
        folders = find_runs(runs)
        unfinished = [folder for folder in folders if not folder.is_finished()]
        if folders and len(unfinished) == len(folders):
            raise folders[0].unfinished()
        scored: dict[tuple[str, str], list[Group]] = {}
        for group in group_runs([folder for folder in folders if folder not in unfinished]):
            scored.setdefault((group.world, group.scored_with), []).append(group)
        return cls([Ranking.of(groups) for groups in scored.values()], unfinished)

    @property
    def groups(self) -> list[Group]:
        return [group for ranking in self.rankings for group in ranking.groups]

    @property
    def worlds(self) -> list[str]:
        return list(dict.fromkeys(group.world for group in self.groups))

    def verdict(self) -> str:
        if len(self.rankings) == 1:
            return self.rankings[0].verdict()
        count, why = len(self.rankings), "are on different worlds"
        if count > len(self.worlds):
            ways = list(dict.fromkeys(g.scored_with or "no options" for g in self.groups))
            listed = "; ".join(ways[:MOST_COMPARED]) + "; …" * (len(ways) > MOST_COMPARED)
            why = f"were scored differently ({listed})"
        return (
            f"No overall winner: these runs {why}, so they are ranked in {count} separate tables."
        )

    def notes(self) -> list[str]:
        return [f"Left out: {folder.unfinished()}" for folder in self.unfinished]

    def table(self) -> list[list[str]]:
        """Return a header and a row for each group, one ranking after the other."""
        rows = [["world", "run", "seeds", "return", "wins %", "steps", "seconds", "scored with"]]
        for group in self.groups:
            key = [group.world, group.label, str(len(group.runs))]
            score = group.summary()["return"].text(digits=3)
            rows.append([*key, score, *costs(group), group.scored_with])
        if not any(group.scored_with for group in self.groups):
            rows = [row[:-1] for row in rows]
        if not any("win_rate" in group.runs[0].figures for group in self.groups):
            rows = [[*row[:WINS_COLUMN], *row[WINS_COLUMN + 1 :]] for row in rows]
        return rows

    def commands(self) -> list[tuple[str, str]]:
        return [each for ranking in self.rankings for each in self._commands(ranking)]

    def _commands(self, ranking: Ranking) -> list[tuple[str, str]]:
        """The comparison takes in the world's other rankings, which puts them on one reward."""
        best = ranking.groups[0].runs[0]
        others = [
            r for r in self.rankings if r is not ranking and r.groups[0].world == best.plan.world
        ]
        groups = [*ranking.groups[:MOST_COMPARED], *(r.groups[0] for r in others[:MOST_COMPARED])]
        runs, target = [group.runs[0] for group in groups], Target.of(best)
        shared = {
            name: value
            for name, value in best.options.items()
            if name in best.scoring or all(run.options.get(name) == value for run in runs)
        }
        paths = [str(run.folder.path) for run in runs]
        baseline = [entry.name for entry in ranking.entries if not entry.group][:1]
        compare = replace(target, options=shared).compare(paths + baseline)
        purpose = "Compare the best of each table, all scored as this one was:" if others else ""
        commands = [*target.watch(paths[0]), export(paths[0])]
        commands.append(
            (purpose or "Compare it with the next best, on the same episodes:", compare)
        )
        whose = f"seed {best.plan.seed} of {ranking.name(ranking.groups[0])}"
        opening = f"For {ranking.title}, take {whose}. {commands[0][0]}"
        return [(opening, commands[0][1]), *commands[1:]]

    def __str__(self) -> str:
        legends = [ranking.legend() for ranking in self.rankings]
        shared = [term for term in legends[0] if all(term in legend for legend in legends)]
        blocks = [self.verdict()]
        for ranking, legend in zip(self.rankings, legends, strict=True):
            heading = f": {ranking.verdict()}" if len(self.rankings) > 1 else ""
            own = glossary([term for term in legend if term not in shared])
            lines = [ranking.title + heading, align(ranking.table()), *ranking.notes(), own]
            blocks.append("\n".join(lines).rstrip())
        return "\n\n".join([*blocks, glossary(shared), *self.notes()])

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._write_data(folder)
        sections = []
        for ranking in self.rankings:
            table = _ranked(ranking)
            if len(self.rankings) > 1:
                table = replace(table, title=ranking.title, verdict=ranking.verdict())
            sections += [table, *_curves(ranking), _links(ranking, folder), *_differences(ranking)]
        count = sum(len(group.runs) for group in self.groups)
        worlds = self.rankings[0].title if len(self.rankings) == 1 else ", ".join(self.worlds)
        title = f"{count} run{'s' * (count > 1)} on {worlds}"
        sections.append(next_section(self.commands()))
        write_page(folder / "summary.html", title, self.verdict(), self.notes(), sections)

    def _write_data(self, folder: Path) -> None:
        from pocketrl.report import plots

        figures, points = [], []
        panels: dict[str, dict[str, plots.Columns]] = {}
        for ranking in self.rankings:
            for group in ranking.groups:
                key, curve = [group.world, group.label, len(group.runs)], group.curve()
                title = ranking.title + _conditions(group)
                panels.setdefault(title, {})[group.label] = curve
                last = group.scored_with
                points += [[*key, *point, last] for point in zip(*curve.values(), strict=True)]
                figures += [[*key, name, *each, last] for name, each in group.summary().items()]
        (folder / "curves.svg").write_text(plots.to_svg(plots.seed_curves(panels)), "utf-8")
        keys, values = ["world", "run", "seeds"], ["mean", "margin95", "scored_with"]
        write_csv(folder / "curves.csv", [*keys, "steps", *values], points)
        write_csv(folder / "summary.csv", [*keys, "figure", *values], figures)


def _ranked(ranking: Ranking) -> Section:
    scale = ranking.metric.scale
    rows = [
        Interval(name, score.mean * scale, score.margin * abs(scale), BLUE if group else GREY)
        for name, score, group in ranking.entries
    ]
    return Section(
        "Ranking",
        ranking.table(),
        notes=["Each run's kept policy played the same unseen episodes.", *ranking.notes()],
        terms=ranking.legend(),
        caption=f"{DOTS} Baselines are grey.",
        charts=[Intervals(direction(ranking.metric), rows)],
    )


def _conditions(group: Group) -> str:
    """Name the options that put a group's checked return on another scale than its table's."""
    options = group.runs[0].options_of_checks
    return f", checked with {pairs(options)}" if options else ""


def _curves(ranking: Ranking) -> list[Section]:
    alike: dict[tuple[str, str], list[Group]] = {}
    for group in ranking.groups:
        alike.setdefault((group.checked.name, _conditions(group)), []).append(group)
    sections = []
    for (name, conditions), groups in alike.items():
        metric, lines = ranking.metric, []
        if name == "return" != metric.name:
            metric = metric._replace(label="return", scale=1.0, better="higher")
        for k, group in enumerate(groups):
            steps, mean, margin = group.curve().values()
            colour, style = COLOURS[k % len(COLOURS)], "line" if len(steps) > 1 else "dots"
            scaled = mean * metric.scale, margin * abs(metric.scale)
            lines.append(Line(ranking.name(group), steps, scaled[0], colour, style, scaled[1]))
        label = direction(metric)
        caption = (
            f"The {label} of the policy's best actions at checks during training{conditions}. A "
            "line is the mean over seeds, and its band is the 95% interval. A run that stopped "
            "early keeps its last value."
        )
        charts = [whole := Lines("steps", label, lines)]
        if len(lines) > MOST_BANDS:
            caption += f" All charts have the same axes, and the grey line is {lines[0].label}."
            best = lines[0]._replace(label="", colour=GREY, margin=None)
            charts = [
                Lines(
                    "steps", line.label, [line._replace(label="", colour=BLUE), best], axes_of=whole
                )
                for line in lines
            ]
        sections.append(Section("How they learned", caption=caption, charts=charts))
    return sections


def _links(ranking: Ranking, folder: Path) -> Section:
    rows: list[list[str | list[Link]]] = [["run", "reports"]]
    for group in ranking.groups:
        links = [Link(f"seed {run.plan.seed}", _address(run, folder)) for run in group.runs]
        rows.append([ranking.name(group), links])
    note = "Each report sets one run against its baselines, episode by episode."
    return Section("Each run's own report", rows, notes=[note])


def _address(run: Outcome, folder: Path) -> str:
    target = (run.folder.report if run.folder.report.exists() else run.folder.results).resolve()
    if target.drive != folder.resolve().drive:
        return target.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(target, folder.resolve())).as_posix()))


def _differences(ranking: Ranking) -> list[Section]:
    choices = [group.runs[0].choices() for group in ranking.groups]
    if not (names := differing(choices)):
        return []
    terms = [
        (ranking.name(group), pairs({name: own[name] for name in names if name in own}))
        for group, own in zip(ranking.groups, choices, strict=True)
    ]
    return [Section("Every setting that differs", terms=terms, folded=True)]
