"""The benchmarks that the docs name exist, and their harness gives every entrant a fair start."""

import re
import sys

import pytest

from benchmarks import harness
from benchmarks.__main__ import catalog


def test_the_docs_name_only_benchmarks_that_exist():
    pages = [*harness.ROOT.glob("*.md"), *harness.ROOT.glob("docs/**/*.md")]
    text = "".join(page.read_text("utf-8") for page in pages)
    named = set(re.findall(r"python -m benchmarks ([a-z]\w*\.\w+)", text))
    assert named and named <= set(catalog())
    assert not [
        path
        for path in re.findall(r"benchmarks/\S+\.py", text)
        if not (harness.ROOT / path).exists()
    ]


def test_an_entrant_chooses_its_own_blas_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "512")
    program = "import os; from benchmarks.harness import reply; reply(dict(os.environ))"
    seen = harness.launch([sys.executable, "-c", program], {"SEED": 7}, cwd=tmp_path).figures()
    assert seen["SEED"] == "7"
    assert not seen.keys() & {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}


def test_a_failed_launch_says_what_the_process_printed():
    with pytest.raises(harness.LaunchError, match="OUT OF LUCK"):
        harness.launch([sys.executable, "-c", "raise SystemExit('out of luck'.upper())"])
