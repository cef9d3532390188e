"""One run's results.json and report.html."""

import hashlib
import html
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pocketrl.api.next_steps import Target, export, next_section
from pocketrl.api.score_pages import behaviour, clip_title, table_section
from pocketrl.base.layout import typed
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.scores import Comparison
from pocketrl.evaluation.verdict import direction
from pocketrl.policy import Policy
from pocketrl.report.charts import GREY, Line, Lines
from pocketrl.report.page import Section, write_page
from pocketrl.training.runs.folder import Folder, Row
from pocketrl.training.runs.outcome import Outcome
from pocketrl.training.runs.plan import versions
from pocketrl.training.runs.study import checks, column, pairs, short

CLIP_SHARE = 0.05  # of a run's time, that filming an outside environment may take
CLIP_SECONDS = 2.0  # below which that is not tried


def for_summaries(factory: EnvFactory, scores: Comparison) -> dict[str, Any]:
    """Return what `Outcome` reads, so that a summary need not open the world."""
    margins = (scores.difference(k).margin for k in range(1, len(scores)))
    has_name = not callable(factory.world)
    is_file = has_name and Path(factory.name).is_file()
    return {
        "lead": scores.shown()[0]._asdict(),
        "baselines": {
            score.policy: (None if math.isnan(margin) else margin, score.meaning)
            for score, margin in zip(scores.scores[1:], margins, strict=True)
        },
        "digest": hashlib.sha256(Path(factory.name).read_bytes()).hexdigest() if is_file else "",
        "has_picture": factory.has_picture,
        "has_name": has_name,
    }


def report_run(folder: Folder, factory: EnvFactory, scores: Comparison, policy: Policy) -> None:
    """Write the report.html of a run whose results are in its folder."""
    run = Outcome.read(folder)
    plan, target, path = run.plan, Target.of(run), str(folder.path)
    best = sorted(run.baselines, key=lambda name: -run.baselines[name].mean)[:1]
    commands = [
        *target.watch(path),
        export(path),
        ("Compare it with any other policy, on the same episodes:", target.compare([path, *best])),
        ("Rank it among other runs:", typed("pocketrl", "report", path, "OTHER_RUN")),
    ]
    given = {**asdict(plan.settings), "steps": plan.steps, **plan.options, **versions()}
    sections = [
        table_section("Against the baselines" if run.baselines else "Scores", scores),
        *behaviour(factory, policy, scores),
        *([] if factory.rules else _outside_clip(run, scores)),
        *_curves(run, folder.read_metrics(), scores, best),
        Section(
            "Settings and versions",
            [["name", "value"], *([name, _exact(value)] for name, value in given.items())],
            folded=True,
        ),
        next_section(commands),
    ]
    title = f"{plan.algo.upper()} on {plan.world}"
    write_page(folder.report, title, scores.verdict(), _facts(run, policy), sections)


def readdress(folder: Folder, destination: str) -> None:
    """Make the commands of a run's report name the folder to which the run is about to move."""
    old, new = (
        html.escape(typed(path)).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")
        for path in (str(folder.path), destination)
    )
    folder.report.write_text(folder.report.read_text("utf-8").replace(old, new), "utf-8")


def _exact(value: object) -> str:
    return str(value) if isinstance(value, float) else short(value)


def _facts(run: Outcome, policy: Policy) -> list[str]:
    """Say how the run began and how it ended."""
    plan, results = run.plan, run.folder.read_results()
    story = [
        f"Seed {plan.seed} trained for {results['steps']:,} steps in {results['seconds']:.1f} s, "
        f"and took {results['total_steps']:,} steps with checks and the final table."
    ]
    if plan.options:
        story.append(f"The world had the options {pairs(plan.options)}.")
    if plan.started_from and plan.algo == "distill":
        story.append(f"It learned to act like {plan.started_from}.")
    elif plan.started_from:
        story.append(f"It started from {plan.started_from}.")
        if not policy.training["steps"]:
            story.append("No later policy was shown to be better, so that one is kept.")
    if run.stopped_by == "until":
        story.append(f"It reached the goal of a return of {plan.until:g}, and stopped there.")
    elif plan.until is not None:
        best = policy.training.get("check_return")
        near = "" if best is None else f"; the kept policy's check gave {best:.4g}"
        story.append(f"It did not reach the goal of a confirmed return of {plan.until:g}{near}.")
    ending = {"won": "It stopped early, having won.", "callback": "A callback stopped it."}
    return [" ".join([*story, ending.get(run.stopped_by, "")]).strip()]


def _curves(
    run: Outcome, rows: Sequence[Row], scores: Comparison, best: list[str]
) -> list[Section]:
    """Plot the table's first figure at each check. Returns share an axis only in one world."""
    lead = scores.shown()[0]
    in_checks, in_training = run.options_of_checks, run.options_of_training
    if not checks(rows, lead.name).size:
        lead = scores.return_metric()
    steps, values = checks(rows, lead.name)
    lines = [Line("at checks", steps, values * lead.scale, style="line dots")] * bool(steps.any())
    caption = (
        "A check plays the policy's best actions, on episodes that are neither trained on nor in "
        "the table. The policy of the best check is kept."
    )
    label, levels = direction(lead), [(name, scores[name][lead.name] * lead.scale) for name in best]
    if in_checks:
        caption += f" Unlike the table, checks use {pairs(in_checks)}."
        label, levels = label + ", with the checks' options" * (lead.name == "return"), []
    apart = []
    if (trained := column(rows, "train_return")).size:
        line = Line("while training", trained[0], trained[1], GREY)
        exploring = "Returns while training include exploration"
        if lead.name == "return" and in_training == in_checks:
            lines.append(line)
            caption += f" {exploring}."
        else:
            why = f", and {pairs(in_training)} may give them another scale" * bool(in_training)
            chart = Lines("steps", "training return (higher is better)", [line])
            apart = [
                Section(
                    "Returns while training",
                    caption=f"{exploring}{why}.",
                    charts=[chart],
                    folded=True,
                )
            ]
    charts = [Lines("steps", label, lines, levels)]
    return [Section("How it learned", caption=caption, charts=charts)] * bool(lines) + apart


def _outside_clip(run: Outcome, scores: Comparison) -> list[Section]:
    """Film in another process, since a renderer without a display may end or hang its own."""
    target, seconds = Target.of(run), CLIP_SHARE * run.figures["seconds"]
    if seconds < CLIP_SECONDS or not target.watch(path := str(run.folder.path)):
        return []
    with tempfile.TemporaryDirectory() as folder, suppress(subprocess.SubprocessError):
        clip = Path(folder, "clip.gif")
        words = target.words("play", "--policy", path, "--record", str(clip), "--size", "320")
        command = [sys.executable, "-m", "pocketrl", *words]
        subprocess.run(command, capture_output=True, timeout=seconds, check=True)
        caption = "One episode, with the seed of the first that was scored."
        return [Section(clip_title(scores), caption=caption, gif=clip.read_bytes())]
    return []
