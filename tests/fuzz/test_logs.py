"""Logs of decisions, as tables and as stores. Whatever is read can be judged and learned from."""

import io
import json
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pocketrl.api.quantizing import on_log
from pocketrl.device.logs import open_log
from pocketrl.learning.estimates import estimate
from pocketrl.learning.offline import learn_offline
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy
from pocketrl.policy.layers import Dense
from tests.fuzz.damage import WORDS, damaged_bytes, damaged_json, damaged_text, fuzz, may_refuse

STORE = Path(__file__).parents[1] / "stored" / "v2" / "agent.db"
ACTIONS = {
    "names": Actions(names=("off", "on")),
    "ranges": Actions("continuous", ("heat", "fan"), shape=(2,), low=(0, 0), high=(1, 1)),
}
KIND = st.sampled_from(list(ACTIONS))


def decision(kind, k):
    is_named = kind == "names"
    return {
        "time": f"2026-03-12 {k // 2:02}:{k % 2 * 30:02}",
        "episode": k // 9,
        "celsius": 10.5 + k * 7 % 30,
        "room": ("hall", "study")[k % 3 > 0],
        "action": ("off", "on")[k % 2] if is_named else {"heat": k % 7 / 6, "fan": k % 5 / 4},
        "allowed": ["off", "on"] if is_named else [[0, 1], [0, 1]],
        "probability": 0.5,
        "reward": k % 4 - 1,
        "done": k % 9 == 8,
    }


def csv_line(cells):
    texts = (cell if isinstance(cell, str) else json.dumps(cell) for cell in cells)
    return ";".join(texts) + "\n"


@st.composite
def log_file(draw, kind, count):
    """Write a log in which one row is damaged or one column holds the same word throughout."""
    rows = [decision(kind, k) for k in range(count)]
    at = draw(st.sampled_from([0, 1, count - 1]))
    if draw(st.integers(0, 3)) == 3:
        column, word = draw(st.sampled_from(list(rows[0]))), draw(st.sampled_from(WORDS))
        rows, at = [{**row, column: word} for row in rows], None
    if draw(st.booleans()):
        path, lines = Path("log.jsonl"), [f"{json.dumps(row)}\n".encode() for row in rows]
        if at is not None:
            lines[at] = draw(damaged_json(rows[at])) + b"\n"
    else:
        path = Path("log.csv")
        lines = [csv_line(cells).encode() for cells in (rows[0], *(row.values() for row in rows))]
        if at is not None:
            lines[at] = draw(damaged_text(lines[at].decode()))
    path.write_bytes(b"".join(lines))
    return path


def policy_for(kind):
    interface = Interface(Inputs((Field("celsius", low=10, high=40),)), ACTIONS[kind])
    weights = [{"w": np.float32([[-1, 1]]), "b": np.zeros(2, "f4")}]
    return Policy(interface, (Dense(2),), weights, log_std=np.zeros(2 * (kind == "ranges"), "f4"))


def must_be_finite(records):
    for name in ("state", "next_state", "action", "reward", "probability", "time"):
        assert np.isfinite(records[name]).all(), name


@fuzz(100)
@given(KIND, st.booleans(), st.data())
def test_a_damaged_table_is_refused_or_read(kind, has_policy, data):
    path = data.draw(log_file(kind, 4))
    with may_refuse():
        must_be_finite(open_log(path, policy_for(kind) if has_policy else None).records)


@fuzz(15)
@given(KIND, st.data())
def test_a_damaged_table_is_refused_or_judged(kind, data):
    path, policy = data.draw(log_file(kind, 40)), policy_for(kind)
    with may_refuse():
        for each in estimate(open_log(path, policy), [policy, None]):
            assert each.doubt or each.low <= each.value <= each.high
        assert on_log(policy, str(path)).agreement()


@fuzz(2)
@given(KIND, st.data())
def test_a_damaged_table_is_refused_or_learned_from(kind, data):
    path = data.draw(log_file(kind, 40))
    with may_refuse():
        learn_offline(open_log(path), {}).save(file := io.BytesIO())
        assert Policy.load(file).weights


@fuzz(40)
@given(damaged_bytes(STORE.read_bytes()))
def test_a_damaged_store_is_refused_or_read(data):
    Path("agent.db").write_bytes(data)
    with may_refuse():
        assert len(open_log("agent.db").records) <= 80
