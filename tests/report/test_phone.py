"""Every kind of page in a real browser, at the width of a phone."""

import html
import json
import re
import shutil

import pytest
from typer.testing import CliRunner

from pocketrl.cli import app
from tests.browser import rendered
from tests.report.reading import twelve_groups

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
WIDTH = 390
# For each page: the text that is off the screen or too small, and the axis labels that collide.
MEASURE = """<script>onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, box = element => element.getBoundingClientRect();
    page.querySelectorAll("details").forEach(details => details.open = true);
    const texts = [...page.querySelectorAll("body *")].filter(
      element => !element.children.length && element.textContent.trim() && box(element).width);
    const size = element => parseFloat(frame.contentWindow.getComputedStyle(element).fontSize);
    const faults = texts.filter(e => box(e).left < 0 || box(e).right > frame.width || size(e) < 12);
    const collisions = [...page.querySelectorAll(".axis span + span")].filter(
      tick => box(tick).left < box(tick.previousElementSibling).right);
    return {
      width: page.documentElement.scrollWidth,
      charts: page.querySelectorAll("figure").length,
      faults: [...faults, ...collisions].map(element => element.textContent),
    };
  });
  document.body.textContent = "FOUND" + JSON.stringify(found);
}</script>"""


def test_pages_can_be_read_on_a_phone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    twelve_groups(tmp_path / "runs")
    for command in (
        "train cartpole --steps 4000 --out " + "a-long-name" * 8,
        "report runs",
        "eval dew-25 pretrained greedy rr --episodes 2 --plot dew.html",
        "eval cartpole random constant --vary time_limit=5:20 --episodes 4 --plot varied.html",
    ):
        assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0
    pages = [html.escape(path.read_text("utf-8")) for path in tmp_path.rglob("*.html")]
    frames = (f'<iframe width="{WIDTH}" srcdoc="{page}"></iframe>' for page in pages)
    (tmp_path / "phone.htm").write_text(
        '<meta charset="utf-8">' + MEASURE + "".join(frames), "utf-8"
    )

    shown = rendered((tmp_path / "phone.htm").as_uri(), tmp_path / "profile", "--hide-scrollbars")

    found = json.loads(html.unescape(re.search(r"FOUND(\[.*\])</body>", shown)[1]))
    assert len(found) == 4 and all(page["charts"] for page in found)
    assert [(page["width"], page["faults"]) for page in found] == [(WIDTH, [])] * 4
