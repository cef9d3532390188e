"""`pocketrl eval LOG` and `pocketrl train LOG`."""

import json
import re
from datetime import datetime

import numpy as np
import pytest
from typer.testing import CliRunner

from pocketrl import PocketError, Policy
from pocketrl.cli import app
from pocketrl.device import Range, Sensor
from pocketrl.device.logs import open_log
from pocketrl.policy import Actions, Field, Inputs, Interface
from pocketrl.policy.layers import Dense
from tests.device.helpers import teach

CLEAN = """time,celsius,room,action,reward
2026-03-12 09:00,20.5,hall,on,1
2026-03-13 09:00,,study,off,0.25
2026-03-14 09:00,31,hall,off,-1
"""


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture
def thresholds(tmp_path):
    """Policies that turn the fan on above 25 degrees, and below."""
    interface = Interface(
        Inputs((Field("celsius", low=10, high=40),)), Actions(names=("off", "on"))
    )
    for name, sign in (("right", 1), ("wrong", -1)):
        weights = [{"w": sign * np.float32([[-1, 1]]), "b": np.zeros(2, "f4")}]
        Policy(interface, (Dense(2),), weights, "values").save(tmp_path / f"{name}.npz")
    return tmp_path / "right.npz", tmp_path / "wrong.npz"


def test_a_store_and_its_exports_tell_the_same(make, thresholds, tmp_path):
    teach(make(epsilon=1), 200)
    for source in ("fan", tmp_path / "fan.csv", tmp_path / "fan.jsonl"):
        if source != "fan":
            run("agent", "export", "fan", source)
        right, wrong, logged = json.loads(run("eval", source, *thresholds, "--json"))
        assert (right["value"], wrong["value"]) == pytest.approx((1, 0), abs=0.02)
        assert logged["low"] < 0.5 < logged["high"] and wrong["gain_high"] < 0 < right["gain_low"]
    assert (
        run("eval", "fan", *thresholds).splitlines()[2].startswith(f"{thresholds[0]} beats the log")
    )
    assert "The log beats" in run("eval", "fan", thresholds[1])


def test_a_log_that_never_tried_a_policys_choices_says_so(make, thresholds):
    teach(make(apprentice=lambda state: "on" if state.celsius > 25 else "off"), 100)
    printed = run("eval", "fan", *thresholds)
    assert "right.npz" in printed and printed.count("cannot tell") == 2
    assert "wrong.npz: it never tries about 100% of this policy's choices" in printed


def test_a_policy_is_trained_from_a_persons_own_table(make, tmp_path):
    rng, rows = np.random.default_rng(0), ["Celsius;Room;Action;Reward"]
    for celsius, on in zip(rng.uniform(10, 40, 90), rng.random(90) < 0.5, strict=True):
        room = rng.choice(["hall", "study"])
        reward = int(on == (celsius > 25 and room == "study"))
        rows.append(f"{celsius:.1f};{room};{'on' if on else 'off'};{reward}".replace(".", ","))
    (tmp_path / "own.csv").write_text("\n".join(rows))
    run("train", tmp_path / "own.csv", "--out", tmp_path / "run")
    own = [Sensor("room", categories=["study", "hall"]), Sensor("celsius", low=10, high=40)]
    agent = make(sensors=own, policy=tmp_path / "run", mode="inference")
    asked = (("study", 12), ("study", 38), ("hall", 38))
    assert [agent.decide(room=r, celsius=c).action for r, c in asked] == ["off", "on", "off"]
    with pytest.raises(PocketError, match="is there already"):
        run("train", tmp_path / "own.csv", "--out", tmp_path / "run")


@pytest.mark.parametrize(
    "text",
    [
        "Fan log\n\n"
        + CLEAN.title().replace("Hall", "hall").replace("Study", "study").replace("O", "o"),
        re.sub(r"2026-03-(..) 09:00", lambda day: f"{46081 + int(day[1])}.375", CLEAN),
        CLEAN.replace("hall,off", "hall.,Off."),
        CLEAN.replace(",-1", ",\N{MINUS SIGN}1"),
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;;;\r\n"),
        "\n".join([CLEAN.splitlines()[0], *CLEAN.splitlines()[:0:-1]]),
        *(
            CLEAN.replace("2026-03-12", form % 12)
            .replace("2026-03-13", form % 13)
            .replace("2026-03-14", form % 14)
            for form in ("3/%d/2026", "%d/03/2026", "%d.03.2026")
        ),
    ],
)
def test_a_table_may_be_saved_in_many_ways(tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_text(text, "utf-8-sig")
    clean, saved = (open_log(tmp_path / name) for name in ("clean.csv", "saved.csv"))
    assert saved.layout == clean.layout and saved.records.tobytes() == clean.records.tobytes()
    assert clean.records["state"][:, 1:].tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize(
    "old, new, said",
    [
        ("reward", "score", "needs a column named 'reward'"),
        ("0.25", "good", "line 3: reward must be a number"),
        (",on,", ",,", "line 2: The action is missing"),
        ("2026-03-13", "Friday", "time must be seconds, or dates"),
        (CLEAN, "", "The file is empty"),
        ("room", "Celsius", "Two columns have the same name"),
    ],
)
def test_a_bad_table_is_refused_by_its_cause(tmp_path, old, new, said):
    (tmp_path / "bad.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(PocketError, match=said):
        open_log(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    "dates",
    [
        ["46093", "46094", "46095"],  # whole days, which lost their format in a spreadsheet
        ["12/03/2026", "13/03/2026 00:00", "14/03/2026 0:00:00"],
        [f'"3/{day}/26, 12:00 AM"' for day in (12, 13, 14)],
    ],
)
def test_dates_at_midnight(tmp_path, dates):
    rows = (f"{date},{k},{k % 2},1" for k, date in enumerate(dates))
    (tmp_path / "log.csv").write_text("\n".join(["date,x,action,reward", *rows]))
    times = open_log(tmp_path / "log.csv").records["time"]
    assert times.tolist() == [datetime(2026, 3, day).timestamp() for day in (12, 13, 14)]


def test_a_missing_text_is_no_category_but_none_may_be(tmp_path):
    rooms = ["none", None, "NaN", "18_22"]
    rows = ({"room": room, "action": k % 2, "reward": 1} for k, room in enumerate(rooms))
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    log = open_log(path)
    assert log.layout.labels["room"] == ["18_22", "none"]
    assert log.records["state"][:, 1].tolist() == [0, 1, 1, 0]
    path.write_text(path.read_text().replace("}\n", "},\n"))
    with pytest.raises(PocketError, match="line 1: Each line must be one JSON object, unlike"):
        open_log(path)


def test_a_log_ends_before_the_rewards_that_may_yet_come(make, clock):
    agent = make(reward_wait=10)
    for step in range(30):
        decision = agent.decide(celsius=20)
        if step % 2:
            agent.reward(decision, 1)
        clock.now += 1
    assert open_log("fan").records["reward"].mean() == 0.5


@pytest.mark.parametrize("kind", ["range", "items"])
def test_the_new_kinds_of_decision_are_judged_too(make, kind, tmp_path):
    size = [Sensor("size", low=0, high=1)]
    own = {"actions": Range("size", 0, 1)} if kind == "range" else {"actions": None, "items": size}
    agent, rng = make(exploration="random", **own), np.random.default_rng(0)
    for celsius in rng.uniform(10, 40, 300):
        items = {"a": {"size": 0.2}, "b": {"size": 0.9}} if kind == "items" else None
        decision = agent.decide(celsius=celsius, items=items)
        agent.reward(
            decision, items[decision.action]["size"] if items else min(decision.action, 0.9)
        )
    agent.train()
    agent.policy().save(tmp_path / "policy.npz")
    found, _ = json.loads(run("eval", "fan", tmp_path / "policy.npz", "--json"))
    assert found["value"] == pytest.approx(0.9, abs=0.03)
