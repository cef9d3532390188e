"""Boils Numba's report on a kernel that does not compile down to the line and the reason."""

import linecache
import re
import traceback
from pathlib import Path

import numba

from pocketrl.base.errors import PocketError

_PLACE = re.compile(r'File "(.+?)", line (\d+):')
_RECORD = re.compile(r"Record\((?:(?!Record\().)*?;\d+;(?:True|False)\)")
_ESCAPE = re.compile(r"\x1b\[\d*m")
_STAGE = re.compile(r"Failed in nopython mode pipeline \(step: .*?\)")
_MISREAD_ACTION = re.compile(r"\baction\b|UniTuple\(float64")
_PACKAGE, _NUMBA = Path(__file__).resolve().parents[1], Path(numba.__file__).resolve().parent
_RUNNER = (_PACKAGE / "worlds", _PACKAGE / "compiled")
# What Numba says, and what it means for a kernel. The first match counts.
_REASONS = (
    (
        r"NRT required|Only accept returning of array",
        "A kernel cannot make or return arrays, lists or strings. Keep them in the state.",
    ),
    (
        r"Untyped global name '(\w+)': Cannot determine Numba type of <class 'function'>",
        "{} needs @kernel.",
    ),
    (r"Untyped global name '(\w+)'", "{} is not a number, an array or a tuple of them."),
    (r"^'(\w+)'$|Field '?(\w+)'? was not found", "There is no field {!r}."),
    (r"(too many positional arguments|missing a required argument: '\w+')", "A call has {}."),
    (r"Can't unify return type", "Every return must give the same kinds of value."),
    (r">>> (.*)", "Numba cannot compile {}."),
)


def explain(error: Exception, about_actions: str = "") -> PocketError:
    """Return a short error for a failed compilation. `about_actions` is added where it may help."""
    report, collapsed = _ESCAPE.sub("", str(error)), 1
    while collapsed:
        report, collapsed = _RECORD.subn("record", report)
    # The report opens with each call on the way in, so the first place in it is the deepest.
    places = [(place[1], int(place[2]), place.start()) for place in _PLACE.finditer(report)]
    if isinstance(error, KeyError):  # an unknown field: only the traceback says where
        steps = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        spots = [step.loc for step in reversed(steps) if hasattr(step, "loc")]
        places = [(spot.filename, spot.line, len(report)) for spot in spots]
    for name, number, end in places:
        path = Path(name).resolve()
        if path.parent not in _RUNNER and not path.is_relative_to(_NUMBA):
            source = linecache.getline(str(path), number).strip()
            reason = _reason(report[:end])
            if about_actions and _MISREAD_ACTION.search(f"{source} {reason}"):
                reason += f"\n{about_actions}"
            return PocketError(
                f"Cannot compile {path.name}, line {number}:\n    {source}\n{reason}"
            )
    return PocketError(
        f"A kernel returns the wrong kind of value. {_reason(report)}\nstep must return "
        "(reward, outcome), and cell and choose a whole number."
    )


def _reason(report: str) -> str:
    deepest = _STAGE.split(report)[-1]
    for pattern, meaning in _REASONS:
        if found := re.search(pattern, deepest):
            return meaning.format(found[found.lastindex or 0])
    return next((line.strip() for line in deepest.splitlines() if line.strip()), "")
