"""The tutorials and the README, run from the pages themselves."""

import csv
import re
import shutil

from tests.docs.pages import blocks, follow, needs_a_shell
from tests.export.toolchains import ARM_TOOLS, BOARD, needs

pytestmark = needs_a_shell


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_researcher_gets_a_table_and_curves(tmp_path):
    printed = follow(blocks("docs/tutorials/research.md"), tmp_path)
    gain, margin = map(float, re.search(r"PPO gains (\S+) ± (\S+)", printed).groups())
    assert gain > margin
    table = [row for row in rows(tmp_path / "paper/summary.csv") if row["figure"] == "return"]
    returns = {row["run"]: float(row["mean"]) for row in table if row["seeds"] == "3"}
    assert len(returns) == 3 and min(returns, key=returns.get) == "ppo gamma=0.0"
    assert "<svg" in (tmp_path / "paper/curves.svg").read_text("utf-8")


def test_a_drawer_of_devices_does_each_job_once(tmp_path):
    printed = follow(blocks("docs/tutorials/drawer.md"), tmp_path)
    assert printed.count("2262 primes below 20000") == printed.count("3245 primes") == 1
    results = rows(tmp_path / "results/results.csv")
    assert len(results) == 7 and {row["worker"] for row in results} <= {"phone", "board"}


@needs("cc", *ARM_TOOLS)
def test_compiled_c_holds_the_pendulum_upright(tmp_path):
    steps = blocks("docs/tutorials/microcontroller.md")
    excerpts = [step for step in steps if step[:2] == ("", "c")]
    firmware = " ".join((BOARD / "pendulum.c").read_text("utf-8").split())
    assert excerpts and all(" ".join(text.split()) in firmware for _, _, text in excerpts)
    folder = shutil.copytree(BOARD, tmp_path / "work")
    printed = follow([step for step in steps if step not in excerpts], folder)
    # On this machine, on the Cortex-M4, and there in int8.
    assert re.findall(r"episodes: (\d+)\nheld upright: (\d+)", printed) == [("12", "12")] * 3
    assert float(re.search(r"([\d.]+)% of its", printed)[1]) < 100 / 3


def test_a_stable_baselines3_user_balances_the_pole(tmp_path):
    printed = follow(blocks("docs/guides/stable-baselines3.md"), tmp_path)
    assert int(re.search(r"stood for (\d+) steps", printed)[1]) >= 300  # at random, about 20
    assert int(re.search(r"Mean return: (\d+)", printed)[1]) >= 450


def test_the_readmes_examples_run(tmp_path):
    """But for the installs, which `benchmarks/cli/install.py` tries."""
    examples = [block for block in blocks("README.md") if "pip install" not in block[2]]
    assert len(examples) >= 2 and "It reached 475" in follow(examples, tmp_path)
