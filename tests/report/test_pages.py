"""Users' text stays text."""

import csv

import numpy as np

from pocketrl.report import plots
from pocketrl.report.charts import Interval, Intervals, Line, Lines, Strip, Timeline
from pocketrl.report.page import Link, Section, write_page
from pocketrl.report.sheets import write_csv

HOSTILE = '"><script>alert(1)</script> $\\notmath$'


def test_names_stay_text_in_pages_and_figures(tmp_path):
    x, text = np.arange(2.0), HOSTILE
    charts = [
        Lines(text, text, [Line(text, x, x)], [(text, 1.0)], [text, text]),
        Intervals(text, [Interval(text, 1.0, 0.1)]),
        Timeline(text, 1, {text: [Strip(text, {"red": (x, x)})]}, {text: "red"}, text, True),
    ]
    table, pairs = [[text] * 4, [text, text, text, [Link(text, text)]]], [(text, text)]
    section = Section(text, table, text, [text], pairs, text, charts, b"GIF", pairs)
    write_page(tmp_path / "page.html", text, text, [text], [section])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page + plots.to_svg(plots.comparison([text], [1.0], [0.1], text))
    assert page.count("&lt;script&gt;alert(1)&lt;/script&gt; $\\notmath$") >= 30


def test_names_stay_text_in_spreadsheets(tmp_path):
    write_csv(tmp_path / "table.csv", ["name", "value"], [["=1+1", -1], ["a,b", 2.5]])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-1"], ["a,b", "2.5"]]


def test_a_number_is_no_formula(tmp_path):
    numbers, formulas = ["-1.5", "+3", "-1e-05", "-1,5", "-2%"], ["-1+2", "-A1", "-1;=2", "-"]
    write_csv(tmp_path / "table.csv", numbers, [formulas])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [numbers, ["'-1+2", "'-A1", "'-1;'=2", "'-"]]
