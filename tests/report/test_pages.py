"""Users' text stays text."""

import csv

from pocketrl.report import plots
from pocketrl.report.page import Section, write_page
from pocketrl.report.sheets import write_csv

HOSTILE = "<script>alert(1)</script> $\\notmath$"


def test_names_stay_text_in_pages_and_figures(tmp_path):
    svg = plots.to_svg(plots.comparison([HOSTILE], [1.0], [0.1], HOSTILE))
    section = Section(HOSTILE, [[HOSTILE], [HOSTILE]], svg, [HOSTILE])
    write_page(tmp_path / "page.html", HOSTILE, HOSTILE, [section])
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)&lt;/script&gt; $\\notmath$</") >= 8


def test_names_stay_text_in_spreadsheets(tmp_path):
    write_csv(tmp_path / "table.csv", ["name", "value"], [["=1+1", -1], ["a,b", 2.5]])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-1"], ["a,b", "2.5"]]


def test_a_number_is_no_formula(tmp_path):
    numbers, formulas = ["-1.5", "+3", "-1e-05", "-1,5", "-2%"], ["-1+2", "-A1", "-1;=2", "-"]
    write_csv(tmp_path / "table.csv", numbers, [formulas])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [numbers, ["'-1+2", "'-A1", "'-1;'=2", "'-"]]
