"""Reads a page as its reader would, and makes run folders with chosen results."""

import html
import json
import re
import shutil
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "stored" / "v1"


def text_of(path):
    page = re.sub(r"(?s)<title>.*</style>", "", Path(path).read_text("utf-8"))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def commands_of(path):
    page = re.sub("</?span>", "", path.read_text("utf-8"))
    return [html.unescape(each) for each in re.findall("<pre>(.*)</pre>", page)]


def fake_run(path, score, *, seed=0, random=22.8, settings=(), **plan):
    """Copy a run of the release, whose baseline has a margin of 1.6, and change it."""
    shutil.copytree(RELEASED / "run", path)
    stored, results = (
        json.loads((path / f"{n}.json").read_text()) for n in ("settings", "results")
    )
    stored["settings"].update(settings)
    results["scores"][0]["return"], results["scores"][1]["return"] = score, random
    (path / "settings.json").write_text(json.dumps({**stored, "seed": seed, **plan}))
    (path / "results.json").write_text(json.dumps(results))
    return path


def twelve_groups(folder):
    """Three seeds of each. Group k has the returns 100 + 10 k, and one more and one less."""
    for k in range(12):
        settings = {"learning_rate": 0.001234567 * (k + 1), "hidden": [8, 8 * (1 + k % 2)]}
        for seed in range(3):
            fake_run(
                folder / f"{k}" / f"seed-{seed}", 99 + 10 * k + seed, seed=seed, settings=settings
            )
    return folder
