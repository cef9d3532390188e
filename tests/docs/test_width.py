"""benchmarks/cli/width.py: it leaves out nothing of the API page, and flags what it should."""

import re

import pytest

from benchmarks.cli import width
from tests.cluster.helpers import ROOT
from tests.docs.test_api import SECTIONS, commands, entries

# Records that other calls make or are given.
MADE_FOR_THE_USER = {"Run", "Estimate", "Result", "Decision", "Status", "Metric"}


def test_every_command_has_a_case():
    for command, _ in commands():
        assert any(re.search(rf"(^|, ){command}\b", name) for name in width.CASES), command


def test_every_public_call_is_made():
    files = "benchmarks/cli/_width_calls.py", "examples/catch.py"
    words = set(re.findall(r"\w+", "".join((ROOT / file).read_text("utf-8") for file in files)))
    calls = {
        name.rpartition(".")[2]
        for section in SECTIONS.values()
        for name, parameters in entries(section).items()
        if parameters
    }
    assert calls - MADE_FOR_THE_USER <= words


@pytest.mark.parametrize(("power", "flagged"), [(0, False), (1, False), (1.3, True), (2, True)])
def test_growth_is_flagged_whatever_the_start_up(power, flagged):
    case = width.CASES["Policy.act"]
    found = {
        label: {"cpu": 5 + (size / case.usual) ** power} for label, size in case.sizes().items()
    }
    assert width.outgrows(case, found, "cpu") == flagged
