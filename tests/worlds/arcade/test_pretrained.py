"""Every shipped policy still scores what `pretrained/scores.csv` says.

After changing a game's rules or features: python -m benchmarks training.thesis LEVEL... --ship
"""

import csv
from importlib.resources import files

import pytest

import pocketrl
from pocketrl.worlds.arcade import WORLDS

FOLDER = files("pocketrl.worlds") / "pretrained"
PUBLISHED = {
    r["level"]: r for r in csv.DictReader((FOLDER / "scores.csv").read_text().splitlines())
}
# Another processor's rounding may change a close decision, and with it a few episodes.
SLACK = 0.03


@pytest.mark.parametrize("prefix, sticky", [("", 0.0), ("sticky_", 0.25)], ids=["plain", "sticky"])
@pytest.mark.parametrize("level", WORLDS)
def test_a_shipped_policy_earns_its_published_score(level, prefix, sticky):
    row = PUBLISHED[level]
    [score] = pocketrl.evaluate(
        level,
        "pretrained",
        episodes=int(row["episodes"]),
        options={"repeat_action_probability": sticky},
    )
    published = float(row[f"{prefix}return"]), float(row[f"{prefix}wins"])
    assert (score["return"], score["win_rate"]) == pytest.approx(published, abs=SLACK)


def test_published_scores_are_wins():
    for row in PUBLISHED.values():
        assert min(float(row[name]) for name in ("return", "wins", "sticky_wins")) >= 0.95


def test_shipped_policies_are_small():
    assert sum(len(file.read_bytes()) for file in FOLDER.iterdir()) < 5e6
