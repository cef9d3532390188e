"""`pocketrl eval LOG` and `pocketrl train LOG`."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from pocketrl.learning.estimates import Estimate
    from pocketrl.learning.log import Log

LOGGED = "as logged"
HELD_OUT = 0.3  # the share of a log on which a policy from the rest is judged


def names_a_log(name: str) -> bool:
    """A built-in world goes before an agent of the same name."""
    from importlib.util import find_spec

    from pocketrl.device.database import agent_names, default_path
    from pocketrl.device.logs import is_log

    if name in agent_names() and find_spec("pocketrl.worlds"):
        from pocketrl.worlds import WORLDS

        if name in WORLDS:
            store = default_path(name)
            typer.echo(f"Note: {name} is the built-in world. The agent is {store}", err=True)
            return False
    return is_log(name)


def refuse_for_logs(**given: object) -> None:
    from pocketrl import PocketError

    for name, value in given.items():
        if value is not None and value is not False:
            raise PocketError(f"--{name.replace('_', '-')} is for a world, not for a log.")


def evaluate_log(source: str, names: Sequence[str], seed: int, as_json: bool) -> None:
    from pocketrl import Policy
    from pocketrl.base.checks import count
    from pocketrl.device.logs import open_log
    from pocketrl.learning.estimates import estimate

    policies = [Policy.load(name) for name in names]
    log, labels = open_log(source, policies[0]), [*names, LOGGED]
    estimates = estimate(log, [*policies, None], labels=labels, seed=count("seed", seed, low=0))
    if as_json:
        rows = [
            {"policy": label, **{k: None if v != v else v for k, v in each._asdict().items()}}
            for label, each in zip(labels, estimates, strict=True)
        ]
        typer.echo(json.dumps(rows, indent=2))
    else:
        typer.echo(f"{_about(source, log)}\n\n{_table(labels, estimates)}")


def train_log(
    source: str, out: Path | None, seed: int, settings: Mapping[str, Any], start_from: str | None
) -> None:
    from pocketrl import PocketError, Policy
    from pocketrl.base.checks import count as whole
    from pocketrl.device.logs import open_log
    from pocketrl.learning.estimates import FEWEST, estimate
    from pocketrl.learning.offline import learn_offline

    began, origin = time.monotonic(), Policy.load(start_from) if start_from else None
    folders = (Path("runs", f"{Path(source).stem}-{k}") for k in count(1))
    file = (out or next(each for each in folders if not each.exists())) / "policy.npz"
    if file.exists():
        raise PocketError(f"{file} is there already. Name another --out.")
    log, seed = open_log(source, origin), whole("seed", seed, low=0)
    typer.echo(_about(source, log))
    policy = learn_offline(log, settings, origin, seed)
    file.parent.mkdir(parents=True, exist_ok=True)
    policy.save(file)
    if (held := int(HELD_OUT * len(log.records))) >= FEWEST:
        # A policy looks better than it is on the log that taught it.
        early, late = (
            log._replace(records=log.records[part], offers=log.offers[part])
            for part in (slice(-held), slice(-held, None))
        )
        estimates = estimate(late, [learn_offline(early, settings, origin, seed), None], seed=seed)
        typer.echo(f"As a check, a policy from all but the last {held:,}, judged on those:\n")
        typer.echo(_table(["trained", LOGGED], estimates) + "\n")
    typer.echo(f"Trained in {time.monotonic() - began:.1f} s.\nPolicy: {file}")


def _about(source: str, log: "Log") -> str:
    records = log.records
    text = f"{source} has {len(records):,} decisions with rewards"
    text += ", all of them simulated." if len(records) and records["simulated"].all() else "."
    if len(records) and (records["probability"] == 0).mean() > 0.5:
        text += " Their probabilities are not logged, so they are fitted to the readings."
    return text


def _table(labels: Sequence[str], estimates: Sequence["Estimate"]) -> str:
    from pocketrl.base.layout import align, glossary

    reach = min((each.high - each.low for each in estimates if each.high > each.low), default=1)
    digits = min(max(1 - math.floor(math.log10(reach)), 0), 12)

    def shown(value: float, low: float, high: float, sign: str = "") -> str:
        return f"{value:{sign}.{digits}f} ({low:{sign}.{digits}f} to {high:{sign}.{digits}f})"

    unit = "return an episode" if estimates[0].unit == "episode" else "reward a decision"
    rows, notes = [["policy", f"{unit} (95%)", "gain over the log (95%)", "worth"]], []
    for label, each in zip(labels, estimates, strict=True):
        if each.doubt:
            rows.append([label, "cannot tell", "", ""])
            notes.append(f"The log cannot tell for {label}: {each.doubt}.")
        else:
            gain = "" if label is LOGGED else shown(each.gain, each.gain_low, each.gain_high, "+")
            rows.append(
                [label, shown(each.value, each.low, each.high), gain, f"{each.effective:,.0f}"]
            )
    terms = [
        (unit, "What the policy would have earned, with its 95% interval. Higher is better."),
        ("gain over the log", f"That, less what was earned {LOGGED}. Above 0 is better."),
        ("worth", "How many decisions the estimate is worth. More is surer."),
    ]
    judged = [(e, k) for e, k in zip(estimates[:-1], labels, strict=False) if not e.doubt]
    verdict = "No winner: the log cannot tell."
    if judged:
        best, name = max(judged, key=lambda pair: pair[0].gain)
        gain = f"a gain of {shown(best.gain, best.gain_low, best.gain_high, '+')} in {unit}"
        verdict = f"No clear winner: {name} has {gain} over the log, within the 95% interval of 0."
        if best.gain_low > 0:
            verdict = f"{name} beats the log, with {gain}, which is beyond the 95% interval."
        elif best.gain_high < 0:
            verdict = f"The log beats {name}, which has {gain}, beyond the 95% interval."
    return "\n\n".join([verdict, align(rows), "\n".join([*notes, glossary(terms)])])
