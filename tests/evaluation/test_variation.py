"""Scores across a range."""

import json

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import pocketrl
from pocketrl import PocketError
from pocketrl.api import evaluate_across
from pocketrl.cli import app
from pocketrl.evaluation.variation import Axis
from pocketrl.worlds import Constant

CONSTANTS = (Constant.around("mass", 0.03, 0.2), Constant("g", 10, 10))


def command(*words):
    result = CliRunner().invoke(app, ["eval", *map(str, words)], catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize(
    "name, written, values",
    [
        ("mass", None, (0.024, 0.026, 0.028, 0.03, 0.032, 0.034, 0.036)),
        ("mass", "0.1:0.3:3", (0.1, 0.2, 0.3)),
        ("g", "5..15", (5, 7, 9, 11, 13, 15)),
        ("g", "10:20:2", (10, 20)),
        ("frameskip", "1:4", (1, 2, 3, 4)),
        ("g", np.array([1.5, 2.5]), (1.5, 2.5)),
        ("control", "on_off, set_point", ("on_off", "set_point")),
    ],
)
def test_values_are_read_as_people_write_them(name, written, values):
    assert repr(Axis.of(name, written, CONSTANTS).values) == repr(values)


@pytest.mark.parametrize(
    "name, written, words",
    [
        ("g", None, "fixed at 10"),
        ("Mass", None, "Did you mean 'mass'"),
        ("g", "1:x", "LOW:HIGH"),
        ("g", "1:inf", "LOW:HIGH"),
        ("g", "1:2:3:4", "LOW:HIGH"),
        ("g", "1:2:1e9", "from 2 to 1,000"),
        ("g", [], "number of values"),
    ],
)
def test_wrong_values_are_refused(name, written, words):
    with pytest.raises(PocketError, match=words):
        Axis.of(name, written, CONSTANTS)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("0123456789.:,-e naif", max_size=12))
def test_any_text_gives_values_or_a_refusal(text):
    try:
        values = Axis.of("g", text, CONSTANTS).values
    except PocketError:
        return
    assert values and all(isinstance(each, str) or np.isfinite(float(each)) for each in values)


def test_each_value_is_scored_as_that_option_alone_would_be():
    options, policies = {"mass": (0.5, 2), "g": (8, 11)}, ["energy", "pretrained"]
    varied = evaluate_across("pendulum", policies, ["mass", "g"], options=options, episodes=8)
    assert [value for value, _ in varied["g"]] == [8, 8.5, 9, 9.5, 10, 10.5, 11]
    value, scores = varied["mass"][-1]
    alone = pocketrl.evaluate("pendulum", policies, options={**options, "mass": 2}, episodes=8)
    assert value == 2 and scores.table() == alone.table()
    assert varied["mass"][0][1]["energy"]["return"] > scores["energy"]["return"] + 50
    header, first, second, *rest = varied.table("mass")
    assert (header[:2], first[:2], second[:2]) == (
        ["mass (kg)", "policy"],
        ["0.5", "energy"],
        ["", "pretrained"],
    )
    assert len(rest) == 12


def test_any_environments_keyword_can_be_varied():
    def make(reward):
        return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: reward)

    varied = evaluate_across(make, "random", {"reward": [1, 3]}, episodes=2, max_steps=5)
    assert [row["return"] for row in varied.to_list()] == [5, 15]
    assert "At reward=3, random: 2 episodes were capped" in str(varied)


def test_the_command_prints_json_and_draws(tmp_path):
    path = tmp_path / "plots" / "range.svg"
    varied = ["--vary", "mass=.5,.75", "--vary", "g=10:20:30", "--episodes", 2]
    rows = json.loads(command("pendulum", "energy", *varied, "--json", "--plot", path))
    assert [(row["option"], row["value"]) for row in rows[:3]] == [
        ("mass", 0.5),
        ("mass", 0.75),
        ("g", 10),
    ]
    assert len(rows) == 32 and "mass (kg)" in path.read_text("utf-8")
    with pytest.raises(PocketError, match=r"\.png"):
        command("pendulum", "energy", "--plot", tmp_path / "range.txt")
